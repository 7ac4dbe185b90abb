"""`check` and `scenarios`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from slotwise_runtime.cli import options, output
from slotwise_runtime.cli.input_notes import report_input_notes
from slotwise_runtime.errors import UserError


def check(
    scenario: options.Scenario,
    policy: Annotated[
        str | None,
        typer.Option(
            "--policy",
            metavar="POLICY",
            callback=options.allow_policy_code,
            help="Judge this policy. Default: one that fits, or the best.",
        ),
    ] = None,
    seconds: Annotated[
        float,
        typer.Option(metavar="S", callback=options.check_positive, help="The time to resolve the verdicts."),
    ] = 30.0,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Show what a scenario holds, and whether its traffic fits. A missed target gives exit status 1."""
    from dataclasses import asdict

    from slotwise_runtime.capacity import downlink, summary, uplink
    from slotwise_runtime.scenario.load import load_scenario
    from slotwise_runtime.scenario.schema import UplinkScenario

    loaded_scenario = load_scenario(scenario)
    report_input_notes(loaded_scenario)
    with output.show_progress(f"checking {scenario}") as update_progress:
        plan = (
            uplink.check(loaded_scenario, seed, update_progress, policy, seconds)
            if isinstance(loaded_scenario, UplinkScenario)
            else downlink.check(loaded_scenario, seed, policy, seconds)
        )
    if as_json:
        header = {"scenario": scenario, "link": loaded_scenario.link, "seed": seed}
        output.print_json(header | {"notes": loaded_scenario.notes} | asdict(plan))
    else:
        console = output.create_console()
        for part in summary.describe(scenario, plan):
            if isinstance(part, str):
                console.print(part, soft_wrap=True)
            else:
                console.print(output.render_table(part))
    if plan.unmet_devices:
        raise typer.Exit(1)


def scenarios(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The built-in scenario to print or write.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write it to this file, or into this directory.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the built-in scenarios, or write one out to start from."""
    from slotwise_runtime.capacity import catalogue

    if name is None and out is not None:
        raise UserError("name the scenario to write: slotwise scenarios NAME --out FILE")
    if name is None:
        rows = catalogue.list_scenarios()
        if as_json:
            output.print_json({"scenarios": rows})
            return
        output.create_console().print(output.render_table(rows))
        typer.echo("\nDraws: dense:N, sparse:N, periodic:N and cell:N, each with an optional :SEED.")
        typer.echo("To start from a built-in one: slotwise scenarios NAME --out FILE")
    elif out is None:
        text = catalogue.get_builtin_file(name).read_text("utf-8")
        if as_json:
            output.print_json({"name": name, "text": text})
        else:
            typer.echo(text, nl=False)
    else:
        file = catalogue.copy_builtin_file(name, out, overwrite=overwrite)
        if as_json:
            output.print_json({"name": name, "file": str(file)})
        else:
            typer.echo(f"Wrote {file}. Edit it, then run: slotwise check {shlex.quote(str(file))}")

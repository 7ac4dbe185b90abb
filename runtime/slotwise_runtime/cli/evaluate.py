"""`slotwise evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from slotwise_runtime.cli import options, output
from slotwise_runtime.cli.input_notes import report_input_notes
from slotwise_runtime.errors import UserError
from slotwise_runtime.policies.downlink.preference import check_preference


def evaluate(
    scenario: options.Scenario,
    more_policies: Annotated[
        list[str] | None, typer.Argument(hidden=True, metavar="", callback=options.allow_policy_code)
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="POLICY", callback=options.allow_policy_code, help=f"{options.POLICY_HELP} Repeats."
        ),
    ] = None,
    preference: Annotated[
        list[float] | None, typer.Option(metavar="W", help="Weight of throughput (default 0.5). Repeats.")
    ] = None,
    episodes: Annotated[int, typer.Option(metavar="N", min=1, max=options.MAX_EPISODES)] = 100,
    slots: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Default: the scenario's episode.")
    ] = None,
    seed: options.Seed = 0,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page of charts, with the baselines.")
    ] = None,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write those charts as PDF and SVG, at column width.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the rows as CSV.")] = None,
    device_csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each device's metrics as CSV.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a FILE that holds no results of slotwise.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Compare policies offline, on the same random draws."""
    from slotwise_runtime.evaluation.diagnosis import diagnose_results, find_unmeasured_devices
    from slotwise_runtime.policies.registry import create_policy
    from slotwise_runtime.reports import csv_file, destination
    from slotwise_runtime.reports.outputs import ChartOutputs
    from slotwise_runtime.scenario.load import load_scenario

    if more_policies and len(policy or []) != 1:
        raise UserError(f"{more_policies[0]!r} has no option before it: write --policy before each policy")
    names: list[str | None] = [*policy, *(more_policies or [])] if policy else [None]
    preferences = [check_preference(w) for w in preference or [0.5]]
    destination.check({"--report": report, "--csv": csv, "--device-csv": device_csv}, overwrite=overwrite)
    loaded_scenario = load_scenario(scenario)
    outputs = ChartOutputs(report, plots, overwrite)
    outputs.check_plots(loaded_scenario.link)
    policies = [create_policy(name, loaded_scenario) for name in names]
    report_input_notes(loaded_scenario)
    slots = slots or loaded_scenario.episode_slots
    with output.show_progress(f"evaluating {scenario}") as update_progress:
        sampling: dict[str, Any] = {"episodes": episodes, "slots": slots, "seed": seed}
        results = outputs.evaluate(
            loaded_scenario, policies, preferences, **sampling, progress=update_progress
        )
    rows = [result.row() for result in results]
    if csv:
        destination.write(csv, csv_file.render(rows), overwrite=overwrite)
    if device_csv:
        device_rows = [row for result in results for row in result.device_rows()]
        destination.write(device_csv, csv_file.render(device_rows), overwrite=overwrite)
    for file in filter(None, (report, plots, csv, device_csv)):
        typer.echo(f"Wrote {file}", err=True)
    warnings = diagnose_results(loaded_scenario, results)
    for warning in warnings:
        typer.echo(f"warning: {warning}", err=True)
    if as_json:
        unmeasured = find_unmeasured_devices(results)
        output.print_json(
            {
                "scenario": scenario,
                **sampling,
                "results": rows,
                "unmeasured": unmeasured,
                "warnings": warnings,
            }
        )
        return
    console = output.create_console()
    console.print(f"{scenario}: {episodes:,} episodes of {slots:,} slots, seed {seed}, with 95% intervals")
    console.print(output.render_table(rows))

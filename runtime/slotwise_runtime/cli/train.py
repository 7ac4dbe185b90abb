"""`slotwise train` and `slotwise export`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from slotwise_runtime.cli import options, output
from slotwise_runtime.cli.input_notes import report_input_notes
from slotwise_runtime.extras import load_trainer


def train(
    scenario: options.Scenario,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The directory for the run.")],
    algorithm: Annotated[
        str | None, typer.Option(metavar="moq|seqdqn|beliefnet|idqn|qmix", help="Default: by link.")
    ] = None,
    recipe: Annotated[str | None, typer.Option(metavar="tuned|paper", help="Default: tuned.")] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="M", callback=options.check_positive, help="Default: 10.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="A budget that repeats exactly.")
    ] = None,
    seed: options.OptionalSeed = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a hyperparameter. Repeats.")
    ] = None,
    accelerator: Annotated[str, typer.Option(metavar="cpu|cuda", help="Where the networks run.")] = "cpu",
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Train a policy. SCENARIO may also be random-cells, random-qos-cells or random-tables."""
    trainer = load_trainer()
    with output.show_progress(f"training on {scenario}") as show:
        record = trainer.train(
            scenario, out, algorithm=algorithm, recipe=recipe, minutes=minutes, steps=steps, seed=seed,
            overrides=overrides or (), resume=resume, overwrite=overwrite, accelerator=accelerator, show=show,
            on_load=report_input_notes,
        )  # fmt: skip
    directory = shlex.quote(str(out))
    if as_json:
        output.print_json(record)
    elif record["finished"]:
        console = output.create_console()
        console.print(f"Trained {record['algorithm']} for {record['seconds']:.0f} s. On validation episodes:")
        console.print(
            output.render_table([{"figure": key, "value": value} for key, value in record["best"].items()])
        )
        console.print(f"Next: slotwise export {directory} --out MODEL")
    if not record["finished"]:
        typer.echo(
            f"Stopped. To continue: slotwise train {shlex.quote(scenario)} --out {directory} --resume",
            err=True,
        )
        raise typer.Exit(130)


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The directory that train wrote.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The directory for the model.")],
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write a run's best policy as ONNX, checked against torch."""
    result = load_trainer().export(run, out, overwrite=overwrite)
    if as_json:
        output.print_json(result)
    else:
        size, difference = result["bytes"] / 1e3, result["difference"]
        typer.echo(
            f"Wrote {out}: {size:,.0f} kB, within {difference:.1g} of torch. Run it with --policy {out}"
        )

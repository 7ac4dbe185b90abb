"""`slotwise replay`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from slotwise_runtime.cli import options, status_view


def replay_recording(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file from --record.")],
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE.py:NAME",
            callback=options.allow_listed_code,
            help="Your own code that the cell ran. A recording cannot import it. Repeats.",
        ),
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one row for each slot and device.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the CSV file.")] = False,
    as_json: options.Json = False,
) -> None:
    """Make a recording's decisions again, and show its metrics. Exit status 1 if a decision differs."""
    from slotwise_runtime.policies.user_code import list_allowed_code
    from slotwise_runtime.recording.replay import replay
    from slotwise_runtime.recording.table import open_csv_writer

    with open_csv_writer(csv, file, overwrite=overwrite) if csv else nullcontext() as write_row:
        result = replay(file, write_row, list_allowed_code())
    status_view.print_status(result, as_json=as_json)
    difference_count = result["different_decisions"]
    if not as_json:
        if len(result["files"]) > 1:
            typer.echo(f"Read {len(result['files'])} files, up to {result['files'][-1]}")
        for command in result["commands"]:
            typer.echo("Slot {:,}: ".format(command.pop("slot")) + " ".join(map(str, command.values())))
        verdict = (
            f"{difference_count:,} differ, first in slot {result['first_different_slot']}"
            if difference_count
            else "all are as recorded"
        )
        typer.echo(f"Made {result['decisions']:,} decisions again: {verdict}")
    if difference_count:
        raise typer.Exit(1)

"""Print the remarks that were collected while reading a scenario's files."""

from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from slotwise_runtime.scenario.schema import Scenario


def report_input_notes(scenario: "Scenario") -> None:
    """Print each of `scenario.notes` to standard error."""
    for note in scenario.notes:
        typer.echo(f"note: {note}", err=True)

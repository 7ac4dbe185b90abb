"""A cell's status as text."""

from typing import TYPE_CHECKING, Any

import typer

from slotwise_runtime.cli import output
from slotwise_runtime.errors import format_names

if TYPE_CHECKING:
    from rich.table import Table

_DEVICE_IDENTITY = ("name", "pid", "connected")


def format_headline(status: dict[str, Any]) -> str:
    policy = status["policy"]
    if status["preference"] is not None:
        policy += f" at W = {status['preference']:.3g}"
    if status.get("fairness_target") is not None:
        policy += f", steered for fairness {status['fairness_target']:g} ({status['fairness_target_state']})"
    if status["slots"] and (phases := status.get("exploration_phases")):
        phase = status["exploration_phase"]
        progress = (
            f"EP {phases['done'] + 1} of {phases['total']} is that of {phase['device']}"
            if phase
            else "all EPs are done"
        )
        policy = f"learning from {policy}; {progress}"
    wall_time = f" in {status['wall_s']:,.1f} s" if "wall_s" in status else ""
    return f"{status['scenario']}: {policy}. {status['slots']:,} slots{wall_time}, {status['clock']}"


def list_span_rows(status: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the metrics since slot 0 and over the latest slots, as two rows."""
    recent = status["recent"]
    return [{"slots": "all"} | {key: status[key] for key in recent}, {"slots": "latest 1,000"} | recent]


def render_span_table(status: dict[str, Any], width: int) -> "Table":
    """`format_unmet_devices` has the names, for which a row has no room."""
    rows = [row | {"unmet_devices": len(row.get("unmet_devices", ()))} for row in list_span_rows(status)]
    return _render_compact_table(rows, width)


def format_unmet_devices(status: dict[str, Any]) -> str | None:
    spans = {"in all slots": status, "in the latest": status["recent"]}
    parts = [
        f"{span}: {format_names(names)}" for span, row in spans.items() if (names := row.get("unmet_devices"))
    ]
    return f"Unmet {'; '.join(parts)}" if parts else None


def _render_compact_table(rows: list[dict[str, Any]], width: int) -> "Table":
    """Headings take two lines. Where `width` is short, the gaps shrink, and then the first column wraps."""
    from rich.console import Console

    table = output.render_table(rows)
    table.collapse_padding = True
    for index, column in enumerate(table.columns):
        column.header = "\n".join(str(column.header).removesuffix(" ratio").rsplit(" ", 1))
        column.header = column.header.replace("best effort\nMbit/s", "best\neffort")
        column.no_wrap = index > 0
    if Console(width=2 * width).measure(table).maximum > width:
        table.padding = 0
    return table


def print_status(status: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        output.print_json(status)
    else:
        console = output.create_console()
        console.print(format_headline(status), render_span_table(status, console.width), sep="\n")
        if unmet := format_unmet_devices(status):
            console.print(unmet)
        if status["devices"]:
            rows = [
                {key: device[key] for key in (*_DEVICE_IDENTITY, *device["recent"])}
                for device in status["devices"]
            ]
            console.print("", _render_compact_table(rows, console.width), sep="\n")
        if dropped := status.get("dropped_messages"):
            console.print(
                "Messages dropped: " + ", ".join(f"{count:,} {cause}" for cause, count in dropped.items())
            )
        for device in status["devices"]:
            if dropped := device.get("dropped_datagrams"):
                causes = ", ".join(f"{count:,} {cause}" for cause, count in dropped.items())
                console.print(f"Datagrams of {device['name']} dropped: {causes}")
        if restored := status.get("restored"):
            console.print(f"Restored from before the restart: {restored}")
    print_warnings(status)


def print_warnings(result: dict[str, Any]) -> None:
    for warning in result["warnings"]:
        typer.echo(f"warning: {warning}", err=True)

"""`slotwise watch`: a running cell on one console."""

import contextlib
import math
import os
import sys
import termios
import time
import tty
from collections import deque
from collections.abc import Callable, Iterator
from select import select
from typing import Any

from rich.bar import Bar
from rich.cells import cell_len
from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from slotwise_runtime.cli import output, status_view
from slotwise_runtime.reports.formatting import format_value
from slotwise_runtime.transport.control_client import CellUnavailableError, Operator

REFRESH_S = 0.5

_STEP = 0.05
_MOVES = {"\x1b[C": 1, "\x1b[A": 1, "\x1bOC": 1, "\x1bOA": 1, "+": 1, "=": 1}
_MOVES |= {"\x1b[D": -1, "\x1b[B": -1, "\x1bOD": -1, "\x1bOB": -1, "-": -1}
_NAME_WIDTH, _DELAY_WIDTH, _MIN_BAR_WIDTH = 16, 8, 3
_LEVELS = " ▁▂▃▄▅▆▇█"


def watch_cell(operator: Operator) -> None:
    """Show the cell until q, Ctrl-C or its end. Without a terminal, print one line at each refresh."""
    console = output.create_console()
    status = operator.status()
    with contextlib.suppress(KeyboardInterrupt, CellUnavailableError):
        while not console.is_terminal:
            latest = status["recent"]
            metrics = (f"{key}={format_value(latest, key).replace(', ', ',')}" for key in status["recent"])
            print(f"slots={status['slots']}", *metrics, flush=True)
            time.sleep(REFRESH_S)
            status = operator.status()
        lateness: deque[float] = deque(maxlen=200)
        with _open_keyboard() as read_keys, Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                status = operator.status()
                lateness.append(1 - (status["recent"]["on_time_ratio"] or 0) if status["slots"] else 0)
                live.update(render_screen(status, lateness, *console.size), refresh=True)
                typed = read_keys()
                if "q" in typed:
                    break
                move = sum(step * typed.count(key) for key, step in _MOVES.items())
                if move and status["preference"] is not None:
                    operator.set_preference(round(min(max(status["preference"] + move * _STEP, 0.0), 1.0), 2))
    console.print(status_view.format_headline(status))


def render_screen(status: dict[str, Any], lateness: deque[float], width: int, height: int) -> Group:
    late = ", ".join(f"{count:,} {cause.replace('_', ' ')}" for cause, count in status["late_slots"].items())
    # A logarithmic scale, from one slot in a thousand to all of them.
    history = "".join(
        _LEVELS[max(round(8 + 7 * math.log10(share) / 3), 1) if share else 0] for share in lateness
    )
    head: list[Text | Table] = [
        Text(status_view.format_headline(status), "bold", no_wrap=True, overflow="ellipsis"),
        status_view.render_span_table(status, width),
        Text.assemble(
            f"Late slots: {late} ", (history[-max(width - len(late) - 13, 1) :], "red"), no_wrap=True
        ),
    ]
    warnings = [Text(warning, "yellow") for warning in status["warnings"]]
    if unmet := status_view.format_unmet_devices(status):
        warnings.insert(0, Text(unmet, "red"))
    is_downlink = status["link"] == "downlink"
    title = "Share of the throughput" if is_downlink else "URLLC score"
    has_delays = status["recent"].get("delay_ms_p99") is not None
    title += f"{', and p99 delay,' * has_delays} in the latest slots"
    keys = "←/→ move the preference towards fairness/throughput, q leaves" if is_downlink else "q leaves"
    lines = height - 11 - sum(len(warning) // max(width - 10, 1) + 1 for warning in warnings)
    devices = _render_devices(
        status, "share" if is_downlink else "urllc_score", width, max(lines, 1), has_delays
    )
    return Group(*head, *warnings, Text(f"\n{title}", "bold"), devices, Text(keys, "dim"))


def _render_devices(
    status: dict[str, Any], metric: str, width: int, lines: int, has_delays: bool
) -> Table | Text:
    """Use as many columns as the devices need. If they do not fit, show the unmet, then the lowest."""
    devices, unmet_names = status["devices"], {*status["recent"].get("unmet_devices", ())}
    if not devices:
        return Text("No device has joined")
    name_width = min(max(cell_len(device["name"]) for device in devices), _NAME_WIDTH)
    text_width = name_width + 9 + (_DELAY_WIDTH + 1) * has_delays
    max_columns = max(width // (text_width + _MIN_BAR_WIDTH), 1)
    grid = Table.grid(padding=(0, 1))
    if len(devices) > max_columns * lines:
        lines, total = max(lines - 1, 1), len(devices)
        devices = sorted(
            devices, key=lambda d: (d["connected"], d["name"] not in unmet_names, d["recent"][metric] or 0)
        )[: max_columns * lines]
        grid.caption = f"the {len(devices)} worst off of {total}"
    columns = math.ceil(len(devices) / lines)
    rows = math.ceil(len(devices) / columns)
    top = max(device["recent"][metric] or 0 for device in devices) if metric == "share" else 1
    bar_width = min(max(width // columns - text_width, 1), 50)
    for row in range(rows):
        cells: list[Text | Bar] = []
        for device in devices[row::rows]:
            value, delay_ms = device["recent"][metric], device["recent"].get("delay_ms_p99")
            style = "" if device["connected"] and device["name"] not in unmet_names else "red"
            text = "-" if value is None else f"{value:.1%}"
            name = Text(device["name"], style, no_wrap=True)
            name.truncate(name_width, overflow="ellipsis")
            cells += [name, Text(f"{text if device['connected'] else 'away':>6}", style)]
            if has_delays:
                cells.append(
                    Text(("-" if delay_ms is None else f"{delay_ms:.4g} ms").rjust(_DELAY_WIDTH), style)
                )
            cells.append(Bar(top or 1, 0, value or 0, width=bar_width, color="cyan"))
        grid.add_row(*cells)
    return grid


@contextlib.contextmanager
def _open_keyboard() -> Iterator[Callable[[], str]]:
    """Yield a function that waits one refresh at most, and returns what was typed."""
    if not sys.stdin.isatty():
        yield lambda: time.sleep(REFRESH_S) or ""  # type: ignore[func-returns-value]
        return
    saved_mode = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield (
            lambda: (
                (os.read(0, 256).decode(errors="ignore") or "q") if select([0], [], [], REFRESH_S)[0] else ""
            )
        )
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved_mode)

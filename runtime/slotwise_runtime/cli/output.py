"""Results on standard output, as JSON or as tables, and progress on standard error."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from slotwise_runtime.reports.formatting import format_heading, format_value, select_columns

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False), flush=True)


def create_console(*, stderr: bool = False) -> "Console":
    """Markup is off, because names are the user's text. A pipe gets whole lines, however long."""
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


def render_table(rows: Sequence[Mapping[str, Any]]) -> "Table":
    from rich import box
    from rich.table import Table
    from rich.text import Text

    keys = select_columns(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for key in keys:
        is_text = isinstance(rows[0][key], str)
        table.add_column(format_heading(key), justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(format_value(row, key)) for key in keys))
    return table


@contextmanager
def show_progress(title: str) -> Iterator[Callable[..., None]]:
    """Yield `update_progress(done, stage)`. It draws a bar, or logs each tenth if stderr is no terminal."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = create_console(stderr=True)
    description_column = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), description_column)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=1.0)
        logged_tenths = 0

        def update_progress(done: float, stage: str = "") -> None:
            nonlocal logged_tenths
            description = f"{title}: {stage}" if stage else title
            bar.update(task, completed=done, description=description)
            if not console.is_terminal and int(done * 10) > logged_tenths and (bar.tasks[0].elapsed or 0) > 3:
                logged_tenths = int(done * 10)
                console.print(f"{done:4.0%} {description}")

        yield update_progress

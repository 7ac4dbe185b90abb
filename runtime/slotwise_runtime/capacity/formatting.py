"""Text and table formatting that the summaries of both links share."""

from collections.abc import Iterator
from typing import Any

Rows = list[dict[str, Any]]
Parts = Iterator[str | Rows]
"""The lines and tables of a summary, in order."""

_MAX_ROWS = 32


def format_value(value: str | float | None) -> str:
    if value is None:
        return "-"
    return value if isinstance(value, str) else f"{value:.12g}"


def iter_table_parts(rows: Rows) -> Parts:
    yield rows[:_MAX_ROWS]
    if len(rows) > _MAX_ROWS:
        yield f"and {len(rows) - _MAX_ROWS:,} more: --json lists them all"

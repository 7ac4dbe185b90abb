"""Rows as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def render(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return `rows` as CSV with the keys of the first as header. Numbers are exact; `None` is empty."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(escape_formula, rows[0]))
    writer.writerows([escape_formula(_join_names(row[key])) for key in rows[0]] for row in rows)
    return text.getvalue()


def _join_names(value: Any) -> Any:
    return "; ".join(value) if isinstance(value, list) else value


def escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula, quoted or not."""
    return (
        f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_PREFIXES) else value
    )

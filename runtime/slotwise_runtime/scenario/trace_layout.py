"""Locate the header of a trace, if it has one, and the column that a scenario selects."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.notation import (
    COMMENT_MARKER,
    format_list,
    has_number,
    is_missing,
    normalize_heading,
    parse_number,
    quote_value,
)
from slotwise_runtime.scenario.table import Table

_MALFORMED_NUMBER = re.compile(r"[-+]?(inf|\d[\d.,]*[^G]?)", re.IGNORECASE)  # "5G" is a heading.
_DECIMAL_COMMA = re.compile(r"[-+\N{MINUS SIGN}]?\d+,\d+(?:[eE][-+]?\d+)?")


class TraceLayout(NamedTuple):
    """Data starts in row `first_row_index` and has `width` columns. `headings` is empty with no header."""

    table: Table
    first_row_index: int
    headings: tuple[str, ...]
    width: int

    def get_heading(self, column_index: int) -> str:
        return self.headings[column_index] if column_index < len(self.headings) else ""

    def format_columns(self) -> str:
        if len(self.headings) == self.width:
            return f"the columns are {format_list(self.headings)}"
        return f"the file has no header, and its columns are numbered 1 to {self.width}"


def match_headings(headings: Sequence[str], name: str) -> list[int]:
    """Return the indices that match `name`: exactly, else in any case and punctuation, else before a unit."""
    for convert in (str, normalize_heading):
        if indices := [index for index, text in enumerate(headings) if convert(text) == convert(name)]:
            return indices
    stems = [normalize_heading(re.split(r"[(\[]", text)[0]) for text in headings]
    return [index for index, stem in enumerate(stems) if stem == normalize_heading(name)]


def is_ruler(row: list[str]) -> bool:
    """Return whether `row` is a horizontal rule or a banner, such as "----DL----"."""
    return any("---" in cell or "===" in cell for cell in row) and not has_number(row)


def find_trace_column(table: Table, column: str | int | None) -> tuple[TraceLayout, int]:
    """Return the layout and the index of `column`: a heading, a number from 1, or None for the only one."""
    if isinstance(column, str):
        layout, column_index = _find_by_heading(table, column)
    else:
        column_index = (column or 1) - 1
        layout = _find_by_position(table, column_index)
    if table.delimiter == "," and column_index == 0:
        layout = _resolve_decimal_commas(layout, column)
    if column is None and layout.width > 1:
        rows = (layout.headings, *filter(has_number, table.head[layout.first_row_index :]))
        filled = {index for row in rows for index, cell in enumerate(row) if cell}
        if len(filled) > 1:
            raise UserError(f"{table.source}: choose a column with `column`: {layout.format_columns()}")
        column_index = min(filled, default=0)
        layout = _find_by_position(table, column_index)
    if column_index >= layout.width:
        raise UserError(f"{table.source}: there is no column {column}: {layout.format_columns()}")
    return layout, column_index


def _resolve_decimal_commas(layout: TraceLayout, column: str | int | None) -> TraceLayout:
    """Return a layout of one column if a line such as 9,12 is one number, and `layout` if it is two."""
    table, first_row_index, headings, _ = layout
    unsplit = replace(table, delimiter=";")
    lines = ["".join(row) for row in unsplit.head]
    data_indices = [index for index in range(first_row_index, len(lines)) if has_number(table.head[index])]
    pairs = [index for index in data_indices if len(table.head[index]) > 1]
    if (isinstance(column, str) and len(headings) > 1) or not all(
        "," not in lines[index] or _DECIMAL_COMMA.fullmatch(lines[index]) for index in data_indices
    ):
        return layout
    # Unlike the data, a title has a space after its commas.
    is_title = len(headings) > 1 and ", " in lines[first_row_index - 1]
    has_integer = len(pairs) < len(data_indices)
    if not pairs:
        return TraceLayout(table, first_row_index, (), 1) if is_title else layout
    if len(headings) == 1 and (has_integer or column != 1):
        return TraceLayout(unsplit, first_row_index, headings, 1)
    if has_integer and (is_title or not headings):
        return TraceLayout(unsplit, first_row_index, (), 1)
    has_two_columns = len(headings) == 2 and not is_title if headings else column == 1
    if has_two_columns and set(data_indices[:-1]) <= set(pairs):  # The last row of a log may be truncated.
        return layout
    raise UserError(
        f"{table.source}, row {pairs[0] + 1}: {quote_value(lines[pairs[0]])} could be two columns, or one "
        "number with a decimal comma: give each column a heading, and name one with `column`"
    )


def _find_by_heading(table: Table, name: str) -> tuple[TraceLayout, int]:
    candidates = {
        index: headings
        for index, row in enumerate(table.head)
        if not all(map(_is_value, row)) or name in row
        if match_headings(headings := table.get_headings(index), name)
    }
    if not candidates:
        hint = "; a column's number takes no quotes" if name.isdigit() else ""
        columns = _find_by_position(table, None).format_columns()
        raise UserError(f"{table.source}: there is no column {quote_value(name)}: {columns}{hint}")
    # A title or a comment can contain the name too. The header is the row that best matches the data's width.
    data_width = len(next(filter(has_number, reversed(table.head)), []))
    row_index, headings = max(candidates.items(), key=lambda item: (len(item[1]) == data_width, len(item[1])))
    table.check_alignment(row_index, headings)
    column_index, *duplicates = match_headings(headings, name)
    if duplicates:
        raise UserError(
            f"{table.source}, row {row_index + 1}: columns {column_index + 1} and {duplicates[0] + 1} both "
            f"match {quote_value(name)}: give `column` as a number"
        )
    return TraceLayout(table, row_index + 1, tuple(headings), len(headings)), column_index


def _find_by_position(table: Table, column_index: int | None) -> TraceLayout:
    rows = {index: row for index, row in enumerate(table.head) if row and not is_ruler(row)}
    # With no data row in `head`, the first row is the header, and the next is refused for its value.
    first_data_index = next(
        (index for index in rows if _is_data_row(table, index, column_index)), min(rows, default=-1) + 1
    )
    width = max(table.data_widths[first_data_index:], default=0) or 1
    above = {index: table.get_headings(index) for index in rows if index < first_data_index}
    remarks = {
        index for index in above if COMMENT_MARKER.match(rows[index][0]) and len(above[index]) != width
    }
    header_index = max(above.keys() - remarks or above, default=-1)
    headings = above.get(header_index, [])
    if table.delimiter == " " and len(headings) != width:
        headings = []  # The words of a title, or headings that cannot be aligned with the columns.
    return TraceLayout(table, header_index + 1, tuple(headings), len(headings) if headings[1:] else width)


def _is_data_row(table: Table, row_index: int, column_index: int | None) -> bool:
    """A data row has a value, and no word above a number, as a title or the header "time,1,2" has."""
    row = table.head[row_index]
    if COMMENT_MARKER.match(row[0]) or not any(cell and _is_value(cell) for cell in row):
        return False
    if column_index is not None and column_index < len(row) and not _is_value(row[column_index]):
        return False
    if table.delimiter == " " and row[0][:1].isalpha() and any(cell.endswith(",") for cell in row):
        return False  # A title such as "Hall 3, line 2".
    below = table.head[row_index + 1 :]
    for other in (next(filter(has_number, rows), []) for rows in (below, below[::-1])):
        pairs = zip(row, other if len(other) != len(row) else other[:1], strict=False)
        if any(cell[:1].isalpha() and not _is_value(cell) and lower[:1].isdigit() for cell, lower in pairs):
            return False
    return True


def _is_value(text: str) -> bool:
    """A malformed number counts as a value, so that it is refused and not taken for a heading."""
    return parse_number(text) is not None or is_missing(text) or bool(_MALFORMED_NUMBER.fullmatch(text))

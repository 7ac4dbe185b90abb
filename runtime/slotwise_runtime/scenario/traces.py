"""Read measured channel traces: one column of a file, converted to a stored unit, with its gaps filled."""

import math
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.notation import (
    find_ambiguous_numbers,
    format_list,
    has_number,
    is_missing,
    parse_number,
    quote_value,
)
from slotwise_runtime.scenario.ranges import MAX_TRACE_BYTES
from slotwise_runtime.scenario.schema import Trace
from slotwise_runtime.scenario.table import HEAD_ROWS, Table, read_table
from slotwise_runtime.scenario.trace_devices import check_single_device, check_unique_times, find_id_columns
from slotwise_runtime.scenario.trace_layout import TraceLayout, find_trace_column, match_headings
from slotwise_runtime.scenario.trace_rows import TraceRows, read_trace_rows
from slotwise_runtime.scenario.trace_units import UNITS, FileUnit, check_heading, check_not_time

_MAX_LISTED_ROWS = 50


class TraceKeys(msgspec.Struct, frozen=True):
    """The keys of a device's `trace`."""

    file: str
    unit: FileUnit
    sample_ms: float
    column: int | str | None = None
    where: dict[str, str | int | float] = {}


def read_traces(path: Path, requests: Mapping[str, TraceKeys]) -> tuple[dict[str, Trace], list[str]]:
    """Return the trace of each device in `requests`, and the notes about `path`, which they all name."""
    columns = dict.fromkeys(keys.column for keys in requests.values())
    table = read_table(path, MAX_TRACE_BYTES, lambda sheet: all(_has_column(sheet, name) for name in columns))
    selections = {column: find_trace_column(table, column) for column in columns}
    traces, notes = {}, list(table.notes)
    for layout in dict.fromkeys(layout for layout, _ in selections.values()):
        group = {name: keys for name, keys in requests.items() if selections[keys.column][0] == layout}
        used = {selections[keys.column][1] for keys in group.values()}
        used |= {_find_filter_column(layout, key) for keys in group.values() for key in keys.where}
        rows = read_trace_rows(layout, sorted({*used, *find_id_columns(layout)}))
        cache: dict[bytes, Trace] = {}
        for name, keys in group.items():
            if (cache_key := msgspec.json.encode(keys)) not in cache:
                cache[cache_key] = _build_trace(layout, rows, selections[keys.column][1], keys)
            traces[name] = cache[cache_key]
        labels = layout.headings if len(layout.headings) == layout.width else range(1, layout.width + 1)
        if unused := format_list(label for index, label in enumerate(labels) if index not in used):
            notes.append(f"{table.source}: unused columns: {unused}")
    return traces, notes


def _has_column(sheet: Table, column: str | int | None) -> bool:
    return any(
        match_headings(row, column) if isinstance(column, str) else has_number(row) for row in sheet.head
    )


def _find_filter_column(layout: TraceLayout, key: str) -> int:
    """Return the index of the column that a key of `where` names, by heading or by number from 1."""
    indices = match_headings(layout.headings, key) or [i for i in range(layout.width) if str(i + 1) == key]
    context = f"{layout.table.source}: {quote_value(key)} in `where`"
    if not indices:
        raise UserError(f"{context} is no column: {layout.format_columns()}")
    if len(indices) > 1:
        raise UserError(f"{context} matches several columns: give its number")
    return indices[0]


def _filter_rows(layout: TraceLayout, rows: TraceRows, key: str, expected: str | float) -> TraceRows:
    def is_match(text: str) -> bool:
        if isinstance(expected, str):
            return unicodedata.normalize("NFC", text) == unicodedata.normalize("NFC", expected)
        return text == str(expected) or (abs(expected) < 2**53 and parse_number(text) == expected)

    column_index = _find_filter_column(layout, key)
    mask = rows.map_column(column_index, is_match, bool)
    if not mask.any():
        raise UserError(
            f"{layout.table.source}: no row matches {key} = {quote_value(expected)} in `where`: "
            f"the values are {format_list(rows.get_distinct_texts(column_index))}"
        )
    return rows.select_rows(mask)


def _build_trace(layout: TraceLayout, rows: TraceRows, column_index: int, keys: TraceKeys) -> Trace:
    table, heading, unit = layout.table, layout.get_heading(column_index), UNITS[keys.unit]
    location = f"{table.source}, column {quote_value(heading or column_index + 1)}"
    check_heading(heading, keys.unit, location)
    for key, expected in keys.where.items():
        rows = _filter_rows(layout, rows, key, expected)
    head_rows = [table.head[index] for index in rows.row_indices[:HEAD_ROWS].tolist() if index < HEAD_ROWS]
    check_unique_times(layout, head_rows, column_index, keys.sample_ms)
    check_single_device(layout, rows, column_index)

    values = rows.map_column(column_index, parse_number, float)
    missing = np.isnan(values)
    check_not_time(values[~missing], heading, keys.unit, location)
    _check_values(table, rows, column_index, heading, values, keys.unit)
    if missing.all():
        raise UserError(f"{location}: there is no value in any of its {len(values)} rows")
    # A spreadsheet's total often has no label.
    is_unlabeled = len(head_rows) == len(values) > 2 and not head_rows[-1][0] and head_rows[-2][:1] != [""]
    if is_unlabeled and values[-1] and math.isclose(values[-1], np.nansum(values[:-1])):
        raise UserError(
            f"{location}: row {rows.row_indices[-1] + 1} is the total of the rows above: remove it"
        )
    last_known = np.maximum.accumulate(np.where(missing, missing.argmin(), np.arange(len(values))))
    samples = unit.convert(values[last_known]).astype("<f4").tobytes()
    return Trace(keys.file, unit.stored_unit, keys.sample_ms, samples, float(missing.mean()))


def _check_values(
    table: Table, rows: TraceRows, column_index: int, heading: str, values: Floats, unit: FileUnit
) -> None:
    """Raise one `UserError` that lists the cells that are not numbers, out of range or ambiguous."""
    allowed = UNITS[unit].allowed
    codes = rows.codes[column_index]
    causes = {}
    if allowed.high >= 1000:
        causes = find_ambiguous_numbers(rows.get_distinct_texts(column_index), table.delimiter)
    for code in np.unique(codes[np.isnan(values)]).tolist():
        if not is_missing(rows.texts[code]):
            causes[rows.texts[code]] = "is not a number; a missing value is '-' or blank"
    for code in np.unique(codes[(values < allowed.low) | (values > allowed.high)]).tolist():
        causes[rows.texts[code]] = f"is out of range: {unit} must be {allowed}; check `unit`"
    if not causes:
        return
    wrong_rows = np.flatnonzero(rows.map_column(column_index, causes.__contains__, bool))
    lines = [
        f"{table.format_location(int(rows.row_indices[index]), column_index, heading)}: "
        f"{quote_value(text := rows.texts[codes[index]])} {causes[text]}"
        for index in wrong_rows[:_MAX_LISTED_ROWS]
    ]
    if len(wrong_rows) > _MAX_LISTED_ROWS:
        lines.append(f"{table.source}: and {len(wrong_rows) - _MAX_LISTED_ROWS:,} more rows")
    raise UserError("\n".join(lines))

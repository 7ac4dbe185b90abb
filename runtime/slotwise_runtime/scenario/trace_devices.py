"""Refuse a trace whose rows are of several devices."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.notation import format_list, is_missing, normalize_heading, parse_number
from slotwise_runtime.scenario.trace_layout import TraceLayout
from slotwise_runtime.scenario.trace_rows import TraceRows
from slotwise_runtime.scenario.trace_units import is_time_heading

_PERMANENT_IDS = ("imsi", "imei", "supi", "ueid", "userid", "deviceid", "ueindex")
_TEMPORARY_IDS = ("rnti", "crnti", "ue", "user")
"""Headings whose value may change over one device's log, but does not alternate."""


def find_id_columns(layout: TraceLayout) -> list[int]:
    """Return the indices of the columns whose heading names a device identifier."""
    names = map(normalize_heading, layout.headings)
    return [index for index, name in enumerate(names) if name in _PERMANENT_IDS + _TEMPORARY_IDS]


def check_unique_times(
    layout: TraceLayout, rows: list[list[str]], value_index: int, sample_ms: float
) -> None:
    """Raise `UserError` if `rows`, the first data rows, interleave several devices at each time."""
    columns = list(zip(*(row for row in rows if len(row) == len(rows[0])), strict=True))
    time_indices = [index for index, text in enumerate(layout.headings) if is_time_heading(text)]
    time_index = min(time_indices, default=0)
    if time_index == value_index or time_index >= len(columns):
        return
    times = columns[time_index]
    rows_per_time = Counter(times)
    if not 2 <= len(rows_per_time) <= 0.6 * len(times):
        return
    # Coarse timestamps repeat in one device's log too. The evidence is a column that tells the rows of
    # each time apart, or distinct times (in s or ms) that are only `sample_ms` apart.
    for index, ids in enumerate(columns):
        is_key = len(set(zip(times, ids, strict=True))) == len(ids)
        if (
            is_key
            and len(set(ids)) == max(rows_per_time.values())
            and index not in (value_index, *time_indices)
        ):
            raise UserError(_format_error(layout, "rows share a time", index, dict.fromkeys(ids)))
    step = np.median(np.diff(np.array([parse_number(text) for text in rows_per_time], float)))
    if time_indices and np.isclose([step, 1000 * step], sample_ms, 0.01).any():
        raise UserError(
            f"{layout.table.source}: rows share a time in column {layout.headings[time_index]!r}, although "
            f"sample_ms = {sample_ms:g} is the step between its times: select one device's rows with `where`"
        )


def check_single_device(layout: TraceLayout, rows: TraceRows, value_index: int) -> None:
    """Raise `UserError` if an identifier column of `rows` shows several devices."""
    for index in find_id_columns(layout):
        texts = rows.get_distinct_texts(index)
        ids = dict.fromkeys(text.removesuffix(".0") for text in texts if not is_missing(text))
        alternates = np.count_nonzero(np.diff(rows.codes[index][:10_000])) > 1.4 * len(ids)
        is_permanent = normalize_heading(layout.headings[index]) in _PERMANENT_IDS
        if index != value_index and len(ids) > 1 and (is_permanent or alternates):
            raise UserError(_format_error(layout, "rows are of several devices", index, ids))


def _format_error(layout: TraceLayout, cause: str, index: int, ids: Collection[str]) -> str:
    key, example = layout.get_heading(index) or str(index + 1), next(iter(ids))
    key = key if key.isascii() and key.replace("_", "").isalnum() else f'"{key}"'
    example = example if example.isdigit() and example[0] != "0" else f'"{example}"'
    return (
        f"{layout.table.source}: {cause}, and column {key} has the values {format_list(ids)}: "
        f"select one device with where = {{ {key} = {example} }}"
    )

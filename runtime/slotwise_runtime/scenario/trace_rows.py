"""Read columns from the data rows of a trace, skipping its banners, comments and repeated headers."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count, islice, takewhile
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.notation import COMMENT_MARKER, SUMMARY_LABEL, has_number, is_missing
from slotwise_runtime.scenario.table import trim_row
from slotwise_runtime.scenario.trace_layout import TraceLayout, is_ruler

_UNITS_ROW = re.compile(r"-*(?:[(\[][^\d)\]]*[)\]]-*)+")


class TraceRows(NamedTuple):
    """Cell (r, c) is `texts[codes[c][r]]`, in row `row_indices[r]` of the file."""

    texts: list[str]
    codes: dict[int, npt.NDArray[np.uint32]]
    row_indices: npt.NDArray[np.uint32]

    def select_rows(self, mask: npt.NDArray[np.bool_]) -> "TraceRows":
        codes = {index: column[mask] for index, column in self.codes.items()}
        return TraceRows(self.texts, codes, self.row_indices[mask])

    def get_distinct_texts(self, column_index: int) -> list[str]:
        return [self.texts[code] for code in np.flatnonzero(np.bincount(self.codes[column_index])).tolist()]

    def map_column(self, index: int, function: Callable[[str], object], dtype: type) -> npt.NDArray[Any]:
        """Return `function` of each cell of column `index`, calling it once for each distinct text."""
        results = list(map(function, self.get_distinct_texts(index)))
        ranks = np.cumsum(np.bincount(self.codes[index]) > 0) - 1
        return np.array(results, dtype).take(ranks[self.codes[index]])


def read_trace_rows(layout: TraceLayout, indices: Sequence[int]) -> TraceRows:
    """Return the columns `indices`, which ascend, of every data row, in one pass over the file."""
    table, first_row_index, headings, width = layout
    preamble = [row for row in table.head[:first_row_index] if row] + [list(headings)]
    is_indexed = _has_index_column(layout)
    first_heading = layout.get_heading(0)
    labels: set[str] = set()  # The first cells of data rows, such as "TCP", if that column is not numeric.
    codes_by_text: dict[str, int] = defaultdict(count().__next__)
    codes, row_indices, row_count, truncated_row_error = array("I"), array("I"), 0, ""
    for row_index, row in islice(enumerate(table.read_rows()), first_row_index, None):
        is_gap = False
        # A row of the right width that starts with a number or a known label needs no other check.
        if not (
            (len(row) == width or (len(row) == width + 1 and not row[-1]))
            and (row[0].lstrip("-")[:1].isdigit() or row[0] in labels)
            and row[0].strip() != first_heading
        ):
            cells = trim_row(row)
            if (cells in preamble and cells) or not _check_data_row(layout, row_index, cells, is_indexed):
                continue
            if table.delimiter == " " and indices[0] < len(cells) < width and not truncated_row_error:
                truncated_row_error = f"row {row_index + 1}: has {len(cells)} values for {width} columns"
                continue
            is_gap = not cells or len(row) <= indices[0]
            if not (is_gap or is_indexed) and cells[0] and len(labels) < 1000:
                labels.add(row[0])
            row = cells + [""] * (width - len(cells))
        if truncated_row_error:  # Only the last row of a log may be truncated.
            raise UserError(f"{table.source}, {truncated_row_error}: write a missing value as '-'")
        for index in indices:
            codes.append(codes_by_text[row[index]])
        row_indices.append(row_index)
        if not is_gap:  # A row without the selected columns counts only if data follows it.
            row_count = len(row_indices)
    columns = np.array(codes, np.uint32).reshape(-1, len(indices))[:row_count].T
    texts = [text.strip() for text in codes_by_text]
    return TraceRows(texts, dict(zip(indices, columns, strict=True)), np.array(row_indices[:row_count]))


def _check_data_row(layout: TraceLayout, row_index: int, cells: list[str], is_indexed: bool) -> bool:
    """Return whether `cells` is a data row and not a comment or a message. Refuse totals and units."""
    if not cells:
        return layout.width == 1  # A one-column file has no other way to write a blank.
    if COMMENT_MARKER.match(cells[0]) or is_ruler(cells):
        return False
    location = f"{layout.table.source}, row {row_index + 1}"
    label, is_numeric = next(filter(None, cells)), has_number(cells)
    is_word = not is_missing(label) and not any(map(str.isdigit, label))
    replaces_index = is_indexed and is_word and label == cells[0] and len(cells) <= layout.width
    if is_numeric and (replaces_index or SUMMARY_LABEL.fullmatch(label)):
        raise UserError(f"{location}: {label[:80]!r} looks like a row of totals, not a sample: remove it")
    is_units_row = _UNITS_ROW.fullmatch("".join(cells)) or (is_indexed and not cells[0] and not is_numeric)
    if is_units_row and row_index == layout.first_row_index and layout.headings:
        raise UserError(f"{location}: this is a row of units: put each in its heading")
    if layout.width > 1 and is_word and not is_numeric and (is_indexed or len(cells) != layout.width):
        return any(map(is_missing, cells[1:]))
    if layout.headings or layout.width == 1:
        layout.table.check_overflow(row_index, cells, layout.width)
    return True


def _has_index_column(layout: TraceLayout) -> bool:
    """Return whether the first of several columns holds times or row numbers, judged by its first rows."""
    labels = [row[0] for row in layout.table.head[layout.first_row_index :] if row and row[0]][:20]
    numeric = list(takewhile(lambda label: label[:1].isdigit() and label[-1].isdigit(), labels))
    return layout.width > 1 and len(set(numeric)) > max(1, len(numeric) // 2)

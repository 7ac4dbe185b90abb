"""`read_table`: the one reader of device tables and traces, as delimited text or a workbook.

Row and column indices count from 0. Messages count from 1, as a spreadsheet does.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.files import decode_text, read_bytes
from slotwise_runtime.scenario.notation import COMMENT_MARKER, format_list, is_quantity, quote_value
from slotwise_runtime.scenario.ranges import MAX_COLUMNS, MAX_ROWS

BUILTIN_DIRECTORY = Path(__file__).parent / "builtin"
HEAD_ROWS = 400
"""The number of rows that determine the layout: up to 200 titles, the header, and the first data rows."""

HEAD_COLUMNS = 256
"""The number of cells by which a row is recognized as the header or as data."""

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")
_DELIMITERS = "\t;|, "
_SENTENCE = re.compile(r"[^\W\d_]+:? ")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of text cells. `source` prefixes messages.

    `content` is UTF-8 text that `delimiter` splits, or the rows of a sheet, whose `delimiter` is empty.
    """

    source: str
    content: bytes | list[list[str]]
    delimiter: str = ""
    notes: tuple[str, ...] = ()

    @cached_property
    def head(self) -> list[list[str]]:
        """The first `HEAD_ROWS` rows, trimmed."""
        return [trim_row(row) for row in islice(self.read_rows(), HEAD_ROWS)]

    @cached_property
    def data_widths(self) -> list[int]:
        """The cell count of each row of `head`, or 0 for a comment or a row with no number."""
        return [
            len(row) if any(map(is_quantity, row[:HEAD_COLUMNS])) and not COMMENT_MARKER.match(row[0]) else 0
            for row in self.head
        ]

    def read_rows(self) -> Iterator[list[str]]:
        """Yield every row from the start of the file, untrimmed."""
        if isinstance(self.content, list):
            yield from self.content
            return
        # The added empty line is parsed as an empty row, unless an unclosed quote absorbs it.
        lines = chain(io.TextIOWrapper(io.BytesIO(self.content), "utf-8"), ["\n"])
        row_count, row = 0, [""]
        try:
            for row in csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True):
                row_count += 1
                yield row
        except csv.Error as error:
            raise UserError(
                f"{self.source}, row {row_count + 1}: {error}: is a quote never closed?"
            ) from None
        if row:
            raise UserError(f"{self.source}, row {row_count}: a quote is opened and never closed")

    def get_headings(self, row_index: int) -> list[str]:
        """Return row `row_index` of `head` as a header, aligned with the data rows below it.

        A comment marker, or a unit after a space as in "SNR (dB)", would shift the headings to its right.
        """
        headings = list(self.head[row_index])
        widths = Counter(filter(None, self.data_widths[row_index + 1 :]))
        data_width = max(widths, key=lambda width: (widths[width], width), default=len(headings))
        if headings and (marker := COMMENT_MARKER.match(headings[0])):
            if unmarked := headings[0][marker.end() :]:
                headings[0] = unmarked
            elif len(headings) > data_width and self.delimiter:
                del headings[0]
        if self.delimiter == " " and len(headings) > data_width:
            line = " ".join(headings)
            return [line] if data_width == 1 else re.findall(r"\S+(?: [(\[][^)\]]*[)\]])?", line)
        return headings

    def check_alignment(self, row_index: int, headings: list[str]) -> None:
        """Raise `UserError` if spaces split the header in row `row_index` into more cells than any row."""
        data_width = max(self.data_widths[row_index + 1 :], default=0)
        if self.delimiter == " " and 0 < data_width < len(headings):
            raise UserError(
                f"{self.source}, row {row_index + 1}: {len(headings)} headings ({format_list(headings)}) "
                f"for {data_width} values in a row: put quotes around a heading that contains a space"
            )

    def check_overflow(self, row_index: int, row: list[str], width: int) -> None:
        """Raise `UserError` if `row` has a value past column `width`: a stray delimiter has shifted it."""
        for column_index, text in enumerate(row[width:] if self.delimiter else (), start=width):
            # Values do not contain semicolons or tabs, so with those a remark in the margin is harmless.
            if is_quantity(text) or (text and self.delimiter in ", "):
                raise UserError(
                    f"{self.format_location(row_index, column_index)}: {quote_value(text)} lies past the "
                    f"last column: give it a heading, or put quotes around a value with {self.delimiter!r}"
                )

    def format_location(self, row_index: int, column_index: int, heading: str = "") -> str:
        """Return the prefix of a message about one cell."""
        return f"{self.source}, row {row_index + 1}, column {quote_value(heading or column_index + 1)}"


def trim_row(row: list[str]) -> list[str]:
    """Return `row` without padding and without trailing empty cells."""
    cells = [cell.strip().replace("\N{NO-BREAK SPACE}", " ") for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_table(path: Path, max_bytes: int, is_candidate: Callable[[Table], bool]) -> Table:
    """Return the table in `path`. Of a workbook, it is the one sheet that `is_candidate` accepts."""
    data = read_bytes(path, max_bytes)
    # Each library is imported where it is used: together they take far longer than a built-in table.
    if path.parent == BUILTIN_DIRECTORY:
        return Table(str(path), data, ",")
    if not data.startswith(_WORKBOOK_SIGNATURES):
        return _read_delimited_text(path, data)
    from slotwise_runtime.scenario.workbook import read_sheets

    sheets = {
        title: Table(f"{path}, sheet {title!r}", rows)
        for title, rows in read_sheets(path, data, max_bytes).items()
    }
    titles = [title for title, sheet in sheets.items() if any(sheet.head)]
    if not titles:
        raise UserError(f"{path}: the workbook is empty")
    candidates = [title for title in titles if is_candidate(sheets[title])]
    if len(candidates) > 1:
        raise UserError(f"{path}: the sheets {format_list(candidates)} could each be meant: keep only one")
    return sheets[(candidates or titles)[0]]


def _read_delimited_text(path: Path, data: bytes) -> Table:
    import chardet

    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    if encoding is None:
        raise UserError(f"{path}: is not a text file: save it as UTF-8")
    text = decode_text(data, encoding, path).rstrip()
    note = f"{path}: is not UTF-8, and was read as {encoding}; if a name is garbled, save it as UTF-8"
    notes = () if data.isascii() or encoding.casefold().startswith("utf-8") else (note,)
    if (row_count := text.count("\n") + 1) > MAX_ROWS:
        raise UserError(f"{path}: {row_count:,} rows are more than the limit of {MAX_ROWS:,}")
    lines = text[: 2**24].split("\n", HEAD_ROWS)[:HEAD_ROWS]
    sample = [
        line[:1000].strip(" ") for line in lines if re.search(r"\w", line) and not COMMENT_MARKER.match(line)
    ]
    if any("|" in line and re.search(r"\d {2,}-?\d", line) for line in sample[-3:]):
        # A console, such as srsRAN's, aligns its columns with spaces and groups them with bars.
        delimiter, text = " ", text.replace("|", " ")
    else:
        delimiter = _detect_delimiter(sample)
    column_count = max(len(line.split(delimiter.strip(" ") or None)) for line in lines)
    if column_count > MAX_COLUMNS + 1:
        raise UserError(f"{path}: {column_count:,} columns are more than the limit of {MAX_COLUMNS:,}")
    if delimiter == " ":
        text = text.replace("\t", " ")
    return Table(str(path), text.encode(), delimiter, notes)


def _detect_delimiter(lines: list[str]) -> str:
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    lines = [re.sub(r" *([\t;|,]) *| +", lambda match: match[1] or " ", line) for line in lines]
    # Titles would outvote a short table: omit sentences, unless the last line is one of the same length.
    space_count = lines[-1].count(" ") if lines and _SENTENCE.match(lines[-1]) else 0
    kept = [line for line in lines if not _SENTENCE.match(line) or line.count(" ") == space_count]
    sample = "\n".join(kept[-20:] + lines[-2:])
    dialects = [SimpleDialect(mark, '"', "") for mark in _DELIMITERS if mark in sample]
    scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter) if dialects else ","

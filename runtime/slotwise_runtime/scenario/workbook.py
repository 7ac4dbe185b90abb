"""The sheets of an .xlsx workbook, as rows of text."""

import io
import re
import zipfile
from pathlib import Path

from python_calamine import CalamineWorkbook, CellError

from slotwise_runtime.errors import UserError

_MAX_CELLS = 100_000_000
_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d+)"[^<>/]*>')
_UNCALCULATED_FORMULA = re.compile(
    rb'(<c r="\w+")(?![^<>]* t="str")[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_sheets(path: Path, data: bytes, max_bytes: int) -> dict[str, list[list[str]]]:
    """Return the rows of each sheet of the workbook `data`, by title."""
    if not data.startswith(b"PK"):
        raise UserError(f"{path}: is an .xls or encrypted workbook: save it as .xlsx, with no password")
    try:
        workbook = CalamineWorkbook.from_filelike(_mark_uncalculated_formulas(data, max_bytes))
        sheets = {}
        for title in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(title, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            sheets[title] = [list(map(_format_cell, row)) for row in rows]
        return sheets
    except Exception as error:  # zipfile, zlib and calamine share no base class.
        raise UserError(f"{path}: cannot be read as a workbook in .xlsx format: {error}") from None


def _format_cell(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _mark_uncalculated_formulas(data: bytes, max_bytes: int) -> io.BytesIO:
    """Calamine reads a formula with no saved result as blank, which would select a column's default."""
    converted = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(converted, "w") as target:
        if sum(member.file_size for member in source.infolist()) > max_bytes:
            raise ValueError(f"unpacked, it is larger than the limit of {max_bytes // 2**20} MiB")
        source.getinfo("xl/workbook.xml")  # Raises KeyError for .ods and .xlsb.
        for name in source.namelist():
            part = source.read(name)
            if name.startswith("xl/worksheets/") and name.endswith(".xml"):
                _check_cell_count(part)
                part = _UNCALCULATED_FORMULA.sub(
                    rb'\1 t="str"><v>a formula with no saved result</v></c>', part
                )
            target.writestr(name, part)
    converted.seek(0)
    return converted


def _check_cell_count(sheet_xml: bytes) -> None:
    """Calamine allocates every cell up to the last row and column, so one stray value can exhaust memory."""
    columns, row_count = set(), 0
    for match in _FILLED_CELL.finditer(sheet_xml):
        columns.add(match[1])
        row_count = int(match[2])
    counts = (sum((letter - 64) * 26**power for power, letter in enumerate(name[::-1])) for name in columns)
    if row_count * (column_count := max(counts, default=0)) > _MAX_CELLS:
        raise ValueError(f"{row_count:,} rows by {column_count:,} columns exceed {_MAX_CELLS:,} cells")

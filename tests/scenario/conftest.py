from pathlib import Path

import pytest

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.load import load_scenario


@pytest.fixture
def shared_directory():
    """The directory of measured traces and fault inputs, which lies beside the repository."""
    directory = Path(__file__).parents[3] / "shared"
    if not (directory / "traces").is_dir():
        pytest.skip(f"the measured traces and fault inputs are not in {directory}")
    return directory


@pytest.fixture
def write_file(tmp_path):
    """Write text or bytes to a file of the test's own directory."""

    def write_file(name: str, content: str | bytes) -> Path:
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def load_error():
    """Return the message with which a scenario is refused."""

    def load_error(scenario: str | Path) -> str:
        with pytest.raises(UserError) as error:
            load_scenario(scenario)
        return str(error.value)

    return load_error


@pytest.fixture
def write_workbook(tmp_path):
    """Write sheets, given as title=rows, to an .xlsx file."""
    from openpyxl import Workbook

    def write_workbook(**sheets: list[list[object]]) -> Path:
        book = Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write_workbook

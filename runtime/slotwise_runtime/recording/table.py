"""A recording as a table, with one row for each slot and device."""

import codecs
import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from slotwise_runtime.errors import UserError
from slotwise_runtime.recording.players import Row
from slotwise_runtime.recording.replay import replay
from slotwise_runtime.recording.series import read_header
from slotwise_runtime.reports.csv_file import escape_formula
from slotwise_runtime.storage import FileKind, Replace, open_file

if TYPE_CHECKING:
    import pandas as pd

_TABLE_FILE = FileKind("a recording's table", recognize=lambda _path: False, foreign=Replace.WITH_OVERWRITE)


def read_recording(path: str | Path) -> "pd.DataFrame":
    """Return the recording at `path` as a table with one row for each slot and device."""
    import pandas as pd

    rows: list[Row] = []
    replay(Path(path), rows.append, code=None)
    return pd.DataFrame(rows)


@contextmanager
def open_csv_writer(path: Path, recording: Path, *, overwrite: bool) -> Iterator[Callable[[Row], None]]:
    """Yield a function that writes one row of `recording` to `path`, which appears only once complete."""
    if path.is_file() and (path.samefile(recording) or read_header(path)):
        raise UserError(f"{path} already exists, and it is a recording itself: name another file")
    with open_file(path, _TABLE_FILE, overwrite=overwrite) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file), lineterminator="\n")
        is_first_row = True

        def write_row(row: Row) -> None:
            nonlocal is_first_row
            if is_first_row:
                writer.writerow(row)
                is_first_row = False
            writer.writerow((row | {key: escape_formula(row[key]) for key in ("policy", "device")}).values())

        yield write_row

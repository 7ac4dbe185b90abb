"""The files of one recording: FILE, then FILE.1, FILE.2 and so on, after each restart or rotation."""

import glob
import re
from pathlib import Path
from typing import Any

from slotwise_runtime.errors import UserError
from slotwise_runtime.recording.file_format import Header, RecordingReader

_NUMBERED_NAME = re.compile(r"(.+)\.([1-9][0-9]*)")


def read_header(path: Path) -> Header[Any] | None:
    """Return the header of `path`, or `None` if it is no readable recording."""
    try:
        with path.open("rb") as file:
            return RecordingReader(path, file).header
    except (UserError, OSError):
        return None


def list_later_files(path: Path, header: Header[Any]) -> list[Path]:
    """Return, in order, the files that follow `path`, which has `header`, in its series."""
    match = _NUMBERED_NAME.fullmatch(path.name) if header.file_index else None
    return [
        file
        for _, file in _list_numbered_files(path.with_name(match[1]) if match else path)
        if (other := read_header(file))
        and other.series_id == header.series_id
        and other.file_index > header.file_index
    ]


def choose_next_file(first_path: Path) -> Path:
    """Return a name that is numbered above every existing one, of this series or not."""
    number = max((number for number, _ in _list_numbered_files(first_path)), default=0) + 1
    return first_path.with_name(f"{first_path.name}.{number}")


def _list_numbered_files(first_path: Path) -> list[tuple[int, Path]]:
    files = first_path.parent.glob(f"{glob.escape(first_path.name)}.[1-9]*")
    matches = ((_NUMBERED_NAME.fullmatch(file.name), file) for file in files if file.is_file())
    return sorted((int(match[2]), file) for match, file in matches if match and match[1] == first_path.name)

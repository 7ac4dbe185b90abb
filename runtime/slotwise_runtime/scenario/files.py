"""Read a user's file, within a size limit."""

import stat
from pathlib import Path

from slotwise_runtime.errors import UserError


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Return the content of the regular file `path`. One larger than `max_bytes` is refused unread."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise UserError(f"{path}: is a directory, not a file")
        if not stat.S_ISREG(status.st_mode):
            raise UserError(f"{path}: is not a regular file")
        if status.st_size > max_bytes:
            raise UserError(f"{path}: is larger than the limit of {max_bytes // 2**20} MiB")
        return path.read_bytes()
    except FileNotFoundError:
        raise UserError(f"{path}: no such file") from None
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from None


def decode_text(data: bytes, encoding: str, path: Path) -> str:
    """Return the non-empty text in `data`, with LF line endings. `path` prefixes an error."""
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        name = encoding.upper().removesuffix("-SIG")
        raise UserError(
            f"{path}, line {line_number}: is not a text file in {name}: save it as UTF-8"
        ) from None
    if "\0" in text:
        raise UserError(f"{path}: is not a text file: save it as UTF-8")
    if not text or text.isspace():
        raise UserError(f"{path}: the file is empty")
    # Python's csv module writes CR CR LF on Windows; read as two line endings, it would double a trace.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")

"""Atomic replacement of a file: write under a unique temporary name, then rename."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from slotwise_runtime.errors import UserError

TEMPORARY_PREFIX = ".slotwise-"

# The second alternative is what release 0.1.0 left behind after a kill.
_TEMPORARY_NAME = re.compile(r"\.slotwise-[0-9a-f]+\.(partial|lock)|\..+\.(pt|json|msgpack|onnx)\.partial")


def is_temporary_file(path: Path) -> bool:
    """Return whether `path` is a temporary file of slotwise, which a killed process may have left."""
    return _TEMPORARY_NAME.fullmatch(path.name) is not None


def is_special_file(path: Path) -> bool:
    """Return whether `path` exists and is no regular file: a pipe or a device, for example."""
    return path.exists() and not path.is_file()


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` that names no file, or a temporary one, to a `UserError` that names `path`."""
    try:
        yield
    except OSError as error:
        if error.filename is not None and not is_temporary_file(Path(error.filename)):
            raise
        raise UserError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def open_temporary_file(target: Path, permissions: int = 0o666) -> Iterator[BinaryIO]:
    """Create a file in the directory of `target`, and remove it on exit unless it was renamed.

    The file has no permission that an existing `target` lacks, so a private file stays private.
    """
    if target.is_file():
        permissions &= target.stat().st_mode
    temporary = target.with_name(f"{TEMPORARY_PREFIX}{os.urandom(8).hex()}.partial")
    with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as file:
        try:
            yield file
        finally:
            temporary.unlink(missing_ok=True)


def flush_to_disk(file: BinaryIO) -> None:
    """Write the buffers of `file` to the disk, so that a full disk is reported before the rename."""
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def open_atomically(path: Path, permissions: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` on a normal exit. After a kill or an error `path` is unchanged.

    A symbolic link stays a link. A pipe or a device is written to, never replaced. Ownership of `path` is
    not checked: use this inside a locked directory, and `open_file` for a path that a user names.
    """
    with report_write_errors(path):
        if is_special_file(path):
            with path.open("wb") as special_file:
                yield special_file
            return
        target = Path(os.path.realpath(path))
        with open_temporary_file(target, permissions) as file:
            yield file
            flush_to_disk(file)
            Path(file.name).replace(target)


def write_atomically(path: Path, content: bytes, permissions: int = 0o666) -> None:
    """Replace `path` with `content`, as `open_atomically` does."""
    with open_atomically(path, permissions) as file:
        file.write(content)

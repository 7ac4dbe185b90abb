"""Output files that a user names: checked by content, locked, and replaced atomically."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from io import FileIO
from pathlib import Path
from typing import BinaryIO

from slotwise_runtime.errors import UserError
from slotwise_runtime.storage.atomic import is_special_file, open_atomically, report_write_errors
from slotwise_runtime.storage.locks import acquire_lock, check_unlocked, lock_file_name


class Replace(Enum):
    """The condition under which an existing file is replaced."""

    ALWAYS = auto()
    WITH_OVERWRITE = auto()
    NEVER = auto()


@dataclass(frozen=True)
class FileKind:
    """A type of output file, and the rule for replacing an existing file with one.

    Attributes:
        description: Completes "it is not ..." in an error message, for example "a recording".
        recognize: Returns whether the content of a non-empty regular file proves that slotwise wrote it.
        own: When a recognized or empty file is replaced.
        foreign: When any other file is replaced.
        remedy: What a user can do besides --overwrite, for the error message.
    """

    description: str
    recognize: Callable[[Path], bool]
    own: Replace = Replace.WITH_OVERWRITE
    foreign: Replace = Replace.NEVER
    remedy: str = "name another file"


def check_file(path: Path, kind: FileKind, *, overwrite: bool = False) -> None:
    """Raise `UserError` unless a file of `kind` may be written to `path`. Nothing is modified."""
    if path.is_dir():
        raise UserError(f"{path} is a directory: name a file")
    directory = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
    if not path.exists() and not directory.is_dir():
        raise UserError(f"{path} cannot be written: there is no directory {directory}")
    if not os.access(path if path.exists() else directory, os.W_OK):
        raise UserError(f"{path} cannot be written: permission denied")
    if path.is_file():
        _check_replaceable(path, kind, overwrite)
        check_unlocked(path, shared=True)


@contextmanager
def open_file(
    path: Path, kind: FileKind, *, overwrite: bool = False, permissions: int = 0o666
) -> Iterator[BinaryIO]:
    """Check and lock `path`, and yield a file that replaces it atomically on a normal exit."""
    check_file(path, kind, overwrite=overwrite)
    with report_write_errors(path), ExitStack() as stack:
        if not is_special_file(path):
            stack.enter_context(lock_file_name(path))
        yield stack.enter_context(open_atomically(path, permissions))
        # Other programs ignore the lock, and may have written `path` in the meantime.
        check_file(path, kind, overwrite=overwrite)


def write_file(
    path: Path, kind: FileKind, content: bytes, *, overwrite: bool = False, permissions: int = 0o666
) -> None:
    """Replace `path` with `content`, as `open_file` does."""
    with open_file(path, kind, overwrite=overwrite, permissions=permissions) as file:
        file.write(content)


def open_stream(path: Path, kind: FileKind, *, overwrite: bool = False) -> FileIO:
    """Check and truncate `path`, and return it unbuffered for appending. It is locked until it is closed."""
    check_file(path, kind, overwrite=overwrite)
    with report_write_errors(path), ExitStack() as cleanup:
        stream = cleanup.enter_context(path.open("ab", buffering=0))
        if path.is_file():
            acquire_lock(stream.fileno(), path)
            # Another writer may have finished between the check and the lock.
            if path.stat().st_size:
                _check_replaceable(path, kind, overwrite)
            stream.truncate(0)
        cleanup.pop_all()
    return stream


def _check_replaceable(path: Path, kind: FileKind, overwrite: bool) -> None:
    is_own = path.stat().st_size == 0 or kind.recognize(path)
    rule = kind.own if is_own else kind.foreign
    if rule is Replace.ALWAYS or (rule is Replace.WITH_OVERWRITE and overwrite):
        return
    cause = "" if is_own or kind.own is kind.foreign else f", and it is not {kind.description}"
    alternative = ", or add --overwrite" if rule is Replace.WITH_OVERWRITE else ""
    raise UserError(f"{path} already exists{cause}: {kind.remedy}{alternative}")

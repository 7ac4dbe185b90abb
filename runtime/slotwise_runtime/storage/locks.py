"""Advisory locks between slotwise processes. The kernel releases them when their holder ends."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slotwise_runtime.errors import UserError
from slotwise_runtime.storage.atomic import TEMPORARY_PREFIX


def acquire_lock(descriptor: int, path: Path, *, shared: bool = False, wait: bool = False) -> None:
    """Lock `descriptor` until it is closed. Unless `wait`, raise `UserError` for `path` if it is locked."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        raise _create_conflict_error(path) from None


def check_unlocked(path: Path, *, shared: bool = False) -> None:
    """Raise `UserError` if another process holds a conflicting lock on the file or directory `path`."""
    with _lock_existing_path(path, shared=shared, wait=False):
        pass


@contextmanager
def lock_directory(path: Path, *, shared: bool = False, wait: bool = False) -> Iterator[None]:
    """Create the directory `path` if it is missing, and hold its lock. `shared` admits other sharers."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot write to {path}: {error.strerror}") from None
    with _lock_existing_path(path, shared=shared, wait=wait):
        yield


@contextmanager
def lock_file_name(path: Path) -> Iterator[None]:
    """Hold the lock on the name `path`, which need not exist, through a temporary file beside it."""
    target = Path(os.path.realpath(path))
    name_hash = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    lock_path = target.with_name(f"{TEMPORARY_PREFIX}{name_hash}.lock")
    with lock_path.open("ab") as lock_file:
        acquire_lock(lock_file.fileno(), path)
        # The previous holder unlinked this inode after it was opened here.
        if os.fstat(lock_file.fileno()).st_nlink == 0:
            raise _create_conflict_error(path)
        try:
            yield
        finally:
            lock_path.unlink(missing_ok=True)


@contextmanager
def _lock_existing_path(path: Path, *, shared: bool, wait: bool) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        acquire_lock(descriptor, path, shared=shared, wait=wait)
        yield
    finally:
        os.close(descriptor)


def _create_conflict_error(path: Path) -> UserError:
    return UserError(f"{path} is in use by another slotwise process: wait for it, or name another output")

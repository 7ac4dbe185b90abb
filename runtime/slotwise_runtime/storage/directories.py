"""Output directories: checked by content, locked, and replaced only once the new files are on disk."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from slotwise_runtime.errors import UserError
from slotwise_runtime.storage.atomic import (
    flush_to_disk,
    is_temporary_file,
    open_temporary_file,
    report_write_errors,
)
from slotwise_runtime.storage.locks import check_unlocked, lock_directory


@dataclass(frozen=True)
class DirectoryKind:
    """A type of output directory.

    Attributes:
        description: Completes "it is not ..." in an error message, for example "a model".
        index_name: The file that identifies such a directory.
        list_own_files: Returns the files besides the index that slotwise wrote in a directory. It raises
            `UserError` unless the content of the index proves that slotwise wrote it.
        allows_foreign_files: Whether other files are left in place. If not, they block a replacement.
        remedy: What a user can do with an existing directory besides --overwrite, for the error message.
    """

    description: str
    index_name: str
    list_own_files: Callable[[Path], Iterable[Path]]
    allows_foreign_files: bool = False
    remedy: str = "give another --out"


@dataclass(frozen=True)
class OutputDirectory:
    """A locked directory. `own_files` are the files that slotwise wrote there earlier."""

    path: Path
    kind: DirectoryKind
    own_files: frozenset[Path]

    def replace_files(self, contents: Mapping[str, bytes]) -> None:
        """Replace `own_files` with `contents`, which maps file names to bytes.

        Nothing is deleted until all of `contents` is on disk. The index is replaced after the deletions and
        before the other renames, so after a kill it still accounts for every file in the directory.
        """
        index_path = self.path / self.kind.index_name
        with ExitStack() as stack:
            temporary_paths = {}
            for name, content in contents.items():
                stack.enter_context(report_write_errors(self.path / name))
                file = stack.enter_context(open_temporary_file(self.path / name))
                file.write(content)
                flush_to_disk(file)
                file.close()
                temporary_paths[self.path / name] = Path(file.name)
            for path in self.own_files - {index_path}:
                path.unlink(missing_ok=True)
                self._remove_empty_parents(path)
            if index_path not in temporary_paths:
                index_path.unlink(missing_ok=True)
            for path in sorted(temporary_paths, key=lambda path: path != index_path):
                temporary_paths[path].replace(path)

    def _remove_empty_parents(self, path: Path) -> None:
        for parent in path.parents:
            if parent == self.path or any(parent.iterdir()):
                return
            parent.rmdir()


def check_directory(path: Path, kind: DirectoryKind, *, overwrite: bool = False) -> None:
    """Raise `UserError` unless a directory of `kind` may be written to `path`. Nothing is modified."""
    if path.is_dir():
        check_unlocked(path)
    find_own_files(path, kind, overwrite=overwrite)


@contextmanager
def open_directory(path: Path, kind: DirectoryKind, *, overwrite: bool = False) -> Iterator[OutputDirectory]:
    """Create or check the directory `path`, and hold its lock. Existing output requires `overwrite`."""
    _check_not_a_file(path)
    with lock_directory(path):
        yield OutputDirectory(path, kind, find_own_files(path, kind, overwrite=overwrite))


def find_own_files(path: Path, kind: DirectoryKind, *, overwrite: bool) -> frozenset[Path]:
    """Return the files that replacing `path` would delete. Raise `UserError` if it may not be replaced."""
    _check_not_a_file(path)
    # `rglob` does not follow symbolic links, so no name in an index can select a file outside `path`.
    files = {entry for entry in path.rglob("*") if entry.is_symlink() or not entry.is_dir()}
    temporary_files = frozenset(filter(is_temporary_file, files))
    if files == temporary_files:
        return temporary_files
    index_path = path / kind.index_name
    refusal = f"{path} already holds other files"
    remedy = "give --out a new or empty directory"
    if not index_path.is_file():
        raise UserError(f"{refusal}, and it is not {kind.description}: {remedy}")
    try:
        own_files = temporary_files | (files & {index_path, *kind.list_own_files(path)})
    except UserError as error:
        raise UserError(f"{refusal}, and it is not {kind.description} ({error}): {remedy}") from None
    if not overwrite:
        raise UserError(f"{path} already exists: {kind.remedy}, or add --overwrite to replace it")
    if files != own_files and not kind.allows_foreign_files:
        foreign_file = min(files - own_files).relative_to(path)
        raise UserError(f"{refusal}, such as {foreign_file}: move them, or {remedy}")
    return own_files


def _check_not_a_file(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file: --out names a directory")

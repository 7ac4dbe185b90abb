"""Checking, locking and atomic replacement of single files."""

import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from slotwise_runtime.errors import UserError
from slotwise_runtime.storage import FileKind, Replace, open_file, open_stream, write_file

KIND = FileKind("a sample", lambda path: path.read_bytes().startswith(b"sample"))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "output").write_bytes(b"sample 1")
    return tmp_path / "output"


def test_own_file_requires_overwrite(path):
    with pytest.raises(UserError, match="already exists: name another file, or add --overwrite"):
        write_file(path, KIND, b"sample 2")
    write_file(path, KIND, b"sample 2", overwrite=True)
    assert path.read_bytes() == b"sample 2"
    assert list(path.parent.iterdir()) == [path]


def test_foreign_file_is_refused_despite_overwrite(path):
    path.write_bytes(b"thesis")
    with pytest.raises(UserError, match="it is not a sample"):
        write_file(path, replace(KIND, own=Replace.ALWAYS), b"sample", overwrite=True)
    with pytest.raises(UserError, match="it is not a sample"):
        open_stream(path, KIND, overwrite=True)
    assert path.read_bytes() == b"thesis"


def test_second_writer_is_refused(tmp_path):
    path = tmp_path / "new"
    with open_file(path, KIND) as file:
        file.write(b"sample 1")
        with pytest.raises(UserError, match="another slotwise process"):
            write_file(path, KIND, b"sample 2", overwrite=True)
        assert not path.exists()
    assert path.read_bytes() == b"sample 1"


def test_file_created_during_the_write_is_preserved(tmp_path):
    path = tmp_path / "new"
    with pytest.raises(UserError, match="already exists"), open_file(path, KIND):
        path.write_bytes(b"thesis")
    assert path.read_bytes() == b"thesis"
    assert list(tmp_path.iterdir()) == [path]


def test_stream_is_locked_until_closed(path):
    with open_stream(path, KIND, overwrite=True) as stream:
        stream.write(b"sample 2")
        with pytest.raises(UserError, match="another slotwise process"):
            open_stream(path, KIND, overwrite=True)
        with pytest.raises(UserError, match="another slotwise process"):
            write_file(path, KIND, b"sample 3", overwrite=True)
        assert path.read_bytes() == b"sample 2"
    write_file(path, KIND, b"sample 3", overwrite=True)


@pytest.mark.parametrize("size", [2_000, 200_000])
def test_file_size_limit_preserves_the_file_and_names_it(path, size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        with pytest.raises(UserError, match=f"cannot write {path}: File too large"):
            write_file(path, KIND, bytes(size), overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"sample 1"
    assert list(path.parent.iterdir()) == [path]


def test_link_and_private_permissions_are_preserved(path):
    link = path.with_name("link")
    link.symlink_to(path)
    path.chmod(0o600)
    write_file(link, KIND, b"sample 2", overwrite=True)
    assert link.is_symlink()
    assert path.read_bytes() == b"sample 2"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_pipe_is_written_to(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as executor:
        content = executor.submit(pipe.read_bytes)
        write_file(pipe, KIND, b"sample")
    assert content.result() == b"sample"
    assert pipe.is_fifo()


def test_longest_file_name_is_accepted(tmp_path):
    write_file(tmp_path / ("x" * 255), KIND, b"sample")
    assert (tmp_path / ("x" * 255)).read_bytes() == b"sample"

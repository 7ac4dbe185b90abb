"""A sweep on disk: the index of its jobs, a directory for each finished job, and its output files."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from slotwise_runtime.errors import UserError
from slotwise_runtime.models.manifest import MANIFEST, MODEL_DIRECTORY
from slotwise_runtime.storage import (
    DirectoryKind,
    FileKind,
    Replace,
    check_file,
    encode_json,
    open_directory,
    read_versioned_json,
    write_atomically,
    write_file,
)
from slotwise_trainer.common.run_directory import RECORD, RUN_DIRECTORY, RunDirectory
from slotwise_trainer.common.scenario_diff import describe_difference
from slotwise_trainer.experiments.sweep.job import Job, Result

FORMAT = 1
INDEX = "sweep.json"
JOBS = "jobs"
RESULT, RUN, MODEL = "result.json", "run", "model"

JobFiles = dict[str, bytes]
"""The content of each file in a job's directory, by relative path."""


class SweepIndex(msgspec.Struct):
    """The content of `sweep.json`."""

    format: int
    jobs: list[str]
    outputs: list[str]
    """The names of the files that slotwise wrote beside the index."""
    checksums: dict[str, str] = {}
    """The SHA-256 of each output. Release 0.1.0 stored none."""


class SweepDirectory:
    """A locked sweep directory, from `open_sweep`."""

    def __init__(self, path: Path, index: SweepIndex) -> None:
        self.path = path
        self._index = index
        self.output_kind = FileKind(
            "an unedited output of this sweep",
            self._is_unedited,
            own=Replace.ALWAYS,
            remedy="move it elsewhere",
        )

    def read_result(self, job: Job) -> Result | None:
        """Return the stored result of `job`, or `None` if it has not finished."""
        file = self.path / JOBS / job.name / RESULT
        return read_versioned_json(file, Result, FORMAT) if file.is_file() else None

    def save_job(self, job: Job, files: JobFiles) -> None:
        """Store the `files` of `job`, in place of any from an interrupted attempt."""
        job_directory = self.path / JOBS / job.name
        # The intersection keeps a name in a manifest from selecting a file outside the job.
        for file in set(job_directory.rglob("*")).intersection(_list_job_files(job_directory)):
            file.unlink()
        # The two indexes identify the other files, so they go first. The result marks the job as finished.
        for name in sorted(
            files, key=lambda name: (name == RESULT, Path(name).name not in (RECORD, MANIFEST))
        ):
            (job_directory / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(job_directory / name, files[name])

    def write_output(self, name: str, text: str) -> Path:
        """Write `text` to the output file `name`, and return its path."""
        file, content = self.path / name, text.encode(errors="replace")
        check_file(file, self.output_kind)
        # The output is listed without a checksum during the write, so either version is valid after a kill.
        self._index.outputs = sorted({*self._index.outputs, name})
        self._index.checksums.pop(name, None)
        self.save_index()
        write_file(file, self.output_kind, content)
        self._index.checksums[name] = hashlib.sha256(content).hexdigest()
        self.save_index()
        return file

    def save_index(self) -> None:
        """Replace `sweep.json` with the current index."""
        write_atomically(self.path / INDEX, encode_json(self._index))

    def _is_unedited(self, file: Path) -> bool:
        checksum = hashlib.sha256(file.read_bytes()).hexdigest()
        return file.name in self._index.outputs and self._index.checksums.get(file.name, checksum) == checksum


@contextmanager
def open_sweep(
    path: Path, jobs: Sequence[Job], output_names: Collection[str], *, overwrite: bool
) -> Iterator[SweepDirectory]:
    """Lock `path` and start a sweep of `jobs`, or resume one whose jobs are all among them.

    `output_names` are the files that the caller will write. `overwrite` deletes earlier jobs and outputs.
    """
    job_names = [job.name for job in jobs]
    # An existing sweep is accepted here because it can be resumed. Only `replace_files` deletes.
    with open_directory(path, _SWEEP_DIRECTORY, overwrite=True) as output:
        index = _read_index(path) if (path / INDEX).is_file() else SweepIndex(FORMAT, [], [])
        if not overwrite and (other_jobs := [name for name in index.jobs if name not in job_names]):
            cause = _describe_scenario_change(path, other_jobs, jobs) or f"it has the job {other_jobs[0]}"
            raise UserError(
                f"{path} was begun with other options or scenarios ({cause}): "
                "repeat them to resume, give another --out, or add --overwrite to replace it"
            )
        output_kind = SweepDirectory(path, index).output_kind
        for name in output_names:
            if not (overwrite and name in index.outputs):
                check_file(path / name, output_kind)
        if overwrite:
            index = SweepIndex(FORMAT, job_names, [])
            output.replace_files({INDEX: encode_json(index)})
        index.jobs = job_names
        directory = SweepDirectory(path, index)
        directory.save_index()
        yield directory


def _read_index(path: Path) -> SweepIndex:
    return read_versioned_json(path / INDEX, SweepIndex, FORMAT)


def _list_sweep_files(path: Path) -> Iterator[Path]:
    index = _read_index(path)
    yield from (path / name for name in index.outputs)
    for name in index.jobs:
        yield from _list_job_files(path / JOBS / name)


def _list_job_files(job_directory: Path) -> list[Path]:
    files = [job_directory / RESULT]
    for name, kind in ((RUN, RUN_DIRECTORY), (MODEL, MODEL_DIRECTORY)):
        # A baselines job has neither directory.
        with suppress(UserError):
            files += [*kind.list_own_files(job_directory / name), job_directory / name / kind.index_name]
    return files


def _describe_scenario_change(path: Path, stored_jobs: Sequence[str], jobs: Sequence[Job]) -> str | None:
    """Describe how the scenario of one of `stored_jobs` differs from its namesake in `jobs`, if any does."""
    scenarios = {job.scenario.name: job.scenario for job in jobs}
    for name in stored_jobs:
        with suppress(UserError):
            stored = RunDirectory(path / JOBS / name / RUN).read_scenario()
            if stored and (change := describe_difference(stored, scenarios.get(stored.name, stored))):
                return f"in {stored.name}, {change}"
    return None


_SWEEP_DIRECTORY = DirectoryKind("a sweep", INDEX, _list_sweep_files, allows_foreign_files=True)

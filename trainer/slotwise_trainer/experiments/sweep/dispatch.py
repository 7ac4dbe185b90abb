"""Submit jobs to workers, and store each one as it finishes."""

import signal
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Protocol

from slotwise_runtime.extras import ShowProgress
from slotwise_trainer.experiments.sweep.directory import JobFiles, SweepDirectory
from slotwise_trainer.experiments.sweep.job import Job, Result
from slotwise_trainer.experiments.sweep.workers import Workers

MAX_ATTEMPTS = 3
"""A job that loses this many workers is probably the cause, and counts as failed."""

_POLL_INTERVAL_S = 1.0


class TimeAllocator(Protocol):
    """Sets the training time of each job, so that a sweep ends by a deadline."""

    def start_job(self, job: Job, pending: Sequence[Job], worker_count: int) -> Job:
        """Return `job` with its training budget, given the `pending` jobs after it."""

    def end_job(self, job: Job, result: Result | None) -> None:
        """Record that `job` ended. `result` is `None` if it failed or its worker was lost."""

    @property
    def is_overdue(self) -> bool:
        """Whether the unfinished jobs must be abandoned."""


@dataclass
class DispatchOutcome:
    """The results of `dispatch_jobs`, and why any are missing."""

    job_count: int
    reused_count: int
    """The number of results that an earlier command stored."""
    results: list[Result] = field(default_factory=list)
    """In the order of the jobs."""
    lost_worker_count: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    """The cause, by job name."""
    interrupted: bool = False

    def summarize(self) -> dict[str, object]:
        """Return the keys that `sweep` and `reproduce` share in their JSON output."""
        return {
            "jobs": self.job_count,
            "finished": len(self.results),
            "kept": self.reused_count,
            "lost_workers": self.lost_worker_count,
            "failed": self.failures,
            "interrupted": self.interrupted,
        }


def dispatch_jobs(
    jobs: Sequence[Job],
    directory: SweepDirectory,
    workers: Workers,
    show: ShowProgress,
    allocator: TimeAllocator | None = None,
) -> DispatchOutcome:
    """Run the `jobs` that `directory` lacks, in order, until all end, time runs out or a signal arrives.

    Without an `allocator`, every job keeps its own budget.
    """
    pending = deque(job for job in jobs if directory.read_result(job) is None)
    outcome = DispatchOutcome(len(jobs), reused_count=len(jobs) - len(pending))
    running: dict[Future[JobFiles | str], Job] = {}
    loss_counts: Counter[str] = Counter()

    def collect_job(future: Future[JobFiles | str]) -> None:
        job = running.pop(future)
        if error := future.exception():
            outcome.lost_worker_count += 1
            loss_counts[job.name] += 1
            if loss_counts[job.name] < MAX_ATTEMPTS:
                pending.appendleft(job)
            else:
                outcome.failures[job.name] = f"its worker was lost {MAX_ATTEMPTS} times: {error}"
        elif isinstance(files_or_cause := future.result(), str):
            outcome.failures[job.name] = files_or_cause
        else:
            directory.save_job(job, files_or_cause)
        if allocator:
            allocator.end_job(job, directory.read_result(job))

    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while (pending or running) and not (allocator and allocator.is_overdue):
            while pending and len(running) < (worker_count := workers.count):
                job = pending.popleft()
                running[
                    workers.submit(allocator.start_job(job, pending, worker_count) if allocator else job)
                ] = job
            for future in wait(running, _POLL_INTERVAL_S, FIRST_COMPLETED).done:
                collect_job(future)
            ended_count = len(jobs) - len(pending) - len(running)
            show(ended_count / len(jobs), f"{ended_count} of {len(jobs)} jobs")
    except KeyboardInterrupt:
        outcome.interrupted = True
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    outcome.results = [result for job in jobs if (result := directory.read_result(job))]
    return outcome

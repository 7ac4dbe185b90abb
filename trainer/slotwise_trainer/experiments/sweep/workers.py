"""Job execution backends: local processes, or a Ray cluster."""

import multiprocessing
import os
import signal
import tempfile
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Protocol

from slotwise_runtime.extras import needs_extra
from slotwise_trainer.common.hardware import count_available_cpus
from slotwise_trainer.experiments.sweep.directory import JobFiles
from slotwise_trainer.experiments.sweep.execution import execute_job
from slotwise_trainer.experiments.sweep.job import Job


class Workers(Protocol):
    """A pool that executes jobs."""

    @property
    def count(self) -> int:
        """The number of jobs that can currently run at once."""

    def submit(self, job: Job) -> Future[JobFiles | str]:
        """Start `job`. The future holds the result of `execute_job`, and raises if the worker is lost."""

    def close(self) -> None:
        """Terminate the jobs that are still running."""


def open_workers(ray_address: str | None, count: int | None) -> closing[Workers]:
    """Return `count` workers (default: one for each CPU), locally or on the cluster at `ray_address`."""
    if ray_address is None:
        return closing(LocalWorkers(count or count_available_cpus()))
    # Ray reports usage unless this is set before it starts.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with needs_extra("ray"):
        from slotwise_trainer.experiments.sweep.ray_workers import RayWorkers
    return closing(RayWorkers(ray_address, count))


class LocalWorkers:
    """`Workers` with one single-process pool each: a larger pool fails every job when one process dies.

    A worker is reused across jobs, so it imports torch once.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._last_futures: dict[ProcessPoolExecutor, Future[JobFiles | str]] = {}
        self._temporary_directory = tempfile.TemporaryDirectory(
            prefix="slotwise-sweep-", ignore_cleanup_errors=True
        )
        self._shutdown_reader, self._shutdown_writer = multiprocessing.Pipe(duplex=False)

    def submit(self, job: Job) -> Future[JobFiles | str]:
        idle_pool = next((pool for pool, last in self._last_futures.items() if last.done()), None)
        pool = idle_pool or ProcessPoolExecutor(
            1,
            multiprocessing.get_context("spawn"),
            _initialize_worker,
            (self._temporary_directory.name, self._shutdown_reader),
        )
        # Ctrl-C reaches the whole process group. A new worker inherits this mask, and so never receives it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._last_futures[pool] = pool.submit(execute_job, job)
        except BrokenProcessPool:
            del self._last_futures[pool]
            return self.submit(job)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return self._last_futures[pool]

    def close(self) -> None:
        self._shutdown_writer.close()
        for pool in self._last_futures:
            pool.shutdown()
        self._shutdown_reader.close()
        self._temporary_directory.cleanup()


def _initialize_worker(temporary_directory: str, shutdown_reader: Connection) -> None:
    """Exit this worker when the other end of `shutdown_reader` closes, even if the parent is killed."""

    def exit_on_shutdown() -> None:
        shutdown_reader.poll(None)
        os._exit(0)

    tempfile.tempdir = temporary_directory
    threading.Thread(target=exit_on_shutdown, daemon=True).start()

"""Workers on a Ray cluster. Jobs and their files travel through Ray's object store."""

import logging
import socket
from concurrent.futures import Future
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError

from slotwise_runtime.errors import UserError
from slotwise_trainer.experiments.sweep.directory import JobFiles
from slotwise_trainer.experiments.sweep.execution import execute_job
from slotwise_trainer.experiments.sweep.job import Job

_CONNECT_TIMEOUT_S = 5


class RayWorkers:
    """`Workers` on the cluster at `address`, running at most `max_count` jobs at once."""

    def __init__(self, address: str, max_count: int | None) -> None:
        try:
            if address != "auto":
                _check_reachable(address)
            # Worker logs would go to standard output, which is reserved for the results.
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError, ImportError, RayError) as error:
            raise UserError(f"--ray {address}: cannot join a Ray cluster there: {error}") from None
        self._max_count = max_count
        # `dispatch` retries a lost job, as it does for local workers.
        self._task = ray.remote(num_cpus=1, max_retries=0)(execute_job)

    @property
    def count(self) -> int:
        """The cluster's current CPU count, and at least 1, so that one job stays queued without nodes."""
        cpus = max(int(ray.cluster_resources().get("CPU", 0)), 1)
        return min(cpus, self._max_count or cpus)

    def submit(self, job: Job) -> Future[JobFiles | str]:
        future: Future[JobFiles | str] = self._task.remote(job).future()
        return future

    def close(self) -> None:
        """Disconnect, which makes Ray cancel the tasks of this driver."""
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Raise if `address` accepts no TCP connection. `ray.init` would retry it for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if not url.hostname or not url.port:
        raise ValueError("write HOST:PORT, or auto")
    socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT_S).close()

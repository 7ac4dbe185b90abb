"""Keep all processes of a cell with the paper's downlink on the one core that other programs use least.

Its slot is a chain of wake-ups of which only one runs at a time. On one core, no link of the chain
waits for an idle core to wake, which in a virtual machine can take longer than a slot.
"""

import contextlib
import os
import random
import time
from collections.abc import Iterable

import psutil

_SAMPLE_S = 0.05
_REVIEW_INTERVAL_S = 0.4
_MAX_FOREIGN_LOAD = 0.3
"""The share of the cell's core that other programs may use while another core is this much less busy."""


class CorePlacement:
    """`cpu` is the chosen core. Call `review` regularly: it moves the cell if another program moves in."""

    def __init__(self) -> None:
        self._cpus = sorted(os.sched_getaffinity(0), reverse=True)
        self._sampled_at, self._idle_s = time.monotonic(), self._read_idle_s()
        self._own_s: float | None = None
        time.sleep(_SAMPLE_S)
        loads = self._sample_loads()
        self.cpu = min(self._cpus, key=lambda cpu: loads[cpu] > 0.5)

    def review(self, pids: Iterable[int]) -> None:
        """`pids` are the cell's processes."""
        interval_s = time.monotonic() - self._sampled_at
        if interval_s < _REVIEW_INTERVAL_S:
            return
        loads, earlier_own_s, self._own_s = self._sample_loads(), self._own_s, None
        quietest = min(self._cpus, key=loads.__getitem__)
        # Reading every process's time is slow, so it waits until the core is saturated.
        if loads[self.cpu] < 0.8 or loads[quietest] > _MAX_FOREIGN_LOAD:
            return
        processes = _find_processes(pids)
        self._own_s = sum(read_cpu_seconds(processes))
        if earlier_own_s is None:
            return
        foreign_load = loads[self.cpu] - (self._own_s - earlier_own_s) / interval_s
        # At random, or two cells that share a core would move to the next one together.
        if foreign_load > _MAX_FOREIGN_LOAD and random.random() < 0.7:
            self.cpu, self._own_s = quietest, None
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                    for thread in process.threads():
                        os.sched_setaffinity(thread.id, {quietest})

    def _sample_loads(self) -> dict[int, float]:
        """Return each core's busy share since the previous sample."""
        earlier_at, earlier_idle_s = self._sampled_at, self._idle_s
        self._sampled_at, self._idle_s = time.monotonic(), self._read_idle_s()
        interval_s = self._sampled_at - earlier_at
        return {cpu: 1 - (self._idle_s[cpu] - earlier_idle_s[cpu]) / interval_s for cpu in self._cpus}

    def _read_idle_s(self) -> dict[int, float]:
        times = dict(enumerate(psutil.cpu_times(percpu=True)))
        return {cpu: times[cpu].idle + times[cpu].iowait if cpu in times else 0.0 for cpu in self._cpus}


def read_cpu_seconds(processes: list[psutil.Process]) -> list[float]:
    """Return each process's user and system time, or 0 for one that has ended."""
    seconds = [0.0] * len(processes)
    for index, process in enumerate(processes):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds[index] = sum(process.cpu_times()[:2])
    return seconds


def _find_processes(pids: Iterable[int]) -> list[psutil.Process]:
    processes = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(pid))
    return processes

"""Operating-system settings that get a process the processor in time."""

import contextlib
import ctypes
import gc
import os
import platform
import resource
import struct
import sys
from typing import NamedTuple

from slotwise_runtime.errors import UserError

_PR_SET_TIMERSLACK = 29
_PRIORITY = 10
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SLICE_NS = 100_000


class ProcessOptions(NamedTuple):
    """The CPUs to stay on, if any, whether to take real-time priority, and whether a base station spins.

    If `spin` is `None`, the base station measures which is better.
    """

    cpus: frozenset[int] = frozenset()
    priority: bool = False
    spin: bool | None = None
    owns_core: bool = False
    """Whether the whole cell runs on one core, which other programs can leave to it."""

    def check(self) -> None:
        if (self.cpus or self.priority) and sys.platform != "linux":
            raise UserError("--pin and --priority need Linux")
        if self.cpus and not self.cpus <= (allowed := os.sched_getaffinity(0)):
            raise UserError(
                f"--pin takes a CPU that this process may use: {', '.join(map(str, sorted(allowed)))}"
            )

    def exclude_own_cpus(self) -> "ProcessOptions":
        """Return the same options on the other CPUs."""
        return self._replace(cpus=frozenset(os.sched_getaffinity(0) - self.cpus)) if self.cpus else self

    def apply(self) -> None:
        """Call this before ZeroMQ starts its thread, which inherits it all."""
        self.check()
        if self.cpus:
            os.sched_setaffinity(0, self.cpus)
        if self.priority:
            try:
                os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(_PRIORITY))
            except PermissionError:
                raise UserError(
                    f"--priority needs CAP_SYS_NICE, or `ulimit -r {_PRIORITY}` or more"
                ) from None
        elif sys.platform == "linux":
            _request_short_slices()
        if sys.platform == "linux":
            # By default a sleep may last 50 us longer than asked.
            ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, 1)
        # Threads that log, record or load hand the interpreter back this soon; the default is five slots.
        sys.setswitchinterval(50e-6)


def _request_short_slices() -> None:
    """Since Linux 6.12, a task that asks for short time slices may interrupt others when it wakes.

    That takes no privilege and no larger share. An older kernel ignores it.
    """
    number = _SCHED_SETATTR.get(platform.machine())
    if number and os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        # struct sched_attr: size, policy, flags, nice, priority, runtime, deadline, period
        attributes = struct.pack("=IIQiIQQQ", 48, os.SCHED_OTHER, 0, nice, 0, _SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(number, 0, attributes, 0)


def raise_file_limit() -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def lower_thread_priority() -> None:
    """On Linux, make the calling thread yield to every other. Elsewhere a priority covers the process."""
    if sys.platform == "linux":
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def freeze_heap() -> None:
    """A full collection would take several slots, and would copy the pages that forked processes share."""
    gc.freeze()

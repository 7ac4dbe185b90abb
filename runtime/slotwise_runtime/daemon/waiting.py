"""Wait for a frame, asleep or spinning.

A core that goes idle wakes slowly and with cold caches, above all in a virtual machine. Spinning through a
short wait keeps it awake, yields it to the cell's other processes, and makes the kernel place other programs
elsewhere. It also uses up the cell's fair share, so that a program that does share the core holds it up.
"""

import os
import select
from time import perf_counter

from slotwise_runtime.mac.events import Timing
from slotwise_runtime.metrics.counters import OutcomeCounter

_MAX_SPIN_S = 0.002
_TRIAL_SLOTS = 50
_STEP = 0.2
_DECAY = 0.98
_MIN_GAIN = 0.1


def wait_readable(descriptor: int, until: float, *, spin: bool) -> None:
    """Wait until `descriptor` is readable, or at most until the time `until`."""
    readable = [descriptor]
    if spin and until - perf_counter() < _MAX_SPIN_S:
        while not select.select(readable, (), (), 0)[0] and perf_counter() < until:
            os.sched_yield()
    else:
        select.select(readable, (), (), max(until - perf_counter(), 0))


class SpinSelector:
    """Keeps to the default mode, unless the other has made clearly fewer slots late.

    The lateness estimate of the unused mode decays, so that it is tried again when the load has changed.
    """

    def __init__(self, *, spins_by_default: bool) -> None:
        self._spin = self._default = spins_by_default
        self._late_share = {False: 0.0, True: 0.0}
        self._slots = self._on_time = 0

    def select(self, slot_count: int, timing: OutcomeCounter) -> bool:
        """Return whether to spin, given the counts since slot 0."""
        if (trial_slots := slot_count - self._slots) >= _TRIAL_SLOTS:
            on_time_count = timing.count(Timing.ON_TIME)
            share, spin = self._late_share, self._spin
            share[spin] += _STEP * (1 - (on_time_count - self._on_time) / trial_slots - share[spin])
            share[not spin] *= _DECAY
            is_other_better = share[not self._default] + _MIN_GAIN < share[self._default]
            self._spin = self._default != is_other_better
            self._slots, self._on_time = slot_count, on_time_count
        return self._spin

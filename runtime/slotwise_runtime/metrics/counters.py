"""Counts since slot 0 and over the latest slots, in constant memory and constant time per slot."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slotwise_runtime.arrays import Floats

RECENT_SLOTS = 1000


class SlidingWindow:
    """Turns running totals, of shape (counters, devices), into counts over the latest `RECENT_SLOTS`."""

    def __init__(self, counter_count: int, device_count: int) -> None:
        # Not `np.zeros`, whose pages would be faulted in one by one, inside the slots.
        self._history = np.full((RECENT_SLOTS + 1, counter_count, device_count), 0.0)
        self._slot_count = 0

    def record(self, totals: NDArray[Any]) -> None:
        """Store the totals at the end of a slot."""
        self._slot_count += 1
        self._history[self._slot_count % (RECENT_SLOTS + 1)] = totals

    def compute_recent(self, totals: NDArray[Any]) -> Floats:
        recent: Floats = totals - self._history[(self._slot_count + 1) % (RECENT_SLOTS + 1)]
        return recent

    def add_device(self) -> None:
        self._history = np.pad(self._history, ((0, 0), (0, 0), (0, 1)))

    def shift_device(self, index: int, counts: NDArray[Any]) -> None:
        """Account for `counts` that were added to a device's totals and precede the window."""
        self._history[..., index] += counts

    def clear_device(self, index: int) -> None:
        self._history[..., index] = 0


class OutcomeCounter:
    """Counts how often each of a few codes, from -1 to 126, was a slot's outcome."""

    _UNUSED = 127

    def __init__(self) -> None:
        self._totals = [0] * 256
        self._latest = bytearray([self._UNUSED]) * RECENT_SLOTS
        self._slot_count = 0

    def add(self, code: int) -> None:
        self._totals[code] += 1
        self._latest[self._slot_count % RECENT_SLOTS] = code % 256
        self._slot_count += 1

    def add_earlier(self, code: int, slot_count: int) -> None:
        """Count slots that lie before the latest `RECENT_SLOTS`."""
        self._totals[code] += slot_count

    def count(self, code: int, *, recent: bool = False) -> int:
        return self._latest.count(code % 256) if recent else self._totals[code]

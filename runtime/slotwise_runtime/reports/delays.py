"""Uplink packet delays. A packet sent in its arrival slot has a delay of one slot."""

from collections.abc import Iterable

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.policies.uplink.rollout import Outcome
from slotwise_runtime.scenario.schema import DeviceTable
from slotwise_runtime.traffic.periodic import Timetable

STEPS = 100


class Delays:
    """Accumulates the delays of delivered packets, in memory that does not grow with the run."""

    def __init__(self, table: DeviceTable) -> None:
        self._deadline = Timetable(table).deadline
        self._delivered = np.zeros(len(table), int)
        self._total = np.zeros(len(table), int)
        self._longest = np.zeros(len(table), int)
        self._by_step = np.zeros(STEPS + 1, int)
        self._expired = 0

    def add(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            episode, device = outcome.delivered.nonzero()
            deadline = self._deadline[device]
            slots_left = np.broadcast_to(outcome.slots_left, outcome.delivered.shape)[episode, device]
            delay = deadline - slots_left + 1
            np.add.at(self._delivered, device, 1)
            np.add.at(self._total, device, delay)
            np.maximum.at(self._longest, device, delay)
            np.add.at(self._by_step, -(-delay * STEPS // deadline), 1)
            self._expired += int(outcome.expired_counts.sum())

    def compute_mean_slots(self) -> Floats:
        """Return each device's mean delay, shape (N,), or NaN where it delivered nothing."""
        with np.errstate(invalid="ignore"):
            return self._total / self._delivered

    def get_max_slots(self) -> Floats:
        """Return each device's maximum delay, shape (N,), or NaN where it delivered nothing."""
        return np.where(self._delivered, self._longest, np.nan)

    def compute_cdf(self) -> Floats:
        """Return the fraction of packets delivered within 0, 1 / STEPS, ... 1 of their deadline."""
        with np.errstate(invalid="ignore"):
            shares: Floats = self._by_step.cumsum() / (self._delivered.sum() + self._expired)
        return shares

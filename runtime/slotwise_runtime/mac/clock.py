"""The slot grid: when a slot's exchange may begin, when it must end, and which slots to skip."""

import math
from typing import Any

from slotwise_runtime.mac.config import CellConfig, Clock
from slotwise_runtime.mac.events import Timing

# The estimate moves up three times as fast as down, so it settles at the 75th percentile.
_ESTIMATE_UP, _ESTIMATE_DOWN = 1.03, 0.99


class SlotClock:
    """Times are seconds on a monotonic clock. In real time, slot n ends at start + (n + 1) x period."""

    def __init__(self, config: CellConfig[Any]) -> None:
        self.is_realtime = config.clock is Clock.REALTIME
        self.period_s = config.period_ms / 1e3
        self.start_time = math.inf
        self.deadline = math.inf
        """When replies to the open slot stop counting. In lockstep they never do."""
        self.opened_at = 0.0
        self._ends_at = 0.0
        self._lead_s = self.period_s if config.lead and self.is_realtime else 0.0
        self._expected_reply_s = self.period_s / 10
        # A slot that opens at its earliest time is never skipped, however slow the replies are.
        self._max_expected_reply_s = self._lead_s + 0.8 * self.period_s

    def start(self, now: float) -> None:
        self.start_time = now + self._lead_s

    def get_nominal_start(self, slot: int) -> float:
        return self.start_time + slot * self.period_s

    def get_earliest_open(self, slot: int) -> float:
        return self.start_time + slot * self.period_s - self._lead_s if self.is_realtime else -math.inf

    def count_expired_slots(self, slot: int, now: float) -> int:
        """Return how many slots from `slot` on have already ended."""
        return max(int((now - self.get_nominal_start(slot)) / self.period_s), 0) if self.is_realtime else 0

    def is_behind(self, slot: int, now: float) -> bool:
        """Return whether `slot` could already have opened."""
        return self.is_realtime and now > self.get_earliest_open(slot)

    def can_complete(self, slot: int, now: float) -> bool:
        """Return whether a poll that is sent now is likely to get its reply before `slot` ends.

        An overloaded cell that polled regardless would begin every slot late, and serve none.
        """
        return not self.is_realtime or now + self._expected_reply_s < self.get_nominal_start(slot + 1)

    def observe_reply(self, latency_s: float) -> None:
        if latency_s > self._expected_reply_s:
            self._expected_reply_s = min(self._expected_reply_s * _ESTIMATE_UP, self._max_expected_reply_s)
        else:
            self._expected_reply_s *= _ESTIMATE_DOWN

    def open_slot(self, slot: int, now: float) -> None:
        self.opened_at = now
        if self.is_realtime:
            self.deadline = self._ends_at = self.get_nominal_start(slot + 1)
        else:
            self._ends_at = now + self.period_s

    def classify_slot(self, completed_at: float | None, now: float) -> Timing:
        """Return the open slot's timing. `completed_at` is the time of its last reply, if none is missing."""
        if completed_at is not None and completed_at < self._ends_at:
            return Timing.ON_TIME
        if self.opened_at > self._ends_at - self.period_s / 2 or now > self.deadline + self.period_s:
            return Timing.LATE_START
        return Timing.LATE_REPLY

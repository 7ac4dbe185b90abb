"""Learn which slots carry no downlink. Neither the TDD pattern nor its phase is on the wire."""

_MIN_UNUSED_COUNT = 2


class TddPattern:
    """Every pattern repeats within 20 ms, so each slot of that period is classified on its own."""

    def __init__(self, subcarrier_spacing_khz: int) -> None:
        self.period_slots = 20 * subcarrier_spacing_khz // 15
        self._unused_counts = [0] * self.period_slots

    def record_slot(self, gnb_slot: int, *, had_backlog: bool, was_used: bool) -> None:
        phase = gnb_slot % self.period_slots
        self._unused_counts[phase] = 0 if was_used else self._unused_counts[phase] + had_backlog

    def is_uplink(self, gnb_slot: int) -> bool:
        """Return whether this slot of the period has repeatedly stayed unused while data waited."""
        return self._unused_counts[gnb_slot % self.period_slots] >= _MIN_UNUSED_COUNT

    def was_unused(self, gnb_slot: int) -> bool:
        """Return whether that was so the last time."""
        return self._unused_counts[gnb_slot % self.period_slots] > 0

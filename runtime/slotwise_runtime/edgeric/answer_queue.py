"""Keep the gNB's queue of answers short.

The gNB takes one answer a slot. One that arrives late therefore delays all later ones for good, and only a
slot left unanswered shortens the queue. That slot repeats the weights of the one before. The queue cannot be
seen, so it is drained periodically, and on signs of lateness.
"""

_MAX_RUN_SLOTS = 25
_MIN_RUN_SLOTS = 2
_SLOTS_PER_DRAIN = 10
_MAX_DRAIN_TOKENS = 8
_LATE_SHARE = 0.85


class AnswerQueue:
    def __init__(self, slot_s: float) -> None:
        self._slot_s = self._frame_interval_s = slot_s
        self._run_length = 0
        self._drain_tokens = float(_MAX_DRAIN_TOKENS)
        self._was_withheld = False

    def observe_frame_interval(self, seconds: float) -> None:
        """Take the time between two consecutive frames. A gNB under test may run slower than its slot."""
        self._frame_interval_s += (min(seconds, 4 * self._frame_interval_s) - self._frame_interval_s) / 8

    def needs_draining(self, *, is_disobeyed: bool) -> bool:
        """Return whether to leave this frame unanswered: periodically, and sooner if `is_disobeyed`.

        A gNB that never obeys costs one slot in ten at most.
        """
        self._drain_tokens = min(self._drain_tokens + 1 / _SLOTS_PER_DRAIN, _MAX_DRAIN_TOKENS)
        return self._run_length >= _MAX_RUN_SLOTS or (
            is_disobeyed and self._run_length >= _MIN_RUN_SLOTS and self._drain_tokens >= 1
        )

    def record_drain(self) -> None:
        self._run_length, self._drain_tokens = 0, self._drain_tokens - 1

    def record_unanswered_slot(self) -> None:
        """Note a slot that needs no answer, and so drains the queue at no cost."""
        self._run_length = 0

    def is_late(self, age_s: float) -> bool:
        """Return whether an answer to a frame of age `age_s` would miss the next slot."""
        return age_s > _LATE_SHARE * max(self._slot_s, self._frame_interval_s)

    def admit_answer(self, *, is_late: bool) -> bool:
        """Return whether to send. Two in a row are never withheld, in case the gNB's clock is offset."""
        self._was_withheld = is_late and not self._was_withheld
        self._run_length = 0 if self._was_withheld else self._run_length + 1
        return not self._was_withheld

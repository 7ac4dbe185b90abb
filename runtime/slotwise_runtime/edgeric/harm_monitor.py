"""Detect that steering leaves resource blocks unused which the gNB's own scheduler would use.

Low usage alone proves nothing, as the gNB may have fewer blocks than the options say. So it starts a window
without weights, and the two windows are compared.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from statistics import fmean

log = logging.getLogger(__name__)

REQUIRED_SETTINGS = "cell_cfg.scheduler.policy.pf_sched and cell_cfg.pdsch.max_pdschs_per_slot: 1"

_MAX_MULTI_GRANT_RATIO = 0.1
"""More slots with several grants prove that max_pdschs_per_slot is not 1."""
_TOLERATED_LOSS, _TOLERATED_LOSS_WITH_WRONG_SETTINGS = 0.1, 0.03
_MAX_LATE_RATIO = 0.2
_TRUSTED_WINDOWS = 25
"""For how long a comparison that found no harm sets the expected usage."""
_MIN_SUSPENSION_SLOTS, _MAX_SUSPENSION_SLOTS = 4000, 512_000


class _State(Enum):
    STEERING = auto()
    COMPARING = auto()
    SUSPENDED = auto()


@dataclass
class _Window:
    """Each sample is a slot's number, the index of its chosen device, and its usage."""

    samples: list[tuple[int, int, float]] = field(default_factory=list)
    late_count: int = 0
    multi_grant_count: int = 0


class HarmMonitor:
    """`is_usable(slot, chosen_index)` tells, in hindsight, whether any scheduler could have used a slot."""

    def __init__(self, window_slots: int, is_usable: Callable[[int, int], bool]) -> None:
        self.warning: str | None = None
        """Why steering is suspended. It remains during a retry."""
        self._window_slots, self._is_usable = window_slots, is_usable
        self._state = _State.STEERING
        self._window = self._steered_window = _Window()
        self._expected_usage, self._trusted_windows = 1.0, 0
        self._slots_until_retry = 0
        self._suspension_slots = _MIN_SUSPENSION_SLOTS

    @property
    def is_steering(self) -> bool:
        return self._state is _State.STEERING

    def record_slot(
        self, gnb_slot: int, chosen_index: int, usage: float, grant_count: int, is_late: bool
    ) -> None:
        """`usage` is the share of the blocks used, or 1 if there was no data for more."""
        if self._state is _State.SUSPENDED:
            self._slots_until_retry -= 1
            if not self._slots_until_retry:
                self._state = _State.STEERING
            return
        window = self._window
        window.samples.append((gnb_slot, chosen_index, usage))
        window.late_count += is_late
        window.multi_grant_count += grant_count > 1
        if len(window.samples) < self._window_slots:
            return
        self._window = _Window()
        if self._state is _State.COMPARING:
            self._compare_windows(self._steered_window, window)
        elif self._is_suspect(window):
            self._state, self._steered_window = _State.COMPARING, window
        else:
            self._trusted_windows = max(self._trusted_windows - 1, 0)
            self._resume_steering()

    def _is_suspect(self, window: _Window) -> bool:
        if not self._trusted_windows and self._has_wrong_settings(window):
            return True
        expected_usage = self._expected_usage if self._trusted_windows else 1.0
        return fmean([usage for _, _, usage in window.samples]) < (1 - _TOLERATED_LOSS) * expected_usage

    def _has_wrong_settings(self, window: _Window) -> bool:
        return window.multi_grant_count > _MAX_MULTI_GRANT_RATIO * self._window_slots

    def _compare_windows(self, steered: _Window, own: _Window) -> None:
        steered_usage, own_usage = (
            fmean([usage for slot, index, usage in window.samples if self._is_usable(slot, index)] or [1])
            for window in (steered, own)
        )
        has_wrong_settings = self._has_wrong_settings(own)
        tolerated_loss = _TOLERATED_LOSS_WITH_WRONG_SETTINGS if has_wrong_settings else _TOLERATED_LOSS
        if steered_usage >= (1 - tolerated_loss) * own_usage:
            self._expected_usage, self._trusted_windows = own_usage, _TRUSTED_WINDOWS
            self._resume_steering()
            return
        was_late = not has_wrong_settings and steered.late_count > _MAX_LATE_RATIO * self._window_slots
        cause = "The answers reached it late" if was_late else f"The gNB needs {REQUIRED_SETTINGS}"
        self.warning = (
            f"steering is suspended, as it left {1 - steered_usage:.0%} of the resource blocks unused, "
            f"against {1 - own_usage:.0%} under the gNB's own scheduler. {cause}"
        )
        log.warning(self.warning, extra={"event": "suspended"})
        self._state, self._slots_until_retry, self._trusted_windows = (
            _State.SUSPENDED,
            self._suspension_slots,
            0,
        )
        self._suspension_slots = min(4 * self._suspension_slots, _MAX_SUSPENSION_SLOTS)

    def _resume_steering(self) -> None:
        self._state, self.warning, self._suspension_slots = _State.STEERING, None, _MIN_SUSPENSION_SLOTS

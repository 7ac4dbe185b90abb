"""Hold a fairness target by adjusting the preference."""

import math
from typing import Literal

from slotwise_runtime.metrics.counters import RECENT_SLOTS

TOLERANCE = 0.01

_UPDATE_INTERVAL_SLOTS = 25
_PROPORTIONAL_GAIN = 5.0
_INTEGRAL_GAIN_PER_SLOT = 0.005
_GAIN_SCHEDULE = 2.0


class FairnessController:
    """A proportional-integral controller of W.

    Its error is in sqrt(1 - fairness), approximately the devices' relative spread, which moves more evenly
    with W than Jain's index does. The gain grows with the error: a high one follows a channel that jumps,
    and a low one costs less throughput near the target.
    """

    def __init__(self, target: float, preference: float) -> None:
        self.target = target
        self._integral = preference
        self._fairness = math.nan
        self._saturated_slots = 0

    def is_due(self, slot: int) -> bool:
        return slot % _UPDATE_INTERVAL_SLOTS == 0

    def update(self, fairness: float) -> float:
        """Return the next preference, given the fairness of the latest slots."""
        self._fairness = fairness
        error = math.sqrt(1 - self.target) - math.sqrt(max(1 - fairness, 0))
        error *= 1 + _GAIN_SCHEDULE * min(abs(fairness - self.target) / TOLERANCE, 2) ** 2
        self._integral = min(
            max(self._integral + _INTEGRAL_GAIN_PER_SLOT * _UPDATE_INTERVAL_SLOTS * error, 0.0), 1.0
        )
        preference = min(max(self._integral + _PROPORTIONAL_GAIN * error, 0.0), 1.0)
        self._saturated_slots = self._saturated_slots + _UPDATE_INTERVAL_SLOTS if preference in (0, 1) else 0
        return preference

    @property
    def state(self) -> Literal["settling", "holding", "exceeded", "out of reach"]:
        """`exceeded`: the cell is fairer than asked even at W = 1. `out of reach`: less so even at W = 0."""
        if self._saturated_slots >= RECENT_SLOTS:
            if self._fairness < self.target:
                return "out of reach"
            if self._fairness > self.target + TOLERANCE:
                return "exceeded"
        return "holding" if abs(self._fairness - self.target) <= TOLERANCE else "settling"

    @property
    def warning(self) -> str | None:
        if self.state != "out of reach":
            return None
        return f"the fairness target {self.target:g} is out of reach: W = 0 gives {self._fairness:.3f}"

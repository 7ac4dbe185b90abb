"""Confidence bounds on the share of a device's packets that meet their deadline, on either link."""

from typing import Literal

import numpy as np
from scipy.special import betaincinv

from slotwise_runtime.arrays import Floats, Ints

Verdict = Literal["met", "missed", "unresolved"]

_ERROR_PROBABILITY = 0.005
"""Of one bound in one round. Over ten rounds, a verdict is wrong with a probability of 0.05 at most."""


class DeliveryEstimator:
    """One device's delivery ratio, from independent episodes."""

    def __init__(self) -> None:
        self._totals: Floats = np.zeros(2)
        self._products: Floats = np.zeros((2, 2))

    @property
    def packet_count(self) -> int:
        return int(self._totals[0])

    def add(self, delivered: Ints | Floats, lost: Ints | Floats) -> None:
        counts = np.array([delivered + lost, lost], float)
        self._totals += counts.sum(1)
        self._products += counts @ counts.T

    def compute_bounds(self) -> tuple[float | None, float, float]:
        """Return the ratio, or `None` with no packet, and its lower and upper bound.

        The bounds are Clopper-Pearson, on an effective sample size that bursts of losses reduce.
        """
        packets, lost = self._totals.tolist()
        loss = lost / packets if packets else 0.0
        weights = np.array([-loss, 1])
        binomial_variance = packets * loss * (1 - loss)
        design_effect = (
            max(weights @ self._products @ weights / binomial_variance, 1) if binomial_variance else 1
        )
        successes, failures = (packets - lost) / design_effect, lost / design_effect
        lower = float(betaincinv(successes, failures + 1, _ERROR_PROBABILITY)) if successes else 0.0
        upper = float(betaincinv(successes + 1, failures, 1 - _ERROR_PROBABILITY)) if failures else 1.0
        return 1 - loss if packets else None, lower, upper


def compare_bounds(lower: float, upper: float, target: float) -> Verdict:
    return "met" if lower >= target else "missed" if upper < target else "unresolved"

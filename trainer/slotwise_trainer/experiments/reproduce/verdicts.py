"""Confidence intervals of measured differences, and the verdicts that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from slotwise_trainer.experiments.sweep.job import Row

HOLDS, FAILS, UNTESTED = "holds", "does not hold", "not tested at this budget"

_MAX_LISTED_COMPARISONS = 6
"""The maximum number of comparisons in a claim's evidence."""


class Estimate(NamedTuple):
    """A mean and the half-width of its 95% interval. Either is `None` if there are too few samples."""

    mean: float | None
    ci95: float | None


def estimate_mean(strata: Sequence[Sequence[float]]) -> Estimate:
    """Return the mean of the means of `strata`. A stratum is a scenario, with a sample for each seed.

    The interval is Student's, with Welch and Satterthwaite's degrees of freedom. It needs two seeds in each.
    """
    samples = [np.array(stratum) for stratum in strata if len(stratum)]
    if not samples:
        return Estimate(None, None)
    mean = float(np.mean([values.mean() for values in samples]))
    sizes = np.array([len(values) for values in samples])
    if sizes.min() < 2:
        return Estimate(mean, None)
    variances = np.array([values.var(ddof=1) for values in samples]) / sizes
    if not variances.any():
        return Estimate(mean, 0.0)
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return Estimate(
        mean, float(stdtrit(degrees_of_freedom, 0.975) * math.sqrt(variances.sum()) / len(samples))
    )


def summarize_samples(name: str, samples: Sequence[float]) -> Row:
    """Return the columns `name` and `name`_ci95 for `samples`, one for each seed."""
    return dict(zip((name, f"{name}_ci95"), estimate_mean([samples]), strict=True))


@dataclass(frozen=True)
class Comparison:
    """A measured `quantity` that must exceed `lower_bound` for its claim to hold."""

    quantity: str
    strata: Sequence[Sequence[float]]
    lower_bound: float = 0.0

    @property
    def verdict(self) -> str:
        mean, ci95 = estimate_mean(self.strata)
        if mean is None or ci95 is None:
            return UNTESTED
        return (
            HOLDS
            if mean - ci95 > self.lower_bound
            else FAILS
            if mean + ci95 <= self.lower_bound
            else UNTESTED
        )

    def to_row(self) -> Row:
        """Return this comparison as a row of `comparisons.csv`."""
        mean, ci95 = estimate_mean(self.strata)
        requirement = {"needs_above": self.lower_bound, "samples": sum(map(len, self.strata))}
        return {"quantity": self.quantity, "value": mean, "value_ci95": ci95, **requirement}

    def __str__(self) -> str:
        mean, ci95 = estimate_mean(self.strata)
        if mean is None:
            return f"{self.quantity}: not measured"
        interval = " (too few seeds for an interval)" if ci95 is None else f" ±{ci95:.4f}"
        bound = f", where over {self.lower_bound:g} is needed" if self.lower_bound else ""
        return f"{self.quantity}: {mean:+.4f}{interval}{bound}"


@dataclass(frozen=True)
class Claim:
    """One claim under one recipe. With a `disqualification`, it is untested whatever was measured."""

    title: str
    statement: str
    comparisons: Sequence[Comparison]
    disqualification: str = ""

    @property
    def verdict(self) -> str:
        return UNTESTED if self.disqualification else self._measured_verdict

    @property
    def evidence(self) -> str:
        """The comparisons as text, with those that contradict the claim first."""
        if not self.comparisons:
            return "No experiment here measures this."
        order = (FAILS, UNTESTED, HOLDS)
        ranked = sorted(self.comparisons, key=lambda comparison: order.index(comparison.verdict))
        text = "; ".join(map(str, ranked[:_MAX_LISTED_COMPARISONS])) + "."
        if len(ranked) > _MAX_LISTED_COMPARISONS:
            verdicts = [comparison.verdict for comparison in ranked]
            text += (
                f" Of {len(ranked)} comparisons, {verdicts.count(HOLDS)} support it, "
                f"{verdicts.count(FAILS)} contradict it and {verdicts.count(UNTESTED)} are open."
            )
        if self.disqualification:
            tendency = {HOLDS: "support it", FAILS: "contradict it", UNTESTED: "leave it open"}[
                self._measured_verdict
            ]
            return f"{self.disqualification}; as they stand, the figures {tendency}. {text}"
        return text

    @property
    def _measured_verdict(self) -> str:
        verdicts = {comparison.verdict for comparison in self.comparisons}
        return FAILS if FAILS in verdicts else HOLDS if verdicts == {HOLDS} else UNTESTED

"""Latency histograms of the stages of a slot."""

import math

import numpy as np

_BINS_PER_E = 50
_PERCENTILES = {"p50": 0.5, "p99": 0.99, "p99.9": 0.999}

Percentiles = dict[str, float | None]


class LatencyHistogram:
    """Counts durations in bins that are 2% wide, from 1 microsecond up."""

    def __init__(self) -> None:
        self._counts = [0] * (25 * _BINS_PER_E)
        self._worst_s = 0.0

    def add(self, seconds: float) -> None:
        self._counts[int(math.log1p(seconds * 1e6) * _BINS_PER_E) if seconds < 1e4 else -1] += 1
        if seconds > self._worst_s:
            self._worst_s = seconds

    def compute_percentiles_us(self) -> Percentiles:
        keys = [*_PERCENTILES, "worst"]
        cumulative = np.cumsum(self._counts)
        if not cumulative[-1]:
            return dict.fromkeys(keys)
        worst_us = self._worst_s * 1e6
        bins = cumulative.searchsorted(cumulative[-1] * np.array([*_PERCENTILES.values()]))
        centers_us = np.expm1((bins + 0.5) / _BINS_PER_E).clip(0, worst_us)
        return dict(zip(keys, np.r_[centers_us, worst_us].round(1).tolist(), strict=True))


class SlotLatencies:
    """One histogram for each stage. The attribute names are the keys of `latency_us`."""

    def __init__(self) -> None:
        self.wake = LatencyHistogram()
        """From the earliest time at which the slot's exchange may begin, to when it does."""
        self.reply = LatencyHistogram()
        """From a poll to its reply, late ones too."""
        self.round = LatencyHistogram()
        """From the beginning of the exchange to its last reply, or to the slot's end if one is missing."""
        self.decide = LatencyHistogram()
        """The update of the cell's state, and the decision for the next slot."""

    def compute_percentiles_us(self) -> dict[str, Percentiles]:
        return {stage: histogram.compute_percentiles_us() for stage, histogram in vars(self).items()}

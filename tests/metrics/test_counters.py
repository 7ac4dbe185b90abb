import numpy as np
import pytest

from slotwise_runtime.metrics.counters import SlidingWindow
from slotwise_runtime.metrics.latency import LatencyHistogram


def test_recent_counts_are_those_of_the_last_thousand_slots():
    window, added = SlidingWindow(2, 3), np.random.default_rng(0).integers(9, size=(2500, 2, 3))
    for slot, totals in enumerate(added.cumsum(0)):
        window.record(totals)
        if slot in (0, 998, 999, 1000, 2499):
            assert (window.compute_recent(totals) == added[: slot + 1][-1000:].sum(0)).all()


def test_latency_percentiles_are_within_a_bin():
    histogram, seconds = LatencyHistogram(), np.random.default_rng(0).lognormal(-9, 1, 20_000)
    for value in seconds:
        histogram.add(value)
    expected = np.percentile(seconds * 1e6, [50, 99, 99.9, 100])
    assert [*histogram.compute_percentiles_us().values()] == pytest.approx(expected, rel=0.025)

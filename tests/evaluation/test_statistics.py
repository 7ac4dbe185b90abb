"""Streaming estimates against the formulas on all samples at once."""

import numpy as np
import pytest
from scipy import stats

from slotwise_runtime.evaluation.statistics import MeanEstimator, PooledScoreEstimator

BATCHES = (slice(0, 1), slice(1, 30), slice(30, 100))


def compute_reference_interval(samples):
    low, high = stats.ttest_1samp(samples, 0).confidence_interval(0.95)
    return (high - low) / 2


def test_means_and_intervals_skip_undefined_samples():
    samples = np.random.default_rng(0).normal(1e6, 1, (100, 4))
    samples[::3, 1] = np.inf
    samples[1:, 2] = samples[:, 3] = np.nan
    estimator = MeanEstimator()
    for batch in BATCHES:
        estimator.add({"x": samples[batch]})
    estimates = estimator.compute_estimates()
    finite = [column[np.isfinite(column)] for column in samples.T[:2]]
    np.testing.assert_allclose(estimates["x"], [*map(np.mean, finite), samples[0, 2], np.nan], 1e-13)
    np.testing.assert_allclose(
        estimates["x_ci95"], [*map(compute_reference_interval, finite), np.nan, np.nan]
    )


def test_the_pooled_score_has_the_interval_of_the_delta_method():
    delivered, expired = np.random.default_rng(0).poisson([[40], [3]], (2, 100))
    delivered -= expired
    estimator = PooledScoreEstimator()
    for batch in BATCHES:
        estimator.add({"delivered": delivered[batch], "expired": expired[batch]})
    estimates, ended = estimator.compute_estimates(), delivered + expired
    score = delivered.sum() / ended.sum()
    assert estimates["urllc_score"] == score
    expected = compute_reference_interval((delivered - score * ended) / ended.mean())
    assert estimates["urllc_score_ci95"] == pytest.approx(expected, rel=1e-10)

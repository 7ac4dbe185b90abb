"""Throughput, fairness and drops."""

import numpy as np
import pytest

from slotwise_runtime.metrics import downlink as metrics
from support.downlink import create_scenario


def test_metrics_of_known_counts():
    counts = metrics.Counts(*np.array([[300.0, 100], [0, 50], [300, 200]]))
    cell_metrics = metrics.compute_metrics(create_scenario(), counts, slots=100)
    assert cell_metrics == pytest.approx({"throughput_mbps": 4, "fairness": 0.8, "drop_ratio": 0.1})
    device_metrics = {
        key: values[..., 1]
        for key, values in metrics.compute_device_metrics(create_scenario(), counts, 100).items()
    }
    assert device_metrics == pytest.approx({"throughput_mbps": 1, "drop_ratio": 0.25, "share": 0.25})


def test_jains_index_at_its_bounds():
    assert metrics.compute_jain_index(np.array([[0.0, 0, 0, 0], [5, 5, 5, 5], [9, 0, 0, 0]])).tolist() == [
        1,
        1,
        0.25,
    ]


def test_the_jain_kernel_equals_the_array_function():
    for served in np.array([[0.0, 0, 0], [3, 1, 7]]):
        assert metrics.compute_cell_jain_index(served) == metrics.compute_jain_index(served)

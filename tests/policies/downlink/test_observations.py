import math

import numpy as np
import pytest
from msgspec import structs

from slotwise_runtime.metrics.downlink import compute_jain_index
from slotwise_runtime.phy.fading import Channel
from slotwise_runtime.policies.downlink.observations import (
    FEATURES,
    PerDeviceLayout,
    WholeCellLayout,
    compute_persistence,
)
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, Radio
from support.downlink import create_queues

DROP_WEIGHT = 0.05


def create_three_devices(scale=1.0):
    """Amounts so large that the features' small terms vanish."""
    backlog, rate = np.array([[[9e4, 1e4, 5e4]], [[2e4, 4e4, 3e4]]], np.float32) * scale
    means = np.array([[[2e3, 6e3, 4e3]], [[5e3, 7e3, 9e3]], [[1e4, 2e4, 6e4]]], np.float32) * scale
    return create_queues(1e5 * scale, backlog, rate, means)


def compute_named_features(queues, preference, persistence):
    return dict(
        zip(
            FEATURES,
            PerDeviceLayout(DROP_WEIGHT).compute_features(queues, preference, persistence)[:, 0],
            strict=True,
        )
    )


def test_features_follow_their_formulas():
    features = compute_named_features(create_three_devices(), 0.3, 0.5)
    expected_rate, sendable = np.array([1.5e4, 3e4, 4.5e4]), np.array([1.5e4, 1e4, 4.5e4])
    assert features["fill"] == pytest.approx([0.9, 0.1, 0.5])
    assert np.exp(features["log(sendable / cell usable rate)"]) == pytest.approx(sendable / 3e4, rel=1e-4)
    assert np.exp(features["log(usable rate / buffer)"]) == pytest.approx(expected_rate / 1e5, rel=1e-4)
    assert np.exp(features["log(mean served / cell mean served)"]) == pytest.approx([0.5, 1.5, 1], rel=1e-4)
    assert features["log(devices)"] == pytest.approx([math.log(3)] * 3)


@pytest.mark.parametrize("preference", [0, 0.3, 1])
def test_gain_is_the_slope_of_the_utility(preference):
    def compute_utility(served):
        return (preference + DROP_WEIGHT) * np.log(served.sum()) + (1 - preference) * np.log(
            compute_jain_index(served)
        ) / 2

    served = np.array([2e3, 6e3, 4e3])
    slopes = (
        np.array([compute_utility(served + step) - compute_utility(served - step) for step in np.eye(3)]) / 2
    )
    marginal_utility = slopes * served.sum() / (preference + DROP_WEIGHT)
    features = compute_named_features(create_three_devices(), preference, 1.0)
    assert np.sinh(features["pressure"]) == pytest.approx(1 - marginal_utility, abs=1e-4)
    assert np.sinh(features["gain"]) == pytest.approx(
        4 * marginal_utility * np.array([2, 1, 3]) / 3, rel=1e-3
    )


def test_features_have_no_units():
    layout = PerDeviceLayout(DROP_WEIGHT)
    small, large = (layout.compute_features(create_three_devices(scale), 0.4, 0.8) for scale in (1, 1000))
    assert small == pytest.approx(large, abs=1e-3)


@pytest.mark.parametrize("correlation", [0, 0.6, 0.95])
def test_persistence_is_the_correlation_of_the_simulated_gain(correlation):
    radio = Radio(fading_correlation=correlation)
    scenario = structs.replace(load_scenario("cell-3"), radio=radio)
    gain = 2 ** Channel(scenario, [DownlinkDeviceConfig("ue", 0, snr_db=0)], Seed(0), 400).sample_block(0) - 1
    measured = np.corrcoef(gain[:-1].ravel(), gain[1:].ravel())[0, 1]
    assert compute_persistence(radio) == pytest.approx(measured, abs=0.015)
    assert compute_persistence(structs.replace(radio, fading="none")) == 1


def test_the_papers_state_is_equation_22():
    features = WholeCellLayout(0.5, 3, {}, top_rate=8e4, top_mean_served=8e3).compute_features(
        create_three_devices(), 0.3, 1.0
    )
    assert features[0] == pytest.approx([0.25, 0.5, 0.375, 0.25, 0.75, 0.5, 0.1, 0.9, 0.5, 0.3, 0.7])

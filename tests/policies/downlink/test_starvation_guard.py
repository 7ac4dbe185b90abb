"""The guard, behind scores that always prefer device 0, and behind the shipped model."""

import numpy as np
import pytest

from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.policies.downlink.observations import PerDeviceLayout
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.traffic.queues import Queues


def record_grants(arrivals, rate, preference, slot_count, tdd_pattern="D", eligible=1):
    """Return each slot's device, or -1 for an uplink slot. An arrival of 1 occurs only before slot 0."""
    arrivals, rate = np.float32([arrivals]), np.float32([rate])
    queues = Queues.create(100, rate, arrivals)
    queues.eligible = eligible
    scores, grants = -np.arange(rate.size, dtype=np.float32), []
    for slot in range(slot_count):
        action = PerDeviceLayout(0.02).select_action(
            scores, queues, np.float32([preference]), np.float32([1])
        )
        grants.append(action.item() if tdd_pattern[slot % len(tdd_pattern)] == "D" else -1)
        queues.serve(np.array(grants[-1:]), arrivals * (arrivals > 1), rate)
    return np.array(grants)


@pytest.mark.parametrize("device_count", [2, 4, 5, 24])
def test_every_device_gets_a_tenth_of_an_equal_share(device_count):
    grants = record_grants([100] * device_count, [10] * device_count, 0.75, 30 * device_count)
    assert np.bincount(grants, minlength=device_count).min() >= 3
    assert np.mean(grants == 0) > 0.85


@pytest.mark.parametrize(("device_count", "rate"), [(3, 10), (64, 10), (64, 0.6), (150, 10)])
def test_a_small_backlog_is_granted_within_200_slots(device_count, rate):
    grants = record_grants([100] + [1] * (device_count - 1), [10] + [rate] * (device_count - 1), 0.75, 200)
    assert set(grants) == set(range(device_count))


@pytest.mark.parametrize("device_count", [4, 5, 10])
def test_no_turn_stays_on_an_uplink_slot(device_count):
    grants = record_grants([100] * device_count, [10] * device_count, 0.5, 12 * device_count, "DDDDU")
    assert set(grants) == {-1, *range(device_count)}


def test_unusable_and_ineligible_devices_cost_little_or_nothing():
    grants = record_grants([100] * 4, [10, 0.5, 0, 10], 0.5, 480, eligible=[1, 1, 1, 0])
    assert np.bincount(grants, minlength=4).tolist() == [460, 20, 0, 0]


def test_the_guard_ends_at_a_preference_of_1():
    assert set(record_grants([100] * 2, [10] * 2, 1.0, 100)) == {0}


def test_the_shipped_model_shares_steady_2():
    for result in evaluate(load_scenario("steady-2"), ["moq"], [0.5, 0.75], episodes=1):
        assert min(device["throughput_mbps"] for device in result.devices.values()) > 0.05 * 22

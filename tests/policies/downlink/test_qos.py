"""The QoS features against their formulas, and the shipped model on NR and with budgets and guarantees."""

import numpy as np
import pytest

from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.policies.downlink.observations import QosLayout, describe_radio
from slotwise_runtime.policies.downlink.qos_features import QOS_FEATURES
from slotwise_runtime.policies.downlink.qos_rules import QosScheduler
from slotwise_runtime.policies.registry import resolve_policy
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.traffic.queues import Queues
from support.nr import BULK, CONTROL, VIDEO, create_cell, create_nr_cell


def create_four_devices():
    """A budget, a guarantee and two best-effort devices."""
    queues = Queues.create(100, np.float32([[30, 20, 20, 40]]), np.float32([[6, 100, 100, 100]]))
    queues.slot = 10_000
    queues.mean_rate, queues.mean_served = np.float32([10, 20, 20, 40]), np.float32([1, 3.8, 400, 400])
    queues.delay_budget_slots[0, 0], queues.head_delay_slots[0, 0], queues.head_backlog[0, 0] = 10, 4, 2
    queues.guaranteed[0, 1] = 4
    return queues


def compute_named_features(preference, **radio):
    radio = describe_radio(create_nr_cell(BULK, **radio), QosLayout)
    features = QosLayout(1).compute_features(create_four_devices(), preference, radio)
    return dict(zip(QOS_FEATURES, features[:, 0], strict=True))


@pytest.mark.parametrize(
    ("pattern", "share", "left"), [("D", 1, 6), ("DDDUU", 0.6, 4 / 0.6), ("UDDDD", 0.8, 5 / 0.8)]
)
def test_the_need_is_set_against_the_downlink_slots_left(pattern, share, left):
    need = np.exp(compute_named_features(0.5, tdd_pattern=pattern)["budget: log(8 x need / left), damped"])
    assert need == pytest.approx([8 * 6 / (20 * share) / (left + 0.25), 1, 1, 1], rel=1e-4)


@pytest.mark.parametrize(("round_trip", "retries"), [(2, 2), (5, 1), (6, 0)])
def test_retries_count_the_round_trips_left(round_trip, retries):
    features = compute_named_features(0.5, harq_rtt_slots=round_trip)
    assert features["budget: 2^-retries, damped"].tolist() == [2.0**-retries, 0, 0, 0]


def test_urgency_is_damped_as_the_load_nears_1():
    queues, radio = create_four_devices(), describe_radio(create_nr_cell(BULK), QosLayout)
    row = QOS_FEATURES.index("budget: 2^-retries, damped")
    queues.mean_arrivals[0, 0] = 10
    damping = 1 + 3.5 * np.log(0.5 / 0.1) * np.log(6 * 13 / 10)
    assert QosLayout(1).compute_features(queues, 0.5, radio)[row, 0, 0] == pytest.approx(
        0.5 / damping, rel=1e-4
    )


def test_pressure_and_shortfall_follow_their_formulas():
    features = compute_named_features(0.5)
    assert np.sinh(features["guarantee: asinh(20 x shortfall)"]) == pytest.approx([0, 1, 0, 0], abs=1e-4)
    expected = np.log(2) * np.array([0, 0, -1 / 3, 2 / 3])
    assert np.sinh(features["best effort: asinh(pressure)"]) == pytest.approx(expected, abs=1e-3)


def test_an_overdue_device_passes_all_but_those_with_a_budget():
    queues, scores = create_four_devices(), np.float32([9, 3, 2, -9])
    queues.slot, queues.waiting_slots = 3, 1000
    priorities = QosLayout(1).select_action(
        scores, queues, np.float32([0.5]), describe_radio(create_cell(BULK), QosLayout)
    )
    assert np.argsort(-priorities[0, :, 0]).tolist() == [0, 3, 1, 2]


@pytest.mark.parametrize(("correlation", "expected"), [(0.99, 2 * (1 + 2.4 * (12 / 6) ** 2)), (0.9, 2)])
def test_a_budget_prefers_its_best_subband_unless_reports_are_stale(correlation, expected):
    queues, scenario = create_four_devices(), create_nr_cell(BULK, fading_correlation=correlation)
    queues.subband_rates = np.tile(np.float32([6, 12]), (1, 4, 1))
    radio = describe_radio(scenario, QosLayout)
    priorities = QosLayout(1).select_action(np.zeros(4, np.float32), queues, np.float32([0.5]), radio)
    assert priorities[0, :, 1] / priorities[0, :, 0] == pytest.approx([expected, 2, 2, 2])


@pytest.mark.parametrize(("name", "model"), [("moq-paper", "moq"), ("nr-mixed-16", "moq-qos")])
def test_moq_names_the_shipped_model_that_fits(name, model):
    assert resolve_policy("moq", load_scenario(name)).model == model


def test_the_shipped_model_leaves_more_capacity_than_the_exp_rule():
    policies = ["moq", ("exp-rule", QosScheduler("exp-rule", [21.4]))]
    learned, rule = (
        result.figures for result in evaluate(load_scenario("nr-mixed-16"), policies, [0.5], episodes=3)
    )
    assert learned["best_effort_mbps"] > 1.1 * rule["best_effort_mbps"]
    assert learned["late_ratio"] < 0.004


@pytest.mark.parametrize("model", ["nr", "shannon"])
def test_the_preference_acts_on_best_effort_devices_and_the_qos_holds(model):
    devices = (CONTROL, VIDEO, BULK | {"guaranteed_mbps": 3}, BULK | {"snr_db": 5}, BULK | {"snr_db": 25})
    scenario = create_cell(*devices, model=model, bandwidth_mhz=20, fading_correlation=0.99)
    results = evaluate(scenario, ["moq"], [0, 0.5, 1], episodes=2, slots=1000)
    assert [result.figures["unmet_devices"] for result in results] == [[]] * 3
    weak, strong = np.array([[r.devices[name]["throughput_mbps"] for r in results] for name in ("d3", "d4")])
    assert (np.diff(weak) < 0).all()
    assert (np.diff(weak + strong) > 0).all()

"""The QoS rules, their tuning, and the metrics by which they are compared."""

import numpy as np
import pytest
from msgspec.structs import replace

from slotwise_runtime import api
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.metrics.qos import compute_all_metrics, list_unmet_devices
from slotwise_runtime.policies.downlink.qos_rules import QosScheduler
from slotwise_runtime.scenario.flows import Flow
from support.downlink import create_queues
from support.nr import BULK, CONTROL, VIDEO, create_cell, create_nr_cell

RATES = np.float32([[[3, 1], [2, 6], [4, 4]]])
EXPECTED_PRIORITIES = {
    "pf-backlogged": RATES / np.c_[[2, 4, 1]],
    "m-lwdf": RATES * np.c_[[7 * 0.3 / 5, 1 / 4, 1]],
    "exp-rule": RATES * np.c_[[7 * np.exp(6 * 0.3) / 5, 1 / 4, 1]],
    "srsran-qos": np.array([[7 * 4 / 9 * 0.3 * 109, 7 * 8 / 4 * 5 / 2 * 38, 8 / 16 * 38]]) / 128,
}


@pytest.mark.parametrize("name", EXPECTED_PRIORITIES)
def test_each_rule_follows_its_formula(name):
    queues = create_queues(100, 10, RATES.sum(-1), ([2, 4, 1], 1, 5))
    queues.slot, queues.subband_rates = 5000, RATES
    queues.delay_budget_slots, queues.head_delay_slots = [10, 0, 0], 3
    queues.recent_served, queues.guaranteed, queues.priority_level = [3, 2, 4], [0, 5, 0], [19, 90, 90]
    assert QosScheduler(name, [7])(queues, 0) == pytest.approx(EXPECTED_PRIORITIES[name], rel=0.002)


def test_the_qos_metrics_follow_their_definitions():
    flows = [
        Flow(1, 1000, budget_slots=5),
        Flow(1, 1000, budget_slots=5),
        Flow(1, 1000),
        Flow(0, 1000, "full-buffer"),
        Flow(0, 1000, "full-buffer", guaranteed_mbps=3),
        Flow(1, 1000, guaranteed_mbps=3),
    ]
    served = np.array([98, 1000, 1000, 4000, 2000, 2000.0])
    lost = np.array([2, 0, 500, 0, 0, 0])
    counters = np.array([served, lost, served + lost, served, lost])
    cell, devices = compute_all_metrics(
        create_cell(BULK, traffic={"packet_bits": 1000}), flows, counters, 1000
    )
    assert (cell["late_ratio"], cell["best_effort_mbps"]) == pytest.approx((0.01, 2 * np.sqrt(1 * 4)))
    assert np.isnan(devices["late_ratio"][2:]).all()
    assert list_unmet_devices("abcdef", flows, devices, counters) == ["a", "e"]


@pytest.mark.parametrize("create", [create_cell, create_nr_cell])
def test_a_tuned_rule_holds_the_budgets_that_proportional_fair_misses(create):
    scenario = replace(create(CONTROL, VIDEO, *[BULK] * 5, bandwidth_mhz=10), episode_slots=300)
    untuned, tuned = evaluate(scenario, ["pf-backlogged", "exp-rule"], episodes=20)
    assert untuned.figures["unmet_devices"] == ["d1"]
    assert tuned.figures["unmet_devices"] == []
    assert tuned.devices["d1"]["delay_ms_p99"] <= 20
    assert tuned.figures["best_effort_mbps"] > 0.7 * untuned.figures["best_effort_mbps"]


def test_srsran_qos_meets_a_guarantee():
    scenario = replace(create_nr_cell(BULK | {"guaranteed_mbps": 12}, *[BULK] * 4), episode_slots=300)
    untuned, tuned = evaluate(scenario, ["pf-backlogged", "srsran-qos"], episodes=10)
    assert (untuned.figures["unmet_devices"], tuned.figures["unmet_devices"]) == (["d0"], [])


@pytest.mark.parametrize("create", [create_cell, create_nr_cell])
def test_a_users_scheduler_may_return_priorities(create):
    def weight_by_delay(queues, preference):
        return queues.subband_rate * (1e-3 + queues.head_delay_slots[..., None].astype(float))

    scenario = create(CONTROL, BULK, bandwidth_mhz=10)
    (result,) = evaluate(scenario, [weight_by_delay], episodes=2, slots=200)
    assert result.figures["delay_ms_p50"] == 1
    assert result.figures["best_effort_mbps"] > 10
    with pytest.raises(api.UserError, match="NaN"):
        evaluate(scenario, [lambda queues, _: queues.rate * np.nan], episodes=2)
    with pytest.raises(api.UserError, match=r"priorities of shape \(3, 2\)"):
        evaluate(scenario, [lambda queues, _: queues.rate.T], episodes=3)

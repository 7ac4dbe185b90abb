"""The five downlink rules, against an independent implementation's metrics and a plain loop."""

import math

import numpy as np
import pytest

from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.policies.downlink.baselines import BASELINES, RandomScheduler, schedule_expb
from slotwise_runtime.rng import Seed, create_rng
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.sim.downlink import SampledInputs
from slotwise_runtime.traffic.queues import NO_DEVICE, Queues

RULES = ("max-weight", "proportional-fair", "expb", "round-robin", "random")
# Throughput, fairness and drop ratio of each rule, as means of 1,000 episodes.
REFERENCE = {
    "moq-paper": [
        (14.44, 0.903, 0.164), (12.60, 0.945, 0.271), (13.59, 0.969, 0.197),
        (13.31, 0.938, 0.225), (12.69, 0.945, 0.264),
    ],
    "cell-3": [
        (13.39, 0.997, 0.033), (10.24, 0.936, 0.262), (13.21, 0.998, 0.038),
        (12.31, 0.968, 0.114), (11.95, 0.971, 0.138),
    ],
    "cell-24": [
        (94.45, 0.660, 0.415), (75.96, 0.875, 0.530), (77.13, 0.873, 0.516),
        (66.96, 0.805, 0.580), (65.63, 0.805, 0.591),
    ],
}  # fmt: skip


@pytest.mark.parametrize("scenario", REFERENCE)
def test_reference_metrics(scenario):
    results = evaluate(load_scenario(scenario), RULES, episodes=1000)
    for result, (mbps, fairness, drops) in zip(results, REFERENCE[scenario], strict=True):
        assert result.figures["throughput_mbps"] == pytest.approx(mbps, rel=0.005), result.policy
        assert result.figures["fairness"] == pytest.approx(fairness, abs=0.004), result.policy
        assert result.figures["drop_ratio"] == pytest.approx(drops, abs=0.006), result.policy


def compute_priority(rule, k, slot, backlog, rate, served):
    mean_served, mean_backlog = served[k] / max(slot, 1) + 1e-9, sum(backlog) / len(backlog)
    return {
        "max-weight": backlog[k] * rate[k],
        "proportional-fair": rate[k] / mean_served,
        "expb": rate[k] / mean_served * math.exp((backlog[k] - mean_backlog) / (1 + mean_backlog**0.5)),
        "round-robin": k == slot % len(backlog),
    }[rule]


@pytest.mark.parametrize("rule", RULES[:4])
def test_an_episode_equals_the_papers_equations_in_a_plain_loop(rule):
    scenario = load_scenario("moq-paper")
    inputs = SampledInputs(scenario, Seed(7), 1)
    first_rate = inputs.create_queues(()).rate
    reported, backlog, served, dropped, arrived = first_rate[0].tolist(), [100] * 8, [0] * 8, 0, 0
    for slot, (arrivals, rate) in enumerate(map(inputs.read_slot, range(500))):
        chosen = np.argmax([compute_priority(rule, k, slot, backlog, reported, served) for k in range(8)])
        reported = rate[0].tolist()
        sent = min(backlog[chosen], math.floor(reported[chosen]))
        backlog[chosen] -= sent
        served[chosen] += sent
        for k, new in enumerate(arrivals[0].tolist()):
            arrived += new
            dropped += max(backlog[k] + new - 100, 0)
            backlog[k] = min(backlog[k] + new, 100)

    (result,) = evaluate(scenario, [rule], episodes=1, seed=7)
    assert result.figures["throughput_mbps"] == pytest.approx(sum(served) * 700 / 0.5 / 1e6)
    assert result.figures["fairness"] == pytest.approx(sum(served) ** 2 / (8 * sum(s * s for s in served)))
    assert result.figures["drop_ratio"] == pytest.approx(dropped / arrived)


def test_expb_does_not_overflow_on_large_backlogs():
    queues = Queues.full(1e7, np.ones((1, 3), np.float32))
    queues.backlog = np.float32([[0, 9e6, 1e7]])
    assert schedule_expb(queues, 0).tolist() == [2]


@pytest.mark.parametrize("rule", RULES)
def test_only_eligible_devices_are_granted(rule):
    scheduler, queues = BASELINES[rule](Seed(0)), Queues.full(10, np.float32([[9, 1, 5]]))
    for eligible, expected in (([0, 1, 0], 1), ([0, 0, 0], NO_DEVICE), ([0, 0, 1], 2)):
        queues.eligible = eligible
        assert scheduler(queues, 0).tolist() == [expected]


def test_random_equals_one_draw_a_slot_when_the_device_count_changes():
    scheduler, rng = RandomScheduler(Seed(3)), create_rng(Seed(3), "", "random scheduler")
    for device_count in [5] * 301 + [1] * 3 + [7, 2] * 9 + [3] * 600:
        action = scheduler(Queues.full(10, np.ones((3, device_count), np.float32)), 0)
        assert action.tolist() == rng.integers(device_count, size=3).tolist()

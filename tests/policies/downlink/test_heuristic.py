import numpy as np
import pytest

from slotwise_runtime.metrics.downlink import compute_metrics
from slotwise_runtime.policies.downlink.heuristic import HeuristicScheduler, tune_heuristic_front
from slotwise_runtime.policies.downlink.rollout import simulate
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.sim.downlink import SampledInputs
from support.downlink import create_queues


def test_the_rule_is_its_formula():
    x, r, served = np.random.default_rng(0).uniform(1, 50, (3, 200, 6)).astype(np.float32)
    score = np.minimum(x, r) * (served / served.mean(1, keepdims=True)) ** -0.7 * (0.2 + x / 50) ** 1.5
    choice = HeuristicScheduler(0.7, 0.2, 1.5)(create_queues(50, x, r, np.array([served] * 3)), 0.5)
    assert np.array_equal(choice, score.argmax(1))


def test_the_front_passes_through_the_reference_points():
    scenario = load_scenario("moq-paper")
    exponents, rules = zip(*tune_heuristic_front(scenario), strict=True)
    counts = simulate(SampledInputs(scenario, Seed(0), 100), [(rule, 0.5) for rule in rules], 500)
    metrics = [compute_metrics(scenario, count, 500) for count in counts]
    mbps, fairness = ([row[key].mean() for row in metrics] for key in ("throughput_mbps", "fairness"))
    assert (exponents[0], exponents[-1]) == (0, 2)
    assert np.interp([0.918, 0.961, 0.974], fairness, mbps) == pytest.approx([14.54, 14.34, 14.19], rel=0.005)

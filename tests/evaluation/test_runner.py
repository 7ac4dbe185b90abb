"""Batches, seeds and memory of `evaluate`."""

import tracemalloc
from pathlib import Path

import pytest

from slotwise_runtime.evaluation.runner import evaluate, iter_batches
from slotwise_runtime.policies.registry import resolve_policy
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import UplinkDeviceConfig, UplinkScenario

DRIVE_TEST = Path(__file__).parents[3] / "shared/traces/drive-test.toml"


def test_the_pooled_scores_interval_is_that_of_a_proportion():
    # `a` owns every other slot, so exactly `b`'s packets are lost: 0.3 of all, each independently.
    table = (UplinkDeviceConfig("a", 2, 1, 0, 0.07), UplinkDeviceConfig("b", 2, 1, 0, 0.03))
    (result,) = evaluate(UplinkScenario("test", 1, 200, table), ["round-robin"], episodes=3000)
    metrics = result.figures
    assert metrics["urllc_score"] == pytest.approx(
        metrics["delivered"] / (metrics["delivered"] + metrics["expired"])
    )
    assert metrics["urllc_score"] == pytest.approx(0.7, abs=0.006)
    assert metrics["urllc_score_ci95"] == pytest.approx(1.96 * (0.7 * 0.3 / 30_000) ** 0.5, rel=0.08)


def test_batches_hold_every_episode_on_draws_of_their_own():
    seeds, sizes = zip(*iter_batches(5, 1000, devices=24), strict=True)
    assert sum(sizes) == 1000
    assert len(set(seeds)) == len(seeds) > 1


@pytest.mark.parametrize(("name", "rules"), [("cell-3", ["random", "expb"]), ("dense-4", ["tdma", "edf"])])
def test_a_result_depends_on_the_seed_and_not_on_the_other_policies(name, rules):
    scenario = load_scenario(name)
    together = evaluate(scenario, rules, episodes=5, slots=100, seed=1)
    assert together == [evaluate(scenario, [rule], episodes=5, slots=100, seed=1)[0] for rule in rules]
    assert together != evaluate(scenario, rules, episodes=5, slots=100, seed=2)


def test_the_devices_add_up_to_the_cell():
    (result,) = evaluate(load_scenario("moq-paper"), ["expb"], episodes=5)
    assert sum(metrics["share"] for metrics in result.devices.values()) == pytest.approx(1)
    total = sum(metrics["throughput_mbps"] for metrics in result.devices.values())
    assert total == pytest.approx(result.figures["throughput_mbps"])


@pytest.mark.skipif(not DRIVE_TEST.exists(), reason="the measured traces are not part of the project")
def test_on_a_drive_test_channel_aware_scheduling_beats_random():
    aware, blind = evaluate(load_scenario(DRIVE_TEST), ["max-weight", "random"], episodes=30)
    assert blind.figures["throughput_mbps"] * 1.1 < aware.figures["throughput_mbps"] < 35.2


@pytest.mark.parametrize(("name", "policies"), [("cell:64", ["random"]), ("dense:64", ["grant-free", "edf"])])
def test_memory_does_not_grow_with_the_episodes(name, policies):
    scenario = load_scenario(name)
    specs = [resolve_policy(policy, scenario) for policy in policies]

    def measure_peak_bytes(episodes):
        tracemalloc.start()
        try:
            evaluate(scenario, specs, episodes=episodes, slots=5)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    evaluate(scenario, specs, episodes=2, slots=5)
    assert measure_peak_bytes(1500) < 1.03 * measure_peak_bytes(300)

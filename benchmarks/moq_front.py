"""A MOQ model's front over 41 preferences, and how it stands against given points.

python benchmarks/moq_front.py MODEL [SCENARIO] prints the front beside the hand rule's.
"""

import argparse
from typing import NamedTuple

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.evaluation.statistics import RunningMoments
from slotwise_runtime.metrics.downlink import Counts, compute_metrics
from slotwise_runtime.policies import registry
from slotwise_runtime.policies.downlink.base import Scheduler
from slotwise_runtime.policies.downlink.heuristic import tune_heuristic_front
from slotwise_runtime.policies.downlink.moq import MoqScheduler
from slotwise_runtime.policies.downlink.rollout import simulate
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs

PREFERENCES = np.linspace(0, 1, 41, dtype=np.float32)
TABLE_II = ((14.45, 0.92), (13.84, 0.976))
_DEVICES_IN_CALL = 8192


class Points(NamedTuple):
    """Each scheduler's metrics in each episode, shape (schedulers, E)."""

    mbps: Floats
    fairness: Floats

    def find_fastest(self, fairness: float) -> int | None:
        """Return the index of the highest throughput with at least `fairness`, without interpolation."""
        mbps = np.where(self.fairness.mean(1) >= fairness, self.mbps.mean(1), -1)
        return int(mbps.argmax()) if mbps.max() >= 0 else None

    def get_mbps_at(self, fairness: float) -> float:
        best = self.find_fastest(fairness)
        return 0.0 if best is None else float(self.mbps[best].mean())

    def format_at(self, fairness: float) -> str:
        best = self.find_fastest(fairness)
        if best is None:
            return "out of reach"
        mbps = RunningMoments()
        mbps.add(self.mbps[best])
        return f"{mbps.compute_mean():.2f} ±{mbps.compute_ci95():.2f} ({self.fairness[best].mean():.3f})"


def evaluate_model(policy: str, scenario: DownlinkScenario, seed: Seed, episodes: int, slots: int) -> Points:
    """Return what `slotwise evaluate` gives at each of `PREFERENCES`, with many of them in one call."""
    scheduler = registry.create_policy(policy, scenario).create_scheduler(scenario, seed)
    assert isinstance(scheduler, MoqScheduler)
    inputs = SampledInputs(scenario, seed, episodes)
    group_count = len(PREFERENCES) * episodes * len(scenario.devices) // _DEVICES_IN_CALL + 1
    groups = np.array_split(PREFERENCES[:, None, None], min(group_count, len(PREFERENCES)))
    simulators = [DownlinkSimulator(inputs, (len(group),)) for group in groups]
    for _ in range(slots):
        for group, simulator in zip(groups, simulators, strict=True):
            simulator.step(scheduler(simulator.queues, group))
    return _compute_points(scenario, np.concatenate([simulator.totals for simulator in simulators], 1), slots)


def evaluate_rules(
    rules: list[Scheduler], scenario: DownlinkScenario, seed: Seed, episodes: int, slots: int
) -> Points:
    counts = simulate(SampledInputs(scenario, seed, episodes), [(rule, 0.0) for rule in rules], slots)
    return _compute_points(scenario, np.stack(counts, 1), slots)


def _compute_points(scenario: DownlinkScenario, totals: Floats, slots: int) -> Points:
    metrics = compute_metrics(scenario, Counts(*totals), slots)
    return Points(metrics["throughput_mbps"], metrics["fairness"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("scenario", nargs="?", default="moq-paper")
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--realm", choices=("evaluation", "validation"), default="evaluation")
    parser.add_argument("--fairness", type=float, nargs="+", default=(0, 0.92, 0.96, 0.976, 0.99))
    arguments = parser.parse_args()
    scenario = load_scenario(arguments.scenario)
    assert isinstance(scenario, DownlinkScenario)
    sampling = (scenario, Seed(0, arguments.realm), arguments.episodes, scenario.episode_slots)
    model = evaluate_model(arguments.model, *sampling)
    rule = evaluate_rules([rule for _, rule in tune_heuristic_front(scenario)], *sampling)
    print("| Fairness at least | Model: Mbit/s (fairness) | Hand rule |\n|---|---|---|")
    for fairness in arguments.fairness:
        print(f"| {fairness} | {model.format_at(fairness)} | {rule.format_at(fairness)} |")
    print("\n| W | Mbit/s | Fairness |\n|---|---|---|")
    for row in (0, 4, 10, 20, 30, 40):
        print(f"| {PREFERENCES[row]:.2f} | {model.mbps[row].mean():.2f} | {model.fairness[row].mean():.4f} |")


if __name__ == "__main__":
    main()

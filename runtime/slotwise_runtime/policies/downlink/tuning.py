"""Tune the weight of a QoS rule for one cell, on tuning draws."""

from functools import lru_cache

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.metrics.qos import compute_all_metrics, compute_shortfalls
from slotwise_runtime.policies.downlink.qos_rules import QosScheduler
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.flows import resolve_flows
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs

LATE_TARGET = 0.002

_STAGES = (
    (np.arange(-8, 17, 2.0), 64),
    (np.arange(-2, 2.1, 2 / 3), 192),
    (np.arange(-0.5, 0.6, 0.25), 512),
)
"""The logarithms to base 2 of the weights, relative to the previous stage's best, and the devices to
simulate in all episodes."""
_GUARANTEE_MARGIN = 1.05
"""A weight that only just meets a guarantee on the tuning draws would miss it on half of the others."""
_MAX_EPISODES = 32
_MAX_SLOTS = 2000
_MIN_BUDGETS = 5
"""An episode is long enough for this many of the longest budget, if the scenario's is."""
_LATE_TOLERANCE = 1e-4
"""Where no weight meets the target, a late ratio this close to the lowest counts as equal to it."""


@lru_cache(maxsize=64)
def tune_rule(name: str, scenario: DownlinkScenario) -> tuple[float, ...]:
    """Return the rule's weight, or nothing if it would have no effect on `scenario`.

    It gives the most `best_effort_mbps` with a `late_ratio` of `LATE_TARGET` at most and, under `srsran-qos`,
    every guarantee met. Where no weight does, it comes closest to that.
    """
    flows = resolve_flows(scenario)
    is_weighted = [
        bool(flow.budget_slots or (flow.guaranteed_mbps and name == "srsran-qos")) for flow in flows
    ]
    if name == "pf-backlogged" or all(is_weighted) or not any(is_weighted):
        return ()
    best = 0.0
    for batch, (offsets, device_episodes) in enumerate(_STAGES):
        episode_count = min(max(device_episodes // len(flows), 1), _MAX_EPISODES * device_episodes // 512)
        violations, capacities = _measure_weights(name, scenario, 2 ** (best + offsets), batch, episode_count)
        is_closest = violations <= violations.min() + _LATE_TOLERANCE * violations.all()
        best += offsets[np.where(is_closest, capacities, -1).argmax()]
    return (float(f"{2**best:.3g}"),)


def _measure_weights(
    name: str, scenario: DownlinkScenario, weights: Floats, batch: int, episode_count: int
) -> tuple[Floats, Floats]:
    """Return by how much each of `weights` misses the targets, and its `best_effort_mbps`."""
    inputs = SampledInputs(scenario, Seed(0, "tuning", batch), episode_count)
    longest_budget = max(flow.budget_slots for flow in inputs.flows)
    slot_count = min(scenario.episode_slots, max(_MAX_SLOTS, _MIN_BUDGETS * longest_budget))
    simulator, scheduler = DownlinkSimulator(inputs, weights.shape), QosScheduler(name, weights.tolist())
    for _ in range(slot_count):
        simulator.step(scheduler(simulator.queues, 0))
    pooled = simulator.counters.mean(2)
    cell, devices = compute_all_metrics(scenario, inputs.flows, pooled, slot_count)
    violations = np.fmax(cell["late_ratio"] - LATE_TARGET, 0)
    if name == "srsran-qos":
        violations += compute_shortfalls(
            inputs.flows, devices["throughput_mbps"] / _GUARANTEE_MARGIN, pooled
        ).mean(-1)
    capacities = compute_all_metrics(scenario, inputs.flows, simulator.counters, slot_count)[0][
        "best_effort_mbps"
    ]
    return violations, np.nan_to_num(capacities).mean(-1)

"""Whether each downlink device meets its delay budget and its guarantee, and under which policy."""

import itertools
import math
import time
from typing import Any, NamedTuple

from slotwise_runtime.capacity.delivery import DeliveryEstimator, Verdict, compare_bounds
from slotwise_runtime.evaluation.runner import Metrics, convert_metrics, evaluate, to_finite_or_none
from slotwise_runtime.evaluation.statistics import DownlinkEstimator
from slotwise_runtime.metrics.qos import MAX_LATE_RATIO, compute_shortfalls
from slotwise_runtime.policies import registry
from slotwise_runtime.policies.base import Policy
from slotwise_runtime.policies.downlink.rollout import run_schedulers
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.flows import Flow, resolve_flows
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.sim.downlink import SampledInputs
from slotwise_runtime.traffic.queues import DELIVERED_PACKETS, LOST_PACKETS

PREFERENCE = 0.5
"""The default of the other commands."""

_ALTERNATIVES = ("m-lwdf", "exp-rule", "srsran-qos")
_MIN_BUDGETS_PER_EPISODE = 5
_MIN_EPISODES, _MAX_EPISODES = 4, 64
_BATCH_CHANNELS = 4096


class Assessment(NamedTuple):
    """`results` compares the policies that were considered, if there were several."""

    policy: Policy
    metrics: Metrics
    devices: list[dict[str, Any]]
    results: list[dict[str, Any]]


def assess_targets(
    scenario: DownlinkScenario, policy_name: str | None, seed: int, timeout_s: float
) -> Assessment:
    """Judge `policy_name`, or else the shipped model and, if that misses a target, the best tuned rule."""
    longest_budget = max(flow.budget_slots for flow in resolve_flows(scenario))
    slot_count = max(scenario.episode_slots, _MIN_BUDGETS_PER_EPISODE * longest_budget)
    episode_count = min(max(_BATCH_CHANNELS // scenario.channel_count, _MIN_EPISODES), _MAX_EPISODES)
    policy, sampling = registry.create_policy(policy_name, scenario), (slot_count, episode_count, seed)
    deadline = time.monotonic() + timeout_s
    assessment = _measure_devices(scenario, policy, *sampling, deadline, stops_at_miss=not policy_name)
    if policy_name or all(device["verdict"] != "missed" for device in assessment.devices):
        return assessment
    policies = [policy, *(registry.create_policy(name, scenario) for name in _ALTERNATIVES)]
    # On other draws than the verdicts, which would favor the policy that was lucky.
    results = evaluate(scenario, policies, [PREFERENCE], episodes=episode_count, slots=slot_count, seed=seed)
    ranks = [(len(result.figures["unmet_devices"]), result.figures["late_ratio"] or 0) for result in results]
    assessment = _measure_devices(scenario, policies[ranks.index(min(ranks))], *sampling, deadline)
    return assessment._replace(results=[result.row() for result in results])


def _measure_devices(
    scenario: DownlinkScenario,
    policy: Policy,
    slot_count: int,
    episode_count: int,
    seed: int,
    deadline: float,
    *,
    stops_at_miss: bool = False,
) -> Assessment:
    """Simulate rounds of doubling size, until every target is resolved.

    No batch starts after `deadline`, except the first.
    """
    flows, estimator = resolve_flows(scenario), DownlinkEstimator(scenario)
    deliveries = [DeliveryEstimator() for _ in flows]
    for batch_count in itertools.count(1):
        batch_seed = Seed(seed, "check", batch_count)
        (simulator,) = run_schedulers(
            SampledInputs(scenario, batch_seed, episode_count),
            [(policy.create_scheduler(scenario, batch_seed), PREFERENCE)],
            slot_count,
        )
        estimator.add(simulator)
        for index, delivery in enumerate(deliveries):
            delivery.add(*simulator.counters[[DELIVERED_PACKETS, LOST_PACKETS], :, index])
        is_timed_out = time.monotonic() > deadline
        if batch_count.bit_count() > 1 and not is_timed_out:
            continue
        metrics, estimates = estimator.compute_estimates()
        mbps, margin_mbps = estimates["throughput_mbps"], estimates["throughput_mbps_ci95"]
        shortfalls = [
            compute_shortfalls(flows, each, estimator.counters) for each in (mbps, mbps + margin_mbps)
        ]
        devices = [
            {key: to_finite_or_none(estimates[key][index]) for key in ("throughput_mbps", "delay_ms_p99")}
            | _judge_device(flow, scenario.slot_ms, deliveries[index], *(each[index] for each in shortfalls))
            for index, flow in enumerate(flows)
        ]
        verdicts = {device["verdict"] for device in devices}
        if is_timed_out or "unresolved" not in verdicts or (stops_at_miss and "missed" in verdicts):
            break
    return Assessment(policy, convert_metrics(metrics), devices, [])


def _judge_device(
    flow: Flow, slot_ms: float, delivery: DeliveryEstimator, shortfall: float, min_shortfall: float
) -> dict[str, Any]:
    """`min_shortfall` is the share of the guarantee that is lacking at the upper bound of the throughput."""
    verdicts: list[Verdict] = []
    late_ratio = late_interval = None
    if flow.budget_slots:
        delivered_ratio, lower, upper = delivery.compute_bounds()
        late_ratio = None if delivered_ratio is None else 1 - delivered_ratio
        late_interval = [1 - upper, 1 - lower]
        verdicts.append(compare_bounds(lower, upper, 1 - MAX_LATE_RATIO) if flow.packets_per_s else "met")
    if flow.guaranteed_mbps:
        is_met, may_be_met = (math.isclose(each, 0, abs_tol=1e-6) for each in (shortfall, min_shortfall))
        verdicts.append("met" if is_met else "unresolved" if may_be_met else "missed")
    return {
        "delay_budget_ms": flow.budget_slots * slot_ms or None,
        "guaranteed_mbps": flow.guaranteed_mbps or None,
        "late_ratio": late_ratio,
        "late_interval": late_interval,
        "verdict": next((each for each in ("missed", "unresolved", "met") if each in verdicts), None),
    }

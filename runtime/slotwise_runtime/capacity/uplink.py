"""A device table's load, the best policy for it, each device's verdict, and changes that would help."""

import dataclasses
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.capacity.injection import is_rare
from slotwise_runtime.capacity.proposals import (
    NEGLIGIBLE,
    QUICK_TIMEOUT_S,
    OffsetProposal,
    compute_episode_count,
    get_score,
    propose_deadlines,
    propose_offsets,
)
from slotwise_runtime.capacity.reliability import MIN_PACKETS, measure_devices
from slotwise_runtime.evaluation.runner import ProgressCallback, Result, evaluate, resolve_baselines
from slotwise_runtime.policies import registry
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.defaults import compute_uplink_episode_slots
from slotwise_runtime.scenario.schema import DeviceTable, UplinkDeviceConfig, UplinkScenario

BOUND = "edf"

_USUAL_MAX_SLOTS = 4000
_MAX_EPISODE_DEVICE_SLOTS = 20_000_000
_STEADY_SLOTS = 2000


@dataclass(frozen=True)
class UplinkPlan:
    """`load` is in packets a slot. Each device's score and verdict are those under `best_policy`.

    `skipped` maps a rule that cannot serve this table to the reason. `unmeasured` names the devices with too
    few packets to show a loss. With any, the table is not known to fit.
    """

    settings: dict[str, Any]
    devices: list[dict[str, Any]]
    load: float
    episodes: int
    slots: int
    bound: float | None
    results: list[dict[str, Any]]
    skipped: dict[str, str]
    best_policy: str
    losing: list[str]
    unmeasured: list[str]
    unmet_devices: list[str]
    offsets: OffsetProposal | None
    deadlines: list[dict[str, Any]]
    next: str


def compute_load(table: DeviceTable) -> float:
    """Return the packets a slot: the sum of the arrival rates. The channel carries one at most."""
    return sum(device.packets_per_slot for device in table)


def check(
    scenario: UplinkScenario,
    seed: int = 0,
    progress: ProgressCallback = lambda _: None,
    policy_name: str | None = None,
    timeout_s: float = 30.0,
) -> UplinkPlan:
    """Judge `policy_name`, or the best that devices can run. `timeout_s` limits the final measurement."""
    slots = _compute_episode_slots(scenario)
    episodes = compute_episode_count(scenario, slots)
    chosen = registry.resolve_policy(policy_name, scenario, live=True)
    rules, skipped = resolve_baselines(scenario)
    specs = rules | {chosen.name: chosen}
    progress(0.3)
    results = evaluate(scenario, [*specs.values()], episodes=episodes, slots=slots, seed=seed)
    by_policy = dict(zip(specs, results, strict=True))
    progress(0.5)
    candidates = [chosen.name] if policy_name else [name for name in specs if name != BOUND]
    best = _select_policy(
        scenario, {name: (specs[name], by_policy[name]) for name in candidates}, slots, seed
    )
    progress(0.6)
    # On other draws than the selection, which would favor the policy that was lucky.
    policy = registry.create_policy(specs[best], scenario)
    measured = measure_devices(
        scenario, policy, _extend_episode(scenario, slots), Seed(seed, "check"), timeout_s
    )
    progress(0.8)

    scores = {name: each.urllc_score for name, each in measured.items()}
    losing = {name: score for name, score in scores.items() if score is not None and score < 1}
    unmet = [name for name, each in measured.items() if each.verdict == "missed"]
    unmeasured = [
        device.name
        for device in scenario.devices
        if device.name not in losing
        and measured[device.name].packets < MIN_PACKETS
        and device.packets_per_slot
    ]
    has_loss = bool(unmet) or min(losing.values(), default=1) < 1 - NEGLIGIBLE
    offsets = propose_offsets(scenario, specs[best], rules, slots, seed) if has_loss else None
    plan = UplinkPlan(
        settings={"slot_ms": scenario.slot_ms, "episode_slots": scenario.episode_slots},
        devices=[
            _describe_device(device, scenario.slot_ms) | measured[device.name]._asdict()
            for device in scenario.devices
        ],
        load=compute_load(scenario.devices),
        episodes=episodes,
        slots=slots,
        bound=by_policy[BOUND].figures["urllc_score"],
        results=[_widen_interval(result.row(), episodes) for result in results],
        skipped=skipped,
        best_policy=best,
        losing=sorted(losing, key=losing.__getitem__),
        unmeasured=unmeasured,
        unmet_devices=unmet,
        offsets=offsets,
        deadlines=propose_deadlines(scenario, specs[best], unmet, _extend_episode(scenario, slots), seed),
        next="",
    )
    return dataclasses.replace(plan, next=_suggest_command(scenario, plan, get_score(by_policy[best])))


def _describe_device(device: UplinkDeviceConfig, slot_ms: float) -> dict[str, Any]:
    return {
        "name": device.name,
        "period_ms": None if device.events_per_slot else device.period_slots * slot_ms,
        "events_per_s": device.events_per_slot * 1000 / slot_ms or None,
        "deadline_ms": device.deadline_slots * slot_ms,
        "offset_ms": device.offset_slots * slot_ms,
        "jitter_ms": device.jitter_slots * slot_ms,
        "probability": device.probability,
        "error_rate": device.error_rate,
        "reliability": device.reliability,
    }


def _compute_episode_slots(scenario: UplinkScenario) -> int:
    """Return a length that reaches every device's deadlines, unless that would take minutes to simulate."""
    table = scenario.devices
    four_periods = max(device.offset_slots + 4 * device.period_slots for device in table)
    required = max(
        scenario.episode_slots, min(four_periods, _USUAL_MAX_SLOTS), compute_uplink_episode_slots(table)
    )
    return min(required, _MAX_EPISODE_DEVICE_SLOTS // len(table))


def _extend_episode(scenario: UplinkScenario, slots: int) -> int:
    """Return a length in which the start from empty buffers hardly counts."""
    return max(slots, min(_STEADY_SLOTS, _MAX_EPISODE_DEVICE_SLOTS // 100 // len(scenario.devices)))


def _select_policy(
    scenario: UplinkScenario, candidates: dict[str, tuple[PolicySpec, Result]], slots: int, seed: int
) -> str:
    """Return the candidate with the fewest unmet devices, then the best worst device, then the best score."""

    def compute_rank(name: str) -> tuple[int, float, float]:
        spec, result = candidates[name]
        scores = {device: metrics["urllc_score"] for device, metrics in result.devices.items()}
        if any(map(is_rare, scenario.devices)):
            policy = registry.create_policy(spec, scenario)
            measured = measure_devices(scenario, policy, slots, Seed(seed), QUICK_TIMEOUT_S, is_quick=True)
            scores |= {device: each.urllc_score for device, each in measured.items() if each.injected}
        known = [(scores[d.name], d.reliability or 0) for d in scenario.devices if scores[d.name] is not None]
        worst = min((score for score, _ in known), default=0)
        return -sum(score < target for score, target in known), worst, get_score(result)

    return max(candidates, key=compute_rank) if len(candidates) > 1 else next(iter(candidates))


def _widen_interval(row: dict[str, Any], episode_count: int) -> dict[str, Any]:
    """With no loss, the interval over episodes is 0. The rule of three gives the true bound."""
    if row["urllc_score"] != 1:
        return row
    return row | {"urllc_score_ci95": min(3 / (row["delivered"] * episode_count), 1)}


def _suggest_command(scenario: UplinkScenario, plan: UplinkPlan, score: float) -> str:
    name, policy, bound = shlex.quote(scenario.name), shlex.quote(plan.best_policy), plan.bound or 0.0
    has_better_offsets = plan.offsets and plan.offsets.urllc_score > bound + NEGLIGIBLE
    if (has_better_offsets or plan.deadlines) and Path(scenario.name).is_file():
        return f"slotwise check {name}"
    if plan.unmeasured:
        return f"slotwise evaluate {name} --policy {policy} --episodes {10 * plan.episodes}"
    if not plan.unmet_devices and (
        bound - score <= NEGLIGIBLE or all(device["verdict"] == "met" for device in plan.devices)
    ):
        return f"slotwise run {name} --policy {policy}"
    if plan.best_policy == "seqdqn":
        return f"slotwise evaluate {name} --policy seqdqn --report report.html"
    return f"slotwise train {name} --out RUN --minutes 10"

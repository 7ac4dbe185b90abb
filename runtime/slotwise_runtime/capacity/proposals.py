"""Changes to a device table that a simulation shows to help: other offsets, and longer deadlines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.capacity.offsets import optimize_offsets
from slotwise_runtime.capacity.reliability import measure_devices
from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.runner import Result, evaluate
from slotwise_runtime.policies import registry
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import UplinkScenario

NEGLIGIBLE = 0.002
"""A gain in score that is not worth a training run or a change of offsets."""
QUICK_TIMEOUT_S = 3.0

_DEVICE_SLOTS = 2_000_000
_OFFSET_RUN_SLOTS = 4000
_MAX_DOUBLINGS = 4


@dataclass(frozen=True)
class OffsetProposal:
    """The devices to move. Over runs of `slots`, `policy` then scores `urllc_score`."""

    devices: list[dict[str, Any]]
    slots: int
    score_before: float
    policy: str
    urllc_score: float


def get_score(result: Result) -> float:
    return result.figures["urllc_score"] or 0.0


def compute_episode_count(scenario: UplinkScenario, slots: int) -> int:
    return min(max(_DEVICE_SLOTS // (slots * len(scenario.devices)), 2), 1000)


def propose_offsets(
    scenario: UplinkScenario, best: PolicySpec, rules: dict[str, PolicySpec], slots: int, seed: int
) -> OffsetProposal | None:
    """Return better offsets, if their gain exceeds its interval and costs the worst device nothing."""
    moved = replace(scenario, devices=optimize_offsets(scenario.devices, slots))
    if moved == scenario:
        return None
    # A later offset pushes a packet past the episode's end, which in a short run would look like a gain.
    slots = max(slots, min(10 * slots, _OFFSET_RUN_SLOTS))
    episodes = compute_episode_count(scenario, slots)
    (before,) = evaluate(scenario, [best], episodes=episodes, slots=slots, seed=seed)
    # `belief` keeps its tuning, which takes far longer than a slot table.
    candidates = [rules["belief"] if best.name == "belief" else _adapt_policy(best, moved)]
    if "tdma" in rules and best.name != "tdma":
        candidates.insert(0, _adapt_policy(rules["tdma"], moved))
    after = max(evaluate(moved, candidates, episodes=episodes, slots=slots, seed=seed), key=get_score)
    noise = max(before.figures["urllc_score_ci95"] or 0, after.figures["urllc_score_ci95"] or 0)
    worst_before, worst_after = (each.figures["worst_device_score"] or 0 for each in (before, after))
    if get_score(after) - get_score(before) <= max(NEGLIGIBLE, noise) or worst_after < worst_before:
        return None
    changes = _list_changes(scenario, moved, "offset")
    return OffsetProposal(changes, slots, get_score(before), after.policy, get_score(after))


def propose_deadlines(
    scenario: UplinkScenario, best: PolicySpec, unmet: Sequence[str], slots: int, seed: int
) -> list[dict[str, Any]]:
    """Double the deadlines of the `unmet` devices until no device is shown to miss its target, or give up."""
    relaxed = scenario
    for _ in range(_MAX_DOUBLINGS if unmet else 0):
        rows = (
            replace(d, deadline_slots=2 * d.deadline_slots) if d.name in unmet else d for d in relaxed.devices
        )
        relaxed = replace(relaxed, devices=tuple(rows))
        policy = registry.create_policy(_adapt_policy(best, relaxed), relaxed)
        measured = measure_devices(relaxed, policy, slots, Seed(seed, "check"), QUICK_TIMEOUT_S)
        scores = {name: each.urllc_score for name, each in measured.items() if each.urllc_score is not None}
        unmet = [d.name for d in relaxed.devices if scores.get(d.name, 1) < (d.reliability or 0)]
        if not unmet:
            return _list_changes(scenario, relaxed, "deadline")
    return []


def _adapt_policy(spec: PolicySpec, scenario: UplinkScenario) -> PolicySpec:
    try:
        return registry.resolve_again(spec, scenario)
    except UserError:
        return registry.resolve_policy(None, scenario)


def _list_changes(old: UplinkScenario, new: UplinkScenario, quantity: str) -> list[dict[str, Any]]:
    return [
        {
            "name": before.name,
            f"{quantity}_ms": getattr(before, f"{quantity}_slots") * old.slot_ms,
            f"new_{quantity}_ms": getattr(after, f"{quantity}_slots") * old.slot_ms,
        }
        for before, after in zip(old.devices, new.devices, strict=True)
        if before != after
    ]

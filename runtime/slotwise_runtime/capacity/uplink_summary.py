"""An uplink plan as text and tables."""

import math
from typing import Any

from slotwise_runtime.capacity.formatting import Parts, Rows, format_value, iter_table_parts
from slotwise_runtime.capacity.uplink import BOUND, UplinkPlan
from slotwise_runtime.errors import format_names

_INPUT_KEYS = (
    "name",
    "period_ms",
    "events_per_s",
    "deadline_ms",
    "offset_ms",
    "jitter_ms",
    "probability",
    "error_rate",
)
_OPTIONAL_KEYS = ("events_per_s", "jitter_ms", "error_rate")
_POLICY_KEYS = ("policy", "urllc_score", "urllc_score_ci95", "worst_device_score", "delay_ms_p99")


def describe_uplink_plan(plan: UplinkPlan) -> Parts:
    keys = [
        key for key in _INPUT_KEYS if key not in _OPTIONAL_KEYS or any(each[key] for each in plan.devices)
    ]
    yield from iter_table_parts(_format_inputs([{key: each[key] for key in keys} for each in plan.devices]))
    excess = ", more than the one that the channel carries" if plan.load > 1 + 1e-9 else ""
    yield f"\nLoad: {plan.load:.3g} packets a slot{excess}."
    yield f"Policies, over {plan.episodes:,} episodes of {plan.slots:,} slots, with 95% intervals:\n"
    yield [{key: row[key] for key in _POLICY_KEYS} for row in plan.results]
    yield ""
    yield from (f"{reason}." for reason in plan.skipped.values())
    if plan.slots > plan.settings["episode_slots"]:
        yield "These episodes are longer than the scenario's, to hold more periods: see its episode_slots."
    if plan.bound is not None:
        yield f"The bound is {plan.bound:.4f}: {BOUND} sees every buffer, which no device can."
    yield f"Each device under {plan.best_policy}, in longer runs, worst first:\n"
    ranked = sorted(plan.devices, key=lambda each: (each["verdict"] != "missed", each["lower_bound"]))
    yield from iter_table_parts([_format_measurement(device) for device in ranked])
    yield ""
    yield from _describe_verdict(plan)
    yield from _describe_proposals(plan)


def _describe_verdict(plan: UplinkPlan) -> Parts:
    policy, verdicts = plan.best_policy, {device["name"]: device["verdict"] for device in plan.devices}
    if plan.unmeasured:
        yield f"Not measured, as they drew too few packets: {format_names(plan.unmeasured)}."
    if unresolved := [name for name, verdict in verdicts.items() if verdict == "unresolved"]:
        yield f"Not resolved within --seconds: {format_names(unresolved)}."
    scores = {device["name"]: device["urllc_score"] for device in plan.devices}
    if plan.unmet_devices:
        unmet = format_names(plan.unmet_devices)
        yield f"It does not fit: under {policy}, these miss their reliability: {unmet}."
    elif plan.unmeasured or unresolved:
        yield "No verdict: not every device was measured."
    elif "met" in verdicts.values():
        yield f"It fits: under {policy}, every device that has a reliability meets it."
    elif not plan.losing:
        yield f"It fits: {policy} loses no packet."
    losses = [f"{name} ({(1 - scores[name]) * 100:.3g}%)" for name in plan.losing if verdicts[name] is None]
    if losses:
        yield f"Under {policy}, these have no target and lose most: {format_names(losses)}."


def _describe_proposals(plan: UplinkPlan) -> Parts:
    if offsets := plan.offsets:
        yield (
            f"\nOver {offsets.slots:,} slots, these offsets raise the score from {offsets.score_before:.4f} "
            f"to {offsets.urllc_score:.4f}, with {offsets.policy}:\n"
        )
        yield from iter_table_parts(_format_inputs(offsets.devices))
    if plan.deadlines:
        yield "\nWith these deadlines and the present offsets, a short run meets every target:\n"
        yield from iter_table_parts(_format_inputs(plan.deadlines))
    elif plan.unmet_devices:
        yield "\nDoubling deadlines did not meet every target. Lower the traffic or the error rates."
    if plan.next.startswith("slotwise check"):
        yield "\nPut the new values in your table first."


def _format_inputs(rows: Rows) -> Rows:
    """Format the values as they would be typed, so that they are easy to compare with the file."""
    return [{key: format_value(value) for key, value in row.items()} for row in rows]


def _format_measurement(device: dict[str, Any]) -> dict[str, Any]:
    score, lower, upper = device["urllc_score"], device["lower_bound"], device["upper_bound"]
    decimals = min(max(2 - math.floor(math.log10(upper - lower)), 2), 8)
    return {
        "name": device["name"],
        "packets": f"{device['packets']:,}" + " injected" * device["injected"],
        "urllc_score": "-" if score is None else f"{score:.{decimals}f}",
        "99% interval": f"{lower:.{decimals}f} to {upper:.{decimals}f}",
        "reliability": device["reliability"] and format_value(device["reliability"]),
        "verdict": device["verdict"],
    }

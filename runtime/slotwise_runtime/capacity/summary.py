"""The result of `check` as text and tables."""

from typing import Any

from slotwise_runtime.capacity.downlink import DownlinkPlan
from slotwise_runtime.capacity.formatting import Parts, format_value, iter_table_parts
from slotwise_runtime.capacity.uplink import UplinkPlan
from slotwise_runtime.capacity.uplink_summary import describe_uplink_plan
from slotwise_runtime.errors import format_names
from slotwise_runtime.evaluation.link_limits import TOLERATED_LOSS, describe_limits
from slotwise_runtime.metrics.qos import MAX_LATE_RATIO


def describe(scenario: str, plan: DownlinkPlan | UplinkPlan) -> Parts:
    """Yield the lines and tables of `plan`. The last line is the command to run next."""
    link = "downlink" if isinstance(plan, DownlinkPlan) else "uplink"
    yield f"{scenario}: {link}, {len(plan.devices):,} device" + "s" * (len(plan.devices) > 1)
    yield ", ".join(f"{key} = {format_value(value)}" for key, value in plan.settings.items()) + "\n"
    yield from _describe_downlink_plan(plan) if isinstance(plan, DownlinkPlan) else describe_uplink_plan(plan)
    yield f"\nNext: {plan.next}"


def _describe_downlink_plan(plan: DownlinkPlan) -> Parts:
    yield from iter_table_parts(
        [
            {
                "device": device["name"],
                "mean SNR (dB)": "trace" if device["snr_db"] is None else f"{device['snr_db']:.1f}",
                "offered Mbit/s": "full buffer" if device["full_buffer"] else device["offered_mbps"],
                "Mbit/s if alone": device["alone_mbps"],
                "load": None if device["full_buffer"] else device["load"],
                "served Mbit/s": device["served_mbps"],
            }
            for device in plan.devices
        ]
    )
    if plan.traces:
        yield "\nTraces"
        yield from iter_table_parts(
            [
                {
                    **{key: trace[key] for key in ("device", "file", "unit", "samples")},
                    "length": f"{trace['length_s']:,.6g} s",
                    "range": f"{trace['min']:.4g} to {trace['max']:.4g}",
                    "missing": f"{trace['missing_ratio'] * 100:.3g}%",
                }
                for trace in plan.traces
            ]
        )
    yield from _describe_load(plan)
    if any(device.get("verdict") for device in plan.devices):
        yield from _describe_targets(plan)
    elif not (plan.still_filling or plan.underserved) and plan.offered_mbps:
        yield f"It fits: no device loses more than {TOLERATED_LOSS:.0%} of its packets."
    yield from _describe_losses(plan)


def _describe_load(plan: DownlinkPlan) -> Parts:
    full_buffers = [device for device in plan.devices if device["full_buffer"]]
    if plan.load is None:
        unreachable = format_names([device["name"] for device in plan.devices if device["load"] is None])
        yield (
            f"\nOffered {plan.offered_mbps:.2f} Mbit/s, "
            f"but no slot ever carries a whole packet to {unreachable}."
        )
    elif plan.capacity_mbps is None:
        yield "\nAll traffic is from full buffers." if full_buffers else "\nNo device has any traffic."
    else:
        yield (
            f"\nOffered {plan.offered_mbps:.2f} Mbit/s against a capacity of {plan.capacity_mbps:.2f} Mbit/s "
            f"for a scheduler that ignores the channel: a load of {plan.load:.2f}."
        )
    remark = ", which follows the channel," if plan.best_policy == "max-weight" else ""
    remainder = ""
    if full_buffers and plan.offered_mbps:
        remainder = (
            f", of which {sum(device['served_mbps'] for device in full_buffers):.2f} to the full buffers"
        )
    yield f"{plan.best_policy}{remark} serves {plan.served_mbps:.2f} Mbit/s{remainder}."


def _describe_targets(plan: DownlinkPlan) -> Parts:
    if plan.results:
        yield f"\n{plan.results[0]['policy']} misses a target, so the tuned rules were tried too:\n"
        yield [
            {key: row[key] for key in ("policy", "late_ratio", "best_effort_mbps")}
            | {"unmet_devices": len(row["unmet_devices"])}
            for row in plan.results
        ]
    yield f"\nEach target under {plan.best_policy}, worst first:\n"
    ranked = sorted(
        (device for device in plan.devices if device["verdict"]),
        key=lambda device: (
            device["verdict"] != "missed",
            device["verdict"] == "met",
            -(device["late_ratio"] or 0),
        ),
    )
    yield from iter_table_parts([_format_target(device) for device in ranked])
    yield ""
    if unresolved := [device["name"] for device in ranked if device["verdict"] == "unresolved"]:
        yield f"Not resolved within --seconds: {format_names(unresolved)}."
    if plan.unmet_devices:
        unmet = format_names(plan.unmet_devices)
        yield f"It does not fit: under {plan.best_policy}, these miss their budget or guarantee: {unmet}."
    elif unresolved:
        yield "No verdict: not every device was measured."
    else:
        outcome = "The targets hold" if plan.underserved else "It fits"
        yield f"{outcome}: every guarantee is met, and every budget for {1 - MAX_LATE_RATIO:.0%} of packets."
    if plan.best_effort_mbps is not None:
        yield f"The devices with no target get {plan.best_effort_mbps:.2f} Mbit/s (best_effort_mbps)."


def _format_target(device: dict[str, Any]) -> dict[str, Any]:
    interval, guaranteed_mbps = device["late_interval"], device["guaranteed_mbps"]
    return {
        "device": device["name"],
        "budget ms": device["delay_budget_ms"] and format_value(device["delay_budget_ms"]),
        "p99 ms": device["delay_ms_p99"] and format_value(device["delay_ms_p99"]),
        "late (99% interval)": interval and f"{interval[0]:.2%} to {interval[1]:.2%}",
        "Mbit/s": guaranteed_mbps and f"{device['throughput_mbps']:.3g} of {guaranteed_mbps:g}",
        "verdict": device["verdict"],
    }


def _describe_losses(plan: DownlinkPlan) -> Parts:
    if plan.still_filling:
        yield "Buffers were still filling when the run ended, so more devices may fall short in time."
    by_name = {device["name"]: device for device in plan.devices}
    served = [
        f"{name} ({by_name[name]['served_mbps'] / by_name[name]['offered_mbps']:.0%})"
        for name in plan.underserved
    ]
    if served:
        yield f"It cannot serve these in full (share served): {format_names(served)}."
    limits_by_device = {
        name: by_name[name]["limited_by"] for name in (*plan.underserved, *plan.unmet_devices)
    }
    yield from describe_limits(
        limits_by_device, plan.settings["packet_bits"], plan.settings["buffer_packets"]
    )

"""A cell's offered load against what its channels carry, and against its devices' targets."""

import shlex
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from slotwise_runtime.capacity.qos import PREFERENCE, assess_targets
from slotwise_runtime.evaluation.link_limits import TOLERATED_LOSS, LinkLimits
from slotwise_runtime.evaluation.runner import to_finite_or_none
from slotwise_runtime.metrics import downlink as metrics
from slotwise_runtime.policies.base import Policy
from slotwise_runtime.policies.registry import create_policy
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.flows import resolve_flows
from slotwise_runtime.scenario.link_budget import compute_mean_snr_db
from slotwise_runtime.scenario.schema import NR_KEYS, DownlinkScenario, Trace
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs

_DEVICE_EPISODES = 2048


@dataclass(frozen=True)
class DownlinkPlan:
    """`load` is the share of all slots that the traffic needs from a scheduler that ignores the channel.

    `capacity_mbps` is the traffic, in the same mix, at which that load is 1. `served_mbps` is what
    `best_policy` delivers. A load is `None` where traffic meets a channel that never carries a packet.
    A device's `limited_by` lists the causes of its loss.
    `still_filling` says that the buffers had not settled, so `underserved` may be incomplete.
    Where devices have budgets or guarantees, each has a `verdict`, and `unmet_devices` miss theirs.
    """

    settings: dict[str, Any]
    devices: list[dict[str, Any]]
    traces: list[dict[str, Any]]
    offered_mbps: float
    capacity_mbps: float | None
    load: float | None
    served_mbps: float
    underserved: list[str]
    still_filling: bool
    best_policy: str
    best_effort_mbps: float | None
    late_ratio: float | None
    unmet_devices: list[str]
    results: list[dict[str, Any]]
    next: str


def check(
    scenario: DownlinkScenario, seed: int = 0, policy_name: str | None = None, timeout_s: float = 30.0
) -> DownlinkPlan:
    """Estimate the load of `scenario`, and find the devices that a policy cannot serve.

    `timeout_s` limits the time to resolve the verdicts.
    """
    flows, assessment = resolve_flows(scenario), None
    has_full_buffer = any(flow.is_full_buffer for flow in flows)
    if all(flow.is_best_effort for flow in flows):
        # Under max-weight, a full buffer would take the slots of all other devices.
        policy = create_policy(
            policy_name or ("pf-backlogged" if has_full_buffer else "max-weight"), scenario
        )
    else:
        assessment = assess_targets(scenario, policy_name, seed, timeout_s)
        policy = assessment.policy
    link = _estimate_limits(scenario, Seed(seed))
    offered, alone, loads = link.offered_mbps, link.alone_mbps, link.loads
    # Among many devices each has few packets a slot, and its buffer takes longer to settle.
    slots = max(1500, 3 * len(scenario.devices))
    counts = _simulate_steady_state(scenario, policy, Seed(seed), slots)
    mean_counts = metrics.Counts(*(count.mean(0) for count in counts))
    served_mbps = metrics.compute_device_metrics(scenario, mean_counts, slots)["throughput_mbps"]
    underserved = [
        index
        for index, flow in enumerate(flows)
        if offered[index]
        and not flow.budget_slots
        and (loads[index] > 1 + TOLERATED_LOSS or _is_underserved(counts, index))
    ]
    underserved.sort(key=lambda index: served_mbps[index] / offered[index])
    # Without an overload or a full buffer to compete with, only bursts or outages overflow a buffer.
    other_limits = [] if has_full_buffer else ["buffer_packets"]
    devices = [
        {
            "name": device.name,
            "snr_db": None if device.trace else compute_mean_snr_db(device, scenario.radio),
            "offered_mbps": float(offered[index]),
            "alone_mbps": float(alone[index]),
            "load": to_finite_or_none(loads[index]),
            "served_mbps": to_finite_or_none(served_mbps[index]),
            "full_buffer": flows[index].is_full_buffer,
            "limited_by": (link.find_limits(index) or other_limits) if index in underserved else [],
            **(assessment.devices[index] if assessment else {}),
        }
        for index, device in enumerate(scenario.devices)
    ]
    for device, flow in zip(devices, flows, strict=True):
        demand_mbps = flow.guaranteed_mbps if flow.is_full_buffer else flow.offered_mbps
        if device.get("verdict") == "missed" and demand_mbps > device["alone_mbps"]:
            device["limited_by"] = device["limited_by"] or ["channel"]
    next_policy = shlex.quote(policy_name or "moq")
    cell_metrics = assessment.metrics if assessment else {}
    backlog_growth = (mean_counts.arrived - mean_counts.served - mean_counts.dropped)[offered > 0].sum()
    is_nr = scenario.radio.model == "nr"
    return DownlinkPlan(
        settings={
            "slot_ms": scenario.slot_ms,
            "episode_slots": scenario.episode_slots,
            **{key: value for key, value in asdict(scenario.radio).items() if is_nr or key not in NR_KEYS},
            "packet_bits": scenario.packet_bits,
            "buffer_packets": scenario.buffer_packets,
        },
        devices=devices,
        traces=[_summarize_trace(device.name, device.trace) for device in scenario.devices if device.trace],
        offered_mbps=float(offered.sum()),
        capacity_mbps=float(offered.sum() / loads.sum()) if offered.any() else None,
        load=to_finite_or_none(loads.sum()),
        served_mbps=to_finite_or_none(
            metrics.compute_metrics(scenario, mean_counts, slots)["throughput_mbps"]
        ),
        underserved=[scenario.devices[index].name for index in underserved],
        still_filling=bool(loads.sum() > 1 and backlog_growth > TOLERATED_LOSS * mean_counts.arrived.sum()),
        best_policy=policy.name,
        best_effort_mbps=cell_metrics.get("best_effort_mbps"),
        late_ratio=cell_metrics.get("late_ratio"),
        unmet_devices=[device["name"] for device in devices if device.get("verdict") == "missed"],
        results=assessment.results if assessment else [],
        next=f"slotwise evaluate {shlex.quote(scenario.name)} --policy {next_policy} --report report.html",
    )


def estimate_load(scenario: DownlinkScenario) -> float:
    """Return the sum over devices of offered rate / mean rate when served."""
    return float(_estimate_limits(scenario, Seed(0)).loads.sum())


def _estimate_limits(scenario: DownlinkScenario, seed: Seed) -> LinkLimits:
    return LinkLimits(scenario, seed, min(8 * _DEVICE_EPISODES // len(scenario.devices), 1024))


def _simulate_steady_state(
    scenario: DownlinkScenario, policy: Policy, seed: Seed, slots: int
) -> metrics.Counts:
    """Return the policy's counts, shape (E, K), over `slots` slots after as many of warm-up.

    The warm-up starts from empty buffers: a deep `initial_buffer` would outlast it, and is no steady state.
    """
    episodes = min(max(_DEVICE_EPISODES // scenario.channel_count, 1), 256)
    simulator = DownlinkSimulator(SampledInputs(replace(scenario, initial_buffer="empty"), seed, episodes))
    scheduler = policy.create_scheduler(scenario, seed)
    for slot in range(2 * slots):
        if slot == slots:
            simulator.totals[:] = 0
        simulator.step(scheduler(simulator.queues, PREFERENCE))
    return metrics.Counts(*simulator.totals)


def _is_underserved(counts: metrics.Counts, device: int) -> bool:
    """Return whether `device` drops packets or, if its buffer is too deep for that, its backlog grows."""
    served, dropped, arrived = (count[:, device] for count in counts)
    tolerated = TOLERATED_LOSS * arrived.mean()
    unserved = arrived - served
    # Up to two packets await a grant, and random variation moves a backlog by sqrt(arrivals).
    noise = 2 + 3 * np.sqrt(arrived.mean() / len(arrived))
    return bool(dropped.mean() > tolerated or unserved.mean() - noise > tolerated)


def _summarize_trace(device: str, trace: Trace) -> dict[str, Any]:
    samples = np.frombuffer(trace.samples, "<f4")
    return {
        "device": device,
        "file": trace.file,
        "unit": trace.unit,
        "samples": len(samples),
        "length_s": len(samples) * trace.sample_ms / 1e3,
        "min": float(samples.min()),
        "mean": float(samples.mean(dtype=float)),
        "max": float(samples.max()),
        "missing_ratio": trace.missing_ratio,
    }

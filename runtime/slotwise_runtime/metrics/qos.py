"""The downlink's QoS metrics: late packets, best-effort capacity, and the devices that miss their target."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from slotwise_runtime.arrays import Bools, Floats
from slotwise_runtime.metrics.downlink import Counts, compute_device_metrics, compute_metrics
from slotwise_runtime.scenario.flows import Flow
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.traffic.queues import ARRIVED, DELIVERED_PACKETS, LOST_PACKETS, SERVED

MAX_LATE_RATIO = 0.01
"""A device with a higher `late_ratio` is unmet."""
MIN_SERVED_RATIO = 0.98
"""A device below its guarantee is met all the same if it received this share of what arrived for it."""


def compute_all_metrics(
    scenario: DownlinkScenario,
    flows: Sequence[Flow],
    counters: Floats,
    slots: int,
    is_present: Bools | Sequence[bool] | bool = True,
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Return the cell's metrics, (...,), and the devices', (..., K), from the simulator's `counters`.

    A packet is late if it expires, or is lost to a full buffer or to HARQ. One that is still queued does not
    count. `best_effort_mbps` covers the devices that are present. NaN stands for undefined.
    """
    counts = Counts(*counters[:3])
    cell, devices = compute_metrics(scenario, counts, slots), compute_device_metrics(scenario, counts, slots)
    has_budget = np.array([flow.budget_slots > 0 for flow in flows], bool)
    is_best_effort = np.array([flow.is_best_effort for flow in flows], bool) & np.asarray(is_present, bool)
    lost, best_effort_mbps = counters[LOST_PACKETS], devices["throughput_mbps"][..., is_best_effort]
    with np.errstate(invalid="ignore", divide="ignore"):
        late_ratio = np.where(has_budget, lost / (lost + counters[DELIVERED_PACKETS]), np.nan)
        cell["late_ratio"] = np.nansum(late_ratio, -1) / np.isfinite(late_ratio).sum(-1)
        device_count = is_best_effort.sum()
        cell["best_effort_mbps"] = device_count * np.exp(np.log(best_effort_mbps).sum(-1) / device_count)
    return cell, devices | {"late_ratio": late_ratio}


def compute_shortfalls(flows: Sequence[Flow], throughput_mbps: Floats, counters: Floats) -> Floats:
    """Return the share of its guarantee that each device lacks, shape (..., K). It is 0 where met."""
    guaranteed_mbps = np.array([flow.guaranteed_mbps for flow in flows])
    has_demand = np.array([flow.is_full_buffer for flow in flows], bool)
    has_demand = has_demand | (counters[SERVED] < MIN_SERVED_RATIO * counters[ARRIVED])
    with np.errstate(invalid="ignore", divide="ignore"):
        shortfalls: Floats = np.fmax(1 - throughput_mbps / guaranteed_mbps, 0) * has_demand
    return shortfalls


def list_unmet_devices(
    names: Sequence[str], flows: Sequence[Flow], devices: dict[str, Floats], counters: Floats
) -> list[str]:
    """Return the `names` that miss their guarantee or their budget. The metrics `devices` have shape (K,)."""
    if all(flow.is_best_effort for flow in flows):
        return []
    shortfalls = compute_shortfalls(flows, devices["throughput_mbps"], counters)
    return list(compress(names, (shortfalls > 1e-6) | (devices["late_ratio"] > MAX_LATE_RATIO)))

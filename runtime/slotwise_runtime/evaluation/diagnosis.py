"""Warnings about an evaluation whose metrics alone would mislead."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from slotwise_runtime.errors import format_names
from slotwise_runtime.evaluation.link_limits import TOLERATED_LOSS, LinkLimits, describe_limits
from slotwise_runtime.evaluation.runner import Result
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DownlinkScenario, Scenario

_LIMIT_EPISODES = 8
_MAX_QUEUED_RATIO = 0.15


def diagnose_results(scenario: Scenario, results: Sequence[Result]) -> list[str]:
    """Return the warnings that belong with `results`."""
    if isinstance(scenario, DownlinkScenario):
        return [*_diagnose_downlink(scenario, results)]
    if names := find_unmeasured_devices(results):
        return [
            f"The score does not cover {format_names(names)}: no packet of theirs was delivered or expired. "
            "Evaluate more slots or episodes."
        ]
    return []


def find_unmeasured_devices(results: Sequence[Result]) -> list[str]:
    """Return the uplink devices that have no `urllc_score` in at least one of `results`."""
    return [
        name
        for name in results[0].devices
        if any(result.devices[name].get("urllc_score", 0) is None for result in results)
    ]


def _diagnose_downlink(scenario: DownlinkScenario, results: Sequence[Result]) -> Iterator[str]:
    if idle := [result.policy for result in results if not result.figures["throughput_mbps"]]:
        policies = format_names([*dict.fromkeys(idle)])
        yield f"{policies} served no packet, so the fairness of 1 means nothing."
    link = LinkLimits(scenario, Seed(0), _LIMIT_EPISODES)
    for result in results:
        devices = [*compress(result.devices.values(), link.offered_mbps)]
        drop_ratios = np.array([device["drop_ratio"] or 0 for device in result.devices.values()])
        admitted_mbps = link.offered_mbps @ (1 - drop_ratios)
        served_mbps = sum(device["throughput_mbps"] for device in devices)
        margin_mbps = result.figures["throughput_mbps_ci95"] or math.inf
        if served_mbps and served_mbps + margin_mbps < (1 - _MAX_QUEUED_RATIO) * admitted_mbps:
            queued_ratio = 1 - served_mbps / admitted_mbps
            yield (
                f"Under {result.policy}, {queued_ratio:.0%} of the admitted packets were still in buffers at "
                "the end, so the drop ratio is too low. Evaluate more slots."
            )
            break
    limits_by_device = {}
    for index, device in enumerate(scenario.devices):
        # A deep buffer hides an overload from the drop ratio.
        is_underserved = any(
            (metrics["drop_ratio"] or 0) > TOLERATED_LOSS
            or (metrics["throughput_mbps"] or 0) < link.offered_mbps[index] / 2
            for metrics in (result.devices[device.name] for result in results)
        )
        # An overloaded channel is the usual subject of an evaluation. Only one that carries nothing is named.
        limits = link.find_limits(index) if is_underserved else []
        if limits != ["channel"] or not link.alone_mbps[index]:
            limits_by_device[device.name] = limits
    yield from describe_limits(limits_by_device, scenario.packet_bits, scenario.buffer_packets)

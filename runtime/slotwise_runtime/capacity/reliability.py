"""Each uplink device's delivery ratio under one policy, with confidence bounds and a verdict."""

import itertools
import time
from typing import NamedTuple

from slotwise_runtime.arrays import Ints
from slotwise_runtime.capacity.delivery import DeliveryEstimator, Verdict, compare_bounds
from slotwise_runtime.capacity.injection import create_injected_stream, is_rare
from slotwise_runtime.evaluation.runner import create_sender
from slotwise_runtime.policies.base import Policy
from slotwise_runtime.policies.uplink.rollout import simulate
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import UplinkDeviceConfig, UplinkScenario
from slotwise_runtime.sim.uplink import UplinkSimulator
from slotwise_runtime.traffic.arrivals import ArrivalStream, create_arrival_stream

MIN_PACKETS = 100
"""Fewer packets with no loss do not show that a device is served."""
_FIRST_ROUND_DEVICE_SLOTS = 500_000
_BATCH_DEVICE_SLOTS = 8_000_000
_BATCH_SIZE = 8192


class Measurement(NamedTuple):
    """`verdict` is `None` for a device with no `reliability`, and `urllc_score` for one with no packet."""

    urllc_score: float | None
    lower_bound: float
    upper_bound: float
    packets: int
    injected: bool
    verdict: Verdict | None


class _LossEstimator(DeliveryEstimator):
    def __init__(self, device: UplinkDeviceConfig) -> None:
        super().__init__()
        self.device = device

    def compute_measurement(self) -> Measurement:
        (score, lower, upper), target = self.compute_bounds(), self.device.reliability
        verdict: Verdict | None = None
        if target is not None:
            verdict = compare_bounds(lower, upper, target) if self.device.packets_per_slot else "met"
        return Measurement(score, lower, upper, self.packet_count, is_rare(self.device), verdict)

    @property
    def needs_packets(self) -> bool:
        if self.device.reliability is not None:
            return self.compute_measurement().verdict == "unresolved"
        return self.device.packets_per_slot > 0 and self.packet_count < MIN_PACKETS


def measure_devices(
    scenario: UplinkScenario,
    policy: Policy,
    slot_count: int,
    seed: Seed,
    timeout_s: float,
    *,
    is_quick: bool = False,
) -> dict[str, Measurement]:
    """Simulate rounds of doubling size until every device is resolved, or for one round if `is_quick`.

    The frequent devices share one run. Each rare device has its own, in which only its packets are injected.
    No batch starts after `timeout_s`, except the first.
    """
    estimators = [_LossEstimator(device) for device in scenario.devices]
    rare = [index for index, device in enumerate(scenario.devices) if is_rare(device)]
    frequent = sorted({*range(len(estimators))} - {*rare})
    runs = [(None, frequent), *((index, [index]) for index in rare)]
    device_slots = slot_count * len(estimators)
    max_batch = max(min(_BATCH_DEVICE_SLOTS // device_slots, _BATCH_SIZE // len(estimators)), 1)
    deadline, batch_numbers = time.monotonic() + timeout_s, itertools.count()
    for round_number in range(1) if is_quick else itertools.count():
        runs = [run for run in runs if any(estimators[index].needs_packets for index in run[1])]
        episode_count = max(_FIRST_ROUND_DEVICE_SLOTS // device_slots, 2) << round_number
        for first, (injected, indices) in itertools.product(range(0, episode_count, max_batch), runs):
            if (batch := next(batch_numbers)) and time.monotonic() > deadline:
                runs = []
                break
            batch_seed = seed._replace(batch=batch)
            size = min(max_batch, episode_count - first)
            delivered, expired = _simulate_batch(scenario, policy, injected, slot_count, batch_seed, size)
            for index in indices:
                estimators[index].add(delivered[:, index], expired[:, index])
        if not runs:
            break
    return {each.device.name: each.compute_measurement() for each in estimators}


def _simulate_batch(
    scenario: UplinkScenario,
    policy: Policy,
    injected: int | None,
    slot_count: int,
    seed: Seed,
    episode_count: int,
) -> tuple[Ints, Ints]:
    """Return the delivered and expired packets, (E, N). The policy does not know of the injection."""

    def create_stream(device: UplinkDeviceConfig, seed: Seed, episode_count: int) -> ArrivalStream:
        is_injected = injected is not None and device is scenario.devices[injected]
        return (create_injected_stream if is_injected else create_arrival_stream)(device, seed, episode_count)

    simulator = UplinkSimulator(scenario.devices, seed, episode_count, create_stream=create_stream)
    counts = simulate(create_sender(policy, scenario, seed, episode_count), slot_count, simulator)
    return counts.delivered, counts.expired

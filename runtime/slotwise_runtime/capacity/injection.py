"""Extra packets for a device whose own are too rare to measure."""

import numpy as np
from msgspec.structs import replace

from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import UplinkDeviceConfig
from slotwise_runtime.traffic.arrivals import Arrivals, ArrivalStream, PeriodicArrivals, create_arrival_stream

_MIN_GAP_SLOTS = 100
_GAP_DEADLINES = 8
_MIN_GAIN = 4


def compute_gap_slots(device: UplinkDeviceConfig) -> int:
    """Return the mean gap between injected packets, at which they do not affect one another."""
    return max(_MIN_GAP_SLOTS, _GAP_DEADLINES * device.deadline_slots, device.period_slots)


def is_rare(device: UplinkDeviceConfig) -> bool:
    """Return whether the device has traffic, and injection would give it several times as much."""
    return 0 < device.packets_per_slot * compute_gap_slots(device) * _MIN_GAIN <= 1


class _InjectedEvents:
    """The device's own events, and one more in each gap.

    A higher Poisson rate would make its packets queue behind one another more often than they really do.
    """

    def __init__(self, device: UplinkDeviceConfig, seed: Seed, episode_count: int) -> None:
        gap_slots = compute_gap_slots(device)
        extra = replace(device, events_per_slot=0.0, period_slots=gap_slots, jitter_slots=gap_slots // 2 - 1)
        self._streams = (
            create_arrival_stream(device, seed, episode_count),
            PeriodicArrivals(extra, seed, episode_count),
        )

    def read_arrivals(self, first_slot: int, end_slot: int) -> Arrivals:
        parts = [stream.read_arrivals(first_slot, end_slot) for stream in self._streams]
        episode, slot, packet = map(np.concatenate, zip(*parts, strict=True))
        order = slot.argsort(kind="stable")
        return Arrivals(episode[order], slot[order], packet[order])


def create_injected_stream(device: UplinkDeviceConfig, seed: Seed, episode_count: int) -> ArrivalStream:
    """Return the arrivals of a rare `device`, with about one more packet in each gap."""
    if device.events_per_slot:
        return _InjectedEvents(device, seed, episode_count)
    probability = device.period_slots / compute_gap_slots(device)
    return PeriodicArrivals(replace(device, probability=probability), seed, episode_count)

"""Simulate many weight vectors on the same episodes."""

import numpy as np
from msgspec.structs import replace

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.beliefnet import BeliefNetSender
from slotwise_runtime.policies.uplink.beliefnet_network import WEIGHT_COUNT
from slotwise_runtime.rng import BLOCK_SLOTS, Seed, create_rng
from slotwise_runtime.scenario.schema import DeviceTable, UplinkDeviceConfig
from slotwise_runtime.sim.uplink import DELIVERED, EXPIRED, UplinkSimulator

EPISODE_SLOTS = BLOCK_SLOTS - 1
"""The longest run that needs only the simulator's first block of traffic, which it keeps across resets."""


class EpisodeBatch:
    """Episodes of `table`, in which a device has at least `injected_rate` packets per slot.

    If the first windows of some device end after `EPISODE_SLOTS`, the episodes start at a random slot.
    """

    def __init__(self, table: DeviceTable, seed: Seed, episode_count: int, injected_rate: float) -> None:
        self.table = table
        span = max(device.offset_slots + device.period_slots + device.deadline_slots for device in table)
        self._first_slot = int(create_rng(seed, "", "start").integers(span)) if span > EPISODE_SLOTS else 0
        injected = tuple(raise_arrival_rate(device, injected_rate) for device in table)
        self._simulator = UplinkSimulator(injected, seed, episode_count, self._first_slot)
        seat = Seat(table, range(len(table)), seed, episode_count)
        self._sender = BeliefNetSender(seat, np.zeros(WEIGHT_COUNT, np.float32))

    def simulate(self, weights: Floats) -> Ints:
        """Return each device's expired packets, and those expired or delivered, shape (2, N)."""
        self._simulator.reset(self._first_slot)
        self._sender.weights = weights
        self._sender.start(self._first_slot)
        self._sender.run_until(self._simulator, self._first_slot + EPISODE_SLOTS)
        totals = self._simulator.totals.sum(1)
        return np.array([totals[EXPIRED], totals[EXPIRED] + totals[DELIVERED]])


def raise_arrival_rate(device: UplinkDeviceConfig, packets_per_slot: float) -> UplinkDeviceConfig:
    """Return `device` with at least `packets_per_slot`, but with at most one packet per period."""
    if device.packets_per_slot >= packets_per_slot:
        return device
    if device.events_per_slot:
        return replace(device, events_per_slot=packets_per_slot)
    return replace(device, probability=min(packets_per_slot * device.period_slots, 1.0))

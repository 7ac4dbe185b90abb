"""The uplink baselines, given their parameters. `tuning` computes those."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.policies.uplink.belief import BeliefSender
from slotwise_runtime.rng import BLOCK_SLOTS, UniformStream
from slotwise_runtime.sim.uplink import (
    EXPIRY,
    HOLDING,
    SENT,
    SLOT_KERNEL_PARAMETERS,
    SimulatorArrays,
    UplinkSimulator,
    step_slot,
)

NO_OWNER = -1


class GrantFreeSender(Sender):
    """A device with a packet transmits with `probability`, which is the same for all devices."""

    uses_feedback = False

    def __init__(self, seat: Seat, probability: float) -> None:
        super().__init__(seat)
        self.probability = probability
        self._streams = [
            UniformStream(seat.seed, seat.table[index].name, "access", seat.episodes)
            for index in seat.devices
        ]
        self._draw_block(0)

    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        sends: Bools = self._read_uniforms(self.slot, 1)[0] < self.probability
        return sends

    def decide_packet(self, slots_left: int) -> bool:
        return self.get_next_transmit_slot(self.slot, 1) == self.slot

    def get_next_transmit_slot(self, slot: int, slots_left: int) -> int:
        end_slot = slot + min(slots_left, self.max_sleep_slots)
        if not self._first_slot <= slot <= end_slot <= self._first_slot + BLOCK_SLOTS:
            # Starting at the current slot keeps the block valid for the next decision.
            self._draw_block(self.slot if 0 <= slot - self.slot <= BLOCK_SLOTS - end_slot + slot else slot)
        while slot < end_slot and self._uniforms.item(slot - self._first_slot) >= self.probability:
            slot += 1
        return slot

    def _run_slots(self, simulator: UplinkSimulator, slot_count: int) -> None:
        self.hear(simulator.run_schedule(self._read_uniforms(self.slot, slot_count) < self.probability))

    def _read_uniforms(self, slot: int, slot_count: int) -> Floats:
        """Return the draws of `slot_count` slots from `slot`, shape (T, E, n)."""
        if not 0 <= slot - self._first_slot <= BLOCK_SLOTS - slot_count:
            self._draw_block(slot)
        return self._uniforms[slot - self._first_slot :][:slot_count]

    def _draw_block(self, first_slot: int) -> None:
        self._first_slot = first_slot
        by_device = np.array([stream.read_rows(first_slot, BLOCK_SLOTS) for stream in self._streams])
        self._uniforms: Floats = by_device.transpose(1, 2, 0)


class SlotTableSender(Sender):
    """Slot t belongs to the device with index `owners[t % len(owners)]`, or to none if that is `NO_OWNER`."""

    uses_feedback = False

    def __init__(self, seat: Seat, owners: Sequence[float]) -> None:
        super().__init__(seat)
        self._frame_slots = len(owners)
        self._owners = np.array(owners, int)[:, None, None]
        self._devices = np.array(seat.devices)
        # The first device's slots in a frame and its first slot of the next, so that a search never wraps.
        owned = np.flatnonzero(self._owners == seat.devices[0]).tolist()
        self._owned_slots: list[int] = owned + [slot + len(owners) for slot in owned[:1]]

    def get_allowed(self) -> Bools:
        """Return which of the seat's devices may transmit in `self.slot`, shape (1, n)."""
        allowed: Bools = self._owners[self.slot % self._frame_slots] == self._devices
        return allowed

    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        return self.get_allowed()

    def decide_packet(self, slots_left: int) -> bool:
        return self.get_next_transmit_slot(self.slot, 1) == self.slot

    def get_next_transmit_slot(self, slot: int, slots_left: int) -> int:
        if not (owned := self._owned_slots):
            return slot + slots_left
        phase = slot % self._frame_slots
        return slot - phase + owned[bisect_left(owned, phase)]

    def _run_slots(self, simulator: UplinkSimulator, slot_count: int) -> None:
        phases = np.arange(self.slot, self.slot + slot_count) % self._frame_slots
        self.hear(simulator.run_schedule(self._owners[phases] == self._devices))


class EarliestDeadlineSender(Sender):
    """The packet with the fewest slots left is sent. It reads every buffer, so it is an offline bound."""

    uses_feedback = False

    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        sends = np.empty(holding.shape, bool)
        deadlines = np.array(np.broadcast_to(slots_left, holding.shape), np.int64, order="C")
        _select_earliest(np.array(holding, bool, order="C"), deadlines, sends)
        return sends

    def _run_slots(self, simulator: UplinkSimulator, slot_count: int) -> None:
        self.hear(simulator.run_kernel(_run_earliest_deadline, slot_count))


@kernel("void(b1[:, ::1], i8[:, ::1], b1[:, ::1])")
def _select_earliest(holding: Bools, deadlines: Ints, sends: Bools) -> None:
    """Mark in `sends` each episode's first holding device with the lowest of `deadlines`, (E, N)."""
    for episode in range(len(holding)):
        earliest, fewest = 0, 2**62
        for device in range(holding.shape[1]):
            sends[episode, device] = False
            remaining = deadlines[episode, device] if holding[episode, device] else 2**62
            if remaining < fewest:
                earliest, fewest = device, remaining
        sends[episode, earliest] = True


@kernel(f"i8({SLOT_KERNEL_PARAMETERS})")
def _run_earliest_deadline(arrays: SimulatorArrays, offset: int, feedback: Ints) -> int:
    flags, counters = arrays[0], arrays[1]
    for row in range(len(feedback)):
        _select_earliest(flags[HOLDING], counters[EXPIRY], flags[SENT])
        step_slot(arrays, offset + row, feedback[row:])
    return len(feedback)


BASELINES: dict[str, Callable[[Seat, Sequence[float]], Sender]] = {
    "grant-free": lambda seat, parameters: GrantFreeSender(seat, parameters[0]),
    "round-robin": SlotTableSender,
    "tdma": SlotTableSender,
    "belief": lambda seat, parameters: BeliefSender(seat, parameters[0]),
    "edf": lambda seat, _: EarliestDeadlineSender(seat),
}

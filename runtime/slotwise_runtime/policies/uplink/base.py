"""The interface of an uplink policy."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slotwise_protocol.limits import MAX_SLEEP_SLOTS
from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.rng import BLOCK_SLOTS, BlockCache, Seed, UniformStream
from slotwise_runtime.scenario.schema import DeviceTable, UplinkScenario, has_fixed_windows
from slotwise_runtime.sim.uplink import UplinkSimulator


class Seat(NamedTuple):
    """The devices that a policy instance controls.

    `devices` indexes `table`: every device in offline simulation, and exactly one in a device process.
    `feedback_loss` is the probability that a device hears `UNKNOWN` in place of a slot's feedback.
    """

    table: DeviceTable
    devices: Sequence[int]
    seed: Seed
    episodes: int = 1
    feedback_loss: float = 0.0


def create_seat(scenario: UplinkScenario, devices: Sequence[int], seed: Seed, episode_count: int = 1) -> Seat:
    """Return the seat of the device indices `devices` in `scenario`."""
    return Seat(scenario.devices, devices, seed, episode_count, scenario.feedback_loss)


class Sender:
    """The policy of the n devices of a seat. Each decides from its own buffer and the public feedback alone.

    The feedback of every slot from `start` on is passed to `hear` exactly once, in order. `decide` may be
    omitted for a slot in which no device of the seat can transmit, which is how an agent sleeps. Later
    decisions must not depend on whether it was omitted.
    """

    max_sleep_slots = MAX_SLEEP_SLOTS
    """The most slots of feedback that `hear` can process within one slot."""
    uses_feedback = True
    """If false, feedback loss cannot change a decision, and one instance still controls the whole table."""

    def __init__(self, seat: Seat) -> None:
        self.seat = seat
        self.slot = 0

    def start(self, slot: int) -> None:
        """Discard all history and continue from `slot`. A new sender starts at slot 0."""
        self.slot = slot

    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        """Return which devices transmit in `self.slot`, in a shape that broadcasts to (E, n).

        `holding`, (E, n), marks the devices with a packet; the result is ignored elsewhere. `slots_left`
        counts the slots until each deadline, this one included. Its shape is (n,), unless a device of the
        table has events, jitter or a queue: then it is (E, n), for the oldest packet, and 0 without one.
        """
        raise NotImplementedError

    def decide_packet(self, slots_left: int) -> bool:
        """Return `decide` for a seat of one device and one episode that holds a packet. Agents call this."""
        holding = np.ones((1, 1), bool)
        return bool(self.decide(holding, np.array(slots_left, ndmin=self._slots_left_ndim)).item())

    @cached_property
    def _slots_left_ndim(self) -> int:
        return 1 if has_fixed_windows(self.seat.table) else 2

    def draw_uniforms(self) -> Floats:
        """Return each device's random number in [0, 1) for `self.slot`, shape (E, n).

        It depends only on the seed, the device's name and the slot, so an agent draws what `evaluate` does.
        """
        return self._policy_draws[self.slot].copy()

    @cached_property
    def _policy_draws(self) -> BlockCache[Floats]:
        table, devices, seed, episode_count, _ = self.seat
        streams = [UniformStream(seed, table[index].name, "policy", episode_count) for index in devices]
        return BlockCache(lambda slot: np.stack([each.read_rows(slot, BLOCK_SLOTS) for each in streams], -1))

    def get_next_transmit_slot(self, slot: int, slots_left: int) -> int:
        """Return the first slot from `slot` on in which the seat's one device can transmit, for any feedback.

        `slots_left` is the packet's in `slot`. A result of `slot + slots_left` or more means never.
        """
        return slot

    def hear(self, feedback: Ints) -> None:
        """Process the feedback (+1, 0, -1 or `UNKNOWN`) of T slots, (T, E), and advance `self.slot` by T."""
        self.slot += len(feedback)

    def _run_slots(self, simulator: UplinkSimulator, slot_count: int) -> None:
        """Step `simulator` for `slot_count` slots of one traffic block. Overrides only make this faster."""
        holding = simulator.holding
        for _ in range(slot_count):
            self.hear(simulator.step(self.decide(holding, simulator.slots_left)))

    def run_until(self, simulator: UplinkSimulator, end_slot: int) -> None:
        """Control all devices of `simulator`, which must be at `self.slot`, until it reaches `end_slot`."""
        while simulator.slot < end_slot:
            self._run_slots(simulator, min(end_slot - simulator.slot, simulator.remaining_block_slots))

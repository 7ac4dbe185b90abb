"""Exploration phases (EPs): their order, and the interface of a device that trains online."""

from typing import NamedTuple

import numpy as np

from slotwise_runtime.arrays import Bools, Ints
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.policies.uplink.seqdqn import LearnedSender
from slotwise_runtime.scenario.schema import DeviceTable

ONLINE_ROUNDS = 3
ONLINE_CYCLES = 1
"""J and K in online training, where an EP costs thousands of real slots."""


class Phase(NamedTuple):
    """One EP: the index of the device that trains, the round, and the cycle of its cluster, all from 0."""

    device: int
    round: int
    cycle: int


def list_phases(table: DeviceTable, rounds: int, cycles: int) -> list[Phase]:
    """Return the EPs in the order of the SeqDQN paper's Algorithm 1.

    Devices with one deadline form a cluster. A round takes the clusters from the shortest deadline to the
    longest, and goes `cycles` times through the devices of each.
    """
    deadlines = sorted({device.deadline_slots for device in table})
    clusters = [[row for row, device in enumerate(table) if device.deadline_slots == d] for d in deadlines]
    return [
        Phase(device, round_, cycle)
        for round_ in range(rounds)
        for cluster in clusters
        for cycle in range(cycles)
        for device in cluster
    ]


class Learner(Sender):
    """A device that trains online. Outside its EPs it follows its best policy greedily."""

    result: float | None = None
    """None while an EP runs. Then, once the weights are saved, the kept policy's mean reward per slot."""

    def begin_phase(self, round: int) -> None:
        """Begin an EP at `self.slot`. The round, from 0, sets the learning rate."""
        raise NotImplementedError


class SilentSender(Sender):
    """A device that has not been trained yet."""

    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        return np.zeros(holding.shape, bool)

    def decide_packet(self, slots_left: int) -> bool:
        return False


def create_initial_sender(seat: Seat, model: Model | None) -> Sender:
    """Return a device's policy before its first EP: its network in `model`, for any table, or silence."""
    return SilentSender(seat) if model is None else LearnedSender(seat, model)

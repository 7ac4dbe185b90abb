"""SeqDQN's teacher: a rule that decides from public information alone."""

import math

import msgspec
import numpy as np

from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.baselines import SlotTableSender
from slotwise_runtime.policies.uplink.belief import BeliefSender, get_weights_shape
from slotwise_runtime.policies.uplink.beliefnet import BeliefNetSender
from slotwise_runtime.policies.uplink.beliefnet_features import OFFSET_SLOTS
from slotwise_runtime.policies.uplink.beliefnet_network import OUTPUTS, WEIGHT_COUNT, BeliefNetLayout
from slotwise_runtime.scenario.schema import DeviceTable

TeacherSender = SlotTableSender | BeliefSender | BeliefNetSender


def get_offsets_shape(table: DeviceTable) -> tuple[int, int, int]:
    """Return (N, slots left, outputs): the shape of the offsets that follow `beliefnet`'s weights."""
    return len(table), OFFSET_SLOTS, len(OUTPUTS)


class Teacher(msgspec.Struct, frozen=True):
    """A rule for `table`: a slot table if it has `owners`, or else `beliefnet` with `weights` and offsets.

    Without either, it is a teacher of release 0.1.0: `BeliefSender` with `exponent` and flattened `weights`.
    """

    table: DeviceTable
    owners: tuple[int, ...] = ()
    exponent: float = 0.0
    weights: tuple[float, ...] = ()
    beliefnet: BeliefNetLayout | None = None

    def __post_init__(self) -> None:
        if not all(min(d.deadline_slots, d.period_slots, d.jitter_slots + 1) > 0 for d in self.table):
            raise ValueError("the teacher's table has a deadline or a period below 1, or a negative jitter")
        expected_count = (
            WEIGHT_COUNT + math.prod(get_offsets_shape(self.table))
            if self.beliefnet
            else math.prod(get_weights_shape(self.table))
        )
        if not self.owners and len(self.weights) != expected_count:
            raise ValueError(f"the teacher has {len(self.weights)} weights, expected {expected_count}")

    def create_sender(self, seat: Seat) -> TeacherSender:
        """Return the rule for the devices of `seat`, matched by name.

        The column of a device that is not in `table` is arbitrary: `UplinkLayout` lets no network read it.
        """
        indices = {device.name: index for index, device in enumerate(self.table)}
        seat = seat._replace(
            table=self.table, devices=[indices.get(seat.table[i].name, 0) for i in seat.devices]
        )
        if self.owners:
            return SlotTableSender(seat, self.owners)
        if self.beliefnet:
            return BeliefNetSender(seat, np.array(self.weights, np.float32))
        return BeliefSender(
            seat, self.exponent, np.reshape(self.weights, (*get_weights_shape(self.table), 1))
        )

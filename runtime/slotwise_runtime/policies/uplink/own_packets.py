"""Policies for a live cell in which some devices send real datagrams, which can arrive in any slot."""

import math

import numpy as np
from msgspec.structs import replace

from slotwise_runtime.arrays import Ints
from slotwise_runtime.phy.collision_channel import ACK, NACK
from slotwise_runtime.policies.base import Policy
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.policies.uplink.baselines import SlotTableSender
from slotwise_runtime.policies.uplink.beliefnet_network import is_beliefnet
from slotwise_runtime.scenario.schema import DeviceTable, UplinkDeviceConfig

_MIN_PACKETS_PER_SLOT = 1e-4
_MAX_FRAME_SLOTS = 80
"""The occupancy of a longer frame would take seconds to measure."""
_LOOKAHEAD_SLOTS = 64
_OCCUPANCY_STEP = 1 / 16
_FREE_OCCUPANCY = 0.03
_MAX_UNIFORM_OCCUPANCY = 0.2
_BUDGET_PER_PACKET, _MAX_BUDGET, _MAX_DEBT = 2.0, 20.0, 2.0
"""In transmissions."""


def convert_own_rows(table: DeviceTable) -> DeviceTable:
    """Return `table` as live policies see it: a row with an ingress has events, at its mean rate."""
    return tuple(
        replace(
            row, period_slots=1, offset_slots=0, probability=1.0, jitter_slots=0,
            events_per_slot=max(row.packets_per_slot, _MIN_PACKETS_PER_SLOT),
        )
        if row.ingress else row
        for row in table
    )  # fmt: skip


def create_live_sender(policy: Policy, seat: Seat) -> Sender:
    """Return the sender of the one device of `seat`, whose table is the scenario's."""
    row = seat.table[seat.devices[0]]
    # Such a network knows only the traffic on which it was trained.
    is_table_specific = policy.model is not None and not is_beliefnet(policy.model)
    sender = policy.create_sender(
        seat if is_table_specific else seat._replace(table=convert_own_rows(seat.table))
    )
    if not row.ingress or isinstance(sender, SlotTableSender):
        return sender
    return OwnPacketSender(sender, row, is_periodic=is_table_specific and not row.events_per_slot)


class OwnPacketSender(Sender):
    """Adapts `inner` to datagrams that need not follow `row`, by the *occupancy* of each slot of the frame.

    That is the recent share of frames in which another device transmitted in the slot.

    - The device has a budget of transmissions, which refills at twice the rate of `row`. Once it is spent,
      the device uses only slots that are nearly always free, which protects the others from a flood.
    - If `inner` expects periodic packets, it is asked only within the windows of `row`. A datagram that
      would expire before then takes the least occupied slot.
    """

    def __init__(self, inner: Sender, row: UplinkDeviceConfig, *, is_periodic: bool) -> None:
        super().__init__(inner.seat)
        self._inner, self._row, self._is_periodic = inner, row, is_periodic
        self.max_sleep_slots = inner.max_sleep_slots
        self._budget_per_slot = _BUDGET_PER_PACKET * max(row.packets_per_slot, _MIN_PACKETS_PER_SLOT)
        self._frame_slots = 1
        for period in sorted({each.period_slots for each in inner.seat.table}):
            if (multiple := math.lcm(self._frame_slots, period)) <= _MAX_FRAME_SLOTS:
                self._frame_slots = multiple
        # Events, and periods that do not divide the frame, occupy all slots alike. No slot avoids them.
        uniform_load = sum(
            each.packets_per_slot
            for each in inner.seat.table
            if each.name != row.name and (each.events_per_slot or self._frame_slots % each.period_slots)
        )
        self._free_occupancy = _FREE_OCCUPANCY + min(2 * uniform_load, _MAX_UNIFORM_OCCUPANCY)
        self.start(0)

    def start(self, slot: int) -> None:
        super().start(slot)
        self._inner.start(slot)
        self._occupancy = [0.0] * self._frame_slots
        self._budget, self._budget_slot = _MAX_BUDGET, slot
        self._transmit_slot, self._is_retrying = -1, False

    def decide_packet(self, slots_left: int) -> bool:
        is_free = self._occupancy[self.slot % self._frame_slots] < self._free_occupancy
        has_budget = self._compute_budget(self.slot) >= 1 - _MAX_DEBT * self._is_retrying
        expected_left = self._get_expected_slots_left(self.slot, slots_left)
        if expected_left and self._inner.decide_packet(expected_left):
            transmits = is_free or has_budget
        elif not (self._is_periodic and has_budget) or self._can_send_later(slots_left):
            transmits = False
        else:
            # Two such devices choose the same slots, so each retries with a probability of 1/2.
            is_backing_off = self._is_retrying and self.draw_uniforms().item() < 0.5
            transmits = not is_backing_off and (is_free or self._is_least_occupied(slots_left))
        if transmits:
            self._transmit_slot = self.slot
        return transmits

    def get_next_transmit_slot(self, slot: int, slots_left: int) -> int:
        return slot if self._is_periodic else self._inner.get_next_transmit_slot(slot, slots_left)

    def hear(self, feedback: Ints) -> None:
        self._inner.hear(feedback)
        occupancy = self._occupancy
        for slot, outcome in enumerate(np.ravel(feedback).tolist(), self.slot):
            is_own = slot == self._transmit_slot
            if is_own:
                self._is_retrying = outcome == NACK
                self._budget = max(self._compute_budget(slot) - 1, -_MAX_DEBT)
                self._budget_slot = slot
            is_occupied = outcome == NACK or (outcome == ACK and not is_own)
            phase = slot % self._frame_slots
            occupancy[phase] += _OCCUPANCY_STEP * (is_occupied - occupancy[phase])
        self.slot += len(feedback)

    def _compute_budget(self, slot: int) -> float:
        return min(self._budget + (slot - self._budget_slot) * self._budget_per_slot, _MAX_BUDGET)

    def _get_expected_slots_left(self, slot: int, slots_left: int) -> int:
        """Return the slots that a packet of the row would have left in `slot`, or 0 outside its windows."""
        row = self._row
        if not (self._is_periodic and row.has_fixed_windows):
            return slots_left
        age = slot - row.offset_slots
        return max(row.deadline_slots - age % row.period_slots, 0) if age >= 0 else 0

    def _is_least_occupied(self, slots_left: int) -> bool:
        slots = range(self.slot, self.slot + slots_left)
        occupancies = [self._occupancy[slot % self._frame_slots] for slot in slots]
        return occupancies[0] == min(occupancies)

    def _can_send_later(self, slots_left: int) -> bool:
        """Return whether `inner` may have another opportunity before the deadline."""
        later_slots = range(self.slot + 1, self.slot + slots_left)
        return slots_left > _LOOKAHEAD_SLOTS or any(
            (expected_left := self._get_expected_slots_left(slot, later_slots.stop - slot))
            and self._inner.get_next_transmit_slot(slot, expected_left) == slot
            for slot in later_slots
        )

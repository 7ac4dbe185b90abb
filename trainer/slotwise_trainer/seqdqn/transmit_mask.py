"""Find the values of `slots_left` at which each device's network transmits.

A trained device waits at most values, whatever the feedback. With a mask, its agent sleeps through them.
"""

import math
from collections.abc import Sequence

import numpy as np

from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.rollout import iter_outcomes
from slotwise_runtime.policies.uplink.seqdqn import TransmitMask
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DeviceTable, has_fixed_windows
from slotwise_trainer.seqdqn.network import QNetwork
from slotwise_trainer.seqdqn.policy import MultiAgentPolicy

_MIN_EPISODE_SLOTS, _MAX_EPISODE_SLOTS = 400, 2000
_TOTAL_SLOTS = 200_000
_MIN_PACKET_COUNT = 1000


def plan_calibration(table: DeviceTable, networks: Sequence[QNetwork]) -> tuple[Seat, int] | None:
    """Return the seat and the length of the episodes that define the masks, or `None` if there are no masks.

    The episodes must span the table's cycle twice, and a windowed network must observe every slot. With
    events, jitter or queues, they would meet too few of the combinations of phase and `slots_left`.
    """
    if not has_fixed_windows(table):
        return None
    cycle_slots = math.lcm(*(device.period_slots for device in table))
    slot_count = max(max(device.offset_slots for device in table) + 2 * cycle_slots, _MIN_EPISODE_SLOTS)
    if slot_count > _MAX_EPISODE_SLOTS or any(network.spec.is_windowed for network in networks):
        return None
    return Seat(table, range(len(table)), Seed(1, "validation"), _TOTAL_SLOTS // slot_count), slot_count


def compute_transmit_masks(table: DeviceTable, networks: Sequence[QNetwork]) -> list[TransmitMask | None]:
    """Return each device's mask, or `None` where the calibration episodes give it too few packets."""
    if (calibration := plan_calibration(table, networks)) is None:
        return [None] * len(table)
    seat, slot_count = calibration
    devices = np.arange(len(table))
    held, sent = np.zeros((2, len(table), slot_count + 1), int)
    packet_counts = np.zeros(len(table), int)
    for outcome in iter_outcomes(MultiAgentPolicy(seat, networks), slot_count):
        held[devices, outcome.slots_left] += outcome.holding.sum(0)
        sent[devices, outcome.slots_left] += outcome.sent.sum(0)
        packet_counts += (outcome.delivered | outcome.expired).sum(0)
    always = (sent == held) & (held >= _MIN_PACKET_COUNT)
    sometimes = (sent > 0) & ~always
    return [
        TransmitMask(*(tuple(np.flatnonzero(kind[device]).tolist()) for kind in (always, sometimes)))
        if packet_counts[device] >= _MIN_PACKET_COUNT
        else None
        for device in devices
    ]

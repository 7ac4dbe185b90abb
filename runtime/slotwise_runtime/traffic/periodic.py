"""The public timing of periodic uplink traffic."""

import numpy as np

from slotwise_runtime.arrays import Ints
from slotwise_runtime.rng import BLOCK_SLOTS
from slotwise_runtime.scenario.schema import DeviceTable


class Timetable:
    """The device table's columns as arrays of shape (N,). Every device knows them."""

    def __init__(self, table: DeviceTable) -> None:
        self.period = np.array([device.period_slots for device in table])
        self.deadline = np.array([device.deadline_slots for device in table])
        self.offset = np.array([device.offset_slots for device in table])
        self.probability = np.array([device.probability for device in table], float)

    def compute_windows(self, first_slot: int) -> tuple[Ints, Ints]:
        """Return the packet number and the slots left in its window, each of shape (`BLOCK_SLOTS`, N).

        Packet m may arrive in slot offset + m x period, with `deadline` slots left, that slot included.
        Outside every window, 0 slots are left.
        """
        slots = np.arange(first_slot, first_slot + BLOCK_SLOTS)[:, None]
        packet, age = np.divmod(slots - self.offset, self.period)
        return packet, np.where(packet >= 0, np.maximum(self.deadline - age, 0), 0)

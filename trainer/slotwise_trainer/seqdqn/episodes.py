"""Choose the length and the first slot of training episodes, so that they reach every device's deadlines."""

from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DeviceTable

EPISODE_SLOTS = 200
"""The paper's T. A table with long periods gets longer episodes."""


def list_first_slots(table: DeviceTable, slot_count: int) -> list[int]:
    """Return start slots for episodes of `slot_count` slots, which together hold every device's first window.

    Of a window that is longer than an episode, they hold the beginning.
    """
    first_slots = [0]
    for device in sorted(table, key=lambda device: device.offset_slots):
        if device.offset_slots + min(device.deadline_slots, slot_count) > first_slots[-1] + slot_count:
            first_slots.append(device.offset_slots)
    return first_slots


def select_first_slot(table: DeviceTable, slot_count: int, seed: Seed) -> int:
    """Return the start slot for the batch that `seed` names. The batches cycle through `list_first_slots`."""
    first_slots = list_first_slots(table, slot_count)
    # Callers take one or two seeds for each batch, so a step of two must not skip any start slot.
    return first_slots[seed.batch // 2 % len(first_slots)]

"""The uplink packets of all episodes and devices, as first-in first-out queues, a block at a time."""

from typing import NamedTuple

import numpy as np

from slotwise_runtime.arrays import Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.rng import BLOCK_SLOTS, Seed
from slotwise_runtime.scenario.schema import DeviceTable
from slotwise_runtime.traffic.arrivals import NO_PACKET, StreamFactory

NEVER = 2**62
"""The arrival offset of the sentinel that ends each queue."""


class PacketQueues(NamedTuple):
    """Each queue is a run of `rows` that starts at its entry of `heads`, (E, N), and ends with a sentinel.

    A row holds a packet's arrival, as an offset from the block's first slot, and its number.
    """

    rows: Ints
    heads: Ints


class Traffic:
    """Builds the queues of a block: the packets left from earlier slots, then those that arrive in it."""

    def __init__(
        self, table: DeviceTable, seed: Seed, episode_count: int, create_stream: StreamFactory
    ) -> None:
        self._streams = [create_stream(device, seed, episode_count) for device in table]
        self._deadlines = [device.deadline_slots for device in table]
        self._empty = PacketQueues(np.array([[NEVER, NO_PACKET]]), np.zeros((episode_count, len(table)), int))

    def build_first_block(self, first_slot: int) -> PacketQueues:
        """Return the block from `first_slot`, with every earlier packet that is within its deadline."""
        from_slots = [first_slot - deadline + 1 for deadline in self._deadlines]
        return self._append_arrivals(self._empty, first_slot, from_slots)

    def build_next_block(self, previous: PacketQueues, first_slot: int) -> PacketQueues:
        """Return the block from `first_slot`, with the packets left in the block before it."""
        return self._append_arrivals(previous, first_slot, [first_slot] * len(self._streams))

    def _append_arrivals(
        self, previous: PacketQueues, first_slot: int, from_slots: list[int]
    ) -> PacketQueues:
        by_device = [
            stream.read_arrivals(from_slot, first_slot + BLOCK_SLOTS)
            for stream, from_slot in zip(self._streams, from_slots, strict=True)
        ]
        episode, slot, packet = map(np.concatenate, zip(*by_device, strict=True))
        device = np.arange(len(by_device)).repeat([len(arrivals.slot) for arrivals in by_device])
        queue = episode * len(by_device) + device
        heads = previous.heads.flatten()
        rows = merge_queues(previous.rows, heads, queue, slot - first_slot, packet, BLOCK_SLOTS)
        return PacketQueues(rows, heads.reshape(previous.heads.shape))


@kernel("i8[:, ::1](i8[:, ::1], i8[::1], i8[::1], i8[::1], i8[::1], i8)")
def merge_queues(old_rows: Ints, heads: Ints, queue: Ints, arrival: Ints, packet: Ints, shift: int) -> Ints:
    """Return `old_rows` from `heads` on, followed in each `queue` by its new packets. Updates `heads`.

    `shift` is subtracted from the old arrivals.
    """
    new_counts = np.zeros(len(heads), np.int64)
    for index in queue:
        new_counts[index] += 1
    row_count = len(heads) + len(queue)
    for head in heads:
        old_row = head
        while old_rows[old_row, 0] != NEVER:
            old_row += 1
        row_count += old_row - head
    rows = np.empty((row_count, 2), np.int64)
    tails = np.empty(len(heads), np.int64)
    row = 0
    for index in range(len(heads)):
        old_row, heads[index] = heads[index], row
        while old_rows[old_row, 0] != NEVER:
            rows[row, 0], rows[row, 1] = old_rows[old_row, 0] - shift, old_rows[old_row, 1]
            old_row, row = old_row + 1, row + 1
        tails[index] = row
        row += new_counts[index]
        rows[row, 0], rows[row, 1] = NEVER, NO_PACKET
        row += 1
    for index in range(len(queue)):
        row = tails[queue[index]]
        rows[row, 0], rows[row, 1] = arrival[index], packet[index]
        tails[queue[index]] += 1
    return rows

"""The packets behind `Queues`: their sizes, arrival times and delay budgets.

A device's packets form one stream of bits, of which a radio sends any amount. Four positions divide it:

    HEAD_BIT <= SENT_BIT <= END_BIT     the oldest packet's start, the first unsent bit, the newest's end
    HOLD_BIT                            the start of the oldest block that awaits a retransmission

Packets leave in order. One is delivered once it lies below both `SENT_BIT` and `HOLD_BIT`. The packets that
arrive together, with one size, are one batch in a ring.
"""

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.traffic.delay_bins import get_delay_bin
from slotwise_runtime.traffic.queues import (
    ARRIVED,
    BACKLOG,
    CAPACITY,
    DELIVERED_PACKETS,
    HEAD_BACKLOG,
    HEAD_DELAY,
    LOST_PACKETS,
    Queues,
    compute_mean_step,
    update_means,
    update_recent_served,
)

# The fields of `PacketBuffers.cursors`.
HEAD_BIT, SENT_BIT, END_BIT, HOLD_BIT, HEAD_INDEX, BATCH_COUNT, PACKET_COUNT = range(7)
PACKET_LIMIT, BUDGET_SLOTS, IS_SEGMENTED = range(7, 10)
# Counts within the current slot. The radio adds to the first, and the next three are a slot's outcome.
ACKNOWLEDGED_BITS, _SERVED_BITS, _DROPPED_BITS, _ARRIVED_BITS, _DELIVERED, _LOST = range(10, 16)
# The packets that have left since slot 0. Within a slot, they leave in the order of these three fields.
DISCARDED_TOTAL, DELIVERED_TOTAL, EXPIRED_TOTAL = range(16, 19)
_CURSOR_FIELDS = 19
# The fields of a batch. The arrival slot wraps at 2^31, and only differences are used.
_ARRIVAL_SLOT, _PACKET_BITS, _COUNT = range(3)

UNBOUNDED_BIT = 2**62
"""The `END_BIT` of a full buffer, and the `HOLD_BIT` while no block awaits a retransmission."""
BATCH_BYTES = 12
MAX_BATCHES = 2**16
"""Bounds the memory of a deep buffer. Past it, packets join the newest batch, or are dropped if their size
differs."""

BUFFERS = "Tuple((i8[:, :, ::1], i4[:, :, :, ::1], i8[:, ::1], f8))"
"""The numba type of `PacketBuffers.arrays`."""
BufferArrays = tuple[Ints, Ints, Ints, float]


class PacketBuffers:
    """B rows of K buffers. `unit_bits` is the size of the packet in which `Queues` counts."""

    def __init__(self, row_count: int, device_count: int, unit_bits: int) -> None:
        self.cursors: Ints = np.zeros((row_count, device_count, _CURSOR_FIELDS), np.int64)
        self.cursors[..., HOLD_BIT] = UNBOUNDED_BIT
        self.delays: Ints = np.zeros((device_count, 1), np.int64)
        """Each device's delivered packets by `get_delay_bin`, over all rows, shape (K, bins)."""
        self._batches: Ints = np.zeros((row_count, device_count, 1, 3), np.int32)
        self.unit_bits = float(unit_bits)
        self._update_arrays()

    def configure_device(
        self, index: int, packet_limit: int, budget_slots: int, *, is_segmented: bool, is_full_buffer: bool
    ) -> None:
        """Set a device's limits in every row. The packets that it holds stay, unless it is a full buffer."""
        cursors = self.cursors[:, index]
        if is_full_buffer or cursors[0, END_BIT] == UNBOUNDED_BIT:
            self.clear_device(index)
        cursors[:, PACKET_LIMIT : IS_SEGMENTED + 1] = packet_limit, budget_slots, is_segmented
        if is_full_buffer:
            cursors[:, END_BIT] = UNBOUNDED_BIT

    def fill_device(self, index: int, count: int, bits: int, queues: Queues) -> None:
        """Add `count` packets that are no arrivals to a device in every row, and update it in `queues`."""
        _fill_device.compiled(self.arrays, queues.state, queues.qos, index, count, bits, queues.slot)

    def clear_device(self, index: int) -> tuple[int, int]:
        """Discard a device's packets in every row. Returns the bits and packets that row 0 held."""
        cursors = self.cursors[:, index]
        packet_count = int(cursors[0, PACKET_COUNT])
        bits = int(cursors[0, END_BIT] - cursors[0, HEAD_BIT]) if packet_count else 0
        cursors[:, DISCARDED_TOTAL] += cursors[:, PACKET_COUNT]
        cursors[:, BATCH_COUNT] = cursors[:, PACKET_COUNT] = 0
        cursors[:, HEAD_BIT] = cursors[:, END_BIT] = cursors[:, SENT_BIT]
        cursors[:, HOLD_BIT] = UNBOUNDED_BIT
        return bits, packet_count

    def add_device(self) -> None:
        self.cursors = np.pad(self.cursors, ((0, 0), (0, 1), (0, 0)))
        self.cursors[:, -1, HOLD_BIT] = UNBOUNDED_BIT
        self._batches = np.pad(self._batches, ((0, 0), (0, 1), (0, 0), (0, 0)))
        self.delays = np.pad(self.delays, ((0, 1), (0, 0)))
        self._update_arrays()

    def reserve(self, slot: int, slot_count: int) -> None:
        """Grow the arrays for `slot_count` slots from `slot` on, with one new batch in each. See `arrays`."""
        batch_count, delay_slots = _compute_required_sizes.compiled(self.arrays, slot, slot_count)
        if batch_count > self._batches.shape[2]:
            size = self._batches.shape[2]
            # An index is masked by the size, so repeating the ring keeps each batch at its position.
            self._batches = np.tile(self._batches, (1, 1, (1 << (batch_count - 1).bit_length()) // size, 1))
        if (missing_bins := get_delay_bin.function(delay_slots) + 1 - self.delays.shape[1]) > 0:
            self.delays = np.pad(self.delays, ((0, 0), (0, missing_bins + 64)))
        self._update_arrays()

    def reserve_batch(self, row: int, index: int, slot: int, slot_count: int) -> None:
        """Make room in one buffer for a batch now, and for one in each of the next `slot_count` slots."""
        if self.cursors.item(row, index, BATCH_COUNT) + slot_count >= self._batches.shape[2]:
            self.reserve(slot, slot_count)

    def get_unsent_bits(self, index: int) -> int:
        """Return the bits that await a grant in row 0."""
        return int(self.cursors.item(0, index, END_BIT) - self.cursors.item(0, index, SENT_BIT))

    def get_departures(self, index: int) -> list[int]:
        """Return the packets of row 0 that were discarded, delivered and expired since slot 0.

        Admitted packets leave first in, first out, and within a slot in the order of these three causes.
        """
        totals: list[int] = self.cursors[0, index, DISCARDED_TOTAL:].tolist()
        return totals

    def _update_arrays(self) -> None:
        self.arrays: BufferArrays = (self.cursors, self._batches, self.delays, self.unit_bits)
        """What kernels take. `reserve` and `add_device` replace it."""


@kernel(f"UniTuple(i8, 2)({BUFFERS}, i8, i8)", allocates=False)
def _compute_required_sizes(buffers: BufferArrays, slot: int, slot_count: int) -> tuple[int, int]:
    """Return the most batches in a buffer, and the longest delay, that `slot_count` more slots can bring."""
    cursors, batches, _, _ = buffers
    batch_count = age = 0
    for row in range(cursors.shape[0]):
        for device in range(cursors.shape[1]):
            if cursors[row, device, BATCH_COUNT]:
                batch_count = max(batch_count, cursors[row, device, BATCH_COUNT])
                arrival_slot = batches[row, device, cursors[row, device, HEAD_INDEX], _ARRIVAL_SLOT]
                age = max(age, int(np.int32(slot - arrival_slot)))
    return min(batch_count + slot_count + 1, MAX_BATCHES), age + slot_count


@kernel(f"UniTuple(i8, 3)({BUFFERS}, i8, i8)", allocates=False, inline=True)
def _find_unsent_packet(buffers: BufferArrays, row: int, device: int) -> tuple[int, int, int]:
    """Return the oldest unsent packet's batch index and end, and the number of packets before it."""
    cursors, batches, _, _ = buffers
    cursor = cursors[row, device]
    index, position, sent_count = cursor[HEAD_INDEX], cursor[HEAD_BIT], 0
    for _ in range(cursor[BATCH_COUNT]):
        bits, count = batches[row, device, index, _PACKET_BITS], batches[row, device, index, _COUNT]
        if position + bits * count > cursor[SENT_BIT]:
            count = (cursor[SENT_BIT] - position) // bits if cursor[SENT_BIT] - position >= bits else 0
            return index, position + bits * (count + 1), sent_count + count
        index, position = (index + 1) & (batches.shape[2] - 1), position + bits * count
        sent_count += count
    return -1, position, sent_count


@kernel(f"i8({BUFFERS}, i8, i8, i8, i8, i8)", allocates=False, inline=True)
def enqueue_packets(buffers: BufferArrays, row: int, device: int, count: int, bits: int, slot: int) -> int:
    """Append `count` packets of `bits` each at the start of `slot`. Returns how many the buffer admits."""
    cursors, batches, _, _ = buffers
    cursor = cursors[row, device]
    room = cursor[PACKET_LIMIT] - cursor[PACKET_COUNT]
    if room < count and cursor[SENT_BIT] > cursor[HEAD_BIT]:
        room += _find_unsent_packet(buffers, row, device)[2]
    has_full_ring = cursor[BATCH_COUNT] == batches.shape[2]
    position = cursor[HEAD_INDEX] + cursor[BATCH_COUNT] - has_full_ring
    batch = batches[row, device, position & (batches.shape[2] - 1)]
    if has_full_ring and batches.shape[2] < MAX_BATCHES:
        raise IndexError("the ring of batches is full: call PacketBuffers.reserve")
    admitted = 0 if has_full_ring and batch[_PACKET_BITS] != bits else max(min(count, room), 0)
    cursor[_ARRIVED_BITS] += count * bits
    cursor[_DROPPED_BITS] += (count - admitted) * bits
    cursor[_LOST] += count - admitted
    if admitted:
        if not has_full_ring:
            batch[_ARRIVAL_SLOT], batch[_PACKET_BITS], batch[_COUNT] = slot, bits, 0
            cursor[BATCH_COUNT] += 1
        batch[_COUNT] += admitted
        cursor[PACKET_COUNT] += admitted
        cursor[END_BIT] += admitted * bits
    return admitted


@kernel(f"void({BUFFERS}, i8, i8, i8, i8, i8)", allocates=False, inline=True)
def remove_packets(
    buffers: BufferArrays, row: int, device: int, end_bit: int, cause: int, slot_count: int
) -> None:
    """Deliver the packets that end by `end_bit`, or drop those that start before it.

    `cause` is the `*_TOTAL` field that counts them, and `slot_count` - 1 the current slot.
    """
    cursors, batches, delays, _ = buffers
    cursor, is_delivered = cursors[row, device], cause == DELIVERED_TOTAL
    while cursor[BATCH_COUNT]:
        batch = batches[row, device, cursor[HEAD_INDEX]]
        bits, count = batch[_PACKET_BITS], batch[_COUNT]
        covered_bits = end_bit - cursor[HEAD_BIT] + (0 if is_delivered else bits - 1)
        if covered_bits < bits:
            break
        if covered_bits < count * bits:
            count = covered_bits // bits
        cursor[HEAD_BIT] += count * bits
        cursor[PACKET_COUNT] -= count
        cursor[cause] += count
        cursor[_SERVED_BITS if is_delivered else _DROPPED_BITS] += count * bits
        cursor[_DELIVERED if is_delivered else _LOST] += count
        if is_delivered:
            delay_bin = get_delay_bin(max(int(np.int32(slot_count - batch[_ARRIVAL_SLOT])), 1))
            delays[device, min(delay_bin, delays.shape[1] - 1)] += count
        batch[_COUNT] -= count
        if not batch[_COUNT]:
            cursor[BATCH_COUNT] -= 1
            # An empty ring restarts at 0, which keeps a short queue within one cache line.
            cursor[HEAD_INDEX] = (
                (cursor[HEAD_INDEX] + 1) & (batches.shape[2] - 1) if cursor[BATCH_COUNT] else 0
            )
    cursor[SENT_BIT] = max(cursor[SENT_BIT], cursor[HEAD_BIT])


@kernel(f"void({BUFFERS}, f4[:, :, ::1], f4[:, :, ::1], i8, i8, i8)", allocates=False, inline=True)
def publish_backlog(
    buffers: BufferArrays, state: Floats, qos: Floats, row: int, device: int, slot: int
) -> None:
    """Write what the decision of `slot` sees of one buffer to `Queues.state` and `Queues.qos`."""
    cursors, batches, _, unit_bits = buffers
    sent_bit, end_bit = cursors[row, device, SENT_BIT], cursors[row, device, END_BIT]
    backlog = head_backlog = (end_bit - sent_bit) / unit_bits
    delay = 0
    if end_bit == UNBOUNDED_BIT:
        backlog = head_backlog = state[CAPACITY, row, device]
    elif end_bit > sent_bit:
        index, packet_end_bit, _ = _find_unsent_packet(buffers, row, device)
        delay = int(np.int32(slot + 1 - batches[row, device, index, _ARRIVAL_SLOT]))
        head_backlog = (packet_end_bit - sent_bit) / unit_bits
    state[BACKLOG, row, device] = backlog
    qos[HEAD_DELAY, row, device], qos[HEAD_BACKLOG, row, device] = delay, head_backlog


@kernel(f"void({BUFFERS}, f4[:, :, ::1], f4[:, :, ::1], i8, i8, i8, i8)", allocates=False)
def _fill_device(
    buffers: BufferArrays, state: Floats, qos: Floats, device: int, count: int, bits: int, slot: int
) -> None:
    cursors = buffers[0]
    for row in range(len(cursors)):
        count = min(count, cursors[row, device, PACKET_LIMIT] - cursors[row, device, PACKET_COUNT])
        if count > 0:
            enqueue_packets(buffers, row, device, count, bits, slot)
            cursors[row, device, _ARRIVED_BITS] -= count * bits
        publish_backlog(buffers, state, qos, row, device, slot)


@kernel(
    f"void({BUFFERS}, f4[:, :, ::1], f4[:, :, ::1], i8, f4[:, ::1], i4[:, ::1], f4[:, ::1],"
    " f4[:, :, ::1], f8[:, :, ::1])",
    allocates=False,
)
def advance_buffers(
    buffers: BufferArrays,
    state: Floats,
    qos: Floats,
    slot_count: int,
    arrivals: Floats,
    packet_bits: Ints,
    rate: Floats,
    outcome: Floats,
    counters: Floats,
) -> None:
    """End slot number `slot_count` - 1, after its transmissions: deliver, expire, then admit packets.

    `arrivals` (a count), `packet_bits` and `rate`, (E, K), repeat along B. Fills `outcome`, (3, B, K), and
    adds to `counters`, (COUNTER_ROWS, B, K).
    """
    cursors, batches, _, unit_bits = buffers
    step = compute_mean_step(slot_count)
    for row in range(cursors.shape[0]):
        episode = row % len(rate)
        for device in range(cursors.shape[1]):
            cursor = cursors[row, device]
            if cursor[BATCH_COUNT]:
                confirmed_bit = min(cursor[SENT_BIT], cursor[HOLD_BIT])
                if confirmed_bit > cursor[HEAD_BIT]:
                    remove_packets(buffers, row, device, confirmed_bit, DELIVERED_TOTAL, slot_count)
                while cursor[BUDGET_SLOTS] and cursor[BATCH_COUNT]:
                    batch = batches[row, device, cursor[HEAD_INDEX]]
                    if np.int32(slot_count - batch[_ARRIVAL_SLOT]) < cursor[BUDGET_SLOTS]:
                        break
                    end_bit = cursor[HEAD_BIT] + batch[_COUNT] * batch[_PACKET_BITS]
                    remove_packets(buffers, row, device, end_bit, EXPIRED_TOTAL, slot_count)
            if cursor[END_BIT] == UNBOUNDED_BIT:
                cursor[_SERVED_BITS] = cursor[_ARRIVED_BITS] = cursor[ACKNOWLEDGED_BITS]
            elif arrivals[episode, device]:
                count, bits = int(arrivals[episode, device]), packet_bits[episode, device]
                enqueue_packets(buffers, row, device, count, bits, slot_count)

            acknowledged = np.float32(cursor[ACKNOWLEDGED_BITS] / unit_bits)
            arrived = np.float32(cursor[_ARRIVED_BITS] / unit_bits)
            update_means(state, row, device, acknowledged, arrived, rate[episode, device], step)
            update_recent_served(qos, row, device, acknowledged)
            publish_backlog(buffers, state, qos, row, device, slot_count)
            for counter in range(ARRIVED + 1):
                amount = cursor[_SERVED_BITS + counter] / unit_bits if cursor[_SERVED_BITS + counter] else 0.0
                outcome[counter, row, device] = amount
                counters[counter, row, device] += amount
            counters[DELIVERED_PACKETS, row, device] += cursor[_DELIVERED]
            counters[LOST_PACKETS, row, device] += cursor[_LOST]
            for field in range(ACKNOWLEDGED_BITS, _LOST + 1):
                cursor[field] = 0

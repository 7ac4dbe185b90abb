"""The paper's radio at the base station: grants out, rates and acknowledged packets in."""

import numpy as np

from slotwise_protocol import messages
from slotwise_protocol.codec import PeerError
from slotwise_protocol.limits import MAX_RATE_MBPS
from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.mac.downlink.cell import DownlinkCell
from slotwise_runtime.mac.events import Timing
from slotwise_runtime.phy.link_adaptation import compute_decoded_count

_RING_SLOTS = 256
"""More than the longest report."""

_SAMPLE = np.dtype("<f4")
_MAX_COUNT = 2**53


class ShannonExchange:
    """A `RadioExchange`. A sample that was reported ahead of time reaches the cell only in its own slot.

    Grants and acknowledgements count packets, or bits where a device's packets are segmented.
    """

    def __init__(self, cell: DownlinkCell) -> None:
        self._cell, device_count = cell, len(cell.devices)
        self._packet_bits = cell.config.scenario.packet_bits
        self._ring: Floats = np.zeros((device_count, _RING_SLOTS), np.float32)
        self._end_slots: Ints = np.zeros(device_count, np.int64)
        self._served: Floats = np.zeros((1, device_count), np.float32)
        self._segmented_bits = [0] * device_count
        self._granted_count = 0

    def add_device(self) -> None:
        self._ring, self._end_slots = np.pad(self._ring, ((0, 1), (0, 0))), np.pad(self._end_slots, (0, 1))
        self._served = np.pad(self._served, ((0, 0), (0, 1)))
        self._segmented_bits.append(0)

    def read_first_report(self, entry: messages.Entry) -> bytes:
        return b""

    def store_entry(self, index: int, entry: messages.Entry) -> int:
        cell = self._cell
        self._segmented_bits[index] = self._packet_bits * cell.flows[index].is_segmented(cell.config.scenario)
        # An entry's block begins with slot 0, so it is of no use to a cell that is past that slot.
        return self._store_rates(index, -1, entry.rate_mbps, b"" if cell.slot else entry.next_rates_mbps)

    def store_report(self, index: int, reply: messages.Reply) -> int:
        if not isinstance(reply, messages.Report):
            raise PeerError(f"a downlink device replies with Report, not {type(reply).__name__}")
        return self._store_rates(index, reply.slot, reply.rate_mbps, reply.next_rates_mbps)

    def build_grant(self, index: int) -> messages.Message:
        buffers = self._cell.simulator.buffers
        assert buffers
        bits = buffers.get_unsent_bits(index)
        self._granted_count = min(
            bits if self._segmented_bits[index] else bits // self._packet_bits, _MAX_COUNT
        )
        return messages.Grant(self._cell.slot, self._granted_count)

    def accept_reply(self, index: int, reply: messages.Reply) -> int | None:
        assert isinstance(reply, messages.Report)
        cell = self._cell
        is_granted = index in (cell.granted or ())
        limit = is_granted and compute_decoded_count(
            reply.rate_mbps, cell.packets_per_mbps, self._granted_count, self._segmented_bits[index]
        )
        if reply.acknowledged > limit:
            raise PeerError(
                f"Report.acknowledged={reply.acknowledged} in slot {reply.slot} exceeds the "
                f"{limit:d} packets that its grant and rate allow"
            )
        return reply.acknowledged if is_granted and (reply.acknowledged or not limit) else None

    def end_slot(
        self, timing: Timing, acknowledgements: dict[int, int], arrivals: Floats, packet_bits: Ints | None
    ) -> None:
        cell, served = self._cell, self._served
        for index, count in acknowledgements.items():
            served[0, index] = count / (self._segmented_bits[index] or 1)
        # A device without a sample keeps its last rate.
        _release_samples.compiled(self._ring, self._end_slots, cell.slot, cell.rate_mbps)
        cell.end_slot(timing, served, arrivals, packet_bits=packet_bits)
        for index in acknowledgements:
            served[0, index] = 0

    def _store_rates(self, index: int, slot: int, rate_mbps: float, next_rates_mbps: bytes) -> int:
        """Replace a device's samples with those from `slot` on, and return the first slot without one."""
        sample_count, remainder = divmod(len(next_rates_mbps), _SAMPLE.itemsize)
        if remainder or not _store_samples.compiled(
            self._ring, self._end_slots, index, slot, rate_mbps, np.frombuffer(next_rates_mbps, _SAMPLE)
        ):
            raise PeerError(f"next_rates_mbps must hold float32 values from 0 to {MAX_RATE_MBPS:g}")
        return slot + 1 + sample_count


@kernel("b1(f4[:, ::1], i8[::1], i8, i8, f8, Array(f4, 1, 'C', readonly=True))")
def _store_samples(
    ring: Floats, end_slots: Ints, device_index: int, slot: int, rate_mbps: float, next_rates_mbps: Floats
) -> bool:
    for sample in next_rates_mbps:
        if not 0 <= sample <= MAX_RATE_MBPS:
            return False
    ring[device_index, slot % _RING_SLOTS] = rate_mbps
    for offset in range(len(next_rates_mbps)):
        ring[device_index, (slot + 1 + offset) % _RING_SLOTS] = next_rates_mbps[offset]
    end_slots[device_index] = slot + 1 + len(next_rates_mbps)
    return True


@kernel("void(f4[:, ::1], i8[::1], i8, f4[:, ::1])")
def _release_samples(ring: Floats, end_slots: Ints, slot: int, rate_mbps: Floats) -> None:
    for device_index in range(len(end_slots)):
        if slot < end_slots[device_index]:
            rate_mbps[0, device_index] = ring[device_index, slot % _RING_SLOTS]

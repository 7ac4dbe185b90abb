"""An uplink device's real datagrams. The base station's `Queue` message says which of them still wait."""

from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from slotwise_protocol import messages
from slotwise_protocol.limits import MAX_DATAGRAM_BYTES, MAX_OWN_PACKETS
from slotwise_runtime.mac.datagrams import DatagramBatch
from slotwise_runtime.traffic.lookahead import PacketWindow


class _Packet(NamedTuple):
    number: int
    payload: bytes
    arrival_time: float


class DatagramQueue:
    """Packets have consecutive numbers. `get_time` is a monotonic clock in seconds."""

    def __init__(self, get_time: Callable[[], float]) -> None:
        self._get_time = get_time
        self._packets: deque[_Packet] = deque()
        self._next_number = 0
        self._transmitted_number: int | None = None
        self._dropped: Counter[messages.DropCause] = Counter()
        self._has_new_drops = False
        self._unconfirmed_count = 0
        """The newest packets, of which the base station has not yet shown that it knows."""

    def __len__(self) -> int:
        return len(self._packets)

    def add_batch(self, batch: DatagramBatch) -> bool:
        """Return whether to announce the datagrams at once. Behind others, they can wait for a reply."""
        now, first_number = self._get_time(), self._next_number
        is_urgent = len(self._packets) - self._unconfirmed_count < 2
        self._count_dropped("overflow", batch.overflow_count)
        for payload, age_s in batch.datagrams:
            if len(payload) > MAX_DATAGRAM_BYTES:
                self._count_dropped("oversize", 1)
            elif len(self._packets) >= MAX_OWN_PACKETS:
                self._count_dropped("overflow", 1)
            else:
                self._packets.append(_Packet(self._next_number, payload, now - age_s))
                self._next_number += 1
        self._unconfirmed_count += self._next_number - first_number
        return is_urgent and self._next_number > first_number

    def build_arrivals(self) -> messages.Arrivals | None:
        """Return all that is unconfirmed, so that the next message makes up for a lost one."""
        if not (self._unconfirmed_count or self._has_new_drops):
            return None
        now, self._has_new_drops = self._get_time(), False
        packets = [*self._packets][len(self._packets) - self._unconfirmed_count :]
        return messages.Arrivals(
            self._next_number - len(packets),
            [len(packet.payload) for packet in packets],
            [1e3 * (now - packet.arrival_time) for packet in packets],
            {**self._dropped},
        )

    def apply_state(self, state: messages.Queue) -> PacketWindow | None:
        """Discard the packets that have left the queue, and return the one to send in this slot."""
        packets = self._packets
        while packets and packets[0].number < state.packet:
            packets.popleft()
        self._unconfirmed_count = min(max(self._next_number - state.next_packet, 0), len(packets))
        if not (state.slots_left and packets and packets[0].number == state.packet):
            return None
        return PacketWindow(state.packet, state.slot, state.slot + state.slots_left)

    def get_payload_to_transmit(self) -> bytes:
        self._transmitted_number = self._packets[0].number
        return self._packets[0].payload

    def restart(self) -> None:
        """Prepare for a new base station. A packet that the old one may have delivered is not sent again."""
        if self._packets and self._packets[0].number == self._transmitted_number:
            self._packets.popleft()
        if self._transmitted_number is not None:
            self._dropped.clear()
        self._unconfirmed_count, self._transmitted_number = len(self._packets), None

    def clear(self) -> None:
        self._packets.clear()
        self._unconfirmed_count = 0

    def _count_dropped(self, cause: messages.DropCause, count: int) -> None:
        if count:
            self._dropped[cause] += count
            self._has_new_drops = True

"""The packets that uplink devices announce, as the base station tracks them, without their payloads."""

from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import count, repeat
from typing import NamedTuple

from slotwise_protocol import messages
from slotwise_protocol.codec import PeerError
from slotwise_protocol.limits import MAX_DATAGRAM_BYTES, MAX_OWN_PACKETS
from slotwise_runtime.mac.config import Clock
from slotwise_runtime.mac.session import Session
from slotwise_runtime.mac.uplink.cell import UplinkCell


class _Packet(NamedTuple):
    number: int
    arrival_slot: int
    size: int


@dataclass
class _DeviceState:
    """What one device process has announced. `pending` packets are not yet in the cell."""

    session: Session
    is_new: bool = True
    next_packet: int = 0
    queued: deque[_Packet] = field(default_factory=deque)
    pending: list[_Packet] = field(default_factory=list)
    reported_drops: Counter[str] = field(default_factory=Counter)


class Announcements:
    """A cell's queues change only in `apply_pending`, so that they hold still while a slot is open."""

    def __init__(self, cell: UplinkCell) -> None:
        self._cell = cell
        self._states: dict[int, _DeviceState] = {}
        self.changed: dict[int, _DeviceState] = {}

    def start_session(self, session: Session) -> None:
        index = session.device_index
        state = self._states[index] = _DeviceState(session)
        state.is_new = session.hello.own_packets or index in self._cell.own_indices
        if state.is_new:
            self.changed[index] = state
        else:
            self.changed.pop(index, None)

    def handle_arrivals(self, session: Session, arrivals: messages.Arrivals, next_slot: int) -> None:
        """`next_slot` is the first slot whose polls have not been sent."""
        cell, index = self._cell, session.device_index
        if not (session.hello.own_packets or index in cell.own_indices):
            raise PeerError("Arrivals needs own_packets in the hello, or an ingress in the device's row")
        state = self._states[index]
        self._discard_departed(state)
        drops = Counter[str]({**arrivals.dropped}) - state.reported_drops
        state.reported_drops += drops
        # In lockstep a slot has no duration, so an age cannot be converted.
        slots_per_ms = 1 / cell.config.period_ms if cell.config.clock is Clock.REALTIME else 0
        for number, size, age_ms in zip(
            count(arrivals.packet), arrivals.sizes, arrivals.ages_ms or repeat(0.0)
        ):
            if number < state.next_packet:
                continue
            state.next_packet = number + 1
            if size > MAX_DATAGRAM_BYTES:
                drops["oversize"] += 1
            elif len(state.queued) + len(state.pending) >= MAX_OWN_PACKETS:
                drops["overflow"] += 1
            else:
                arrival_slot = next_slot - int(age_ms * slots_per_ms)
                if earlier := state.pending or state.queued:
                    arrival_slot = max(arrival_slot, earlier[-1].arrival_slot)
                state.pending.append(_Packet(number, arrival_slot, size))
                self.changed[index] = state
        for cause, drop_count in drops.items():
            cell.count_dropped_datagrams(index, cause, drop_count)

    def apply_pending(self) -> None:
        """Queue the announced packets, and wake their devices. Call this between slots."""
        cell = self._cell
        for index, state in self.changed.items():
            if state.is_new:
                cell.restart_traffic(index, has_own_packets=state.session.hello.own_packets)
            if state.pending and index in cell.own_indices:
                cell.add_packets(index, *map(list, zip(*state.pending, strict=True)))
                state.queued += state.pending
                state.session.wake_slot = min(state.session.wake_slot, cell.slot)
            state.is_new, state.pending = False, []
        self.changed.clear()

    def build_queue(self, index: int) -> messages.Queue:
        state = self._states[index]
        self._discard_departed(state)
        next_packet = state.pending[0].number if state.pending else state.next_packet
        if not state.queued:
            return messages.Queue(self._cell.slot, next_packet, next_packet)
        return messages.Queue(
            self._cell.slot, state.queued[0].number, next_packet, self._cell.simulator.get_slots_left(index)
        )

    def check_payload(self, index: int, transmit: messages.Transmit) -> None:
        """Raise `PeerError` unless the payload of `transmit`, whose packet is the oldest, is whole."""
        queued = self._states[index].queued
        if not queued or len(transmit.payload) != queued[0].size:
            raise PeerError(
                f"Transmit.payload has {len(transmit.payload)} bytes, which is not the size with which "
                f"packet {transmit.packet} was announced"
            )

    def _discard_departed(self, state: _DeviceState) -> None:
        oldest = self._cell.get_held_packet(state.session.device_index)
        while state.queued and state.queued[0].number != oldest:
            state.queued.popleft()

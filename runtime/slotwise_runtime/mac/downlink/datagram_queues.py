"""The payloads behind the buffers of the downlink devices that have an ingress."""

from collections import deque
from dataclasses import dataclass, field

from slotwise_protocol import messages
from slotwise_protocol.limits import MAX_DATAGRAM_BYTES, MAX_DATAGRAMS_PER_MESSAGE
from slotwise_runtime.mac.datagrams import DatagramBatch
from slotwise_runtime.mac.downlink.cell import DownlinkCell
from slotwise_runtime.mac.session import SessionTable


@dataclass
class _Queue:
    payloads: deque[bytes] = field(default_factory=deque)
    departures: list[int] = field(default_factory=lambda: [0, 0, 0])
    """The buffer's discarded, delivered and expired packets that have been removed from `payloads`."""


class DatagramQueues:
    """The cell schedules only sizes. A payload goes to its device once all its bits are delivered."""

    def __init__(self, cell: DownlinkCell, sessions: SessionTable) -> None:
        self._cell, self._sessions = cell, sessions
        self._queues = {
            index: _Queue() for index, row in enumerate(cell.config.scenario.devices) if row.ingress
        }

    def add_batch(self, name: str, batch: DatagramBatch) -> None:
        cell, index = self._cell, self._cell.device_indices[name]
        payloads = [payload for payload, _ in batch.datagrams if len(payload) <= MAX_DATAGRAM_BYTES]
        drop_counts = {"oversize": len(batch.datagrams) - len(payloads), "overflow": batch.overflow_count}
        if not (cell.devices[index].has_joined and cell.devices[index].is_listed):
            drop_counts["absent"] = len(payloads)
        elif payloads:
            admitted_count = cell.add_datagrams(index, [*map(len, payloads)])
            self._queues[index].payloads += payloads[:admitted_count]
        for cause, count in drop_counts.items():
            if count:
                cell.count_dropped_datagrams(index, cause, count)

    def send_delivered(self) -> None:
        """Call this after each slot."""
        buffers = self._cell.simulator.buffers
        for index, queue in self._queues.items():
            if not (buffers and queue.payloads):
                continue
            previous, queue.departures = queue.departures, buffers.get_departures(index)
            if previous == queue.departures:
                continue
            _, delivered, _ = (
                [queue.payloads.popleft() for _ in range(total - earlier)]
                for earlier, total in zip(previous, queue.departures, strict=True)
            )
            if session := self._sessions.by_index.get(index):
                for start in range(0, len(delivered), MAX_DATAGRAMS_PER_MESSAGE):
                    payloads = delivered[start : start + MAX_DATAGRAMS_PER_MESSAGE]
                    self._sessions.send(session.route, [messages.Datagrams(previous[1] + start, payloads)])

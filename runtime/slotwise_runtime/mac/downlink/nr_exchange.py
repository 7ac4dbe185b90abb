"""NR at the base station: transport blocks out, HARQ feedback and CQI reports in."""

import numpy as np

from slotwise_protocol import messages
from slotwise_protocol.codec import PeerError
from slotwise_protocol.limits import MAX_SLEEP_SLOTS
from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.mac.downlink.cell import DownlinkCell
from slotwise_runtime.mac.events import Timing
from slotwise_runtime.phy.nr_channel import Cqis, ReportSchedule
from slotwise_runtime.sim import nr_link

_RING_REPORTS = 256
"""More than a message holds."""
_REQUEST_SLOTS = MAX_SLEEP_SLOTS // 2
"""A block asks for reports once fewer than this many slots are covered, which spares most extra polls."""
_VALID_CQIS = bytes(range(16))


class NrExchange:
    """A `RadioExchange`. A report that was sent ahead of time reaches the cell only when it is due."""

    def __init__(self, cell: DownlinkCell) -> None:
        self._cell = cell
        self._schedule = ReportSchedule(cell.config.scenario)
        self._subband_count = cell.config.scenario.radio.subbands
        self._ring: Cqis = np.zeros((_RING_REPORTS, len(cell.devices), self._subband_count), np.uint8)
        self._end_reports: Ints = np.zeros(len(cell.devices), np.int64)
        self._wake_slots = [0] * len(cell.devices)
        self._released_report: int | None = 0

    def add_device(self) -> None:
        self._ring = np.pad(self._ring, ((0, 0), (0, 1), (0, 0)))
        self._end_reports = np.pad(self._end_reports, (0, 1))
        self._wake_slots.append(0)

    def read_first_report(self, entry: messages.Entry) -> bytes:
        return bytes(self._parse_reports(entry.cqi)[0])

    def store_entry(self, index: int, entry: messages.Entry) -> int:
        if self._cell.slot:
            # An entry's reports begin with report 0, so they are of no use to a cell that is past slot 0.
            self._end_reports[index] = self._wake_slots[index] = 0
        else:
            self._store_reports(index, 0, entry.cqi)
        return self._wake_slots[index]

    def store_report(self, index: int, reply: messages.Reply) -> int:
        if not isinstance(reply, messages.Harq):
            raise PeerError(f"a device of an NR cell replies with Harq, not {type(reply).__name__}")
        if reply.cqi:
            self._store_reports(index, self._schedule.get_visible_report(reply.slot + 1), reply.cqi)
        return self._wake_slots[index]

    def build_grant(self, index: int) -> messages.Message:
        cell = self._cell
        process, fields = cell.get_block(index)
        return messages.Block(
            cell.slot,
            process,
            fields[nr_link.FIRST_SLOT],
            fields[nr_link.SUBBAND_MASK],
            fields[nr_link.MCS],
            fields[nr_link.BLOCK_BITS],
            self._wake_slots[index] < cell.slot + _REQUEST_SLOTS,
        )

    def accept_reply(self, index: int, reply: messages.Reply) -> int | None:
        assert isinstance(reply, messages.Harq)
        if reply.ack is not None and index not in (self._cell.granted or ()):
            raise PeerError(f"Harq.ack is set in slot {reply.slot}, in which the device has no block")
        return reply.ack

    def end_slot(
        self, timing: Timing, acknowledgements: dict[int, int], arrivals: Floats, packet_bits: Ints | None
    ) -> None:
        cell, cqi = self._cell, None
        report = self._schedule.get_visible_report(cell.slot + 1)
        if report != self._released_report:
            self._released_report = report
            # A device without this report keeps its last one.
            is_reported = self._end_reports > report
            cqi = np.where(is_reported[:, None], self._ring[report % _RING_REPORTS], cell.cqi)
        cell.end_nr_slot(timing, acknowledgements, arrivals, packet_bits, cqi)

    def _store_reports(self, index: int, first_report: int, content: bytes) -> None:
        reports = self._parse_reports(content)
        end_report = first_report + len(reports)
        self._ring[np.arange(first_report, end_report) % _RING_REPORTS, index] = reports
        if self._end_reports[index] <= (self._released_report or 0):
            self._released_report = None
        self._end_reports[index] = end_report
        # The next report must arrive in the slot before the first decision that sees it.
        self._wake_slots[index] = self._schedule.get_first_slot(end_report) - 1

    def _parse_reports(self, content: bytes) -> Cqis:
        """Return the reports in a message's `cqi`, shape (R, S). Raises `PeerError` if they are invalid."""
        report_count, remainder = divmod(len(content), self._subband_count)
        if remainder or not 0 < report_count <= MAX_SLEEP_SLOTS or content.translate(None, _VALID_CQIS):
            raise PeerError(
                f"cqi must hold 1 to {MAX_SLEEP_SLOTS} reports of {self._subband_count} bytes from 0 to 15"
            )
        return np.frombuffer(content, np.uint8).reshape(report_count, -1)

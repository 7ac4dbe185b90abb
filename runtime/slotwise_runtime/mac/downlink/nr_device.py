"""An NR device: it samples its own channel, reports CQIs ahead of time, and decodes its transport blocks."""

from typing import Any

from slotwise_protocol import messages
from slotwise_protocol.codec import PeerError, decode_at_device, encode
from slotwise_protocol.limits import MAX_CQI_BYTES, MAX_SLEEP_SLOTS
from slotwise_protocol.messages import Message
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.mac.device import WARMUP_POLLS, DeviceRadio
from slotwise_runtime.mac.downlink.entries import build_flow_entry
from slotwise_runtime.phy.mcs import MCS_TABLES
from slotwise_runtime.phy.nr_channel import NrChannel, ReportSchedule
from slotwise_runtime.phy.transport_block import (
    compute_block_error_rate,
    compute_effective_sinr,
    segment_block,
)
from slotwise_runtime.rng import BLOCK_SLOTS, Seed, compute_stagger
from slotwise_runtime.scenario.schema import DownlinkScenario

_STAGGER_SLOTS = 100


class NrRadio(DeviceRadio):
    """Slot t has the channel's sample t + 1."""

    def __init__(self, scenario: DownlinkScenario, name: str) -> None:
        self._scenario = scenario
        self._config = next(device for device in scenario.devices if device.name == name)
        self._schedule = ReportSchedule(scenario)
        self._mcs_table, self._subband_count = MCS_TABLES[scenario.radio.mcs_table], scenario.radio.subbands
        # Enough for the next report, even after the longest sleep. Each device draws in other slots.
        self._prefetch_slots = 2 * MAX_SLEEP_SLOTS + 2 + compute_stagger(name, BLOCK_SLOTS)

    def reset(self, seed: int, spec: PolicySpec) -> None:
        self.policy_spec = spec
        self._channel = NrChannel(self._scenario, [self._config], Seed(seed), 1)
        self._blocks: dict[int, tuple[Any, Any]] = {}
        """The SINRs and the decoding draws by block number, as memoryviews, whose items are Python floats."""
        self._cqi, self._first_report, self._end_sample = b"", 0, 0
        self._combined: dict[int, tuple[int, float]] = {}
        """By HARQ process: the first slot of its block, and the sum of that block's SINRs."""
        self._load_samples(0, self._prefetch_slots)

    def warm_up(self) -> None:
        poll = encode([messages.Block(0, 0, 0, 2**self._subband_count - 1, 0, 24, True), messages.Slot(0)])
        for _ in range(WARMUP_POLLS):
            encode(self.handle_poll(0, decode_at_device(poll)))
        self._combined.clear()

    def build_entry(self, slot: int) -> messages.Entry:
        # The first reports end in different slots, so that the devices are not all polled in one.
        slot_count = MAX_SLEEP_SLOTS - compute_stagger(self._config.name, _STAGGER_SLOTS) if slot < 0 else 1
        return build_flow_entry(self._scenario, self._config, cqi=self._read_reports(slot + 1, slot_count))

    def handle_poll(self, slot: int, poll: list[messages.ToDevice]) -> list[Message]:
        if self._end_sample <= slot + 1:
            self._load_samples(slot, 2)
        ack, needs_reports = None, True
        for message in poll:
            if isinstance(message, messages.Block) and message.slot == slot:
                ack, needs_reports = self._decode_block(message), message.csi
        return [
            messages.Harq(slot, ack, self._read_reports(slot + 1, MAX_SLEEP_SLOTS) if needs_reports else b"")
        ]

    def run_deferred_work(self, slot: int) -> None:
        if self._end_sample < slot + self._prefetch_slots:
            self._load_samples(slot, self._prefetch_slots)

    def _decode_block(self, block: messages.Block) -> bool:
        if block.subbands >> self._subband_count or block.mcs >= len(self._mcs_table):
            raise PeerError(f"Block.subbands={block.subbands:#x} or Block.mcs={block.mcs} is out of range")
        block_number, row = divmod(block.slot + 1, BLOCK_SLOTS)
        sinrs, draws = self._blocks[block_number]
        mcs, sinr = (
            self._mcs_table[block.mcs],
            sinrs[row * self._subband_count : (row + 1) * self._subband_count],
        )
        total = compute_effective_sinr.function(sinr, block.subbands, mcs.beta)
        first_slot, earlier_total = self._combined.get(block.process, (None, 0.0))
        if first_slot == block.first_slot:
            total += earlier_total
        self._combined[block.process] = block.first_slot, total
        code_blocks = segment_block.function(block.bits, mcs.rate_x1024)
        error_rate = compute_block_error_rate.function(total, mcs.median_sinr_db, mcs.sigma_db, *code_blocks)
        return bool(draws[row] >= error_rate)

    def _read_reports(self, first_slot: int, slot_count: int) -> bytes:
        """Return the reports that the decisions of `slot_count` slots see, as many as a message holds."""
        if self._end_sample < first_slot + slot_count:
            self._load_samples(max(first_slot - 1, 0), slot_count + 1)
        first_report = self._schedule.get_visible_report(first_slot)
        report_count = self._schedule.get_visible_report(first_slot + slot_count - 1) + 1 - first_report
        offset = (first_report - self._first_report) * self._subband_count
        report_count = min(report_count, MAX_CQI_BYTES // self._subband_count)
        return self._cqi[offset : offset + report_count * self._subband_count]

    def _load_samples(self, slot: int, slot_count: int) -> None:
        """Sample whole blocks up to sample `slot` + `slot_count`, and drop what `slot` no longer needs."""
        first_report = self._schedule.get_visible_report(slot)
        first_sample = first_report * self._schedule.period_slots
        if first_sample >= self._end_sample + BLOCK_SLOTS:
            self._cqi, self._end_sample = b"", first_sample - first_sample % BLOCK_SLOTS
        while self._end_sample < slot + slot_count:
            block = self._channel.sample_block(self._end_sample)
            views = block.sinr.ravel().data, block.decoding_draws.ravel().data
            self._blocks[self._end_sample // BLOCK_SLOTS] = views
            if not self._cqi:
                self._first_report = block.first_report
            self._cqi += block.cqi.tobytes()
            self._end_sample += BLOCK_SLOTS
        self._blocks = {
            number: each for number, each in self._blocks.items() if number >= slot // BLOCK_SLOTS
        }
        self._cqi = self._cqi[(first_report - self._first_report) * self._subband_count :]
        self._first_report = first_report

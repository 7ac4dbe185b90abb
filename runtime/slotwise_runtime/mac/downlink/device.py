"""A device of the paper's radio: it samples its channel, reports it in blocks, and acknowledges grants."""

import struct

from slotwise_protocol import messages
from slotwise_protocol.codec import decode_at_device, encode
from slotwise_protocol.limits import MAX_SLEEP_SLOTS
from slotwise_protocol.messages import Message
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.mac.device import WARMUP_POLLS, DeviceRadio
from slotwise_runtime.mac.downlink.entries import build_flow_entry, resolve_live_flow
from slotwise_runtime.phy.fading import Channel
from slotwise_runtime.phy.link_adaptation import compute_decoded_count, compute_packets_per_mbps
from slotwise_runtime.rng import BLOCK_SLOTS, Seed, compute_stagger
from slotwise_runtime.scenario.schema import DownlinkScenario

_SAMPLE = struct.Struct("<f")
_REPORT_SAMPLES = MAX_SLEEP_SLOTS
_STAGGER_SLOTS = 150
_PREFETCH_SAMPLES = MAX_SLEEP_SLOTS + _REPORT_SAMPLES + 1
"""Enough for the next report, even after the longest sleep."""


class DownlinkRadio(DeviceRadio):
    """The channel's sample 0 is reported on joining, and slot t has sample t + 1."""

    def __init__(self, scenario: DownlinkScenario, name: str) -> None:
        self._scenario = scenario
        self._config = next(device for device in scenario.devices if device.name == name)
        self._packets_per_mbps = compute_packets_per_mbps(scenario.slot_ms, scenario.packet_bits)
        flow = resolve_live_flow(scenario, self._config)
        self._segmented_bits = scenario.packet_bits * flow.is_segmented(scenario)

    def reset(self, seed: int, spec: PolicySpec) -> None:
        self.policy_spec = spec
        self._channel = Channel(self._scenario, [self._config], Seed(seed), 1)
        self._samples = b""
        self._first_sample = self._end_sample = 0
        self._load_samples(0, _PREFETCH_SAMPLES)

    def warm_up(self) -> None:
        for _ in range(WARMUP_POLLS):
            encode(self.handle_poll(0, decode_at_device(encode([messages.Grant(0, 1), messages.Slot(0)]))))

    def build_entry(self, slot: int) -> messages.Entry:
        # The first blocks end in different slots, so that the devices are not all polled in one.
        block_length = _REPORT_SAMPLES - compute_stagger(self._config.name, _STAGGER_SLOTS) if slot < 0 else 0
        rate_mbps, block = self._read_samples(slot + 1, 1 + block_length)
        return build_flow_entry(self._scenario, self._config, rate_mbps=rate_mbps, next_rates_mbps=block)

    def handle_poll(self, slot: int, poll: list[messages.ToDevice]) -> list[Message]:
        rate_mbps, next_rates_mbps = self._read_samples(slot + 1, _REPORT_SAMPLES)
        acknowledged = 0
        for message in poll:
            if isinstance(message, messages.Grant) and message.slot == slot:
                acknowledged = compute_decoded_count(
                    rate_mbps, self._packets_per_mbps, message.packets, self._segmented_bits
                )
        return [messages.Report(slot, rate_mbps, acknowledged, next_rates_mbps)]

    def run_deferred_work(self, slot: int) -> None:
        if self._end_sample <= slot + _PREFETCH_SAMPLES:
            self._load_samples(max(slot, self._first_sample), _PREFETCH_SAMPLES + 1)

    def _read_samples(self, first_sample: int, sample_count: int) -> tuple[float, bytes]:
        """Return sample number `first_sample`, and the `sample_count` - 1 samples that follow it."""
        if first_sample + sample_count > self._end_sample:
            self._load_samples(first_sample, sample_count)
        offset = (first_sample - self._first_sample) * _SAMPLE.size
        (rate_mbps,) = _SAMPLE.unpack_from(self._samples, offset)
        return rate_mbps, self._samples[offset + _SAMPLE.size : offset + sample_count * _SAMPLE.size]

    def _load_samples(self, first_sample: int, sample_count: int) -> None:
        """Sample whole blocks until the range is covered, and drop the samples before it."""
        if first_sample >= self._end_sample + BLOCK_SLOTS:
            self._samples = b""
            self._first_sample = self._end_sample = first_sample - first_sample % BLOCK_SLOTS
        while self._end_sample < first_sample + sample_count:
            self._samples += self._channel.sample_block(self._end_sample).astype("<f4", copy=False).tobytes()
            self._end_sample += BLOCK_SLOTS
        self._samples = self._samples[(first_sample - self._first_sample) * _SAMPLE.size :]
        self._first_sample = first_sample

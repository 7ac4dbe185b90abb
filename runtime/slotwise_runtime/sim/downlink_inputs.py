"""What no decision changes in a downlink cell: its initial state, its arrivals and its channel."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.phy.fading import Channel
from slotwise_runtime.phy.link_adaptation import compute_packets_per_mbps
from slotwise_runtime.phy.nr_channel import Cqis, NrChannel, ReportSchedule, compute_cqi_rates
from slotwise_runtime.rng import BLOCK_SLOTS, BlockCache, Seed
from slotwise_runtime.scenario.flows import Flow, resolve_flows
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.scenario.user_models import (
    FailureStream,
    ModelStream,
    get_arrival_model,
    get_error_model,
)
from slotwise_runtime.traffic.downlink_arrivals import ArrivalModel, ModelledArrivals, create_arrival_model
from slotwise_runtime.traffic.queues import Queues


class DownlinkInputs(Protocol):
    """The inputs of the paper's model, for which it is enough to count packets."""

    def create_queues(self, copies: tuple[int, ...]) -> Queues:
        """Return the queues before slot 0, of shape (*copies, E, K)."""

    def read_slot(self, slot: int) -> tuple[Floats, Floats]:
        """Return the packets that arrive, and the rate that the next decision sees: float32, (E, K).

        On the paper's radio that is the rate of `slot` itself.
        """


class NrSlot(NamedTuple):
    """The NR channel in one slot, as contiguous float32."""

    sinr: Floats
    """(E, K, S), linear."""
    decoding_draws: Floats
    """(E, K)"""
    next_subband_rates: Floats
    """(E, K, S): the `Queues.subband_rates` of the next decision."""


_ChannelSampler = Callable[[int], Sequence[tuple[Floats, NrSlot | None]]]


@runtime_checkable
class PacketInputs(DownlinkInputs, Protocol):
    """The inputs of any `scenario`, with which the simulator can follow each packet."""

    scenario: DownlinkScenario
    flows: list[Flow]

    def read_packet_bits(self, slot: int) -> Ints:
        """Return the size of each packet that arrives in `slot`: int32, (E, K)."""

    def read_nr_slot(self, slot: int) -> NrSlot:
        """Return the channel of `slot`, on the model "nr"."""


class SampledInputs:
    """A scenario's inputs on the draws of `seed`. Slots are read in order, by any number of simulators."""

    def __init__(
        self,
        scenario: DownlinkScenario,
        seed: Seed,
        episode_count: int,
    ) -> None:
        self.scenario, self.flows = scenario, resolve_flows(scenario)
        self._seed, self._episode_count = seed, episode_count
        self._rewind()

    def create_queues(self, copies: tuple[int, ...]) -> Queues:
        if self._channel.first_slot > 0 or self._arrivals.first_slot > 0:
            self._rewind()
        capacity = self.scenario.buffer_packets
        backlog = capacity if self.scenario.initial_buffer == "full" else 0
        rate, nr_slot = self._channel[0]
        queues = Queues.create(capacity, np.tile(rate, (*copies, 1, 1)), backlog)
        queues.subband_rates = nr_slot.next_subband_rates if nr_slot else None
        return queues

    def read_slot(self, slot: int) -> tuple[Floats, Floats]:
        return self._arrivals[slot][0], self._channel[slot + 1][0]

    def read_packet_bits(self, slot: int) -> Ints:
        return self._arrivals[slot][1]

    def read_nr_slot(self, slot: int) -> NrSlot:
        nr_slot = self._channel[slot + 1][1]
        assert nr_slot
        return nr_slot

    def _rewind(self) -> None:
        scenario, seed, episode_count = self.scenario, self._seed, self._episode_count
        models = [
            ModelledArrivals(ModelStream(model, seed, episode_count), flow.packet_bits)
            if (model := get_arrival_model(device))
            else create_arrival_model(device.name, flow, scenario.slot_ms, seed, episode_count)
            for device, flow in zip(scenario.devices, self.flows, strict=True)
        ]
        # Bound methods of this object would form a reference cycle, and keep the blocks until a full garbage
        # collection.
        self._arrivals: BlockCache[tuple[Floats, Ints]] = BlockCache(
            partial(_sample_arrivals, models, episode_count)
        )
        sample_channel: _ChannelSampler = (
            _NrSampler(scenario, seed, episode_count)
            if scenario.radio.model == "nr"
            else partial(
                _sample_rates,
                Channel(scenario, scenario.devices, seed, episode_count),
                compute_packets_per_mbps(scenario.slot_ms, scenario.packet_bits),
            )
        )
        failures = {
            index: FailureStream(model, seed, episode_count)
            for index, device in enumerate(scenario.devices)
            if (model := get_error_model(device))
        }
        self._channel: BlockCache[tuple[Floats, NrSlot | None]] = BlockCache(
            partial(_apply_failures, sample_channel, failures) if failures else sample_channel
        )


class _NrSampler:
    """Pairs each sample of the channel with the report that the following decision sees."""

    def __init__(self, scenario: DownlinkScenario, seed: Seed, episode_count: int) -> None:
        self._channel = NrChannel(scenario, scenario.devices, seed, episode_count)
        self._schedule = ReportSchedule(scenario)
        self._cqi_rates = compute_cqi_rates(scenario)
        self._reports: dict[int, tuple[Floats, Floats]] = {}

    def __call__(self, first_sample: int) -> list[tuple[Floats, NrSlot]]:
        block = self._channel.sample_block(first_sample)
        rates, subband_rates = convert_reports(block.cqi, self._cqi_rates)
        oldest_report = self._schedule.get_visible_report(first_sample)
        self._reports = {
            number: report for number, report in self._reports.items() if number >= oldest_report
        }
        self._reports.update(enumerate(zip(rates, subband_rates, strict=True), block.first_report))
        rows = []
        for sample, (sinr, draws) in enumerate(zip(*block[:2], strict=True), first_sample):
            rate, next_subband_rates = self._reports[self._schedule.get_visible_report(sample)]
            rows.append((rate, NrSlot(sinr, draws, next_subband_rates)))
        return rows


def convert_reports(cqi: Cqis, cqi_rates: Floats) -> tuple[Floats, Floats]:
    """Return the wideband and the sub-band rates of `cqi`, (..., S). `cqi_rates` is `compute_cqi_rates`'s."""
    rates, subband_rates = np.empty(cqi.shape[:-1], np.float32), np.empty(cqi.shape, np.float32)
    _fill_rates.compiled(cqi.ravel(), cqi_rates, rates.ravel(), subband_rates.ravel())
    return rates, subband_rates


@kernel("void(u1[::1], f4[:, ::1], f4[::1], f4[::1])", allocates=False)
def _fill_rates(cqi: Cqis, cqi_rates: Floats, rates: Floats, subband_rates: Floats) -> None:
    for report in range(len(rates)):
        total = 0.0
        for subband in range(len(cqi_rates)):
            index = report * len(cqi_rates) + subband
            subband_rates[index] = cqi_rates[subband, cqi[index]]
            total += subband_rates[index]
        rates[report] = total


def _sample_arrivals(models: list[ArrivalModel], episode_count: int, _slot: int) -> list[tuple[Floats, Ints]]:
    counts, sizes = zip(*(model.sample_block() for model in models), strict=True)
    block = np.ascontiguousarray(np.array(counts, np.float32).transpose(1, 2, 0))
    is_constant = all(isinstance(size, int) for size in sizes)
    bits = np.empty((1 if is_constant else BLOCK_SLOTS, episode_count, len(models)), np.int32)
    for index, size in enumerate(sizes):
        bits[..., index] = size
    return list(zip(block, [bits[0]] * BLOCK_SLOTS if is_constant else bits, strict=True))


def _apply_failures(
    sample_channel: _ChannelSampler, failures: dict[int, FailureStream], first_sample: int
) -> Sequence[tuple[Floats, NrSlot | None]]:
    """Where a user's model fails a slot, an NR block is lost, and the paper's radio has the rate 0."""
    rows = sample_channel(first_sample)
    # Sample t + 1 is the channel of slot t.
    first_slot = max(first_sample - 1, 0)
    slot_rows = rows[first_slot + 1 - first_sample :]
    fails = np.zeros((len(slot_rows), *rows[0][0].shape), bool)
    for index, stream in failures.items():
        fails[..., index] = stream.read_rows(first_slot, len(slot_rows))
    for (rate, nr_slot), has_failed in zip(slot_rows, fails, strict=True):
        if nr_slot:
            nr_slot.decoding_draws[has_failed] = -1
        else:
            rate[has_failed] = 0
    return rows


def _sample_rates(
    channel: Channel, packets_per_mbps: np.float32, first_sample: int
) -> list[tuple[Floats, None]]:
    block = channel.sample_block(first_sample)
    block *= packets_per_mbps
    return [(rate, None) for rate in block]

"""The downlink slot. Evaluation, training, the environments and the live cell all step this simulator."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.phy.link_adaptation import compute_carried_bits
from slotwise_runtime.phy.transport_block import ErrorModel
from slotwise_runtime.scenario.flows import Flow, is_paper_model
from slotwise_runtime.scenario.user_models import get_block_error_model
from slotwise_runtime.sim import nr_link
from slotwise_runtime.sim.downlink_inputs import DownlinkInputs, NrSlot, PacketInputs, SampledInputs
from slotwise_runtime.sim.nr_link import NrLink
from slotwise_runtime.traffic.packet_buffers import (
    ACKNOWLEDGED_BITS,
    END_BIT,
    IS_SEGMENTED,
    SENT_BIT,
    PacketBuffers,
    advance_buffers,
    enqueue_packets,
    publish_backlog,
)
from slotwise_runtime.traffic.queues import (
    BACKLOG,
    CAPACITY,
    COUNTER_ROWS,
    DELAY_BUDGET,
    DROPPED,
    ELIGIBLE,
    GUARANTEED,
    LOST_PACKETS,
    NO_DEVICE,
    PRIORITY_LEVEL,
    SERVED,
    Queues,
    advance_queues,
    advance_recent_served,
    transmit_packets,
)

__all__ = ["Action", "DownlinkInputs", "DownlinkSimulator", "SampledInputs"]

Action = NDArray[Any]
"""A device index, int64 of shape (...,), or priorities, float32 of shape (..., K) or (..., K, S)."""

_RESERVE_SLOTS = 64
_FULL_BUFFER_BITS_PER_HZ = 10
"""A full buffer shows a backlog of at least this many bit/s/Hz over a slot, which is more than NR carries."""


class DownlinkSimulator:
    """Steps a batch of episodes in place. The leading axes `copies` share each episode's draws.

    It follows each packet in `buffers` if the scenario needs that, or to `measure_delays`. Otherwise it only
    counts packets, which gives the same results faster. `link` is the state of an NR radio.
    """

    def __init__(
        self,
        inputs: DownlinkInputs,
        copies: tuple[int, ...] = (),
        *,
        measure_delays: bool = False,
        error_model: ErrorModel | None = None,
    ) -> None:
        self.inputs = inputs
        self._copies, self._error_model = copies, error_model
        self._follows_packets = False
        if isinstance(inputs, PacketInputs):
            self._packet_inputs = inputs
            self._error_model = error_model or get_block_error_model(inputs.scenario)
            self._follows_packets = measure_delays or not is_paper_model(inputs.scenario)
        self.reset()

    def reset(self) -> Queues:
        """Return to the state before slot 0."""
        queues = self.queues = self.inputs.create_queues(self._copies)
        _, row_count, device_count = queues.state.shape
        self._outcome: Floats = np.zeros((3, row_count, device_count), np.float32)
        self._counters: Floats = np.zeros((COUNTER_ROWS, row_count, device_count))
        self.buffers: PacketBuffers | None = None
        self.link: NrLink | None = None
        if self._follows_packets:
            scenario = self._packet_inputs.scenario
            self.buffers = PacketBuffers(row_count, device_count, scenario.packet_bits)
            self.buffers.reserve(0, _RESERVE_SLOTS + 1)
            if scenario.radio.model == "nr":
                self.link = NrLink(scenario, row_count, device_count)
            for index, flow in enumerate(self._packet_inputs.flows):
                is_full = bool(queues.state[BACKLOG, 0, index])
                self.configure_device(index, flow)
                if is_full:
                    self.fill_buffer(index, flow)
        return queues

    @property
    def outcome(self) -> Floats:
        """The packets served, dropped and arrived in the latest slot, shape (3, ..., K)."""
        return self._outcome.reshape(3, *self.queues.shape)

    @property
    def totals(self) -> Floats:
        """The same since slot 0."""
        return self.counters[:3]

    @property
    def counters(self) -> Floats:
        """The totals, then each device's own packets that were delivered and lost, where it follows them."""
        return self._counters.reshape(COUNTER_ROWS, *self.queues.shape)

    def step(self, action: Action) -> None:
        """Simulate one slot. An index grants to that device alone, or to none if it is `NO_DEVICE`."""
        queues = self.queues
        if self.link:
            self.allocate_subbands(action)
            self._decode_blocks(self.link, self._packet_inputs.read_nr_slot(queues.slot))
            self.apply_feedback()
            return
        action = (action if action.dtype.kind != "f" else self.select_device(action)).ravel()
        arrivals, rate = self.inputs.read_slot(queues.slot)
        if self.buffers:
            _transmit_bits.compiled(self.buffers.cursors, self.buffers.unit_bits, action, rate)
            self._advance_buffers(self.buffers, arrivals, rate)
        else:
            queues.slot += 1
            _step.compiled(
                queues.state, queues.qos, queues.slot, action, arrivals, rate, self._outcome, self._counters
            )

    def select_device(self, priorities: Floats) -> Ints:
        """Return the device with data that `priorities` give the paper's radio to, shape (...,)."""
        state = self.queues.state
        action = np.empty(self.queues.shape[:-1], np.int64)
        _select_backlogged.compiled(priorities.reshape(state.shape[1:]), state, action.ravel())
        return action

    def apply(self, served: Floats) -> None:
        """End one slot of the paper's radio that delivered `served`, (B, K), outside the simulator."""
        queues = self.queues
        arrivals, rate = self.inputs.read_slot(queues.slot)
        if self.buffers:
            _acknowledge_bits.compiled(self.buffers.cursors, self.buffers.unit_bits, served)
            self._advance_buffers(self.buffers, arrivals, rate)
            return
        queues.slot += 1
        self._outcome[SERVED] = served
        advance_queues.compiled(queues.state, queues.slot, arrivals, rate, self._outcome, self._counters)
        advance_recent_served.compiled(queues.qos, served)

    def allocate_subbands(self, action: Action) -> None:
        """Begin an NR slot: fill `link.grants`."""
        queues = self.queues
        assert self.link and self.buffers and queues.subband_rates is not None  # noqa: PT018
        _, row_count, device_count = queues.state.shape
        if action.dtype.kind != "f":
            is_chosen = action.reshape(row_count, 1) == np.arange(device_count)
            action = np.where(is_chosen, np.float32(0), np.float32(-np.inf))
        priorities = action.reshape(row_count, device_count, -1)
        nr_link.allocate_subbands.compiled(
            self.link.arrays, self.buffers.arrays, queues.state, queues.qos, queues.slot, priorities,
            queues.subband_rates,
        )  # fmt: skip

    def apply_feedback(self) -> None:
        """End an NR slot, with the feedback in `link.grants`."""
        queues = self.queues
        assert self.link and self.buffers  # noqa: PT018
        nr_link.apply_feedback.compiled(self.link.arrays, self.buffers.arrays, queues.qos, queues.slot)
        queues.subband_rates = self._packet_inputs.read_nr_slot(queues.slot).next_subband_rates
        self._advance_buffers(self.buffers, *self.inputs.read_slot(queues.slot))

    def enqueue_packet(self, index: int, bits: int, row: int = 0, *, count: int = 1) -> int:
        """Append `count` packets from outside the inputs, as of this slot's start. Returns how many fit.

        `buffers.get_departures` tells what becomes of them.
        """
        buffers, queues = self.buffers, self.queues
        assert buffers
        buffers.reserve_batch(row, index, queues.slot, _RESERVE_SLOTS)
        admitted_count = enqueue_packets.compiled(
            buffers.arrays, row, index, count, max(bits, 1), queues.slot
        )
        publish_backlog.compiled(buffers.arrays, queues.state, queues.qos, row, index, queues.slot)
        return admitted_count

    def configure_device(self, index: int, flow: Flow) -> None:
        """Give a device the buffer and the QoS of `flow`."""
        buffers, queues, scenario = self.buffers, self.queues, self._packet_inputs.scenario
        assert buffers
        buffers.configure_device(
            index,
            scenario.buffer_packets,
            flow.budget_slots,
            is_segmented=flow.is_segmented(scenario),
            is_full_buffer=flow.is_full_buffer,
        )
        packets_per_mbps = 1e3 * scenario.slot_ms / scenario.packet_bits
        capacity = scenario.buffer_packets * (flow.packet_bits / scenario.packet_bits)
        if flow.is_full_buffer:
            peak_rate = _FULL_BUFFER_BITS_PER_HZ * scenario.radio.bandwidth_mhz * packets_per_mbps
            capacity = max(capacity, math.ceil(peak_rate))
        queues.state[CAPACITY, :, index] = capacity
        if capacity != scenario.buffer_packets or isinstance(queues.capacity, np.ndarray):
            queues.capacity = queues.state[CAPACITY, 0].copy()
        qos = (flow.budget_slots, flow.guaranteed_mbps * packets_per_mbps, flow.priority_level)
        for qos_row, value in zip((DELAY_BUDGET, GUARANTEED, PRIORITY_LEVEL), qos, strict=True):
            queues.qos[qos_row, :, index] = value
        buffers.fill_device(index, 0, 0, queues)

    def fill_buffer(self, index: int, flow: Flow) -> None:
        """Fill a device's buffer, with packets that do not count as arrivals."""
        queues = self.queues
        if not self.buffers:
            queues.state[BACKLOG, :, index] = queues.state[CAPACITY, :, index]
        elif not flow.is_full_buffer:
            self.buffers.fill_device(
                index, self._packet_inputs.scenario.buffer_packets, flow.packet_bits, queues
            )

    def clear_device(self, index: int) -> None:
        """Drop a device's packets, in a simulator with one row."""
        queues = self.queues
        if self.buffers:
            bits, packet_count = self.buffers.clear_device(index)
            self._counters[DROPPED, 0, index] += bits / self.buffers.unit_bits
            self._counters[LOST_PACKETS, 0, index] += packet_count
            self.buffers.fill_device(index, 0, 0, queues)
        else:
            self._counters[DROPPED, 0, index] += int(queues.state[BACKLOG, 0, index])
            queues.state[BACKLOG, 0, index] = 0
        if self.link:
            self.link.clear_device(index)

    def add_device(self, capacity: float) -> None:
        """Append a device with an empty buffer. `inputs` must have a column for it from now on."""
        queues = self.queues
        added = Queues.create(capacity, np.zeros((*queues.shape[:-1], 1)), 0)
        queues.state = np.concatenate((queues.state, added.state), -1)
        queues.qos = np.concatenate((queues.qos, added.qos), -1)
        queues.shape = (*queues.shape[:-1], queues.shape[-1] + 1)
        if isinstance(queues.capacity, np.ndarray):
            queues.capacity = queues.state[CAPACITY, 0].copy()
        padding = ((0, 0), (0, 0), (0, 1))
        self._outcome, self._counters = np.pad(self._outcome, padding), np.pad(self._counters, padding)
        if self.buffers:
            self.buffers.add_device()
        if self.link:
            self.link.add_device()

    def _decode_blocks(self, link: NrLink, channel: NrSlot) -> None:
        nr_link.decode_blocks.compiled(link.arrays, channel.sinr, channel.decoding_draws)
        if self._error_model is None:
            return
        rows, devices = np.nonzero(link.grants[..., nr_link.PROCESS] != nr_link.NO_PROCESS)
        if not len(rows):
            return
        blocks = (rows, devices, link.grants[rows, devices, nr_link.PROCESS])
        sinr_db, processes = 10 * np.log10(link.combined_sinr[blocks] + 1e-30), link.processes[blocks]
        error_rates = self._error_model(sinr_db, processes[:, nr_link.MCS], processes[:, nr_link.BLOCK_BITS])
        has_failed = channel.decoding_draws[rows % len(channel.sinr), devices] < error_rates
        link.grants[rows, devices, nr_link.FEEDBACK] = np.where(has_failed, nr_link.NACK, nr_link.ACK)

    def _advance_buffers(self, buffers: PacketBuffers, arrivals: Floats, rate: Floats) -> None:
        queues = self.queues
        packet_bits = self._packet_inputs.read_packet_bits(queues.slot)
        queues.slot += 1
        advance_buffers.compiled(
            buffers.arrays, queues.state, queues.qos, queues.slot, arrivals, packet_bits, rate, self._outcome,
            self._counters,
        )  # fmt: skip
        if not queues.slot % _RESERVE_SLOTS:
            buffers.reserve(queues.slot, _RESERVE_SLOTS)


@kernel("void(f4[:, ::1], f4[:, :, ::1], i8[::1])", allocates=False)
def _select_backlogged(priorities: Floats, state: Floats, action: Ints) -> None:
    for row in range(len(priorities)):
        action[row], highest = NO_DEVICE, np.float32(-np.inf)
        for device in range(priorities.shape[1]):
            is_candidate = state[ELIGIBLE, row, device] and state[BACKLOG, row, device]
            if is_candidate and priorities[row, device] > highest:
                action[row], highest = device, priorities[row, device]


@kernel("void(i8[:, :, ::1], f8, i8[::1], f4[:, ::1])", allocates=False)
def _transmit_bits(cursors: Ints, unit_bits: float, action: Ints, rate: Floats) -> None:
    """Send device `action`, (B,), what the paper's radio carries at `rate`, (E, K), which repeats along B."""
    if len(action) != len(cursors):
        raise ValueError("the action must have one device index for each episode")
    for row, device in enumerate(action):
        if 0 <= device < cursors.shape[1]:
            cursor = cursors[row, device]
            bits = compute_carried_bits(rate[row % len(rate), device], unit_bits, cursor[IS_SEGMENTED] != 0)
            cursor[ACKNOWLEDGED_BITS] = min(bits, cursor[END_BIT] - cursor[SENT_BIT])
            cursor[SENT_BIT] += cursor[ACKNOWLEDGED_BITS]


@kernel("void(i8[:, :, ::1], f8, f4[:, ::1])", allocates=False)
def _acknowledge_bits(cursors: Ints, unit_bits: float, served: Floats) -> None:
    for row in range(served.shape[0]):
        for device in range(served.shape[1]):
            if served[row, device]:
                cursor, bits = cursors[row, device], round(served[row, device] * unit_bits)
                cursor[ACKNOWLEDGED_BITS] = min(bits, cursor[END_BIT] - cursor[SENT_BIT])
                cursor[SENT_BIT] += cursor[ACKNOWLEDGED_BITS]


@kernel(
    "void(f4[:, :, ::1], f4[:, :, ::1], i8, i8[::1], f4[:, ::1], f4[:, ::1], f4[:, :, ::1], f8[:, :, ::1])"
)
def _step(
    state: Floats,
    qos: Floats,
    slot_count: int,
    action: Ints,
    arrivals: Floats,
    rate: Floats,
    outcome: Floats,
    totals: Floats,
) -> None:
    if len(action) != state.shape[1]:
        raise ValueError("the action must have one device index for each episode")
    transmit_packets(state, action, rate, outcome[SERVED])
    advance_queues(state, slot_count, arrivals, rate, outcome, totals)
    advance_recent_served(qos, outcome[SERVED])

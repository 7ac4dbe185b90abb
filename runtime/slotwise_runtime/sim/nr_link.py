"""The NR link at the base station: sub-band allocation, link adaptation and HARQ.

A slot is `allocate_subbands`, then `decode_blocks` or the devices' own replies, then `apply_feedback`.
A device gets at most one transport block in a slot.
"""

from functools import lru_cache

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.phy.mcs import MCS_TABLES, compute_required_sinr_db, compute_thresholds_db
from slotwise_runtime.phy.transport_block import (
    compute_block_bits,
    compute_block_error_rate,
    compute_effective_sinr,
    segment_block,
)
from slotwise_runtime.scenario import nr_grid
from slotwise_runtime.scenario.schema import DownlinkScenario, Radio
from slotwise_runtime.traffic.packet_buffers import (
    ACKNOWLEDGED_BITS,
    BUFFERS,
    DISCARDED_TOTAL,
    END_BIT,
    HEAD_BIT,
    HOLD_BIT,
    SENT_BIT,
    UNBOUNDED_BIT,
    BufferArrays,
    remove_packets,
)
from slotwise_runtime.traffic.queues import ELIGIBLE, LINK_OFFSET

PROCESS_COUNT = 16
MAX_TRANSMISSIONS = 5
NACK_STEP_DB = 0.5
OFFSET_RANGE_DB = (-15.0, 6.0)
"""Limits the outer loop's windup where no MCS reaches the target. The widest CQI step is under 5 dB."""

# The fields of `NrLink.processes`. A process is free with no `FAILURES`, from its `READY_SLOT` on.
SUBBAND_MASK, MCS, BLOCK_BITS, FIRST_SLOT, FAILURES, READY_SLOT, _START_BIT, _DATA_BITS = range(8)
# The fields of `NrLink.grants`.
PROCESS, FEEDBACK, _FAILED_COUNT = range(3)
NO_PROCESS = -1
NO_REPLY, ACK, NACK = range(3)
"""The values of `FEEDBACK`. `NO_REPLY` is a failure that says nothing about the channel."""

# The rows of the MCS table, and the fields of the settings.
_THRESHOLD_DB, _RATE_X1024, _MEDIAN_SINR_DB, _SIGMA_DB, _BETA = range(5)
_RTT_SLOTS, _ACK_STEP_DB, _STEPS_PER_RATE = range(3)
_STEPS_PER_BIT = 128
"""The resolution of the table from efficiency to SINR."""
_SLOT_TYPES = "USD"
"""In ascending order of their data elements."""

LINK = (
    "Tuple((i8[:, :, :, ::1], i8[:, :, ::1], f8[:, :, ::1], i8[:, :, ::1], f8[:, ::1], i8[:, ::1], f8[::1]))"
)
"""The numba type of `NrLink.arrays`."""
LinkArrays = tuple[Ints, Ints, Floats, Ints, Floats, Ints, Floats]
# The rows of the index table.
_SUBBAND_PRBS, _PATTERN, _CANDIDATES = range(3)
_MAX_INDICES = 1024
"""No fewer than the devices of a cell, its sub-bands and the slots of its TDD pattern."""


class NrLink:
    """The HARQ state of B rows of K devices, and the tables of their radio."""

    def __init__(self, scenario: DownlinkScenario, row_count: int, device_count: int) -> None:
        radio = scenario.radio
        self.processes: Ints = np.zeros((row_count, device_count, PROCESS_COUNT, 8), np.int64)
        self.grants: Ints = np.zeros((row_count, device_count, 3), np.int64)
        """The `PROCESS` that each device is sent in this slot, or `NO_PROCESS`, and its `FEEDBACK`."""
        self.grants[..., PROCESS] = NO_PROCESS
        self.combined_sinr: Floats = np.zeros((row_count, device_count, PROCESS_COUNT))
        """The sum over each block's transmissions. Only `decode_blocks` uses it."""
        indices = np.zeros((3, max(_MAX_INDICES, device_count)), np.int64)
        indices[_SUBBAND_PRBS, : radio.subbands] = nr_grid.list_subband_prbs(radio)
        # The pattern's length comes first.
        pattern = [len(radio.tdd_pattern), *map(_SLOT_TYPES.index, radio.tdd_pattern)]
        indices[_PATTERN, : len(pattern)] = pattern
        settings = (
            radio.harq_rtt_slots,
            NACK_STEP_DB * radio.bler_target / (1 - radio.bler_target),
            _STEPS_PER_BIT * scenario.packet_bits / nr_grid.DATA_ELEMENTS["D"],
        )
        block_bits, mcs_table, sinr_db = _build_tables(radio)
        self._tables = (block_bits, mcs_table, indices, np.concatenate((settings, sinr_db)))
        self._update_arrays()

    def add_device(self) -> None:
        padding = ((0, 0), (0, 1), (0, 0))
        self.processes = np.pad(self.processes, (*padding, (0, 0)))
        self.grants, self.combined_sinr = np.pad(self.grants, padding), np.pad(self.combined_sinr, padding)
        self.clear_device(-1)
        self._update_arrays()

    def clear_device(self, index: int) -> None:
        """Forget a device's blocks."""
        self.processes[:, index] = self.grants[:, index] = 0
        self.grants[:, index, PROCESS] = NO_PROCESS

    def list_grants(self) -> dict[int, int]:
        """Return the mask of sub-bands of each device that row 0 sends a block to in this slot."""
        return {
            device: self.processes.item(0, device, process, SUBBAND_MASK)
            for device, process in enumerate(self.grants[0, :, PROCESS].tolist())
            if process != NO_PROCESS
        }

    def _update_arrays(self) -> None:
        self.arrays: LinkArrays = (self.processes, self.grants, self.combined_sinr, *self._tables)
        """What kernels take. `add_device` replaces it."""


@lru_cache(maxsize=32)
def _tabulate_block_bits(mcs_table: str, prb_count: int) -> Ints:
    """Return the transport block sizes by slot type, MCS and number of PRBs."""
    return np.array(
        [
            [
                compute_block_bits(*mcs[:2], count, nr_grid.DATA_ELEMENTS[slot_type])
                for count in range(prb_count + 1)
            ]
            for slot_type in _SLOT_TYPES
            for mcs in MCS_TABLES[mcs_table]
        ]
    ).reshape(len(_SLOT_TYPES), -1, prb_count + 1)


def _build_tables(radio: Radio) -> tuple[Ints, Floats, Floats]:
    """Return the block sizes, the MCS table, and the SINR in dB of each step of efficiency."""
    mcs_table = np.array(MCS_TABLES[radio.mcs_table]).T.copy()
    mcs_table[_THRESHOLD_DB] = compute_thresholds_db(radio.mcs_table, radio.bler_target)
    efficiencies = np.arange(1, 8 * _STEPS_PER_BIT + 1) / _STEPS_PER_BIT
    sinr_db = compute_required_sinr_db(efficiencies, radio.mcs_table)
    return _tabulate_block_bits(radio.mcs_table, nr_grid.get_prb_count(radio)), mcs_table, sinr_db


@kernel(
    f"void({LINK}, {BUFFERS}, f4[:, :, ::1], f4[:, :, ::1], i8, f4[:, :, ::1], f4[:, :, ::1])",
    allocates=False,
)
def allocate_subbands(
    link: LinkArrays,
    buffers: BufferArrays,
    state: Floats,
    qos: Floats,
    slot: int,
    priorities: Floats,
    subband_rates: Floats,
) -> None:
    """Fill the grants of `slot`: first the retransmissions that are due, each on its first sub-bands.

    Then each free sub-band, in order, goes to the eligible device with the highest of `priorities`, (B, K, S)
    or (B, K, 1), among those whose block does not yet hold their backlog. A priority of -inf or NaN, or a
    reported rate of 0, gets nothing. `subband_rates`, (E, K, S), repeats along B.
    """
    processes, grants, _, block_bits, mcs_table, indices, settings = link
    cursors, candidates = buffers[0], indices[_CANDIDATES]
    pattern_length = indices[_PATTERN, 0]
    slot_type = indices[_PATTERN, 1 + slot % pattern_length]
    device_count = grants.shape[1]
    first_device = slot % max(device_count, 1)
    for row in range(len(grants)):
        rates = subband_rates[row % len(subband_rates)]
        used_mask = candidate_count = 0
        for position in range(first_device, first_device + device_count):
            # The first device rotates, so that none always wins a tie or a contested retransmission.
            device = position - device_count if position >= device_count else position
            grants[row, device, PROCESS], grants[row, device, FEEDBACK] = NO_PROCESS, NO_REPLY
            if not (slot_type and state[ELIGIBLE, row, device]):
                continue
            chosen, oldest_slot = NO_PROCESS, slot
            for index in range(PROCESS_COUNT if grants[row, device, _FAILED_COUNT] else 0):
                process = processes[row, device, index]
                if (
                    process[FAILURES]
                    and process[READY_SLOT] <= slot
                    and process[FIRST_SLOT] < oldest_slot
                    and not process[SUBBAND_MASK] & used_mask
                    and indices[_PATTERN, 1 + process[FIRST_SLOT] % pattern_length] <= slot_type
                ):
                    chosen, oldest_slot = index, process[FIRST_SLOT]
            if chosen != NO_PROCESS:
                grants[row, device, PROCESS] = chosen
                used_mask |= processes[row, device, chosen, SUBBAND_MASK]
            elif cursors[row, device, END_BIT] > cursors[row, device, SENT_BIT]:
                candidates[candidate_count] = device
                candidate_count += 1

        subband = 0
        while subband < rates.shape[1] and candidate_count:
            winner, highest, column = -1, np.float32(-np.inf), min(subband, priorities.shape[2] - 1)
            for position in range(0 if used_mask >> subband & 1 else candidate_count):
                device = candidates[position]
                if priorities[row, device, column] > highest and rates[device, subband] > 0:
                    winner, highest = position, priorities[row, device, column]
            if winner < 0:
                subband += 1
                continue
            device = candidates[winner]
            cursor, index = cursors[row, device], grants[row, device, PROCESS]
            if index == NO_PROCESS:
                for free_index in range(PROCESS_COUNT):
                    process = processes[row, device, free_index]
                    if not process[FAILURES] and process[READY_SLOT] <= slot:
                        index = grants[row, device, PROCESS] = free_index
                        process[SUBBAND_MASK], process[FIRST_SLOT] = 0, slot
                        process[_START_BIT] = cursor[SENT_BIT]
                        break
            if index != NO_PROCESS:
                process = processes[row, device, index]
                process[SUBBAND_MASK] |= 1 << subband
                subband += 1
                # The mean of the reported efficiencies is an effective SINR by mutual information.
                rate, prb_count = np.float32(0), 0
                for each in range(subband):
                    is_granted = process[SUBBAND_MASK] >> each & 1
                    rate += rates[device, each] * np.float32(is_granted)
                    prb_count += indices[_SUBBAND_PRBS, each] * is_granted
                step = min(int(rate * settings[_STEPS_PER_RATE] / prb_count), len(settings) - 4)
                sinr_db, mcs = settings[3 + step] + qos[LINK_OFFSET, row, device], 0
                for each in range(1, mcs_table.shape[1]):
                    mcs += mcs_table[_THRESHOLD_DB, each] <= sinr_db
                process[MCS], process[BLOCK_BITS] = mcs, block_bits[slot_type, mcs, prb_count]
                cursor[SENT_BIT] = min(process[_START_BIT] + process[BLOCK_BITS], cursor[END_BIT])
                process[_DATA_BITS] = cursor[SENT_BIT] - process[_START_BIT]
            if index == NO_PROCESS or cursor[SENT_BIT] == cursor[END_BIT]:
                candidate_count -= 1
                for position in range(winner, candidate_count):
                    candidates[position] = candidates[position + 1]


@kernel(f"void({LINK}, f4[:, :, ::1], f4[:, ::1])", allocates=False)
def decode_blocks(link: LinkArrays, sinr: Floats, draws: Floats) -> None:
    """Set the `FEEDBACK` of each grant, with chase combining. `sinr` and `draws` repeat along B."""
    processes, grants, combined_sinr, _, mcs_table, _, _ = link
    for row in range(grants.shape[0]):
        episode = row % len(sinr)
        for device in range(grants.shape[1]):
            index = grants[row, device, PROCESS]
            if index == NO_PROCESS:
                continue
            process = processes[row, device, index]
            mcs = mcs_table[:, process[MCS]]
            total = compute_effective_sinr(sinr[episode, device], process[SUBBAND_MASK], mcs[_BETA])
            if process[FAILURES]:
                total += combined_sinr[row, device, index]
            combined_sinr[row, device, index] = total
            count, bits = segment_block(process[BLOCK_BITS], mcs[_RATE_X1024])
            error_rate = compute_block_error_rate(total, mcs[_MEDIAN_SINR_DB], mcs[_SIGMA_DB], count, bits)
            grants[row, device, FEEDBACK] = NACK if draws[episode, device] < error_rate else ACK


@kernel(f"void({LINK}, {BUFFERS}, f4[:, :, ::1], i8)", allocates=False)
def apply_feedback(link: LinkArrays, buffers: BufferArrays, qos: Floats, slot: int) -> None:
    """Apply the `FEEDBACK` of `slot` to the outer loop, the HARQ processes and the buffers.

    A block that fails `MAX_TRANSMISSIONS` times takes its packets with it. One whose packets have all been
    dropped is not sent again.
    """
    processes, grants, _, _, _, _, settings = link
    for row in range(grants.shape[0]):
        for device in range(grants.shape[1]):
            grant, cursor = grants[row, device], buffers[0][row, device]
            if grant[PROCESS] != NO_PROCESS:
                process = processes[row, device, grant[PROCESS]]
                if not process[FAILURES] and grant[FEEDBACK] != NO_REPLY:
                    step_db = settings[_ACK_STEP_DB] if grant[FEEDBACK] == ACK else -NACK_STEP_DB
                    offset_db = qos[LINK_OFFSET, row, device] + step_db
                    qos[LINK_OFFSET, row, device] = min(
                        max(offset_db, OFFSET_RANGE_DB[0]), OFFSET_RANGE_DB[1]
                    )
                process[READY_SLOT] = slot + int(settings[_RTT_SLOTS])
                if grant[FEEDBACK] == ACK:
                    cursor[ACKNOWLEDGED_BITS] += process[_DATA_BITS]
                    process[FAILURES] = 0
                else:
                    process[FAILURES] += 1
                    grant[_FAILED_COUNT] += 1
                if process[FAILURES] == MAX_TRANSMISSIONS:
                    end_bit = process[_START_BIT] + process[_DATA_BITS]
                    remove_packets(buffers, row, device, end_bit, DISCARDED_TOTAL, slot + 1)
                    process[FAILURES] = 0
            if grant[_FAILED_COUNT]:
                grant[_FAILED_COUNT], cursor[HOLD_BIT] = 0, UNBOUNDED_BIT
                for index in range(PROCESS_COUNT):
                    process = processes[row, device, index]
                    if process[FAILURES] and process[_START_BIT] + process[_DATA_BITS] <= cursor[HEAD_BIT]:
                        process[FAILURES] = 0
                    if process[FAILURES]:
                        grant[_FAILED_COUNT] += 1
                        cursor[HOLD_BIT] = min(cursor[HOLD_BIT], process[_START_BIT])

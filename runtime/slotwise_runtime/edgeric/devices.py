"""What the bridge keeps for each of the gNB's devices, and which of them an answer may choose or block.

A weight of 0 blocks a device's downlink, and also puts it last on the uplink. So a device that is behind on
the uplink is left out of the answer, and the gNB decides between it and the chosen one.
"""

import math

import numpy as np
from numpy.typing import NDArray

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.edgeric.wire import (
    ADMITTED_SDUS,
    BACKLOG_BYTES,
    CQI,
    DROPPED_SDUS,
    SCHEDULED_BYTES,
    SCHEDULED_PRBS,
    UPLINK_BACKLOG_BYTES,
    UPLINK_BYTES,
)
from slotwise_runtime.jit import kernel
from slotwise_runtime.traffic.queues import BACKLOG, CAPACITY, NO_DEVICE

Masks = NDArray[np.uint8]

# The rows of the history, float64 by the cell's device index.
(
    DROPPED_TOTAL, OFFERED_TOTAL, LAST_DROPPED, LAST_ADMITTED, HAS_PERIODIC_COUNTS,
    LAST_BACKLOG_BYTES, WAITING_SLOTS, REFUSAL_COUNT, RETRY_DELAY_SLOTS,
    UPLINK_MEAN_BYTES, UPLINK_WAITING_SLOTS,
) = range(11)  # fmt: skip
HISTORY_ROWS = 11
# The rows of the masks. IS_BLOCKABLE and HAS_DATA are subsets of IS_SCHEDULABLE.
IS_SCHEDULABLE, HAS_DATA, IS_BLOCKABLE = range(3)
MASK_ROWS = 3
# The rows of a slot's inputs to the cell.
RATE_MBPS, SERVED, ARRIVALS, REPORTED_BACKLOG = range(4)
INPUT_ROWS = 4

MAX_REFUSALS = 6
"""After this many unused slots, more than TDD has in a row, a chosen device is taken to have departed."""
_MAX_RETRY_EXPONENT = 14
_MIN_WAIT_LIMIT_SLOTS, _WAIT_LIMIT_SLOTS_PER_DEVICE = 20, 5
_UPLINK_STEP = 1 / 512
_MIN_UPLINK_RATIO = 0.97


@kernel("void(i8[:, ::1], i8, f8[:, ::1], i8)", allocates=False, inline=True)
def _count_drops(reports: Ints, column: int, history: Floats, index: int) -> None:
    """The gNB repeats its latest RLC counts. They are totals or, if one ever falls, those of a period."""
    dropped, admitted = float(reports[DROPPED_SDUS, column]), float(reports[ADMITTED_SDUS, column])
    new_dropped = dropped - history[LAST_DROPPED, index]
    new_admitted = admitted - history[LAST_ADMITTED, index]
    if min(new_dropped, new_admitted) < 0:
        history[HAS_PERIODIC_COUNTS, index] = 1
    if history[HAS_PERIODIC_COUNTS, index] and (new_dropped or new_admitted):
        new_dropped, new_admitted = dropped, admitted
    history[DROPPED_TOTAL, index] += new_dropped
    history[OFFERED_TOTAL, index] += new_dropped + new_admitted
    history[LAST_DROPPED, index], history[LAST_ADMITTED, index] = dropped, admitted


@kernel(
    "Tuple((f8, i8, i8, b1))(i8[:, ::1], i8[::1], f8[::1], i8, f4, f4[:, :, ::1], f4[:, :, ::1], f8[:, ::1])",
    allocates=False,
)
def apply_reports(
    reports: Ints,
    indices: Ints,
    cqi_rates_mbps: Floats,
    packet_bits: int,
    packets_per_mbps: np.float32,
    state: Floats,
    inputs: Floats,
    history: Floats,
) -> tuple[float, int, int, bool]:
    """Add a slot to `history`, and fill `inputs`. Column n of `reports` is the device `indices[n]`.

    Returns the packets, PRBs and grants scheduled, and whether one emptied a buffer.
    """
    served_total, prb_count, grant_count, has_emptied_buffer, has_uplink_grant = 0.0, 0, 0, False, False
    packets_per_byte = 8 / packet_bits
    for column in range(len(indices)):
        has_uplink_grant |= reports[UPLINK_BYTES, column] > 0
    for column, index in enumerate(indices):
        backlog_bytes, scheduled_bytes = reports[BACKLOG_BYTES, column], reports[SCHEDULED_BYTES, column]
        rate_mbps, served = cqi_rates_mbps[min(reports[CQI, column], 15)], scheduled_bytes * packets_per_byte
        backlog = min(math.ceil(backlog_bytes * packets_per_byte), state[CAPACITY, 0, index])
        if backlog == state[CAPACITY, 0, index]:
            # A full buffer hides its arrivals, which are taken to be all that its channel carries.
            arrivals = rate_mbps * packets_per_mbps
        else:
            arrivals = max(backlog - state[BACKLOG, 0, index] + served, 0)
        inputs[RATE_MBPS, 0, index], inputs[SERVED, 0, index] = rate_mbps, served
        inputs[ARRIVALS, 0, index], inputs[REPORTED_BACKLOG, 0, index] = arrivals, backlog
        served_total += served
        prb_count += reports[SCHEDULED_PRBS, column]

        if scheduled_bytes:
            grant_count += 1
            has_emptied_buffer |= (
                not backlog_bytes or 0 < history[LAST_BACKLOG_BYTES, index] <= scheduled_bytes
            )
            history[REFUSAL_COUNT, index] = history[RETRY_DELAY_SLOTS, index] = 0
        history[LAST_BACKLOG_BYTES, index] = backlog_bytes
        history[RETRY_DELAY_SLOTS, index] = max(history[RETRY_DELAY_SLOTS, index] - 1, 0)
        is_waiting = backlog_bytes > 0 and not scheduled_bytes
        history[WAITING_SLOTS, index] = (history[WAITING_SLOTS, index] + 1) * is_waiting

        uplink_bytes = reports[UPLINK_BYTES, column]
        mean_bytes = history[UPLINK_MEAN_BYTES, index] * (1 - _UPLINK_STEP) + uplink_bytes * _UPLINK_STEP
        # Arithmetic on subnormal numbers is slow.
        history[UPLINK_MEAN_BYTES, index] = mean_bytes if mean_bytes > 1e-20 else 0
        is_waiting = reports[UPLINK_BACKLOG_BYTES, column] > 0 and not uplink_bytes
        history[UPLINK_WAITING_SLOTS, index] += has_uplink_grant
        history[UPLINK_WAITING_SLOTS, index] *= is_waiting
        _count_drops(reports, column, history, index)
    return served_total, prb_count, grant_count, has_emptied_buffer


@kernel("Tuple((i8, b1, b1))(i8[:, ::1], i8[::1], f8[:, ::1], u1[:, ::1])", allocates=False)
def classify_devices(reports: Ints, indices: Ints, history: Floats, masks: Masks) -> tuple[int, bool, bool]:
    """Fill `masks` for the next slot.

    Returns the schedulable device with data that has waited longest, or `NO_DEVICE`; whether it is overdue;
    and whether a device with downlink data is exempt from blocking.
    """
    uplink_sum = uplink_squares = 0.0
    for index in indices:
        uplink_sum += history[UPLINK_MEAN_BYTES, index]
        uplink_squares += history[UPLINK_MEAN_BYTES, index] ** 2
    wait_limit_slots = max(_WAIT_LIMIT_SLOTS_PER_DEVICE * len(indices), _MIN_WAIT_LIMIT_SLOTS)
    longest_index, longest_slots, has_exemption = NO_DEVICE, -1.0, False
    for column, index in enumerate(indices):
        is_schedulable = reports[CQI, column] > 0 and not history[RETRY_DELAY_SLOTS, index]
        has_data = is_schedulable and reports[BACKLOG_BYTES, column] > 0
        # The mean is weighted by itself, so that devices with little to send do not lower it.
        is_behind = history[UPLINK_MEAN_BYTES, index] * uplink_sum < _MIN_UPLINK_RATIO * uplink_squares
        is_exempt = history[UPLINK_WAITING_SLOTS, index] >= (1 if is_behind else wait_limit_slots)
        masks[IS_SCHEDULABLE, index], masks[HAS_DATA, index] = is_schedulable, has_data
        masks[IS_BLOCKABLE, index] = has_data and not is_exempt
        has_exemption |= has_data and is_exempt
        if has_data and history[WAITING_SLOTS, index] > longest_slots:
            longest_index, longest_slots = index, history[WAITING_SLOTS, index]
    return longest_index, longest_slots >= wait_limit_slots, has_exemption


def count_refusal(history: Floats, index: int) -> None:
    """Note that the gNB left the slot of the chosen device unused. Retries back off exponentially."""
    history[REFUSAL_COUNT, index] += 1
    if (refusal_count := history[REFUSAL_COUNT, index]) >= MAX_REFUSALS:
        history[RETRY_DELAY_SLOTS, index] = 2 ** min(refusal_count, _MAX_RETRY_EXPONENT)

"""The public belief: the probability q that each device holds a packet, given the table and the feedback.

Every device computes the same q, and therefore the same group of devices that may transmit. Devices are taken
as independent. For a device with fixed windows q is the whole state; `queue_belief` has that of the others.
"""

import numpy as np

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.phy.collision_channel import ACK, IDLE, NACK, UNKNOWN
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.queue_belief import (
    ARRIVAL,
    BIN_COUNT,
    BIN_SLOTS,
    DEADLINE,
    FIRST_END,
    IS_NEW_PACKET,
    LAST_END,
    MAX_BINS,
    OFFSET,
    PACKETS,
    PERIOD,
    advance_bins,
    describe_arrivals,
    shift_oldest,
)

# Below 1, so that dividing by 1 - q is safe.
_MAX_BELIEF = 1 - 1e-9
_EPSILON = 1e-12
LOSS_DECAY = 0.995
RESYNC_SLOTS = 1024

ERROR_RATE, _FEEDBACK_LOSS = 2, 3
"""The columns of `rates`, (N, 4), after `ARRIVAL` and `PACKETS`."""
BELIEF, SLOTS_LEFT, LOST, _DEPARTED = range(4)
"""The rows of `state`, (4, E, N): q; the harmonic mean of the oldest packet's slots left; the expected number
of expired packets, which decays by `LOSS_DECAY` per slot; and the probability that the buffer is empty and
the packet of the current jitter window has already left it."""

BeliefArrays = tuple[Ints, Floats, Floats, Floats, Floats, int]
BELIEF_TYPE = "Tuple((i8[:, ::1], f8[:, ::1], f8[:, :, ::1], f8[:, :, ::1], f8[:, :, ::1], i8))"


def create_belief(seat: Seat, *, resynchronizes: bool = True) -> BeliefArrays:
    """Return (timing, rates, bins, oldest, state, resync slots), on which `start_belief` must run first.

    A belief that `resynchronizes` returns to the prior at every multiple of the resync slots. That bounds the
    time for which a device that missed feedback or joined late can disagree with the others.
    """
    timing, arrivals = zip(*map(describe_arrivals, seat.table), strict=True)
    rates = [
        (min(probability, _MAX_BELIEF), packets, device.error_rate, seat.feedback_loss)
        for device, (probability, packets) in zip(seat.table, arrivals, strict=True)
    ]
    device_count = len(seat.table)
    bin_count = 0 if all(device.has_fixed_windows for device in seat.table) else MAX_BINS
    return (
        np.array(timing, np.int64),
        np.array(rates, np.float64),
        np.zeros((device_count, bin_count, IS_NEW_PACKET + 1)),
        np.zeros((device_count, seat.episodes, bin_count)),
        np.zeros((_DEPARTED + 1, seat.episodes, device_count)),
        RESYNC_SLOTS if resynchronizes else 0,
    )


def convert_feedback(feedback: Ints, episode_count: int) -> Ints:
    """Return `feedback` as a writable int8 array for the kernels, which do not check its shape."""
    if feedback.shape[1:] != (episode_count,):
        raise ValueError(f"feedback has shape {feedback.shape}, expected (T, {episode_count})")
    return np.array(feedback, np.int8, order="C")


@kernel("void(f8[:, ::1], f8[:, ::1], f8[:, ::1], b1[:, ::1])", allocates=False)
def select_group(belief: Floats, urgency: Floats, signal: Floats, group: Bools) -> None:
    """Fill `group` greedily while its value S rises. Shapes are (E, N).

    With P the probability that no member holds a packet, adding device j changes S by
    q_j (u_j (P + c_j (1 - P)) - S). Its `signal` c_j, 0 to 1, is the share of its urgency that a collision
    earns by revealing its packet. With c = 0, S = sum_i u_i q_i prod_{j != i} (1 - q_j).
    """
    for episode in range(len(belief)):
        for device in range(belief.shape[1]):
            group[episode, device] = False
        idle_probability, value = 1.0, 0.0
        while True:
            best, best_gain = -1, _EPSILON
            for device in range(belief.shape[1]):
                q = belief[episode, device]
                share = idle_probability + signal[episode, device] * (1 - idle_probability)
                gain = q * urgency[episode, device] * share - q * value
                if gain > best_gain and not group[episode, device]:
                    best, best_gain = device, gain
            if best < 0:
                break
            group[episode, best] = True
            value += best_gain
            idle_probability *= 1 - belief[episode, best]


@kernel(f"void({BELIEF_TYPE}, b1[:, ::1], i1[::1])", allocates=False)
def update_belief(belief: BeliefArrays, group: Bools, feedback: Ints) -> None:
    """Condition `belief` on one slot's `feedback`, (E,), given that only `group`, (E, N), could transmit.

    Member i is delivered with probability s_i = (1 - e_i) q_i prod_{j != i} (1 - q_j), where e is the error
    rate. After a NACK, q_i' = (q_i - s_i) / P(NACK). After an ACK, i was the sender with s_i / sum_j s_j.
    `UNKNOWN` counts as the most probable feedback: an average would never equal the other devices' belief.
    """
    timing, rates, bins, oldest, state, _ = belief
    for episode in range(len(group)):
        idle_probability, success_probability = 1.0, 0.0
        for device in range(group.shape[1]):
            if group[episode, device]:
                idle_probability *= 1 - state[BELIEF, episode, device]
        for device in range(group.shape[1]):
            if group[episode, device]:
                q = state[BELIEF, episode, device]
                success_probability += q * idle_probability / (1 - q) * (1 - rates[device, ERROR_RATE])
        nack_probability = 1 - idle_probability - success_probability
        outcome = feedback[episode]
        if outcome == UNKNOWN:
            outcome = ACK if success_probability > idle_probability else IDLE
            outcome = NACK if nack_probability > 0.5 else outcome
        # A NACK that the belief rules out, as from a desynchronized device, carries no information.
        if outcome == NACK and nack_probability <= _EPSILON:
            continue
        for device in range(group.shape[1]):
            q = state[BELIEF, episode, device]
            if not group[episode, device] or q == 0:
                continue
            success = q * idle_probability / (1 - q) * (1 - rates[device, ERROR_RATE])
            # With feedback loss, a member may have computed another group, and kept its packet.
            kept, served = q * rates[device, _FEEDBACK_LOSS], 0.0
            if outcome == NACK:
                kept = min(max((q - success) / nack_probability, 0.0), _MAX_BELIEF)
            elif outcome == ACK and success > 0:
                served = (1 - kept) * success / success_probability
            state[BELIEF, episode, device] = kept
            if timing[device, BIN_SLOTS]:
                count = timing[device, BIN_COUNT]
                departed = shift_oldest(bins, oldest, device, episode, count, kept / q, served / q, 0.0, 0)
                previous = min(state[_DEPARTED, episode, device] / (1 - q), 1.0)
                state[_DEPARTED, episode, device] = previous * (1 - kept - served) + departed


@kernel(f"void({BELIEF_TYPE}, i8, b1)", allocates=False)
def _advance_queues(belief: BeliefArrays, slot: int, is_reset: bool) -> None:
    """Apply the deadlines and arrivals of `slot` to the devices without fixed windows."""
    timing, rates, bins, oldest, state, _ = belief
    for device in range(len(timing)):
        if not timing[device, BIN_SLOTS]:
            continue
        old_count = timing[device, BIN_COUNT]
        if old_count and bins[device, 0, LAST_END] <= slot:
            packet_count = bins[device, 0, PACKETS] / bins[device, 0, ARRIVAL]
            for episode in range(state.shape[1]):
                state[LOST, episode, device] += oldest[device, episode, 0] * packet_count
                departed = shift_oldest(bins, oldest, device, episode, old_count, 1.0, 0.0, 0.0, 1)
                state[_DEPARTED, episode, device] += departed
            old_count -= 1
        hazard = advance_bins(timing, rates, bins, device, slot)
        count = timing[device, BIN_COUNT]
        is_new_window = (slot - timing[device, OFFSET]) % timing[device, PERIOD] == 0
        for episode in range(state.shape[1]):
            if count > old_count:
                oldest[device, episode, old_count] = 0
            if is_new_window or is_reset:
                state[_DEPARTED, episode, device] = 0
            if is_reset:
                shift_oldest(bins, oldest, device, episode, count, 0.0, 0.0, 1.0, 0)
            q = inverse_sum = 0.0
            for index in range(count):
                if index == count - 1 and not is_reset:
                    waiting = 1 - q - oldest[device, episode, index] - state[_DEPARTED, episode, device]
                    oldest[device, episode, index] += max(waiting, 0.0) * hazard
                q += oldest[device, episode, index]
                inverse_sum += oldest[device, episode, index] / max(bins[device, index, FIRST_END] - slot, 1)
            state[BELIEF, episode, device] = min(q, _MAX_BELIEF) if q > _EPSILON else 0.0
            state[SLOTS_LEFT, episode, device] = q / inverse_sum if q > _EPSILON else 0.0


@kernel(f"void({BELIEF_TYPE}, i8, b1)", allocates=False)
def advance_belief(belief: BeliefArrays, slot: int, is_start: bool) -> None:
    """Apply the deadlines and arrivals of `slot`, which follows the previous call's unless `is_start`."""
    timing, rates, bins, _, state, resync_slots = belief
    is_reset = resync_slots > 0 and (is_start or slot % resync_slots == 0)
    if bins.shape[1]:
        _advance_queues(belief, slot, is_reset)
    # With feedback loss `LOST` stays 0: its long memory would keep the devices' groups apart.
    decay = 0.0 if is_reset or rates[0, _FEEDBACK_LOSS] > 0 else LOSS_DECAY
    for device in range(len(timing)):
        period, deadline, age = (
            timing[device, PERIOD],
            timing[device, DEADLINE],
            slot - timing[device, OFFSET],
        )
        slots_left = max(deadline - age % period, 0) if age >= 0 else 0
        for episode in range(state.shape[1]):
            lost = state[LOST, episode, device]
            if not timing[device, BIN_SLOTS]:
                if is_reset or slots_left == 0 or slots_left == deadline:
                    lost += state[BELIEF, episode, device]
                    state[BELIEF, episode, device] = rates[device, ARRIVAL] if slots_left else 0.0
                state[SLOTS_LEFT, episode, device] = slots_left
            state[LOST, episode, device] = lost * decay


@kernel(f"void({BELIEF_TYPE}, b1[:, ::1], {BELIEF_TYPE}, b1[:, ::1])", allocates=False)
def branch_belief(parent: BeliefArrays, parent_group: Bools, belief: BeliefArrays, group: Bools) -> None:
    """Copy each episode of `parent` to the same number of consecutive episodes of `belief`."""
    parent_timing, _, parent_bins, parent_oldest, parent_state, _ = parent
    timing, _, bins, oldest, state, _ = belief
    for device in range(len(timing)):
        timing[device, BIN_COUNT] = parent_timing[device, BIN_COUNT]
        for index in range(timing[device, BIN_COUNT]):
            for column in range(bins.shape[2]):
                bins[device, index, column] = parent_bins[device, index, column]
    for episode in range(len(group)):
        source = episode * len(parent_group) // len(group)
        for device in range(len(timing)):
            group[episode, device] = parent_group[source, device]
            for row in range(len(state)):
                state[row, episode, device] = parent_state[row, source, device]
            for index in range(timing[device, BIN_COUNT]):
                oldest[device, episode, index] = parent_oldest[device, source, index]


@kernel(f"void({BELIEF_TYPE}, i8)", allocates=False)
def start_belief(belief: BeliefArrays, slot: int) -> None:
    """Discard all history, and go to `slot`.

    A belief that resynchronizes starts from the prior. Any other ignores the packets from before `slot`.
    """
    timing, rates, bins, _, state, resync_slots = belief
    state.fill(0)
    for device in range(len(timing)):
        timing[device, BIN_COUNT] = 0
        if timing[device, BIN_SLOTS] and resync_slots:
            for earlier in range(max(slot - timing[device, DEADLINE] - timing[device, BIN_SLOTS], 0), slot):
                advance_bins(timing, rates, bins, device, earlier)
    advance_belief(belief, slot, True)

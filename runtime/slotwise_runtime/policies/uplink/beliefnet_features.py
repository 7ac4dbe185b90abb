"""The inputs of `beliefnet`'s network, and the group that its outputs select.

A *candidate* is a device with q > 0 in an episode that has two or more of those. Each has one column.
"""

import math

import numpy as np

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.policies.uplink.beliefnet_network import (
    BATCH_COLUMNS,
    FEATURES,
    FIRST_OUTPUT_ROW,
    OUTPUTS,
    WEIGHT_COUNT,
    run_network,
)
from slotwise_runtime.policies.uplink.public_belief import (
    BELIEF,
    BELIEF_TYPE,
    LOSS_DECAY,
    LOST,
    SLOTS_LEFT,
    BeliefArrays,
    select_group,
)
from slotwise_runtime.policies.uplink.queue_belief import DEADLINE, JITTER, OFFSET, PACKETS, PERIOD
from slotwise_runtime.scenario.schema import DeviceTable

_STATIC_COUNT, _OUTPUT_COUNT = FEATURES.index("q"), len(OUTPUTS)
OFFSET_SLOTS = 20
_HORIZON_SLOTS = 24
_MAX_EXPONENT = 12.0
_MIN_RATE = 1e-5
_BELIEF, _URGENCY, _SIGNAL = range(3)
_ARRIVALS, _DUE, _HELD, _PEAK = range(4)


Workspace = tuple[Floats, Floats, Ints, Floats, Floats]
"""The static features followed by the arrival rate, (N, 9); the network's activations; each column's episode
and device, (2, C); packets by slots ahead, (4, horizon + 1); and `select_group`'s scores, (3, E, N)."""
WORKSPACE_TYPE = "Tuple((f8[:, ::1], f4[::1], i8[:, ::1], f8[:, ::1], f8[:, :, ::1]))"


def create_workspace(table: DeviceTable, episode_count: int) -> Workspace:
    """Return the static features of `table`, and zeroed buffers."""
    rates = np.array([max(device.packets_per_slot, _MIN_RATE) for device in table])
    mean_rate = rates @ rates / rates.sum()
    static = [
        (
            1,
            math.log(rate / mean_rate) / 2,
            math.log(min(device.deadline_slots, 200) / 8) / 2,
            min(max(-math.log10(max(1 - (device.reliability or 0), 1e-9)) - 1, 0), 3) / 2,
            device.events_per_slot > 0,
            min(10 * device.error_rate, 2),
            2 * min(rates.sum(), 1.5) - 1,
            2 * min(rate * max(device.period_slots, device.deadline_slots), 1) - 1,
            rate,
        )
        for device, rate in zip(table, rates, strict=True)
    ]
    return (
        np.array(static, np.float64),
        np.zeros((FIRST_OUTPUT_ROW + len(OUTPUTS)) * BATCH_COLUMNS, np.float32),
        np.zeros((2, BATCH_COLUMNS), np.int64),
        np.zeros((4, _HORIZON_SLOTS + 1)),
        np.zeros((3, episode_count, len(table))),
    )


@kernel("void(i8[:, ::1], f8[:, ::1], i8, f8[:, ::1])", allocates=False)
def _count_future_packets(timing: Ints, rates: Floats, slot: int, ahead: Floats) -> None:
    """Set the expected packets that arrive after `slot` and within h slots, and those also due by then."""
    ahead.fill(0)
    for device in range(len(timing)):
        period, jitter, age = timing[device, PERIOD], timing[device, JITTER], slot - timing[device, OFFSET]
        for window in range(-(age % period) if age >= 0 else -age, _HORIZON_SLOTS, period):
            for wait in range(max(window, 1), min(window + jitter + 1, _HORIZON_SLOTS)):
                ahead[_ARRIVALS, wait + 1] += rates[device, PACKETS]
                if wait + timing[device, DEADLINE] <= _HORIZON_SLOTS:
                    ahead[_DUE, wait + timing[device, DEADLINE]] += rates[device, PACKETS]
    for wait in range(_HORIZON_SLOTS):
        ahead[_ARRIVALS, wait + 1] += ahead[_ARRIVALS, wait]
        ahead[_DUE, wait + 1] += ahead[_DUE, wait]


@kernel("f4(f4)")
def _compute_exponential(exponent: float) -> float:
    return math.exp(np.float32(min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT)))


@kernel(f"void(f4[::1], i8, f8[:, :, ::1], {WORKSPACE_TYPE})", allocates=False)
def _score_candidates(weights: Floats, column_count: int, state: Floats, workspace: Workspace) -> None:
    """Run the network, and write the arguments of `select_group` for its first `column_count` columns.

    `weights` may end with offsets to the outputs for one table, shape (E or 1, N, `OFFSET_SLOTS`, 3), by
    episode, device and slots left - 1.
    """
    _, activations, candidates, _, scores = workspace
    run_network(weights, activations)
    offset_episodes = (len(weights) - WEIGHT_COUNT) // (state.shape[2] * OFFSET_SLOTS * _OUTPUT_COUNT)
    for column in range(column_count):
        episode, device = candidates[0, column], candidates[1, column]
        index = FIRST_OUTPUT_ROW * BATCH_COLUMNS + column
        if offset_episodes:
            row = (min(episode, offset_episodes - 1) * state.shape[2] + device) * OFFSET_SLOTS
            row += min(max(int(state[SLOTS_LEFT, episode, device] + 0.5), 1), OFFSET_SLOTS) - 1
            for output in range(_OUTPUT_COUNT):
                activations[index + output * BATCH_COLUMNS] += weights[
                    WEIGHT_COUNT + row * _OUTPUT_COUNT + output
                ]
        q = state[BELIEF, episode, device]
        urgency = _compute_exponential(activations[index])
        odds = q * _compute_exponential(activations[index + BATCH_COLUMNS])
        scores[_BELIEF, episode, device], scores[_URGENCY, episode, device] = odds / (1 - q + odds), urgency
        scores[_SIGNAL, episode, device] = min(max(activations[index + 2 * BATCH_COLUMNS] / 4, 0.0), 1.0)


@kernel(f"void(f4[::1], i8, i8, {BELIEF_TYPE}, {WORKSPACE_TYPE}, b1[:, ::1])", allocates=False)
def select_network_group(
    weights: Floats, slot: int, first_slot: int, belief: BeliefArrays, workspace: Workspace, group: Bools
) -> None:
    """Fill `group`, (E, N), by the candidates' `FEATURES`. `belief` is at `slot`, since `first_slot`.

    A *demand* is an expected number of packets that are due within h slots, divided by h.
    """
    timing, rates, _, _, state, resync_slots = belief
    static, activations, candidates, ahead, scores = workspace
    _count_future_packets(timing, rates, slot, ahead)
    elapsed_slots = min(slot % resync_slots, slot - first_slot) + 20
    observed_slots = (1 - LOSS_DECAY ** float(elapsed_slots)) / (1 - LOSS_DECAY)
    column = 0
    for episode in range(len(group)):
        candidate_count, total_q, highest_q, squared_loss = 0, 0.0, 0.0, 0.0
        for wait in range(_HORIZON_SLOTS + 1):
            ahead[_HELD, wait] = 0
        for device in range(len(timing)):
            q = state[BELIEF, episode, device]
            squared_loss += min(state[LOST, episode, device] / (static[device, -1] * observed_slots), 1) ** 2
            scores[_BELIEF, episode, device] = scores[_URGENCY, episode, device] = q > 0
            candidate_count += q > 0
            total_q, highest_q = total_q + q, max(highest_q, q)
            ahead[_HELD, min(int(state[SLOTS_LEFT, episode, device] + 0.5), _HORIZON_SLOTS)] += q
        if candidate_count < 2:
            continue
        cell_loss, peak = math.sqrt(squared_loss / len(timing)), 0.0
        for wait in range(_HORIZON_SLOTS):
            ahead[_HELD, wait + 1] += ahead[_HELD, wait]
        for wait in range(_HORIZON_SLOTS, 0, -1):
            peak = ahead[_PEAK, wait] = max(peak, (ahead[_HELD, wait] + ahead[_DUE, wait]) / wait)
        for device in range(len(timing)):
            q, slots_left = state[BELIEF, episode, device], state[SLOTS_LEFT, episode, device]
            if q == 0:
                continue
            wait, rate = min(int(slots_left + 0.5), _HORIZON_SLOTS), static[device, -1]
            loss = min(state[LOST, episode, device] / (rate * observed_slots), 1)
            other_packets = ahead[_HELD, wait] - q
            waited_slots = timing[device, DEADLINE] - slots_left
            has_queue = timing[device, DEADLINE] > timing[device, PERIOD]
            for feature in range(_STATIC_COUNT):
                activations[feature * BATCH_COLUMNS + column] = static[device, feature]
            values = (
                2 * q - 1,
                math.log(np.float32(max(q, 1e-4))) / 2 + 0.5,
                math.log(np.float32(min(slots_left, 200))) - 1.5,
                2 / slots_left - 0.5,
                max(2 - slots_left, 0.0),
                min(rate * waited_slots * has_queue, 3.0),
                2 * min(other_packets / wait, 2.0) - 1,
                3 * min(ahead[_DUE, wait] / wait, 1.0),
                2 * min(ahead[_ARRIVALS, wait] / wait, 1.5) - 0.5,
                2 * min(ahead[_PEAK, wait], 2.0) - 1.5,
                2 * min(peak, 2.0) - 1.5,
                4 * total_q / (total_q + 3) - 1.5,
                2 * highest_q - 1,
                2 * math.sqrt(loss),
                2 * math.sqrt(cell_loss),
                2 * (loss - cell_loss) / (loss + cell_loss + 0.02),
                min(max(slots_left - 1 - other_packets - ahead[_DUE, wait], -4.0), 8.0) / 4,
            )
            for feature in range(len(values)):
                activations[(_STATIC_COUNT + feature) * BATCH_COLUMNS + column] = values[feature]
            candidates[0, column], candidates[1, column] = episode, device
            column += 1
            if column == BATCH_COLUMNS:
                _score_candidates(weights, column, state, workspace)
                column = 0
    if column:
        _score_candidates(weights, column, state, workspace)
    select_group(scores[_BELIEF], scores[_URGENCY], scores[_SIGNAL], group)

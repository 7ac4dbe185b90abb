"""The five fixed downlink rules. x is the backlog, R the rate and H the mean served.

On NR the first three are applied to each sub-band's rate. The other two order the devices, and each in turn
takes the sub-bands that it needs.
"""

from collections.abc import Callable

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.policies.downlink.base import (
    Scheduler,
    allocate_action,
    select_highest,
    weight_subbands,
)
from slotwise_runtime.rng import BLOCK_SLOTS, Seed, create_rng
from slotwise_runtime.sim.downlink import Action
from slotwise_runtime.traffic.queues import BACKLOG, ELIGIBLE, MEAN_SERVED, NO_DEVICE, RATE, Queues

_EPSILON = 1e-9


def schedule_max_weight(queues: Queues, _preference: float) -> Action:
    """argmax x R."""
    if queues.subband_rates is not None:
        return weight_subbands(queues.backlog, queues)
    _select_max_weight.compiled(queues.state, (action := allocate_action(queues)).ravel())
    return action


def schedule_proportional_fair(queues: Queues, _preference: float) -> Action:
    """argmax R / H."""
    if queues.subband_rates is not None:
        return weight_subbands(1 / (queues.mean_served + _EPSILON), queues)
    _select_proportional_fair.compiled(queues.state, (action := allocate_action(queues)).ravel())
    return action


def schedule_expb(queues: Queues, _preference: float) -> Action:
    """argmax (R / H) exp((x - mean x) / (1 + sqrt(mean x)))."""
    if queues.subband_rates is not None:
        _score_expb.compiled(queues.state, scores := np.empty(queues.state.shape[1:], np.float32))
        shares = (queues.subband_rate + _EPSILON) / (queues.rate[..., None] + _EPSILON)
        return scores.reshape(*queues.shape, 1) + np.log(shares)
    _select_expb.compiled(queues.state, (action := allocate_action(queues)).ravel())
    return action


def schedule_round_robin(queues: Queues, _preference: float) -> Action:
    """Each eligible device in turn."""
    if queues.subband_rates is not None:
        # Were the turn to pass with each slot, a TDD pattern could give some devices only uplink slots.
        return queues.waiting_slots.copy()
    _select_in_turn.compiled(queues.state, queues.slot, (action := allocate_action(queues)).ravel())
    return action


class RandomScheduler:
    """Any eligible device, with equal probability. It draws in blocks, with the values of one draw a slot."""

    def __init__(self, seed: Seed) -> None:
        self._rng = create_rng(seed, "", "random scheduler")
        self._rng_state = self._rng.bit_generator.state
        self._block: Ints = np.empty(0, np.int64)
        self._next_row = 0
        self._eligible_count = 1
        self._queue_shape: tuple[int, ...] = ()

    def __call__(self, queues: Queues, _preference: float) -> Action:
        if queues.subband_rates is not None:
            return self._rng.random(queues.shape, np.float32)
        (eligible,) = queues.state[ELIGIBLE, 0].nonzero()
        if not len(eligible):
            return np.full(queues.shape[:-1], NO_DEVICE)
        is_stale = len(eligible) != self._eligible_count or queues.shape != self._queue_shape
        if is_stale or self._next_row == BLOCK_SLOTS:
            self._sample_block(len(eligible), queues.shape)
        action: Ints = eligible[self._block[self._next_row]]
        self._next_row += 1
        return action

    def _sample_block(self, eligible_count: int, queue_shape: tuple[int, ...]) -> None:
        if self._next_row < BLOCK_SLOTS:
            # Rewind the stream to the first unused draw.
            self._rng.bit_generator.state = self._rng_state
            self._rng.integers(self._eligible_count, size=self._block[: self._next_row].size)
        self._rng_state = self._rng.bit_generator.state
        self._block = self._rng.integers(eligible_count, size=(BLOCK_SLOTS, *queue_shape[:-1]))
        self._next_row, self._eligible_count, self._queue_shape = 0, eligible_count, queue_shape


BASELINES: dict[str, Callable[[Seed], Scheduler]] = {
    "max-weight": lambda _: schedule_max_weight,
    "proportional-fair": lambda _: schedule_proportional_fair,
    "expb": lambda _: schedule_expb,
    "round-robin": lambda _: schedule_round_robin,
    "random": RandomScheduler,
}


@kernel("void(f4[:, :, ::1], i8[::1])")
def _select_max_weight(state: Floats, action: Ints) -> None:
    select_highest(state[BACKLOG] * state[RATE], state, action)


@kernel("void(f4[:, :, ::1], i8[::1])")
def _select_proportional_fair(state: Floats, action: Ints) -> None:
    select_highest(state[RATE] / (state[MEAN_SERVED] + np.float32(_EPSILON)), state, action)


@kernel("void(f4[:, :, ::1], f4[:, ::1])")
def _score_expb(state: Floats, scores: Floats) -> None:
    """The scores are logarithms, because exp overflows on large buffers."""
    for row in range(state.shape[1]):
        total = count = 0.0
        for device in range(state.shape[2]):
            total += state[BACKLOG, row, device] * state[ELIGIBLE, row, device]
            count += state[ELIGIBLE, row, device]
        mean = np.float32(total / count)
        for device in range(state.shape[2]):
            ratio = state[RATE, row, device] / (state[MEAN_SERVED, row, device] + np.float32(_EPSILON))
            pressure = (state[BACKLOG, row, device] - mean) / (np.float32(1) + np.sqrt(mean))
            scores[row, device] = np.log(ratio) + pressure


@kernel("void(f4[:, :, ::1], i8[::1])")
def _select_expb(state: Floats, action: Ints) -> None:
    scores = np.empty_like(state[RATE])
    _score_expb(state, scores)
    select_highest(scores, state, action)


@kernel("void(f4[:, :, ::1], i8, i8[::1])")
def _select_in_turn(state: Floats, slot: int, action: Ints) -> None:
    eligible = np.flatnonzero(state[ELIGIBLE, 0])
    action[:] = eligible[slot % len(eligible)] if len(eligible) else NO_DEVICE

"""The interface of a downlink scheduler."""

from collections.abc import Callable

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.sim.downlink import Action
from slotwise_runtime.traffic.queues import ELIGIBLE, NO_DEVICE, RATE, Queues

Scheduler = Callable[[Queues, float], Action]
"""Takes the queues, of shape (E, K), and the preference W.

Returns the device to serve, shape (E,), or priorities by device, (E, K), or by sub-band, (E, K, S).
"""


def weight_subbands(weights: Floats, queues: Queues) -> Floats:
    """Return float32 `weights` times `queues.subband_rate`, as priorities of shape (..., K, S)."""
    rates = queues.state[RATE, ..., None] if queues.subband_rates is None else queues.subband_rates
    priorities = np.empty((*queues.state.shape[1:], rates.shape[-1]), np.float32)
    fill_priorities.compiled(weights.reshape(priorities.shape[:2]), rates, priorities)
    return priorities.reshape(*queues.shape, -1)


@kernel("void(f4[:, ::1], f4[:, :, ::1], f4[:, :, ::1])", allocates=False)
def fill_priorities(weights: Floats, subband_rates: Floats, priorities: Floats) -> None:
    """Fill `priorities`, (B, K, S), with `weights`, (B, K), times `subband_rates`, which repeats along B."""
    for row in range(priorities.shape[0]):
        rates = subband_rates[row % len(subband_rates)]
        for device in range(priorities.shape[1]):
            weight = weights[row, device]
            for subband in range(priorities.shape[2]):
                priorities[row, device, subband] = weight * rates[device, subband]


def allocate_action(queues: Queues) -> Ints:
    """Return an uninitialized action for `queues`, shape (...,), for a kernel to fill.

    A kernel that returned an array would be slower, and could turn Ctrl-C into a `SystemError`.
    """
    return np.empty(queues.shape[:-1], np.int64)


@kernel("void(f4[:, ::1], f4[:, :, ::1], i8[::1])")
def select_highest(scores: Floats, state: Floats, action: Ints) -> None:
    """Fill `action`, (B,), with each row's first eligible device with the highest of `scores`, (B, K)."""
    for row in range(len(scores)):
        best, best_score = NO_DEVICE, np.float32(0)
        for device in range(scores.shape[1]):
            if state[ELIGIBLE, row, device] and (best == NO_DEVICE or scores[row, device] > best_score):
                best, best_score = device, scores[row, device]
        action[row] = best

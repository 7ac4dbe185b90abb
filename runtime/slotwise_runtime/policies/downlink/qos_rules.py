"""The rules that deployed base stations run. None of them grants to an empty buffer.

r is a device's rate in a sub-band, R its mean throughput, d its head-of-line delay and D its budget. The
weight a, which `tuning.py` searches, sets the devices with a budget against those without.

    pf-backlogged   r / R
    m-lwdf          a (d / D) r / (mean r) with a budget, else r / R
    exp-rule        a exp(6 d / D) r / (mean r) with a budget, else r / R
    srsran-qos      (wideband r) / (recent R)^2 x (128 - priority level) / 128,
                    x guaranteed / (recent R) with a guarantee, x d / D with a budget, x a with either
"""

import math
from collections.abc import Sequence

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.jit import kernel
from slotwise_runtime.policies.downlink.base import weight_subbands
from slotwise_runtime.traffic.queues import (
    DELAY_BUDGET,
    GUARANTEED,
    HEAD_DELAY,
    MEAN_RATE,
    MEAN_SERVED,
    MEAN_WINDOW_SLOTS,
    PRIORITY_LEVEL,
    RATE,
    RECENT_SERVED,
    RECENT_STEP,
    Queues,
)

QOS_RULES = ("pf-backlogged", "m-lwdf", "exp-rule", "srsran-qos")
_PF_BACKLOGGED, _M_LWDF, _EXP_RULE, _SRSRAN_QOS = range(4)

_EXPONENT = 6.0
_PRIORITY_LEVELS = 128
_EPSILON = 1e-9


class QosScheduler:
    """The rule `name`. With several `weights`, each takes an equal part of the queues' rows, in order."""

    def __init__(self, name: str, weights: Sequence[float] = ()) -> None:
        self._rule = QOS_RULES.index(name)
        self._weights = np.array(weights or [1], np.float64)

    def __call__(self, queues: Queues, _preference: float) -> Floats:
        scores = np.empty(queues.state.shape[1:], np.float32)
        _fill_scores.compiled(queues.state, queues.qos, queues.slot, self._rule, self._weights, scores)
        return scores.reshape(queues.shape) if self._rule == _SRSRAN_QOS else weight_subbands(scores, queues)


@kernel("void(f4[:, :, ::1], f4[:, :, ::1], i8, i8, f8[::1], f4[:, ::1])", allocates=False)
def _fill_scores(state: Floats, qos: Floats, slot: int, rule: int, weights: Floats, scores: Floats) -> None:
    """Fill `scores`, (B, K), with the factor of r, or for `srsran-qos` with the whole priority."""
    # Each throughput starts from an equal share of one slot. From 0, every device without a budget would
    # come first until it is served, and the first packets of the others would be late under any weight.
    mean_prior = 1 / (scores.shape[1] * min(slot + 1, MEAN_WINDOW_SLOTS))
    recent_prior = math.pow(1 - RECENT_STEP, min(slot, MEAN_WINDOW_SLOTS)) / scores.shape[1]
    for row in range(len(scores)):
        weight = weights[row * len(weights) // len(scores)]
        for device in range(scores.shape[1]):
            budget, rate = qos[DELAY_BUDGET, row, device], state[RATE, row, device]
            mean_rate = (state[MEAN_RATE, row, device] or rate) + _EPSILON
            urgency = qos[HEAD_DELAY, row, device] / budget if budget else 1.0
            if rule == _SRSRAN_QOS:
                served = qos[RECENT_SERVED, row, device] + recent_prior * mean_rate
                score = rate / served**2 * urgency * (1 - qos[PRIORITY_LEVEL, row, device] / _PRIORITY_LEVELS)
                guaranteed = qos[GUARANTEED, row, device]
                if guaranteed:
                    score *= guaranteed / served
                scores[row, device] = score * weight if budget or guaranteed else score
            elif rule == _PF_BACKLOGGED or not budget:
                scores[row, device] = 1 / (state[MEAN_SERVED, row, device] + mean_prior * mean_rate)
            elif rule == _M_LWDF:
                scores[row, device] = weight * urgency / mean_rate
            else:
                scores[row, device] = weight * math.exp(_EXPONENT * urgency) / mean_rate

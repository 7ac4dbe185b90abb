"""The kernels of `QosLayout`: features of delay budgets and guarantees, and priorities from scores.

A feature of one class of device is 0 for the others, so the scorer's linear part is a rule for each class.
With r a device's rate over the whole band, S its mean throughput and D its budget,

    need = backlog / r, in slots, with r halfway between the latest report and the mean, over the TDD pattern;
    left = the downlink slots after this one in which the head-of-line packet is still on time;
    retries = the retransmissions that a block sent in the next slot could have;
    load = the share of the cell that its budgets and guarantees use, at their mean rates;
    pressure = log(mean r) - alpha log(S), less its mean over best-effort devices, by their use of the band.

Serving by pressure is alpha-fair, with alpha from `compute_fairness_exponent`.

A damped feature shrinks for a large backlog as the load nears 1. There, an urgent frame that took every
sub-band, good or poor, would waste the capacity that the next frames need.
"""

import math

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.jit import kernel
from slotwise_runtime.policies.downlink.logarithms import apply_asinh, apply_log, compute_log
from slotwise_runtime.policies.downlink.starvation_guard import find_overdue_device
from slotwise_runtime.traffic.queues import (
    BACKLOG,
    CAPACITY,
    DELAY_BUDGET,
    ELIGIBLE,
    GUARANTEED,
    HEAD_BACKLOG,
    HEAD_DELAY,
    LINK_OFFSET,
    MEAN_ARRIVALS,
    MEAN_RATE,
    MEAN_SERVED,
    MEAN_WINDOW_SLOTS,
    NO_DEVICE,
    RATE,
)

QOS_FEATURES = (
    "budget: log(1.5 x head-of-line need / (left + 1)), from 0",
    "budget: log(8 x need / left), damped",
    "budget: log(left / (2 x round trip))",
    "budget: log(backlog / sub-band rate)",
    "budget: log(rate / mean rate)",
    "budget: log(1 + sum of need / left over the cell)",
    "no budget: log(backlog / sub-band rate), up to 0",
    "budget: log(0.5 / (1.1 - load)), from 0",
    "best effort: asinh(pressure)",
    "guarantee: asinh(20 x shortfall)",
    "budget: one",
    "budget: delay / budget",
    "budget: 2^-retries, damped",
    "budget: load",
    "guarantee: one",
    "fill",
    "link offset / 5 dB",
    "1 / sub-bands",
    "persistence",
    "preference",
    "one",
)
"""The rows of `QosLayout`, version 1. Manifests store these names."""

# The fields of a radio's description. The rest is the cumulative downlink time over the TDD pattern.
PERSISTENCE, ROUND_TRIP_SLOTS, SUBBAND_COUNT, DOWNLINK_SHARE, _CUMULATIVE_TIME = range(5)

_DAMPING = 3.5
_PRIOR_SLOTS = 5
"""A mean throughput starts from an equal share of this many slots."""
_SELECTIVITY, _MAX_EXCESS = 2.4, 10.0
_OVERDUE_SCORE_MARGIN = 4.0


@kernel("f4(f4)")
def compute_fairness_exponent(preference: float) -> float:
    """Return alpha: 0 at W = 1 (throughput), 1 at W = 0.5 (proportional fairness) and 4 at W = 0."""
    return 4 * (1 - preference) / (1 + 2 * preference)


@kernel("f4(f4, f4, f4)")
def _clip(value: np.float32, low: float, high: float) -> np.float32:
    return min(max(value, np.float32(low)), np.float32(high))


@kernel("f4(f4[::1], i8, i8)", allocates=False)
def _count_downlink_slots(radio: Floats, first_slot: int, slot_count: int) -> np.float32:
    """Return the downlink time in `slot_count` slots from `first_slot`, scaled to 1 a slot on average."""
    period = len(radio) - _CUMULATIVE_TIME - 1
    if period == 1:
        return np.float32(slot_count)
    phase = first_slot % period
    periods, last_phase = divmod(phase + slot_count, period)
    time: np.float32 = radio[_CUMULATIVE_TIME + last_phase] - radio[_CUMULATIVE_TIME + phase]
    return np.float32(periods * period) + time


@kernel("void(f4[:, :, ::1], f4[:, :, ::1], i8, f4[::1], f4[::1], f4[:, ::1])", releases_gil=True)
def fill_qos_features(
    state: Floats, qos: Floats, slot: int, preferences: Floats, radio: Floats, out: Floats
) -> None:
    """Fill `out`, (F, B x K), in the order of `QOS_FEATURES`. `preferences` repeats along B."""
    features = out.reshape(len(out), state.shape[1], state.shape[2])
    zero, one, epsilon = np.float32(0), np.float32(1), np.float32(1e-6)
    round_trip, share, subband_count = radio[ROUND_TRIP_SLOTS], radio[DOWNLINK_SHARE], radio[SUBBAND_COUNT]
    prior = np.float32(_PRIOR_SLOTS / (state.shape[2] * min(slot + 1, MEAN_WINDOW_SLOTS)))
    out[:8] = 1
    out[8:15] = 0
    out[17], out[18], out[20] = one / subband_count, radio[PERSISTENCE], 1
    for row in range(state.shape[1]):
        preference = preferences[row % len(preferences)]
        alpha = compute_fairness_exponent(preference)
        sum_urgency = sum_load = sum_pressure = zero
        sum_use = epsilon
        for device in range(state.shape[2]):
            rate, backlog = state[RATE, row, device] + epsilon, state[BACKLOG, row, device]
            mean_rate = (state[MEAN_RATE, row, device] or rate) + epsilon
            budget, guaranteed = qos[DELAY_BUDGET, row, device], qos[GUARANTEED, row, device]
            served, arrivals = state[MEAN_SERVED, row, device], state[MEAN_ARRIVALS, row, device]
            eligible, fill = state[ELIGIBLE, row, device], min(backlog / state[CAPACITY, row, device], one)
            relative_rate, subbands = _clip(rate / mean_rate, 0.1, 10), backlog * subband_count / mean_rate
            if budget:
                delay = qos[HEAD_DELAY, row, device]
                left = _count_downlink_slots(radio, slot + 1, max(int(budget - delay), 0))
                scale = np.float32(2) / ((rate + mean_rate) * share * (left + np.float32(0.25)))
                retries = min(int((left - one + round_trip) / round_trip), 8) - 1
                head_need = np.float32(3) * qos[HEAD_BACKLOG, row, device] / ((rate + mean_rate) * share)
                features[0, row, device] = _clip(head_need / (left + one / share), 1, 8)
                features[1, row, device] = _clip(np.float32(8) * backlog * scale, 0.02, 50)
                features[2, row, device] = _clip(left / (round_trip + round_trip), 0.1, 20)
                features[3, row, device] = _clip(subbands, 0.1, 10)
                features[4, row, device] = relative_rate
                features[10, row, device], features[11, row, device] = 1, delay / budget
                features[12, row, device] = np.float32(2) / np.float32(1 << (retries + 1))
                sum_urgency += eligible * min(backlog * scale, np.float32(2))
            else:
                features[6, row, device] = _clip(subbands, 0.02, 1)
            if guaranteed:
                # A device whose buffer is short has no use for more than its arrivals.
                demand = min(guaranteed, arrivals + epsilon) if fill < 0.5 else guaranteed
                features[9, row, device] = _clip(np.float32(20) * (one - served / demand), -20, 20)
                features[14, row, device] = 1
            if budget or guaranteed:
                sum_load += eligible * min((arrivals if budget else served) / (mean_rate * share), one)
            else:
                served += prior * mean_rate
                features[8, row, device] = pressure = compute_log(mean_rate) - alpha * compute_log(served)
                sum_use += eligible * served / mean_rate
                sum_pressure += eligible * served / mean_rate * pressure
            features[15, row, device] = fill
            features[16, row, device] = qos[LINK_OFFSET, row, device] * np.float32(0.2)
            features[19, row, device] = preference

        for device in range(state.shape[2]):
            if qos[DELAY_BUDGET, row, device]:
                features[5, row, device], features[13, row, device] = one + sum_urgency, _clip(sum_load, 0, 2)
                features[7, row, device] = np.float32(0.5) / _clip(np.float32(1.1) - sum_load, 0.1, 0.5)
            elif not qos[GUARANTEED, row, device]:
                features[8, row, device] -= sum_pressure / sum_use
    apply_log(out[:8].ravel())
    apply_asinh(out[8:10].ravel())
    for index in range(out.shape[1]):
        damping = one + np.float32(_DAMPING) * out[7, index] * max(out[3, index], zero)
        out[1, index] /= damping
        out[12, index] /= damping


@kernel(
    "void(f4[:, ::1], f4[:, :, ::1], f4[:, :, ::1], i8, f4[::1], f4[::1], f4[:, :, ::1], f4[:, :, ::1])",
    allocates=False,
    releases_gil=True,
)
def fill_qos_priorities(
    scores: Floats,
    state: Floats,
    qos: Floats,
    slot: int,
    preferences: Floats,
    radio: Floats,
    subband_rates: Floats,
    priorities: Floats,
) -> None:
    """Fill `priorities`, (B, K, S), with exp(score) x a sub-band's rate over the device's mean rate.

    With a budget, that is divided by 1 + s x^2, where x is what the device's better sub-bands carry over its
    backlog. A small packet then takes its best sub-band and not the first free one, which might be in a fade
    that outlasts the retransmissions. The best of stale reports is mostly an overestimate, so s falls to 0 as
    the persistence falls from 0.9 to 0.65.

    An overdue best-effort device gets a score above those of all devices without a budget.
    """
    selectivity = np.float32(_SELECTIVITY * min(max((radio[PERSISTENCE] - 0.65) / 0.25, 0), 1))
    for row in range(len(scores)):
        rates = subband_rates[row % len(subband_rates)]
        top_score = top_score_without_budget = np.float32(-np.inf)
        for device in range(scores.shape[1]):
            if state[ELIGIBLE, row, device] and state[BACKLOG, row, device]:
                top_score = max(top_score, scores[row, device])
                if not qos[DELAY_BUDGET, row, device]:
                    top_score_without_budget = max(top_score_without_budget, scores[row, device])
        overdue = find_overdue_device(state, row, slot, preferences[row % len(preferences)])
        if overdue != NO_DEVICE and (qos[DELAY_BUDGET, row, overdue] or qos[GUARANTEED, row, overdue]):
            overdue = NO_DEVICE
        for device in range(scores.shape[1]):
            weight, backlog = np.float32(0), state[BACKLOG, row, device]
            if state[ELIGIBLE, row, device] and backlog:
                score = scores[row, device]
                if device == overdue:
                    score = top_score_without_budget + np.float32(_OVERDUE_SCORE_MARGIN)
                mean_rate = (state[MEAN_RATE, row, device] or state[RATE, row, device]) + np.float32(1e-6)
                weight = np.float32(math.exp(max(score - top_score, np.float32(-60)))) / mean_rate
            for subband in range(rates.shape[1]):
                priorities[row, device, subband] = weight * rates[device, subband]
            for subband in range(rates.shape[1] if weight and qos[DELAY_BUDGET, row, device] else 0):
                better_rate = np.float32(0)
                for other in range(rates.shape[1]):
                    better_rate += rates[device, other] * np.float32(
                        rates[device, other] > rates[device, subband]
                    )
                excess = min(better_rate / backlog, np.float32(_MAX_EXCESS))
                priorities[row, device, subband] /= np.float32(1) + selectivity * excess * excess

"""The inputs of a MOQ network. Training, the environments and the base station all call this code.

A model's manifest holds one of the three layouts below. Each converts the queues, of shape (..., K), and the
preference W to features, and the network's scores, of shape (..., K), to an action. A change to what a layout
computes takes a new `version`, so that stored models keep their inputs.
"""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.phy.link_adaptation import compute_served_packets
from slotwise_runtime.policies.downlink.base import allocate_action, select_highest
from slotwise_runtime.policies.downlink.logarithms import apply_asinh, apply_log
from slotwise_runtime.policies.downlink.qos_features import (
    QOS_FEATURES,
    fill_qos_features,
    fill_qos_priorities,
)
from slotwise_runtime.policies.downlink.starvation_guard import find_overdue_device
from slotwise_runtime.scenario.nr_grid import DATA_ELEMENTS
from slotwise_runtime.scenario.schema import DownlinkScenario, Radio
from slotwise_runtime.traffic.queues import (
    BACKLOG,
    CAPACITY,
    ELIGIBLE,
    MEAN_ARRIVALS,
    MEAN_RATE,
    MEAN_SERVED,
    NO_DEVICE,
    RATE,
    Queues,
)

Positive = Annotated[float, msgspec.Meta(gt=0)]

FEATURES = (
    "log(sendable / cell usable rate)",
    "log(carried / sendable)",
    "log(sendable / usable rate)",
    "log(backlog / buffer)",
    "log(rate / mean rate)",
    "log(mean rate / cell mean rate)",
    "log(mean served / cell mean served)",
    "log(mean served / mean arrivals)",
    "log(room / mean arrivals)",
    "log(cell mean served / cell mean arrivals)",
    "log(cell backlog / buffer)",
    "log(usable rate / buffer)",
    "pressure",
    "gain",
    "fill",
    "log(devices)",
    "persistence",
    "preference",
    "one",
)
"""The rows of `PerDeviceLayout`, version 1. Manifests store these names."""

_FEATURE_COUNT = len(FEATURES)


def compute_persistence(radio: Radio) -> float:
    """Return the share of the power gain's deviation that remains a slot later: a^2, for correlation a."""
    return radio.fading_correlation**2 if radio.fading == "rayleigh" else 1.0


def describe_radio(scenario: DownlinkScenario, layout_type: type["Layout"]) -> Floats:
    """Return the constants that `layout_type.fill_features` takes: the persistence, or for `QosLayout` more.

    `qos_features` names those fields. On NR, their persistence is that of a report of the mean age.
    """
    radio = scenario.radio
    if layout_type is not QosLayout:
        return np.array((compute_persistence(radio),), np.float32)
    if radio.model != "nr":
        return np.array((compute_persistence(radio), 1, 1, 1, 0, 1), np.float32)
    age_slots = (radio.csi_delay_ms + radio.csi_period_ms / 2) / scenario.slot_ms
    times = np.array([DATA_ELEMENTS[slot_type] / DATA_ELEMENTS["D"] for slot_type in radio.tdd_pattern])
    constants = (compute_persistence(radio) ** age_slots, radio.harq_rtt_slots, radio.subbands, times.mean())
    return np.array((*constants, 0, *times.cumsum() / times.mean()), np.float32)


def compute_objective_weights(preference: float | Floats, drop_weight: float) -> Floats:
    """Return w = (W, 1 - W, c), the weights of throughput, fairness and drops. Shape (..., 3)."""
    weights = np.empty((*np.shape(preference), 3), np.float32)
    weights[..., 0], weights[..., 1], weights[..., 2] = preference, 1 - preference, drop_weight
    return weights


class PerDeviceLayout(msgspec.Struct, frozen=True, tag="per-device", tag_field="layout"):
    """Dimensionless features, the same for each device, so that one model fits any cell."""

    drop_weight: Positive
    names: tuple[str, ...] = FEATURES
    version: Literal[1] = 1

    def compute_features(
        self, queues: Queues, preference: float | Floats, persistence: float | Floats = 1.0
    ) -> Floats:
        """Return float32 of shape (F, ..., K), in the order of `FEATURES`.

        `preference` and `persistence` are numbers, or arrays that broadcast to (..., K) and are the same for
        all devices of a cell. With S the mean served, p the persistence and B the buffer size,

            expected rate = p x rate + (1 - p) x mean rate,
            usable rate = min(expected rate, B),    sendable = min(expected rate, backlog),
            carried = floor(sendable),              room = B - backlog,    fill = backlog / B,
            cost = (1 - W) / (W + c) x (S_k sum(S) / sum(S^2) - 1),
            pressure = asinh(cost),
            gain = asinh(4 (1 - cost) x sendable / cell usable rate).

        A cell's value is the mean over its eligible devices. The cost is what one more packet for device k
        loses in (1 - W) log(Jain) / 2, over what it earns in (W + c) log(throughput). So the gain is the
        immediate value of a grant.
        """
        return _compute_features(self, queues, preference, persistence).reshape(_FEATURE_COUNT, *queues.shape)

    def allocate_features(self, queues: Queues) -> Floats:
        """Return an array for `fill_features`, shape (F, B x K), which is the network's input shape."""
        return np.empty((_FEATURE_COUNT, queues.state[0].size), np.float32)

    def fill_features(self, queues: Queues, preferences: Floats, persistences: Floats, out: Floats) -> None:
        """Write the features to `out`. The two vectors come from `flatten_rows`."""
        _fill_features.compiled(queues.state, preferences, persistences, self.drop_weight, out)

    def get_action_mask(self, queues: Queues) -> Bools:
        """Return the valid actions, shape (..., K): the devices with data, or else the first."""
        mask: Bools = queues.backlog > 0
        mask[..., 0] |= ~mask.any(-1)
        return mask

    def select_action(self, scores: Floats, queues: Queues, preferences: Floats, _radio: Floats) -> Ints:
        """Return an overdue device, or else the one with data that has the highest score. Shape (...,)."""
        action = allocate_action(queues)
        _select_backlogged.compiled(scores.ravel(), queues.state, queues.slot, preferences, action.ravel())
        return action


class WholeCellLayout(msgspec.Struct, frozen=True, tag="whole-cell", tag_field="layout"):
    """The paper's state, for a fixed number of `devices`. `cell` is the training scenario's fingerprint."""

    drop_weight: Positive
    devices: Annotated[int, msgspec.Meta(ge=1)]
    cell: dict[str, str]
    top_rate: Positive
    top_mean_served: Positive
    version: Literal[1] = 1

    def compute_features(
        self, queues: Queues, preference: float | Floats, _persistence: float | Floats
    ) -> Floats:
        """Return equation 22 for each device, then (W, 1 - W): float32 of shape (..., 3K + 2)."""
        return _compute_features(self, queues, preference, 1.0).reshape(*queues.shape[:-1], -1)

    def allocate_features(self, queues: Queues) -> Floats:
        """Return an array for `fill_features`, shape (B, 3K + 2), which is the network's input shape."""
        return np.empty((queues.state.shape[1], 3 * queues.shape[-1] + 2), np.float32)

    def fill_features(self, queues: Queues, preferences: Floats, _persistences: Floats, out: Floats) -> None:
        """Write the features to `out`. `preferences` comes from `flatten_rows`."""
        _fill_paper_state.compiled(queues.state, preferences, self.top_rate, self.top_mean_served, out)

    def get_action_mask(self, queues: Queues) -> Bools:
        """Return the valid actions, shape (..., K): all devices."""
        return np.ones(queues.shape, bool)

    def select_action(self, scores: Floats, queues: Queues, _preferences: Floats, _radio: Floats) -> Ints:
        """Return the eligible device with the highest score, even with an empty buffer. Shape (...,)."""
        rows = scores.ravel().reshape(queues.state.shape[1:])
        select_highest.compiled(rows, queues.state, (action := allocate_action(queues)).ravel())
        return action


class QosLayout(msgspec.Struct, frozen=True, tag="qos", tag_field="layout"):
    """Dimensionless features of each device in any cell: on NR, and with delay budgets or guarantees.

    A score is the logarithm of a device's priority in a sub-band of its mean rate.
    """

    drop_weight: Positive
    names: tuple[str, ...] = QOS_FEATURES
    version: Literal[1] = 1

    def compute_features(self, queues: Queues, preference: float | Floats, radio: Floats) -> Floats:
        """Return float32 of shape (F, ..., K), in the order of `QOS_FEATURES`. See `describe_radio`."""
        features = self.allocate_features(queues)
        self.fill_features(queues, flatten_rows(preference, queues.shape), radio, features)
        return features.reshape(len(features), *queues.shape)

    def allocate_features(self, queues: Queues) -> Floats:
        """Return an array for `fill_features`, shape (F, B x K), which is the network's input shape."""
        return np.empty((len(QOS_FEATURES), queues.state[0].size), np.float32)

    def fill_features(self, queues: Queues, preferences: Floats, radio: Floats, out: Floats) -> None:
        """Write the features to `out`. `preferences` comes from `flatten_rows`."""
        fill_qos_features.compiled(queues.state, queues.qos, queues.slot, preferences, radio, out)

    def select_action(self, scores: Floats, queues: Queues, preferences: Floats, radio: Floats) -> Floats:
        """Return each device's priority in each sub-band, shape (..., K, S)."""
        state = queues.state
        rates = state[RATE, ..., None] if queues.subband_rates is None else queues.subband_rates
        priorities = np.empty((*state.shape[1:], rates.shape[-1]), np.float32)
        fill_qos_priorities.compiled(
            scores.reshape(state.shape[1:]),
            state,
            queues.qos,
            queues.slot,
            preferences,
            radio,
            rates,
            priorities,
        )
        return priorities.reshape(*queues.shape, -1)


Layout = PerDeviceLayout | WholeCellLayout | QosLayout


def _compute_features(
    layout: Layout, queues: Queues, preference: float | Floats, persistence: float | Floats
) -> Floats:
    features = layout.allocate_features(queues)
    preferences, persistences = (
        flatten_rows(preference, queues.shape),
        flatten_rows(persistence, queues.shape),
    )
    layout.fill_features(queues, preferences, persistences, features)
    return features


def flatten_rows(value: float | Floats, shape: tuple[int, ...]) -> Floats:
    """Return `value` as a float32 vector that, repeated, has one entry for each row of queues of `shape`."""
    if isinstance(value, np.ndarray):
        if value.ndim < 2 or value.shape[:-1] != shape[-value.ndim : -1]:
            value = np.broadcast_to(value, shape)
        return value[..., 0].astype(np.float32).ravel()
    return np.array((value,), np.float32)


@kernel("UniTuple(f4, 3)(f4, f4, f4, f4, f4)")
def _clip_to_buffer(
    backlog: Any, rate: Any, mean_rate: Any, capacity: Any, persistence: Any
) -> tuple[Any, ...]:
    """Return a device's backlog, its usable rate and its expected rate."""
    expected_rate = mean_rate + (rate - mean_rate) * persistence
    # A real base station may report more than the scenario's buffer holds.
    return min(backlog, capacity), min(expected_rate, capacity), expected_rate


@kernel("void(f4[:, :, ::1], f4[::1], f4[::1], f4, f4[:, ::1])", releases_gil=True)
def _fill_features(
    state: Floats, preferences: Floats, persistences: Floats, drop_weight: float, out: Floats
) -> None:
    """Fill `out`, (F, B x K). All arithmetic is float32: one float64 operand would halve the speed."""
    features = out.reshape(len(out), state.shape[1], state.shape[2])
    # These terms keep logarithms finite. With many devices, a mean is a small fraction of a packet.
    mean_epsilon, epsilon, one = np.float32(1e-3), np.float32(0.1), np.float32(1)
    for row in range(state.shape[1]):
        preference, persistence = preferences[row % len(preferences)], persistences[row % len(persistences)]
        count = sum_served = sum_squares = sum_arrivals = sum_rate = sum_backlog = sum_usable = np.float32(0)
        for device in range(state.shape[2]):
            if state[ELIGIBLE, row, device]:
                served, mean_rate = (
                    state[MEAN_SERVED, row, device] + mean_epsilon,
                    state[MEAN_RATE, row, device],
                )
                backlog, usable, _ = _clip_to_buffer(
                    state[BACKLOG, row, device], state[RATE, row, device], mean_rate,
                    state[CAPACITY, row, device], persistence,
                )  # fmt: skip
                count += one
                sum_served += served
                sum_squares += served * served
                sum_arrivals += state[MEAN_ARRIVALS, row, device] + mean_epsilon
                sum_rate += mean_rate + epsilon
                sum_backlog += backlog + epsilon
                sum_usable += usable + epsilon
        if not count:  # No device can be granted, so any finite features do.
            features[:, row] = 1
            continue
        cell_served, cell_rate = sum_served / count, sum_rate / count
        cell_backlog, cell_usable = sum_backlog / count, sum_usable / count
        cost_weight = (one - preference) / (preference + drop_weight)
        served_weight = sum_served / sum_squares

        for device in range(state.shape[2]):
            rate, mean_rate = state[RATE, row, device], state[MEAN_RATE, row, device]
            capacity = state[CAPACITY, row, device]
            backlog, usable, expected = _clip_to_buffer(
                state[BACKLOG, row, device], rate, mean_rate, capacity, persistence
            )
            served = state[MEAN_SERVED, row, device] + mean_epsilon
            arrivals = state[MEAN_ARRIVALS, row, device] + mean_epsilon
            mean_rate, usable, buffer = mean_rate + epsilon, usable + epsilon, capacity + epsilon
            sendable = min(expected, backlog) + epsilon
            cost = cost_weight * (served * served_weight - one)
            features[0, row, device] = relative_sendable = sendable / cell_usable
            features[1, row, device] = (
                compute_served_packets(expected, backlog) + np.float32(0.3)
            ) / sendable
            features[2, row, device] = sendable / usable
            features[3, row, device] = (backlog + epsilon) / buffer
            features[4, row, device] = (rate + epsilon) / mean_rate
            features[5, row, device] = mean_rate / cell_rate
            features[6, row, device] = served / cell_served
            features[7, row, device] = served / arrivals
            features[8, row, device] = (capacity - backlog + one) / arrivals
            features[9, row, device] = sum_served / sum_arrivals
            features[10, row, device] = cell_backlog / buffer
            features[11, row, device] = usable / buffer
            features[12, row, device] = cost
            features[13, row, device] = np.float32(4) * (one - cost) * relative_sendable
            features[14, row, device] = backlog / capacity
            features[15, row, device] = count
            features[16, row, device] = persistence
            features[17, row, device] = preference
            features[18, row, device] = 1
    apply_log(out[:12].ravel())
    apply_asinh(out[12:14].ravel())
    apply_log(out[15])


@kernel("void(f4[:, :, ::1], f4[::1], f4, f4, f4[:, ::1])")
def _fill_paper_state(
    state: Floats, preferences: Floats, top_rate: float, top_served: float, features: Floats
) -> None:
    device_count = state.shape[2]
    for row in range(state.shape[1]):
        for device in range(device_count):
            fill = state[BACKLOG, row, device] / state[CAPACITY, row, device]
            features[row, device] = state[RATE, row, device] / top_rate
            features[row, device_count + device] = state[MEAN_SERVED, row, device] / top_served
            features[row, 2 * device_count + device] = max(1 - fill, 0)
        features[row, -2] = preferences[row % len(preferences)]
        features[row, -1] = 1 - features[row, -2]


@kernel("void(f4[::1], f4[:, :, ::1], i8, f4[::1], i8[::1])")
def _select_backlogged(scores: Floats, state: Floats, slot: int, preferences: Floats, action: Ints) -> None:
    masked = scores.reshape(state[BACKLOG].shape).copy()
    for row in range(masked.shape[0]):
        for device in range(masked.shape[1]):
            if not state[BACKLOG, row, device]:
                masked[row, device] = -np.inf
    select_highest(masked, state, action)
    for row in range(masked.shape[0]):
        overdue = find_overdue_device(state, row, slot, preferences[row % len(preferences)])
        if overdue != NO_DEVICE:
            action[row] = overdue

"""A user's own network as a scheduler. It gets the observations of `DownlinkEnv`. See docs/models.md."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

import msgspec
import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.errors import UserError
from slotwise_runtime.jit import kernel
from slotwise_runtime.models.manifest import SHIPPED, Model
from slotwise_runtime.models.network import ModelError, Network
from slotwise_runtime.policies.downlink.base import allocate_action, select_highest, weight_subbands
from slotwise_runtime.policies.downlink.moq import NETWORK, check_feature_names, parse_downlink_layout
from slotwise_runtime.policies.downlink.observations import Layout, describe_radio, flatten_rows
from slotwise_runtime.scenario.flows import is_paper_model
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.sim.downlink import Action
from slotwise_runtime.traffic.queues import (
    DELAY_BUDGET,
    GUARANTEED,
    HEAD_BACKLOG,
    HEAD_DELAY,
    RATE,
    RECENT_SERVED,
    Queues,
)

FEATURE_LIMIT = 16.0
QOS_COLUMNS = (
    "has a budget",
    "head-of-line delay / budget",
    "slots needed for the head packet / slots left",
    "guaranteed / (guaranteed + recent served)",
)
LOG_WEIGHT_RANGE = 6.0
"""An action of 1 multiplies a device's priority by exp(LOG_WEIGHT_RANGE)."""


class ExportedDownlinkLayout(msgspec.Struct, frozen=True, tag="exported", tag_field="layout"):
    """`device_count` is the number of devices that the network requires, or `None` if it takes any."""

    features: Layout
    device_count: Annotated[int, msgspec.Meta(ge=1)] | None = None
    has_qos_columns: bool = False
    action: Literal["device", "weights"] = "device"
    """Whether the highest score wins the slot, or the scores are the `actions` of `compute_priorities`."""
    version: Literal[1] = 1


class DownlinkObserver:
    """Computes a row of clipped `features` for each device, and then optionally the `QOS_COLUMNS`."""

    def __init__(self, scenario: DownlinkScenario, features: Layout, *, has_qos_columns: bool) -> None:
        self.features, self.has_qos_columns = features, has_qos_columns
        self._radio = describe_radio(scenario, type(self.features))
        self._shape: tuple[int, ...] = ()

    @classmethod
    def create_default(cls, scenario: DownlinkScenario) -> Self:
        """Return the observer of the environments, with the features of the shipped `moq`."""
        features = parse_downlink_layout(Model.open(SHIPPED / "moq"))
        return cls(scenario, features, has_qos_columns=not is_paper_model(scenario))

    def observe_queues(self, queues: Queues, preference: float) -> Floats:
        """Return a new array of shape (..., K, F)."""
        if queues.shape != self._shape:
            self._shape, self._buffer = queues.shape, self.features.allocate_features(queues)
        preferences = flatten_rows(preference, queues.shape)
        self.features.fill_features(queues, preferences, self._radio, self._buffer)
        observations = np.empty(self._buffer.shape[::-1], np.float32)
        _clip_and_transpose.compiled(self._buffer, observations)
        if self.has_qos_columns:
            columns = np.empty((*queues.state.shape[1:], len(QOS_COLUMNS)), np.float32)
            _fill_qos_columns.compiled(queues.state, queues.qos, columns)
            observations = np.concatenate((observations, columns.reshape(-1, len(QOS_COLUMNS))), -1)
        return observations.reshape(*queues.shape, -1)


def compute_priorities(queues: Queues, actions: Floats) -> Floats:
    """Return the priorities of NR `actions`, (E, K): exp(6 action) x sub-band rate / mean rate.

    With them, an agent becomes a `Scheduler`.
    """
    weights = np.exp(LOG_WEIGHT_RANGE * np.clip(actions, -1, 1, dtype=np.float32))
    mean_rate = np.where(queues.mean_rate > 0, queues.mean_rate, queues.rate)
    return weight_subbands(weights / (mean_rate + np.float32(1e-9)), queues)


class ExportedScheduler:
    """Acts on the scores as the environment would. `open_network` is for checks that see its calls."""

    def __init__(
        self, model: Model, scenario: DownlinkScenario, *, open_network: Callable[..., Network] = Network
    ) -> None:
        layout = model.parse_layout(ExportedDownlinkLayout)
        if layout.device_count not in (None, len(scenario.devices)):
            raise UserError(
                f"{model.directory} takes exactly {layout.device_count} devices, and {scenario.name} has "
                f"{len(scenario.devices) or 'a changing number'}"
            )
        check_feature_names(model, layout.features)
        self._observer = DownlinkObserver(scenario, layout.features, has_qos_columns=layout.has_qos_columns)
        self._gives_weights = layout.action == "weights"
        self._network = open_network(model, NETWORK)
        self(Queues.full(scenario.buffer_packets, np.ones((1, len(scenario.devices) or 1), np.float32)), 0.5)

    def __call__(self, queues: Queues, preference: float) -> Action:
        shape = queues.state.shape[1:]
        observations = self._observer.observe_queues(queues, preference).reshape(*shape, -1)
        scores = self._network({"observations": observations})[0]
        if scores.shape != shape or scores.dtype != np.float32:
            raise ModelError(
                f"{self._network.path} gives {scores.dtype} of shape {scores.shape}, not float32 of {shape}"
            )
        if self._gives_weights:
            return compute_priorities(queues, scores.reshape(queues.shape))
        select_highest.compiled(scores, queues.state, (action := allocate_action(queues)).ravel())
        return action


@kernel("void(f4[:, ::1], f4[:, ::1])")
def _clip_and_transpose(features: Floats, observations: Floats) -> None:
    for row in range(observations.shape[0]):
        for column in range(observations.shape[1]):
            observations[row, column] = min(max(features[column, row], -FEATURE_LIMIT), FEATURE_LIMIT)


@kernel("void(f4[:, :, ::1], f4[:, :, ::1], f4[:, :, ::1])", allocates=False)
def _fill_qos_columns(state: Floats, qos: Floats, features: Floats) -> None:
    for row in range(features.shape[0]):
        for device in range(features.shape[1]):
            budget, delay = qos[DELAY_BUDGET, row, device], qos[HEAD_DELAY, row, device]
            needed_slots = qos[HEAD_BACKLOG, row, device] / (state[RATE, row, device] + 1e-9)
            guaranteed = qos[GUARANTEED, row, device]
            features[row, device, 0] = budget > 0
            features[row, device, 1] = delay / budget if budget else 0
            features[row, device, 2] = (
                min(needed_slots / (budget - delay + 1), FEATURE_LIMIT) if budget else 0
            )
            features[row, device, 3] = guaranteed / (guaranteed + qos[RECENT_SERVED, row, device] + 1e-9)

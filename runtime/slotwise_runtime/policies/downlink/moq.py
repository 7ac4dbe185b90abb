"""A MOQ model as a scheduler."""

from typing import Any, cast

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.errors import UserError
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.models.network import BoundCall, ModelError, Network, TensorBuffer
from slotwise_runtime.policies.downlink.observations import (
    Layout,
    WholeCellLayout,
    describe_radio,
    flatten_rows,
)
from slotwise_runtime.scenario.flows import is_paper_model
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.sim.downlink import Action
from slotwise_runtime.traffic.queues import Queues

NETWORK = "scheduler.onnx"
"""Takes the layout's `features`, and returns each device's score."""

# A bound call checks its output in Python, which for more scores costs more than the binding saves.
_MAX_BOUND_SCORES = 128


class MoqScheduler:
    """Scores each device with w . Q(s, device, w), and lets the model's layout turn that into an action.

    No decision depends on an earlier call. An instance reuses its arrays, so each thread needs its own copy.
    """

    def __init__(self, model: Model, scenario: DownlinkScenario) -> None:
        self._layout = parse_downlink_layout(model)
        if isinstance(self._layout, WholeCellLayout):
            _check_training_scenario(model, self._layout, scenario)
        self._preferences = np.zeros(1, np.float32)
        self._radio = describe_radio(scenario, type(self._layout))
        self._network = Network(model, NETWORK)
        self._queue_shape: tuple[int, ...] = ()
        rate = np.ones((1, len(scenario.devices) or 1), np.float32)
        self(Queues.full(scenario.buffer_packets, rate), 0.5)

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a view does not share its buffer, so a copy of the scheduler must allocate again."""
        return vars(self) | {"_queue_shape": ()}

    def __call__(self, queues: Queues, preference: float | Floats) -> Action:
        preferences = self._flatten_preference(queues, preference)
        return self._layout.select_action(
            self._run_network(queues, preferences), queues, preferences, self._radio
        )

    def compute_scores(self, queues: Queues, preference: float | Floats) -> Floats:
        """Return w . Q for each device, up to a shared offset and positive factor. Shape (..., K).

        An array of preferences has shape (..., 1).
        """
        preferences = self._flatten_preference(queues, preference)
        return self._run_network(queues, preferences).reshape(queues.shape).copy()

    def _flatten_preference(self, queues: Queues, preference: float | Floats) -> Floats:
        if isinstance(preference, np.ndarray):
            return flatten_rows(preference, queues.shape)
        self._preferences[0] = preference
        return self._preferences

    def _run_network(self, queues: Queues, preferences: Floats) -> Floats:
        """Return the scores as float32, valid until the next call."""
        if queues.shape != self._queue_shape:
            self._allocate_buffers(queues, preferences)
        self._layout.fill_features(queues, preferences, self._radio, self._features)
        if self._bound_call is None:
            return self._network({"features": self._features})[0].astype(np.float32, copy=False)
        self._bound_call.run()
        return self._scores

    def _allocate_buffers(self, queues: Queues, preferences: Floats) -> None:
        """Allocate the arrays for the shape of `queues`. One unbound run finds the shapes of the outputs."""
        features = self._layout.allocate_features(queues)
        self._layout.fill_features(queues, preferences, self._radio, features)
        outputs = self._network({"features": features})
        if outputs[0].size != queues.backlog.size:
            raise ModelError(f"{self._network.path} does not give one score for each device")
        self._bound_call: BoundCall | None = None
        if outputs[0].size <= _MAX_BOUND_SCORES and all(output.dtype == np.float32 for output in outputs):
            buffers = [TensorBuffer(bytearray(array.nbytes), array.shape) for array in (features, *outputs)]
            self._bound_call = BoundCall(self._network, {"features": buffers[0]}, buffers[1:])
            features = np.frombuffer(buffers[0].data, np.float32).reshape(features.shape)
            self._scores = np.frombuffer(buffers[1].data, np.float32)
        self._features, self._queue_shape = features, queues.shape


def select_shipped_model(scenario: DownlinkScenario) -> str:
    """Return the directory name of the shipped model that `--policy moq` stands for on `scenario`."""
    return "moq" if is_paper_model(scenario) else "moq-qos"


def parse_downlink_layout(model: Model) -> Layout:
    """Return the layout in the manifest of `model`. Raise `UserError` if its features are unknown."""
    layout: Layout = model.parse_layout(cast(Any, Layout))
    check_feature_names(model, layout)
    return layout


def check_feature_names(model: Model, layout: Layout) -> None:
    if not isinstance(layout, WholeCellLayout) and layout.names != type(layout)(1.0).names:
        raise UserError(f"{model.directory} takes other features than this slotwise computes: train it again")


def _check_training_scenario(model: Model, layout: WholeCellLayout, scenario: DownlinkScenario) -> None:
    trained = layout.cell | {"number of devices": str(layout.devices)}
    for key, value in (
        {"number of devices": str(len(scenario.devices))} | scenario.compute_fingerprint()
    ).items():
        if trained.get(key) != value:
            raise UserError(
                f"{model.directory} fits only its training cell: its {key} is {trained.get(key)}, "
                f"and that of {scenario.name} is {value}. A model from --recipe tuned takes any cell"
            )

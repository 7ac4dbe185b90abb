"""`beliefnet`'s network: outputs = output @ [features; relu(hidden @ features)].

A kernel evaluates it, with the weights of the ONNX file. An agent needs one evaluation for every slot that it
slept through, and a call of ONNX Runtime costs several times the arithmetic. The kernel also sums in one
order for any batch size and processor, which devices that must all select the same group depend on.
"""

import math
from typing import Literal

import msgspec
import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.jit import kernel
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.models.network import ModelError, Network

NETWORK = "beliefnet.onnx"
FEATURES = (
    "one", "relative_rate", "log_deadline", "strictness", "is_event_driven", "error_rate", "load", "prior",
    "q", "log_q", "log_slots_left", "inverse_slots_left", "is_last_slot", "queued_packets",
    "held_demand", "future_demand", "future_arrivals", "later_peak_demand", "peak_demand",
    "total_q", "highest_q", "loss", "cell_loss", "relative_loss", "slack",
)  # fmt: skip
OUTPUTS = ("log_urgency", "log_odds_factor", "signal")
_FEATURE_COUNT, _OUTPUT_COUNT, _UNIT_COUNT = len(FEATURES), len(OUTPUTS), 24
FIRST_OUTPUT_ROW = _FEATURE_COUNT + _UNIT_COUNT
SHAPES = {"hidden": (_UNIT_COUNT, _FEATURE_COUNT), "output": (_OUTPUT_COUNT, FIRST_OUTPUT_ROW)}
"""The matrices in the order in which the flat weight vector holds them, each row by row."""
_HIDDEN_SIZE = math.prod(SHAPES["hidden"])
WEIGHT_COUNT = _HIDDEN_SIZE + math.prod(SHAPES["output"])
BATCH_COLUMNS = 32
"""Activations are a flat array of rows of this length: the features, the hidden units, and the outputs.
With constant strides the compiler vectorizes over columns without run-time overlap checks."""


class BeliefNetLayout(msgspec.Struct, frozen=True, tag="beliefnet", tag_field="kind"):
    """A manifest's `inputs`. Version 2 maps `FEATURES`, (F, C), to `OUTPUTS`, (3, C), and the weights."""

    version: Literal[2]


def is_beliefnet(model: Model) -> bool:
    """Return whether the input layout of `model` has the tag of `BeliefNetLayout`."""
    config = BeliefNetLayout.__struct_config__
    return bool(model.manifest.inputs.get(str(config.tag_field)) == config.tag)


def read_weights(model: Model) -> Floats:
    """Return the flat weight vector. Raise `UserError` unless the graph is this network of those weights."""
    model.parse_layout(BeliefNetLayout)
    network = Network(model, NETWORK, lean=True)
    features = np.random.default_rng(0).uniform(-2, 2, (len(FEATURES), 64)).astype(np.float32)
    network.check_shapes({"features": features}, (_OUTPUT_COUNT, features.shape[1]), (WEIGHT_COUNT,))
    outputs, weights = network({"features": features})
    hidden, output = split_weights(weights)
    expected = output @ np.concatenate([features, np.maximum(hidden @ features, 0)])
    if not np.allclose(outputs, expected, rtol=1e-3, atol=1e-3):
        raise ModelError(f"{network.path} computes another network than beliefnet with its `weights` output")
    return weights


def split_weights(weights: Floats) -> tuple[Floats, ...]:
    """Return the matrices of `SHAPES`, as views of `weights`."""
    parts = np.split(weights, [_HIDDEN_SIZE])
    return tuple(part.reshape(shape) for part, shape in zip(parts, SHAPES.values(), strict=True))


@kernel("void(f4[::1], f4[::1])", allocates=False)
def run_network(weights: Floats, activations: Floats) -> None:
    """Compute the rows of `activations` that follow the features."""
    for unit in range(_UNIT_COUNT):
        for column in range(BATCH_COLUMNS):
            total = np.float32(0)
            for row in range(_FEATURE_COUNT):
                total += weights[unit * _FEATURE_COUNT + row] * activations[row * BATCH_COLUMNS + column]
            activations[(_FEATURE_COUNT + unit) * BATCH_COLUMNS + column] = max(total, np.float32(0))
    for output in range(_OUTPUT_COUNT):
        first_weight = _HIDDEN_SIZE + output * FIRST_OUTPUT_ROW
        for column in range(BATCH_COLUMNS):
            total = np.float32(0)
            for row in range(FIRST_OUTPUT_ROW):
                total += weights[first_weight + row] * activations[row * BATCH_COLUMNS + column]
            activations[(FIRST_OUTPUT_ROW + output) * BATCH_COLUMNS + column] = total

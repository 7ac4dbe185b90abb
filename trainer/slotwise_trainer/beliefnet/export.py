"""The trained weights as ONNX, and its comparison with torch."""

import numpy as np
import torch

from slotwise_runtime.models.manifest import Model
from slotwise_runtime.models.network import Network
from slotwise_runtime.policies.uplink.beliefnet_network import (
    FEATURES,
    NETWORK,
    OUTPUTS,
    SHAPES,
    WEIGHT_COUNT,
    BeliefNetLayout,
)
from slotwise_runtime.scenario.schema import UplinkScenario
from slotwise_trainer.beliefnet.network import compute_outputs
from slotwise_trainer.beliefnet.settings import Settings
from slotwise_trainer.common.onnx_graph import serialize_graph
from slotwise_trainer.common.run_directory import State
from slotwise_trainer.common.training import Exported

_GRAPH = f"""
beliefnet (float[{len(FEATURES)}, C] features)
    => (float[{len(OUTPUTS)}, C] outputs, float[{WEIGHT_COUNT}] weights) {{
    weights = Identity(parameters)
    flat_hidden, flat_output = Split(parameters, sizes)
    hidden = Reshape(flat_hidden, hidden_shape)
    output = Reshape(flat_output, output_shape)
    sums = MatMul(hidden, features)
    units = Relu(sums)
    activations = Concat<axis = 0>(features, units)
    outputs = MatMul(output, activations)
}}"""


def export_model(_scenario: UplinkScenario | None, _settings: Settings, best: State) -> Exported:
    constants = {f"{name}_shape": np.array(shape) for name, shape in SHAPES.items()}
    constants |= {"sizes": np.prod([*SHAPES.values()], 1), "parameters": best["weights"].numpy()}
    return Exported(BeliefNetLayout(version=2), {NETWORK: serialize_graph(_GRAPH, constants)})


def compare_model(_scenario: UplinkScenario | None, _settings: Settings, best: State, model: Model) -> float:
    """Return the largest difference between the outputs of `model` and of torch, relative to the largest."""
    features = torch.randn(len(FEATURES), 1000, generator=torch.Generator().manual_seed(0))
    expected = compute_outputs(best["weights"], features).numpy()
    outputs, _ = Network(model, NETWORK)({"features": features.numpy()})
    return float(np.abs(outputs - expected).max() / np.abs(expected).max())

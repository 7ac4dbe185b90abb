"""A trained network as ONNX: `features` in, and each device's score w . Q out. W is one of the features.

The graphs are written out, and not traced, because each node costs the 1 ms clock about a microsecond.
`compare_model` checks them against the torch networks.
"""

from pathlib import Path

import numpy as np
import onnx
import torch

from slotwise_runtime.errors import UserError
from slotwise_runtime.models.manifest import SHIPPED, Model
from slotwise_runtime.policies.downlink.moq import NETWORK, MoqScheduler
from slotwise_runtime.policies.downlink.observations import (
    WholeCellLayout,
    compute_objective_weights,
)
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_trainer.common.onnx_graph import serialize_graph
from slotwise_trainer.common.run_directory import State
from slotwise_trainer.common.training import Exported
from slotwise_trainer.moq.episode_sources import create_episode_source
from slotwise_trainer.moq.networks import OBJECTIVE_COUNT, PerDeviceNetwork, restore_network
from slotwise_trainer.moq.settings import Settings

_SCORER_MATRICES = ("hidden", "output", "direct")
_PER_DEVICE = """
per_device (float[{width}, N] features) => (float[N] scores) {{
    sums = MatMul(hidden, features)
    units = Relu(sums)
    linear = MatMul(direct, features)
    advantages = Gemm(output, units, linear)
    weights = MatMul(weighting, features)
    terms = Mul(weights, advantages)
    scores = ReduceSum<keepdims = 0>(terms, objective_axis)
}}"""
_WHOLE_CELL = """
whole_cell (float[E, {width}] features) => (float[E, {devices}] scores) {{
    first_sums = Gemm<transB = 1>(features, first_weight, first_bias)
    first_normalized = {normalize}(first_sums{scale})
    first_units = Relu(first_normalized)
    second_sums = Gemm<transB = 1>(first_units, second_weight, second_bias)
    second_normalized = {normalize}(second_sums{scale})
    second_units = Relu(second_normalized)
    flat = Gemm<transB = 1>(second_units, last_weight, last_bias)
    values = Reshape(flat, shape)
    weights = MatMul(features, weighting)
    scores = Einsum<equation = "ekm,em->ek">(values, weights)
}}"""


def export(_scenario: DownlinkScenario | None, settings: Settings, best: State) -> Exported:
    network = restore_network(best, settings)
    at_0, at_1 = torch.from_numpy(compute_objective_weights(np.array([0.0, 1.0]), network.layout.drop_weight))
    if isinstance(network, PerDeviceNetwork):
        names = network.layout.names
        graph = _PER_DEVICE.format(width=len(names))
        constants = dict(zip(_SCORER_MATRICES, network.split_scorer(network.scorer), strict=True))
        constants["weighting"] = weighting = torch.zeros(OBJECTIVE_COUNT, len(names))
        weighting[:, names.index("preference")], weighting[:, names.index("one")] = at_1 - at_0, at_0
        constants["objective_axis"] = torch.tensor([0])
    else:
        assert isinstance(network.layout, WholeCellLayout)
        devices = network.layout.devices
        normalize, scale = ("LayerNormalization", ", scale") if settings.layer_norm else ("Identity", "")
        graph = _WHOLE_CELL.format(width=3 * devices + 2, devices=devices, normalize=normalize, scale=scale)
        constants = {name.replace(".", "_"): weight for name, weight in network.state_dict().items()}
        if settings.layer_norm:
            constants["scale"] = torch.ones(settings.hidden_units)
        constants["shape"] = torch.tensor([-1, devices, OBJECTIVE_COUNT])
        # The last two features are W and 1 - W.
        constants["weighting"] = torch.cat(
            (torch.zeros(3 * devices, OBJECTIVE_COUNT), torch.stack((at_1, at_0)))
        )
    arrays = {name: constant.detach().numpy() for name, constant in constants.items()}
    return Exported(network.layout, {NETWORK: serialize_graph(graph, arrays)})


def import_scorer(network: PerDeviceNetwork, model_name: str) -> None:
    """Load the scorer of an exported model into `network`, or raise `UserError` if it does not fit."""
    model = Model.open(SHIPPED / model_name if (SHIPPED / model_name).is_dir() else Path(model_name))
    try:
        graph = onnx.load(model.directory / NETWORK).graph
        constants = {each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in graph.initializer}
        network.load_scorer(*(constants[name] for name in _SCORER_MATRICES))
    except (OSError, KeyError, ValueError) as error:
        raise UserError(f"initial_model={model_name} has no scorer that fits this network: {error}") from None


def compare_model(scenario: DownlinkScenario | None, settings: Settings, best: State, model: Model) -> float:
    """Return the largest difference between the scores of `model` and `best`, relative to the top score."""
    network = restore_network(best, settings)
    source = create_episode_source(create_episode_source(scenario, settings).get_example_scenario(), settings)
    scheduler = MoqScheduler(model, source.get_example_scenario())
    episodes = source.sample_episodes(Seed(0, "validation"), 4, source.episode_slots)
    simulator, differences = episodes.create_simulator(()), []
    for preference in (0.0, 0.4, 1.0):
        queues, preferences = simulator.reset(), np.full((1, 1), preference, np.float32)
        for _ in range(episodes.slot_count):
            expected = network.compute_scores(queues, preferences, episodes.radio)
            scores = scheduler.compute_scores(queues, preference)
            differences.append(np.abs(scores - expected).max() / max(np.abs(expected).max(), 1))
            simulator.step(network.layout.select_action(scores, queues, preferences[0], episodes.radio))
    return float(np.max(differences))

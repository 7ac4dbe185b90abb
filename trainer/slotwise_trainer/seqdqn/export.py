"""Export an uplink run's networks as a model, and compare that model with torch."""

from typing import Any

import numpy as np
import torch

from slotwise_runtime.arrays import Floats
from slotwise_runtime.errors import UserError
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.models.network import Network
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.rollout import iter_outcomes
from slotwise_runtime.policies.uplink.seqdqn import DeviceModelSpec, LearnedSender, UplinkLayout
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DeviceTable, UplinkScenario
from slotwise_trainer.common.run_directory import format_file_stem
from slotwise_trainer.common.state_file import State
from slotwise_trainer.common.training import Exported
from slotwise_trainer.seqdqn.episodes import list_first_slots
from slotwise_trainer.seqdqn.network import deserialize_networks, group_networks
from slotwise_trainer.seqdqn.onnx_files import to_onnx
from slotwise_trainer.seqdqn.policy import MultiAgentPolicy
from slotwise_trainer.seqdqn.settings import Settings
from slotwise_trainer.seqdqn.transmit_mask import compute_transmit_masks, plan_calibration

# The size of the comparison for a model without masks.
_EPISODE_COUNT, _SLOT_COUNT = 4, 100


def export_model(scenario: UplinkScenario, _settings: Settings, best: State) -> Exported:
    table = scenario.devices
    if missing := best.get("missing"):
        raise UserError(
            f"the run has no weights for {', '.join(missing)}: copy in each device's --out directory"
        )
    networks = deserialize_networks(best)
    representatives, indices = group_networks(networks)
    files = _list_files(table)
    contents = dict(zip(files, map(to_onnx, networks), strict=True))
    followers = [network.follows_teacher for network in networks]
    specs = map(DeviceModelSpec, files, indices, compute_transmit_masks(table, networks), followers)
    devices = {device.name: spec for device, spec in zip(table, specs, strict=True)}
    return Exported(
        UplinkLayout(table, tuple(network.spec for network in representatives), devices), contents
    )


def compare_with_torch(scenario: UplinkScenario, _settings: Settings, best: State, model: Model) -> float:
    """Return the largest difference between torch and `model` as deployed, with its transmit masks.

    The torch networks control the episodes that defined the masks. The model follows them, as a batch and as
    the single episode of an agent. Its batched calls are repeated in torch, and a decision that differs
    counts as a difference of the size of torch's advantage.
    """
    table, networks = scenario.devices, deserialize_networks(best)
    network_by_file = dict(zip(_list_files(table), networks, strict=True))
    differences = [0.0]

    class ComparedNetwork(Network):
        @torch.no_grad()
        def __call__(self, inputs: dict[str, Floats]) -> list[Floats]:
            outputs = super().__call__(inputs)
            tensors: dict[str, Any] = {name: torch.tensor(array) for name, array in inputs.items()}
            references = network_by_file[self.path.name].compute_onnx_outputs(tensors)
            for output, expected in zip(outputs, map(torch.Tensor.numpy, references), strict=True):
                differences.append(float((abs(output - expected) / (1 + abs(expected))).max()))
            return outputs

    calibration = plan_calibration(table, networks)
    seat, slot_count = calibration or (
        Seat(table, range(len(table)), Seed(0, "validation"), _EPISODE_COUNT),
        _SLOT_COUNT,
    )
    reference = MultiAgentPolicy(seat, networks)
    senders = [
        LearnedSender(seat, model, open_network=ComparedNetwork),
        LearnedSender(seat._replace(episodes=1), model),
    ]
    for first_slot in list_first_slots(table, slot_count):
        for each in (reference, *senders):
            each.start(first_slot)
        for outcome in iter_outcomes(reference, slot_count):
            for sender in senders:
                episodes = slice(sender.seat.episodes)
                holding = outcome.holding[episodes]
                slots_left = (
                    outcome.slots_left[episodes] if outcome.slots_left.ndim == 2 else outcome.slots_left
                )
                differs = (sender.decide(holding, slots_left) & holding) != outcome.sent[episodes]
                # An advantage of exactly 0 is a silent network's, and no rounding error.
                margins = abs(reference.advantages[episodes][differs])
                differences.append(float(np.where(margins, margins, 1).max(initial=0)))
                sender.hear(outcome.feedback[None, episodes])
    return float(np.max(differences))


def _list_files(table: DeviceTable) -> list[str]:
    return [f"{format_file_stem(table, index)}.onnx" for index in range(len(table))]

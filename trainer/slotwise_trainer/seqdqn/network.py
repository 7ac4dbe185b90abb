"""A device's Q-network: a GRU and three linear layers, as in the paper."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from slotwise_runtime.arrays import Floats
from slotwise_runtime.policies.uplink.observations import PACKET_FEATURES, ObservationSpec, select_periods
from slotwise_runtime.policies.uplink.teacher import Teacher
from slotwise_runtime.scenario.schema import DeviceTable
from slotwise_trainer.common.state_file import State
from slotwise_trainer.seqdqn.settings import Settings
from slotwise_trainer.seqdqn.window_gru import PrefixTree, compute_final_states

# Gives a linear rule advantages of about the size of learned ones, so that Q-learning can change its sign.
_LINEAR_RULE_SCALE = 0.05
# The limits for the GRU states that one actor and all actors of a rollout cache: 26 and 210 MB.
_MAX_ACTOR_VALUES, _MAX_ROLLOUT_VALUES = 100 * 2**16, 100 * 2**19

Actor = Callable[[Floats], Floats]
"""Maps observations to the advantages of transmitting, shape (B,)."""


class Trunk(nn.Module):
    """The GRU and the first linear layer."""

    def __init__(self, spec: ObservationSpec, size: int) -> None:
        super().__init__()
        self.gru = nn.GRU(spec.feature_count, spec.state_size)
        self.linear = nn.Linear(spec.state_size, size)
        # With torch's smaller defaults, the inputs barely reach the outputs for hundreds of updates.
        nn.init.normal_(self.gru.get_parameter("weight_ih_l0"), std=0.7)
        nn.init.kaiming_normal_(self.linear.weight)

    def forward(self, state: Tensor) -> Tensor:
        """Map the GRU's `state`, (..., H), to features, (..., D)."""
        features: Tensor = self.linear(state).relu()
        return features


class SharedTrunk(Trunk):
    """The trunk of stateful networks. Q-learning leaves it fixed, so even a new one must separate phases."""

    def __init__(self, spec: ObservationSpec, size: int) -> None:
        super().__init__(spec, size)
        with torch.no_grad():
            self.gru.get_parameter("bias_ih_l0").chunk(3)[1].sub_(1.0)

    @torch.no_grad()
    def run_gru(self, history: Floats, state: Floats) -> Floats:
        """Return the state, (1, E, H), after `history`, (T, E, F)."""
        next_state: Floats = self.gru(torch.from_numpy(history), torch.from_numpy(state))[1].numpy()
        return next_state


class QNetwork(nn.Module, ABC):
    """Maps observations to the value of waiting and the advantage of transmitting, shape (B, 2).

    A new network returns zeros, and so never transmits.
    """

    packet_feature_count: ClassVar[int]

    def __init__(self, spec: ObservationSpec, trunk: Trunk, head_size: int) -> None:
        super().__init__()
        self.spec = spec
        self.trunk = trunk
        self.hidden = nn.Linear(trunk.linear.out_features + self.packet_feature_count, head_size)
        self.output = nn.Linear(head_size, 2)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    @classmethod
    @abstractmethod
    def create(
        cls, spec: ObservationSpec, trunk_size: int, head_size: int, peer: "QNetwork | None"
    ) -> "QNetwork":
        """Return a new network that shares its fixed layers with `peer`, which has the same `spec`."""

    @abstractmethod
    def get_trainable_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that the device's Q-learning changes."""

    @abstractmethod
    def compute_onnx_outputs(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        """Return what the network's ONNX file must output for `inputs`."""

    @abstractmethod
    def can_share_encoder(self, other: "QNetwork") -> bool:
        """Return whether this network and `other` can use one entry of a manifest's `views`."""

    def forward(self, observation: Tensor) -> Tensor:
        values: Tensor = self.output(self.hidden(observation).relu())
        return values

    def create_actor(self, _actor_count: int) -> Actor:
        """Return the network in numpy, whose calls cost less. The weights must not change meanwhile."""
        weights, bias, output_weights, output_bias = (
            each.detach().numpy().T for layer in (self.hidden, self.output) for each in layer.parameters()
        )
        return lambda features: (
            np.maximum(features @ weights + bias, 0) @ output_weights[:, 1] + output_bias[1]
        )

    def compute_value(self, observation: Tensor, sent: Tensor) -> Tensor:
        """Return Q(s, a), shape (B,)."""
        wait_value, advantage = self.forward(observation).unbind(-1)
        return wait_value + sent * advantage

    def compute_max_value(self, observation: Tensor, holding: Tensor) -> Tensor:
        """Return max_a Q(s, a), shape (B,). A device with an empty buffer can only wait."""
        wait_value, advantage = self.forward(observation).unbind(-1)
        return wait_value + holding * advantage.relu()

    @property
    def is_silent(self) -> bool:
        return not (self.output.weight.any() or self.output.bias.any())

    @property
    def follows_teacher(self) -> bool:
        """Whether the advantage depends on the teacher's advice alone, and is positive exactly with it."""
        if not self.spec.teacher or self.hidden.weight[self.output.weight[1] != 0, :-1].any():
            return False
        observations = np.zeros((2, self.hidden.in_features), np.float32)
        observations[1, -1] = 1
        without_advice, with_advice = self.create_actor(1)(observations)
        return bool(without_advice < 0 < with_advice)

    def clone(self) -> "QNetwork":
        return copy.deepcopy(self, {id(self.spec): self.spec})

    @torch.no_grad()
    def copy_from(self, other: "QNetwork") -> Self:
        for target, source in zip(
            self.get_trainable_parameters(), other.get_trainable_parameters(), strict=True
        ):
            target.copy_(source)
        return self

    @torch.no_grad()
    def initialize_linear_rule(self, weight: Tensor, bias: Tensor | float) -> None:
        """Make a new network transmit when x = weight . observation + bias > 0: relu(x) - relu(-x) = x."""
        for unit, sign in enumerate((1, -1)):
            self.hidden.weight[unit] = sign * _LINEAR_RULE_SCALE * weight
            self.hidden.bias[unit] = sign * _LINEAR_RULE_SCALE * bias
            self.output.weight[1, unit] = sign


class WindowedQNetwork(QNetwork):
    """An observation is a window, (B, history, F). The device trains all layers."""

    packet_feature_count = 0

    @classmethod
    def create(
        cls, spec: ObservationSpec, trunk_size: int, head_size: int, peer: QNetwork | None
    ) -> QNetwork:
        network = cls(spec, Trunk(spec, trunk_size), head_size)
        nn.init.kaiming_normal_(network.hidden.weight)
        return network

    def forward(self, observation: Tensor) -> Tensor:
        return super().forward(self.trunk(compute_final_states(self.trunk.gru, observation)))

    def create_actor(self, actor_count: int) -> Actor:
        capacity = min(_MAX_ACTOR_VALUES, _MAX_ROLLOUT_VALUES // actor_count) // self.spec.state_size
        tree = PrefixTree(self.trunk.gru.parameters(), max(capacity, self.spec.history_slots))
        weights, bias = (each.detach().numpy().T for each in self.trunk.linear.parameters())
        head = super().create_actor(actor_count)
        return lambda windows: head(np.maximum(tree.compute_states(windows) @ weights + bias, 0))

    def get_trainable_parameters(self) -> list[nn.Parameter]:
        return [*self.parameters()]

    def compute_onnx_outputs(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        return [super().forward(self.trunk(self.trunk.gru(inputs["history"])[1][0]))]

    def can_share_encoder(self, other: QNetwork) -> bool:
        return self.spec == other.spec


class StatefulQNetwork(QNetwork):
    """An observation is the shared trunk's features, then the packet's, (B, D + P). The trunk is fixed."""

    packet_feature_count = PACKET_FEATURES
    trunk: SharedTrunk

    @classmethod
    def create(
        cls, spec: ObservationSpec, trunk_size: int, head_size: int, peer: QNetwork | None
    ) -> QNetwork:
        return cls(spec, peer.trunk if peer else SharedTrunk(spec, trunk_size), head_size)

    def get_trainable_parameters(self) -> list[nn.Parameter]:
        return [*self.hidden.parameters(), *self.output.parameters()]

    def compute_onnx_outputs(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        _, state = self.trunk.gru(inputs["history"], inputs["state"])
        return [self.forward(torch.cat([self.trunk(state[0]), inputs["packet"]], 1)), state]

    def can_share_encoder(self, other: QNetwork) -> bool:
        return self.spec == other.spec and (
            self.trunk is other.trunk
            or all(map(torch.equal, self.trunk.parameters(), other.trunk.parameters()))
        )

    def clone(self) -> QNetwork:
        return copy.deepcopy(self, {id(self.spec): self.spec, id(self.trunk): self.trunk})


def create_observation_spec(
    table: DeviceTable, settings: Settings, teacher: Teacher | None = None
) -> ObservationSpec:
    periods = () if settings.history_slots else select_periods(table)
    return ObservationSpec(settings.history_slots, settings.state_size, periods, teacher)


def create_networks(spec: ObservationSpec, settings: Settings, device_count: int) -> list[QNetwork]:
    """Return `device_count` networks that never transmit."""
    create = _get_network_class(spec).create
    first = create(spec, settings.trunk_size, settings.head_size, None)
    return [
        first,
        *(create(spec, settings.trunk_size, settings.head_size, first) for _ in range(device_count - 1)),
    ]


def load_network(spec: ObservationSpec, weights: dict[str, Tensor], peer: QNetwork | None = None) -> QNetwork:
    """Return the network whose `state_dict` is `weights`. The layer sizes follow from their shapes."""
    trunk_size, head_size = len(weights["trunk.linear.bias"]), len(weights["hidden.bias"])
    network = _get_network_class(spec).create(spec, trunk_size, head_size, peer)
    network.load_state_dict(weights)
    return network


def group_networks(networks: Sequence[QNetwork]) -> tuple[list[QNetwork], list[int]]:
    """Group `networks` by `can_share_encoder`. Return each group's first member, and each network's group."""
    representatives: list[QNetwork] = []
    indices = []
    for network in networks:
        matches = (index for index, other in enumerate(representatives) if other.can_share_encoder(network))
        indices.append(next(matches, len(representatives)))
        if indices[-1] == len(representatives):
            representatives.append(network)
    return representatives, indices


def serialize_networks(networks: Sequence[QNetwork]) -> State:
    """Return `networks`, which are in table order, as the content of a `.pt` file."""
    representatives, indices = group_networks(networks)
    devices = [{"view": i, "weights": dict(q.state_dict())} for i, q in zip(indices, networks, strict=True)]
    return {"views": msgspec.to_builtins([network.spec for network in representatives]), "devices": devices}


def deserialize_networks(state: State) -> list[QNetwork]:
    specs = msgspec.convert(state["views"], list[ObservationSpec])
    peers: dict[int, QNetwork] = {}
    networks = []
    for device in state["devices"]:
        index = device["view"]
        peers[index] = load_network(specs[index], device["weights"], peers.get(index))
        networks.append(peers[index])
    return networks


def _get_network_class(spec: ObservationSpec) -> type[QNetwork]:
    return WindowedQNetwork if spec.is_windowed else StatefulQNetwork

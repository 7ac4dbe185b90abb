"""The two Q-networks. Each gives a vector over (throughput, fairness, drops) for every device."""

from typing import Any

import msgspec
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from slotwise_runtime.arrays import Floats
from slotwise_runtime.policies.downlink.observations import (
    Layout,
    PerDeviceLayout,
    QosLayout,
    WholeCellLayout,
    compute_objective_weights,
    flatten_rows,
)
from slotwise_runtime.sim.downlink import Action
from slotwise_runtime.traffic.queues import Queues
from slotwise_trainer.common.run_directory import State
from slotwise_trainer.moq.settings import Settings

OBJECTIVE_COUNT = 3
_VALUE_UNITS = 32
_PAPER_MODEL_RULE = {"gain": 1.0, "fill": 0.5}
"""A grant's immediate gain, plus half the buffer's fill."""
_QOS_RULE = {
    "best effort: asinh(pressure)": 1.0,
    "no budget: log(backlog / sub-band rate), up to 0": 0.5,
    "budget: one": 0.7,
    "budget: 2^-retries, damped": 4.3,
    "budget: delay / budget": 1.45,
    "budget: log(8 x need / left), damped": 0.3,
    "budget: log(1.5 x head-of-line need / (left + 1)), from 0": -4.5,
    "budget: log(left / (2 x round trip))": -0.18,
    "budget: log(backlog / sub-band rate)": -0.18,
    "budget: log(rate / mean rate)": -0.65,
    "budget: log(1 + sum of need / left over the cell)": 0.55,
    "budget: log(0.5 / (1.1 - load)), from 0": 2.7,
    "guarantee: one": 0.95,
    "guarantee: asinh(20 x shortfall)": 1.05,
}
"""Alpha-fairness, with a priority for budgets that rises as the time for retransmissions runs out, and falls
for a packet that cannot finish. The weights come from a random search on training cells."""


class QNetwork(nn.Module):
    """Maps its layout's features to Q(s, a, w), of shape (..., K, 3)."""

    layout: Layout
    _accelerator = torch.device("cpu")

    def move_to(self, accelerator: torch.device) -> None:
        self._accelerator = accelerator
        self.to(accelerator)

    def to_tensor(self, array: NDArray[Any]) -> Tensor:
        """Return `array` on the network's accelerator. On the CPU, the two share their memory."""
        return torch.from_numpy(array).to(self._accelerator)

    def compute_features(self, queues: Queues, preference: Floats, radio: Floats) -> Tensor:
        """Return the layout's features, on the network's accelerator."""
        return self.to_tensor(self.layout.compute_features(queues, preference, radio))

    def compute_advantages(self, features: Tensor) -> Tensor:
        """Return the exported part of Q, which differs between devices. Shape (..., K, 3)."""
        values: Tensor = self(features)
        return values

    @torch.no_grad()
    def compute_scores(self, queues: Queues, preference: Floats, radio: Floats) -> Floats:
        """Return w . `compute_advantages`, shape (..., K)."""
        advantages = self.compute_advantages(self.compute_features(queues, preference, radio))
        weights = self.to_tensor(compute_objective_weights(preference, self.layout.drop_weight))
        return (advantages * weights).sum(-1).cpu().numpy()

    def select_greedy_action(self, queues: Queues, preference: Floats, radio: Floats) -> Action:
        scores = self.compute_scores(queues, preference, radio)
        return self.layout.select_action(scores, queues, flatten_rows(preference, queues.shape), radio)

    def to_stored_state(self) -> State:
        """Return the input of `restore_network`."""
        return {"layout": msgspec.to_builtins(self.layout), "weights": self.state_dict()}


class WholeCellNetwork(QNetwork):
    """The paper's: two fully connected hidden layers, from all K devices' state to all K x 3 values."""

    def __init__(self, layout: WholeCellLayout, settings: Settings) -> None:
        super().__init__()
        hidden_units = settings.hidden_units
        self._normalize = (
            nn.LayerNorm(hidden_units, elementwise_affine=False) if settings.layer_norm else nn.Identity()
        )
        self.layout = layout
        self.first = nn.Linear(3 * layout.devices + 2, hidden_units)
        self.second = nn.Linear(hidden_units, hidden_units)
        self.last = nn.Linear(hidden_units, layout.devices * OBJECTIVE_COUNT)

    def forward(self, features: Tensor) -> Tensor:
        units = self._normalize(self.first(features)).relu()
        values: Tensor = self.last(self._normalize(self.second(units)).relu())
        return torch.unflatten(values, -1, (-1, OBJECTIVE_COUNT))


class PerDeviceNetwork(QNetwork):
    """Dueling: Q(s, k, w) = V(s, w) + gain x (A(f_k) - mean over devices of A), with f_k device k's features.

    The scorer, A(f) = output relu(hidden f) + direct f, is shared by all devices. Its weights are one flat
    vector, which evolution strategies perturb. V pools over the devices, and serves only Q-learning.
    """

    layout: PerDeviceLayout | QosLayout
    standardizer: Tensor
    """(F, F): centres and scales the features, through the one that is always 1."""

    def __init__(
        self, layout: PerDeviceLayout | QosLayout, settings: Settings, standardizer: Tensor | None = None
    ) -> None:
        super().__init__()
        standardizer = torch.eye(len(layout.names)) if standardizer is None else standardizer
        self.layout = layout
        self.register_buffer("standardizer", standardizer)
        width, hidden_units = len(layout.names), settings.hidden_units
        self._shapes = ((hidden_units, width), (OBJECTIVE_COUNT, hidden_units), (OBJECTIVE_COUNT, width))
        hidden = torch.randn(hidden_units, width) / width**0.5
        if settings.initial_scorer == "rule":
            output = torch.zeros(OBJECTIVE_COUNT * hidden_units)
            direct = (_create_rule_weights(layout) @ standardizer.inverse()).flatten()
        else:
            output, direct = (0.1 * torch.randn(OBJECTIVE_COUNT * size) for size in (hidden_units, width))
        self.scorer = nn.Parameter(torch.cat((hidden.flatten(), output, direct)))
        self.log_gain = nn.Parameter(torch.tensor(-2.0))
        self.embedding = nn.Sequential(nn.Linear(width, _VALUE_UNITS))
        self.value = nn.Sequential(
            nn.Linear(_VALUE_UNITS, _VALUE_UNITS), nn.ReLU(), nn.Linear(_VALUE_UNITS, OBJECTIVE_COUNT)
        )

    def split_scorer(self, scorer: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return `hidden`, `output` and `direct` for raw features, from `scorer`: (..., weights)."""
        parts = torch.split(scorer, [rows * columns for rows, columns in self._shapes], -1)
        hidden, output, direct = (torch.unflatten(p, -1, s) for p, s in zip(parts, self._shapes, strict=True))
        return hidden @ self.standardizer, output.contiguous(), direct @ self.standardizer

    @torch.no_grad()
    def load_scorer(self, hidden: Tensor, output: Tensor, direct: Tensor) -> None:
        """The inverse of `split_scorer`. Raise `ValueError` if the matrices have other shapes."""
        if (shapes := tuple((*matrix.shape,) for matrix in (hidden, output, direct))) != self._shapes:
            raise ValueError(f"its matrices have the shapes {shapes}, not {self._shapes}")
        inverse = self.standardizer.inverse()
        self.scorer.copy_(
            torch.cat([part.flatten() for part in (hidden @ inverse, output, direct @ inverse)])
        )

    def compute_advantages(self, features: Tensor) -> Tensor:
        values = apply_scorer(*self.split_scorer(self.scorer), features.flatten(1))
        return torch.unflatten(values.T, 0, features.shape[1:])

    def forward(self, features: Tensor) -> Tensor:
        advantage = self.compute_advantages(features)
        embedding = self.embedding[0]
        assert isinstance(embedding, nn.Linear)
        sums = nn.functional.linear(
            features.movedim(0, -1), embedding.weight @ self.standardizer, embedding.bias
        )
        value: Tensor = self.value(sums.relu_().mean(-2, keepdim=True))
        return value + self.log_gain.exp() * (advantage - advantage.mean(-2, keepdim=True))


def restore_network(stored: State, settings: Settings) -> QNetwork:
    layout = msgspec.convert(stored["layout"], Layout)
    network = (
        WholeCellNetwork(layout, settings)
        if isinstance(layout, WholeCellLayout)
        else PerDeviceNetwork(layout, settings)
    )
    network.load_state_dict(stored["weights"])
    return network


def apply_scorer(hidden: Tensor, output: Tensor, direct: Tensor, features: Tensor) -> Tensor:
    """Map `features`, (..., F, N), to advantages, (..., 3, N). Leading axes index scorers."""
    return (output @ (hidden @ features).relu_()).add_(direct @ features)


def _create_rule_weights(layout: PerDeviceLayout | QosLayout) -> Tensor:
    """Return `direct` weights, (3, F), whose w . Q is a hand-written rule at every preference."""
    rule = _QOS_RULE if isinstance(layout, QosLayout) else _PAPER_MODEL_RULE
    weights = torch.tensor([rule.get(name, 0.0) for name in layout.names])
    return weights.repeat(OBJECTIVE_COUNT, 1) / (1 + layout.drop_weight)

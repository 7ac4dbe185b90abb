"""The untrained weights, and the network in torch."""

import numpy as np
import torch
from torch import Tensor

from slotwise_runtime.arrays import Floats
from slotwise_runtime.policies.uplink.beliefnet_network import FEATURES, OUTPUTS, WEIGHT_COUNT, split_weights
from slotwise_runtime.rng import Seed, create_rng

# Training starts from `belief`, with priority for rare, strict and underserved devices. Without the signal of
# a rare device, no small perturbation would let an alarm through a full frame.
_INITIAL_RULE = {
    "log_urgency": {"log_slots_left": -0.7, "relative_rate": -0.8, "strictness": 1.0, "relative_loss": 0.2},
    "signal": {"one": -2.0, "relative_rate": -1.5, "is_last_slot": -4.0},
}


def create_weights(seed: int) -> Floats:
    """Return untrained weights, whose outputs are those of `_INITIAL_RULE`."""
    weights = np.zeros(WEIGHT_COUNT, np.float32)
    hidden, output_matrix = split_weights(weights)
    hidden[:] = create_rng(Seed(seed, "training"), "", "weights").normal(0, 0.3, hidden.shape)
    for output, terms in _INITIAL_RULE.items():
        for feature, weight in terms.items():
            output_matrix[OUTPUTS.index(output), FEATURES.index(feature)] = weight
    return weights


def compute_outputs(weights: Tensor, features: Tensor) -> Tensor:
    """Return the outputs, (3, C), of `features`, (F, C). This is the reference for the export."""
    hidden, output = map(torch.from_numpy, split_weights(weights.numpy()))
    return output @ torch.cat([features, torch.relu(hidden @ features)])

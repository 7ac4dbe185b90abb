"""The hyperparameters of `beliefnet`."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from slotwise_runtime.metrics.uplink_objective import Objective


@dataclass(frozen=True)
class Settings:
    objective: Objective = "devices"
    """`devices` values each device's delivery ratio and `reliability`; `pooled` is the paper's score."""
    batches_per_step: Annotated[int, Meta(ge=1, le=1000)] = 8
    """The batches of episodes in one update. With `random-tables`, each has its own table."""
    pairs: Annotated[int, Meta(ge=2, le=1000)] = 8
    """The pairs of opposite perturbations that share one batch."""
    batch_devices: Annotated[int, Meta(ge=1, le=100_000)] = 64
    """Episodes x devices in a batch."""
    perturbation: Annotated[float, Meta(gt=0)] = 0.07
    """The first standard deviation of each weight's perturbation. It falls linearly to half."""
    learning_rate: Annotated[float, Meta(gt=0)] = 0.015
    """Adam's first step size. It falls linearly to 0."""
    injected_rate: Annotated[float, Meta(ge=0, le=1)] = 0.005
    """A rarer device gets this many packets per slot, so that episodes measure it. The belief is not told."""
    validation_steps: Annotated[int, Meta(ge=1)] = 250
    """The updates between two validations."""
    validation_batches: Annotated[int, Meta(ge=1, le=10_000)] = 96

"""MOQ's hyperparameters, and its two recipes."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from msgspec import Meta

Share = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(gt=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=4096)]


@dataclass(frozen=True)
class Settings:
    """`--set KEY=VALUE` changes any of these. The defaults are the paper's, or ours where it gives none."""

    network: Literal["whole-cell", "per-device", "qos"] = "whole-cell"
    """The paper's two hidden layers over the whole state, or one dueling scorer that all devices share.

    `qos` is that scorer on the features of NR, delay budgets and guarantees.
    """
    hidden_units: Count = 256
    """The width of each hidden layer of the network that is exported."""
    layer_norm: bool = False
    """Normalize each hidden layer of the whole-cell network before its ReLU. The paper does not."""
    mean_served_scale: Literal["any-slot", "episode-end"] = "episode-end"
    """Where equation 22 takes the largest mean throughput of the baseline runs. The paper does not say."""
    initial_scorer: Literal["random", "rule"] = "random"
    """The per-device scorer starts from random weights, or as a hand-written rule."""
    initial_model: str = ""
    """A model directory, or a shipped model's name, whose scorer replaces that start."""
    drop_weight: Annotated[float, Meta(ge=1e-3, le=100)] = 0.5
    """c in w = (W, 1 - W, c). A packet that is not served is dropped, so c also weights throughput."""
    fairness_reward: Literal["cumulative", "change"] = "cumulative"
    """Jain's index since slot 0 (equation 13), or what the slot added to it."""
    standardize_rewards: bool = True
    """Divide each reward by its deviation in baseline runs (equation 23). The mean is always subtracted."""

    discount: Annotated[float, Meta(ge=0, lt=1)] = 0.99
    return_slots: Annotated[int, Meta(ge=1, le=100)] = 1
    """Rewards summed before a target bootstraps."""
    compared_actions: Annotated[int, Meta(ge=1, le=64)] = 1
    """The devices, those with the highest scores, for which each state gets a target on the same draws."""
    learning_rate: Rate = 1e-4
    """Adam's step in Q-learning."""
    last_rate_ratio: Share = 1.0
    """The fraction of that step to which it decays linearly by the end of Q-learning."""
    max_gradient_norm: Annotated[float, Meta(ge=0)] = 0.0
    """The norm to which a gradient is clipped, or 0 for no clipping."""
    scorer_rate_ratio: Share = 1.0
    """The per-device scorer's fraction of that step. The value stream takes the full step."""
    target_step: Rate = 0.005
    """tau, of the soft target update."""
    batch_size: Count = 32
    """Transitions in an update."""
    preference_samples: Annotated[int, Meta(ge=1, le=64)] = 4
    """Preferences in an update, over which the envelope is taken."""
    replay_size: Annotated[int, Meta(ge=4096, le=10_000_000)] = 100_000
    """Transitions kept, for each number of devices."""
    parallel_cells: Count = 16
    """Episodes simulated in parallel, each with its own preference."""
    steps_per_update: Count = 16
    """Transitions gathered for each update. With `parallel_cells`, set it to 1 for one update a slot."""
    first_epsilon: Share = 1.0
    last_epsilon: Share = 0.05
    exploration_share: Rate = 0.5
    """The share of Q-learning over which epsilon decays linearly from the first to the last."""

    warm_start_share: Share = 0.0
    """The share of the budget for evolution strategies before Q-learning. Needs the per-device network."""
    polish_share: Share = 0.0
    """The same, after Q-learning."""
    population: Annotated[int, Meta(ge=2, le=4096, multiple_of=2)] = 64
    """Perturbed scorers in a generation, in mirrored pairs."""
    generation_devices: Count = 128
    """A generation simulates as many cells as hold about this many devices in all."""
    perturbation: Rate = 0.03
    """The deviation of the noise on each weight."""
    search_rate: Rate = 0.01
    """Adam's first step in evolution strategies. It decays to 0 by the end of the budget."""
    min_utility_deviation: Rate = 1e-3
    """Where the members' utilities agree to within this, as under light load, their ranking counts less."""
    long_episode_share: Share = 0.1
    """The share of generations with episodes long enough for the running means to turn into moving ones."""


RELEASED_SETTINGS = {
    "layer_norm": False,
    "mean_served_scale": "any-slot",
    "initial_scorer": "rule",
    "compared_actions": 1,
    "last_rate_ratio": 1.0,
}
"""How the runs of release 0.1.0 were trained, for the settings that they do not store."""

RECIPES = {
    "paper": Settings(layer_norm=True),
    "tuned": Settings(
        network="per-device",
        hidden_units=16,
        drop_weight=0.02,
        fairness_reward="change",
        standardize_rewards=False,
        discount=0.97,
        return_slots=2,
        compared_actions=4,
        learning_rate=5e-3,
        last_rate_ratio=0.05,
        target_step=0.02,
        replay_size=20_000,
        parallel_cells=32,
        steps_per_update=48,
        first_epsilon=0.5,
        polish_share=0.85,
    ),
}

QOS_RECIPE = replace(
    RECIPES["tuned"],
    network="qos",
    hidden_units=4,
    initial_scorer="rule",
    drop_weight=1.0,
    polish_share=1.0,
    population=48,
    generation_devices=16,
    perturbation=0.08,
    search_rate=0.008,
    min_utility_deviation=0.2,
    long_episode_share=0.0,
)
"""`tuned`, for a cell that is not on the paper's model.

Late packets are rare, so a utility is noisy. That takes few weights and a large `perturbation`. The large
`min_utility_deviation` keeps the episodes that have late packets from counting less than the others.
"""

"""`beliefnet` from start to end: evolution strategies on whole episodes, keeping what validates best."""

import math

import numpy as np
import torch

from slotwise_runtime.arrays import Floats
from slotwise_runtime.metrics.uplink_objective import compute_cost
from slotwise_runtime.models.manifest import SHIPPED, Model
from slotwise_runtime.policies.registry import BELIEFNET
from slotwise_runtime.policies.uplink.beliefnet_network import read_weights
from slotwise_runtime.rng import Seed, create_rng
from slotwise_runtime.scenario.schema import UplinkScenario
from slotwise_trainer.beliefnet.episodes import EpisodeBatch
from slotwise_trainer.beliefnet.evolution import compare_pairs
from slotwise_trainer.beliefnet.export import compare_model, export_model
from slotwise_trainer.beliefnet.network import create_weights
from slotwise_trainer.beliefnet.random_tables import draw_table
from slotwise_trainer.beliefnet.settings import Settings
from slotwise_trainer.common.training import Algorithm, Training

_MAX_EPISODES = 12
_VALIDATION_SCALE = 4
_COST_FLOOR = 0.005
"""Costs are compared by their ratio, down to about this value."""


def train(scenario: UplinkScenario | None, settings: Settings, training: Training) -> None:
    """Train on `random-tables` from untrained weights, or on `scenario` from the shipped model's."""
    initial = read_weights(Model.open(SHIPPED / BELIEFNET)) if scenario else create_weights(training.seed)
    weights = torch.from_numpy(initial)
    optimizer = torch.optim.Adam([weights], betas=(0.9, 0.99))
    validation_batches = [
        _create_batch(scenario, settings, Seed(0, "validation", index), _VALIDATION_SCALE)
        for index in range(settings.validation_batches)
    ]

    def validate_weights() -> None:
        metrics = _compute_metrics(validation_batches, weights.numpy(), settings, is_one_table=bool(scenario))
        training.log({f"validation/{name}": value for name, value in metrics.items()})
        if metrics["cost"] < training.best.get("cost", math.inf):
            training.save_best_model({"weights": weights}, metrics)

    training.set_stage("evolution strategies")
    if training.resumed:
        weights.copy_(training.resumed["weights"])
        optimizer.load_state_dict(training.resumed["optimizer"])
    else:
        validate_weights()
    budget = training.budget
    while budget.done < 1:
        first_batch = budget.steps_taken * settings.batches_per_step
        seeds = [Seed(training.seed, "training", first_batch + i) for i in range(settings.batches_per_step)]
        perturbation = settings.perturbation * (1 - budget.done / 2)
        gradients = [
            _estimate_gradient(scenario, settings, seed, weights.numpy(), perturbation) for seed in seeds
        ]
        weights.grad = torch.from_numpy(np.mean(gradients, 0, np.float32))
        optimizer.param_groups[0]["lr"] = settings.learning_rate * (1 - budget.done)
        optimizer.step()
        budget.consume(1)
        if budget.steps_taken % settings.validation_steps == 0 and budget.done < 1:
            validate_weights()
        training.save_checkpoint_if_due(lambda: {"weights": weights, "optimizer": optimizer.state_dict()})
    validate_weights()


def _create_batch(
    scenario: UplinkScenario | None, settings: Settings, seed: Seed, scale: int = 1
) -> EpisodeBatch:
    table = scenario.devices if scenario else draw_table(seed)
    episode_count = scale * min(math.ceil(settings.batch_devices / len(table)), _MAX_EPISODES)
    return EpisodeBatch(table, seed, episode_count, settings.injected_rate)


def _estimate_gradient(
    scenario: UplinkScenario | None, settings: Settings, seed: Seed, weights: Floats, perturbation: float
) -> Floats:
    """Return the mean over pairs of (C(theta + sigma e) - C(theta - sigma e)) e at a unit scale."""
    batch = _create_batch(scenario, settings, seed)
    noise = create_rng(seed, "", "evolution").standard_normal((settings.pairs, len(weights)), np.float32)
    population = weights + perturbation * np.concatenate([noise, -noise])
    expired, packets = np.stack([*map(batch.simulate, population)], 1)
    differences = compare_pairs(batch.table, expired, expired.mean(0), packets.mean(0), settings.objective)
    gradient: Floats = differences @ noise / settings.pairs
    return gradient


def _compute_metrics(
    batches: list[EpisodeBatch], weights: Floats, settings: Settings, *, is_one_table: bool
) -> dict[str, float]:
    """Return the geometric mean of the tables' costs, and the means of their scores."""
    counts = [batch.simulate(weights) for batch in batches]
    rows = []
    for batch, (expired, packets) in zip(
        batches, [np.sum(counts, 0)] if is_one_table else counts, strict=False
    ):
        cost = compute_cost(batch.table, expired, packets, settings.objective)
        pooled_loss = compute_cost(batch.table, expired, packets, "pooled")
        rows.append((np.log(cost + _COST_FLOOR), pooled_loss, (expired / np.maximum(packets, 1)).max()))
    log_cost, pooled_loss, worst_loss = np.mean(rows, 0).tolist()
    return {
        "cost": max(math.exp(log_cost) - _COST_FLOOR, 0.0),
        "urllc_score": 1 - pooled_loss,
        "worst_device_score": 1 - worst_loss,
    }


BELIEFNET_ALGORITHM = Algorithm("uplink", {"tuned": Settings()}, train, export_model, compare_model)

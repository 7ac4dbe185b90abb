"""Evolution strategies on whole episodes: they tune the greedy policy itself, at all preferences at once."""

import math
from concurrent.futures import Executor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from slotwise_runtime.arrays import Floats
from slotwise_runtime.policies.downlink.observations import compute_objective_weights
from slotwise_runtime.rng import Seed, create_rng
from slotwise_runtime.sim.downlink import Action
from slotwise_runtime.traffic.queues import Queues
from slotwise_trainer.common.run_directory import State
from slotwise_trainer.moq.episode_sources import MAX_EPISODE_SLOTS, EpisodeSource
from slotwise_trainer.moq.episodes import Episodes, simulate_episodes
from slotwise_trainer.moq.networks import PerDeviceNetwork, apply_scorer
from slotwise_trainer.moq.settings import Settings
from slotwise_trainer.moq.stages import Stage

_MAX_CELLS = 32
_MAX_DEVICES_IN_BATCH = 4800
"""With more, a slot's arrays no longer fit in the processor's cache."""


class EvolutionLearner:
    """Follows the gradient estimate mean over pairs of (U(theta + sigma e) - U(theta - sigma e)) e."""

    def __init__(
        self, network: PerDeviceNetwork, source: EpisodeSource, settings: Settings, executor: Executor
    ):
        self._executor = executor
        self._network = network
        self._source = source
        self._settings = settings
        self._optimizer = torch.optim.Adam([network.scorer], betas=(0.9, 0.99), maximize=True)

    @torch.no_grad()
    def train_round(self, seed: Seed, stage: Stage) -> dict[str, float]:
        """Train one generation, whose members share their episodes, and return the scalars to log."""
        settings, scorer, rng = self._settings, self._network.scorer, create_rng(seed, "", "evolution")
        episodes = self._sample_episodes(seed, stage, is_long=rng.random() < settings.long_episode_share)
        preference = _sample_preferences(episodes.episode_count, rng)
        noise = self._network.to_tensor(
            rng.standard_normal((settings.population // 2, len(scorer)), np.float32)
        )

        population = scorer + settings.perturbation * torch.cat((noise, -noise))
        group_count = math.ceil(
            len(population) * episodes.episode_count * episodes.device_count / _MAX_DEVICES_IN_BATCH
        )
        # An odd size: where a feature row is a multiple of 4 kB, the rows evict each other from the cache.
        groups = torch.split(population, math.ceil(len(population) / group_count) | 1)
        simulate = partial(self._simulate_population, episodes=episodes, preference=preference)
        plus, minus = np.split(np.concatenate([*self._executor.map(simulate, groups)]), 2)
        # Normalize each episode, so that cells with large utility differences do not dominate.
        deviation = np.sqrt(np.square(plus - minus).mean(0)) + settings.min_utility_deviation
        # Dividing by sqrt(E) gives every generation the same noise, whatever its cells' size.
        gain = self._network.to_tensor(
            ((plus - minus) / deviation).sum(1) / math.sqrt(episodes.episode_count)
        ).float()

        scorer.grad = gain @ noise / len(noise)
        self._optimizer.param_groups[0]["lr"] = settings.search_rate * (1 - stage.budget.done)
        self._optimizer.step()
        stage.budget.consume(episodes.episode_count * episodes.slot_count)
        return {"evolution/utility_deviation": float(deviation.mean())}

    def _sample_episodes(self, seed: Seed, stage: Stage, *, is_long: bool) -> Episodes:
        device_count = self._source.get_device_count(seed)
        cell_count = min(math.ceil(self._settings.generation_devices / device_count), _MAX_CELLS)
        slot_count = self._source.episode_slots
        if is_long:
            cell_count, slot_count = math.ceil(cell_count / 2), MAX_EPISODE_SLOTS
        steps = stage.limit_steps(cell_count * slot_count)
        return self._source.sample_episodes(seed, max(steps // slot_count, 1), min(steps, slot_count))

    @torch.no_grad()
    def _simulate_population(self, population: Tensor, episodes: Episodes, preference: Floats) -> Floats:
        """Return each member's utility in each episode, shape (P, E)."""
        layout, matrices = self._network.layout, self._network.split_scorer(population)
        # Repeated for each device: numpy is slow to broadcast along a short last axis.
        per_device = preference[:, None].repeat(episodes.device_count, 1)
        weights = self._network.to_tensor(
            compute_objective_weights(per_device.ravel(), layout.drop_weight).T.copy()
        )

        def select_greedy_action(queues: Queues) -> Action:
            features = self._network.compute_features(queues, per_device, episodes.radio)
            scores = apply_scorer(*matrices, features.flatten(2).transpose(0, 1)).mul_(weights).sum(1)
            return layout.select_action(
                scores.cpu().numpy().reshape(queues.shape), queues, preference, episodes.radio
            )

        simulator = simulate_episodes(episodes, select_greedy_action, len(population))
        return episodes.compute_outcomes(simulator, preference, layout.drop_weight)["utility"]

    def state_dict(self) -> State:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._optimizer.load_state_dict(state)


def _sample_preferences(count: int, rng: np.random.Generator) -> Floats:
    """Return `count` stratified preferences. The strata exceed 0 to 1, so that clipping yields both ends."""
    strata = (np.arange(count) + rng.random(count)) / count
    preferences: Floats = (1.15 * strata - 0.05).clip(0, 1).astype(np.float32)
    return preferences

"""Evaluate the greedy policy on fixed episodes that no stage trains on."""

from functools import partial

import numpy as np

from slotwise_runtime.rng import Seed
from slotwise_trainer.moq.episode_sources import EpisodeSource
from slotwise_trainer.moq.episodes import Episodes, simulate_episodes
from slotwise_trainer.moq.networks import QNetwork

_PREFERENCES = np.linspace(0, 1, 5, dtype=np.float32)[:, None]
_DEVICES_IN_BATCH = 384


class Validator:
    """Evaluates five preferences on episodes of `source` that are the same in every run."""

    def __init__(self, source: EpisodeSource) -> None:
        self._batches = []
        for batch_index in range(source.validation_batch_count):
            seed = Seed(0, "validation", batch_index)
            episode_count = max(_DEVICES_IN_BATCH // source.get_device_count(seed), 1)
            episode_count = min(episode_count, source.max_validation_episodes)
            self._batches.append(source.sample_episodes(seed, episode_count, source.episode_slots))

    def evaluate_network(self, network: QNetwork) -> dict[str, float]:
        """Return the mean `utility`, which selects the best model, and the metrics at W = 0 and W = 1."""
        batch_means = [self._evaluate_batch(network, batch) for batch in self._batches]
        return {name: float(np.mean([means[name] for means in batch_means])) for name in batch_means[0]}

    def _evaluate_batch(self, network: QNetwork, batch: Episodes) -> dict[str, float]:
        select_action = partial(
            network.select_greedy_action, preference=_PREFERENCES[..., None], radio=batch.radio
        )
        simulator = simulate_episodes(batch, select_action, len(_PREFERENCES))
        outcomes = batch.compute_outcomes(simulator, _PREFERENCES, network.layout.drop_weight)
        means = {"utility": outcomes.pop("utility").mean()}
        for name, values in outcomes.items():
            means[f"{name}_at_w0"], means[f"{name}_at_w1"] = values[0].mean(), values[-1].mean()
        return means

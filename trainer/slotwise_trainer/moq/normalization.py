"""Scale states and rewards by their statistics under max-weight, random and proportional-fair scheduling."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from slotwise_runtime.arrays import Floats
from slotwise_runtime.policies.downlink.baselines import BASELINES
from slotwise_runtime.policies.downlink.observations import FEATURES, PerDeviceLayout, WholeCellLayout
from slotwise_runtime.rng import Seed
from slotwise_runtime.sim.downlink import DownlinkSimulator
from slotwise_runtime.traffic.queues import Queues
from slotwise_trainer.moq.episode_sources import PaperModelSource
from slotwise_trainer.moq.networks import PerDeviceNetwork, QNetwork, WholeCellNetwork
from slotwise_trainer.moq.rewards import step_with_rewards
from slotwise_trainer.moq.settings import Settings

_BASELINES = ("max-weight", "random", "proportional-fair")
_EPISODES = 50
_MAX_DEVICES = 1600
"""Episodes x devices in a batch. The limit keeps a large cell's rollouts from consuming the budget."""
_SAMPLED_STATES = 100
_MIN_FEATURE_DEVIATION = 0.3
"""A feature that is almost constant in one cell must not be amplified, since it may vary in another."""


@dataclass(frozen=True)
class BaselineRollouts:
    """The states and rewards of 50 episodes under each of the three baselines."""

    states: list[tuple[Queues, Floats]]
    """Queues with their channels' persistence: a sample, evenly spread over the slots."""
    rewards: Floats
    """(N, 3)"""
    top_rate: float
    top_mean_served: float

    @classmethod
    def collect(cls, source: PaperModelSource, settings: Settings, seed: int) -> Self:
        states, rewards = [], []
        top_rate = top_mean_served = 1e-9
        batch_count, slot_count = source.normalization_batch_count, source.episode_slots
        sampling_interval = max(slot_count * batch_count // _SAMPLED_STATES, 1)
        for batch_index in range(batch_count):
            # Training rounds number their batches from 0 upwards.
            batch_seed = Seed(seed, "training", -1 - batch_index)
            episode_limit = math.ceil(_MAX_DEVICES / source.get_device_count(batch_seed))
            episodes = source.sample_episodes(
                batch_seed, min(_EPISODES // batch_count, episode_limit), slot_count
            )
            top_rate = max(top_rate, float(episodes.rates.max()))
            for name in _BASELINES:
                scheduler, simulator = BASELINES[name](batch_seed), DownlinkSimulator(episodes)
                queues = simulator.queues
                for slot in range(slot_count):
                    rewards.append(step_with_rewards(simulator, scheduler(queues, 0), episodes, settings))
                    if settings.mean_served_scale == "any-slot" or slot == slot_count - 1:
                        top_mean_served = max(top_mean_served, float(queues.mean_served.max()))
                    if (slot_count - 1 - slot) % sampling_interval == 0:
                        states.append((queues.copy(), episodes.persistence))
        return cls(states, np.concatenate(rewards), top_rate, top_mean_served)

    def compute_reward_scale(self, settings: Settings) -> tuple[Floats, Floats]:
        """Return the mean and the deviation of equation 23, each of shape (3,)."""
        mean, deviation = self.rewards.mean(0, np.float64), self.rewards.std(0, np.float64)
        return mean, np.where(settings.standardize_rewards & (deviation > 1e-6), deviation, 1)

    def create_network(self, source: PaperModelSource, settings: Settings) -> QNetwork:
        """Return an untrained network whose inputs are scaled to these rollouts."""
        if settings.network == "whole-cell":
            scenario = source.get_example_scenario()
            whole_cell_layout = WholeCellLayout(
                settings.drop_weight,
                len(scenario.devices),
                scenario.compute_fingerprint(),
                self.top_rate,
                self.top_mean_served,
            )
            return WholeCellNetwork(whole_cell_layout, settings)
        layout = PerDeviceLayout(settings.drop_weight)
        rows = [
            layout.compute_features(
                queues, np.linspace(0, 1, len(persistence))[:, None], persistence
            ).reshape(len(FEATURES), -1)
            for queues, persistence in self.states
        ]
        # Each state has the same weight, whatever its number of devices.
        mean = np.mean([row.mean(1, np.float64) for row in rows], 0)
        variance = np.mean([np.square(row - mean[:, None]).mean(1) for row in rows], 0)
        deviation = np.sqrt(variance).clip(_MIN_FEATURE_DEVIATION)
        standardizer = np.diag(1 / deviation)
        standardizer[:, -1] = -mean / deviation
        standardizer[-1, -1] = 1
        return PerDeviceNetwork(layout, settings, torch.from_numpy(standardizer).float())

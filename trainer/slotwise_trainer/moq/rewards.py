"""A slot's reward vector: throughput, fairness and drops."""

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.metrics.downlink import compute_jain_index
from slotwise_runtime.sim.downlink import Action, DownlinkSimulator
from slotwise_runtime.traffic.queues import MEAN_WINDOW_SLOTS
from slotwise_trainer.moq.episodes import StoredEpisodes
from slotwise_trainer.moq.settings import Settings


def step_with_rewards(
    simulator: DownlinkSimulator, action: Action, episodes: StoredEpisodes, settings: Settings
) -> Floats:
    """Step `simulator`, and return the rewards (served, fairness, -dropped) of equation 13, shape (E, 3).

    Packets are counted in grants, so that all cells weigh equally. One slot moves Jain's index J by about
    1/t, so its change counts as t (J' - J) / 2: the same size all through an episode, and on the same scale,
    beside throughput, as in `compute_utility`.
    """
    queues = simulator.queues
    before = compute_jain_index(queues.mean_served)
    simulator.step(action)
    served, dropped, _ = simulator.outcome.sum(-1) / episodes.packets_per_grant
    fairness = compute_jain_index(queues.mean_served)
    if settings.fairness_reward == "change":
        fairness = (fairness - before) * min(queues.slot, MEAN_WINDOW_SLOTS) / 2
    return np.stack((served, fairness, -dropped), -1)

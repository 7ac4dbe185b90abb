"""A policy of your own for each link, offline and live.

slotwise evaluate cell-3 --policy examples/own_policies.py:serve_most_packets --policy moq
slotwise run dense-12 --policy examples/own_policies.py:Backoff --slots 2000
"""

import numpy as np

from slotwise_runtime import api


def serve_most_packets(queues, preference):
    """Serve the device that can receive the most packets, weighted toward those that had the fewest."""
    scores = np.minimum(queues.backlog, queues.rate) / (queues.mean_served + 0.1) ** (1 - preference)
    return np.where(queues.eligible, scores, -1).argmax(-1)


class Backoff(api.Sender):
    """Send with a probability that falls after a collision and rises after an idle slot."""

    def __init__(self, seat):
        super().__init__(seat)
        self.probability = np.full((seat.episodes, 1), 0.5)

    def decide(self, holding, slots_left):
        return (self.draw_uniforms() < self.probability) | (slots_left == 1)

    def hear(self, feedback):
        factor = np.select([feedback[-1] == -1, feedback[-1] == 0], [0.6, 1.3], 1.0)
        self.probability = np.minimum(self.probability * factor[:, None], 1)

"""A closed-form rule with a fairness exponent, whose front is the reference for learned schedulers."""

from dataclasses import dataclass

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.metrics.downlink import compute_jain_index
from slotwise_runtime.policies.downlink.base import Scheduler
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs
from slotwise_runtime.traffic.queues import SERVED, Queues

# Closer together near 0, where the front moves fastest.
EXPONENTS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.45, 0.65, 1.0, 1.4, 2.0)
_URGENCY_PARAMETERS = (
    (1.0, 0.0),
    *((h, g) for h in (0.02, 0.2, 1.0) for g in (0.1, 0.2, 0.4, 0.7, 1.2, 2.0)),
)
_SEARCH_DEVICES = 512
"""The search simulates as many episodes as hold about this many devices in all."""
_SEARCH_SLOTS = 1000
_EPSILON = 1e-9


@dataclass(frozen=True)
class HeuristicScheduler:
    """argmax min(x, r) (H / mean H)^-b (h + x / B)^g: backlog x, rate r, mean served H, buffer B.

    As arrays that broadcast with the queues, b, h and g evaluate many rules at once.
    """

    b: float | Floats
    h: float | Floats
    g: float | Floats

    def __call__(self, queues: Queues, _preference: float) -> Ints:
        # All devices share mean H, so it changes no choice.
        fairness = (queues.mean_served + _EPSILON) ** -self.b
        urgency = (self.h + queues.backlog / queues.capacity) ** self.g
        action: Ints = (np.minimum(queues.backlog, queues.rate) * fairness * urgency).argmax(-1)
        return action


def tune_heuristic_front(scenario: DownlinkScenario) -> list[tuple[float, Scheduler]]:
    """Return (b, rule) for each of `EXPONENTS`, with h and g tuned for `scenario`.

    To first order, a rule with exponent b maximizes log(throughput) + b log(fairness) / 2. That utility
    selects h and g from a grid, on tuning episodes.
    """
    grid = np.array([[(b, h, g) for h, g in _URGENCY_PARAMETERS] for b in EXPONENTS], np.float32)
    rules = HeuristicScheduler(*np.moveaxis(grid, -1, 0)[..., None, None])
    inputs = SampledInputs(scenario, Seed(0, "tuning"), max(_SEARCH_DEVICES // len(scenario.devices), 1))
    simulator = DownlinkSimulator(inputs, grid.shape[:2])
    for _ in range(min(scenario.episode_slots, _SEARCH_SLOTS)):
        simulator.step(rules(simulator.queues, 0))
    served = simulator.totals[SERVED]
    utility = np.log1p(served.sum(-1)) + grid[..., :1] * np.log(compute_jain_index(served)) / 2
    best = utility.mean(-1).argmax(-1)
    return [
        (b, HeuristicScheduler(b, *_URGENCY_PARAMETERS[index]))
        for b, index in zip(EXPONENTS, best, strict=True)
    ]

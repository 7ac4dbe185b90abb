"""The comparisons of evolution strategies (Salimans et al., 2017), for `beliefnet` and SeqDQN's teacher."""

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.metrics.uplink_objective import Objective, compute_cost
from slotwise_runtime.scenario.schema import DeviceTable

_MIN_DEVIATION = 1e-3
"""Where all costs agree to within this, their ranking is mostly noise."""


def compare_pairs(
    table: DeviceTable,
    expired: Floats | Ints,
    mean_expired: Floats,
    mean_packets: Floats,
    objective: Objective,
) -> Floats:
    """Return C(theta + e) - C(theta - e) for each of P perturbations e, scaled to a unit mean square.

    `expired`, (2P, N), has the members with +e, and then those with -e. The cost C is linearized at
    `mean_expired` out of `mean_packets`, (N,). A member has few packets per device, so its own norm would
    mostly measure their noise.
    """
    step = 0.01
    probes = mean_expired + step * np.eye(len(table) + 1, len(table))
    costs = compute_cost(table, probes, mean_packets[None], objective)
    plus, minus = np.split(expired @ (costs[:-1] - costs[-1]) / step, 2)
    differences: Floats = (plus - minus) / (np.sqrt(np.square(plus - minus).mean()) + _MIN_DEVIATION)
    return differences

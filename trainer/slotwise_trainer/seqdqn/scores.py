"""What a validation measures, and how two policies are ranked."""

from typing import NamedTuple

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.metrics.uplink_objective import Objective, compute_cost
from slotwise_runtime.scenario.schema import DeviceTable

# A device's packets are valued by the cost of this much more loss. At no loss the cost's slope is the
# pooled one, which would give up a rare device that is served perfectly.
_LOSS_STEP = 0.05


class Score(NamedTuple):
    """One policy on the validation episodes. Training minimizes `cost`."""

    cost: float
    urllc_score: float
    worst_device_score: float
    unmet_count: int
    """The number of devices that miss their `reliability`."""

    def regresses_from(self, baseline: "Score") -> bool:
        """Return whether either score is below that of `baseline`, without meeting more `reliability`."""
        return self.unmet_count >= baseline.unmet_count and (
            self.urllc_score < baseline.urllc_score or self.worst_device_score < baseline.worst_device_score
        )


def compute_score(table: DeviceTable, expired: Floats, packets: Floats, objective: Objective) -> Score:
    """Return the score of `expired` out of `packets`, both (N,). Without any packet, it is 0."""
    if not packets.any():
        return Score(0.0, 0.0, 0.0, 0)
    ratios = 1 - np.divide(expired, packets, np.zeros(len(table)), where=packets > 0)
    return Score(
        float(compute_cost(table, *_rescale_counts(expired, packets), objective)),
        float(1 - expired.sum() / packets.sum()),
        float(ratios.min()),
        sum(bool(ratio < (device.reliability or 0)) for device, ratio in zip(table, ratios, strict=True)),
    )


def compute_loss_slopes(table: DeviceTable, expired: Floats, packets: Floats, objective: Objective) -> Floats:
    """Return the rise of the cost for each unit of a device's loss ratio, shape (N,)."""
    expired, packets = _rescale_counts(expired, packets)
    probes = expired + _LOSS_STEP * packets * np.eye(len(table) + 1, len(table))
    costs = compute_cost(table, probes, packets[None], objective)
    slopes: Floats = (costs[:-1] - costs[-1]) / _LOSS_STEP
    return slopes


def _rescale_counts(expired: Floats, packets: Floats) -> tuple[Floats, Floats]:
    """`compute_cost` counts whole packets, and a rare device's expected number may be below 1."""
    smallest = packets.min(initial=1, where=packets > 0)
    return expired / smallest, packets / smallest

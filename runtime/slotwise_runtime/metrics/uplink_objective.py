"""The cost that uplink policies are tuned and trained to minimize."""

from typing import Literal

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.scenario.schema import DeviceTable

Objective = Literal["devices", "pooled"]

_DEVICE_WEIGHT, _EXCESS_WEIGHT = 0.7, 0.7
_NORM_ORDER = 3
_MIN_TOLERANCE = 1e-4


def compute_cost(
    table: DeviceTable, expired: Floats | Ints, packets: Floats | Ints, objective: Objective = "devices"
) -> Floats:
    """Return the cost, (...,), of `expired` packets out of `packets`, both (..., N).

    `pooled` is the cell's loss ratio. `devices` adds the cubic mean of the devices' loss ratios, which the
    worst ones dominate, and that of their excess over half the loss that `reliability` allows. The excess
    is multiplied by 1 for a reliability of 90%, and by 10 for 99.9%.
    """
    pooled: Floats = expired.sum(-1) / np.maximum(packets.sum(-1), 1)
    if objective == "pooled":
        return pooled
    loss = expired / np.maximum(packets, 1)
    tolerance = np.array([1 - device.reliability if device.reliability else np.inf for device in table])
    excess = np.maximum(loss - tolerance / 2, 0) * np.sqrt(0.1 / np.maximum(tolerance, _MIN_TOLERANCE))
    cost: Floats = (
        pooled + _DEVICE_WEIGHT * _compute_power_mean(loss) + _EXCESS_WEIGHT * _compute_power_mean(excess)
    )
    return cost


def _compute_power_mean(values: Floats) -> Floats:
    mean: Floats = (values**_NORM_ORDER).mean(-1) ** (1 / _NORM_ORDER)
    return mean

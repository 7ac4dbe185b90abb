"""The drop ratios of a gNB's devices, from its RLC counts."""

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.metrics.counters import SlidingWindow
from slotwise_runtime.metrics.status import CellStatus


class DropCounter:
    """`totals` are the SDUs dropped and offered, of shape (2, devices), by the cell's device index."""

    def __init__(self) -> None:
        self.window = SlidingWindow(2, 0)
        self._retired = np.zeros(2)

    def retire_device(self, totals: Floats, index: int) -> None:
        """Keep the counts of a device in the cell's total. The caller then clears its column."""
        self._retired += totals[:, index]
        self.window.clear_device(index)

    def fill_status(self, status: CellStatus, totals: Floats, device_indices: dict[str, int]) -> None:
        recent = self.window.compute_recent(totals)
        status.drop_ratio = _compute_ratio(totals.sum(1) + self._retired)
        status.recent.drop_ratio = _compute_ratio(recent.sum(1))
        for device in status.devices:
            index = device_indices[device.name]
            device.drop_ratio = _compute_ratio(totals[:, index])
            device.recent.drop_ratio = _compute_ratio(recent[:, index])


def _compute_ratio(counts: Floats) -> float | None:
    dropped, offered = counts.tolist()
    return dropped / offered if offered else None

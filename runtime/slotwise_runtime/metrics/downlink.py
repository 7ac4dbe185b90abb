"""Throughput, fairness and drops: equations 8 to 10 of the MOQ paper."""

from typing import NamedTuple

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.jit import kernel
from slotwise_runtime.scenario.schema import DownlinkScenario


class Counts(NamedTuple):
    """Packets per device over a span of slots, each of shape (..., K)."""

    served: Floats
    dropped: Floats
    arrived: Floats


def compute_jain_index(served: Floats) -> Floats:
    """Return Jain's index (sum x)^2 / (K sum x^2) over the last axis; 1 where nothing was served."""
    return compute_jain_index_from_sums(served.shape[-1], served.sum(-1), np.square(served).sum(-1))


def compute_jain_index_from_sums(devices: int, total: Floats, squares: Floats) -> Floats:
    """Return Jain's index from K (`devices`), sum x (`total`) and sum x^2 (`squares`)."""
    spread = devices * squares
    index: Floats = np.divide(np.square(total), spread, out=np.ones_like(spread), where=spread > 0)
    return index


@kernel("f8(f8[::1])")
def compute_cell_jain_index(served: Floats) -> float:
    """Return Jain's index of one cell's `served`, shape (K,), for use inside other kernels."""
    squares = np.square(served).sum()
    return float(served.sum() ** 2 / (len(served) * squares)) if squares else 1.0


def compute_metrics(scenario: DownlinkScenario, counts: Counts, slots: int) -> dict[str, Floats]:
    """Return the metrics of `counts` over `slots` slots, each of shape (...,). NaN stands for undefined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "throughput_mbps": counts.served.sum(-1)
            * scenario.packet_bits
            / (slots * scenario.slot_ms * 1e3),
            "fairness": compute_jain_index(counts.served),
            "drop_ratio": counts.dropped.sum(-1) / counts.arrived.sum(-1),
        }


def compute_device_metrics(scenario: DownlinkScenario, counts: Counts, slots: int) -> dict[str, Floats]:
    """Return each device's throughput, drop ratio and `share` of the packets served, shape (..., K)."""
    metrics = compute_metrics(scenario, Counts(*(count[..., None] for count in counts)), slots)
    del metrics["fairness"]
    with np.errstate(invalid="ignore"):
        return metrics | {"share": counts.served / counts.served.sum(-1, keepdims=True)}

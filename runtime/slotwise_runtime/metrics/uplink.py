"""The URLLC score, the devices that miss their target, and delay percentiles."""

from typing import Any, NamedTuple

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.metrics.delays import compute_delay_metrics
from slotwise_runtime.scenario.schema import UplinkScenario


class Counts(NamedTuple):
    """Packet and transmission counts per device, (..., N), and the slots with a collision, (...,)."""

    delivered: Ints
    expired: Ints
    collided: Ints
    collisions: Ints
    delays: Ints
    """Each device's histogram of delays, over all episodes, shape (N, bins)."""


def compute_urllc_score(delivered: Ints | int, expired: Ints | int) -> Floats:
    """Return delivered / (delivered + expired), or NaN. A pending packet is in neither count."""
    with np.errstate(invalid="ignore"):
        score: Floats = np.divide(delivered, np.add(delivered, expired))
    return score


def compute_pooled_score(counts: Counts) -> float:
    """Return the score of all devices and episodes together."""
    return float(compute_urllc_score(counts.delivered.sum(), counts.expired.sum()))


def compute_metrics(counts: Counts) -> dict[str, Floats | Ints]:
    """Return the cell's metrics, each of shape (...,)."""
    delivered, expired = counts.delivered.sum(-1), counts.expired.sum(-1)
    return {
        "urllc_score": compute_urllc_score(delivered, expired),
        "delivered": delivered,
        "expired": expired,
        "collisions": counts.collisions,
    }


def compute_device_metrics(counts: Counts) -> dict[str, Floats | Ints]:
    """Return each device's metrics, (..., N). Its `collisions` are those in which it transmitted."""
    delivered, expired, collided = (count[..., None] for count in counts[:3])
    return compute_metrics(Counts(delivered, expired, collided, counts.collided, counts.delays))


def compute_service_metrics(
    scenario: UplinkScenario, device_scores: Floats, delays: Ints
) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Return the metrics that have no mean over episodes: the cell's, and the devices' of shape (N,).

    `device_scores`, (N,), and `delays`, (N, bins), are pooled over the episodes. A device with no score is
    neither the worst nor unmet.
    """
    cell_delays, device_delays = compute_delay_metrics(delays, scenario.slot_ms)
    scores = zip(scenario.devices, device_scores.tolist(), strict=True)
    cell = {
        "worst_device_score": np.fmin.reduce(device_scores),
        "unmet_devices": [device.name for device, score in scores if score < (device.reliability or 0)],
        **cell_delays,
    }
    return cell, device_delays

"""Means and 95% confidence intervals over episodes, in memory that does not grow with their number."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.metrics import qos
from slotwise_runtime.metrics.delays import compute_delay_metrics
from slotwise_runtime.metrics.uplink import (
    Counts,
    compute_device_metrics,
    compute_metrics,
    compute_service_metrics,
    compute_urllc_score,
)
from slotwise_runtime.scenario.flows import resolve_flows
from slotwise_runtime.scenario.schema import DownlinkScenario, UplinkScenario
from slotwise_runtime.sim.downlink import DownlinkSimulator
from slotwise_runtime.traffic.delay_bins import add_histograms
from slotwise_runtime.traffic.queues import LOST_PACKETS


class RunningMoments:
    """The count, the sum and the summed squared deviations of the finite samples along axis 0."""

    def __init__(self) -> None:
        self.count: Any = 0
        self.total: Any = 0.0
        self.squared_deviations: Any = 0.0

    def add(self, samples: Floats | Ints) -> None:
        """Merge `samples`, of shape (E, ...), by the pairwise update of Chan, Golub and LeVeque."""
        is_finite = np.isfinite(samples)
        count, total = is_finite.sum(0), samples.sum(0, np.float64, where=is_finite)
        mean = total / np.maximum(count, 1)
        shift = mean - self.total / np.maximum(self.count, 1)
        self.squared_deviations += np.square(samples - mean).sum(0, where=is_finite)
        self.squared_deviations += shift**2 * self.count * count / np.maximum(self.count + count, 1)
        self.count += count
        self.total += total

    def compute_mean(self) -> Floats:
        """Return the mean, which is NaN without a sample."""
        with np.errstate(invalid="ignore"):
            mean: Floats = np.divide(self.total, self.count)
        return mean

    def compute_ci95(self) -> Floats:
        """Return the half-width of the mean's interval, which is NaN with fewer than two samples."""
        return _compute_half_width(self.squared_deviations, self.count)


class MeanEstimator:
    """Estimates each metric by its mean over the episodes in which it is defined."""

    def __init__(self, *, keep_episodes: bool = False) -> None:
        self._moments: dict[str, RunningMoments] = defaultdict(RunningMoments)
        self._keep_episodes = keep_episodes
        self._batches: dict[str, list[Any]] = defaultdict(list)

    def add(self, metrics: Mapping[str, Floats | Ints]) -> None:
        """Add one batch of episodes. Each metric has shape (E, ...)."""
        for name, samples in metrics.items():
            self._moments[name].add(samples)
            if self._keep_episodes:
                self._batches[name].append(samples.copy())

    def collect_episodes(self) -> dict[str, Floats | Ints]:
        """Return each metric's value in every episode. The result is empty without `keep_episodes`."""
        return {name: np.concatenate(batches) for name, batches in self._batches.items()}

    def compute_estimates(self) -> dict[str, Floats]:
        """Return each metric followed by its `_ci95`, of shape (...,). NaN stands for undefined."""
        estimates = {}
        for name, moments in self._moments.items():
            estimates[name], estimates[f"{name}_ci95"] = moments.compute_mean(), moments.compute_ci95()
        return estimates


class PooledScoreEstimator(MeanEstimator):
    """Estimates `urllc_score` from the pooled counts, with an interval by the delta method."""

    def __init__(self, *, keep_episodes: bool = False) -> None:
        super().__init__(keep_episodes=keep_episodes)
        self._ended = RunningMoments()

    def add(self, metrics: Mapping[str, Floats | Ints]) -> None:
        super().add(metrics)
        self._ended.add(metrics["delivered"] + metrics["expired"])

    def compute_estimates(self) -> dict[str, Floats]:
        delivered, expired, ended = self._moments["delivered"], self._moments["expired"], self._ended
        score = compute_urllc_score(delivered.total, expired.total)
        # The squared deviations of the residual, delivered - score x ended, from those of the three counts.
        residual = (1 - score) * delivered.squared_deviations + score * expired.squared_deviations
        residual = np.maximum(residual - score * (1 - score) * ended.squared_deviations, 0)
        interval = _compute_half_width(residual, ended.count) / ended.compute_mean()
        return super().compute_estimates() | {"urllc_score": score, "urllc_score_ci95": interval}


class DelayCounts(NamedTuple):
    """Each device's delivered packets by delay, shape (K, bins), and its lost ones, shape (K,)."""

    histograms: Ints
    lost: Floats


class DownlinkEstimator:
    """Estimates the metrics of one downlink policy, for the cell and for each device."""

    def __init__(self, scenario: DownlinkScenario, *, keep_episodes: bool = False) -> None:
        self._scenario, self._flows = scenario, resolve_flows(scenario)
        self.cell, self._devices = MeanEstimator(keep_episodes=keep_episodes), MeanEstimator()
        self.counters: Any = 0
        self._delays: Ints = np.zeros((0, 1), np.int64)

    @property
    def delay_counts(self) -> DelayCounts:
        return DelayCounts(self._delays, self.counters[LOST_PACKETS])

    def add(self, simulator: DownlinkSimulator) -> None:
        """Add the batch of episodes that `simulator` has run, with `measure_delays`."""
        assert simulator.buffers
        counters, slot_count = simulator.counters, simulator.queues.slot
        cell, devices = qos.compute_all_metrics(self._scenario, self._flows, counters, slot_count)
        self.cell.add(cell)
        self._devices.add(devices)
        self.counters += counters.sum(1)
        self._delays = add_histograms(self._delays, simulator.buffers.delays)

    def compute_estimates(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        """Return the cell's metrics, and the devices' of shape (K,)."""
        devices, names = self._devices.compute_estimates(), [device.name for device in self._scenario.devices]
        unmet = {"unmet_devices": qos.list_unmet_devices(names, self._flows, devices, self.counters)}
        cell_delays, device_delays = compute_delay_metrics(self._delays, self._scenario.slot_ms)
        return self.cell.compute_estimates() | unmet | cell_delays, devices | device_delays


class UplinkEstimator:
    """Estimates the metrics of one uplink policy, for the cell and for each device."""

    def __init__(self, scenario: UplinkScenario, *, keep_episodes: bool = False) -> None:
        self._scenario = scenario
        self.cell, self._devices = PooledScoreEstimator(keep_episodes=keep_episodes), PooledScoreEstimator()
        self._delays: Any = 0

    def add(self, counts: Counts) -> None:
        """Add one batch of episodes."""
        self.cell.add(compute_metrics(counts))
        self._devices.add(compute_device_metrics(counts))
        self._delays += counts.delays

    def compute_estimates(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        """Return the cell's metrics, and the devices' of shape (N,)."""
        devices = self._devices.compute_estimates()
        service, delays = compute_service_metrics(self._scenario, devices["urllc_score"], self._delays)
        return self.cell.compute_estimates() | service, devices | delays


def _compute_half_width(squared_deviations: Floats, count: Ints) -> Floats:
    """Return half the width of the 95% interval of a mean of `count` samples, by Student's t."""
    if np.all(count < 2):
        return np.full(np.shape(count), np.nan)
    from scipy.special import stdtrit

    with np.errstate(invalid="ignore", divide="ignore"):
        half_width: Floats = stdtrit(count - 1, 0.975) * np.sqrt(squared_deviations / (count - 1) / count)
    return half_width

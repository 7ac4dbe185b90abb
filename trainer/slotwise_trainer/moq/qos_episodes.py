"""Episodes of any downlink cell, with NR, delay budgets or guarantees, and their utility."""

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.metrics.qos import compute_all_metrics, compute_shortfalls
from slotwise_runtime.policies.downlink.observations import QosLayout, describe_radio
from slotwise_runtime.policies.downlink.qos_features import DOWNLINK_SHARE, compute_fairness_exponent
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.flows import resolve_flows
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs
from slotwise_runtime.traffic.queues import SERVED

_PENALTY_WEIGHT = 2.0
_LATE_SCALE, _SHORTFALL_SCALE = 0.02, 0.05
"""The penalties are linear up to about these ratios, and logarithmic beyond, as in an overloaded cell."""
_GUARANTEE_MARGIN = 1.01
_THROUGHPUT_FLOOR = 0.02
"""The share of an equal share that is added to each throughput, so that its logarithm is finite."""


class QosEpisodes:
    """E episodes of one scenario. Each call of `simulate` makes the same draws again."""

    def __init__(self, scenario: DownlinkScenario, seed: Seed, episode_count: int, slot_count: int) -> None:
        self.episode_count, self.slot_count, self.device_count = (
            episode_count,
            slot_count,
            len(scenario.devices),
        )
        self.radio = describe_radio(scenario, QosLayout)
        self._scenario, self._seed, self._flows = scenario, seed, resolve_flows(scenario)

    def create_simulator(self, copies: tuple[int, ...]) -> DownlinkSimulator:
        return DownlinkSimulator(SampledInputs(self._scenario, self._seed, self.episode_count), copies)

    def compute_outcomes(
        self, simulator: DownlinkSimulator, preference: Floats, drop_weight: float
    ) -> dict[str, Floats]:
        """Return the `utility` and the other validation metrics of a finished `simulator`, each (..., E).

        The utility is the logarithm of the best-effort devices' alpha-fair mean throughput, less
        2 c log(1 + late ratio / 0.02), and a like term for guarantees. With c = 1, 0.1% of late packets thus
        costs as much as 10% of best-effort throughput.
        """
        flows, counters = self._flows, simulator.counters
        cell, devices = compute_all_metrics(self._scenario, flows, counters, self.slot_count)
        late_ratio = np.nan_to_num(cell["late_ratio"])
        shortfalls = compute_shortfalls(flows, devices["throughput_mbps"] / _GUARANTEE_MARGIN, counters)
        shortfall = shortfalls.sum(-1) / max(sum(flow.guaranteed_mbps > 0 for flow in flows), 1)
        penalty = np.log1p(late_ratio / _LATE_SCALE) + np.log1p(shortfall / _SHORTFALL_SCALE)
        utility = -_PENALTY_WEIGHT * drop_weight * penalty
        if any(is_best_effort := [flow.is_best_effort for flow in flows]):
            capacity = simulator.queues.mean_rate.mean(-1, keepdims=True) * self.radio[DOWNLINK_SHARE] + 1e-9
            shares = (
                counters[SERVED][..., is_best_effort] * sum(is_best_effort) / (capacity * self.slot_count)
            )
            power = 1 - compute_fairness_exponent.function(preference.astype(np.float64))  # type: ignore[arg-type]
            utility += _compute_log_power_mean(shares + _THROUGHPUT_FLOOR, np.asarray(power))
        metrics = {"late_ratio": late_ratio, "best_effort_mbps": np.nan_to_num(cell["best_effort_mbps"])}
        return {"utility": utility, **metrics}


def _compute_log_power_mean(values: Floats, power: Floats) -> Floats:
    """Return log(mean(values^power)) / power over the last axis. At 0 that is the mean of the logarithms."""
    power = np.where(np.abs(power) < 1e-6, 1e-6, power)
    mean: Floats = np.log(np.mean(values ** power[..., None], -1)) / power
    return mean

"""Compare policies offline, on the same random draws."""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.statistics import (
    DelayCounts,
    DownlinkEstimator,
    MeanEstimator,
    UplinkEstimator,
)
from slotwise_runtime.policies import registry
from slotwise_runtime.policies.base import Policy
from slotwise_runtime.policies.downlink import rollout as downlink
from slotwise_runtime.policies.registry import PolicySource
from slotwise_runtime.policies.uplink import rollout as uplink
from slotwise_runtime.policies.uplink.base import Sender, create_seat
from slotwise_runtime.policies.uplink.feedback_loss import create_table_sender
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DownlinkScenario, Scenario, UplinkScenario
from slotwise_runtime.sim.downlink import SampledInputs

Metrics = dict[str, Any]
"""Numbers, or `None` where undefined. `unmet_devices` is a list of names."""
ProgressCallback = Callable[[float], None]

_Run = tuple[Policy, float | None]

# Episodes x devices in a batch: enough to amortize the cost of a call, few enough to stay in the cache.
_BATCH_SIZE = 8192


@dataclass(frozen=True)
class Result:
    """One policy at one preference: each metric with its `_ci95`, for the cell and for each device."""

    policy: str
    preference: float | None
    figures: Metrics
    devices: dict[str, Metrics]
    episodes: Mapping[str, Floats | Ints] = field(default_factory=dict, compare=False, repr=False)
    """The cell's metrics in each episode, each of shape (episodes,), if they were kept."""
    delays: DelayCounts | None = field(default=None, compare=False, repr=False)
    """On the downlink, what the report's delay distributions show."""

    def row(self) -> dict[str, Any]:
        return {"policy": self.policy, "preference": self.preference, **self.figures}

    def device_rows(self) -> list[dict[str, Any]]:
        policy = {"policy": self.policy, "preference": self.preference}
        return [{**policy, "device": name, **metrics} for name, metrics in self.devices.items()]


def evaluate(
    scenario: Scenario,
    policies: Sequence[PolicySource],
    preferences: Sequence[float] = (0.5,),
    *,
    episodes: int = 100,
    slots: int | None = None,
    seed: int = 0,
    progress: ProgressCallback = lambda _: None,
    keep_episodes: bool = False,
) -> list[Result]:
    """Return a result for each of `policies`, at each of `preferences` if the policy uses the preference.

    `progress` receives the completed fraction of the episodes.
    """
    runs = [
        (policy, preference)
        for policy in (registry.create_policy(source, scenario) for source in policies)
        for preference in (preferences if policy.capabilities.uses_preference else [None])
    ]
    slot_count = slots or scenario.episode_slots
    if isinstance(scenario, UplinkScenario):
        batches = iter_batches(seed, episodes, len(scenario.devices), progress)
        return _evaluate_uplink(scenario, runs, batches, slot_count, keep_episodes)
    batches = iter_batches(seed, episodes, scenario.channel_count, progress)
    return _evaluate_downlink(scenario, runs, batches, slot_count, keep_episodes)


def resolve_baselines(
    scenario: Scenario, without: Container[str] = ()
) -> tuple[dict[str, PolicySpec], dict[str, str]]:
    """Return the link's tuned baselines except `without`, and the error of each that cannot be tuned."""
    baselines, errors = {}, {}
    for name in registry.BASELINES[scenario.link]:
        try:
            if name not in without:
                baselines[name] = registry.resolve_policy(name, scenario)
        except UserError as error:
            errors[name] = str(error)
    return baselines, errors


def iter_batches(
    seed: int, episodes: int, devices: int, progress: ProgressCallback = lambda _: None
) -> Iterator[tuple[Seed, int]]:
    """Yield each batch's seed and episode count, for a scenario with `devices` devices."""
    size = max(_BATCH_SIZE // devices, 1)
    for batch, first in enumerate(range(0, episodes, size)):
        yield Seed(seed, batch=batch), min(size, episodes - first)
        progress(min((first + size) / episodes, 1))


def create_sender(policy: Policy, scenario: UplinkScenario, seed: Seed, episode_count: int) -> Sender:
    """Return an uplink policy that controls the whole table for one batch."""
    seat = create_seat(scenario, range(len(scenario.devices)), seed, episode_count)
    return create_table_sender(seat, policy.create_sender)


def to_finite_or_none(value: Any) -> Any:
    """Return a numpy scalar as a Python number, or `None` if it is not finite."""
    number = np.asarray(value).item()
    return number if math.isfinite(number) else None


def convert_metrics(metrics: Mapping[str, Any]) -> Metrics:
    """Return `metrics` with `to_finite_or_none` applied to each value that is not a list of names."""
    return {
        key: value if isinstance(value, list) else to_finite_or_none(value) for key, value in metrics.items()
    }


def _evaluate_downlink(
    scenario: DownlinkScenario,
    runs: Sequence[_Run],
    batches: Iterator[tuple[Seed, int]],
    slot_count: int,
    keep_episodes: bool,
) -> list[Result]:
    estimators = [DownlinkEstimator(scenario, keep_episodes=keep_episodes) for _ in runs]
    for seed, episode_count in batches:
        schedulers = [(policy.create_scheduler(scenario, seed), w or 0.0) for policy, w in runs]
        simulators = downlink.run_schedulers(
            SampledInputs(scenario, seed, episode_count), schedulers, slot_count
        )
        for estimator, simulator in zip(estimators, simulators, strict=True):
            estimator.add(simulator)
    return [
        replace(
            _create_result(scenario, run, estimator.cell, *estimator.compute_estimates()),
            delays=estimator.delay_counts,
        )
        for run, estimator in zip(runs, estimators, strict=True)
    ]


def _evaluate_uplink(
    scenario: UplinkScenario,
    runs: Sequence[_Run],
    batches: Iterator[tuple[Seed, int]],
    slot_count: int,
    keep_episodes: bool,
) -> list[Result]:
    estimators = [(run, UplinkEstimator(scenario, keep_episodes=keep_episodes)) for run in runs]
    for batch in batches:
        for (policy, _), estimator in estimators:
            estimator.add(uplink.simulate(create_sender(policy, scenario, *batch), slot_count))
    return [
        _create_result(scenario, run, estimator.cell, *estimator.compute_estimates())
        for run, estimator in estimators
    ]


def _create_result(
    scenario: Scenario,
    run: _Run,
    cell: MeanEstimator,
    estimates: Mapping[str, Any],
    device_estimates: Mapping[str, Floats],
) -> Result:
    policy, preference = run
    metrics = convert_metrics(estimates)
    device_metrics = {
        device_name: {name: to_finite_or_none(values[index]) for name, values in device_estimates.items()}
        for index, device_name in enumerate(device.name for device in scenario.devices)
    }
    return Result(policy.name, preference, metrics, device_metrics, cell.collect_episodes())

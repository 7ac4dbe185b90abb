"""The downlink for Gymnasium and MO-Gymnasium. The agent is the base station, and a step is a slot."""

from functools import lru_cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from slotwise_runtime.arrays import Floats
from slotwise_runtime.environments.episodes import create_episode_seed, load_link_scenario
from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.link_limits import LinkLimits
from slotwise_runtime.evaluation.runner import convert_metrics
from slotwise_runtime.evaluation.statistics import DownlinkEstimator
from slotwise_runtime.jit import kernel
from slotwise_runtime.metrics.downlink import compute_cell_jain_index
from slotwise_runtime.policies.downlink.exported import (
    FEATURE_LIMIT,
    QOS_COLUMNS,
    DownlinkObserver,
    compute_priorities,
)
from slotwise_runtime.policies.downlink.observations import FEATURES, compute_objective_weights
from slotwise_runtime.policies.downlink.preference import check_preference
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.flows import resolve_flows
from slotwise_runtime.scenario.load import ScenarioSource
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.sim.downlink import Action, DownlinkSimulator, SampledInputs
from slotwise_runtime.traffic.queues import (
    DROPPED,
    SERVED,
    Queues,
)

DROP_WEIGHT = 0.1
"""The weight of drops in the scalar reward. The observation uses that of the shipped model."""


class MODownlinkEnv(gymnasium.Env[Floats, Any]):
    """The action is the device to serve. The observation has the shipped `moq`'s features, a row a device.

    On NR the action is a number from -1 to 1 for each device: see `compute_priorities`. A scenario with NR,
    QoS or other traffic than the paper's adds the columns `QOS_COLUMNS`.

    With A the packets offered in a mean slot (with a full buffer, at least the devices' mean rate), and J_t
    Jain's index of what the first t slots served,

        reward = (served / A,  t J_t - (t - 1) J_{t-1},  -dropped / A).

    So an episode's mean reward is its throughput over the offered load, its fairness, and about minus its
    drop ratio. The last step's `info` holds the metrics of `slotwise evaluate`.
    """

    def __init__(
        self,
        scenario: ScenarioSource = "moq-paper",
        preference: float = 0.5,
        slots: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        if render_mode is not None:
            raise UserError(f"render_mode must be None, not {render_mode!r}: the environment does not render")
        self.scenario, self.slots = load_link_scenario(scenario, DownlinkScenario, slots)
        self.preference = check_preference(preference)
        self._observer = DownlinkObserver.create_default(self.scenario)
        self._offered_packets = _estimate_offered_packets(self.scenario) or 1.0
        self._simulator: DownlinkSimulator | None = None
        self._action = np.zeros(1, np.int64)
        self._device_count = len(self.scenario.devices)
        shape = (self._device_count, len(FEATURES) + len(QOS_COLUMNS) * self._observer.has_qos_columns)
        self.observation_space = spaces.Box(-FEATURE_LIMIT, FEATURE_LIMIT, shape, np.float32)
        self._indices = spaces.Discrete(self._device_count)
        is_nr = self.scenario.radio.model == "nr"
        self.action_space = spaces.Box(-1, 1, shape[:1], np.float32) if is_nr else self._indices
        low, high = np.array([[0, -np.inf, -np.inf], [np.inf, np.inf, 0]], np.float32)
        self.reward_space = spaces.Box(low, high)
        self.reward_dim = 3

    def observe(self, queues: Queues) -> Floats:
        """Return the observations of `queues`, shape (E, K, F). With them, an agent becomes a `Scheduler`."""
        return self._observer.observe_queues(queues, self.preference)

    compute_priorities = staticmethod(compute_priorities)

    @property
    def queues(self) -> Queues:
        """A copy of the state, as a batch of one episode. With it, a `Scheduler` becomes an agent."""
        return self._get_simulator().queues.copy()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        inputs = SampledInputs(self.scenario, create_episode_seed(seed, self.np_random), 1)
        self._simulator = DownlinkSimulator(inputs, measure_delays=True)
        self._fairness_sum = 0.0
        return self.observe(self._simulator.queues)[0], {}

    def step(self, action: Any) -> tuple[Floats, Any, bool, bool, dict[str, Any]]:
        """Besides a member of `action_space`, `action` may be a device, or a `Scheduler`'s priorities."""
        simulator = self._get_simulator()
        simulator.step(self._convert_action(action, simulator.queues))
        queues, rewards = simulator.queues, np.empty(3, np.float32)
        self._fairness_sum = _fill_rewards.compiled(
            simulator.outcome,
            simulator.totals,
            queues.slot,
            self._offered_packets,
            self._fairness_sum,
            rewards,
        )
        info = {}
        if truncated := queues.slot >= self.slots:
            estimator = DownlinkEstimator(self.scenario)
            estimator.add(simulator)
            metrics = convert_metrics(estimator.compute_estimates()[0])
            info = {name: value for name, value in metrics.items() if not name.endswith("_ci95")}
        return self.observe(queues)[0], rewards, False, truncated, info

    def _convert_action(self, action: Any, queues: Queues) -> Action:
        is_plain_index = isinstance(action, (int, np.integer)) and 0 <= action < self._device_count
        if is_plain_index or self._indices.contains(action):
            self._action[0] = action
            return self._action
        array = np.asarray(action)
        if array.dtype.kind in "fiu" and array.ndim and not np.isnan(array).any():
            if array.shape == self.action_space.shape:
                return self.compute_priorities(queues, array)
            if array.dtype.kind == "f" and array.shape in (queues.shape, queues.subband_rate.shape):
                return np.ascontiguousarray(array, np.float32)
        expected = f"{self._device_count} numbers from -1 to 1, or " if self.action_space.shape else ""
        raise UserError(
            f"the action is {expected}a device, from 0 to {self._device_count - 1}, not {action!r}"
        )

    def _get_simulator(self) -> DownlinkSimulator:
        if self._simulator is None:
            raise gymnasium.error.ResetNeeded("call reset first")
        return self._simulator


class DownlinkEnv(MODownlinkEnv):
    """`MODownlinkEnv` with a scalar reward: the three, weighted by W, 1 - W and `DROP_WEIGHT`."""

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        observation, rewards, terminated, truncated, info = super().step(action)
        return (
            observation,
            float(rewards.dot(_get_reward_weights(self.preference))),
            terminated,
            truncated,
            info,
        )


def _estimate_offered_packets(scenario: DownlinkScenario) -> float:
    flows, slots_per_s = resolve_flows(scenario), 1e3 / scenario.slot_ms
    offered = sum(flow.packets_per_s * (flow.packet_bits / scenario.packet_bits) for flow in flows)
    if any(flow.is_full_buffer for flow in flows):
        offered = max(
            offered, LinkLimits(scenario, Seed(0), 8).alone_mbps.mean() * 1e6 / scenario.packet_bits
        )
    return float(offered / slots_per_s)


@lru_cache(maxsize=16)
def _get_reward_weights(preference: float) -> Floats:
    return compute_objective_weights(preference, DROP_WEIGHT)


@kernel("f8(f4[:, :, ::1], f8[:, :, ::1], i8, f4, f8, f4[::1])")
def _fill_rewards(
    outcome: Floats, totals: Floats, slot_count: int, offered: float, previous_sum: float, rewards: Floats
) -> float:
    """Fill the three `rewards` of one episode's latest slot, and return t J_t: the next `previous_sum`."""
    fairness_sum = slot_count * compute_cell_jain_index(totals[SERVED, 0])
    rewards[0] = outcome[SERVED].sum() / offered
    rewards[1] = fairness_sum - previous_sum
    rewards[2] = -outcome[DROPPED].sum() / offered
    return fairness_sum

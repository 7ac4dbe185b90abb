"""The uplink for PettingZoo's parallel API. Each device is an agent, and a step is a slot."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.environments.episodes import create_episode_seed, load_link_scenario
from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.runner import convert_metrics
from slotwise_runtime.jit import compile_kernels, kernel
from slotwise_runtime.metrics.uplink import compute_metrics, compute_service_metrics, compute_urllc_score
from slotwise_runtime.phy.collision_channel import IDLE, NACK, UNKNOWN
from slotwise_runtime.phy.uplink_errors import FeedbackErasures
from slotwise_runtime.policies.uplink.exported import OBSERVATION
from slotwise_runtime.policies.uplink.rollout import get_counts
from slotwise_runtime.scenario.load import ScenarioSource
from slotwise_runtime.scenario.schema import UplinkScenario
from slotwise_runtime.sim.uplink import UplinkSimulator

Infos = dict[str, dict[str, Any]]


class UplinkEnv(ParallelEnv):  # type: ignore[misc]
    """Action 1 sends, and does nothing on an empty buffer. All share the paper's reward: the feedback.

    The last step's `info` holds, for every agent, the cell's metrics as `slotwise evaluate` gives them.
    With `feedback_loss`, a device observes the feedback `UNKNOWN` where it missed the broadcast.
    """

    def __init__(
        self, scenario: ScenarioSource = "dense-12", slots: int | None = None, render_mode: None = None
    ) -> None:
        if render_mode is not None:
            raise UserError(f"UplinkEnv does not render, so render_mode must be None, not {render_mode!r}")
        self.scenario, self.slots = load_link_scenario(scenario, UplinkScenario, slots)
        self.metadata = {"name": "slotwise_uplink_v0", "render_modes": []}
        self.render_mode = None
        self.possible_agents = [device.name for device in self.scenario.devices]
        self.agents: list[str] = []
        low = np.array([0, 0, 0, 0, NACK], np.float32)
        high = np.array([1, 1, 1, 1, UNKNOWN if self.scenario.feedback_loss else 1], np.float32)
        self.observation_spaces = {name: spaces.Box(low, high) for name in self.possible_agents}
        self.action_spaces = {name: spaces.Discrete(2) for name in self.possible_agents}
        device_count = len(self.possible_agents)
        self.state_space = spaces.Box(np.tile(low, device_count), np.tile(high, device_count))
        self._timing = np.array([(d.period_slots, d.deadline_slots) for d in self.scenario.devices])
        self._observations = np.zeros((len(self.possible_agents), len(OBSERVATION)), np.float32)
        compile_kernels(_fill_observations)
        self._generator = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Floats], Infos]:
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        episode_seed, loss = create_episode_seed(seed, self._generator), self.scenario.feedback_loss
        self._simulator = UplinkSimulator(self.scenario.devices, episode_seed, 1)
        self._erasures = [FeedbackErasures(name, loss, episode_seed, 1) for name in self.agents if loss]
        return self._observe_slot(IDLE), {name: {} for name in self.agents}

    def step(
        self, actions: dict[str, int]
    ) -> tuple[dict[str, Floats], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        if not (agents := self.agents):
            raise gymnasium.error.ResetNeeded("call reset first")
        action = [*map(actions.get, agents)]
        if action.count(0) + action.count(1) != len(action):
            name = next(name for name in agents if actions.get(name) not in (0, 1))
            raise UserError(f"the action of {name} is 0 or 1, not {actions.get(name)!r}")
        simulator = self._simulator
        feedback = simulator.step(np.frombuffer(bytes(map(bool, action)), bool)).item()
        info = {}
        if truncated := simulator.slot >= self.slots:
            counts = get_counts(simulator)
            scores = compute_urllc_score(counts.delivered[0], counts.expired[0])
            service, _ = compute_service_metrics(self.scenario, scores, counts.delays)
            info = convert_metrics(compute_metrics(counts) | service)
            self.agents = []
        return (
            self._observe_slot(feedback),
            dict.fromkeys(agents, float(feedback)),
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, truncated),
            {name: info.copy() for name in agents},
        )

    def state(self) -> Floats:
        """Return all devices' observations, concatenated, for centralized training."""
        return self._observations.flatten()

    def _observe_slot(self, feedback: int) -> dict[str, Floats]:
        simulator = self._simulator
        buffers = (simulator.holding, simulator.slots_left.ravel(), simulator.sent)
        _fill_observations.compiled(self._observations, *buffers, self._timing, simulator.slot, feedback)
        for device, erasures in enumerate(self._erasures if simulator.slot else ()):
            heard = erasures.erase_feedback(simulator.slot - 1, np.array([[feedback]]))
            self._observations[device, -1] = heard.item()
        return dict(zip(self.possible_agents, self._observations.copy(), strict=False))


@kernel("void(f4[:, ::1], b1[:, ::1], i8[::1], b1[:, ::1], i8[:, ::1], i8, i8)")
def _fill_observations(
    observations: Floats,
    holding: Bools,
    slots_left: Ints,
    sent: Bools,
    timing: Ints,
    slot: int,
    feedback: int,
) -> None:
    """Write a row of `OBSERVATION` for each device. `timing` holds each device's period and deadline."""
    for device in range(len(observations)):
        period, deadline = timing[device]
        observations[device, 0] = holding[0, device]
        observations[device, 1] = holding[0, device] * slots_left[device] / deadline
        observations[device, 2] = slot % period / period
        observations[device, 3] = sent[0, device]
        observations[device, 4] = feedback

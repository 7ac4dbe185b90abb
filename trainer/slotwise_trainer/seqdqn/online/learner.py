"""Online training: one device, in its own process, runs its EPs on the slots of the live cell."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch

from slotwise_runtime.arrays import Bools, Ints
from slotwise_runtime.errors import UserError
from slotwise_runtime.jit import compile_package_kernels
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.exploration import Learner
from slotwise_runtime.rng import create_rng
from slotwise_runtime.scenario.schema import DeviceTable, UplinkScenario
from slotwise_trainer.common.settings import apply_overrides
from slotwise_trainer.seqdqn import window_gru
from slotwise_trainer.seqdqn.dqn import ClippedAdam
from slotwise_trainer.seqdqn.network import QNetwork, create_networks, create_observation_spec
from slotwise_trainer.seqdqn.online.run_directory import OnlineRunDirectory
from slotwise_trainer.seqdqn.onnx_files import from_onnx
from slotwise_trainer.seqdqn.policy import MultiAgentPolicy
from slotwise_trainer.seqdqn.sequential import (
    PhaseBudget,
    PhaseCoroutine,
    RolloutRequest,
    run_exploration_phase,
)
from slotwise_trainer.seqdqn.settings import ONLINE, Settings

_MIN_EPISODE_SLOTS, _MAX_EPISODE_SLOTS = 40, 200


def build_online_settings(overrides: Sequence[str]) -> Settings:
    settings = apply_overrides(ONLINE, overrides)
    if settings.imitate:
        raise UserError(
            "imitate=true is not available with --learn: train offline, and start from it with --policy"
        )
    return settings


def open_learner(
    scenario: UplinkScenario, seat: Seat, out: Path, start: Model | None, overrides: Sequence[str]
) -> Learner:
    """Return the learner of the seat's one device.

    It continues from its weights in `out`, if there are any. Otherwise it takes its network in `start`, or
    an untrained one if `start` does not name it.
    """
    settings = build_online_settings(overrides)
    torch.set_num_threads(1)
    (index,) = seat.devices
    initial_network = from_onnx(start, seat.table[index].name) if start else None
    directory = OnlineRunDirectory(out, scenario, index, settings, seat.seed.value, overrides)
    network = directory.load() or initial_network or _create_untrained_network(seat, settings)
    directory.save(network, 0)
    # torch takes seconds to load its optimizers, and numba its kernels, which must not happen inside a slot.
    ClippedAdam(network.clone().get_trainable_parameters(), settings.learning_rate)
    if network.spec.is_windowed:
        compile_package_kernels(window_gru.__name__)
    return OnlineLearner(seat, network, settings, directory)


def compute_episode_slots(table: DeviceTable) -> int:
    """Return the length of an online episode: whole cycles of `table` if possible, so that all are alike."""
    periods = [device.period_slots for device in table]
    cycle = math.lcm(*periods)
    if cycle > _MAX_EPISODE_SLOTS:
        cycle = min(max(periods), _MAX_EPISODE_SLOTS)
    return cycle * math.ceil(_MIN_EPISODE_SLOTS / cycle)


class OnlineLearner(Learner):
    """Serves `run_exploration_phase` with the slots that follow, where the offline trainer would simulate."""

    def __init__(
        self, seat: Seat, network: QNetwork, settings: Settings, directory: OnlineRunDirectory
    ) -> None:
        super().__init__(seat)
        self._network, self._settings, self._directory = network, settings, directory
        self._policy = MultiAgentPolicy(seat, [network])
        self.max_sleep_slots = self._policy.max_sleep_slots
        self._rng = create_rng(seat.seed, seat.table[seat.devices[0]].name, "replay")
        self._coroutine: PhaseCoroutine | None = None
        self._requested_slots = self._update_count = 0

    def begin_phase(self, round: int) -> None:
        self.result, self._update_count = None, 0
        budget = PhaseBudget(record_update=self._count_update)
        self._coroutine = run_exploration_phase(self._network, self._settings, round, self._rng, budget)
        self._begin_rollout(next(self._coroutine))

    def start(self, slot: int) -> None:
        super().start(slot)
        self._policy.start(slot)

    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        return self._policy.decide(holding, slots_left)

    def hear(self, feedback: Ints) -> None:
        self.slot += len(feedback)
        while self._coroutine and len(feedback) >= (
            missing := self._requested_slots - len(self._policy.recorded_feedback)
        ):
            self._policy.hear(feedback[:missing])
            feedback = feedback[missing:]
            self._resume_phase(self._coroutine)
        self._policy.hear(feedback)

    def _resume_phase(self, coroutine: PhaseCoroutine) -> None:
        try:
            self._begin_rollout(coroutine.send(self._policy.get_experience()))
        except StopIteration as stop:
            self._network, rewards = stop.value
            self._coroutine = None
            self._policy.begin_rollout([self._network])
            self._directory.save(self._network, self._update_count)
            self.result = float(rewards.mean())

    def _begin_rollout(self, request: RolloutRequest) -> None:
        self._policy.begin_rollout([request.network], [0], request.epsilon)
        self._requested_slots = request.episode_count * compute_episode_slots(self.seat.table)

    def _count_update(self, _loss: float) -> None:
        self._update_count += 1


def _create_untrained_network(seat: Seat, settings: Settings) -> QNetwork:
    """Devices with one seed draw the same trunk, which an offline evaluation then runs only once."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seat.seed.value)
        return create_networks(create_observation_spec(seat.table, settings), settings, 1)[0]

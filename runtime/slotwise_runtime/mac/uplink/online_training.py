"""Learning over the air: the base station assigns exploration phases (EPs), to one device at a time."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor, Future

import numpy as np

from slotwise_protocol import messages
from slotwise_protocol.messages import Message
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.mac.device import DeviceConfig
from slotwise_runtime.mac.download import Downloader
from slotwise_runtime.mac.events import Journal
from slotwise_runtime.mac.link import Activation
from slotwise_runtime.mac.session import Session, SessionTable
from slotwise_runtime.mac.uplink.device import UplinkRadio
from slotwise_runtime.mac.uplink.handler import UplinkHandler
from slotwise_runtime.metrics.counters import RECENT_SLOTS
from slotwise_runtime.metrics.status import CellStatus, ExplorationPhase, ExplorationProgress
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.policies import registry
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.policies.uplink.exploration import Learner, Phase, create_initial_sender, list_phases
from slotwise_runtime.scenario.schema import UplinkScenario

log = logging.getLogger(__name__)

LearnerFactory = Callable[[Seat, Model | None], Learner]

_LEARNER_TIMEOUT_S = 60.0
"""A learner imports torch and trains between two replies."""


class OnlineTrainingHandler(UplinkHandler):
    """Without a number of slots, the cell ends once its recent metrics cover only the learned policies."""

    def __init__(
        self, config: CellConfig[UplinkScenario], sessions: SessionTable, journal: Journal | None
    ) -> None:
        super().__init__(config, sessions, journal)
        assert config.learning
        self._phases = list_phases(config.scenario.devices, *config.learning)
        self._phase_index = self._forfeited_count = 0
        self._faults: dict[str, str] = {}
        self._last_slot = config.slots

    @property
    def last_slot(self) -> int | None:
        return self._last_slot

    @property
    def _phase(self) -> Phase | None:
        return self._phases[self._phase_index] if self._phase_index < len(self._phases) else None

    def get_status(self, *, final: bool) -> CellStatus:
        status, phase = super().get_status(final=final), self._phase
        status.exploration_phase = None
        if phase and self.cell.slot + self._is_polling:
            status.exploration_phase = ExplorationPhase(
                self.cell.devices[phase.device].name, phase.round, phase.cycle
            )
        status.exploration_phases = ExplorationProgress(
            self._phase_index, len(self._phases), self._forfeited_count
        )
        status.warnings += [f"{name} could not continue: {reason!r}" for name, reason in self._faults.items()]
        return status

    def prepare_slot(self) -> None:
        while (
            self._phase and self.sessions.connected and not self.cell.devices[self._phase.device].is_connected
        ):
            self._end_phase(None)
        if self._phase and (learner := self.sessions.by_index.get(self._phase.device)):
            learner.wake_slot = 0

    def build_poll(self, session: Session) -> list[Message]:
        poll = super().build_poll(session)
        if self._phase and self._is_learner(session):
            poll.append(messages.Assignment(self.cell.slot, self._phase_index, self._phase.round))
        return poll

    def handle_notification(self, session: Session, message: Message) -> None:
        if isinstance(message, messages.Fault):
            if self._faults.get(session.name) != message.reason:
                self._faults[session.name] = message.reason
                extra = {"event": "fault", "device": session.name}
                log.error(f"{session.name} cannot continue: {message.reason!r}", extra=extra)
        elif not isinstance(message, messages.Result):
            super().handle_notification(session, message)
        elif self._is_learner(session) and message.phase == self._phase_index:
            self._end_phase(message.reward)

    def disconnect_device(self, session: Session, *, is_permanent: bool) -> None:
        super().disconnect_device(session, is_permanent=is_permanent)
        if session.polled_slot >= 0 and self._is_learner(session):
            self._end_phase(None)

    def get_inactivity_timeout_s(self, session: Session) -> float:
        return _LEARNER_TIMEOUT_S if self._is_learner(session) else super().get_inactivity_timeout_s(session)

    def begin_swap(self, spec: PolicySpec, scenario: UplinkScenario | None = None) -> Future[Activation]:
        raise UserError("this cell is learning: stop it, export the run, and start a cell with the model")

    @property
    def _is_polling(self) -> bool:
        return any(session.polled_slot >= 0 for session in self.sessions.connected)

    def _is_learner(self, session: Session) -> bool:
        return self._phase is not None and self._phase.device == session.device_index

    def _end_phase(self, reward: float | None) -> None:
        assert self._phase
        name = self.cell.devices[self._phase.device].name
        self._phase_index += 1
        self._forfeited_count += reward is None
        outcome = "is forfeited" if reward is None else f"ends with a reward of {reward:.3f} a slot"
        extra = {"event": "phase", "device": name, "slot": self.cell.slot}
        log.info(f"EP {self._phase_index} of {len(self._phases)}, of {name}, {outcome}", extra=extra)
        if not self._phase and self._last_slot is None:
            self._last_slot = self.cell.slot + 1 + RECENT_SLOTS


class OnlineTrainingRadio(UplinkRadio):
    """It calls `create_learner`, which imports torch, only when its first EP begins."""

    def __init__(
        self,
        scenario: UplinkScenario,
        config: DeviceConfig,
        downloader: Downloader,
        executor: Executor,
        get_time: Callable[[], float],
        create_learner: LearnerFactory,
    ) -> None:
        super().__init__(scenario, config, downloader, executor, get_time)
        self._create_learner = create_learner

    def reset(self, seed: int, spec: PolicySpec) -> None:
        self._phase_index: int | None = None
        self._is_exploring = False
        super().reset(seed, spec)

    def load_sender(self, spec: PolicySpec, seat: Seat) -> Sender:
        if self.switch_slot is not None:
            return super().load_sender(spec, seat)
        self._initial_model = None if spec == registry.UNTRAINED else self.load_policy(spec).model
        return create_initial_sender(self.seat, self._initial_model)

    def observe_poll(self, slot: int, poll: list[messages.ToDevice]) -> None:
        super().observe_poll(slot, poll)
        assignment = next((message for message in poll if isinstance(message, messages.Assignment)), None)
        self._is_exploring = assignment is not None
        if assignment and assignment.phase != self._phase_index:
            if not isinstance(self.sender, Learner):
                self.sender, self.fault = self._create_learner(self.seat, self._initial_model), None
                self.restart_sender(slot)
            self.sender.begin_phase(assignment.round)
            self._phase_index = assignment.phase

    def decide(self, slots_left: int) -> bool:
        if self._is_exploring and not slots_left:
            self.sender.decide(np.zeros((1, 1), bool), np.zeros(1, int))
        return super().decide(slots_left)

    def build_results(self, assignment: messages.Assignment) -> list[Message]:
        if not isinstance(self.sender, Learner):
            return super().build_results(assignment)
        reward = self.sender.result
        return [] if reward is None else [messages.Result(assignment.slot, assignment.phase, reward)]

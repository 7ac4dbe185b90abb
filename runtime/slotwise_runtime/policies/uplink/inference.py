"""Run the ONNX networks of the devices that share an `ObservationSpec`.

A stateful file takes `history` (T, E, F), `state` (1, E, H) and `packet` (E, P), and returns `values` and the
next state. A windowed file takes `history` alone and returns `values`. These have shape (E, 2): the value of
waiting, and the advantage of transmitting. A device transmits when that advantage is positive.
"""

import math
from abc import ABC, abstractmethod
from operator import add

import numpy as np

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.models.network import BoundCall, Network, TensorBuffer
from slotwise_runtime.phy.collision_channel import UNKNOWN
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.belief import DEADLINE_CLASS_ENDS, get_deadline_class
from slotwise_runtime.policies.uplink.observations import (
    FEEDBACK_ENCODING,
    MAX_LAG_SLOTS,
    PACKET_FEATURES,
    ObservationSpec,
    ObservationWindows,
    RecurrentState,
    encode_packet,
    encode_phases,
    get_initial_feedback,
    select_slots_left,
)
from slotwise_runtime.policies.uplink.teacher import TeacherSender
from slotwise_runtime.rng import BLOCK_SLOTS

_FLOAT_BYTES = 4
# Keyed by the feedback's unsigned byte.
_FEEDBACK_BYTES = {code % 256: FEEDBACK_ENCODING[code].tobytes() for code in range(-1, UNKNOWN + 1)}
# Indexed by the advice, then by the slots left, whose last index stands for all higher values.
_LAST_CLASS_SLOTS = DEADLINE_CLASS_ENDS[-1] + 1
_PACKET_BYTES = [
    [by_class[index] for index in get_deadline_class(np.arange(_LAST_CLASS_SLOTS + 1))]
    for by_class in (
        [
            encode_packet(end, np.array([advice]), 1).tobytes()
            for end in (*DEADLINE_CLASS_ENDS, _LAST_CLASS_SLOTS)
        ]
        for advice in (False, True)
    )
]


class NetworkRunner(ABC):
    """Runs `networks`, which are keyed by their device's column in the seat's arrays."""

    max_sleep_slots = MAX_LAG_SLOTS

    @abstractmethod
    def start(self, slot: int) -> None:
        """Discard all history and continue from `slot`."""

    @abstractmethod
    def hear(self, feedback: Ints) -> None:
        """Process `feedback`, shape (T, E)."""

    @abstractmethod
    def fill_actions(self, actions: Ints, undecided: Bools, slots_left: Ints) -> None:
        """Set `actions` to 1 (transmit) or 0 in this runner's columns where `undecided`. Both are (E, n)."""

    def decide_packet(self, column: int, slots_left: int) -> bool:
        """Return the decision of the device in `column`. The seat has one episode, and here one device."""
        actions = np.zeros((1, 1), np.int8)
        self.fill_actions(actions, np.ones((1, 1), bool), np.array([slots_left]))
        return bool(actions.item(column))

    def get_next_transmit_slot(self, slot: int, _slots_left: int) -> int:
        """Return `Sender.get_next_transmit_slot` for a seat of one device."""
        return slot


class TeacherRunner(NetworkRunner):
    """Replaces the networks of `columns`, which only repeat the advice of `teacher`."""

    def __init__(self, teacher: TeacherSender, columns: list[int]) -> None:
        self._teacher, self._columns = teacher, columns
        self.max_sleep_slots = teacher.max_sleep_slots

    def start(self, slot: int) -> None:
        self._teacher.start(slot)

    def hear(self, feedback: Ints) -> None:
        self._teacher.hear(feedback)

    def fill_actions(self, actions: Ints, undecided: Bools, slots_left: Ints) -> None:
        actions[:, self._columns] = np.where(undecided, self._teacher.get_allowed(), actions)[
            :, self._columns
        ]

    def decide_packet(self, column: int, slots_left: int) -> bool:
        return self._teacher.decide_packet(slots_left)

    def get_next_transmit_slot(self, slot: int, slots_left: int) -> int:
        return self._teacher.get_next_transmit_slot(slot, slots_left)


def create_runner(spec: ObservationSpec, seat: Seat, networks: dict[int, Network]) -> NetworkRunner:
    """Return the runner for `spec`. Raise `ModelError` if a network's inputs or outputs do not match it."""
    if spec.is_windowed:
        return WindowedRunner(spec, seat, networks)
    return (SingleEpisodeRunner if seat.episodes == 1 else BatchRunner)(spec, seat, networks)


def _check_shapes(
    networks: dict[int, Network], inputs: dict[str, Floats], *expected: tuple[int, ...]
) -> None:
    for network in networks.values():
        network.check_shapes(inputs, *expected)


class WindowedRunner(NetworkRunner):
    """A decision depends on a bounded window, so a sleeping device makes no call."""

    max_sleep_slots = 32

    def __init__(self, spec: ObservationSpec, seat: Seat, networks: dict[int, Network]) -> None:
        _check_shapes(
            networks, {"history": np.zeros((spec.history_slots, 1, spec.feature_count), "f4")}, (1, 2)
        )
        self._networks = networks
        self._observations = ObservationWindows(spec, seat)

    def start(self, slot: int) -> None:
        self._observations.start(slot)

    def hear(self, feedback: Ints) -> None:
        self._observations.hear(feedback)

    def fill_actions(self, actions: Ints, undecided: Bools, slots_left: Ints) -> None:
        # These devices have no transmit mask, so `undecided` marks exactly those that hold a packet.
        self._observations.observe_buffers(undecided, slots_left)
        for column, network in self._networks.items():
            if len(episodes := np.flatnonzero(undecided[:, column])):
                history = self._observations.get_observations(column, episodes).swapaxes(0, 1).copy()
                actions[episodes, column] = network({"history": history})[0][:, 1] > 0
        self._observations.record_actions(undecided & (actions == 1))


class StatefulRunner(NetworkRunner):
    """The devices' files hold the same GRU, so they share one state, which any of the files can advance."""

    def __init__(self, spec: ObservationSpec, seat: Seat, networks: dict[int, Network]) -> None:
        state = np.zeros((1, 1, spec.state_size), np.float32)
        history = np.zeros((2, 1, spec.feature_count), np.float32)
        inputs = {"history": history, "state": state, "packet": encode_packet(1, None, 1)}
        _check_shapes(networks, inputs, (1, 2), state.shape)
        self._spec, self._networks = spec, networks
        self._first_column = next(iter(networks))
        self._teacher = spec.teacher.create_sender(seat) if spec.teacher else None
        if self._teacher:
            self.max_sleep_slots = min(MAX_LAG_SLOTS, self._teacher.max_sleep_slots)

    def start(self, slot: int) -> None:
        if self._teacher:
            self._teacher.start(slot)


class BatchRunner(StatefulRunner):
    """Several episodes. Each device's network runs on the episodes in which it has a decision to make."""

    def __init__(self, spec: ObservationSpec, seat: Seat, networks: dict[int, Network]) -> None:
        super().__init__(spec, seat, networks)
        self._placeholder_packet = encode_packet(1, None, seat.episodes)
        self._recurrent = RecurrentState(spec, seat.episodes, self._run_gru)
        self.start(0)

    def start(self, slot: int) -> None:
        super().start(slot)
        self._slot = slot
        self._recurrent.start(slot)

    def hear(self, feedback: Ints) -> None:
        self._slot += len(feedback)
        self._recurrent.hear(feedback)
        if self._teacher:
            self._teacher.hear(feedback)

    def fill_actions(self, actions: Ints, undecided: Bools, slots_left: Ints) -> None:
        self._recurrent.advance_to(self._slot)
        history, state = self._recurrent.encode_inputs(1), self._recurrent.state
        allowed = np.broadcast_to(self._teacher.get_allowed(), actions.shape) if self._teacher else None
        for column in self._networks.keys() & np.flatnonzero(undecided.any(0)).tolist():
            episodes = np.flatnonzero(undecided[:, column])
            advice = None if allowed is None else allowed[episodes, column]
            packet = encode_packet(select_slots_left(slots_left, episodes, column), advice, len(episodes))
            values, _ = self._networks[column](
                {"history": history.take(episodes, 1), "state": state.take(episodes, 1), "packet": packet}
            )
            actions[episodes, column] = values[:, 1] > 0

    def _run_gru(self, history: Floats, state: Floats) -> Floats:
        inputs = {"history": history, "state": state, "packet": self._placeholder_packet}
        return self._networks[self._first_column](inputs)[1]


class SingleEpisodeRunner(StatefulRunner):
    """One episode, as in an agent: inputs are joined from precomputed bytes into buffers that stay bound.

    A call processes all slots since the previous call. ONNX Runtime's GRU gives the same bits however a
    sequence is split into calls, so an agent and a seat of all devices make the same decisions.
    """

    def __init__(self, spec: ObservationSpec, seat: Seat, networks: dict[int, Network]) -> None:
        super().__init__(spec, seat, networks)
        self._feature_count = spec.feature_count
        self._history = bytearray(_FLOAT_BYTES * MAX_LAG_SLOTS * self._feature_count)
        self._state, self._next_state = (bytearray(_FLOAT_BYTES * spec.state_size) for _ in range(2))
        self._packet, self._values = bytearray(_PACKET_BYTES[0][1]), bytearray(_FLOAT_BYTES * 2)
        self._calls: dict[tuple[int, int], BoundCall] = {}
        self._cycle_slots = math.lcm(*spec.periods)
        self._load_phases(0)
        self.start(0)

    def start(self, slot: int) -> None:
        super().start(slot)
        self._next_state[:] = bytes(len(self._next_state))
        # `_pending` has a byte for each input from `_next_slot` on, which `_next_state` does not include.
        self._next_slot = slot
        self._pending = bytes([get_initial_feedback(slot)])

    def hear(self, feedback: Ints) -> None:
        self._pending += (feedback if feedback.itemsize == 1 else feedback.astype(np.int8)).tobytes()
        while len(self._pending) > MAX_LAG_SLOTS:
            self._load_inputs(MAX_LAG_SLOTS)
            self._get_call(self._first_column).run()
        if self._teacher:
            self._teacher.hear(feedback)

    def fill_actions(self, actions: Ints, undecided: Bools, slots_left: Ints) -> None:
        for column in undecided.nonzero()[1].tolist():
            if column in self._networks:
                actions[0, column] = self.decide_packet(column, slots_left.item(column))

    def decide_packet(self, column: int, slots_left: int) -> bool:
        # With nothing pending, another device has already loaded this slot's inputs.
        if self._pending:
            self._load_inputs(len(self._pending))
        advice = self._teacher.get_allowed().item(column) if self._teacher else False
        self._packet[:] = _PACKET_BYTES[advice][min(slots_left, _LAST_CLASS_SLOTS)]
        return self._get_call(column).run()[1] > 0

    def _load_inputs(self, slot_count: int) -> None:
        """Move `slot_count` pending inputs, and the state before them, into the bound buffers."""
        index = (self._next_slot - self._phases_first_slot) % self._cycle_slots
        if index + slot_count > len(self._phases):
            self._load_phases(self._next_slot)
            index = 0
        feedback = map(_FEEDBACK_BYTES.__getitem__, self._pending)
        history = b"".join(map(add, feedback, self._phases[index : index + slot_count]))
        self._history[: len(history)] = history
        self._state[:] = self._next_state
        self._pending = self._pending[slot_count:]
        self._next_slot += slot_count
        self._loaded_count = slot_count

    def _load_phases(self, first_slot: int) -> None:
        """Encode a block of phases. A cycle that fits in one block is encoded only once."""
        phases = encode_phases(self._spec.periods, first_slot, min(self._cycle_slots, BLOCK_SLOTS))
        self._phases_first_slot = first_slot
        self._phases = [row.tobytes() for row in phases]
        if self._cycle_slots <= BLOCK_SLOTS:
            self._phases *= MAX_LAG_SLOTS // self._cycle_slots + 2

    def _get_call(self, column: int) -> BoundCall:
        key = column, self._loaded_count
        if (call := self._calls.get(key)) is None:
            state_shape = (1, 1, self._spec.state_size)
            inputs = {
                "history": TensorBuffer(self._history, (self._loaded_count, 1, self._feature_count)),
                "state": TensorBuffer(self._state, state_shape),
                "packet": TensorBuffer(self._packet, (1, PACKET_FEATURES)),
            }
            outputs = [TensorBuffer(self._values, (1, 2)), TensorBuffer(self._next_state, state_shape)]
            call = self._calls[key] = BoundCall(self._networks[column], inputs, outputs)
        return call

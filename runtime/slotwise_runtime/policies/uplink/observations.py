"""The inputs of a device's network, for training and for inference.

*Stateful* observations: a GRU carries its state over the slot's phase and the feedback, which all devices
share, and the device's own packet is appended to its output. *Windowed* observations, as in the paper: a GRU
reruns the device's last slots, with its packet and its actions, from a zero state.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.phy.collision_channel import ACK, IDLE, NACK, UNKNOWN
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.belief import DEADLINE_CLASS_ENDS, get_deadline_class
from slotwise_runtime.policies.uplink.teacher import Teacher
from slotwise_runtime.scenario.schema import DeviceTable

MAX_LAG_SLOTS = 96
"""A GRU's state never lags the feedback by more than this."""

FEEDBACK_FEATURES = 3
WINDOW_FEATURES = FEEDBACK_FEATURES + 3
PACKET_FEATURES = len(DEADLINE_CLASS_ENDS) + 2

FEEDBACK_ENCODING = np.zeros((4, FEEDBACK_FEATURES), np.float32)
"""One-hot rows, indexed by the feedback value. The row of `UNKNOWN` is zero."""
FEEDBACK_ENCODING[[IDLE, ACK, NACK], range(FEEDBACK_FEATURES)] = 1

_MAX_PERIOD_COUNT = 8
_MAX_ONE_HOT_PERIOD = 40
_HARMONICS = np.array([1, 2, 4, 8])


class ObservationSpec(msgspec.Struct, frozen=True):
    """A network's inputs: windowed over `history_slots`, or stateful if that is 0.

    Stateful observations encode the slot's phase in each of `periods`, and the decision of `teacher`, if any.
    """

    history_slots: Annotated[int, msgspec.Meta(ge=0, le=1000)]
    state_size: Annotated[int, msgspec.Meta(ge=1, le=4096)]
    periods: tuple[Annotated[int, msgspec.Meta(ge=1)], ...] = ()
    teacher: Teacher | None = None
    version: Literal[1] = 1

    @property
    def is_windowed(self) -> bool:
        return self.history_slots > 0

    @property
    def feature_count(self) -> int:
        """F, the number of the GRU's inputs in one slot."""
        if self.is_windowed:
            return WINDOW_FEATURES
        return FEEDBACK_FEATURES + encode_phases(self.periods, 0, 1).size


def select_periods(table: DeviceTable) -> tuple[int, ...]:
    """Return the shortest periods of `table`, except those that divide a longer one-hot period."""
    periods = sorted({device.period_slots for device in table})
    one_hot = [period for period in periods if period <= _MAX_ONE_HOT_PERIOD]
    needed = [p for p in periods if not any(longer > p and longer % p == 0 for longer in one_hot)]
    return tuple(needed[:_MAX_PERIOD_COUNT])


def encode_phases(periods: Sequence[int], first_slot: int, slot_count: int) -> Floats:
    """Return each slot's phase in each period, (T, C): one-hot, or sines and cosines for a long period."""
    slot = np.arange(first_slot, first_slot + slot_count)[:, None]
    columns: list[Floats | Bools] = [np.zeros((slot_count, 0))]
    for period in periods:
        if period <= _MAX_ONE_HOT_PERIOD:
            columns.append(slot % period == np.arange(period))
        else:
            angle = slot % period * _HARMONICS * (2 * np.pi / period)
            columns += [np.sin(angle), np.cos(angle)]
    return np.concatenate(columns, 1, dtype=np.float32)


def select_slots_left(slots_left: Ints, episodes: Ints, column: int) -> Ints | int:
    """Return the entries of `slots_left`, (n,) or (E, n), for the device in `column` and its `episodes`."""
    return int(slots_left.item(column)) if slots_left.ndim == 1 else slots_left[episodes, column]


def encode_packet(slots_left: Ints | int, advice: Bools | None, episode_count: int) -> Floats:
    """Return a held packet's features, (E, P): its deadline class, one-hot, and the teacher's `advice`."""
    packet = np.zeros((episode_count, PACKET_FEATURES), np.float32)
    rows = np.arange(episode_count) if isinstance(slots_left, np.ndarray) else slice(None)
    packet[rows, get_deadline_class(slots_left)] = 1
    if advice is not None:
        packet[:, -1] = advice
    return packet


def get_initial_feedback(slot: int) -> int:
    """Return the feedback assumed for the slot before a start at `slot`."""
    return IDLE if slot == 0 else UNKNOWN


class RecurrentState:
    """The state of a stateful GRU for a batch of episodes, and the inputs that it has yet to process.

    A slot's input holds the feedback of the slot before, then its phases. `run_gru` maps inputs (T, E, F) and
    a state (1, E, H) to the next state, in ONNX Runtime or in torch.
    """

    def __init__(
        self, spec: ObservationSpec, episode_count: int, run_gru: Callable[[Floats, Floats], Floats]
    ) -> None:
        self._periods, self._run_gru = spec.periods, run_gru
        self.state: Floats = np.zeros((1, episode_count, spec.state_size), np.float32)
        self.start(0)

    def start(self, slot: int) -> None:
        self.state = np.zeros_like(self.state)
        self._next_slot = slot
        self._pending: Ints = np.full(self.state.shape[:2], get_initial_feedback(slot), np.int8)

    def hear(self, feedback: Ints) -> None:
        self._pending = np.concatenate([self._pending, feedback])
        while len(self._pending) > MAX_LAG_SLOTS:
            self.advance_to(self._next_slot + MAX_LAG_SLOTS)

    def encode_inputs(self, slot_count: int) -> Floats:
        """Return the next `slot_count` inputs that `state` does not include, shape (T, E, F)."""
        phases = encode_phases(self._periods, self._next_slot, slot_count)
        inputs = np.empty((slot_count, self.state.shape[1], FEEDBACK_FEATURES + phases.shape[1]), np.float32)
        inputs[..., :FEEDBACK_FEATURES] = FEEDBACK_ENCODING.take(self._pending[:slot_count], 0)
        inputs[..., FEEDBACK_FEATURES:] = phases[:, None]
        return inputs

    def advance_to(self, end_slot: int) -> None:
        """Make `state` include the inputs of all slots before `end_slot`."""
        if (slot_count := end_slot - self._next_slot) > 0:
            self.state = self._run_gru(self.encode_inputs(slot_count), self.state)
            self._next_slot, self._pending = end_slot, self._pending[slot_count:]


class ObservationWindows:
    """Windowed observations: each device's last slots, (n, E, history, F), oldest first.

    A slot has the feedback of the slot before (one-hot), whether the device transmitted then, whether it
    holds a packet, and that packet's age as a fraction of its deadline. Slots before the start are zeros.
    """

    _SENT, _HOLDING, _AGE = range(FEEDBACK_FEATURES, WINDOW_FEATURES)

    def __init__(self, spec: ObservationSpec, seat: Seat) -> None:
        self._deadline = np.array([seat.table[index].deadline_slots for index in seat.devices])
        self._windows = np.zeros(
            (len(seat.devices), seat.episodes, spec.history_slots, WINDOW_FEATURES), "f4"
        )
        self._sent = np.zeros(self._windows.shape[:2], bool)

    def start(self, _slot: int) -> None:
        self._windows[:] = 0
        self._sent[:] = False

    def observe_buffers(self, holding: Bools, slots_left: Ints) -> None:
        self._windows[:, :, -1, self._HOLDING] = holding.T
        self._windows[:, :, -1, self._AGE] = (holding * (1 - slots_left / self._deadline)).T

    def get_observations(self, column: int, episodes: Ints) -> Floats:
        """Return the windows of the device in `column`, shape (len(episodes), history, F)."""
        windows: Floats = self._windows[column, episodes]
        return windows

    def record_actions(self, sent: Bools) -> None:
        self._sent[:] = sent.T

    def hear(self, feedback: Ints) -> None:
        for slot_feedback in feedback:
            self._windows[:, :, :-1] = self._windows[:, :, 1:]
            newest = self._windows[:, :, -1]
            newest[..., :FEEDBACK_FEATURES] = FEEDBACK_ENCODING[slot_feedback]
            newest[..., self._SENT] = self._sent
            newest[..., self._HOLDING :] = 0
            self._sent[:] = False

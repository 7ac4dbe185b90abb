"""A user's own network as an uplink policy. It gets the observations of `UplinkEnv`. See docs/models.md."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Literal

import msgspec
import numpy as np

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.errors import UserError
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.models.network import BoundCall, Network, TensorBuffer
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.traffic.periodic import Timetable

OBSERVATION = ("holding", "slots left / deadline", "slot / period, modulo 1", "sent", "feedback")
"""What a device knows: its own buffer, the clock, and the previous slot's action and feedback."""
MAX_STATE_SIZE = 65_536

_HOLDING, _SLOTS_LEFT, _PHASE, _SENT, _FEEDBACK = range(len(OBSERVATION))
_RECURRENT_SLEEP_SLOTS = 8


class ExportedUplinkLayout(msgspec.Struct, frozen=True, tag="exported", tag_field="layout"):
    """`networks` is the file that all devices share, or each device's by name."""

    networks: str | dict[str, str]
    state_size: Annotated[int, msgspec.Meta(ge=0, le=MAX_STATE_SIZE)] = 0
    version: Literal[1] = 1


class ExportedSender(Sender):
    """A device sends if its second score exceeds its first. `open_network` is for checks that see its calls.

    A network with a state runs in every slot, so an agent runs it for the slots in which it slept.
    """

    def __init__(self, seat: Seat, model: Model, *, open_network: Callable[..., Network] = Network) -> None:
        super().__init__(seat)
        layout = model.parse_layout(ExportedUplinkLayout)
        rows = tuple(seat.table[index] for index in seat.devices)
        self._timetable, self._state_size = Timetable(rows), layout.state_size
        self._groups: list[tuple[Network, slice]]
        if isinstance(layout.networks, str):
            self._groups = [(open_network(model, layout.networks), slice(None))]
        elif missing := [row.name for row in rows if row.name not in layout.networks]:
            raise UserError(f"{model.directory} has no network for the device {missing[0]!r}")
        else:
            self._groups = [
                (open_network(model, layout.networks[row.name]), slice(column, column + 1))
                for column, row in enumerate(rows)
            ]
        if self._state_size:
            self.max_sleep_slots = _RECURRENT_SLEEP_SLOTS
        # Devices come first, so that one device's rows are contiguous.
        shape = (len(rows), seat.episodes)
        self._observations = np.zeros((*shape, len(OBSERVATION)), np.float32)
        self._state = np.zeros((*shape, self._state_size), np.float32)
        self._next_state = self._state.copy()
        self._sent: Bools | bool | None = None
        """The transmissions of this slot, once it is decided."""
        for network, columns in self._groups:
            inputs = self._select_inputs(columns)
            batch_size = len(inputs["observations"])
            state_shapes = [(batch_size, self._state_size)] if self._state_size else []
            network.check_shapes(inputs, (batch_size, 2), *state_shapes)

    def start(self, slot: int) -> None:
        super().start(slot)
        self._observations[:] = self._state[:] = 0
        self._sent = None

    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        timetable, observations = self._timetable, self._observations.T
        observations[_HOLDING] = holding
        observations[_SLOTS_LEFT] = holding * slots_left / timetable.deadline
        observations[_PHASE] = self.slot % timetable.period / timetable.period
        sends = np.empty(holding.shape[::-1], bool)
        for network, columns in self._groups:
            scores, *state = network(self._select_inputs(columns))
            sends[columns] = (scores[:, 1] > scores[:, 0]).reshape(-1, len(holding))
            if state:
                self._state[columns] = state[0].reshape(-1, len(holding), self._state_size)
        sent: Bools = sends.T & holding
        self._sent = sent
        return sent

    def decide_packet(self, slots_left: int) -> bool:
        """Do `decide` on scalars, several times faster. A `slots_left` of 0 stands for an empty buffer."""
        row, observations = self.seat.table[self.seat.devices[0]], self._observations
        observations[0, 0, _HOLDING] = slots_left > 0
        observations[0, 0, _SLOTS_LEFT] = slots_left / row.deadline_slots
        observations[0, 0, _PHASE] = self.slot % row.period_slots / row.period_slots
        wait_score, send_score = self._bound_call.run()
        if self._state_size:
            self._state[:] = self._next_state
        self._sent = slots_left > 0 and send_score > wait_score
        return self._sent

    def hear(self, feedback: Ints) -> None:
        observations = self._observations.T
        if not self._state_size and len(feedback) > 1:
            self.slot, self._sent, feedback = self.slot + len(feedback) - 1, None, feedback[-1:]
        for row in feedback:
            if self._state_size and self._sent is None:
                self._decide_empty_slot()
            observations[_SENT] = 0 if self._sent is None else self._sent
            observations[_FEEDBACK] = row[:, None]
            self.slot, self._sent = self.slot + 1, None

    @cached_property
    def _bound_call(self) -> BoundCall:
        inputs = {"observations": TensorBuffer(self._observations, (1, len(OBSERVATION)))}
        outputs = [TensorBuffer(np.zeros(2, np.float32), (1, 2))]
        if self._state_size:
            inputs["state"] = TensorBuffer(self._state, (1, self._state_size))
            outputs.append(TensorBuffer(self._next_state, (1, self._state_size)))
        return BoundCall(self._groups[0][0], inputs, outputs)

    def _decide_empty_slot(self) -> None:
        shape = (self.seat.episodes, len(self.seat.devices))
        if shape == (1, 1):
            self.decide_packet(0)
        else:
            self.decide(np.zeros(shape, bool), np.zeros(shape, np.int64))

    def _select_inputs(self, columns: slice) -> dict[str, Floats]:
        inputs: dict[str, Floats] = {
            "observations": self._observations[columns].reshape(-1, len(OBSERVATION))
        }
        if self._state_size:
            inputs["state"] = self._state[columns].reshape(-1, self._state_size)
        return inputs

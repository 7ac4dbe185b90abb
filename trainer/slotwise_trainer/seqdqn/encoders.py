"""Build the observations of torch networks from the buffers and the feedback."""

from typing import Protocol

import numpy as np
import torch

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.observations import (
    ObservationWindows,
    RecurrentState,
    encode_packet,
    select_slots_left,
)
from slotwise_trainer.seqdqn.network import QNetwork, StatefulQNetwork


class ObservationEncoder(Protocol):
    """A decided slot calls `observe_buffers`, `get_observations` and `record_actions`, before `hear`."""

    def start(self, slot: int, /) -> None: ...

    def observe_buffers(self, holding: Bools, slots_left: Ints) -> None: ...

    def get_observations(self, column: int, episodes: Ints) -> Floats:
        """Return the observations of the device in `column`, one row for each of `episodes`."""

    def record_actions(self, sent: Bools) -> None: ...

    def hear(self, feedback: Ints) -> None: ...


def create_encoder(seat: Seat, network: QNetwork) -> ObservationEncoder:
    """Return an encoder for every network that can share one with `network`."""
    if isinstance(network, StatefulQNetwork):
        return StatefulEncoder(seat, network)
    return ObservationWindows(network.spec, seat)


class StatefulEncoder:
    """Runs the shared trunk once a slot for all devices."""

    def __init__(self, seat: Seat, network: StatefulQNetwork) -> None:
        self._trunk = network.trunk
        self._recurrent = RecurrentState(network.spec, seat.episodes, network.trunk.run_gru)
        self._teacher = network.spec.teacher.create_sender(seat) if network.spec.teacher else None
        self._slot = 0

    def start(self, slot: int) -> None:
        self._slot = slot
        self._recurrent.start(slot)
        if self._teacher:
            self._teacher.start(slot)

    @torch.no_grad()
    def observe_buffers(self, holding: Bools, slots_left: Ints) -> None:
        self._recurrent.advance_to(self._slot + 1)
        self._features = self._trunk.forward(torch.from_numpy(self._recurrent.state[0])).numpy()
        self._slots_left = slots_left
        self._allowed = np.broadcast_to(self._teacher.get_allowed(), holding.shape) if self._teacher else None

    def get_observations(self, column: int, episodes: Ints) -> Floats:
        advice = None if self._allowed is None else self._allowed[episodes, column]
        packet = encode_packet(select_slots_left(self._slots_left, episodes, column), advice, len(episodes))
        return np.concatenate([self._features[episodes], packet], 1)

    def record_actions(self, sent: Bools) -> None:
        """Stateful observations do not include a device's own actions."""

    def hear(self, feedback: Ints) -> None:
        self._slot += len(feedback)
        self._recurrent.hear(feedback)
        if self._teacher:
            self._teacher.hear(feedback)

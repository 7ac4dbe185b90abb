"""Feedback loss: each device runs its own sender, which hears `UNKNOWN` for a broadcast that it missed."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from slotwise_runtime.arrays import Bools, Ints
from slotwise_runtime.phy.uplink_errors import FeedbackErasures
from slotwise_runtime.policies.uplink.base import Seat, Sender

SenderT = TypeVar("SenderT", bound=Sender)


class FeedbackReceiver:
    """Passes the base station's feedback to a sender of `seat`, as the seat's one device receives it."""

    def __init__(self, seat: Seat) -> None:
        name = seat.table[seat.devices[0]].name
        self._erasures = (
            FeedbackErasures(name, seat.feedback_loss, seat.seed, seat.episodes)
            if seat.feedback_loss
            else None
        )

    def forward_feedback(self, sender: Sender, feedback: Ints) -> None:
        """Call `sender.hear` with `feedback`, (T, E), which starts at `sender.slot`."""
        sender.hear(self._erasures.erase_feedback(sender.slot, feedback) if self._erasures else feedback)


class PerDeviceSender(Sender, Generic[SenderT]):
    """Runs one sender for each device of `seat`, exactly as agents do. `hear` takes the true feedback."""

    def __init__(self, seat: Seat, create_sender: Callable[[Seat], SenderT]) -> None:
        super().__init__(seat)
        seats = [seat._replace(devices=[index]) for index in seat.devices]
        self.senders = [*map(create_sender, seats)]
        self._receivers = [*map(FeedbackReceiver, seats)]

    def start(self, slot: int) -> None:
        super().start(slot)
        for sender in self.senders:
            sender.start(slot)

    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        sends = np.empty(holding.shape, bool)
        for column, sender in enumerate(self.senders):
            own = np.s_[..., column : column + 1]
            sends[own] = sender.decide(holding[own], slots_left[own])
        return sends

    def hear(self, feedback: Ints) -> None:
        self.slot += len(feedback)
        for sender, receiver in zip(self.senders, self._receivers, strict=True):
            receiver.forward_feedback(sender, feedback)


def create_table_sender(seat: Seat, create_sender: Callable[[Seat], Sender]) -> Sender:
    """Return a sender for a rollout of all devices of `seat`, which applies the seat's `feedback_loss`."""
    sender = create_sender(seat)
    return PerDeviceSender(seat, create_sender) if seat.feedback_loss and sender.uses_feedback else sender

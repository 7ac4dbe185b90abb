"""Run torch networks as a sender, and record the experience of those that are being trained."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.policies.uplink.feedback_loss import PerDeviceSender
from slotwise_runtime.policies.uplink.observations import MAX_LAG_SLOTS
from slotwise_runtime.rng import create_rng
from slotwise_runtime.sim.uplink import UplinkSimulator
from slotwise_trainer.seqdqn.encoders import create_encoder
from slotwise_trainer.seqdqn.network import QNetwork, group_networks


class Experience(NamedTuple):
    """What k learners observed in T slots of E episodes, in D of which `decide` was called."""

    feedback: Ints
    """(T, E)"""
    slots: Ints
    """(D,), counted from the first of the T."""
    observations: Floats
    """(D, E, k, ...)"""
    holding: Bools
    """(D, E, k)"""
    sent: Bools
    """(D, E, k)"""
    slots_left: Ints
    """(D, E, k)"""
    ack_values: Floats | float = 1.0
    """(T, E): the value of the packet that a slot delivered. A device cannot observe whose it was."""


class MultiAgentPolicy(Sender):
    """One network for each device of `seat`. All are greedy until `begin_rollout` makes some explore."""

    max_sleep_slots = MAX_LAG_SLOTS

    def __init__(self, seat: Seat, networks: Sequence[QNetwork]) -> None:
        super().__init__(seat)
        representatives, indices = group_networks(networks)
        self._encoders = [create_encoder(seat, network) for network in representatives]
        self._encoder_by_column = [self._encoders[index] for index in indices]
        self._rng = create_rng(seat.seed, seat.table[seat.devices[0]].name, "exploration")
        self.advantages: Floats = np.zeros((seat.episodes, len(networks)), np.float32)
        """The advantages of transmitting in the last `decide`, (E, n). They are 0 for an empty buffer."""
        self.begin_rollout(networks)

    def begin_rollout(
        self, networks: Sequence[QNetwork], learners: Sequence[int] = (), epsilon: float = 0
    ) -> None:
        """Switch to `networks`, and record the columns `learners`, which explore at the rate `epsilon`."""
        self._actors = {
            column: network.create_actor(len(self.seat.table))
            for column, network in enumerate(networks)
            if not network.is_silent
        }
        self._learners, self._epsilon = [*learners], epsilon
        self._decisions: list[tuple[int, Floats, Bools, Bools, Ints]] = []
        self.recorded_feedback: list[Ints] = []
        """The feedback of each slot of this rollout. Without learners, nothing is recorded."""

    def get_experience(self) -> Experience:
        feedback = np.array(self.recorded_feedback)
        if self._decisions:
            return Experience(feedback, *map(np.array, zip(*self._decisions, strict=True)))
        flags = np.zeros((0, self.seat.episodes, len(self._learners)), bool)
        slots_left = np.zeros(flags.shape, int)
        return Experience(feedback, np.zeros(0, int), flags.astype("f4"), flags, flags, slots_left)

    def start(self, slot: int) -> None:
        super().start(slot)
        for encoder in self._encoders:
            encoder.start(slot)

    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        for encoder in self._encoders:
            encoder.observe_buffers(holding, slots_left)
        self.advantages[:] = 0
        for column in self._actors.keys() & np.flatnonzero(holding.any(0)).tolist():
            episodes = np.flatnonzero(holding[:, column])
            observations = self._encoder_by_column[column].get_observations(column, episodes)
            self.advantages[episodes, column] = self._actors[column](observations)
        sends = self.advantages > 0
        if learners := self._learners:
            uniform = self._rng.random((len(holding), len(learners)))
            sent = np.where(uniform < self._epsilon, uniform < self._epsilon / 2, sends[:, learners])
            sent &= holding[:, learners]
            sends[:, learners] = sent
            episodes = np.arange(len(holding))
            observations = np.stack(
                [self._encoder_by_column[c].get_observations(c, episodes) for c in learners], 1
            )
            slot = len(self.recorded_feedback)
            remaining = np.broadcast_to(slots_left, holding.shape)[:, learners]
            self._decisions.append((slot, observations, holding[:, learners], sent, remaining))
        for encoder in self._encoders:
            encoder.record_actions(sends)
        return sends

    def hear(self, feedback: Ints) -> None:
        self.slot += len(feedback)
        if self._learners:
            self.recorded_feedback.extend(feedback.copy())
        for encoder in self._encoders:
            encoder.hear(feedback)


def collect_experience(
    seat: Seat,
    simulator: UplinkSimulator,
    slot_count: int,
    networks: Sequence[QNetwork],
    learners: Sequence[int],
    epsilon: float,
    packet_values: Floats,
) -> Experience:
    """Simulate `slot_count` slots, in which the devices `learners` explore with probability `epsilon`.

    With feedback loss each device observes only what it hears, and the first learner's feedback gives the
    rewards: as in online training, a missed slot has none.
    """

    def create_policy(own_seat: Seat) -> MultiAgentPolicy:
        own_networks = [networks[index] for index in own_seat.devices]
        columns = [own_seat.devices.index(index) for index in learners if index in own_seat.devices]
        policy = MultiAgentPolicy(own_seat, own_networks)
        policy.begin_rollout(own_networks, columns, epsilon)
        return policy

    sender = PerDeviceSender(seat, create_policy) if seat.feedback_loss else create_policy(seat)
    sender.start(simulator.slot)
    ack_values = np.empty((slot_count, seat.episodes))
    for row in ack_values:
        sender.hear(simulator.step(sender.decide(simulator.holding, simulator.slots_left)))
        row[:] = simulator.delivered @ packet_values
    if isinstance(sender, MultiAgentPolicy):
        return sender.get_experience()._replace(ack_values=ack_values)
    parts = [sender.senders[index].get_experience() for index in learners]
    by_learner = zip(*((p.observations, p.holding, p.sent, p.slots_left) for p in parts), strict=True)
    observations, holding, sent, slots_left = (np.concatenate(each, 2) for each in by_learner)
    return Experience(parts[0].feedback, parts[0].slots, observations, holding, sent, slots_left, ack_values)

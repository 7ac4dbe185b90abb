"""Run a sender that controls its whole table on the simulator, with the draws that its seat names."""

from collections.abc import Iterator
from typing import NamedTuple

from slotwise_runtime.arrays import Bools, Ints
from slotwise_runtime.metrics.uplink import Counts
from slotwise_runtime.policies.uplink.base import Sender
from slotwise_runtime.sim.uplink import EXPIRED, UplinkSimulator


class Outcome(NamedTuple):
    """One slot. `slots_left` has shape (N,) or (E, N), `feedback` (E,), and the rest (E, N)."""

    holding: Bools
    slots_left: Ints
    sent: Bools
    feedback: Ints
    delivered: Bools
    expired_counts: Ints
    """Events that arrived in one slot expire together, so a count can exceed 1."""

    @property
    def expired(self) -> Bools:
        return self.expired_counts > 0


def iter_outcomes(sender: Sender, slot_count: int) -> Iterator[Outcome]:
    """Simulate the next `slot_count` slots, and yield each one."""
    simulator = _create_simulator(sender)
    for _ in range(slot_count):
        holding, slots_left = simulator.holding.copy(), simulator.slots_left
        expired_before = simulator.totals[EXPIRED].copy()
        feedback = simulator.step(sender.decide(simulator.holding, slots_left))
        sender.hear(feedback)
        sent, delivered = simulator.sent.copy(), simulator.delivered.copy()
        expired_counts = simulator.totals[EXPIRED] - expired_before
        yield Outcome(holding, slots_left, sent, feedback[0], delivered, expired_counts)


def simulate(sender: Sender, slot_count: int, simulator: UplinkSimulator | None = None) -> Counts:
    """Simulate the next `slot_count` slots, and return each episode's counts.

    A `simulator` for the same seat is reset and reused, which saves drawing its first block of traffic again.
    It may have traffic that the sender does not expect.
    """
    simulator = simulator or _create_simulator(sender)
    simulator.reset(sender.slot)
    sender.run_until(simulator, sender.slot + slot_count)
    return get_counts(simulator)


def get_counts(simulator: UplinkSimulator) -> Counts:
    """Return each episode's counts since the last reset of `simulator`."""
    delivered, expired, collided = simulator.totals
    return Counts(delivered, expired, collided, simulator.collisions, simulator.delays)


def _create_simulator(sender: Sender) -> UplinkSimulator:
    seat = sender.seat
    return UplinkSimulator(seat.table, seat.seed, seat.episodes, sender.slot)

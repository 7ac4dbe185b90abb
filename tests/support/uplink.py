"""Small tables, and a cell whose devices each have a sender of their own, as their agents do."""

import numpy as np

from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.exploration import ONLINE_CYCLES, ONLINE_ROUNDS, list_phases
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import UplinkDeviceConfig, UplinkScenario
from slotwise_runtime.sim.uplink import UplinkSimulator


def create_scenario(*rows):
    """Each row is (period, deadline, offset, probability)."""
    return UplinkScenario(
        "table", 1.0, 200, tuple(UplinkDeviceConfig(f"dev{i + 1}", *r) for i, r in enumerate(rows))
    )


def write_csv(path, scenario):
    rows = [
        f"{d.name},{d.period_slots},{d.deadline_slots},{d.offset_slots},{d.probability}"
        for d in scenario.devices
    ]
    path.write_text("\n".join(["name,period_ms,deadline_ms,offset_ms,probability", *rows]) + "\n")
    return str(path)


TIGHT = create_scenario((5, 2, 0, 0.9), (5, 2, 0, 0.9), (5, 3, 1, 0.9), (5, 3, 2, 0.9))
MOVED = create_scenario((5, 2, 0, 0.9), (5, 2, 4, 0.9), (5, 3, 1, 0.9), (5, 3, 2, 0.9))
MIXED = UplinkScenario(
    "mixed",
    1.0,
    200,
    (
        UplinkDeviceConfig("servo", 4, 2, jitter_slots=1, error_rate=0.05),
        UplinkDeviceConfig("camera", 5, 12, 1, 0.8),
        UplinkDeviceConfig("alarm", 1, 4, reliability=0.99, events_per_slot=0.05),
    ),
    feedback_loss=0.2,
)


class AgentGroup:
    """Each sender sleeps until it can transmit, unless `step` names it as `awake`."""

    def __init__(self, senders, first=0):
        self.senders, self.slot, self.feedback = senders, first, {}
        table, _, seed, *_ = senders[0].seat
        self._simulator = UplinkSimulator(table, seed, 1, first)
        for sender in senders:
            sender.start(first)

    def deliver_feedback(self, sender):
        if sender.slot < self.slot:
            sender.hear(np.array([self.feedback[slot] for slot in range(sender.slot, self.slot)]))

    def step(self, awake=None):
        simulator = self._simulator
        sent = np.zeros(len(self.senders), bool)
        for index, sender in enumerate(self.senders):
            slots_left = simulator.slots_left.item(index)
            is_due = (
                simulator.holding[0, index]
                and sender.get_next_transmit_slot(self.slot, slots_left) == self.slot
            )
            if is_due or sender is awake or self.slot - sender.slot >= sender.max_sleep_slots:
                self.deliver_feedback(sender)
            if is_due:
                sent[index] = sender.decide_packet(slots_left)
        (self.feedback[self.slot],) = simulator.step(sent)
        self.slot += 1
        return sent


def train_online(scenario, get_directory, start=None, seed=0, overrides=(), rounds=ONLINE_ROUNDS):
    """Run Algorithm 1 across the devices. Returns each EP's result, and the slots that it all took."""
    from slotwise_trainer.seqdqn.online.learner import open_learner

    seats = [Seat(scenario.devices, [row], Seed(seed, "training")) for row in range(len(scenario.devices))]
    learners = [
        open_learner(scenario, seat, get_directory(row), start, overrides) for row, seat in enumerate(seats)
    ]
    agents, results = AgentGroup(learners), []
    for phase in list_phases(scenario.devices, rounds, ONLINE_CYCLES):
        learner = learners[phase.device]
        agents.deliver_feedback(learner)
        learner.begin_phase(phase.round)
        while learner.result is None:
            agents.step(awake=learner)
        results.append(learner.result)
    return results, agents.slot

"""The public belief, against Bayes' rule and against the buffers of the simulator."""

from itertools import product

import numpy as np
import pytest

from slotwise_runtime.phy.collision_channel import ACK, IDLE, NACK, UNKNOWN
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.belief import BeliefSender
from slotwise_runtime.policies.uplink.public_belief import (
    BELIEF,
    RESYNC_SLOTS,
    advance_belief,
    create_belief,
    select_group,
    start_belief,
    update_belief,
)
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import UplinkDeviceConfig as Device
from slotwise_runtime.sim.uplink import UplinkSimulator


def compute_posterior(q, group, feedback, error_rate=0.0):
    table = tuple(Device(f"dev{i}", 5, 5, 0, value, error_rate=error_rate) for i, value in enumerate(q))
    belief = create_belief(Seat(table, [0], Seed(0)))
    start_belief(belief, 0)
    update_belief(belief, np.array([group], bool), np.int8([feedback]))
    return belief[4][BELIEF, 0].tolist()


@pytest.mark.parametrize("error_rate", [0, 0.2])
def test_the_belief_after_a_nack_is_bayes_rule(error_rate):
    q = [0.2, 0.5, 0.7, 0.4]
    buffers = np.array([*product((0, 1), repeat=4)])
    likelihood = np.array([0, error_rate, 1, 1])[buffers[:, :3].sum(1)]
    joint = np.where(buffers, q, 1 - np.array(q)).prod(1) * likelihood
    assert compute_posterior(q, [1, 1, 1, 0], NACK, error_rate) == pytest.approx(
        joint @ buffers / joint.sum()
    )


@pytest.mark.parametrize("feedback", [IDLE, ACK, UNKNOWN])
def test_other_feedback_empties_the_group(feedback):
    assert compute_posterior([0.2, 0.5, 0.4], [1, 1, 0], feedback) == [0, 0, 0.4]


@pytest.mark.parametrize(
    ("q", "urgency", "signal", "expected"),
    [
        ([0.9, 0.3, 0.3], [1, 1, 1], 0, [True, False, False]),
        ([0.1, 0.1, 0], [1, 1, 1], 0, [True, True, False]),
        ([1, 1, 0.001], [1, 1, 30], 0, [True, False, False]),
        ([1, 1, 0.001], [1, 1, 30], 0.5, [True, False, True]),
    ],
)
def test_a_likely_sender_shares_its_slot_only_with_a_signal(q, urgency, signal, expected):
    group = np.empty((1, 3), bool)
    select_group(np.array([q], float), np.array([urgency], float), np.full((1, 3), signal, float), group)
    assert group.tolist() == [expected]


@pytest.mark.parametrize("first_slot", [0, 103])
@pytest.mark.parametrize(
    ("device", "tolerance"),
    [
        (Device("jitter", 8, 3, 1, 0.7, jitter_slots=2, error_rate=0.2), 0.01),
        (Device("queue", 4, 14, 0, 0.8), 0.01),
        (Device("both", 7, 20, 2, 0.9, jitter_slots=5), 0.02),
        (Device("events", 1, 6, events_per_slot=0.15, error_rate=0.1), 0.02),
        (Device("long", 1, 60, events_per_slot=0.1), 0.05),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_belief_is_the_probability_of_holding_a_packet(device, tolerance, first_slot):
    seat, rng = Seat((device,), [0], Seed(0), 500), np.random.default_rng(0)
    belief, simulator = create_belief(seat), UplinkSimulator(seat.table, seat.seed, 500, first_slot)
    start_belief(belief, first_slot)
    samples = []
    for slot in range(first_slot + 1, first_slot + 200):
        samples.append([belief[4][BELIEF, :, 0].copy(), simulator.holding[:, 0].copy()])
        group = rng.random((500, 1)) < 0.25
        update_belief(belief, group, simulator.step(group)[0])
        advance_belief(belief, slot, False)
    q, holding = np.concatenate(samples, 1)
    assert not holding[q == 0].any()
    for lowest in (0, 0.25, 0.5, 0.75):
        if (selected := (q > lowest) & (q <= lowest + 0.25)).sum() > 10_000:
            assert holding[selected].mean() == pytest.approx(q[selected].mean(), abs=tolerance)


def test_a_late_joiner_agrees_from_the_next_resynchronization():
    table = tuple(Device(f"dev{i}", 1, 12, events_per_slot=0.08) for i in range(8))
    cell, joiner = (BeliefSender(Seat(table, range(8), Seed(0)), 0.5) for _ in range(2))
    simulator = UplinkSimulator(table, Seed(0), 1)
    cell.run_until(simulator, RESYNC_SLOTS - 20)
    joiner.start(cell.slot)
    agreements = []
    for _ in range(200):
        agreements.append(np.array_equal(cell.get_scores(), joiner.get_scores()))
        feedback = simulator.step(cell.group)
        cell.hear(feedback)
        joiner.hear(feedback)
    assert not agreements[0]
    assert all(agreements[20:])

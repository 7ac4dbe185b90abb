"""The uplink's traffic, channel and score, against rules written apart from the code."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise_runtime.metrics.uplink import compute_pooled_score, compute_urllc_score
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.baselines import NO_OWNER, GrantFreeSender, SlotTableSender
from slotwise_runtime.policies.uplink.rollout import iter_outcomes, simulate
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import UplinkDeviceConfig
from slotwise_runtime.sim.uplink import UplinkSimulator


def create_seat(*table, episodes=1, seed=0):
    return Seat(table, range(len(table)), Seed(seed), episodes)


def collect_holding(seat, slots):
    return np.array([outcome.holding for outcome in iter_outcomes(SlotTableSender(seat, [NO_OWNER]), slots)])


def test_a_packet_is_delivered_only_if_sent_alone():
    simulator = UplinkSimulator(tuple(UplinkDeviceConfig(name, 1, 1) for name in "abc"), Seed(0), 4)
    feedback = simulator.step(np.array([[0, 0, 0], [0, 1, 0], [1, 1, 0], [1, 1, 1]], bool))
    assert feedback.tolist() == [[0, 1, -1, -1]]
    assert np.argwhere(simulator.delivered).tolist() == [[1, 1]]


def test_a_deadline_gives_that_many_slots_from_the_arrival_slot():
    outcomes = list(
        iter_outcomes(SlotTableSender(create_seat(UplinkDeviceConfig("a", 5, 3, 7)), [NO_OWNER]), 16)
    )
    assert [slot for slot, o in enumerate(outcomes) if o.holding.item()] == [7, 8, 9, 12, 13, 14]
    assert [slot for slot, o in enumerate(outcomes) if o.expired.item()] == [9, 14]


def test_the_last_slot_of_a_window_still_delivers():
    counts = simulate(
        SlotTableSender(create_seat(UplinkDeviceConfig("a", 4, 3)), [NO_OWNER, NO_OWNER, 0, NO_OWNER]), 40
    )
    assert (counts.delivered.item(), counts.expired.item()) == (10, 0)


def test_a_packet_that_still_waits_counts_for_neither():
    counts = simulate(SlotTableSender(create_seat(UplinkDeviceConfig("a", 10, 10)), [NO_OWNER]), 19)
    assert (counts.delivered.item(), counts.expired.item()) == (0, 1)


def test_the_score_is_undefined_without_packets():
    assert compute_urllc_score(3, 1) == 0.75
    assert np.isnan(compute_urllc_score(0, 0))


def test_arrivals_have_their_probability_and_are_independent():
    arrived = collect_holding(
        create_seat(*(UplinkDeviceConfig(name, 1, 1, 0, 0.3) for name in "ab"), episodes=200), 600
    )
    assert arrived.mean() == pytest.approx(0.3, abs=0.004)
    assert arrived.all(-1).mean() == pytest.approx(0.09, abs=0.003)
    assert (arrived[1:] & arrived[:-1]).mean() == pytest.approx(0.09, abs=0.003)


def test_a_devices_traffic_depends_on_its_name_and_not_on_the_others():
    a, b = UplinkDeviceConfig("a", 7, 3, 2, 0.5), UplinkDeviceConfig("b", 3, 3, 0, 0.5)
    assert (
        collect_holding(create_seat(a), 700)[..., 0] == collect_holding(create_seat(b, a), 700)[..., 1]
    ).all()


def test_grant_free_has_the_success_rate_of_slotted_aloha():
    seat = create_seat(*(UplinkDeviceConfig(f"d{i}", 1, 1, 0, 0.6) for i in range(5)), episodes=400)
    counts = simulate(GrantFreeSender(seat, 0.4), 300)
    active = 0.6 * 0.4
    assert compute_pooled_score(counts) == pytest.approx(0.4 * (1 - active) ** 4, abs=0.003)
    several = 1 - (1 - active) ** 5 - 5 * active * (1 - active) ** 4
    assert counts.collisions.mean() / 300 == pytest.approx(several, abs=0.005)


@st.composite
def draw_table(draw):
    periods = draw(st.lists(st.integers(1, 30), min_size=1, max_size=6))
    offsets, probabilities = st.integers(0, 40), st.sampled_from([0, 0.3, 0.8, 1])
    return [
        UplinkDeviceConfig(f"d{i}", period, draw(st.integers(1, period)), draw(offsets), draw(probabilities))
        for i, period in enumerate(periods)
    ]


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(table=draw_table(), sending=st.floats(0, 1), seed=st.integers(0, 1000))
def test_every_packet_is_delivered_once_or_expires_or_still_waits(table, sending, seed):
    seat = create_seat(*table, episodes=3, seed=seed)
    offered = collect_holding(seat, 300)
    arrived = np.stack(
        [offered[d.offset_slots :: d.period_slots, :, i].sum(0) for i, d in enumerate(table)], -1
    )
    outcomes = list(iter_outcomes(GrantFreeSender(seat, sending), 300))
    last = outcomes[-1]
    waiting = last.holding & ~last.delivered & ~last.expired
    counts = simulate(GrantFreeSender(seat, sending), 300)
    assert (counts.delivered + counts.expired + waiting == arrived).all()
    assert all((o.sent <= o.holding).all() and (o.delivered.sum(-1) <= 1).all() for o in outcomes)

"""Events, jitter, queues and errors, against a plain-Python simulator written from docs/protocol.md."""

import hashlib
import math
from collections import Counter, deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import UplinkDeviceConfig
from slotwise_runtime.sim.uplink import UplinkSimulator
from slotwise_runtime.traffic.arrivals import create_arrival_stream
from slotwise_runtime.traffic.delay_bins import compute_delay_quantiles, get_delay_bin

SLOTS, EPISODES = 600, 2


def read_stream(seed, purpose, device, episode):
    key = hashlib.sha256(f"evaluation/{seed}/0/{purpose}/{device.name}".encode()).digest()
    return np.random.default_rng(int.from_bytes(key, "big")).random((SLOTS, EPISODES))[:, episode].tolist()


def list_packets(device, seed, episode):
    """Return (arrival slot, number) of each packet."""
    if rate := device.events_per_slot:
        terms = [math.exp(-rate) * rate**count / math.factorial(count) for count in range(16)]
        cumulative = [sum(terms[: count + 1]) for count in range(16)]
        return [
            (slot, 16 * slot + rank)
            for slot, uniform in enumerate(read_stream(seed, "events", device, episode))
            for rank in range(16)
            if slot >= device.offset_slots and uniform >= cumulative[rank]
        ]
    jitter = read_stream(seed, "jitter", device, episode)
    return [
        (device.offset_slots + m * device.period_slots + int(jitter[m] * (device.jitter_slots + 1)), m)
        for m, uniform in enumerate(read_stream(seed, "traffic", device, episode))
        if uniform < device.probability
    ]


def run_reference(table, seed, episode, actions, first_slot, delays):
    """Return each slot's (oldest packets, feedback), the totals and the collisions. Adds to `delays`."""
    queues = [
        deque(p for p in list_packets(d, seed, episode) if p[0] + d.deadline_slots > first_slot)
        for d in table
    ]
    arrived = [sum(slot < SLOTS for slot, _ in queue) for queue in queues]
    errors = [read_stream(seed, "error", device, episode) for device in table]
    delivered, expired, collided = totals = [[0] * len(table) for _ in range(3)]
    history, collisions = [], 0
    for slot in range(first_slot, SLOTS):
        oldest = {
            i: (queue[0][1], queue[0][0] + table[i].deadline_slots - slot)
            for i, queue in enumerate(queues)
            if queue and queue[0][0] <= slot
        }
        senders = [i for i in oldest if actions[slot][i]]
        feedback = -1 if senders else 0
        if len(senders) > 1:
            collisions += 1
            for i in senders:
                collided[i] += 1
        elif senders and errors[i := senders[0]][slot] >= table[i].error_rate:
            feedback = 1
            delivered[i] += 1
            delays[i, slot + 1 - queues[i].popleft()[0]] += 1
        for i, queue in enumerate(queues):
            while queue and queue[0][0] + table[i].deadline_slots == slot + 1:
                queue.popleft()
                expired[i] += 1
        history.append((oldest, feedback))
    waiting = [sum(slot < SLOTS for slot, _ in queue) for queue in queues]
    return history, totals, collisions, [a - w for a, w in zip(arrived, waiting, strict=True)]


@st.composite
def draw_table(draw):
    table = []
    for index in range(draw(st.integers(1, 4))):
        period = draw(st.integers(1, 20))
        keys = {"offset_slots": draw(st.integers(0, 30)), "error_rate": draw(st.sampled_from([0, 0.3]))}
        if draw(st.booleans()):
            period, keys["events_per_slot"] = 1, draw(st.sampled_from([0.02, 0.3, 1.0]))
        else:
            keys["jitter_slots"] = draw(st.integers(0, period))
            keys["probability"] = draw(st.sampled_from([0.5, 1]))
        table.append(UplinkDeviceConfig(f"d{index}", period, draw(st.sampled_from([1, 3, 25, 400])), **keys))
    return tuple(table)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(table=draw_table(), seed=st.integers(0, 1000), first_slot=st.sampled_from([0, 77]))
def test_the_simulator_equals_the_reference_and_conserves_packets(table, seed, first_slot):
    actions = np.random.default_rng(seed).random((SLOTS, EPISODES, len(table))) < 0.3
    simulator = UplinkSimulator(table, Seed(seed), EPISODES, first_slot)
    history = []
    for slot in range(first_slot, SLOTS):
        slots_left = np.broadcast_to(simulator.slots_left, simulator.holding.shape)
        oldest = [
            {i: (simulator.packet[episode, i], slots_left[episode, i]) for i in np.flatnonzero(holding)}
            for episode, holding in enumerate(simulator.holding)
        ]
        history.append([*zip(oldest, simulator.step(actions[slot])[0], strict=True)])
    delays = Counter()
    for episode in range(EPISODES):
        expected, totals, collisions, ended = run_reference(
            table, seed, episode, actions[:, episode].tolist(), first_slot, delays
        )
        assert [row[episode] for row in history] == expected
        assert simulator.totals[:, episode].tolist() == totals
        assert simulator.totals[:2, episode].sum(0).tolist() == ended
        assert simulator.collisions[episode] == collisions
    histograms = np.zeros_like(simulator.delays)
    for (device, delay), count in delays.items():
        histograms[device, get_delay_bin.function(delay)] += count
    assert (simulator.delays == histograms).all()


def test_event_counts_are_poisson():
    device = UplinkDeviceConfig("a", 1, 4, events_per_slot=0.5)
    episode, slot, _ = create_arrival_stream(device, Seed(1), 100).read_arrivals(0, 2000)
    counts = np.bincount(slot * 100 + episode, minlength=200_000)
    assert (counts.mean(), counts.var()) == pytest.approx((0.5, 0.5), abs=0.01)


@pytest.mark.parametrize("delay", [1, 255, 256, 257, 511, 512, 3001, 1_000_000])
def test_a_quantile_is_exact_for_short_delays_and_within_one_percent_above(delay):
    histogram = np.bincount([1] * 98 + [get_delay_bin.function(delay)] * 2)
    median, tail = compute_delay_quantiles(histogram[None], (0.5, 0.99))[:, 0]
    assert median == 1
    assert (delay if delay <= 256 else 0.992 * delay) <= tail <= delay

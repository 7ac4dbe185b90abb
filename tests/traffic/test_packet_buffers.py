"""Packets with sizes, arrival times and budgets, and the downlink's arrival models."""

from collections import Counter, deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise_runtime.policies.downlink.baselines import schedule_max_weight
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs
from slotwise_runtime.traffic.packet_buffers import MAX_BATCHES
from slotwise_runtime.traffic.queues import NO_DEVICE
from support.nr import CONTROL, VIDEO, create_cell


def test_following_packets_changes_nothing_on_the_papers_model():
    inputs = SampledInputs(load_scenario("cell-3"), Seed(0), 4)
    counting, following = DownlinkSimulator(inputs), DownlinkSimulator(inputs, measure_delays=True)
    for _ in range(300):
        for simulator in (counting, following):
            simulator.step(schedule_max_weight(simulator.queues, 0))
        assert np.array_equal(counting.queues.state, following.queues.state)
        assert np.array_equal(counting.queues.recent_served, following.queues.recent_served)
        assert np.array_equal(counting.outcome, following.outcome)
    assert np.array_equal(counting.totals, following.totals)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(seed=st.integers(0, 1000), limit=st.integers(1, 400), budget=st.sampled_from([None, 1, 3, 150]))
def test_a_buffer_matches_a_list_of_packets(seed, limit, budget):
    # At 0 dB in 1 MHz, a slot carries 1,000 bits.
    keys = {"snr_db": 0, "packets_per_s": 0, "packet_bits": 1} | (
        {"delay_budget_ms": budget} if budget else {}
    )
    scenario = create_cell(keys, fading="none", traffic={"buffer_packets": limit})
    simulator, rng = DownlinkSimulator(SampledInputs(scenario, Seed(0), 1)), np.random.default_rng(seed)
    packets, delays, expired_count = deque(), Counter(), 0
    for slot in range(200):
        for bits in rng.integers(1, 1500, rng.poisson(1.5)).tolist():
            assert simulator.enqueue_packet(0, bits) == (len(packets) < limit)
            if len(packets) < limit:
                packets.append([slot, bits])
        assert simulator.queues.backlog.item() * 700 == pytest.approx(sum(bits for _, bits in packets))
        assert simulator.queues.head_delay_slots.item() == (slot + 1 - packets[0][0] if packets else 0)
        carried_bits = 1000 * (rng.random() < 0.6)
        simulator.step(np.array([0 if carried_bits else NO_DEVICE]))
        while packets and packets[0][1] <= carried_bits:
            arrival_slot, bits = packets.popleft()
            delays[slot + 1 - arrival_slot] += 1
            carried_bits -= bits
        if packets:
            packets[0][1] -= carried_bits
        while budget and packets and slot + 1 - packets[0][0] >= budget:
            packets.popleft()
            expired_count += 1
        assert simulator.buffers.get_departures(0) == [0, delays.total(), expired_count]
    assert {delay: count for delay, count in enumerate(simulator.buffers.delays[0]) if count} == delays


def test_a_deep_buffer_has_bounded_memory_and_keeps_its_packets():
    scenario = create_cell({"snr_db": 0, "packets_per_s": 0}, traffic={"buffer_packets": 10**6})
    simulator = DownlinkSimulator(SampledInputs(scenario, Seed(0), 1), measure_delays=True)
    assert all(simulator.enqueue_packet(0, 700) for _ in range(MAX_BATCHES + 10))
    assert not simulator.enqueue_packet(0, 8)
    assert simulator.buffers.arrays[1].shape[2] == MAX_BATCHES
    simulator.apply(np.float32([[10**6]]))
    assert simulator.buffers.get_departures(0) == [0, MAX_BATCHES + 10, 0]


def test_periodic_packets_are_evenly_spaced_and_video_frames_vary_by_a_tenth():
    inputs = SampledInputs(create_cell(CONTROL, VIDEO), Seed(0), 100)
    counts, bits = np.swapaxes(
        [(inputs.read_slot(t)[0], inputs.read_packet_bits(t)) for t in range(600)], 0, 1
    )
    for device, gaps in enumerate(({4}, {16, 17})):
        slots = [counts[:, episode, device].nonzero()[0] for episode in range(100)]
        assert {gap for each in slots for gap in np.diff(each)} == gaps
        assert len({each[0] for each in slots}) >= min(gaps)
    frames = bits[..., 1][counts[..., 1] > 0] / (4e6 / 60)
    assert (len(frames), frames.mean(), frames.std()) == pytest.approx((3600, 1, 0.105), abs=0.005)

"""The NR link in the simulator: goodput, allocation, reports, HARQ and TDD."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from slotwise_runtime.phy.link_adaptation import CQI_EFFICIENCY
from slotwise_runtime.policies.downlink.baselines import BASELINES
from slotwise_runtime.policies.downlink.qos_rules import QosScheduler
from slotwise_runtime.rng import Seed
from slotwise_runtime.sim import nr_link
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs
from slotwise_runtime.traffic.packet_buffers import END_BIT, HEAD_BIT
from slotwise_runtime.traffic.queues import SERVED
from support.downlink import create_trace_device
from support.nr import BULK, CONTROL, VIDEO, create_nr_cell, read_test_values

PROPORTIONAL_FAIR = QosScheduler("pf-backlogged")
IDLE = {"snr_db": 15, "packets_per_s": 0}


def create_simulator(scenario, episode_count=1, **options):
    return DownlinkSimulator(SampledInputs(scenario, Seed(0), episode_count), **options)


def run_slots(simulator, slot_count, scheduler=PROPORTIONAL_FAIR):
    """Return the process of each slot's block, by device, in episode 0."""
    blocks = []
    for _ in range(slot_count):
        simulator.step(scheduler(simulator.queues, 0))
        granted = enumerate(simulator.link.grants[0, :, nr_link.PROCESS])
        blocks.append({k: simulator.link.processes[0, k, index].copy() for k, index in granted if index >= 0})
    return blocks


def compute_mbps(simulator):
    return (
        simulator.totals[SERVED].mean(0)
        * 700
        / simulator.queues.slot
        / simulator.inputs.scenario.slot_ms
        / 1e3
    )


def fail_always(sinr_db, mcs, block_bits):
    return np.ones(len(mcs))


def test_goodput_on_awgn_is_within_ten_percent_of_sionna():
    goodputs = {}
    for row in read_test_values("olla_goodput_awgn"):
        key = (float(row["snr_db"]), {"1": "qam64", "2": "qam256"}[row["table"]])
        if key not in goodputs:
            simulator = create_simulator(
                create_nr_cell(BULK | {"snr_db": key[0]}, mcs_table=key[1], fading="none")
            )
            run_slots(simulator, 600)
            goodputs[key] = compute_mbps(simulator).item()
        assert goodputs[key] == pytest.approx(6.864 * float(row["goodput_bit_per_data_re"]), rel=0.1)


@pytest.mark.parametrize("target", [0.02, 0.2])
def test_the_outer_loop_holds_the_target_on_a_fading_channel(target):
    simulator = create_simulator(create_nr_cell(BULK, bler_target=target, subbands=4))
    run_slots(simulator, 500)
    failures = [
        slot[0][nr_link.FAILURES]
        for number, slot in enumerate(run_slots(simulator, 2500), 500)
        if slot and slot[0][nr_link.FIRST_SLOT] == number
    ]
    assert np.mean(failures) == pytest.approx(target, rel=0.15)


def test_a_device_gets_no_more_subbands_than_its_backlog_needs():
    simulator = create_simulator(create_nr_cell(IDLE, BULK, fading="none"))
    simulator.enqueue_packet(0, 3000)
    (blocks,) = run_slots(simulator, 1, lambda *_: np.float32([[2, 1]]))
    assert 3000 <= blocks[0][nr_link.BLOCK_BITS] < 4500
    assert [blocks[k][nr_link.SUBBAND_MASK] for k in (0, 1)] == [0b11, 2**13 - 1 - 0b11]


def test_each_subband_goes_to_its_highest_priority_and_an_index_grants_one_device():
    simulator = create_simulator(create_nr_cell(BULK, BULK, fading="none", subbands=3))
    (blocks,) = run_slots(simulator, 1, lambda *_: np.float32([[[-1, 5, -np.inf], [-2, 6, -np.inf]]]))
    assert [blocks[k][nr_link.SUBBAND_MASK] for k in (0, 1)] == [0b001, 0b010]
    assert list(run_slots(simulator, 1, lambda *_: np.array([1]))[0]) == [1]


@pytest.mark.parametrize(("period", "delay"), [(5, 2), (1, 0), (7, 20)])
def test_a_decision_sees_only_periodic_stale_reports(period, delay):
    scenario = create_nr_cell(BULK, csi_period_ms=period, csi_delay_ms=delay, fading_correlation=0)
    simulator, sinr, seen = create_simulator(scenario), [], []
    for slot in range(300):
        seen.append(simulator.queues.subband_rate[0, 0].copy())
        sinr.append(simulator.inputs.read_nr_slot(slot).sinr[0, 0])
        run_slots(simulator, 1)
    for slot in range(30, 300):
        measured = max(m for m in range(slot - max(delay, 1) + 1) if (m + 1) % period == 0)
        assert (np.diff(seen[slot][sinr[measured].argsort()]) >= 0).all()
    assert set((np.array(seen, float) * 700 / 528).round(4).flat) <= set(CQI_EFFICIENCY["cqi256"])


def test_a_failed_block_returns_after_the_round_trip_with_combining_and_is_lost_after_five_tries():
    sinrs_db = []

    def record_and_fail(sinr_db, mcs, block_bits):
        sinrs_db.extend(sinr_db)
        return fail_always(sinr_db, mcs, block_bits)

    scenario = create_nr_cell(IDLE, fading="none", harq_rtt_slots=3)
    simulator = create_simulator(scenario, error_model=record_and_fail)
    simulator.enqueue_packet(0, 500)
    assert [slot for slot, blocks in enumerate(run_slots(simulator, 20)) if blocks] == [0, 3, 6, 9, 12]
    assert sinrs_db == pytest.approx(15 + 10 * np.log10([1, 2, 3, 4, 5]))
    assert simulator.buffers.get_departures(0) == [1, 0, 0]


def test_a_packet_waits_for_the_retransmission_of_an_earlier_one():
    error_rates = iter([1, 0, 0])
    simulator = create_simulator(
        create_nr_cell(IDLE, fading="none"), error_model=lambda *_: next(error_rates)
    )
    for _ in range(2):
        simulator.enqueue_packet(0, 500)
        run_slots(simulator, 1)
    run_slots(simulator, 5)
    assert simulator.buffers.delays[0].nonzero()[0].tolist() == [4, 5]


def test_sixteen_processes_limit_a_long_round_trip():
    simulator = create_simulator(create_nr_cell(BULK | {"snr_db": 40}, fading="none", harq_rtt_slots=40))
    assert sum(map(len, run_slots(simulator, 400))) == 160


def test_tdd_sends_in_downlink_and_special_slots_only():
    simulator = create_simulator(create_nr_cell(BULK | {"snr_db": 40}, fading="none", tdd_pattern="dddsu"))
    bits = [blocks[0][nr_link.BLOCK_BITS] if blocks else 0 for blocks in run_slots(simulator, 20)]
    assert np.divide(bits[-5:], bits[-5]) == pytest.approx([1, 1, 1, 84 / 132, 0], rel=0.03)


def test_a_trace_of_cqis_is_reported_as_it_is_and_one_of_rates_gives_that_goodput():
    scenario = create_nr_cell(BULK, fading="none", mcs_table="qam64")
    devices = [create_trace_device([cqi], "cqi", name=str(cqi)) for cqi in range(16)]
    rates = create_simulator(replace(scenario, devices=tuple(devices))).queues.rate[0]
    assert rates * 700 / 52 / 132 == pytest.approx(CQI_EFFICIENCY["cqi"])
    device = replace(create_trace_device([20], "mbps", packets_per_s=0), traffic="full-buffer")
    run_slots(simulator := create_simulator(replace(scenario, devices=(device,))), 1000)
    assert compute_mbps(simulator) == pytest.approx(20 * 0.9, rel=0.05)


def test_copies_share_the_draws_of_their_episode():
    scenario = create_nr_cell(BULK, CONTROL, VIDEO)
    alone, population = create_simulator(scenario, 2), create_simulator(scenario, 2, copies=(3,))
    run_slots(alone, 100, QosScheduler("m-lwdf", [8]))
    run_slots(population, 100, QosScheduler("m-lwdf", [1, 8, 64]))
    assert [np.array_equal(population.counters[:, copy], alone.counters) for copy in range(3)] == [0, 1, 0]


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    snr_db=st.floats(-10, 30),
    buffer=st.integers(1, 200),
    rule=st.sampled_from(list(BASELINES)),
    pattern=st.sampled_from(["D", "DSU"]),
    rtt=st.integers(1, 20),
)
def test_bits_are_conserved_and_no_subband_is_shared(snr_db, buffer, rule, pattern, rtt):
    devices = [keys | {"snr_db": snr_db} for keys in (CONTROL, VIDEO, {"packets_per_s": 5000})]
    scenario = create_nr_cell(
        *devices, traffic={"buffer_packets": buffer}, tdd_pattern=pattern, harq_rtt_slots=rtt
    )
    simulator = create_simulator(scenario)
    for blocks in run_slots(simulator, 150, BASELINES[rule](Seed(0))):
        masks = [block[nr_link.SUBBAND_MASK] for block in blocks.values()]
        assert sum(masks) == np.bitwise_or.reduce([0, *masks])
    served, dropped, arrived = simulator.totals[:, 0] * 700
    cursors = simulator.buffers.cursors[0]
    assert arrived - served - dropped == pytest.approx(cursors[:, END_BIT] - cursors[:, HEAD_BIT], abs=1e-3)
    assert not simulator.buffers.delays[0, 11:].any()
    assert not simulator.buffers.delays[1, 21:].any()

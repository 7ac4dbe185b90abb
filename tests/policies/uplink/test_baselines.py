"""The five uplink rules, against an independent implementation's figures and brute force."""

import subprocess
import sys
import time
from itertools import product

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.baselines import BASELINES
from slotwise_runtime.policies.uplink.rollout import iter_outcomes, simulate
from slotwise_runtime.policies.uplink.tdma import build_slot_table, compute_frame_size
from slotwise_runtime.policies.uplink.tuning import is_tdma_cheap, tune_baseline
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import UplinkDeviceConfig
from support.uplink import AgentGroup, create_scenario

RULES = ("grant-free", "round-robin", "tdma", "belief", "edf")
# Each rule's URLLC score over 4,000 episodes.
REFERENCE = {
    "dense-4": (0.999, 1.000, 1.000, 1.000, 1.000),
    "dense-12": (0.805, 0.880, 1.000, 1.000, 1.000),
    "dense-20": (0.575, 0.781, 0.901, 0.971, 1.000),
    "dense-28": (0.400, 0.462, 0.796, 0.794, 0.999),
    "sparse-12": (0.923, 0.262, 0.657, 0.983, 1.000),
    "sparse-20": (0.825, 0.128, 0.444, 0.901, 0.998),
    "sparse-28": (0.736, 0.113, 0.304, 0.857, 0.994),
    "periodic-8": (0.451, 0.882, 1.000, 1.000, 1.000),
    "periodic-12": (0.280, 0.569, 0.716, 0.730, 0.730),
}


@pytest.mark.parametrize("scenario", REFERENCE)
def test_the_reference_scores(scenario):
    scenario_config = load_scenario(scenario)
    # The reference is that of the slot table for the pooled score alone.
    owners = tuple(build_slot_table(scenario_config.devices, is_pooled=True))
    rules = [PolicySpec(rule, "pooled", None, owners) if rule == "tdma" else rule for rule in RULES]
    results = evaluate(scenario_config, rules, episodes=1500)
    bound = results[-1].figures["urllc_score"]
    for result, expected in zip(results, REFERENCE[scenario], strict=True):
        highest = bound if result.policy in ("tdma", "belief") else expected + 0.006
        assert expected - 0.006 <= result.figures["urllc_score"] <= highest, result.policy
        if result.policy in ("round-robin", "tdma", "edf"):
            assert result.figures["collisions"] == 0


def test_round_robin_goes_by_deadline_plus_offset_with_ties_in_table_order():
    table = (
        UplinkDeviceConfig("a", 10, 8, 1),
        UplinkDeviceConfig("b", 10, 2, 3),
        UplinkDeviceConfig("c", 10, 5, 0),
    )
    assert tune_baseline("round-robin", table) == (1, 2, 0)


def test_no_slot_table_beats_pooled_tdma():
    rows = (("a", 3, 1, 0, 0.5), ("b", 2, 2, 1, 0.9), ("c", 6, 3, 5, 0.4), ("d", 3, 2, 0, 0.7))
    table = tuple(UplinkDeviceConfig(*row) for row in rows)

    def count_delivered(owners):
        return sum(
            device.probability * any(owners[(start + wait) % 6] == i for wait in range(device.deadline_slots))
            for i, device in enumerate(table)
            for start in range(device.offset_slots, device.offset_slots + 6, device.period_slots)
        )

    assert count_delivered(build_slot_table(table, is_pooled=True)) == pytest.approx(
        max(map(count_delivered, product(range(4), repeat=6)))
    )


def test_tdma_refuses_periods_that_take_too_long_to_repeat():
    with pytest.raises(UserError, match="repeat after 988,027 slots"):
        build_slot_table((UplinkDeviceConfig("a", 997, 5), UplinkDeviceConfig("b", 991, 5)))


def test_tdma_equals_an_assignment_solver_on_random_tables():
    rng = np.random.default_rng(0)
    for _ in range(300):
        periods = rng.choice([2, 3, 4, 6, 8, 12, 24], rng.integers(1, 12)).tolist()
        rows = [(p, int(rng.integers(1, p + 1)), int(rng.integers(40)), rng.integers(5) / 4) for p in periods]
        table = create_scenario(*rows).devices
        slots = np.arange(compute_frame_size(table).slot_count)
        packets = [
            (i, slot + d.offset_slots) for i, d in enumerate(table) for slot in slots[:: d.period_slots]
        ]
        values = np.array(
            [
                table[i].probability * ((slots - arrival) % len(slots) < table[i].deadline_slots)
                for i, arrival in packets
            ]
        )
        is_owner = np.array(build_slot_table(table, is_pooled=True)) == np.array(packets)[:, :1]
        assert (values * is_owner).max(1).sum() == values[linear_sum_assignment(values, maximize=True)].sum()


def test_tdma_builds_a_table_near_its_limits_in_seconds():
    table = create_scenario(*[(p, p, 0, (1 + i % 4) / 5) for i, p in enumerate([31, 37, 43] * 30)]).devices
    start_time = time.process_time()
    assert len(build_slot_table(table)) == 49_321
    assert time.process_time() - start_time < 8
    assert not is_tdma_cheap(table)
    assert is_tdma_cheap(load_scenario("dense-28").devices)


def test_tdma_refuses_a_cycle_with_thousands_of_digits():
    table = create_scenario(*[(1_000_000 - i, 1) for i in range(1024)]).devices
    with pytest.raises(UserError, match=r"more than 10\^15 slots"):
        build_slot_table(table)


def test_tuning_reaches_a_distant_deadline_or_warns(caplog):
    # Both packets are in their windows only in slots 5,000 and 5,001, where 0.5 is the best probability.
    table = create_scenario((5000, 2, 0, 1), (5000, 2, 0, 1), (5000, 1, 10, 0)).devices
    assert 0.3 < tune_baseline("grant-free", table)[0] < 0.7
    assert not caplog.text
    tune_baseline("belief", create_scenario((10, 2), (1_000_000, 500_000)).devices)
    assert "no whole window of 1 of the devices, such as 'dev2'" in caplog.text


@pytest.mark.parametrize("rule", RULES)
def test_blocks_single_slots_and_sleeping_agents_agree(rule):
    table = load_scenario("dense-20").devices
    parameters = tune_baseline(rule, table)

    def create_sender(devices):
        sender = BASELINES[rule](Seat(table, devices, Seed(2)), parameters)
        sender.start(77)
        return sender

    outcomes = list(iter_outcomes(create_sender(range(20)), 700))
    counts = simulate(create_sender(range(20)), 700)
    np.testing.assert_array_equal(counts.delivered, sum(outcome.delivered for outcome in outcomes))
    np.testing.assert_array_equal(counts.collided, sum(o.sent & ~o.delivered for o in outcomes))
    if rule != "edf":
        agents = AgentGroup([create_sender([index]) for index in range(20)], 77)
        np.testing.assert_array_equal([agents.step() for _ in outcomes], [o.sent[0] for o in outcomes])


def test_agents_without_a_belief_do_not_import_numba():
    code = """
import sys, numpy as np
from slotwise_runtime.models.manifest import SHIPPED, Model
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.baselines import BASELINES
from slotwise_runtime.policies.uplink.seqdqn import LearnedSender, UplinkLayout
from slotwise_runtime.rng import Seed
model = Model.open(SHIPPED / "seqdqn-sparse-20")
seat = Seat(model.parse_layout(UplinkLayout).table, [0], Seed(0))
for sender in LearnedSender(seat, model), BASELINES["tdma"](seat, [0]), BASELINES["grant-free"](seat, [0.5]):
    sender.hear(np.zeros((100, 1), np.int8))
    sender.decide_packet(5), sender.get_next_transmit_slot(101, 4)
print("numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"

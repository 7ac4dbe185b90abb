"""The shipped `beliefnet`, offline and as agents run it."""

import copy

import numpy as np
import pytest
from msgspec.structs import replace
from onnx import helper

from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.mac.config import Clock
from slotwise_runtime.models.manifest import SHIPPED, Model
from slotwise_runtime.models.network import Network
from slotwise_runtime.phy.collision_channel import ACK, IDLE, NACK, UNKNOWN
from slotwise_runtime.policies import registry
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.beliefnet_network import (
    BATCH_COLUMNS,
    FEATURES,
    FIRST_OUTPUT_ROW,
    NETWORK,
    run_network,
)
from slotwise_runtime.policies.uplink.public_belief import RESYNC_SLOTS
from slotwise_runtime.policies.uplink.rollout import iter_outcomes
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from support.models import copy_with_change, make_nan_above
from support.simulated_network import SimulatedNetwork, create_config


def create_sender(name, policy="beliefnet"):
    scenario = load_scenario(name)
    seat = Seat(scenario.devices, range(len(scenario.devices)), Seed(0))
    return registry.create_policy(policy, scenario).create_sender(seat)


@pytest.mark.parametrize(
    ("name", "pooled", "worst"), [("dense-20", 0.98, 0.94), ("alarm-3", 0.99, 0.98), ("line-4", 0.98, 0.97)]
)
def test_the_shipped_model_serves_every_device(name, pooled, worst):
    (result,) = evaluate(load_scenario(name), ["beliefnet"], episodes=1000)
    assert result.figures["urllc_score"] > pooled
    assert result.figures["worst_device_score"] > worst


@pytest.mark.parametrize(("name", "expected"), [("dense-12", "seqdqn"), ("dense-4", "beliefnet")])
def test_it_is_the_default_where_no_seqdqn_model_fits(name, expected):
    assert registry.resolve_policy(None, load_scenario(name)).name == expected


@pytest.mark.parametrize(("name", "feedback_loss"), [("dense-20", 0), ("factory-14", 0), ("line-4", 0.05)])
def test_lockstep_equals_evaluate(name, feedback_loss):
    scenario, slot_count = replace(load_scenario(name), feedback_loss=feedback_loss), RESYNC_SLOTS + 200
    config = create_config(scenario, "beliefnet", seed=3, clock=Clock.LOCKSTEP, slots=slot_count)
    status = SimulatedNetwork(config).run(slots=slot_count)
    (offline,) = evaluate(scenario, ["beliefnet"], episodes=1, slots=slot_count, seed=3)
    for device in status["devices"]:
        for key in ("delivered", "expired", "collisions"):
            assert device[key] == offline.devices[device["name"]][key]


def test_a_late_joiner_agrees_from_the_next_resynchronization():
    cell, joiner = create_sender("factory-14"), create_sender("factory-14")
    joiner.start(RESYNC_SLOTS - 30)
    holding, agreements = np.ones((1, 14), bool), []
    for outcome in iter_outcomes(cell, RESYNC_SLOTS + 300):
        if cell.slot > joiner.slot:
            joiner.hear(outcome.feedback[None])
            agreements.append((joiner.decide(holding, holding) == cell.decide(holding, holding)).all())
    assert not all(agreements[:29])
    assert all(agreements[29:])


def test_missed_feedback_costs_few_packets():
    (result,) = evaluate(replace(load_scenario("dense:19:5"), feedback_loss=0.05), ["beliefnet"], episodes=30)
    assert result.figures["urllc_score"] > 0.92


def test_a_deep_copy_has_its_own_buffers():
    sender = create_sender("dense-20")
    duplicate = copy.deepcopy(sender)
    original, copied = (
        [outcome.sent for outcome in iter_outcomes(each, 100)] for each in (sender, duplicate)
    )
    assert np.array_equal(original, copied)


def negate_outputs(graph):
    graph.node.append(helper.make_node("Neg", ["outputs"], ["negated"]))
    graph.output[0].name = "negated"


@pytest.mark.parametrize(
    ("modify", "message"),
    [(make_nan_above("features", 0.5), "gives NaN"), (negate_outputs, "computes another network")],
)
def test_a_wrong_graph_is_refused(tmp_path, modify, message):
    with pytest.raises(UserError, match=message):
        create_sender("dense-20", copy_with_change("beliefnet", tmp_path / "model", modify))


def test_the_kernel_equals_onnx_runtime():
    model = Model.open(SHIPPED / "beliefnet")
    activations = np.random.default_rng(1).normal(size=(FIRST_OUTPUT_ROW + 3, BATCH_COLUMNS)).astype("f4")
    expected, weights = Network(model, NETWORK)({"features": activations[: len(FEATURES)]})
    run_network(weights, activations.ravel())
    assert activations[FIRST_OUTPUT_ROW:] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["dense-28", "factory-14"])
def test_the_lookahead_holds_for_any_feedback(name):
    """The feedback is random, so it includes outcomes that the belief rules out."""
    scenario, rng = load_scenario(name), np.random.default_rng(0)
    policy, skipped_count = registry.create_policy("beliefnet", scenario), 0
    for device in range(0, len(scenario.devices), 3):
        sender, wake_slot = policy.create_sender(Seat(scenario.devices, [device], Seed(0))), 0
        for slot in range(RESYNC_SLOTS + 10):
            if slot < wake_slot:
                assert not sender.decide_packet(1)
                skipped_count += 1
            wake_slot = max(wake_slot, sender.get_next_transmit_slot(slot + 1, 20))
            sender.hear(rng.choice([ACK, IDLE, NACK, UNKNOWN], (1, 1)))
    assert skipped_count > 2000


def test_online_learning_refuses_a_beliefnet_model():
    with pytest.raises(UserError, match="is a beliefnet model"):
        registry.resolve_initial_policy("beliefnet", load_scenario("dense-4"))

"""Exported models as the agents and `evaluate` run them."""

import copy
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.models.manifest import SHIPPED, Model
from slotwise_runtime.models.network import Network
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.belief import get_weights_shape
from slotwise_runtime.policies.uplink.inference import SingleEpisodeRunner
from slotwise_runtime.policies.uplink.rollout import iter_outcomes, simulate
from slotwise_runtime.policies.uplink.seqdqn import LearnedSender, TransmitMask, find_table_difference
from slotwise_runtime.policies.uplink.teacher import Teacher
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_trainer.common.run_directory import BEST, RunDirectory
from slotwise_trainer.export import export
from slotwise_trainer.seqdqn.network import create_networks, create_observation_spec, serialize_networks
from slotwise_trainer.seqdqn.onnx_files import from_onnx
from slotwise_trainer.seqdqn.policy import MultiAgentPolicy
from slotwise_trainer.seqdqn.settings import Settings
from slotwise_trainer.train import train
from support.uplink import AgentGroup

TABLE = load_scenario("dense-12").devices
ALL_DEVICES = range(len(TABLE))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train(
        "dense-12",
        directory,
        algorithm="idqn",
        steps=1,
        overrides=["validation_episodes=2", "explore_episodes=2"],
    )
    return directory


@pytest.fixture(scope="module", params=["stateful", "advised", "windowed"])
def random_model(request, run, tmp_path_factory):
    """Random networks and their model. Unlike a good policy, they react to every input."""
    torch.manual_seed(0)
    settings = Settings(
        history_slots=5 * (request.param == "windowed"), state_size=16, trunk_size=16, head_size=16
    )
    teacher = Teacher(TABLE, exponent=1.0, weights=(0.0,) * int(np.prod(get_weights_shape(TABLE))))
    spec = create_observation_spec(TABLE, settings, teacher if request.param == "advised" else None)
    networks = create_networks(spec, settings, len(TABLE))
    for network in networks:
        for name, parameter in network.named_parameters():
            torch.nn.init.normal_(parameter, std=0.3 * ("bias" not in name))
    RunDirectory(run).save(BEST, serialize_networks(networks))
    directory = tmp_path_factory.mktemp("model")
    export(run, directory)
    return networks, Model.open(directory)


def collect_transmissions(sender, slots):
    return np.array([outcome.sent for outcome in iter_outcomes(sender, slots)])


@pytest.mark.parametrize("first", [0, 1_000_003])
def test_sleeping_agents_decide_as_the_all_device_seat(random_model, first):
    _, model = random_model
    stepwise, blockwise = (LearnedSender(Seat(TABLE, ALL_DEVICES, Seed(3)), model) for _ in range(2))
    stepwise.start(first)
    blockwise.start(first)
    expected = collect_transmissions(stepwise, 300)[:, 0]
    agents = AgentGroup([LearnedSender(Seat(TABLE, [index], Seed(3)), model) for index in ALL_DEVICES], first)
    assert expected.sum() > 50
    np.testing.assert_array_equal([agents.step() for _ in range(300)], expected)
    counts = simulate(blockwise, 300)
    np.testing.assert_array_equal((counts.delivered + counts.collided)[0], expected.sum(0))


@pytest.mark.parametrize("periods", [(20,), (7, 11, 100)])
def test_the_gru_state_has_the_same_bits_however_calls_split_the_slots(run, tmp_path, periods):
    settings = Settings(history_slots=0, state_size=64)
    networks = create_networks(
        msgspec.structs.replace(create_observation_spec(TABLE, settings), periods=periods),
        settings,
        len(TABLE),
    )
    torch.nn.init.normal_(networks[0].output.weight)
    RunDirectory(run).save(BEST, serialize_networks(networks))
    export(run, tmp_path / "model")
    model = Model.open(tmp_path / "model")
    spec = msgspec.convert(model.manifest.inputs["views"][0], type(networks[0].spec))
    network = Network(model, model.manifest.inputs["devices"]["dev01"]["file"], lean=True)
    feedback = np.random.default_rng(0).integers(-1, 2, (700, 1))
    states = set()
    for step in (1, 7, 100, 700):
        runner = SingleEpisodeRunner(spec, Seat(TABLE, [0], Seed(0)), {0: network})
        for chunk in feedback.reshape(-1, step, 1):
            runner.hear(chunk)
            runner.decide_packet(0, 3)
        states.add(bytes(runner._next_state))
    assert len(states) == 1


def test_a_deep_copy_of_a_sender_is_independent(random_model):
    sender = LearnedSender(Seat(TABLE, ALL_DEVICES, Seed(3)), random_model[1])
    simulate(sender, 50)
    duplicate = copy.deepcopy(sender)
    np.testing.assert_array_equal(collect_transmissions(duplicate, 50), collect_transmissions(sender, 50))


def test_export_refuses_a_mask_that_changes_decisions(tmp_path, monkeypatch):
    masks = [TransmitMask((), ())] * 2
    monkeypatch.setattr("slotwise_trainer.seqdqn.export.compute_transmit_masks", lambda *_: masks)
    with pytest.raises(UserError, match="differs from torch"):
        export(Path(__file__).parents[2] / "stored/seqdqn-run-1", tmp_path / "model")


@pytest.mark.parametrize("episodes", [1, 3])
def test_another_buffer_changes_no_decision(random_model, episodes):
    _, model = random_model
    rng = np.random.default_rng(0)
    one, other = (LearnedSender(Seat(TABLE, ALL_DEVICES, Seed(0), episodes), model) for _ in range(2))
    decisions = []
    for _ in range(100):
        holding, changed = rng.random((2, episodes, len(TABLE))) < 0.5
        left, changed_left = rng.integers(1, 6, (2, len(TABLE)))
        changed[:, ::2], changed_left[::2] = holding[:, ::2], left[::2]
        decisions.append((one.decide(holding, left) & holding)[:, ::2])
        assert np.array_equal((other.decide(changed, changed_left) & changed)[:, ::2], decisions[-1])
        feedback = rng.integers(-1, 2, (1, episodes))
        one.hear(feedback)
        other.hear(feedback)
    assert 0 < np.mean(decisions) < 0.5


def test_a_model_runs_as_it_was_trained(random_model):
    networks, model = random_model
    seat = Seat(TABLE, ALL_DEVICES, Seed(1), 4)
    assert np.array_equal(
        collect_transmissions(LearnedSender(seat, model), 80),
        collect_transmissions(MultiAgentPolicy(seat, networks), 80),
    )


def test_a_file_restores_its_network(random_model):
    networks, model = random_model
    torch.testing.assert_close(
        from_onnx(model, TABLE[2].name).state_dict(), networks[2].state_dict(), rtol=0, atol=0
    )
    assert from_onnx(model, "unknown") is None


def test_table_difference_names_the_change():
    model = Model.open(SHIPPED / "seqdqn-dense-12")
    moved = (msgspec.structs.replace(TABLE[0], offset_slots=7), *TABLE[1:])
    assert find_table_difference(model, TABLE[::-1]) is None
    assert "offset of 'dev01' is 7 slots" in find_table_difference(model, moved)
    strict = (msgspec.structs.replace(TABLE[0], reliability=0.99), *TABLE[1:])
    assert "reliability of 'dev01' is 0.99" in find_table_difference(model, strict)
    assert "lacks the model's device 'dev01'" in find_table_difference(model, TABLE[1:])


@pytest.mark.parametrize("table", ["dense-12", "dense-20", "dense-28", "sparse-20", "periodic-8"])
def test_shipped_models_are_as_good_as_beliefnet(table):
    learned, beliefnet = evaluate(load_scenario(table), ["seqdqn", "beliefnet"], episodes=400)
    assert learned.figures["urllc_score"] >= beliefnet.figures["urllc_score"]
    # A device has 800 packets or fewer here.
    assert learned.figures["worst_device_score"] >= beliefnet.figures["worst_device_score"] - 0.005


def test_a_long_run_holds_its_score():
    scenario = load_scenario("dense-28")
    (long_run,) = evaluate(scenario, ["seqdqn"], episodes=1, slots=20_000)
    (short_runs,) = evaluate(scenario, ["seqdqn"], episodes=300)
    assert long_run.figures["urllc_score"] == pytest.approx(short_runs.figures["urllc_score"], abs=0.015)


def test_shipped_models_are_small():
    assert sum(file.stat().st_size for file in SHIPPED.glob("seqdqn-*/*")) < 20e6

"""Online training, with one learner for each device and nothing but the feedback between them."""

import shutil

import pytest
import torch

from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.metrics.uplink import compute_pooled_score
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.exploration import create_initial_sender
from slotwise_runtime.policies.uplink.rollout import simulate
from slotwise_runtime.rng import Seed
from slotwise_trainer.common.run_directory import BEST, RunDirectory
from slotwise_trainer.export import export
from slotwise_trainer.seqdqn.network import deserialize_networks
from slotwise_trainer.seqdqn.online.learner import open_learner
from slotwise_trainer.seqdqn.online.run_directory import gather
from slotwise_trainer.seqdqn.onnx_files import from_onnx
from support.uplink import MOVED, TIGHT, create_scenario, train_online


def compute_score(scenario, model):
    seat = Seat(scenario.devices, range(len(scenario.devices)), Seed(0), 100)
    return compute_pooled_score(simulate(create_initial_sender(seat, model), 200))


def train_and_export(scenario, directory, start=None):
    train_online(scenario, lambda _: directory / "run", start, rounds=1)
    export(directory / "run", directory / "model")
    return Model.open(directory / "model")


def open_device_learner(scenario, row, out, start=None):
    return open_learner(scenario, Seat(scenario.devices, [row], Seed(0)), out, start, ())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_and_export(TIGHT, tmp_path_factory.mktemp("online"))


def test_four_devices_train_from_scratch_to_beat_grant_free(model):
    (grant_free,) = evaluate(TIGHT, ["grant-free"])
    assert grant_free.figures["urllc_score"] < 0.6
    assert compute_score(TIGHT, model) > 0.95


def test_a_trained_cell_recovers_after_an_offset_changes(model, tmp_path):
    assert compute_score(MOVED, model) < 0.8
    assert compute_score(MOVED, train_and_export(MOVED, tmp_path, model)) > 0.95


def test_directories_copied_together_hold_every_device(model, tmp_path):
    grown = create_scenario(*[(5, 3, 1, 0.5)] * 5)
    for row in range(5):
        open_device_learner(grown, row, tmp_path / f"host{row}", model)
        shutil.copytree(tmp_path / f"host{row}", tmp_path / "all", dirs_exist_ok=True)
    with pytest.raises(UserError, match="no weights for dev2, dev3, dev4, dev5"):
        export(tmp_path / "host0", tmp_path / "model")
    *known, new = deserialize_networks(gather(tmp_path / "all", grown.devices))
    assert new.is_silent
    for network, device in zip(known, TIGHT.devices, strict=True):
        torch.testing.assert_close(network.state_dict(), from_onnx(model, device.name).state_dict())


def test_a_restarted_device_keeps_what_it_learned(model, tmp_path):
    for row in range(4):
        open_device_learner(TIGHT, row, tmp_path, model)
    open_device_learner(TIGHT, 0, tmp_path)
    assert not deserialize_networks(RunDirectory(tmp_path).load(BEST))[0].is_silent


def test_other_directories_are_left_alone(tmp_path):
    open_device_learner(TIGHT, 0, tmp_path / "run")
    with pytest.raises(UserError, match="another table"):
        open_device_learner(MOVED, 0, tmp_path / "run")
    with pytest.raises(UserError, match="already holds other files"):
        open_device_learner(TIGHT, 0, tmp_path)

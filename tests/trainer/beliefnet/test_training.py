"""`train` and `export` with `beliefnet`, from end to end."""

import numpy as np
import pytest

from slotwise_runtime.errors import UserError
from slotwise_runtime.metrics.uplink_objective import compute_cost
from slotwise_runtime.policies.uplink.beliefnet_network import NETWORK
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import validate_scenario
from slotwise_runtime.scenario.schema import UplinkDeviceConfig, UplinkScenario
from slotwise_trainer.beliefnet.random_tables import MAX_DEVICES, draw_table
from slotwise_trainer.common.training import Training
from slotwise_trainer.export import export
from slotwise_trainer.train import train

SMALL = ["batches_per_step=2", "pairs=6", "batch_devices=20", "validation_batches=6"]


def test_random_tables_are_valid_and_cover_every_traffic_kind():
    tables = [draw_table(Seed(0, "training", index)) for index in range(500)]
    for table in tables:
        validate_scenario(UplinkScenario("table", 1.0, 200, table))
    assert (min(map(len, tables)), max(map(len, tables))) == (2, MAX_DEVICES)
    devices = [device for table in tables for device in table]
    for key in ("events_per_slot", "jitter_slots", "error_rate", "reliability"):
        assert any(getattr(device, key) for device in devices)
    assert any(device.deadline_slots > device.period_slots > 1 for device in devices)


def test_the_cost_values_a_rare_device_and_its_reliability():
    frequent, rare = UplinkDeviceConfig("frequent", 2, 2), UplinkDeviceConfig("rare", 2, 2, 0, 0.01)
    strict = UplinkDeviceConfig("strict", 2, 2, 0, 0.01, reliability=0.999)
    expired, packets = np.array([[0, 10], [20, 0]]), np.array([10_000, 100])
    assert compute_cost((frequent, rare), expired, packets, "pooled").argmin() == 0
    assert compute_cost((frequent, rare), expired, packets).argmin() == 1
    assert (
        compute_cost((frequent, strict), expired, packets)[0]
        > compute_cost((frequent, rare), expired, packets)[0]
    )


def test_a_resumed_run_gives_the_same_model_and_beats_its_start(tmp_path, monkeypatch):
    def export_network(name):
        assert export(tmp_path / name, tmp_path / name / "model")["difference"] < 1e-5
        return (tmp_path / name / "model" / NETWORK).read_bytes()

    whole = train("random-tables", tmp_path / "whole", steps=20, overrides=SMALL)
    save_checkpoint = Training.save_checkpoint_if_due

    def stop_midway(training, state):
        training.stop_requested = training.budget.steps_taken == 9
        save_checkpoint(training, state)

    monkeypatch.setattr(Training, "save_checkpoint_if_due", stop_midway)
    stopped = train("random-tables", tmp_path / "parts", steps=20, overrides=SMALL)
    assert not stopped["finished"]
    assert whole["best"]["cost"] < stopped["best"]["cost"]
    train("random-tables", tmp_path / "parts", resume=True)
    assert export_network("whole") == export_network("parts")


def test_the_pooled_objective_trades_the_worst_device_for_the_score(tmp_path):
    devices, pooled = (
        train(
            "dense-28",
            tmp_path / name,
            algorithm="beliefnet",
            steps=30,
            overrides=[*SMALL, "batch_devices=100", "learning_rate=0.03", f"objective={name}"],
        )["best"]
        for name in ("devices", "pooled")
    )
    assert pooled["urllc_score"] > devices["urllc_score"]
    assert pooled["worst_device_score"] < devices["worst_device_score"]


def test_random_tables_needs_beliefnet(tmp_path):
    with pytest.raises(UserError, match="needs --algorithm beliefnet"):
        train("random-tables", tmp_path / "run", algorithm="seqdqn")

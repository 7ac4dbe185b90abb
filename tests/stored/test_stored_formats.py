"""What a release stored still opens, and gives the same results. Add samples here; never rewrite one.

The samples that end in `-1` were written by release 0.1.0. The keys in `keys-1` protect nothing.
"""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from slotwise_runtime.api import evaluate, load_scenario
from support.commands import find_free_port

SAMPLES = Path(__file__).parent
ALL_DELIVERED = {"delivered": 72.8, "expired": 0}
MOQ_TUNED = {"throughput_mbps": 8.393, "fairness": 0.81176}
MOQ_PAPER = {"throughput_mbps": 6.3378, "fairness": 0.5}
ADVISED = {"delivered": 45.8, "expired": 6.4, "collisions": 4.2}


def assert_metrics(scenario, model, expected):
    scenario = load_scenario(SAMPLES / scenario)
    if scenario.link == "downlink":
        scenario = replace(scenario, initial_buffer="full")
    (result,) = evaluate(scenario, [model], episodes=5)
    assert {key: result.figures[key] for key in expected} == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize(
    ("scenario", "sample", "expected"),
    [
        ("cell.toml", "moq", MOQ_TUNED),
        ("cell.toml", "moq-paper", MOQ_PAPER),
        ("table.csv", "seqdqn", ALL_DELIVERED),
        ("table.csv", "seqdqn-paper", ALL_DELIVERED),
        ("crowded.csv", "advised", ADVISED),
        ("table.csv", "idqn", ALL_DELIVERED),
        ("table.csv", "qmix", ALL_DELIVERED),
        ("table.csv", "online", ALL_DELIVERED),
    ],
)
def test_models_and_exported_runs_keep_their_metrics(scenario, sample, expected, tmp_path):
    from slotwise_trainer.export import export

    export(SAMPLES / f"{sample}-run-1", tmp_path / "model")
    for model in (tmp_path / "model", *SAMPLES.glob(f"{sample}-model-1")):
        assert_metrics(scenario, model, expected)


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("downlink-1.rec", {"slots": 100, "throughput_mbps": 9.037, "on_time_ratio": 0.33}),
        ("downlink-commands-1.rec", {"slots": 700, "throughput_mbps": 6.942, "preference": 0.2}),
        ("edgeric-1.rec", {"slots": 316, "policy": "moq", "drop_ratio": None}),
        ("uplink-1.rec", {"slots": 200, "delivered": 72, "on_time_ratio": 0.825}),
        ("uplink-advised-1.rec", {"slots": 300, "delivered": 54, "expired": 29}),
    ],
)
def test_recordings_replay(file, expected, terminal):
    result = terminal.run_json(f"replay {SAMPLES / file}")
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert result["recording"] == "whole"
    assert result["decisions"] > 0
    assert result["different_decisions"] == 0


@pytest.mark.parametrize(("scenario", "sample"), [("cell.toml", "moq"), ("crowded.csv", "seqdqn")])
def test_interrupted_runs_resume(scenario, sample, terminal):
    for file in (scenario, "trace.csv"):
        shutil.copy(SAMPLES / file, terminal.directory)
    run = shutil.copytree(SAMPLES / f"{sample}-interrupted-run-1", terminal.directory / "run")
    stored = json.loads((run / "run.json").read_text())
    # A smaller budget keeps the test short; the checkpoint is unchanged.
    steps = stored["steps_taken"] * 2
    (run / "run.json").write_text(json.dumps(stored | {"steps": steps}))
    record = terminal.run_json(f"train {scenario} --out run --resume")
    assert record["finished"]
    assert record["steps_taken"] >= steps
    assert record["seconds"] >= stored["seconds"]


def test_a_finished_sweep_opens_without_running_a_job(terminal):
    shutil.copy(SAMPLES / "table.csv", terminal.directory)
    sweep = shutil.copytree(SAMPLES / "sweep-1", terminal.directory / "sweep")
    results = {file: file.read_bytes() for file in sweep.glob("jobs/*/result.json")}
    settings = "--set state_size=8 --set trunk_size=8 --set head_size=8"
    outcome = terminal.run_json(f"sweep table.csv --out sweep --seeds 2 --steps 20 --episodes 5 {settings}")
    assert [row["urllc_score"] for row in outcome["results"]] == [1] * 7
    assert {file: file.read_bytes() for file in sweep.glob("jobs/*/result.json")} == results


def test_keys_open_a_tcp_endpoint(terminal):
    for key in shutil.copytree(SAMPLES / "keys-1", terminal.directory / "keys").iterdir():
        key.chmod(0o600)
    table = SAMPLES / "table.csv"
    devices, control = (f"tcp://127.0.0.1:{find_free_port()}" for _ in range(2))
    endpoints = f"--listen {devices} --control {control} --key keys/station.key"
    terminal.start(f"bs {table} --policy tdma --grace-s 0 {endpoints}")
    terminal.start(f"device {table} --name pump --connect {devices} --key keys/device-pump.key")
    terminal.wait_for_status(lambda status: status["delivered"])
    assert terminal.run_json(f"stop --connect {control} --key keys/operator.key")["delivered"] > 0


@pytest.mark.parametrize(
    ("scenario", "policy", "expected"),
    [
        ("cell-3", "random", {"throughput_mbps": 11.9805, "drop_ratio": 0.13173325622236184}),
        ("cell-3", "expb", {"throughput_mbps": 13.202, "drop_ratio": 0.039489632569444155}),
        ("dense-20", "grant-free", {"delivered": 211, "expired": 464 / 3}),
    ],
)
def test_a_seed_keeps_the_draws_of_the_release(scenario, policy, expected):
    (result,) = evaluate(scenario, [policy], episodes=3, slots=600, seed=5)
    assert {key: result.figures[key] for key in expected} == pytest.approx(expected, rel=1e-9)


def test_fingerprints_are_those_of_the_release():
    assert load_scenario("dense-12").compute_fingerprint()["device table"].startswith("d5d8c656")
    manifest = json.loads((SAMPLES / "moq-paper-model-1/manifest.json").read_text())
    assert load_scenario(SAMPLES / "cell.toml").compute_fingerprint() == manifest["inputs"]["cell"]

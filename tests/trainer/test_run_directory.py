"""Replacement, locking, integrity and resumption of run and model directories."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from slotwise_runtime.errors import UserError
from slotwise_runtime.extras import load_trainer
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.storage import lock_directory
from slotwise_trainer.common.run_directory import BEST, RunDirectory
from slotwise_trainer.export import export
from slotwise_trainer.seqdqn.online.learner import build_online_settings
from slotwise_trainer.seqdqn.online.run_directory import OnlineRunDirectory
from slotwise_trainer.train import train

STORED = Path(__file__).parents[1] / "stored"
TINY_NETWORK = ["state_size=8", "trunk_size=8", "head_size=8"]

REPLACE_RUN = {
    "train": lambda out: train("cell-3", out, steps=1, overwrite=True),
    "check": lambda out: load_trainer().check_online_run(out, [], fresh=True, overwrite=True),
    "clear": lambda out: load_trainer().clear_online_run(out, overwrite=True),
}


def read_tree(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


@pytest.fixture
def copy_sample(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / name)


@pytest.fixture
def table(tmp_path):
    (tmp_path / "table.csv").write_text("name,period_ms\nvalve,4\npump,4\n")
    return tmp_path / "table.csv"


def train_table(table, name, algorithm="idqn"):
    train(str(table), table.with_name(name), algorithm=algorithm, steps=2, overrides=TINY_NETWORK)
    return table.with_name(name)


@pytest.mark.parametrize("command", REPLACE_RUN)
@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("run.json", "not a training run"),
        ("notes.txt", "such as notes.txt"),
        ("tensorboard/notes.txt", "such as tensorboard/notes.txt"),
        ("devices/01-valve-backup.pt", "such as devices/01-valve-backup.pt"),
    ],
)
def test_foreign_file_blocks_the_replacement_of_a_run(copy_sample, command, file, cause):
    run = copy_sample("online-run-1")
    (run / file).parent.mkdir(exist_ok=True)
    (run / file).write_text('{"format": 1}')
    expected = read_tree(run)
    with pytest.raises(UserError, match=cause):
        REPLACE_RUN[command](run)
    assert read_tree(run) == expected


@pytest.mark.parametrize("file", ["manifest.json", "mine.onnx"])
def test_foreign_file_blocks_the_replacement_of_a_model(copy_sample, file):
    model = copy_sample("moq-model-1")
    (model / file).write_text('{"format": 1}')
    expected = read_tree(model)
    with pytest.raises(UserError, match="already holds other files"):
        export(STORED / "moq-run-1", model, overwrite=True)
    assert read_tree(model) == expected


def test_overwrite_removes_the_networks_of_the_earlier_model(copy_sample):
    model = copy_sample("seqdqn-model-1")
    export(STORED / "moq-run-1", model, overwrite=True)
    assert {file.name for file in model.iterdir()} == {"manifest.json", "scheduler.onnx"}


@pytest.mark.parametrize("sample", ["online-run-1", "moq-interrupted-run-1"])
def test_only_clear_online_run_deletes(copy_sample, sample):
    run = copy_sample(sample)
    (run / ".best.pt.partial").touch()
    expected = read_tree(run)
    assert load_trainer().check_online_run(run, ["rounds=2", "cycles=3"], fresh=True, overwrite=True) == (
        2,
        3,
    )
    with pytest.raises(UserError, match="already exists"):
        load_trainer().clear_online_run(run, overwrite=False)
    assert read_tree(run) == expected
    load_trainer().clear_online_run(run, overwrite=True)
    assert list(run.iterdir()) == []


@pytest.mark.parametrize("command", REPLACE_RUN)
def test_resumed_run_is_locked(copy_sample, command, monkeypatch):
    run = copy_sample("moq-interrupted-run-1")
    monkeypatch.chdir(run)
    with pytest.raises(UserError, match="another slotwise process"):
        train("cell.toml", run, resume=True, show=lambda *_: REPLACE_RUN[command](run))


def test_locked_run_is_not_resumed(copy_sample):
    run = copy_sample("moq-interrupted-run-1")
    with lock_directory(run), pytest.raises(UserError, match="another slotwise process"):
        train("cell.toml", run, resume=True)


def test_online_run_is_marked_and_locked_by_its_devices(table):
    out, scenario = table.with_name("run"), load_scenario(table)
    devices = [OnlineRunDirectory(out, scenario, index, build_online_settings([]), 0, []) for index in (0, 1)]
    record = json.loads((out / "run.json").read_text())
    assert record["online"]
    assert record["steps"] is None
    with pytest.raises(UserError, match="another slotwise process"):
        REPLACE_RUN["train"](out)
    with pytest.raises(UserError, match="trained online"):
        train(str(table), out, resume=True)
    devices.clear()
    REPLACE_RUN["clear"](out)


def test_zeroed_bytes_in_the_best_model_are_detected(copy_sample, tmp_path):
    run = copy_sample("seqdqn-paper-run-1")
    content = (run / BEST).read_bytes()
    for offset in range(0, len(content) - 2048, len(content) // 20):
        (run / BEST).write_bytes(content[:offset] + bytes(2048) + content[offset + 2048 :])
        with pytest.raises(UserError, match=r"best\.pt is damaged"):
            export(run, tmp_path / "model")


@pytest.mark.parametrize(
    ("sample", "source"),
    [("moq-run-1", "seqdqn-run-1"), ("seqdqn-run-1", "moq-run-1"), ("advised-run-1", "seqdqn-run-1")],
)
def test_released_model_file_of_another_run_is_refused(copy_sample, tmp_path, sample, source):
    run = copy_sample(sample)
    shutil.copy(STORED / source / BEST, run)
    with pytest.raises(UserError, match=r"best\.pt is not a \w+ model for this run"):
        export(run, tmp_path / "model")


def test_model_file_of_another_algorithm_with_the_same_layout_is_refused(table):
    run = train_table(table, "idqn")
    shutil.copy(train_table(table, "qmix", "qmix") / BEST, run)
    with pytest.raises(UserError, match="its algorithm is qmix, not idqn"):
        export(run, table.with_name("model"))


def test_resume_refuses_an_edited_scenario_and_accepts_a_deleted_one(table):
    run = train_table(table, "run")
    assert train(str(table), run, resume=True)["finished"]
    table.write_text("name,period_ms,deadline_ms\nvalve,4,4\npump,4,2\n")
    with pytest.raises(UserError, match=r"devices\['pump'\].deadline_slots was 4 and is now 2"):
        train(str(table), run, resume=True)
    table.unlink()
    assert train(str(table), run, resume=True)["finished"]


def test_initial_buffer_is_compared_only_if_the_run_stored_it(tmp_path):
    released_run = RunDirectory(STORED / "moq-run-1")
    assert (
        released_run.describe_scenario_change(replace(released_run.read_scenario(), initial_buffer="empty"))
        is None
    )
    train("cell-3", tmp_path, steps=1)
    change = RunDirectory(tmp_path).describe_scenario_change(
        replace(load_scenario("cell-3"), initial_buffer="empty")
    )
    assert change == "initial_buffer was 'full' and is now 'empty'"


def test_loading_the_trainer_imports_neither_matplotlib_nor_ray():
    code = "import sys, slotwise_trainer.plugin; print(*{'matplotlib', 'ray'} & sys.modules.keys(), end='')"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == ""


def test_online_runs_of_two_hosts_merge_by_copying(tmp_path):
    scenario, settings = load_scenario(STORED / "table.csv"), build_online_settings([])
    released_run = shutil.copytree(STORED / "online-run-1", tmp_path / "released")
    for index in (0, 1):
        network = OnlineRunDirectory(released_run, scenario, index, settings, 0, []).load()
        host = tmp_path / f"host{index}"
        OnlineRunDirectory(host, scenario, index, settings, 0, []).save(network, 5)
        assert OnlineRunDirectory(host, scenario, index, settings, 0, []).load() is not None
        shutil.copytree(host, tmp_path / "merged", dirs_exist_ok=True)
    with pytest.raises(UserError, match="no weights for pump"):
        export(tmp_path / "host0", tmp_path / "model")
    assert export(tmp_path / "merged", tmp_path / "model")["files"] == 2

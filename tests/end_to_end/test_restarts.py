"""A base station that crashes and is started again with the same command."""

import os
import shutil
import signal

import pytest

from slotwise_runtime.api import read_recording
from slotwise_runtime.models.manifest import SHIPPED


def kill_station(process):
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.mark.parametrize("command", ["run cell-3 --policy expb", "bs cell-3 --policy expb"])
def test_the_operators_settings_survive_a_crash_and_not_a_stop(terminal, command):
    station = terminal.start(command)
    assert terminal.wait_for_status(bool)["restored"] is None
    for line in ("swap moq", "preference 0.25", "preference --fairness 0.9"):
        terminal.run_json(line)
    for _ in range(2):
        kill_station(station)
        station = terminal.start(command)
        status = terminal.wait_for_status(bool)
        assert (status["policy"], status["fairness_target"]) == ("moq", 0.9)
        assert status["restored"] == "the policy moq, the preference 0.25, the fairness target 0.9"
    terminal.run_json("stop")
    station.wait()
    assert "restored from before the restart" in station.log.read_text()
    terminal.start(command)
    status = terminal.wait_for_status(bool)
    assert (status["policy"], status["preference"], status["fairness_target"]) == ("expb", 0.5, None)


def test_the_end_of_a_run_and_another_command_forget_the_settings(terminal):
    cell = terminal.start("run cell-3")
    terminal.wait_for_status()
    terminal.run_json("preference 0.1")
    cell.send_signal(signal.SIGINT)
    cell.wait()
    cell = terminal.start("run cell-3")
    assert terminal.wait_for_status()["preference"] == 0.5
    terminal.run_json("preference 0.1")
    kill_station(cell)
    terminal.start("run cell-3 --preference 0.7")
    assert terminal.wait_for_status()["preference"] == 0.7


def test_a_restored_model_that_is_gone_is_named(terminal):
    model = shutil.copytree(SHIPPED / "moq", terminal.directory / "model")
    station = terminal.start("bs cell-3 --policy expb")
    terminal.wait_for_status(bool)
    terminal.run_json("swap model")
    kill_station(station)
    shutil.rmtree(model)
    terminal.start("bs cell-3 --policy expb")
    status = terminal.wait_for_status(bool)
    assert status["policy"] == "expb"
    assert "model, which no longer loads" in status["restored"]


@pytest.mark.parametrize(
    ("arguments", "column"), [("cell-3 --overwrite", "served"), ("dense-4 --policy tdma", "delivered")]
)
def test_a_recording_continues_in_a_numbered_file(terminal, arguments, column):
    command = f"run {arguments} --record cell.rec --json"
    cell = terminal.start(command)
    terminal.wait_for_slots(400)
    kill_station(cell)
    crashed = terminal.run_json("replay cell.rec")
    assert crashed["recording"] == "cut short"
    assert "cell.rec is cut short" in crashed["warnings"][-1]

    cell = terminal.start(command)
    terminal.wait_for_slots(200)
    second = terminal.run_json("stop")
    cell.wait()
    series = terminal.run_json("replay cell.rec")
    assert series["files"] == ["cell.rec", "cell.rec.1"]
    assert series["slots"] == crashed["slots"] + second["slots"]
    assert series["different_decisions"] == 0
    assert series["recent"] == second["recent"]
    table = read_recording(terminal.directory / "cell.rec")
    assert table.slot.unique().tolist() == list(range(series["slots"]))
    if column == "delivered":
        assert table.delivered.sum() == series["delivered"] == crashed["delivered"] + second["delivered"]
    else:
        megabits = sum(part["throughput_mbps"] * part["slots"] for part in (crashed, second))
        assert series["throughput_mbps"] * series["slots"] == pytest.approx(megabits)
    assert terminal.run_json("replay cell.rec.1")["recording"] == "whole"

    assert "already exists" in terminal.run_expecting_error("run cell-3 --record cell.rec")
    terminal.run_json("run cell-3 --record cell.rec --overwrite --slots 5")
    assert [file.name for file in terminal.directory.glob("cell.rec*")] == ["cell.rec"]


def test_a_recording_rotates_by_size_and_a_missing_file_shows(terminal):
    (terminal.directory / "cell.rec.1").write_text("the user's own file")
    live = terminal.run_json("run cell-3 --slots 1500 --record cell.rec --rotate-mb 0.03")
    replayed = terminal.run_json("replay cell.rec")
    assert len(replayed["files"]) >= 3
    assert (terminal.directory / "cell.rec.1").read_text() == "the user's own file"
    for key in ("slots", "throughput_mbps", "devices", "warnings"):
        assert replayed[key] == live[key]
    assert (replayed["recording"], replayed["different_decisions"]) == ("whole", 0)
    assert "continues an earlier file" in terminal.run_expecting_error("replay cell.rec.2")
    (terminal.directory / "cell.rec.2").unlink()
    partial = terminal.run_json("replay cell.rec")
    assert (partial["recording"], partial["files"]) == ("cut short", ["cell.rec"])


def test_a_series_keeps_a_crash_and_a_removed_device(terminal):
    table, command = (
        terminal.directory / "t.csv",
        "bs t.csv --policy tdma --grace-s 0 --record c.rec --overwrite",
    )
    table.write_text("name,period_ms\na,10\ndead,10\n")
    device = terminal.start("device t.csv --name a")
    for stop_signal in (signal.SIGKILL, signal.SIGTERM):
        station = terminal.start(command)
        terminal.wait_for_slots(1500)
        os.killpg(station.pid, stop_signal)
        station.wait()
    kill_station(device)
    expired = terminal.run_json("replay c.rec")["expired"]
    table.write_text("name,period_ms\na,10\n")
    terminal.start("device t.csv --name a")
    station = terminal.start(command)
    terminal.wait_for_status()
    expired += terminal.run_json("stop")["expired"]
    station.wait()
    replayed = terminal.run_json("replay c.rec")
    assert (replayed["files"], replayed["expired"]) == (["c.rec", "c.rec.1", "c.rec.2"], expired)
    assert expired > 150
    assert "is a recording" in terminal.run_expecting_error("replay c.rec --csv c.rec.1 --overwrite")

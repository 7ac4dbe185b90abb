"""Recordings: their table, their damage, and a replay that can fail."""

import os
import shutil

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from slotwise_runtime.api import UserError, load_scenario, read_recording
from slotwise_runtime.mac.events import GrantDecided, UplinkSlotEnded
from slotwise_runtime.models.manifest import SHIPPED
from slotwise_runtime.recording import file_format
from slotwise_runtime.recording.replay import replay
from support.nr import BULK, CONTROL, VIDEO, create_cell, create_nr_cell
from support.simulated_network import SimulatedNetwork, create_config


def record(config, slots, modify=lambda event: event):
    parts = [file_format.encode_header(file_format.create_header(config))]
    status = SimulatedNetwork(
        config, on_event=lambda event: parts.append(file_format.encode_record(modify(event)))
    ).run(slots=slots)
    parts.append(file_format.encode_record(file_format.EndOfFile("stop")))
    return b"".join(parts), status


DOWNLINK, DOWNLINK_STATUS = record(create_config("cell-3", "expb"), 60)
UPLINK, UPLINK_STATUS = record(create_config("dense-4", "grant-free"), 200)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("recordings") / "cell.rec"


def test_the_table_adds_up_to_the_metrics(file):
    file.write_bytes(DOWNLINK)
    table = read_recording(file)
    assert len(table) == 3 * 60
    assert table.groupby("slot").granted.sum().eq(1).all()
    bits = table.served.sum() * load_scenario("cell-3").packet_bits
    assert bits / 60e3 == pytest.approx(DOWNLINK_STATUS["throughput_mbps"])
    own = table[table.device == table.device[0]]
    assert (own.backlog - own.served + own.arrived - own.dropped).tolist()[:-1] == own.backlog.tolist()[1:]

    file.write_bytes(UPLINK)
    table = read_recording(file)
    assert (table.delivered.sum(), table.expired.sum()) == (
        UPLINK_STATUS["delivered"],
        UPLINK_STATUS["expired"],
    )
    assert (table.groupby("slot").sent.sum() > 1).sum() == UPLINK_STATUS["collisions"] > 0


@pytest.mark.parametrize("create", [create_cell, create_nr_cell])
def test_a_cell_with_qos_replays_to_its_status(file, create):
    scenario = create(CONTROL, VIDEO | {"video_mbps": 8}, BULK, bandwidth_mhz=5)
    content, status = record(create_config(scenario, "pf-backlogged"), 300)
    file.write_bytes(content)
    replayed, table = replay(file), read_recording(file)
    assert (replayed["decisions"], replayed["different_decisions"]) == (301, 0)
    assert replayed["devices"] == status["devices"]
    assert replayed["late_ratio"] == status["late_ratio"] > 0
    assert table.served.sum() * 700 / 300e3 == pytest.approx(status["throughput_mbps"])
    assert table.groupby("slot").granted.sum().max() == (3 if create is create_nr_cell else 1)


def test_a_recording_needs_no_model_directory(file, tmp_path):
    directory = shutil.copytree(SHIPPED / "moq", tmp_path / "model")
    file.write_bytes(record(create_config("cell-3", str(directory)), 50)[0])
    shutil.rmtree(directory)
    assert (replay(file)["decisions"], replay(file)["different_decisions"]) == (51, 0)


def test_replay_finds_a_decision_that_is_not_the_policys(file, terminal):
    def modify(event):
        if isinstance(event, GrantDecided) and event.slot == 20:
            return replace(event, chosen=(event.chosen + 1) % 3)
        return replace(event, sent=[]) if isinstance(event, UplinkSlotEnded) else event

    file.write_bytes(record(create_config("cell-3", "expb"), 60, modify)[0])
    done = terminal.run(f"replay {file}")
    assert done.returncode == 1
    assert "1 differ, first in slot 20" in done.stdout
    file.write_bytes(record(create_config("dense-4", "tdma"), 60, modify)[0])
    assert replay(file)["different_decisions"] > 0


def test_the_csv_keeps_names_as_text_and_replaces_no_file(terminal):
    cell = load_scenario("dense-4")
    cell = replace(cell, devices=(replace(cell.devices[0], name="=1+1"),))
    (terminal.directory / "x").write_bytes(record(create_config(cell, "tdma"), 30)[0])
    terminal.run_json("replay x --csv x.csv")
    assert pd.read_csv(terminal.directory / "x.csv").device.tolist() == ["'=1+1"] * 30
    assert "already exists" in terminal.run_expecting_error("replay x --csv x.csv")
    assert "already exists" in terminal.run_expecting_error("replay x --csv x --overwrite")
    assert "not a recording" in terminal.run_expecting_error("replay x.csv")


def test_the_csv_goes_through_a_link_or_a_pipe_and_a_private_file_stays_private(terminal):
    private, link, pipe = (terminal.directory / name for name in ("private.csv", "link.csv", "pipe"))
    (terminal.directory / "x").write_bytes(record(create_config("cell-3", "expb"), 5)[0])
    private.touch(0o600)
    link.symlink_to(private)
    terminal.run_json("replay x --csv link.csv --overwrite")
    assert link.is_symlink()
    assert private.stat().st_mode & 0o777 == 0o600
    assert len(pd.read_csv(private)) == 15

    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        terminal.run_json("replay x --csv pipe --overwrite")
        assert pipe.is_fifo()
        assert reader.read() == private.read_bytes()


@settings(max_examples=40)
@given(st.integers(1, len(DOWNLINK) // 2))
def test_a_recording_opens_up_to_its_cut(file, missing):
    file.write_bytes(DOWNLINK[:-missing])
    result = replay(file)
    started = DOWNLINK[:-missing].count(b"served")
    assert result["slots"] in (started - 1, started)
    assert result["different_decisions"] == 0
    assert result["recording"] == "cut short"


@given(st.sampled_from([DOWNLINK, UPLINK]), st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_no_damage_gives_a_wrong_decision_or_a_crash(file, content, where, flipped):
    damaged = bytearray(content)
    damaged[int(where * len(content))] ^= flipped
    file.write_bytes(damaged)
    try:
        result = replay(file)
    except UserError:
        assert where * len(content) < 1500
    else:
        assert result["different_decisions"] == 0
        assert result["recording"] != "whole"


def test_replay_shows_the_runs_warnings_and_fairness_target(file):
    config = create_config("cell-3", "moq", grace_s=0.1)
    parts = [file_format.encode_header(file_format.create_header(config))]
    network = SimulatedNetwork(
        config, on_event=lambda event: parts.append(file_format.encode_record(event)), join=False
    )
    network.start_device("ue1")
    network.start_device("ue2")
    network.run(slots=100)
    network.request("Fairness", 0.9)
    network.stalled_until = network.now + 0.3
    network.run(slots=600)
    file.write_bytes(b"".join(parts) + file_format.encode_record(file_format.EndOfFile("stop")))
    live, replayed = network.get_status(final=True), replay(file)
    assert "slots were late" in live["warnings"][0]
    assert "'ue3'" in live["warnings"][1]
    for key in (
        "warnings",
        "devices",
        "late_slots",
        "preference",
        "fairness_target",
        "fairness_target_state",
    ):
        assert replayed[key] == live[key]


def test_a_beliefnet_recording_replays(file):
    file.write_bytes(record(create_config("factory-14", "beliefnet"), 300)[0])
    summary = replay(file)
    assert summary["decisions"] > 100
    assert summary["different_decisions"] == 0

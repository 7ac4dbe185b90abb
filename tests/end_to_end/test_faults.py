"""The main faults again, with real processes and signals."""

import json
import os
import resource
import signal
import urllib.request

import psutil
import zmq
from prometheus_client.parser import text_string_to_metric_families

from slotwise_runtime.transport.endpoints import get_local_endpoint
from support.commands import find_free_port, get_connected_names, is_alive, wait_until
from support.models import create_failing_seqdqn

DEVICES = {"dev01", "dev02", "dev03", "dev04"}


def test_a_frozen_agent_comes_back_and_a_dead_one_is_restarted(terminal):
    cell = terminal.start("run dense-4 --policy tdma --log-format json")
    first = terminal.wait_for_status()["devices"][0]["pid"]
    os.kill(first, signal.SIGSTOP)
    terminal.wait_for_status(lambda status: get_connected_names(status) == DEVICES - {"dev01"})
    assert terminal.wait_for_slots(300)["devices"][1]["recent"]["delivered"] > 0
    os.kill(first, signal.SIGCONT)
    assert (
        terminal.wait_for_status(lambda status: get_connected_names(status) == DEVICES)["devices"][0]["pid"]
        == first
    )
    os.kill(first, signal.SIGKILL)
    back = terminal.wait_for_status(
        lambda s: get_connected_names(s) == DEVICES and s["devices"][0]["pid"] != first
    )["devices"][0]
    terminal.wait_for_status(lambda status: status["devices"][0]["delivered"] > back["delivered"])
    logged = {
        (entry["event"], entry.get("device")) for entry in map(json.loads, cell.log.read_text().splitlines())
    }
    assert {("silent", "dev01"), ("back", "dev01"), ("restart", "dev01")} <= logged


def test_a_killed_launcher_leaves_nothing_in_the_way(terminal):
    cell = terminal.start(f"run cell-3 --prometheus {find_free_port()}")
    os.kill(terminal.wait_for_status()["devices"][0]["pid"], signal.SIGSTOP)
    children = [child.pid for child in psutil.Process(cell.pid).children(recursive=True)]
    cell.kill()
    assert len(children) == 5
    wait_until(lambda: not any(map(is_alive, children)))
    assert "no cell" in terminal.run_expecting_error("status")
    assert terminal.run_json("run cell-3 --slots 10")["slots"] == 10


def test_a_killed_base_station_ends_its_launcher(terminal):
    cell = terminal.start("run cell-3")
    status = terminal.wait_for_status()
    os.kill(status["pid"], signal.SIGKILL)
    assert cell.wait(60) != 0
    assert "the base station was killed by SIGKILL" in cell.log.read_text()
    assert not any(is_alive(device["pid"]) for device in status["devices"])


def test_devices_rejoin_a_restarted_station_and_impostors_are_refused(terminal):
    station = terminal.start("bs cell:3 --grace-s 0")
    device = terminal.start("device cell:3 --name ue1")
    terminal.wait_for_status()
    assert "a live device is already named 'ue1'" in terminal.run_expecting_error("device cell:3 --name ue1")
    assert "the seed is 0" in terminal.run_expecting_error("device cell:3 --name ue2 --seed 1")
    assert "the policy differs" in terminal.run_expecting_error("device cell:3 --name ue2 --policy expb")
    assert "its link is downlink" in terminal.run_expecting_error("device dense-4 --name dev01")
    for number in (signal.SIGKILL, signal.SIGTERM):
        station.send_signal(number)
        station.wait()
        station = terminal.start("bs cell:3 --grace-s 0")
        status = terminal.wait_for_status(lambda status: status["throughput_mbps"])
        assert (status["pid"], status["devices"][0]["pid"]) == (station.pid, device.pid)
    device.terminate()
    terminal.wait_for_status(lambda status: [each["name"] for each in status["devices"]] == ["ue2", "ue3"])


def test_a_device_that_reads_its_goodbye_late_still_ends(terminal):
    station = terminal.start("bs cell:3 --grace-s 0 --policy expb")
    device = terminal.start("device cell:3 --name ue1")
    terminal.wait_for_status()
    device.send_signal(signal.SIGSTOP)
    terminal.wait_for_status(lambda status: not get_connected_names(status))
    terminal.run_json("stop")
    station.wait()
    device.send_signal(signal.SIGCONT)
    assert device.wait(30) == 0


def test_an_endpoint_is_never_taken_from_a_live_process_or_a_file(terminal):
    path = f"{os.environ['SLOTWISE_RUNTIME_DIR']}/shared"
    terminal.start(f"bs cell-3 --listen ipc://{path}")
    terminal.wait_for_status(bool)
    assert "already listens" in terminal.run_expecting_error(f"bs cell-3 --cell second --listen ipc://{path}")
    (terminal.directory / "notes").write_text("mine")
    assert "not a socket" in terminal.run_expecting_error("bs cell-3 --cell second --listen ipc://notes")
    assert "already exists" in terminal.run_expecting_error(
        "bs cell-3 --cell second --record notes --overwrite"
    )
    assert (terminal.directory / "notes").read_text() == "mine"


def test_a_flood_is_dropped_and_counted(terminal):
    cell = terminal.start("run cell-3 --policy max-weight --clock lockstep")
    terminal.wait_for_status()
    with zmq.Context() as context:
        for role in ("devices", "control"):
            with context.socket(zmq.DEALER) as flood:
                flood.connect(get_local_endpoint("default", role))
                for number in range(3000 if role == "devices" else 30):
                    flood.send_multipart([b"\xc1" * (number % 100)] * (1 + number % 3))
                terminal.wait_for_status(
                    lambda status: status["dropped_messages"].get("malformed", 0) >= 6000
                )
                flood.linger = 0
                flood.send(bytes(5 * 2**20))
    status = terminal.wait_for_slots(500)
    assert len(get_connected_names(status)) == 3
    assert status["throughput_mbps"] > 12
    assert len(cell.log.read_text().splitlines()) < 5


def test_an_uplink_swap_is_checked_first_and_a_failing_model_falls_back(terminal):
    terminal.start("run dense-12 --policy grant-free")
    terminal.wait_for_status()
    failing = create_failing_seqdqn(terminal.directory / "failing")
    (terminal.directory / "empty").mkdir()
    for policy, cause in (
        ("empty", "not a model directory"),
        ("moq", "for the downlink"),
        ("edf", "every buffer"),
    ):
        assert cause in terminal.run_expecting_error(f"swap {policy}")
    assert terminal.wait_for_status()["policy"] == "grant-free"
    terminal.run_json("swap seqdqn")
    assert terminal.wait_for_status()["policy"] == "seqdqn"
    terminal.run(f"swap {failing}")
    assert "gives NaN" in terminal.wait_for_status(lambda status: status["policy"] == "tdma")["warnings"][0]


def test_a_full_disk_stops_the_recording_and_not_the_cell(terminal):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    cell = terminal.start(
        "run cell-3 --policy expb --clock lockstep --slots 900 --record x --json",
        preexec_fn=limit_file_size,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    result = terminal.wait_for_result(cell)
    assert result["slots"] == 900
    assert "stopped early" in result["warnings"][0]
    replayed = terminal.run_json("replay x")
    assert 50 < replayed["slots"] < 900
    assert replayed["different_decisions"] == 0


def test_metrics_are_on_loopback_and_names_stay_text(terminal):
    name, port = 'a"} 1 \\ #', find_free_port()
    (terminal.directory / "cell.toml").write_text(
        f"link = 'downlink'\n[[device]]\nname = '{name}'\nsnr_db = 20\n"
    )
    cell = terminal.start(f"run cell.toml --prometheus {port}")
    before = terminal.wait_for_slots(10)["slots"]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{port}/metrics"
    ) as page:
        families = text_string_to_metric_families(page.read().decode())
    samples = {sample.name: sample for family in families for sample in family.samples}
    assert samples["slotwise_slots_total"].value >= before
    assert samples["slotwise_device_connected"].labels == {"cell": "default", "device": name}
    listening = [
        c.laddr
        for p in psutil.Process(cell.pid).children()
        for c in p.net_connections()
        if c.status == "LISTEN"
    ]
    assert listening == [("127.0.0.1", port)]
    assert "cannot serve metrics" in terminal.run_expecting_error(
        f"bs cell.toml --cell second --prometheus {port}"
    )


def test_a_learner_that_dies_forfeits_its_phase(terminal):
    terminal.start("run dense-4 --learn --out run")
    status = terminal.wait_for_status(
        lambda status: status["exploration_phase"] and len(get_connected_names(status)) == 4
    )
    (learner,) = (d for d in status["devices"] if d["name"] == status["exploration_phase"]["device"])
    os.kill(learner["pid"], signal.SIGKILL)
    after = terminal.wait_for_status(lambda status: status["exploration_phases"]["forfeited"])
    assert after["exploration_phase"]["device"] != learner["name"]
    assert terminal.wait_for_slots(100)["exploration_phases"]["forfeited"] == 1

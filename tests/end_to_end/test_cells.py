"""Cells as users run them: a process for each device, and the operator's commands from another."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from support.commands import COMMAND, SHARED, get_connected_names, is_alive

METRICS = ("throughput_mbps", "fairness", "drop_ratio", "urllc_score", "delivered", "expired", "collisions")


def select_metrics(result):
    return {key: result[key] for key in METRICS if key in result}


def write_slow_scenario(terminal):
    """A cell that leaves the processor to the commands around it."""
    devices = "".join(f'[[device]]\nname = "at-{snr_db}"\nsnr_db = {snr_db}\n' for snr_db in (20, 10))
    (terminal.directory / "slow.toml").write_text(f'link = "downlink"\nslot_ms = 4\n{devices}')
    return "slow.toml"


def list_pids(status):
    return [status["pid"], *(device["pid"] for device in status["devices"])]


@pytest.mark.parametrize(
    "arguments",
    [
        "moq-paper --preference 0.2",
        "cell-3 --policy expb",
        "dense-20",
        "dense-4 --policy grant-free",
        f"{SHARED}/traces/drive-test.toml",
    ],
)
def test_lockstep_equals_evaluate(terminal, arguments):
    if "/" in arguments and not SHARED.is_dir():
        pytest.skip("the measured traces are not beside this checkout")
    live = terminal.run_json(f"run {arguments} --clock lockstep --slots 2500 --seed 7")
    (offline,) = terminal.run_json(f"evaluate {arguments} --episodes 1 --slots 2500 --seed 7")["results"]
    assert select_metrics(live) == select_metrics(offline)
    assert select_metrics(live["recent"]).keys() == select_metrics(live).keys()
    assert (live["slots"], len(set(list_pids(live)))) == (2500, 1 + len(get_connected_names(live)))
    assert not any(map(is_alive, list_pids(live)))


def test_separately_started_processes_equal_evaluate_and_end_with_their_cell(terminal):
    devices = [terminal.start(f"device dense-4 --name dev0{n} --json") for n in range(1, 5)]
    live = terminal.run_json("bs dense-4 --policy belief --seed 2 --clock lockstep --slots 600 --grace-s 60")
    (offline,) = terminal.run_json("evaluate dense-4 --policy belief --seed 2 --episodes 1 --slots 600")[
        "results"
    ]
    assert select_metrics(live) == select_metrics(offline)
    assert list_pids(live)[1:] == [device.pid for device in devices]
    assert all(terminal.wait_for_result(device)["answered"] > 0 for device in devices)


def test_an_operator_steers_swaps_and_stops_a_real_time_cell(terminal):
    cell = terminal.start(f"run {write_slow_scenario(terminal)} --json --record cell.rec")
    before = terminal.wait_for_status()["slots"]
    moved = terminal.run_json("preference 0.25")
    assert moved["preference"] == 0.25
    assert moved["effective_slot"] >= before
    for mistake in ("1.5", "-0.5", "nan", "--fairness 2", "--fairness nan", "", "0.5 --fairness 0.9"):
        terminal.run_expecting_error(f"preference {mistake}")
    assert "a policy for the uplink" in terminal.run_expecting_error("swap tdma")
    assert "already running" in terminal.run_expecting_error("run dense-4 --policy tdma")
    assert "is in use by" in terminal.run_expecting_error(
        "run cell-3 --cell other --record cell.rec --overwrite"
    )
    status = terminal.run_json("status")
    assert (status["preference"], status["policy"]) == (0.25, "moq")
    assert terminal.run_json("preference --fairness 0.9")["fairness_target"] == 0.9
    slot = terminal.run_json("swap expb")["effective_slot"]
    status = terminal.run_json("status")
    assert status["policy"] == "expb"
    assert status["slots"] > slot
    assert "latest 1,000" in terminal.run("status").stdout

    stopped = terminal.run_json("stop")
    assert "no cell named 'default' is running" in terminal.run_expecting_error("status")
    assert select_metrics(terminal.wait_for_result(cell)) == select_metrics(stopped)
    replayed = terminal.run_json("replay cell.rec")
    assert (select_metrics(replayed), replayed["different_decisions"]) == (select_metrics(stopped), 0)
    assert [command["command"] for command in replayed["commands"]] == [
        "preference",
        "fairness",
        "swap",
        "stop",
    ]
    terminal.run_json("run cell-3 --policy expb --slots 20 --record cell.rec --overwrite")
    assert terminal.run_json("replay cell.rec")["slots"] == 20


@pytest.mark.parametrize(
    ("number", "kill"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGTERM, os.killpg)]
)
def test_a_signal_ends_every_process_and_prints_the_metrics(terminal, number, kill):
    cell = terminal.start("run cell-3 --json")
    status = terminal.wait_for_slots(50)
    kill(cell.pid, number)
    result = terminal.wait_for_result(cell)
    assert result["slots"] >= status["slots"]
    assert len(result["devices"]) == 3
    assert not any(map(is_alive, list_pids(status)))
    assert "Traceback" not in cell.log.read_text()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run nowhere.toml", "no such file"),
        ("run dense-4 --policy seqdqn", "slotwise train dense-4"),
        ("run dense-4 --policy edf", "sees every buffer"),
        ("run cell-3 --cell ../x", "a cell's name"),
        ("run cell-3 --listen tcp://127.0.0.1:1", "needs --key"),
        ("run cell-3 --learn --out x", "for the uplink"),
        ("run cell-3 --record missing/x", "there is no directory"),
        ("device dense-4 --name dev9", "unknown device 'dev9'"),
        ("bs cell-3 --listen ipc://", "names no file"),
        ("run dense-4 --learn --out x --set imitate=true", "not available with --learn"),
        ("stop", "no cell named"),
        ("watch --cell other", "no cell named 'other'"),
    ],
)
def test_a_mistake_gets_one_message(terminal, line, cause):
    message = terminal.run_expecting_error(line)
    assert cause in message
    assert message.count("\n") == 1, message


def list_loaded_libraries(pid):
    mapped = Path(f"/proc/{pid}/maps").read_text()
    return {
        name for name in ("numpy", "numba", "scipy", "pandas", "torch") if f"site-packages/{name}/" in mapped
    }


@pytest.mark.parametrize("scenario", ["cell-3", "periodic-8"])
def test_agents_load_no_heavy_library(terminal, scenario):
    terminal.start(f"run {scenario}")
    status = terminal.wait_for_slots(300)
    assert {"pandas", "torch"}.isdisjoint(list_loaded_libraries(status["pid"]))
    assert list_loaded_libraries(status["devices"][0]["pid"]) == {"numpy"}


def test_a_downlink_cell_shares_one_core_unless_it_is_pinned(terminal):
    cell = terminal.start("run cell-3")
    affinities = {frozenset(os.sched_getaffinity(pid)) for pid in list_pids(terminal.wait_for_status())}
    assert {len(cpus) for cpus in affinities} == {1}
    terminal.run_json("stop")
    cell.wait()
    first_cpu, *other_cpus = sorted(os.sched_getaffinity(0))
    terminal.start(f"run cell-3 --pin {first_cpu}")
    station, *devices = map(os.sched_getaffinity, list_pids(terminal.wait_for_status()))
    assert station == {first_cpu}
    assert devices == [set(other_cpus) or {first_cpu}] * 3


def test_priority_is_taken_or_refused_with_the_remedy(terminal):
    cell = terminal.start("run dense-4 --policy tdma --priority")
    if subprocess.run(["chrt", "--fifo", "10", "true"], capture_output=True).returncode:
        assert cell.wait() == 2
        assert "CAP_SYS_NICE" in cell.log.read_text()
    else:
        assert set(map(os.sched_getscheduler, list_pids(terminal.wait_for_status()))) == {os.SCHED_FIFO}


def test_watch_shows_the_cell_and_its_keys_move_the_preference(terminal):
    terminal.start(f"run {write_slow_scenario(terminal)}")
    terminal.wait_for_slots(50)
    keyboard, tty = pty.openpty()
    watch = subprocess.Popen([*COMMAND, "watch"], stdin=tty, stdout=tty, env=os.environ | {"TERM": "xterm"})
    screen = b""
    while b"q leaves" not in screen:
        screen += os.read(keyboard, 4096)
    assert b"slow.toml: moq at W = 0.5" in screen
    assert b"at-20" in screen
    os.write(keyboard, b"++")
    terminal.wait_for_status(lambda status: status["preference"] == 0.6)
    os.write(keyboard, b"q")
    assert watch.wait(60) == 0


def test_a_paper_recipe_model_runs_live_with_a_device_absent(terminal):
    stored = Path(__file__).parents[1] / "stored"
    terminal.start(f"device {stored}/cell.toml --name car")
    arguments = f"--policy {stored}/moq-paper-model-1 --clock lockstep --slots 300 --grace-s 0"
    result = terminal.run_json(f"bs {stored}/cell.toml {arguments}")
    assert [(device["connected"], device["share"]) for device in result["devices"]] == [(True, 1), (False, 0)]
    assert "absent devices (1 of 2): 'mast'" in result["warnings"][0]


def test_the_demo_shows_both_links(terminal):
    shown = terminal.run_json("demo")
    assert [row["preference"] for row in shown["downlink"]] == [1, 0.5, 0]
    assert [row["policy"] for row in shown["uplink"]] == ["seqdqn", "grant-free"]
    assert [row["policy"] for row in shown["nr"]] == ["moq", "exp-rule"]
    assert all(
        0 <= row["late_ratio"] <= 1 and row["throughput_mbps"] >= row["on_time_ratio"] for row in shown["nr"]
    )
    # These bounds hold however many slots a busy machine makes late.
    for row in shown["downlink"]:
        assert 5 * row["on_time_ratio"] <= row["throughput_mbps"] < 25
    learned, random_access = shown["uplink"]
    assert learned["collisions"] < random_access["collisions"]
    assert learned["urllc_score"] > 0.5 * learned["on_time_ratio"]


def test_bench_reports_every_stage_beside_the_echo(terminal):
    result = terminal.run_json(f"bench {write_slow_scenario(terminal)} --slots 200")
    assert result["latency_us"].keys() == {"wake", "reply", "round", "decide"}
    assert 10 < result["latency_us"]["reply"]["p50"] < result["latency_us"]["reply"]["worst"]
    assert result["lockstep_slots_per_s"] < 2e6 / result["lockstep_slot_us"]
    assert result["on_time_ratio"] == pytest.approx(1 - sum(result["late_slots"].values()) / 200)
    assert result["echo_us"]["p50"] > 10
    assert 10 < result["memory_mb"]["largest_agent_rss"] < 80


def test_four_devices_learn_over_the_air_and_export(terminal):
    rows = "".join(f"d{n},4,{2 + n % 2},{n % 2},0.9\n" for n in range(4))
    (terminal.directory / "tight.csv").write_text(f"name,period_ms,deadline_ms,offset_ms,probability\n{rows}")
    cell = terminal.start("run tight.csv --learn --out run --set rounds=1 --set phase_episodes=30 --json")
    status = terminal.wait_for_status(lambda status: status["exploration_phase"])
    assert status["exploration_phase"]["device"] in get_connected_names(status)
    learned = terminal.wait_for_result(cell)
    assert learned["exploration_phases"] == {"done": 4, "total": 4, "forfeited": 0}
    terminal.run_json("export run --out model")
    results = terminal.run_json("evaluate tight.csv --policy model --policy grant-free")["results"]
    assert min(learned["recent"]["urllc_score"], results[0]["urllc_score"]) > results[1]["urllc_score"] + 0.1
    assert "already exists" in terminal.run_expecting_error("run tight.csv --learn --out run")
    terminal.start("bs cell-3")
    terminal.wait_for_status(bool)
    assert "already running" in terminal.run_expecting_error("run tight.csv --learn --out run --overwrite")
    assert len([*terminal.directory.glob("run/devices/*")]) == 4

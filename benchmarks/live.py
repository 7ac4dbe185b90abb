"""Cells of real processes, started as a user starts them, beside release 0.1.0."""

import itertools
import logging
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any

import gnb
import psutil
from commands import (
    BASELINE,
    CURRENT,
    Interpreter,
    Rows,
    measure_seconds,
    run_json,
    run_slotwise,
    start_daemon,
)
from msgspec.structs import replace

from slotwise_runtime.daemon.bench import run_cell
from slotwise_runtime.daemon.config import DaemonConfig
from slotwise_runtime.daemon.processes import ChildProcess
from slotwise_runtime.daemon.setup import load_cell_config
from slotwise_runtime.scenario import nr_grid
from slotwise_runtime.scenario.codec import encode_scenario
from slotwise_runtime.scenario.load import load_scenario

CELL = f"benchmark-{os.getpid()}"
SLOTS = 8000


def run_live(arguments: str, interpreter: Interpreter = CURRENT, slot_count: int = SLOTS) -> dict[str, Any]:
    return run_json(f"run {arguments} --slots {slot_count} --cell {CELL}", interpreter)


def run_paced(scenario: str, pace_ms: float) -> dict[str, Any]:
    """Run the scenario's traffic per slot on a clock of another period."""
    config = load_cell_config(scenario, None, slots=SLOTS, pace_ms=pace_ms)
    return run_cell(config, DaemonConfig(CELL, log_level=logging.CRITICAL))


def get_score(metrics: dict[str, Any]) -> float:
    return metrics.get("urllc_score") or metrics.get("throughput_mbps") or 0.0


def evaluate_offline(scenario: str) -> float:
    return get_score(run_json(f"evaluate {scenario} --episodes 1 --slots {SLOTS}")["results"][0])


def format_on_time(statuses: list[dict[str, Any]]) -> str:
    ratios = [status["on_time_ratio"] for status in statuses]
    return f"{statistics.median(ratios):.2%} ({min(ratios):.2%} to {max(ratios):.2%})"


def measure_clock() -> Rows:
    """Slots on time in five runs of 8,000: median and range. The release runs once, in between."""
    for scenario in ("moq-paper", "cell-24", "cell:40", "cell:128", "dense-12", "dense-28"):
        statuses = [run_live(scenario) for _ in range(3)]
        baseline = run_live(scenario, BASELINE)
        statuses += [run_live(scenario) for _ in range(2)]
        live_score = statistics.median(map(get_score, statuses))
        yield {
            "cell": scenario,
            "on time": format_on_time(statuses),
            "0.1.0": f"{baseline['on_time_ratio']:.2%}",
            "live / offline": f"{live_score / evaluate_offline(scenario):.4f}",
        }


def measure_beliefnet() -> Rows:
    """Slots on time with `beliefnet`, in five runs of 8,000."""
    for scenario in ("dense:15:5", "dense-28"):
        statuses = [run_live(f"{scenario} --policy beliefnet") for _ in range(5)]
        yield {"cell": scenario, "on time": format_on_time(statuses)}


def measure_nr_clock() -> Rows:
    """NR cells: slots on time in three runs of 8,000, on all cores and with the base station on its own."""
    for name, spacing_khz in itertools.product(("nr-mixed:8", "nr-mixed-16", "nr-mixed:32"), (15, 30)):
        scenario = load_scenario(name)
        radio = replace(scenario.radio, subcarrier_spacing_khz=spacing_khz)
        radio = replace(radio, subbands=min(radio.subbands, nr_grid.get_prb_count(radio)))
        scenario = replace(scenario, radio=radio, slot_ms=nr_grid.compute_slot_ms(radio))
        row: dict[str, object] = {"cell": name, "slot, ms": scenario.slot_ms}
        with tempfile.NamedTemporaryFile(suffix=".msgpack") as file:
            Path(file.name).write_bytes(encode_scenario(scenario))
            for label, options in (("on time", ""), ("--pin 0", "--pin 0")):
                row[label] = format_on_time([run_live(f"{file.name} {options}") for _ in range(3)])
            lockstep = run_live(f"{file.name} --clock lockstep", slot_count=3000)
        yield row | {"lockstep slots/s": round(lockstep["slots"] / lockstep["wall_s"])}


def measure_lockstep() -> Rows:
    """Lockstep slots a second: the medians of three alternating runs."""
    for scenario, slot_count in (("moq-paper", 4000), ("cell:64", 800), ("dense-28", 4000)):
        rates: dict[Interpreter, list[float]] = {CURRENT: [], BASELINE: []}
        for _ in range(3):
            for interpreter, count in ((CURRENT, SLOTS), (BASELINE, slot_count)):
                status = run_live(f"{scenario} --clock lockstep", interpreter, count)
                rates[interpreter].append(status["slots"] / status["wall_s"])
        current, baseline = map(statistics.median, rates.values())
        yield {
            "cell": scenario,
            "slots/s": round(current),
            "0.1.0": round(baseline),
            "ratio": f"{current / baseline:.1f}x",
        }


def measure_overload() -> Rows:
    """`cell-24` with too little processor time: the share of its offline throughput, median of three."""
    offline = evaluate_offline("cell-24")

    def summarize(condition: str, statuses: list[dict[str, Any]]) -> dict[str, object]:
        share = statistics.median(map(get_score, statuses)) / offline
        return {"condition": condition, "of offline": f"{share:.1%}", "on time": format_on_time(statuses)}

    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_loop:
        try:
            statuses = [run_live("cell-24") for _ in range(3)]
        finally:
            busy_loop.kill()
    yield summarize("another program keeps a core busy", statuses)
    lockstep = run_live("cell-24 --clock lockstep")
    pace_ms = 0.75 * 1e3 * lockstep["wall_s"] / lockstep["slots"]
    yield summarize(
        f"{pace_ms:.2f} ms, 75% of a lockstep slot", [run_paced("cell-24", pace_ms) for _ in range(3)]
    )
    for pace_ms in (0.25, 0.5):
        yield summarize(f"{pace_ms} ms", [run_paced("cell-24", pace_ms) for _ in range(3)])


def measure_options() -> Rows:
    """The share of 5,000 slots on time with each option, in one run."""
    for scenario in ("moq-paper", "dense-28"):
        row: dict[str, object] = {"cell": scenario}
        with tempfile.TemporaryDirectory() as directory:
            for option in (
                "--no-lead",
                "--spin",
                "--no-spin",
                f"--record {directory}/x",
                "--pin 0",
                "--priority",
            ):
                try:
                    on_time = f"{run_live(f'{scenario} {option}', slot_count=5000)['on_time_ratio']:.2%}"
                except subprocess.CalledProcessError:
                    on_time = "not allowed"
                row[option.removesuffix(f" {directory}/x")] = on_time
        yield row


def measure_commands() -> Rows:
    """Whole commands beside a running cell, medians of five, and the slots that were late meanwhile."""
    for scenario, policy in (("moq-paper", "moq"), ("dense-28", "seqdqn")):
        commands = ["status", f"swap {policy}", *["preference 0.4"] * (policy == "moq")]
        rows: dict[str, dict[str, object]] = {}
        for label, interpreter in (("now", CURRENT), ("0.1.0", BASELINE)):
            start_time = time.perf_counter()
            with start_daemon(f"run {scenario}", CELL, interpreter) as operator:
                rows.setdefault("run, to slot 0", {})[label] = f"{time.perf_counter() - start_time:.2f} s"
                for command in commands:
                    before = operator.status()
                    seconds = measure_seconds(
                        partial(run_slotwise, f"{command} --cell {CELL}", interpreter), 5
                    )
                    after = operator.status()
                    late_count = sum(after["late_slots"].values()) - sum(before["late_slots"].values())
                    late_ratio = late_count / (after["slots"] - before["slots"])
                    rows.setdefault(command, {})[label] = f"{seconds:.2f} s, {late_ratio:.1%} late"
                agents = [
                    psutil.Process(device["pid"]).memory_info().rss / 1e6 for device in after["devices"]
                ]
                rows.setdefault("largest agent, resident", {})[label] = f"{max(agents):.0f} MB"
                station_mb = psutil.Process(after["pid"]).memory_info().rss / 1e6
                rows.setdefault("base station, resident", {})[label] = f"{station_mb:.0f} MB"
        for name, row in rows.items():
            yield {"cell": scenario, "what": name, **row}


def measure_edgeric() -> Rows:
    """A stand-in gNB's slots that take their own answer, of 5,000 and of 1,000 after a stall."""
    for device_count in (8, 32):
        with tempfile.TemporaryDirectory() as directory:
            endpoints = metrics, weights = f"ipc://{directory}/metrics", f"ipc://{directory}/weights"
            line = f"edgeric --metrics {metrics} --weights {weights} --bandwidth-mhz 10"
            with start_daemon(line, CELL, min_slots=0) as operator:
                steady = gnb.run_gnb(*endpoints, device_count, 5000)
                pid = operator.status()["pid"]
                for delay_s, signal_number in ((1.0, signal.SIGSTOP), (1.3, signal.SIGCONT)):
                    threading.Timer(delay_s, os.kill, (pid, signal_number)).start()
                stalled = gnb.run_gnb(*endpoints, device_count, 2500)
                current_us = gnb.measure_answer_us(*endpoints, device_count, 2000)
            echo = ChildProcess("the echo", lambda _, endpoints=endpoints: gnb.run_echo(*endpoints))
            echo_us = gnb.measure_answer_us(*endpoints, device_count, 2000)
            echo.close()
            with start_daemon(line, CELL, BASELINE, min_slots=0):
                baseline_us = gnb.measure_answer_us(*endpoints, device_count, 2000)
        yield {
            "devices": device_count,
            "own answer": f"{statistics.mean(steady):.1%}",
            "after a 0.3 s stall": f"{statistics.mean(stalled[-1000:]):.1%}",
            "echo, us": round(echo_us),
            "frame to answer, us over the echo": round(current_us - echo_us),
            "0.1.0": round(baseline_us - echo_us),
        }


def measure_stepping() -> Rows:
    """Microseconds for a slot of one 20,000-slot episode of `evaluate`, or for a step of an environment."""
    script = str(Path(__file__).with_name("stepping.py"))
    current, baseline = (
        dict(
            line.split("\t")
            for line in subprocess.check_output([*interpreter, script], text=True).splitlines()
        )
        for interpreter in (CURRENT, BASELINE)
    )
    for name, text in current.items():
        current_us, baseline_us = float(text), float(baseline[name])
        yield {
            "what": name,
            "us": f"{current_us:.1f}",
            "0.1.0": f"{baseline_us:.1f}",
            "ratio": f"{baseline_us / current_us:.1f}x",
        }


PARTS = (
    measure_clock,
    measure_beliefnet,
    measure_nr_clock,
    measure_lockstep,
    measure_overload,
    measure_options,
    measure_commands,
    measure_edgeric,
    measure_stepping,
)

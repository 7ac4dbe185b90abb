"""`sweep` as a user runs it, on local workers."""

import csv
import json
import signal

import psutil

from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.scenario.load import load_scenario

GRID = "cell.toml --out out --steps 200 --set population=4,8 --set polish_share=0.5 --episodes 4 --jobs 1"


def find_workers(sweep):
    return [child for child in psutil.Process(sweep.pid).children() if "spawn_main" in str(child.cmdline())]


def test_sweep_survives_a_killed_worker_and_resumes(trace_scenario, start_sweep, wait_until, tmp_path):
    out = tmp_path / "out"
    first = start_sweep(GRID)
    wait_until(lambda: find_workers(first), first)[0].kill()
    (baselines,) = wait_until(lambda: [*out.glob("jobs/*baselines*/result.json")], first)
    stored, workers = baselines.read_bytes(), find_workers(first)
    first.send_signal(signal.SIGINT)
    stopped = json.loads(first.communicate(timeout=120)[0])
    assert (first.returncode, stopped["interrupted"], stopped["lost_workers"]) == (130, True, 1)
    assert not any(worker.is_running() for worker in workers)

    second = start_sweep(GRID)
    outcome = json.loads(second.communicate(timeout=300)[0])
    assert (second.returncode, outcome["finished"], outcome["kept"]) == (0, 3, stopped["finished"])
    assert baselines.read_bytes() == stored

    rows = [*csv.DictReader((out / "results.csv").read_text().splitlines())]
    assert len(rows) == 9 + 2 * 3
    assert [row["settings"] for row in rows[9::3]] == [f"polish_share=0.5 population={n}" for n in (4, 8)]
    model = str(out / "jobs" / rows[-1]["job"] / "model")
    expected = evaluate(load_scenario(trace_scenario), ["max-weight", model], [1.0], episodes=4)
    assert [float(rows[i]["fairness"]) for i in (0, -1)] == [
        result.figures["fairness"] for result in expected
    ]

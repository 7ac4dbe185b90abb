"""The `evaluate` command, in a real process."""

import csv
import json
import signal
import subprocess
import sys

import psutil
import pytest

from support.commands import wait_until

TABLE = "name,period_ms,deadline_ms\n=1+1,4,1\nb,4,1\n"


@pytest.fixture
def run_evaluate(tmp_path):
    def run_command(arguments):
        command = [sys.executable, "-m", "slotwise_runtime", "evaluate", *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run_command


def with_intervals(*metrics):
    return {"policy", "preference", *metrics, *(f"{metric}_ci95" for metric in metrics)}


def test_downlink_json_has_the_contracts_keys_in_the_requested_order(run_evaluate):
    process = run_evaluate(
        "moq-paper --policy expb --policy moq --preference 1 --preference 0 --episodes 20 --json"
    )
    rows = json.loads(process.stdout)["results"]
    assert [(row["policy"], row["preference"]) for row in rows] == [("expb", None), ("moq", 1), ("moq", 0)]
    means = with_intervals("throughput_mbps", "fairness", "drop_ratio", "late_ratio", "best_effort_mbps")
    assert all(set(row) == means | {"unmet_devices", "delay_ms_p50", "delay_ms_p99"} for row in rows)
    assert rows[1]["throughput_mbps"] > rows[2]["throughput_mbps"]
    assert rows[1]["fairness"] < rows[2]["fairness"]


def test_uplink_json_gives_null_for_what_is_undefined(run_evaluate, tmp_path):
    (tmp_path / "t.csv").write_text("name,period_ms,probability\na,10,0\n")
    process = run_evaluate("t.csv --policy edf --episodes 1 --json")
    counts = {"policy": "edf", "delivered": 0, "expired": 0, "collisions": 0, "unmet_devices": []}
    nulls = dict.fromkeys(with_intervals("urllc_score", "delivered", "expired", "collisions"))
    nulls |= dict.fromkeys(("worst_device_score", "delay_ms_p50", "delay_ms_p99"))
    assert json.loads(process.stdout)["results"] == [nulls | counts]


def test_the_files_hold_the_rows_that_are_printed(run_evaluate, tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    process = run_evaluate(
        "t.csv --policy edf --episodes 2 --csv r.csv --device-csv d.csv --report r.html --json"
    )
    (row,) = json.loads(process.stdout)["results"]
    rows, devices = (
        list(csv.DictReader((tmp_path / f).read_text().splitlines())) for f in ("r.csv", "d.csv")
    )
    assert rows == [{key: "" if value in (None, []) else str(value) for key, value in row.items()}]
    assert [(device["device"], device["urllc_score"]) for device in devices] == [
        ("'=1+1", "1.0"),
        ("b", "0.0"),
    ]
    assert "0.5000 ±0.0000" in (tmp_path / "r.html").read_text("utf-8")


def test_missing_values_are_mentioned_on_standard_error(run_evaluate, tmp_path):
    (tmp_path / "log.csv").write_text("CQI\n-\n7\n9\n12\n")
    trace = 'trace = { file = "log.csv", unit = "cqi", sample_ms = 10 }'
    (tmp_path / "cell.toml").write_text(f'[[device]]\nname = "car"\n{trace}\n')
    process = run_evaluate("cell.toml --policy expb --episodes 1 --json")
    assert "car: 25% of the values in log.csv are missing" in process.stderr
    assert json.loads(process.stdout)["results"][0]["fairness"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.toml", "absent.toml: no such file"),
        ("cell-3 --policy max-wieght", "did you mean 'max-weight'"),
        ("cell-3 --policy tdma", "tdma is a policy for the uplink"),
        ("cell-3 --policy .", "is not a model directory"),
        ("cell-3 --preference 1.5", "from 0 to 1"),
        ("cell-3 --preference nan", "from 0 to 1"),
        ("dense:5 --policy seqdqn", "slotwise train dense:5"),
        # A million episodes would exceed the timeout, so these are refused before the work.
        ("cell-24 --episodes 1000000 --report nowhere/r.html", "there is no directory nowhere"),
        ("t.csv --episodes 1000000 --policy belief --csv t.csv", "add --overwrite"),
    ],
)
def test_invalid_input_gets_one_message_and_status_2(run_evaluate, tmp_path, arguments, cause):
    (tmp_path / "t.csv").write_text(TABLE)
    process = run_evaluate(f"{arguments} --json")
    assert (process.returncode, process.stdout) == (2, "")
    (message,) = process.stderr.splitlines()
    assert cause in message
    assert (tmp_path / "t.csv").read_text() == TABLE


def test_the_command_table_loads_no_heavy_library():
    code = "import sys, slotwise_runtime.cli.main, slotwise_runtime.cli.capacity; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "pandas", "matplotlib", "jinja2", "onnxruntime", "torch"} & set(loaded.split())


def test_a_device_without_a_packet_is_named_everywhere(run_evaluate, tmp_path):
    (tmp_path / "t.csv").write_text("name,period_ms,probability\nservo,10,1\nalarm,10,0\n")
    process = run_evaluate("t.csv --policy edf --episodes 2 --report r.html --json")
    output = json.loads(process.stdout)
    assert output["unmeasured"] == ["alarm"]
    (warning,) = output["warnings"]
    assert "does not cover alarm" in warning
    assert warning in process.stderr
    assert warning in (tmp_path / "r.html").read_text("utf-8")


def test_sigint_ends_a_long_episode():
    command = [sys.executable, "-m", "slotwise_runtime", "evaluate", "cell-3", "--slots", "1000000000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: psutil.Process(process.pid).cpu_times().user > 3)
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=30)[1]
            assert process.returncode == 130
        finally:
            process.kill()

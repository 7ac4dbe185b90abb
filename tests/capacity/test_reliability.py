"""Each device's verdict, against loss ratios that follow from the table."""

import json

import numpy as np
import pytest
import typer
from scipy.stats import binomtest
from typer.testing import CliRunner

from slotwise_runtime.capacity.reliability import _LossEstimator, measure_devices
from slotwise_runtime.cli import capacity
from slotwise_runtime.policies.registry import create_policy
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import UplinkDeviceConfig, UplinkScenario


def measure(policy, *rows):
    scenario = UplinkScenario("test", 1.0, 200, rows)
    return measure_devices(scenario, create_policy(policy, scenario), 2000, Seed(0, "check"), 100)


def run_check(tmp_path, table, *options):
    (tmp_path / "table.csv").write_text(table)
    app = typer.Typer()
    app.command()(capacity.check)
    return CliRunner().invoke(app, [str(tmp_path / "table.csv"), *options], catch_exceptions=False)


@pytest.mark.parametrize(("reliability", "verdict"), [(0.99999, "met"), (0.9999999, "missed")])
def test_five_nines_are_resolved(reliability, verdict):
    # Alone, a packet is lost only if both of its transmissions fail.
    error_rate = 1e-3 if verdict == "met" else 3e-3
    (measured,) = measure(
        "edf", UplinkDeviceConfig("a", 2, 2, 0, 1, reliability, error_rate=error_rate)
    ).values()
    assert measured.verdict == verdict
    assert measured.lower_bound < 1 - error_rate**2 < measured.upper_bound


@pytest.mark.parametrize(
    "alarm",
    [
        UplinkDeviceConfig("alarm", 10, 1, 0, 1e-6, 0.9, error_rate=0.2),
        UplinkDeviceConfig("alarm", 1, 1, reliability=0.9, events_per_slot=1e-7, error_rate=0.2),
    ],
)
def test_a_rare_device_is_measured_by_injection(alarm):
    measured = measure("edf", alarm, UplinkDeviceConfig("other", 10, 10))
    assert (measured["alarm"].injected, measured["alarm"].verdict) == (True, "missed")
    assert measured["alarm"].lower_bound < 0.8 < measured["alarm"].upper_bound
    assert (measured["other"].injected, measured["other"].urllc_score) == (False, 1)


def test_bounds_are_exact_for_independent_losses_and_wider_for_bursts():
    spread, bursty = (_LossEstimator(UplinkDeviceConfig("a", 1, 1)) for _ in range(2))
    for estimator, expired in ((spread, np.full(100, 2)), (bursty, np.repeat([100, 0], [2, 98]))):
        estimator.add(100 - expired, expired)
    exact = binomtest(9800, 10_000).proportion_ci(0.99)
    assert spread.compute_measurement()[1:3] == pytest.approx((exact.low, exact.high))
    exact = binomtest(98, 100).proportion_ci(0.99)
    assert bursty.compute_measurement()[1:3] == pytest.approx((exact.low, exact.high))


def test_a_missed_target_gives_exit_status_1_and_the_deadline_that_meets_it(tmp_path):
    table = "name,period_ms,deadline_ms,error_rate,reliability\nservo,20,{},0.1,0.998\n"
    result = run_check(tmp_path, table.format(1), "--json")
    plan = json.loads(result.stdout)
    assert (result.exit_code, plan["unmet_devices"]) == (1, ["servo"])
    assert plan["deadlines"] == [{"name": "servo", "deadline_ms": 1, "new_deadline_ms": 4}]
    result = run_check(tmp_path, table.format(4))
    assert (result.exit_code, "It fits" in result.stdout) == (0, True)


def test_an_alarm_that_is_never_sent_does_not_fit(tmp_path):
    table = "name,period_ms,deadline_ms,probability\nestop,10,2,0.000001\nservo1,10,2,1\nservo2,10,2,1\n"
    text = run_check(tmp_path, table, "--policy", "round-robin").stdout
    assert "It fits" not in text
    assert "injected" in text


def test_a_device_with_few_packets_blocks_the_verdict(tmp_path):
    table = "name,period_ms,reliability\nmeter,100000,0.999\n"
    result = run_check(tmp_path, table, "--policy", "round-robin", "--seconds", "0.01")
    assert (result.exit_code, "No verdict" in result.stdout) == (0, True)
    assert "±0.0000" not in result.stdout

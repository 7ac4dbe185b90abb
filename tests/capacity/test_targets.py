"""`check` on downlinks with budgets, guarantees and full buffers. A slot carries 10 kbit to any device."""

import json

import pytest
import typer
from typer.testing import CliRunner

from slotwise_runtime.cli import capacity

CONTROL = 'traffic = "periodic"\npackets_per_s = 200\ndelay_budget_ms = 5'
BULK = 'traffic = "full-buffer"'


@pytest.fixture
def run_check(tmp_path, monkeypatch):
    monkeypatch.setattr("slotwise_runtime.policies.registry.tune_rule", lambda *_: (1000.0,))

    def run(devices, *options):
        tables = [f'[[device]]\nname = "{name}"\nsnr_db = 31\n{keys}' for name, keys in devices.items()]
        header = 'episode_slots = 300\n[radio]\nfading = "none"\n[traffic]\npacket_bits = 1000'
        (file := tmp_path / "cell.toml").write_text("\n".join([header, *tables]))
        app = typer.Typer()
        app.command()(capacity.check)
        result = CliRunner().invoke(app, [str(file), *options], catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout) if "--json" in options else result.stdout

    return run


def list_verdicts(plan):
    return [device["verdict"] for device in plan["devices"]]


def test_targets_that_hold_leave_the_rest_to_best_effort(run_check):
    exit_code, plan = run_check(
        {"plc": CONTROL, "backup": f"{BULK}\nguaranteed_mbps = 2", "bulk": BULK}, "--json"
    )
    assert (exit_code, plan["best_policy"], list_verdicts(plan)) == (0, "moq", ["met", "met", None])
    assert plan["devices"][0]["late_interval"][1] <= 0.01
    # Each packet of the PLC takes a whole slot, which leaves 8 Mbit/s.
    assert plan["best_effort_mbps"] + plan["devices"][1]["throughput_mbps"] == pytest.approx(8, rel=0.03)


def test_the_named_policy_is_judged_alone(run_check):
    exit_code, plan = run_check({"plc": CONTROL, "bulk": BULK}, "--policy", "max-weight", "--json")
    assert (exit_code, plan["unmet_devices"], plan["late_ratio"], plan["results"]) == (1, ["plc"], 1, [])


def test_a_guarantee_above_the_channel_fails_under_every_rule(run_check):
    exit_code, text = run_check({"backup": f"{BULK}\nguaranteed_mbps = 12"})
    assert exit_code == 1
    assert all(
        part in text for part in ("srsran-qos", " of 12", "It does not fit", "The channel limits backup")
    )


def test_a_rare_device_is_not_declared_met_on_a_few_packets(run_check):
    alarm = "packets_per_s = 1\ndelay_budget_ms = 5"
    exit_code, plan = run_check({"alarm": alarm}, "--seconds", "0.001", "--json")
    assert (exit_code, list_verdicts(plan)) == (0, ["unresolved"])


def test_a_full_buffer_does_not_make_a_light_device_look_underserved(run_check):
    exit_code, text = run_check({"sensor": "packets_per_s = 100", "bulk": BULK})
    assert exit_code == 0
    assert all(part in text for part in ("pf-backlogged serves", "to the full buffers", "It fits"))

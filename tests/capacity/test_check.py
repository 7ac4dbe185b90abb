"""`check`, on cells whose answers have closed forms."""

import json
import shlex

import pytest
import typer
from msgspec.structs import replace
from typer.testing import CliRunner

from slotwise_runtime.capacity import downlink, uplink
from slotwise_runtime.capacity.offsets import optimize_offsets
from slotwise_runtime.cli import capacity
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, DownlinkScenario, Radio, UplinkDeviceConfig

# Without fading, this SNR carries 10 packets of 1,000 bits a slot: log2(1 + SNR) = 10.3.
TEN_PACKETS_DB = 31


def check(*arguments):
    app = typer.Typer()
    app.command()(capacity.check)
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).stdout


def create_steady_scenario(*devices, buffer_packets=100):
    rows = tuple(DownlinkDeviceConfig(f"d{k}", load, snr_db=snr) for k, (load, snr) in enumerate(devices))
    return DownlinkScenario("test", 1, 500, Radio(fading="none"), 1000, buffer_packets, rows)


def test_a_light_cell_fits():
    plan = downlink.check(create_steady_scenario((2000, TEN_PACKETS_DB), (1000, 15)))
    assert [device["alone_mbps"] for device in plan.devices] == pytest.approx([10, 5], rel=1e-5)
    assert (plan.offered_mbps, plan.load, plan.capacity_mbps) == pytest.approx((3, 0.4, 7.5), rel=1e-5)
    assert plan.served_mbps == pytest.approx(3, rel=0.005)
    assert plan.underserved == []
    assert not plan.still_filling


@pytest.mark.parametrize(("buffer_packets", "still_filling"), [(100, False), (1_000_000, True)])
def test_an_overloaded_device_is_named_however_deep_its_buffer(buffer_packets, still_filling):
    plan = downlink.check(
        create_steady_scenario((12_500, TEN_PACKETS_DB), (0, 15), buffer_packets=buffer_packets)
    )
    assert (plan.load, plan.served_mbps) == pytest.approx((1.25, 10), rel=1e-3)
    assert plan.underserved == ["d0"]
    assert plan.still_filling == still_filling


def test_traces_and_a_channel_that_carries_nothing(tmp_path):
    (tmp_path / "log.csv").write_text("CQI\n-\n7\n9\n12\n")
    scenario = tmp_path / "my cell.toml"
    scenario.write_text(
        '[[device]]\nname = "car"\npackets_per_s = 100\n'
        'trace = { file = "log.csv", unit = "cqi", sample_ms = 500 }\n'
        '[[device]]\nname = "cellar"\nsnr_db = -50\n'
    )
    plan = json.loads(check(scenario, "--json"))
    assert plan["traces"] == [
        {"device": "car", "file": "log.csv", "unit": "cqi", "samples": 4, "length_s": 2,
         "min": 7, "mean": 8.75, "max": 12, "missing_ratio": 0.25}
    ]  # fmt: skip
    assert (plan["load"], plan["underserved"]) == (None, ["cellar"])
    assert any("25%" in note for note in plan["notes"])
    text = check(scenario)
    assert all(part in text for part in ("7 to 12", "25%", "no slot ever carries a whole packet to cellar"))
    assert shlex.split(text.splitlines()[-1])[:4] == ["Next:", "slotwise", "evaluate", str(scenario)]


def test_a_burst_loses_packets_until_it_takes_the_offsets_proposed(tmp_path):
    table = tmp_path / "burst.csv"
    table.write_text("name,period_ms,deadline_ms\n" + "".join(f"{name},10,2\n" for name in "abcde"))
    plan = json.loads(check(table, "--json"))
    assert (plan["load"], plan["bound"], len(plan["losing"])) == (0.5, 0.4, 5)
    assert (plan["offsets"]["score_before"], plan["offsets"]["urllc_score"]) == (0.4, 1)
    assert plan["next"] == f"slotwise check {table}"

    scenario = load_scenario(table)
    offsets = {device["name"]: int(device["new_offset_ms"]) for device in plan["offsets"]["devices"]}
    moved = tuple(replace(device, offset_slots=offsets.get(device.name, 0)) for device in scenario.devices)
    (result,) = evaluate(replace(scenario, devices=moved), [plan["offsets"]["policy"]], episodes=1)
    assert result.figures["expired"] == 0


def test_no_offsets_are_proposed_for_a_full_channel():
    plan = uplink.check(load_scenario("periodic-12"))
    assert (plan.load, plan.bound) == pytest.approx((1.4, 0.730), abs=0.001)
    assert plan.offsets is None


def test_a_table_with_room_above_the_rules_is_sent_to_training():
    lines = check("sparse:40").splitlines()
    assert lines[0] == "sparse:40: uplink, 40 devices"
    assert "and 8 more: --json lists them all" in lines
    assert lines[-1] == "Next: slotwise train sparse:40 --out RUN --minutes 10"


def test_offsets_that_do_not_clash_stay():
    table = (UplinkDeviceConfig("a", 10, 3, 4), UplinkDeviceConfig("b", 20, 3, 29))
    assert optimize_offsets(table, 200) == table


def test_no_window_is_moved_out_of_the_run_that_judges_it():
    table = tuple(UplinkDeviceConfig(f"d{i}", 100_000, 30) for i in range(10))
    assert max(device.offset_slots for device in optimize_offsets(table, 100)) == 70

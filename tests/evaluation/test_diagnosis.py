"""`evaluate` and `check` name the true cause of a loss."""

import pytest
from msgspec.structs import replace

from slotwise_runtime import api
from slotwise_runtime.capacity import downlink, summary
from support.downlink import create_scenario, create_trace_device

CAUSES = {
    "channel": "The channel limits",
    "packet_bits": "packet_bits = 12000 limits",
    "buffer_packets": "buffer_packets = 100 limits",
}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def create_constant_scenario(channel_mbps, packet_bits, *packets_per_s):
    devices = [
        create_trace_device([channel_mbps], "mbps", packets_per_s=rate, name=f"d{index}")
        for index, rate in enumerate(packets_per_s)
    ]
    scenario = create_scenario(*devices, bandwidth_mhz=100, fading="none")
    return replace(scenario, packet_bits=packet_bits, initial_buffer="empty")


def find_causes(text):
    return [cause for cause, message in CAUSES.items() if message in text]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((5, 12000, 100), "packet_bits"),
        ((23, 12000, 1500), "packet_bits"),
        ((23, 12000, 900, 900), "packet_bits"),
        ((900, 700, 150_000), "buffer_packets"),
        ((900, 700, 70_000, 70_000), "buffer_packets"),
        ((0, 12000, 100), "channel"),
    ],
)
def test_both_commands_name_the_cause(arguments, cause):
    scenario = create_constant_scenario(*arguments)
    plan = downlink.check(scenario)
    assert plan.devices[0]["limited_by"] == [cause]
    assert find_causes(str([*summary.describe("test", plan)])) == [cause]
    with pytest.warns(UserWarning, match="limits|served no packet|still in buffers") as warnings:
        api.evaluate(scenario, ["max-weight"], episodes=3)
    assert find_causes(str([warning.message for warning in warnings])) == [cause]


def test_a_run_that_serves_nothing_warns():
    with pytest.warns(UserWarning, match="max-weight served no packet"):
        api.evaluate(create_constant_scenario(5, 1000, 0), ["max-weight"], episodes=2)


def test_an_overloaded_channel_is_named_by_check_only():
    scenario = create_constant_scenario(5, 1000, 4000, 4000)
    assert [device["limited_by"] for device in downlink.check(scenario).devices] == [["channel"]] * 2
    api.evaluate(scenario, ["max-weight"], episodes=2)


@pytest.mark.parametrize("name", ["moq-paper", "cell-3", "cell-24", "cell:128"])
def test_built_in_scenarios_do_not_warn(name):
    api.evaluate(name, ["moq", "random"], episodes=2)


def test_empty_initial_buffers_serve_only_the_offered_traffic():
    scenario = replace(create_constant_scenario(10, 700, 100, 100), buffer_packets=10_000)
    (result,) = api.evaluate(scenario, ["moq"])
    assert result.figures["throughput_mbps"] == pytest.approx(0.14, rel=0.03)


def test_a_cell_at_twice_its_capacity_is_not_blamed_on_a_slight_waste():
    # Each device needs 95% of the channel, or 105% in whole packets.
    plan = downlink.check(create_constant_scenario(26.5, 12000, 2100, 2100))
    assert [device["limited_by"] for device in plan.devices] == [["channel"]] * 2


def test_the_default_episode_shows_an_overload_of_slow_traffic(tmp_path):
    # One packet a slot is served, of 1.5 that arrive.
    (tmp_path / "cell.toml").write_text(
        '[radio]\nfading = "none"\n[traffic]\npacket_bits = 12000\n'
        + "".join(f'[[device]]\nname = "d{k}"\nsnr_db = 40\npackets_per_s = 150\n' for k in range(10))
    )
    (result,) = api.evaluate(tmp_path / "cell.toml", ["round-robin"], episodes=4)
    assert result.figures["drop_ratio"] == pytest.approx(1 / 3, abs=0.08)
    with pytest.warns(UserWarning, match="still in buffers"):
        api.evaluate(tmp_path / "cell.toml", ["round-robin"], slots=500)

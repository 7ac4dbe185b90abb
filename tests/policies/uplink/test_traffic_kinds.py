"""Policies and their metrics on tables with events, jitter, queues, errors and feedback loss."""

import numpy as np
import pytest
from msgspec.structs import replace

from slotwise_runtime import api
from slotwise_runtime.environments.uplink import UplinkEnv
from slotwise_runtime.reports import csv_file
from slotwise_runtime.reports.formatting import select_columns
from slotwise_runtime.scenario.schema import UplinkDeviceConfig, UplinkScenario
from support.uplink import MIXED


def evaluate_table(devices, policy, slots=2000):
    return api.evaluate(UplinkScenario("table", 0.5, slots, devices), [policy], episodes=10)[0]


@pytest.mark.parametrize(("jitter", "deadline"), [(1, 3), (5, 2), (4, 30)])
def test_tdma_serves_jittered_devices_and_an_alarm_without_loss(jitter, deadline):
    servos = [UplinkDeviceConfig(f"servo{i}", 12, deadline, 6 * i, jitter_slots=jitter) for i in range(2)]
    alarm = UplinkDeviceConfig("alarm", 1, 6, events_per_slot=0.002)
    result = evaluate_table((*servos, alarm), "tdma")
    assert [result.devices[servo.name]["urllc_score"] for servo in servos] == [1, 1]
    assert result.devices["alarm"]["urllc_score"] > 0.95


@pytest.mark.parametrize(("scenario", "minimum"), [("alarm-3", 0.5), ("line-4", 0.7), ("dense-28", 0.3)])
def test_tdma_starves_no_device_of_an_overloaded_table(scenario, minimum):
    assert api.evaluate(scenario, ["tdma"], episodes=3000)[0].figures["worst_device_score"] > minimum


def test_tdma_gives_priority_to_a_reliability_target():
    devices = tuple(UplinkDeviceConfig(name, 4, 1, reliability=r) for name, r in [("a", None), ("b", 0.999)])
    assert evaluate_table(devices, "tdma").devices["b"]["urllc_score"] == 0.9


def test_tdma_uses_spare_slots_for_retransmissions():
    result = evaluate_table((UplinkDeviceConfig("a", 4, 2, error_rate=0.2),), "tdma")
    assert result.figures["urllc_score"] == pytest.approx(1 - 0.2**2, abs=0.01)
    assert result.figures["collisions"] == 0


def test_the_worst_device_unmet_devices_and_delays():
    rows = [("a", 3, 0.9), ("b", 3, 1.0), ("c", 3, None), ("=d", 3, 0.5)]
    devices = tuple(UplinkDeviceConfig(name, 4, deadline, reliability=r) for name, deadline, r in rows)
    result = evaluate_table(devices, "round-robin")
    assert (result.figures["worst_device_score"], result.figures["unmet_devices"]) == (0, ["=d"])
    assert [each["delay_ms_p99"] for each in result.devices.values()] == [0.5, 1.0, 1.5, None]
    assert (result.figures["delay_ms_p50"], result.figures["delay_ms_p99"]) == (1.0, 1.5)
    assert select_columns([result.row()])[:3] == ["policy", "worst_device_score", "unmet_devices"]
    assert ",0.0,'=d,1.0,1.5" in csv_file.render([result.row()])


def test_each_device_misses_feedback_independently():
    heard = {}

    class RecordingSender(api.Sender):
        def decide(self, holding, slots_left):
            assert slots_left.shape == holding.shape == (20, 1)
            assert self.seat.feedback_loss == MIXED.feedback_loss
            return False

        def hear(self, feedback):
            heard.setdefault(self.seat.devices[0], []).append(feedback == api.UNKNOWN)

    api.evaluate(MIXED, [RecordingSender], episodes=20, slots=500)
    first, second = np.array(heard[0]), np.array(heard[1])
    assert (first.mean(), (first & second).mean()) == pytest.approx((0.2, 0.04), abs=0.012)


def test_the_environment_equals_evaluate_and_hides_missed_feedback():
    class AlwaysSender(api.Sender):
        def decide(self, holding, slots_left):
            return True

    environment, feedback = UplinkEnv(MIXED), []
    environment.reset(seed=4)
    while environment.agents:
        observations, _, _, _, infos = environment.step(dict.fromkeys(environment.agents, 1))
        assert all(environment.observation_space(name).contains(row) for name, row in observations.items())
        feedback.append(observations["alarm"][-1])
    (expected,) = api.evaluate(replace(MIXED, feedback_loss=0), [AlwaysSender], episodes=1, seed=4)
    assert infos["alarm"].items() <= expected.figures.items()
    assert 20 < feedback.count(api.UNKNOWN) < 60

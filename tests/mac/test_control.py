"""The operator's commands, and what happens when a model fails."""

import shutil
import time

import numpy as np
import pytest
from msgspec.structs import replace

from slotwise_protocol import messages
from slotwise_protocol.codec import decode_at_station
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.config import Clock
from slotwise_runtime.mac.events import GrantDecided
from slotwise_runtime.mac.uplink.online_training import OnlineTrainingRadio
from slotwise_runtime.models.manifest import SHIPPED
from slotwise_runtime.policies import registry
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import Trace
from support.models import create_failing_moq, create_failing_seqdqn
from support.simulated_network import FaultRates, InlineExecutor, SimulatedNetwork, create_config


def swap(network, name):
    return network.request("Swap", registry.resolve_policy(name, network.config.scenario))


def test_the_preference_holds_from_the_slot_that_was_promised():
    events = []
    network = SimulatedNetwork(create_config("moq-paper", "moq", preference=1.0), on_event=events.append)
    fast = network.run(slots=3000)["recent"]
    slot = network.request("Preference", 0.0).result["effective_slot"]
    fair = network.run(slots=3000)["recent"]
    assert min(e.slot for e in events if isinstance(e, GrantDecided) and e.preference == 0) == slot
    assert fair["fairness"] > max(fast["fairness"] + 0.02, 0.965)
    network.request("Preference", 1.0)
    assert network.run(slots=3000)["recent"]["throughput_mbps"] > fair["throughput_mbps"] + 0.05


def test_a_fairness_target_settles_and_holds_as_the_channel_changes():
    cell, target = load_scenario("moq-paper"), 0.97
    fading_away = Trace("", "snr_db", 1000, np.array([28, 26, 22, 20, 22, 26], "<f4").tobytes(), 0)
    moving = replace(cell.devices[0], distance_m=None, trace=fading_away)
    network = SimulatedNetwork(
        create_config(replace(cell, devices=(moving, *cell.devices[1:])), "moq", preference=1.0)
    )
    assert network.run(slots=1000)["recent"]["fairness"] < target - 0.02
    network.request("Fairness", target)
    network.run(slots=4500)
    statuses = [network.run(slots=100) for _ in range(60)]
    errors = np.abs([status["recent"]["fairness"] - target for status in statuses])
    assert np.mean(errors <= 0.01) > 0.9
    assert errors.max() < 0.02
    assert [status["fairness_target_state"] == "holding" for status in statuses] == [*(errors <= 0.01)]
    status = statuses[-1]
    assert status["fairness_target"] == target
    network.request("Preference", 0.25)
    status = network.run(slots=100)
    assert (status["preference"], status["fairness_target"]) == (0.25, None)


def test_status_says_when_a_fairness_target_is_out_of_reach(tmp_path):
    file = tmp_path / "cell.toml"
    devices = "".join(
        f'[[device]]\nname = "d{n}"\nsnr_db = 30\npackets_per_s = {n}\n' for n in (0, 500, 2000)
    )
    file.write_text(f'link = "downlink"\n{devices}')
    network = SimulatedNetwork(create_config(str(file), "moq"))
    network.request("Fairness", 0.95)
    status = network.run(slots=3000)
    assert (status["fairness_target_state"], status["preference"]) == ("out of reach", 0)
    assert "out of reach" in status["warnings"][0]
    network.request("Fairness", 0.1)
    status = network.run(slots=3000)
    assert (status["fairness_target_state"], status["preference"], status["warnings"]) == ("exceeded", 1, [])


def test_what_has_no_preference_says_so():
    assert "uplink" in SimulatedNetwork(create_config("dense-4", "tdma")).request("Preference", 0.5).error
    network = SimulatedNetwork(create_config("cell-3", "expb"))
    assert "expb has no preference" in network.request("Fairness", 0.9).error
    assert network.request("Preference", 0.2).result["warnings"] == ["expb ignores the preference"]


def test_a_downlink_swap_loses_no_slot():
    events = []
    network = SimulatedNetwork(create_config("cell-3", "moq"), on_event=events.append)
    network.run(slots=100)
    slot = swap(network, "round-robin").result["effective_slot"]
    assert network.cell.slot > slot
    status = network.run(slots=100)
    assert (status["policy"], status["on_time_ratio"]) == ("round-robin", 1)
    assert all(e.chosen == e.slot % 3 for e in events if isinstance(e, GrantDecided) and e.slot >= slot)


@pytest.mark.parametrize("seed", range(3))
def test_uplink_devices_switch_in_one_slot_whatever_the_network_does(seed):
    network = SimulatedNetwork(create_config("dense-12", "grant-free"), seed)
    used = []

    def record_reply(peer, _call, reply):
        last = decode_at_station(reply)[-1]
        if isinstance(last, messages.Reply):
            used.append((last.slot, peer.device.radio.policy_spec.name))

    network.on_frame = record_reply
    network.run(slots=100)
    network.fault_rates = FaultRates(lost=0.1, duplicated=0.1, delayed=0.1)
    network.get_peer("dev03").frozen_until = network.now + 3
    slot = swap(network, "seqdqn").result["effective_slot"]
    network.fault_rates = FaultRates()
    status = network.run(slots=4500)
    assert {(when >= slot, name) for when, name in used} == {(False, "grant-free"), (True, "seqdqn")}
    assert status["recent"]["urllc_score"] > 0.98


def test_if_one_device_cannot_load_a_policy_none_switches(tmp_path):
    network = SimulatedNetwork(create_config("dense-12", "tdma"))
    network.run(slots=50)
    directory = shutil.copytree(SHIPPED / "seqdqn-dense-12", tmp_path / "model")
    policy = registry.resolve_policy(str(directory), network.config.scenario)
    sorted(directory.glob("*.onnx"))[-1].unlink()
    assert "dev12 cannot load it" in network.request("Swap", policy).error
    status = network.run(slots=500)
    assert (status["policy"], status["urllc_score"]) == ("tdma", 1)
    assert {peer.device.radio.policy_spec.name for peer in network.peers.values()} == {"tdma"}


def test_a_baseline_takes_over_from_a_downlink_model_that_gives_nan(tmp_path, caplog):
    network = SimulatedNetwork(create_config("cell-3", create_failing_moq(tmp_path / "model")))
    assert network.run(slots=100)["warnings"] == []
    network.request("Preference", 1.0)
    status = network.run(slots=1000)
    assert (status["policy"], status["on_time_ratio"]) == ("max-weight", 1)
    assert "gives NaN" in status["warnings"][0]
    assert "max-weight took over" in caplog.text
    assert status["recent"]["throughput_mbps"] > 12
    assert swap(network, "moq").error is None
    assert network.run(slots=1)["warnings"] == []


def test_a_learners_error_is_named_and_its_phase_forfeited():
    def raise_disk_full(_seat, _model):
        raise UserError("No space left on device")

    config = create_config("dense-4", "tdma", clock=Clock.LOCKSTEP, learning=(1, 1))
    network = SimulatedNetwork(replace(config, policy=registry.UNTRAINED))
    for peer in network.peers.values():
        peer.device.radio = OnlineTrainingRadio(
            config.scenario, peer.device.config, None, InlineExecutor(), time.monotonic, raise_disk_full
        )
    status = network.run(slots=100)
    assert status["exploration_phases"] == {"done": 4, "total": 4, "forfeited": 4}
    assert "dev01 could not continue: 'No space left on device'" in status["warnings"]


def test_the_whole_uplink_falls_back_when_one_model_gives_nan(tmp_path):
    network = SimulatedNetwork(create_config("dense-12", create_failing_seqdqn(tmp_path / "model")))
    status = network.run(slots=1200)
    assert (status["policy"], status["recent"]["urllc_score"]) == ("tdma", 1)
    assert "dev01 reports" in status["warnings"][0]
    assert {peer.device.radio.policy_spec.name for peer in network.peers.values()} == {"tdma"}

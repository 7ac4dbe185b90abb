"""A running uplink cell changes its device table."""

import shutil

import msgspec
import pytest
from msgspec.structs import replace

from slotwise_protocol.codec import decode_response
from slotwise_runtime.mac.clock import Clock
from slotwise_runtime.models.manifest import SHIPPED
from slotwise_runtime.policies import registry
from slotwise_runtime.recording import file_format
from slotwise_runtime.recording.replay import replay
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import UplinkDeviceConfig as Row
from slotwise_runtime.scenario.schema import UplinkScenario
from slotwise_runtime.traffic.arrivals import create_arrival_stream
from support.simulated_network import FaultRates, SimulatedNetwork, create_config

KEPT = Row("kept", 10, 35, probability=0.9, jitter_slots=2)
EDITED, REMOVED = Row("edited", 4, 4, 1), Row("removed", 8, 8, 2, 0.7)
ADDED = Row("added", 1, 300, events_per_slot=0.1)
FIRST = UplinkScenario("first", 1.0, 200, (KEPT, EDITED, REMOVED))
SECOND = UplinkScenario("second", 1.0, 200, (ADDED, replace(EDITED, period_slots=12), KEPT))


def reconfigure(network, scenario, policy, added=()):
    """Request the change, start the `added` devices 0.2 s later, and return the response."""
    spec = registry.resolve_policy(policy, scenario) if isinstance(policy, str) else policy
    network.send_request(
        "Reconfigure", msgspec.msgpack.encode(scenario), spec, registry.resolve_fallback(scenario)
    )
    responses = network.station.control.responses
    network.run(seconds=0.2, until=lambda: responses)
    for name in added:
        network.start_device(name, scenario)
    network.run(until=lambda: responses)
    return decode_response(responses.pop()[1])[0]


def count_arrivals(row, first_slot, end_slot):
    return len(create_arrival_stream(row, Seed(0), 1).read_arrivals(first_slot, end_slot).slot)


@pytest.mark.parametrize("policy", ["round-robin", "grant-free", "tdma", "belief"])
@pytest.mark.parametrize("clock", list(Clock))
def test_every_packet_is_counted_once_and_the_recording_replays(policy, clock, tmp_path):
    config = create_config(FIRST, policy, clock=clock)
    records = [file_format.encode_header(file_format.create_header(config))]
    network = SimulatedNetwork(
        config, on_event=lambda event: records.append(file_format.encode_record(event))
    )
    network.delay_s = 400e-6 if clock is Clock.LOCKSTEP else network.delay_s
    network.run(slots=333)
    second_slot = reconfigure(network, SECOND, policy, ["added"]).result["effective_slot"]
    assert network.get_peer("removed").device.has_ended
    network.kill(network.get_peer("removed"))
    status = network.run(slots=500)
    assert [(each["name"], each["connected"]) for each in status["devices"]] == [
        ("kept", True), ("edited", True), ("added", True),
    ]  # fmt: skip
    assert all(each["recent"]["delivered"] > 10 for each in status["devices"])

    # A table with no traffic leaves no packet waiting, so the counts must equal the arrivals.
    third_slot = reconfigure(network, FIRST, policy, ["removed"]).result["effective_slot"]
    network.kill(network.get_peer("added"))
    network.run(slots=300)
    idle = replace(FIRST, devices=tuple(replace(row, probability=0.0) for row in FIRST.devices))
    end_slot = reconfigure(network, idle, "round-robin").result["effective_slot"]
    status = network.run(slots=10)
    first_table = [(0, second_slot), (third_slot, end_slot)]
    expected = {
        "kept": count_arrivals(KEPT, 0, end_slot),
        "edited": count_arrivals(SECOND.devices[1], second_slot, third_slot)
        + sum(count_arrivals(EDITED, *span) for span in first_table),
        "removed": sum(count_arrivals(REMOVED, *span) for span in first_table),
    }
    assert {each["name"]: each["delivered"] + each["expired"] for each in status["devices"]} == expected
    added_count = count_arrivals(ADDED, second_slot, third_slot)
    assert status["delivered"] + status["expired"] == sum(expected.values()) + added_count
    assert (status["warnings"], status["dropped_messages"]) == ([], {})

    file = tmp_path / "cell.rec"
    file.write_bytes(b"".join([*records, file_format.encode_record(file_format.EndOfFile("stop"))]))
    replayed = replay(file)
    assert (replayed["decisions"] > 300, replayed["different_decisions"]) == (True, 0)
    assert all(replayed[key] == status[key] for key in ("delivered", "expired", "delay_ms_p99", "devices"))
    assert [each.get("scenario") for each in replayed["commands"]] == ["second", "first", "first"]


def test_adding_a_device_to_a_table_that_fits_loses_no_packet():
    first = replace(FIRST, devices=(Row("a", 8, 8), Row("b", 8, 8)))
    second = replace(first, devices=(*first.devices, Row("c", 8, 2, 4)))
    network = SimulatedNetwork(create_config(first, "tdma"))
    network.run(slots=100)
    slot = reconfigure(network, second, "tdma", ["c"]).result["effective_slot"]
    status = network.run(slots=800 - network.cell.slot)
    assert status["expired"] == 0
    assert status["devices"][2]["delivered"] == len([t for t in range(slot, 800) if t % 8 == 4])


def test_lost_frames_a_frozen_device_and_a_restart_all_end_on_the_new_table():
    network = SimulatedNetwork(create_config(FIRST, "tdma", grace_s=1.0))
    network.run(slots=100)
    network.get_peer("edited").frozen_until = network.now + 2.5
    network.run(slots=500)
    network.fault_rates = FaultRates(lost=0.05, duplicated=0.05)
    assert reconfigure(network, SECOND, "tdma").error is None
    assert "absent devices (2 of 3): 'edited', 'added'" in network.get_status()["warnings"][-1]
    network.start_device("added", SECOND)
    network.kill(network.get_peer("kept"))
    stale = network.start_device("kept", FIRST)
    network.start_device("kept", SECOND)
    network.run(seconds=3)
    network.fault_rates = FaultRates()
    status = network.run(slots=2000)
    assert "device table" in stale.refusal
    assert [each["recent"]["urllc_score"] for each in status["devices"]] == [1, 1, 1]


def test_a_refused_table_changes_nothing(tmp_path):
    network = SimulatedNetwork(create_config("dense-12", "tdma"))
    scenario = load_scenario("dense-20")
    assert "still waiting" in reconfigure(network, scenario, "tdma").error
    network.run(slots=50)
    assert (
        "slot_ms is 1 in the cell and 2" in reconfigure(network, replace(scenario, slot_ms=2), "tdma").error
    )
    twins = replace(FIRST, devices=(KEPT, KEPT))
    assert "kept" in reconfigure(network, twins, network.config.policy).error
    directory = shutil.copytree(SHIPPED / "seqdqn-dense-20", tmp_path / "model")
    spec = registry.resolve_policy(str(directory), scenario)
    sorted(directory.glob("*.onnx"))[3].unlink()
    assert "nothing was changed: dev04 cannot load it" in reconfigure(network, scenario, spec).error
    status = network.run(slots=500)
    assert (status["scenario"], len(status["devices"]), status["urllc_score"]) == ("dense-12", 12, 1)

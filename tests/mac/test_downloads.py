"""A device downloads its scenario, its trace and its network from the base station."""

import shutil
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from slotwise_protocol import messages
from slotwise_protocol.codec import decode_at_device, encode
from slotwise_protocol.limits import CHUNK_BYTES
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.download import Download, DownloadInterruptedError
from slotwise_runtime.models.manifest import SHIPPED
from slotwise_runtime.policies import registry
from slotwise_runtime.policies.base import Policy
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import Trace
from support.simulated_network import SimulatedNetwork, create_config

SAMPLES = np.linspace(0, 20, CHUNK_BYTES * 5 // 4, dtype="<f4").tobytes()


def create_traced_network():
    scenario = load_scenario("cell-3")
    trace = Trace("drive.csv", "snr_db", 1.0, SAMPLES, 0.0)
    device = replace(scenario.devices[1], distance_m=None, snr_db=None, shadowing_db=0.0, trace=trace)
    scenario = replace(scenario, devices=(scenario.devices[0], device))
    return SimulatedNetwork(create_config(scenario, "round-robin"))


def fetch(network, *fields, certified_name=None):
    network.station.receive(b"x", encode([messages.Fetch(messages.VERSION, *fields)]), 0.0, certified_name)
    network.station.files.send_chunk()
    return decode_at_device(network.station.outbox.pop()[1])[0]


def test_a_downlink_device_gets_its_own_entry_and_trace():
    network = create_traced_network()
    scenario, _ = network.create_downloader("ue2").download_scenario()
    assert scenario == replace(network.config.scenario, devices=network.config.scenario.devices[1:])
    assert not network.station.files.transfers
    assert network.cell.config.scenario.devices[1].trace is None


def test_no_chunk_is_sent_while_a_slot_is_open_or_about_to_open():
    network = create_traced_network()
    network.run(slots=5)
    station, send_chunk, idle_times_s = network.station, network.station.files.send_chunk, []

    def record_chunk():
        if is_sent := send_chunk():
            idle_times_s.append(station.clock.get_earliest_open(station.cell.slot) - network.now)
            assert not station.is_collecting
        return is_sent

    station.files.send_chunk = record_chunk
    for index in range(5):
        request = messages.Fetch(messages.VERSION, "ue2", "trace", offset=index * CHUNK_BYTES)
        network.schedule(network.now + index * 0.00125, network.deliver_to_station, b"x", encode([request]))
    assert network.run(slots=10)["on_time_ratio"] == 1
    assert len(idle_times_s) == 5
    assert min(idle_times_s) > 0


def test_a_damaged_or_mixed_download_is_detected():
    network = create_traced_network()
    chunks = [fetch(network, "ue2", "trace", None, "", index * CHUNK_BYTES) for index in range(5)]

    def receive_chunks(last):
        download = Download(messages.Fetch(messages.VERSION, "ue2", "trace"))
        return [download.receive(encode([chunk])) for chunk in (chunks[0], *chunks[:4], last)], download

    accepted, download = receive_chunks(chunks[4])
    assert (accepted, download.content) == ([True, False, True, True, True, True], SAMPLES)
    with pytest.raises(UserError, match="fails its SHA-256"):
        receive_chunks(replace(chunks[4], data=bytes(CHUNK_BYTES)))
    with pytest.raises(DownloadInterruptedError):
        receive_chunks(replace(chunks[4], instance=99))


def test_the_base_station_serves_only_listed_files_to_their_device(tmp_path):
    directory = shutil.copytree(SHIPPED / "seqdqn-dense-12", tmp_path / "model")
    (tmp_path / "notes").write_text("private")
    network = SimulatedNetwork(create_config("dense-12", str(directory)), join=False)
    fingerprint = network.config.policy.fingerprint
    assert "does not list" in fetch(network, "dev01", "model", fingerprint, "../notes").reason
    assert "this key is that of" in fetch(network, "dev01", "scenario", certified_name="dev02").reason
    assert "did you mean" in fetch(network, "dev1", "scenario").reason
    assert fetch(network, "dev01", "model", "another", "manifest.json") == messages.Outdated()


def test_a_device_never_opens_the_path_in_an_offer(tmp_path):
    network = SimulatedNetwork(create_config("dense-12", "seqdqn"), join=False)
    device = network.start_device("dev01").device
    offer = messages.Offer(0, replace(network.config.policy, model=str(tmp_path / "absent")))
    device.receive(encode([offer]))
    assert device.radio.policy_spec == offer.policy


def test_a_scenario_from_an_earlier_base_station_is_outdated():
    network = SimulatedNetwork(create_config("dense-4", "tdma", grace_s=0), join=False)
    scenario, instance = network.create_downloader("dev01").download_scenario()
    device = network.start_device("dev01", scenario, downloaded_from=instance).device
    network.run(slots=50)
    assert not device.is_outdated
    network.restart_station()
    network.run(until=lambda: device.is_outdated)
    assert not network.station.sessions.connected


def test_a_policy_that_needs_a_missing_package_is_refused_by_name(monkeypatch):
    network = SimulatedNetwork(create_config("dense-4", "tdma"))
    network.run(slots=5)
    spec = registry.resolve_policy("beliefnet", network.config.scenario)
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setattr(Policy, "create_sender", lambda *_: __import__("numba"))
    assert "beliefnet needs numba, which this device's install lacks" in network.request("Swap", spec).error

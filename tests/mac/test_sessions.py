"""Devices that come, go, freeze and lie."""

import msgpack
import numpy as np
import pytest
from msgspec.structs import replace

from slotwise_protocol import messages
from slotwise_protocol.codec import decode_at_device, encode
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.mac.config import Clock
from slotwise_runtime.mac.events import GrantDecided
from slotwise_runtime.policies import registry
from slotwise_runtime.scenario.load import load_scenario
from support.commands import get_connected_names
from support.simulated_network import SimulatedNetwork, create_config

LINKS = [("cell-3", "max-weight"), ("dense-4", "tdma")]


def get_first_name(network):
    return network.config.scenario.devices[0].name


def start_guest(network, name):
    scenario = network.config.scenario
    return network.start_device(name, replace(scenario, devices=(replace(scenario.devices[1], name=name),)))


def compute_jain_index(values):
    return sum(values) ** 2 / (len(values) * sum(value**2 for value in values))


def test_slot_0_waits_for_all_or_for_the_grace():
    for grace_s, slots in ((None, 0), (1.0, 2000)):
        network = SimulatedNetwork(create_config("cell-3", "max-weight", grace_s=grace_s), join=False)
        assert network.run(seconds=3)["slots"] == 0
        network.start_device(get_first_name(network))
        status = network.run(seconds=3)
        assert status["slots"] == pytest.approx(slots, abs=60)
        assert [device["connected"] for device in status["devices"]] == [True, False, False]
        assert "2 of 3" in status["warnings"][0]
        assert "'ue2', 'ue3'" in status["warnings"][0]


@pytest.mark.parametrize(("scenario", "policy"), LINKS)
def test_a_frozen_device_is_shown_and_is_back_at_once(scenario, policy):
    network = SimulatedNetwork(create_config(scenario, policy))
    everyone = get_connected_names(network.run(slots=200))
    network.get_peer(get_first_name(network)).frozen_until = network.now + 2
    status = network.run(seconds=1.9)
    assert get_connected_names(status) == everyone - {get_first_name(network)}
    assert len(status["devices"]) == len(everyone)
    assert status["recent"]["on_time_ratio"] == 1
    assert get_connected_names(network.run(seconds=0.11)) == everyone
    recent = network.run(slots=1100)["devices"][0]["recent"]
    assert recent.get("urllc_score") == 1 or recent["share"] > 0.25


def test_a_silent_device_gets_no_grant_and_leaves_the_recent_fairness():
    events = []
    network = SimulatedNetwork(create_config("cell-3", "max-weight"), on_event=events.append)
    network.run(slots=200)
    network.get_peer(get_first_name(network)).frozen_until = 1e9
    status = network.run(slots=2000)
    assert 0 not in {event.chosen for event in events if isinstance(event, GrantDecided) and event.slot > 220}
    devices = status["devices"]
    assert status["recent"]["fairness"] == pytest.approx(
        compute_jain_index([d["recent"]["share"] for d in devices[1:]])
    )
    assert status["fairness"] == pytest.approx(compute_jain_index([d["share"] for d in devices]))
    assert devices[0]["recent"]["drop_ratio"] == 1


@pytest.mark.parametrize("policy", ["moq", "proportional-fair"])
@pytest.mark.parametrize("fault", ["always late", "often late", "acknowledges nothing"])
def test_a_device_that_wastes_its_grants_wastes_only_its_share(policy, fault):
    network = SimulatedNetwork(create_config("moq-paper", policy, preference=0.0))
    healthy = network.run(slots=1500)["recent"]["throughput_mbps"]
    peer, send = network.get_peer("ue2"), network.send

    def send_late(route, frame):
        if route == peer.route and network.random.random() < (1 if fault == "always late" else 0.3):
            network.schedule(network.now + 0.0025, network.deliver_to_station, route, frame)
        else:
            send(route, frame)

    if fault == "acknowledges nothing":
        peer.device.radio.handle_poll = lambda slot, _: [messages.Report(slot, 30.0)]
    else:
        network.send = send_late
    assert network.run(slots=3000)["recent"]["throughput_mbps"] > 0.8 * healthy


def test_a_repeated_hello_without_its_entry_does_no_harm():
    network = SimulatedNetwork(create_config("cell-3", "max-weight"))
    network.run(slots=10)
    peer = network.get_peer("ue1")
    hello = msgpack.unpackb(peer.device.build_hello())[0]
    del hello["entry"]
    network.send(peer.route, msgpack.packb([hello]))
    peer.frozen_until = network.now + 0.5
    assert len(get_connected_names(network.run(slots=1000))) == 3


def test_an_absent_uplink_device_stays_in_the_score():
    network = SimulatedNetwork(create_config("dense-4", "tdma", grace_s=0.1), join=False)
    for device in network.config.scenario.devices[1:]:
        network.start_device(device.name)
    status = network.run(slots=2000)
    (offline,) = evaluate(network.config.scenario, ["tdma"], episodes=1, slots=2000)
    absent = status["devices"][0]
    assert not absent["connected"]
    assert absent["delivered"] == 0
    assert (
        status["expired"] == absent["expired"] == pytest.approx(offline.devices["dev01"]["delivered"], abs=1)
    )


@pytest.mark.parametrize("policy", ["moq", "proportional-fair", "expb"])
def test_a_newcomer_does_not_starve_the_others_and_a_goodbye_removes_it(policy):
    events = []
    network = SimulatedNetwork(create_config("moq-paper", policy, preference=0.0), on_event=events.append)
    network.run(slots=1500)
    peer = start_guest(network, "new")
    status = network.run(slots=200)
    grants = [event.chosen for event in events if isinstance(event, GrantDecided)][-190:]
    assert 5 < grants.count(8) < 190 / 4
    assert "new" in get_connected_names(status)
    network.send_goodbye(peer)
    after = network.run(slots=5)
    assert [device["name"] for device in after["devices"]] == [
        d.name for d in network.config.scenario.devices
    ]
    assert after["throughput_mbps"] == pytest.approx(status["throughput_mbps"], rel=0.005)


def test_memory_stays_flat_as_devices_pass_and_their_packets_still_count():
    network = SimulatedNetwork(create_config("cell-3", "max-weight"))
    served = []
    for number in range(12):
        peer = start_guest(network, f"guest{number}")
        network.run(slots=400)
        network.send_goodbye(peer)
        network.run(slots=2)
        served.append(network.cell.totals[0, network.cell.device_indices[f"guest{number}"]])
    served += [*network.cell.totals[0, :3]]
    status = network.get_status()
    assert len(network.cell.devices) <= 3 + 4
    assert status["fairness"] == pytest.approx(compute_jain_index(served))
    bits = sum(served) * network.config.scenario.packet_bits
    assert status["throughput_mbps"] == pytest.approx(bits / status["slots"] / 1e3)


@pytest.mark.parametrize("clock", Clock)
@pytest.mark.parametrize(("scenario", "policy"), LINKS)
def test_a_live_name_is_refused_and_a_dead_one_is_taken_over(scenario, policy, clock):
    network = SimulatedNetwork(create_config(scenario, policy, clock=clock))
    network.run(slots=50)
    name = get_first_name(network)
    first, second = network.get_peer(name), network.start_device(name)
    status = network.run(until=lambda: second.refusal)
    assert f"a live device is already named '{name}'" in second.refusal
    assert (status["devices"][0]["pid"], status["on_time_ratio"]) == (first.device.config.pid, 1)
    network.kill(first)
    third = network.start_device(name)
    assert network.run(seconds=0.3)["devices"][0]["pid"] == third.device.config.pid


@pytest.mark.parametrize(("scenario", "policy"), LINKS)
def test_devices_join_a_restarted_station_and_take_its_terms(scenario, policy):
    network = SimulatedNetwork(create_config(scenario, policy, clock=Clock.LOCKSTEP))
    network.run(slots=300)
    for seed in (0, 5):
        network.restart_station(seed=seed)
        status = network.run(slots=500)
        (offline,) = evaluate(network.config.scenario, [policy], episodes=1, slots=500, seed=seed)
        assert all(status[key] == value for key, value in offline.figures.items() if key in status)


def test_each_difference_is_named_at_hello():
    network = SimulatedNetwork(create_config("cell-3", "max-weight"), join=False)
    cell, name = network.config.scenario, get_first_name(network)
    peers = {
        "its packet_bits is": network.start_device(name, replace(cell, packet_bits=7)),
        "the seed is 0 at the base station, and 9 at the device": network.start_device(name, seed=9),
        "the policy differs": network.start_device(name, policy=registry.resolve_policy("moq", cell)),
        "its link is downlink": network.start_device("dev01", load_scenario("dense-4")),
    }
    assert get_connected_names(network.run(seconds=0.1)) == set()
    for cause, peer in peers.items():
        assert cause in peer.refusal
    hello = msgpack.unpackb(network.start_device(name).device.build_hello())[0] | {"version": 2}
    network.station.receive(b"later", msgpack.packb([hello]), network.now)
    assert (
        "version is 1 at the base station, not 2" in decode_at_device(network.station.outbox[-1][1])[0].reason
    )


def test_a_key_speaks_for_its_own_device_alone():
    network = SimulatedNetwork(create_config("dense-4", "tdma"))
    network.run(slots=10)
    victim = network.get_peer("dev01")
    network.station.receive(b"other", victim.device.build_hello(), network.now, "dev02")
    assert "this key is that of 'dev02'" in decode_at_device(network.station.outbox[-1][1])[0].reason
    network.station.receive(victim.route, victim.device.build_goodbye(), network.now, "dev02")
    assert len(get_connected_names(network.run(slots=100))) == 4


def test_a_device_cannot_claim_what_it_was_not_given(caplog):
    network = SimulatedNetwork(create_config("cell-3", "round-robin"))
    network.run(slots=1)
    for name in get_connected_names(network.get_status()):
        network.get_peer(name).device.radio.handle_poll = lambda slot, _: [messages.Report(slot, 1e6, 10_000)]
    before = network.cell.totals[0].copy()
    dropped = network.run(slots=100)["dropped_messages"]
    # From its first grant on, each device reports a single sample and is polled in every slot.
    assert dropped == {"rejected": 1 + 2 + 3 * 98}
    assert np.array_equal(network.cell.totals[0], before)

    network = SimulatedNetwork(create_config("dense-4", "tdma"))
    network.get_peer("dev01").device.radio.handle_poll = lambda slot, _: [
        messages.Transmit(slot, 0, slot + 1)
    ]
    status = network.run(slots=400)
    assert status["devices"][0]["delivered"] <= 1
    assert status["dropped_messages"]["rejected"] > 390
    (warning,) = status["warnings"]
    assert "messages of 'dev01' were dropped: Transmit.packet=0" in warning
    assert "is not in the device's buffer" in caplog.text
    network.send(network.get_peer("dev02").route, encode([messages.Transmit(10**9, 0, 0)]))
    assert network.run(slots=2)["dropped_messages"]["unasked"] == 1


@pytest.mark.parametrize("block", [b"abc", np.float32([1, np.nan]).tobytes(), np.float32([-1]).tobytes()])
def test_an_invalid_block_of_samples_is_rejected_and_named(block):
    network = SimulatedNetwork(create_config("cell-3", "moq"))
    network.get_peer("ue1").device.radio.handle_poll = lambda slot, _: [messages.Report(slot, 5.0, 0, block)]
    status = network.run(slots=150)
    assert status["policy"] == "moq"
    assert status["devices"][0]["throughput_mbps"] == 0
    assert "whose messages are not valid" in status["warnings"][0]
    assert "next_rates_mbps must hold float32" in status["warnings"][1]

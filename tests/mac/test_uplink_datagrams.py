"""Real datagrams through a simulated uplink cell."""

import random

import pytest
from msgspec.structs import replace

from slotwise_runtime.daemon.prometheus import iter_samples
from slotwise_runtime.policies import registry
from slotwise_runtime.recording import file_format
from slotwise_runtime.recording.replay import replay
from slotwise_runtime.scenario.codec import encode_scenario
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import UplinkDeviceConfig, UplinkScenario
from support.simulated_network import FaultRates, SimulatedNetwork, create_config

ADDRESSES = {"ingress": "127.0.0.1:5001", "egress": "127.0.0.1:5002"}
OWN = UplinkDeviceConfig("own", 20, 6, **ADDRESSES)
SERVO = UplinkDeviceConfig("servo", 4, 2)
PLANT = UplinkScenario("plant", 1.0, 200, (OWN, SERVO, UplinkDeviceConfig("pump", 8, 8, 1, 0.5)))


def start_cell(scenario=PLANT, policy="tdma", **fields):
    config = create_config(scenario, policy, **fields)
    records = [file_format.encode_header(file_format.create_header(config))]
    network = SimulatedNetwork(
        config, on_event=lambda event: records.append(file_format.encode_record(event))
    )
    network.records = records
    network.run(slots=10)
    return network


def schedule_poisson(network, name, per_s, seconds):
    generator, time, payloads = random.Random(1), network.now, []
    while (time := time + generator.expovariate(per_s)) < network.now + seconds:
        payloads.append(b"secret %d " % len(payloads) + generator.randbytes(generator.randrange(40)))
        network.schedule_datagram(time, name, payloads[-1])
    return payloads


def get_delivered(network):
    return [payload for _, payload in network.station.delivered]


def replay_cell(network, tmp_path, **options):
    file = tmp_path / "cell.rec"
    file.write_bytes(b"".join([*network.records, file_format.encode_record(file_format.EndOfFile("stop"))]))
    assert b"secret" not in file.read_bytes()
    return replay(file, **options)


def create_dense_scenario():
    scenario = load_scenario("dense-12")
    return replace(scenario, devices=(replace(scenario.devices[0], **ADDRESSES), *scenario.devices[1:]))


@pytest.mark.parametrize(
    ("scenario", "policy", "min_score"),
    [(PLANT, None, 0.9), (PLANT, "tdma", 0.9), (create_dense_scenario(), "seqdqn", 0.85)],
)
def test_datagrams_at_random_times_are_served_and_replayed(scenario, policy, min_score, tmp_path):
    """The SeqDQN model expects periodic packets, so about one datagram in ten collides."""
    network = start_cell(scenario, policy)
    sent = schedule_poisson(network, scenario.devices[0].name, 50, 2)
    status = network.run(slots=2100)
    own, delivered = status["devices"][0], get_delivered(network)
    assert delivered == [payload for payload in sent if payload in delivered]
    assert (own["delivered"], own["delivered"] + own["expired"]) == (len(delivered), len(sent))
    assert status["worst_device_score"] > min_score
    replayed = replay_cell(network, tmp_path)
    assert (replayed["different_decisions"], replayed["devices"]) == (0, status["devices"])


def test_a_sleeping_device_sends_in_the_next_slot_that_opens():
    network = start_cell(replace(PLANT, devices=(OWN,)))
    network.run(slots=100)
    start_time = network.now + 0.0003
    network.schedule_datagram(start_time, "own", b"")
    network.run(until=lambda: network.station.delivered)
    assert (get_delivered(network), network.get_status()["delay_ms_p99"]) == ([b""], 1)
    assert network.now - start_time < 0.001 + 3 * network.delay_s
    assert network.get_peer("own").device.reply_count == 2


def test_oversize_and_overflow_are_dropped_and_counted():
    network = start_cell(replace(PLANT, devices=(replace(OWN, deadline_slots=1000),)))
    for payload in (bytes(2049), *[bytes(2048)] * 130):
        network.schedule_datagram(network.now, "own", payload)
    status = network.run(slots=400)
    assert (status["delivered"], status["expired"]) == (100, 0)
    assert status["dropped_datagrams"] == {"oversize": 1, "overflow": 30}
    samples = [each for each in iter_samples(status) if each.name == "device_dropped_datagrams"]
    assert {"device": "own", "cause": "overflow"} in [each.labels for each in samples if each.value == 30]


@pytest.mark.parametrize(
    ("scenario", "policy", "loss_ratio"),
    [(PLANT, None, 0.02), (PLANT, "tdma", 0), (create_dense_scenario(), "seqdqn", 0.06)],
)
def test_a_flood_makes_no_slot_late_and_leaves_the_others_their_service(scenario, policy, loss_ratio):
    network = start_cell(scenario, policy)
    schedule_poisson(network, scenario.devices[0].name, 2000, 1.5)
    status = network.run(slots=1500)
    assert status["on_time_ratio"] == 1
    assert status["devices"][0]["delivered"] > 1500 * scenario.devices[0].packets_per_slot
    others = [device["recent"] for device in status["devices"][1:]]
    assert sum(each["expired"] for each in others) <= loss_ratio * sum(each["delivered"] for each in others)


def test_datagrams_leave_once_and_in_order_under_faults_and_errors(tmp_path):
    network = start_cell(replace(PLANT, devices=(replace(OWN, deadline_slots=30, error_rate=0.2), SERVO)))
    network.fault_rates = FaultRates(lost=0.05, duplicated=0.05, delayed=0.05, truncated=0.02)
    sent = schedule_poisson(network, "own", 100, 2)
    own = network.run(slots=2600)["devices"][0]
    delivered = get_delivered(network)
    assert delivered == [payload for payload in sent if payload in delivered]
    assert (own["delivered"], own["delivered"] + own["expired"]) == (len(delivered), len(sent))
    assert own["urllc_score"] > 0.8
    rows = []
    assert replay_cell(network, tmp_path, on_row=rows.append)["different_decisions"] == 0
    sizes = [row["size_bytes"] for row in rows if row["device"] == "own" and row["delivered"]]
    assert sizes == [*map(len, delivered)]


def test_restarts_of_either_end_deliver_nothing_twice():
    network = start_cell(replace(PLANT, devices=(replace(OWN, deadline_slots=1000),)))
    payloads = [b"%d" % number for number in range(40)]
    for payload in payloads:
        network.schedule_datagram(network.now, "own", payload)
    network.run(until=lambda: len(network.station.delivered) == 10)
    network.restart_station()
    network.run(until=lambda: len(network.station.delivered) == 10)
    assert get_delivered(network) == payloads[10:20]
    network.kill(network.get_peer("own"))
    network.start_device("own")
    network.run(slots=500)
    network.schedule_datagram(network.now, "own", b"new")
    status = network.run(slots=10)
    assert (get_delivered(network)[10:], status["expired"]) == ([b"new"], 20)


def test_reconfigure_keeps_waiting_datagrams_and_refuses_a_remote_address(tmp_path):
    slow = replace(OWN, period_slots=200, deadline_slots=20_000)
    network = start_cell(
        replace(PLANT, devices=(slow, replace(SERVO, period_slots=1, deadline_slots=1))), "round-robin"
    )

    def reconfigure(*rows):
        scenario = replace(PLANT, devices=rows)
        spec = registry.resolve_policy("round-robin", scenario, live=True)
        return network.request("Reconfigure", encode_scenario(scenario), spec, spec).error

    assert "--allow-remote" in reconfigure(replace(slow, egress="192.0.2.1:5002"), SERVO)
    assert "different ports" in reconfigure(replace(slow, egress=slow.ingress), SERVO)
    sent = schedule_poisson(network, "own", 700, 0.3)
    assert reconfigure(slow, replace(SERVO, ingress="[::1]:1", egress="localhost:2")) is None
    assert 0 < len(get_delivered(network)) < len(sent)
    network.run(slots=300)
    network.schedule_datagram(network.now, "servo", b"secret")
    network.run(slots=5)
    assert get_delivered(network) == [*sent, b"secret"]
    assert reconfigure(replace(SERVO, name="own"), SERVO) is None
    status = network.run(slots=1100)
    assert (status["recent"]["delivered"], status["warnings"]) == (500, [])
    assert replay_cell(network, tmp_path)["devices"] == status["devices"]

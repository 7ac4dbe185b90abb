"""Real datagrams through a simulated downlink cell, on both radio models."""

import random

import pytest

from slotwise_runtime.mac.datagrams import Datagram, DatagramBatch
from slotwise_runtime.recording import file_format
from slotwise_runtime.recording.replay import replay
from slotwise_runtime.scenario.load import load_scenario
from support.simulated_network import FaultRates, SimulatedNetwork, create_config

ADDRESSES = {"ingress": "127.0.0.1:5001", "egress": "127.0.0.1:5002"}


def create_scenario(model, **own_keys):
    return load_scenario({
        "link": "downlink",
        "radio": {"model": model, "bandwidth_mhz": 10},
        "traffic": {"packets_per_s": 9000, "buffer_packets": 50, "initial_buffer": "full"},
        "device": [{"name": "near", "snr_db": 20}, {"name": "own", "snr_db": 5, **own_keys}],
    })  # fmt: skip


def send_payloads(network, payloads):
    network.station.link.datagrams.add_batch("own", DatagramBatch([*map(Datagram, payloads)]))


def get_delivered(network):
    return [payload for _, payload in network.get_peer("own").device.delivered]


@pytest.mark.parametrize("model", ["shannon", "nr"])
@pytest.mark.parametrize("budget", [{}, {"delay_budget_ms": 12}])
def test_datagrams_leave_whole_once_and_in_order_and_are_replayed(model, budget, tmp_path):
    config = create_config(create_scenario(model, **ADDRESSES, **budget), "round-robin")
    records = [file_format.encode_header(file_format.create_header(config, series_id=1))]
    network = SimulatedNetwork(
        config, on_event=lambda event: records.append(file_format.encode_record(event))
    )
    network.run(slots=1)
    network.fault_rates = FaultRates(duplicated=0.1)
    generator, sent = random.Random(0), []
    for _ in range(40):
        sent += [(b"secret %d " % (len(sent) + n)).ljust(generator.randint(20, 2048)) for n in range(8)]
        send_payloads(network, sent[-8:])
        network.run(slots=generator.randint(1, 20))
    status = network.run(slots=300)
    own, delivered = status["devices"][1], get_delivered(network)
    assert delivered == [payload for payload in sent if payload in {*delivered}]
    served_bits, delivered_bits = own["throughput_mbps"] * status["slots"] * 1e3, 8 * sum(map(len, delivered))
    if budget:
        assert 0 < own["late_ratio"] == pytest.approx(1 - len(delivered) / len(sent))
        assert own["delay_ms_p99"] <= 12
    else:
        assert len(delivered) + own["dropped_datagrams"].get("overflow", 0) == len(sent)
        assert served_bits == pytest.approx(delivered_bits, rel=1e-5)
    file = tmp_path / "cell.rec"
    file.write_bytes(b"".join([*records, file_format.encode_record(file_format.EndOfFile("stop"))]))
    replayed = replay(file)
    assert (replayed["different_decisions"], replayed["devices"]) == (0, status["devices"])
    assert b"secret" not in file.read_bytes()


def test_each_refused_datagram_is_counted_by_its_cause():
    network = SimulatedNetwork(create_config(create_scenario("shannon", **ADDRESSES), "round-robin"))
    send_payloads(network, [b"early"])
    network.run(slots=1)
    send_payloads(network, [bytes(2049), b"", *[bytes(2048)] * 59])
    assert network.run(slots=600)["dropped_datagrams"] == {"absent": 1, "oversize": 1, "overflow": 10}
    assert get_delivered(network) == [b"", *[bytes(2048)] * 49]

    send_payloads(network, [b"for the old process"] * 5)
    network.send_goodbye(network.get_peer("own"))
    network.run(slots=20)
    network.start_device("own")
    network.run(slots=20)
    send_payloads(network, [b"new"])
    network.run(slots=20)
    assert get_delivered(network) == [b"new"]


def test_both_ends_must_agree_on_the_ingress():
    network = SimulatedNetwork(
        create_config(create_scenario("shannon", **ADDRESSES), "round-robin"), join=False
    )
    peer = network.start_device("own", create_scenario("shannon"))
    network.run(seconds=0.1)
    assert "ingress" in peer.refusal

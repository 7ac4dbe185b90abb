"""Devices written from docs/protocol.md alone, with pyzmq and msgpack. They import nothing of slotwise."""

import hashlib
import json
import math
import os
import struct

import msgpack
import numpy as np
import pytest
import zmq

from support.datagrams import open_receiver, receive_datagrams


def run_device(name, scenario, build_reply, **hello_keys):
    """Join, and answer each poll with the message or frame `build_reply(slot, poll, offer)`."""
    hello = {"type": "hello", "version": 1, "name": name, "instance": 42, "scenario": scenario}
    hello |= hello_keys
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        socket.connect(f"ipc://{os.environ['SLOTWISE_RUNTIME_DIR']}/default.devices")
        for _ in range(100_000):
            if not socket.poll(250):
                socket.send(msgpack.packb([hello]))
                continue
            *poll, last = msgpack.unpackb(socket.recv())
            assert last["type"] != "refusal", last
            if last["type"] == "goodbye":
                return
            if last["type"] == "offer":
                offer = last
                hello |= {"seed": offer["seed"], "policy": offer["policy"]["fingerprint"], "adopts": True}
                socket.send(msgpack.packb([hello]))
            elif last["type"] == "slot":
                reply = build_reply(last["slot"], {m["type"]: m for m in poll}, offer)
                socket.send(msgpack.packb(reply if isinstance(reply, list) else [reply]))


@pytest.mark.parametrize("block_length", [0, 50])
def test_a_third_party_downlink_device_is_served(terminal, block_length):
    station = terminal.start("bs moq-paper --clock lockstep --slots 300 --grace-s 0 --json")
    scenario = {
        "link": "downlink", "slot_ms": "1", "packet_bits": "700", "buffer_packets": "100",
        "bandwidth_mhz": "1", "tx_power_dbm": "20", "noise_dbm_per_hz": "-174", "carrier_ghz": "2",
        "fading_correlation": "0.95", "fading": "rayleigh",
    }  # fmt: skip

    def build_reply(slot, poll, _offer):
        packets = min(poll["grant"]["packets"], math.floor(3.6 * 1000 / 700)) if "grant" in poll else 0
        block = {"next_rates_mbps": struct.pack("<f", 3.6) * block_length} if block_length else {}
        return {"type": "report", "slot": slot, "rate_mbps": 3.6, "acknowledged": packets} | block

    run_device("stranger", scenario, build_reply, entry={"packets_per_s": 50_000, "rate_mbps": 3.6})
    result = terminal.wait_for_result(station)
    assert result["throughput_mbps"] == pytest.approx(3.5)
    assert [device["name"] for device in result["devices"] if device["connected"]] == ["stranger"]


def test_a_third_party_uplink_device_delivers_every_packet(terminal):
    (terminal.directory / "one.csv").write_text(
        "name,period_ms,deadline_ms,offset_ms,probability\nvalve,10,3,4,0.5\n"
    )
    station = terminal.start("bs one.csv --policy round-robin --seed 9 --clock lockstep --slots 1000 --json")
    row = {"name": "valve", "period_slots": 10, "deadline_slots": 3, "offset_slots": 4, "probability": 0.5}
    table = hashlib.sha256(json.dumps([row], separators=(",", ":")).encode()).hexdigest()[:16]
    key = hashlib.sha256(b"evaluation/9/0/traffic/valve").digest()
    arrives = np.random.default_rng(int.from_bytes(key, "big")).random(101) < 0.5
    acknowledged = []

    def build_reply(slot, poll, _offer):
        if "ack" in poll:
            acknowledged.append(poll["ack"]["packet"])
        packet, age = divmod(slot - 4, 10)
        wake_slot = slot + 10 - age
        if age == 0 and arrives[packet]:
            return {"type": "transmit", "slot": slot, "packet": packet, "wake_slot": wake_slot}
        return {"type": "wait", "slot": slot, "wake_slot": wake_slot}

    run_device("valve", {"link": "uplink", "slot_ms": "1", "device table": table}, build_reply)
    result = terminal.wait_for_result(station)
    assert (result["delivered"], result["expired"]) == (arrives[:100].sum(), 0)
    assert sorted(set(acknowledged)) == np.flatnonzero(arrives[:99]).tolist()


@pytest.mark.parametrize("has_addresses", [False, True])
def test_a_third_party_uplink_device_delivers_packets_of_its_own(terminal, has_addresses):
    row = {"name": "siren", "period_slots": 100, "deadline_slots": 5, "offset_slots": 0, "probability": 1.0}
    alarms = [b"alarm %d" % number for number in range(29)]
    alarm_slots = [7 + 31 * number for number in range(29)]

    def build_reply(slot, poll, _offer):
        queue = poll["queue"]
        raised_count = sum(alarm_slot <= slot for alarm_slot in alarm_slots)
        sizes = [len(alarm) for alarm in alarms[queue["next_packet"] : raised_count]]
        frame = [{"type": "arrivals", "packet": queue["next_packet"], "sizes": sizes}]
        reply = {"type": "wait", "slot": slot, "wake_slot": [*alarm_slots, 2000][raised_count]}
        if queue.get("slots_left"):
            reply |= {"type": "transmit", "packet": queue["packet"], "payload": alarms[queue["packet"]]}
        return [*frame, reply]

    with open_receiver() as (receiver, egress):
        addresses = {"ingress": "127.0.0.1:1", "egress": egress} if has_addresses else {}
        lines = (["name,period_ms,deadline_ms", *addresses], ["siren,100,5", *addresses.values()])
        (terminal.directory / "one.csv").write_text("\n".join(map(",".join, lines)))
        station = terminal.start("bs one.csv --policy round-robin --clock lockstep --slots 1000 --json")
        table = hashlib.sha256(json.dumps([row | addresses], separators=(",", ":")).encode()).hexdigest()[:16]
        scenario = {"link": "uplink", "slot_ms": "1", "device table": table}
        run_device("siren", scenario, build_reply, own_packets=True)
        result = terminal.wait_for_result(station)
        assert (result["delivered"], result["expired"], result["warnings"]) == (29, 0, [])
        if has_addresses:
            assert receive_datagrams(receiver, 29) == alarms

"""Seeded faults of every kind at once, with the invariants checked in every slot.

SLOTWISE_FAULT_SLOTS sets the length of each run, and SLOTWISE_FAULT_SEED its seed.
"""

import hashlib
import os
from collections import Counter

import numpy as np
import pytest

from slotwise_protocol import messages
from slotwise_protocol.codec import decode_at_station
from slotwise_runtime.mac import events
from slotwise_runtime.policies import registry
from slotwise_runtime.recording import file_format
from slotwise_runtime.recording.replay import replay
from support.commands import get_connected_names
from support.simulated_network import FaultRates, SimulatedNetwork, create_config

SLOTS = int(os.environ.get("SLOTWISE_FAULT_SLOTS", "12000"))


class DownlinkAudit:
    """Each packet is served, dropped or waiting, and none is served that its device did not acknowledge."""

    def __init__(self, config):
        self.capacity = config.scenario.buffer_packets
        self.offered = np.full(len(config.scenario.devices), float(self.capacity))
        self.names = [device.name for device in config.scenario.devices]
        self.acknowledged = {}

    def on_reply(self, peer, reply):
        if reply.acknowledged:
            self.acknowledged[reply.slot] = (self.names.index(peer.device.config.name), reply.acknowledged)

    def on_slot(self, cell, event):
        served, dropped = cell.totals[:2]
        backlog = cell.queues.backlog[0]
        assert (self.offered == served + dropped + backlog).all()
        assert 0 <= backlog.min() <= backlog.max() <= self.capacity
        self.offered += np.frombuffer(event.arrivals, "<f4")
        now = [
            (index, packets) for index, packets in enumerate(np.frombuffer(event.served, "<f4")) if packets
        ]
        assert now in ([], [self.acknowledged.pop(event.slot, None)])


class UplinkAudit:
    """Each packet of the spec's own traffic formula is delivered, expired or waiting, exactly once."""

    def __init__(self, config):
        self.table = config.scenario.devices
        self.arrives = [
            self.create_rng(config.seed, d.name).random(SLOTS + 10_000) < d.probability for d in self.table
        ]
        self.waiting, self.delivered, self.expired = {}, Counter(), Counter()
        self.transmitted, self.last_delivered = {}, {}

    @staticmethod
    def create_rng(seed, name):
        return np.random.default_rng(
            int(hashlib.sha256(f"evaluation/{seed}/0/traffic/{name}".encode()).hexdigest(), 16)
        )

    def on_reply(self, peer, reply):
        index = peer.device.radio.seat.devices[0]
        assert peer.device.radio.delivered_packet <= self.last_delivered.get(index, -1), (
            "it took an ACK that was not its own"
        )
        if isinstance(reply, messages.Transmit):
            self.transmitted[reply.slot, index] = reply.packet

    def on_slot(self, cell, event):
        assert cell.totals[:2].tolist() == [
            [c[index] for index in range(len(self.table))] for c in (self.delivered, self.expired)
        ]
        for index, device in enumerate(self.table):
            packet, age = divmod(event.slot - device.offset_slots, device.period_slots)
            if packet >= 0 and age == 0 and self.arrives[index][packet]:
                self.waiting[index] = packet
            if index in event.sent:
                assert self.transmitted.pop((event.slot, index)) == self.waiting[index]
            if event.sent == [index]:
                self.last_delivered[index] = self.waiting.pop(index)
                self.delivered[index] += 1
            elif age == device.deadline_slots - 1 and index in self.waiting:
                del self.waiting[index]
                self.expired[index] += 1


def inject_random_fault(network, choices):
    """One fault or command, at random."""
    random = network.random
    name = random.choice(network.config.scenario.devices).name
    peer = next((peer for peer in network.peers.values() if peer.device.config.name == name), None)
    match random.choice(
        ["faults", "no faults", "freeze", "kill", "goodbye", "duplicate", "stall", "flood", "swap", "steer"]
    ):
        case "faults":
            network.fault_rates = FaultRates(*(random.random() * 0.2 for _ in range(4)))
        case "no faults":
            network.fault_rates = FaultRates()
        case "freeze" if peer:
            peer.frozen_until = network.now + random.expovariate(3)
        case "kill" if peer:
            network.kill(peer)
        case "goodbye" if peer and network.cell.slot:
            network.send_goodbye(peer)
        case "stall":
            network.stalled_until = network.now + random.expovariate(30)
        case "flood":
            for _ in range(100):
                network.send(
                    random.choice([b"stranger", *network.peers]), random.randbytes(random.randint(1, 40))
                )
        case "swap":
            network.send_request("Swap", random.choice(choices))
        case "steer":
            network.send_request(random.choice(["Preference", "Fairness"]), random.random())
        case _:
            network.start_device(name)


@pytest.mark.parametrize("seed", [int(os.environ.get("SLOTWISE_FAULT_SEED", "0"))])
@pytest.mark.parametrize(
    ("scenario", "names", "audit_class"),
    [
        ("cell-3", ["moq", "random", "proportional-fair"], DownlinkAudit),
        ("dense-20", ["seqdqn", "belief", "grant-free", "tdma"], UplinkAudit),
    ],
)
def test_no_fault_takes_a_packet_out_of_the_count(scenario, names, audit_class, seed, tmp_path):
    config = create_config(scenario, names[0], seed=seed)
    choices = [registry.resolve_policy(name, config.scenario) for name in names]
    audit, recording = audit_class(config), (tmp_path / "recording").open("wb")
    recording.write(file_format.encode_header(file_format.create_header(config, series_id=1)))

    def on_event(event):
        recording.write(
            file_format.encode_activation(event, config.scenario.link)
            if isinstance(event, events.PolicyActivated)
            else file_format.encode_record(event)
        )
        if isinstance(event, events.DownlinkSlotEnded | events.UplinkSlotEnded):
            audit.on_slot(network.cell, event)

    def on_frame(peer, _call, frame):
        if isinstance(reply := decode_at_station(frame)[-1], messages.Reply):
            audit.on_reply(peer, reply)

    network = SimulatedNetwork(config, seed, on_event)
    network.on_frame = on_frame
    network.run(slots=10)
    while network.cell.slot < SLOTS:
        inject_random_fault(network, choices)
        network.run(slots=network.random.randint(1, 200))
        assert len(network.station.sessions.by_route) <= len(config.scenario.devices)

    network.fault_rates = FaultRates()
    everyone = {device.name for device in config.scenario.devices}
    for name in sorted(everyone):
        network.start_device(name)
    for peer in network.peers.values():
        peer.frozen_until = min(peer.frozen_until, network.now)
    assert get_connected_names(network.run(seconds=3)) == everyone
    network.station.control.responses.clear()
    assert network.request("Swap", choices[0]).error is None
    status = network.run(slots=1100)
    assert status["recent"]["on_time_ratio"] == 1
    metric, minimum = ("urllc_score", 0.97) if config.scenario.link == "uplink" else ("throughput_mbps", 12)
    assert status["recent"][metric] > minimum
    assert {"late", "malformed", "repeated", "refused"} <= status["dropped_messages"].keys()

    recording.close()
    replayed = replay(tmp_path / "recording")
    assert replayed["decisions"] > SLOTS / 4
    assert replayed["different_decisions"] == 0
    assert all(
        replayed[key] == status[key] for key in ("slots", "recent", "devices", "on_time_ratio", "policy")
    )
    assert replayed["warnings"][:-1] == network.get_status(final=True)["warnings"]

"""Live cells with QoS traffic or the NR radio, on the simulated network."""

import numpy as np
import pytest
from msgspec.structs import replace

from slotwise_protocol import messages
from slotwise_protocol.codec import decode_at_device, decode_at_station
from slotwise_runtime.daemon.prometheus import iter_samples
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.mac.config import Clock
from slotwise_runtime.mac.downlink.cell import DownlinkCell
from slotwise_runtime.mac.events import GrantDecided
from slotwise_runtime.phy.nr_channel import NrChannel
from slotwise_runtime.policies.registry import resolve_policy
from slotwise_runtime.scenario.codec import decode_scenario
from slotwise_runtime.traffic.packet_buffers import END_BIT, HEAD_BIT
from support.downlink import create_trace_device
from support.nr import BULK, CONTROL, VIDEO, create_cell, create_nr_cell
from support.simulated_network import SimulatedNetwork, create_config

DEVICES = (CONTROL, VIDEO, BULK, {"snr_db": 0, "packets_per_s": 900, "guaranteed_mbps": 0.5})
NR_CELL = replace(create_nr_cell(*DEVICES), episode_slots=50)
TDD_CELL = create_nr_cell(
    *DEVICES, traffic={"initial_buffer": "full"}, subcarrier_spacing_khz=30, tdd_pattern="DDDSU", subbands=24,
    csi_period_ms=0.5, csi_delay_ms=0,
)  # fmt: skip
TRACE_CELL = replace(
    create_nr_cell(BULK, csi_period_ms=150, csi_delay_ms=100),
    devices=(
        create_trace_device([3, 0, 15, 9.5], "cqi", sample_ms=70),
        create_trace_device([9], "mbps", name="b"),
    ),
)
SHANNON_CELL = replace(create_cell(*DEVICES, bandwidth_mhz=5), episode_slots=50)


@pytest.mark.parametrize(
    ("scenario", "policy"),
    [(NR_CELL, "exp-rule"), (TDD_CELL, "random"), (TRACE_CELL, "round-robin"), (SHANNON_CELL, "srsran-qos")],
)
def test_lockstep_equals_evaluate_on_a_bad_network(scenario, policy):
    network = SimulatedNetwork(create_config(scenario, policy, seed=3, clock=Clock.LOCKSTEP, slots=800))
    network.fault_rates.duplicated, network.fault_rates.delayed, network.fault_rates.lost = 0.05, 0.05, 0.002
    status = network.run(slots=800)
    (offline,) = evaluate(scenario, [policy], episodes=1, slots=800, seed=3)
    for live, expected in [
        (status, offline.figures),
        *((d, offline.devices[d["name"]]) for d in status["devices"]),
    ]:
        metrics = {key: value for key, value in expected.items() if not key.endswith("_ci95")}
        assert {key: live[key] for key in metrics} == metrics


def test_a_device_nacks_a_tenth_of_its_new_blocks_and_sleeps_without_one():
    scenario = create_nr_cell(BULK, {"snr_db": 10, "packets_per_s": 0})
    network, acks, idle_polls = SimulatedNetwork(create_config(scenario, "pf-backlogged")), [], []

    def record_frame(peer, poll, reply):
        if isinstance(reply := decode_at_station(reply)[-1], messages.Harq):
            block = decode_at_device(poll)[0]
            if peer.device.config.name == "d1":
                idle_polls.append(reply.slot)
            elif block.first_slot == block.slot:
                acks.append(reply.ack)

    network.on_frame = record_frame
    status = network.run(slots=1000)
    assert acks.count(False) / len(acks) == pytest.approx(0.1, abs=0.02)
    assert len(idle_polls) <= 6
    names = {sample.name for sample in iter_samples(status)}
    assert {"best_effort_mbps", "recent_best_effort_mbps", "unmet_devices"} <= names


def test_no_decision_sees_a_report_before_it_is_due(monkeypatch):
    def list_observations():
        def record_observation(event):
            if isinstance(event, GrantDecided):
                queues = network.cell.queues
                observations.append((queues.subband_rate.tobytes(), queues.state.tobytes()))

        observations = []
        network = SimulatedNetwork(create_config(NR_CELL, "pf-backlogged"), on_event=record_observation)
        network.run(slots=110)
        return observations

    def sample_other_reports(channel, first_sample, sample_block=NrChannel.sample_block):
        block = sample_block(channel, first_sample)
        block.cqi[20:] = 15 - block.cqi[20:]
        return block

    original = list_observations()
    monkeypatch.setattr(NrChannel, "sample_block", sample_other_reports)
    # Report 20 describes slot 99, and is 2 slots old in slot 101.
    assert [a == b for a, b in zip(original, list_observations(), strict=True)].index(False) == 101


def test_devices_come_and_go_on_a_lossy_network_and_every_bit_is_counted():
    network = SimulatedNetwork(create_config(NR_CELL, "exp-rule"))
    network.run(slots=100)
    network.fault_rates.lost = network.fault_rates.delayed = 0.02
    network.start_device("guest", replace(NR_CELL, devices=(replace(NR_CELL.devices[0], name="guest"),)))
    network.get_peer("d0").frozen_until = network.now + 0.3
    network.run(slots=600)
    network.fault_rates.lost = network.fault_rates.delayed = 0
    network.send_goodbye(network.get_peer("d1"))
    network.run(slots=300)
    network.start_device("d1")
    status = network.run(slots=1300)
    assert [device["connected"] for device in status["devices"]] == [True] * 5
    assert "d0" in status["unmet_devices"]
    assert status["recent"]["late_ratio"] < 0.02
    assert status["recent"]["delay_ms_p50"] <= 5
    served, dropped, arrived = np.delete(network.cell.totals[:3], 2, 1) * 700
    cursors = np.delete(network.cell.simulator.buffers.cursors[0], 2, 0)
    assert arrived - served - dropped == pytest.approx(cursors[:, END_BIT] - cursors[:, HEAD_BIT], abs=0.01)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda slot: messages.Report(slot, 1.0), "replies with Harq"),
        (lambda slot: messages.Harq(slot, None, b"\x01" * 14), "reports of 13 bytes"),
        (lambda slot: messages.Harq(slot, None, b"\x10" * 13), "from 0 to 15"),
    ],
)
def test_an_invalid_reply_is_dropped_and_the_others_are_served(reply, cause):
    network = SimulatedNetwork(create_config(create_nr_cell(BULK, BULK), "pf-backlogged"))
    network.run(slots=1)
    network.get_peer("d0").device.radio.handle_poll = lambda slot, _: [reply(slot)]
    status = network.run(slots=300)
    assert cause in " ".join(status["warnings"])
    assert status["devices"][1]["throughput_mbps"] > 15


@pytest.mark.parametrize("scenario", [NR_CELL, SHANNON_CELL])
def test_a_cell_with_no_device_has_a_status(scenario):
    status = DownlinkCell(
        replace(create_config(scenario, "max-weight"), scenario=replace(scenario, devices=()))
    ).get_status()
    assert (status.best_effort_mbps, status.delay_ms_p99, status.unmet_devices) == (None, None, [])


def test_an_operator_can_tune_a_rule_for_a_cell_with_a_long_trace():
    traced = replace(create_trace_device([3] * 10**5 + [12] * 10**5, "cqi"), delay_budget_ms=10)
    scenario = replace(NR_CELL, devices=(traced, NR_CELL.devices[2]))
    network = SimulatedNetwork(create_config(scenario, "max-weight"))
    described = decode_scenario(network.request("Describe").result["scenario"])
    trace = described.devices[0].trace
    assert (trace.sample_ms, np.frombuffer(trace.samples, "<f4").tolist()) == (
        4,
        [3] * 25_000 + [12] * 25_000,
    )
    assert resolve_policy("m-lwdf", described, live=True).parameters


class SharedCoreNetwork(SimulatedNetwork):
    """The devices reply one after the other, each after `reply_s`."""

    reply_s = busy_until = 0.0

    def send(self, route, frame):
        self.busy_until = max(self.busy_until, self.now) + self.reply_s * self.random.uniform(0.8, 1.2)
        self.schedule(self.busy_until, self.deliver_to_station, route, frame)


def test_a_cell_whose_replies_overrun_the_slot_keeps_most_of_its_throughput():
    scenario = create_nr_cell(*[BULK] * 12)
    network = SharedCoreNetwork(create_config(scenario, "pf-backlogged"))
    network.reply_s = 170e-6
    status = network.run(slots=800)
    (offline,) = evaluate(scenario, ["pf-backlogged"], episodes=1, slots=800)
    assert status["on_time_ratio"] < 0.9
    assert status["throughput_mbps"] > 0.65 * offline.figures["throughput_mbps"]

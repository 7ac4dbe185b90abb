"""The two clocks, on the simulated network."""

import cProfile
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from slotwise_protocol import messages
from slotwise_protocol.codec import decode_at_device, decode_at_station
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.mac.config import Clock
from slotwise_runtime.mac.events import DownlinkSlotEnded, GrantDecided, Timing, UplinkSlotEnded
from slotwise_runtime.scenario.schema import UplinkDeviceConfig, UplinkScenario
from support.simulated_network import SimulatedNetwork, create_config

DOWNLINK = ["moq", "max-weight", "proportional-fair", "expb", "round-robin", "random"]
UPLINK = ["seqdqn", "grant-free", "round-robin", "tdma", "belief"]
LONG_PERIODS = UplinkScenario(
    "long",
    1,
    200,
    (
        UplinkDeviceConfig("a", 700, 600, 30, 0.7),
        UplinkDeviceConfig("b", 1, 1, 0, 0.2),
        UplinkDeviceConfig("c", 300, 2, 900),
    ),
)


@pytest.mark.parametrize(
    ("scenario", "policy"),
    [*(("cell-3", p) for p in DOWNLINK), *(("dense-20", p) for p in UPLINK), (LONG_PERIODS, "grant-free")],
)
def test_lockstep_equals_evaluate_on_a_bad_network_too(scenario, policy):
    config = create_config(scenario, policy, seed=3, preference=0.3, clock=Clock.LOCKSTEP, slots=2600)
    network = SimulatedNetwork(config)
    network.fault_rates.duplicated, network.fault_rates.delayed, network.fault_rates.lost = 0.05, 0.05, 0.002
    status = network.run(slots=2600)
    (offline,) = evaluate(config.scenario, [policy], [0.3], episodes=1, slots=2600, seed=3)
    for live, expected in [
        (status, offline.figures),
        *((d, offline.devices[d["name"]]) for d in status["devices"]),
    ]:
        metrics = {key: value for key, value in expected.items() if not key.endswith("_ci95")}
        assert {key: live[key] for key in metrics} == metrics


@pytest.mark.parametrize(("scenario", "policy"), [("cell-3", "moq"), ("dense-20", "seqdqn")])
def test_real_time_with_no_late_slot_equals_lockstep(scenario, policy):
    realtime, lockstep = (
        SimulatedNetwork(create_config(scenario, policy, clock=clock)).run(slots=1500) for clock in Clock
    )
    assert realtime["on_time_ratio"] == 1
    assert realtime["wall_s"] == pytest.approx(1.5, abs=0.002)
    assert [d["recent"] for d in realtime["devices"]] == [d["recent"] for d in lockstep["devices"]]


@pytest.mark.parametrize(("scenario", "metric"), [("cell-3", "throughput_mbps"), ("dense-4", "delivered")])
def test_late_is_silent_and_the_cell_says_why(scenario, metric):
    network = SimulatedNetwork(create_config(scenario, "round-robin", lead=False))
    network.delay_s = 0.0006
    status = network.run(slots=1000)
    assert status[metric] == 0
    assert status["late_slots"]["late_reply"] > 100
    assert "take longer than a slot of 1 ms" in status["warnings"][0]
    assert "lockstep" in status["warnings"][0]


@pytest.mark.parametrize("lead", [False, True])
def test_a_slot_begins_at_most_one_slot_early_and_ends_on_the_grid(lead):
    network, polled_at = SimulatedNetwork(create_config("cell-3", "max-weight", lead=lead)), {}
    network.on_frame = lambda peer, _call, _reply: polled_at.setdefault(
        peer.device.slot, network.now - network.delay_s
    )
    network.run(slots=100)
    assert [polled_at[slot] - polled_at[0] for slot in range(100)] == pytest.approx(
        np.arange(100) / 1e3, abs=1e-6
    )
    # The devices stop as a slot is polled. With the lead, that slot's deadline is two slots away.
    for frozen_ms, late in ((0.8, 0), (1.8, 0 if lead else 1), (2.8, 1 if lead else 2)):
        before = sum(network.run(slots=20)["late_slots"].values())
        for peer in network.peers.values():
            peer.frozen_until = polled_at[0] + (network.cell.slot + frozen_ms) / 1e3
        assert sum(network.run(slots=20)["late_slots"].values()) - before == late


def test_a_late_device_is_not_called_before_it_next_has_work():
    calls = []
    network = SimulatedNetwork(create_config("dense-4", "tdma", lead=False))
    network.delay_s, network.on_frame = 0.0006, lambda *_: calls.append(network.now)
    network.run(slots=2000)
    delivered_offline = evaluate(network.config.scenario, ["tdma"], episodes=1, slots=2000)[0].figures[
        "delivered"
    ]
    assert delivered_offline <= len(calls) < 4 * 2000 / 20


def test_after_a_stall_the_cell_rejoins_the_grid():
    events = []
    network = SimulatedNetwork(create_config("cell-3", "max-weight", lead=False), on_event=events.append)
    network.run(slots=100)
    network.stalled_until = network.now + 0.3
    status = network.run(slots=900)
    timings = [event.timing for event in events if isinstance(event, DownlinkSlotEnded)]
    assert timings.count(Timing.SKIPPED) == pytest.approx(300, abs=1)
    assert set(timings[403:]) == {Timing.ON_TIME}
    assert status["on_time_ratio"] == pytest.approx(0.7, abs=0.002)
    assert status["wall_s"] == pytest.approx(1.0, abs=0.001)
    assert all(device["connected"] for device in status["devices"])
    assert "did not get the processor" in status["warnings"][0]


def test_an_idle_device_sleeps_and_no_packet_waits_for_it():
    replies = []
    network = SimulatedNetwork(create_config("sparse-12", "grant-free"))
    network.on_frame = lambda _peer, _call, reply: replies.append(decode_at_station(reply)[-1])
    status = network.run(slots=1000)
    (offline,) = evaluate(network.config.scenario, ["grant-free"], episodes=1, slots=1000)
    assert (status["delivered"], status["expired"]) == (
        offline.figures["delivered"],
        offline.figures["expired"],
    )
    assert sum(isinstance(reply, messages.Reply) for reply in replies) < 12 * 1000 / 10


def test_a_downlink_slot_wakes_the_granted_device_and_few_others():
    polls, events = [], []
    network = SimulatedNetwork(create_config("cell:64", "moq"), on_event=events.append)
    network.on_frame = lambda peer, poll, _reply: polls.append(
        (peer.device.config.name, decode_at_device(poll))
    )
    assert network.run(slots=1500)["on_time_ratio"] == 1
    polls = [(name, poll) for name, poll in polls if isinstance(poll[-1], messages.Slot)]
    granted = {poll[0].slot: name for name, poll in polls if isinstance(poll[0], messages.Grant)}
    chosen = {event.slot: f"ue{event.chosen + 1}" for event in events if isinstance(event, GrantDecided)}
    assert granted == {slot: chosen[slot] for slot in range(1500)}
    # A device that is never granted is polled once in 200 slots.
    assert len(polls) <= 1500 * (1 + 64 / 200)
    assert max(Counter(poll[-1].slot for _, poll in polls).values()) <= 4


@pytest.mark.parametrize("policy", ["moq", "proportional-fair"])
def test_no_policy_sees_a_future_sample_or_the_length_of_a_block(policy):
    def list_grants(edit_block):
        events = []
        network = SimulatedNetwork(
            create_config("cell-3", policy, clock=Clock.LOCKSTEP), on_event=events.append
        )
        for peer in network.peers.values():

            def handle_poll(slot, poll, original=peer.device.radio.handle_poll):
                (report,) = original(slot, poll)
                rates = edit_block(slot + 1, np.frombuffer(report.next_rates_mbps, "<f4").copy())
                return [replace(report, next_rates_mbps=rates.tobytes())]

            peer.device.radio.handle_poll = handle_poll
        network.run(slots=600)
        return [event.chosen for event in events if isinstance(event, GrantDecided)]

    def scramble_from_slot_300(first_slot, rates):
        future = rates[max(300 - first_slot, 0) :]
        future[:] = np.random.default_rng(first_slot).uniform(0, 40, len(future))
        return rates

    expected = list_grants(lambda _, rates: rates)
    assert list_grants(lambda _, rates: rates[:0]) == expected
    assert list_grants(lambda first_slot, rates: rates[: first_slot % 7]) == expected
    scrambled = list_grants(scramble_from_slot_300)
    # The decision of slot 301 is the first that may use the sample of slot 300.
    assert scrambled[:301] == expected[:301]
    assert scrambled[301:] != expected[301:]


def test_no_uplink_policy_sees_a_wake_up_hint():
    def list_transmissions(always_wake):
        events = []
        network = SimulatedNetwork(create_config("dense-20", clock=Clock.LOCKSTEP), on_event=events.append)
        for peer in network.peers.values() if always_wake else ():
            peer.device.radio._find_wake_slot = lambda _packet, slot: slot + 1
        network.run(slots=400)
        return [sorted(event.sent) for event in events if isinstance(event, UplinkSlotEnded)]

    assert list_transmissions(always_wake=True) == list_transmissions(always_wake=False)


@pytest.mark.parametrize("work_ms", [1.33, 2.0])
def test_an_overloaded_cell_skips_slots_and_serves_the_rest_in_full(work_ms):
    events = []
    network = SimulatedNetwork(create_config("cell-24", "moq"), on_event=events.append)
    network.delay_s, network.step_s = 0.3 * work_ms / 1e3, 0.4 * work_ms / 1e3
    status = network.run(slots=3000)
    (offline,) = evaluate(network.config.scenario, ["moq"], episodes=1, slots=3000)
    assert status["throughput_mbps"] > 0.85 / work_ms * offline.figures["throughput_mbps"]
    assert status["late_slots"]["late_reply"] < 0.1 * status["late_slots"]["skipped"]
    assert "too short" in status["warnings"][0]


@pytest.mark.parametrize(("scenario", "max_calls"), [("moq-paper", 110), ("cell:64", 110), ("dense-28", 220)])
def test_the_calls_of_a_slot_are_bounded(scenario, max_calls):
    """The count covers the base station and its devices, and unlike a timing it is deterministic."""
    network = SimulatedNetwork(create_config(scenario))
    network.run(slots=50)
    profile = cProfile.Profile()
    profile.runcall(network.run, slots=500)
    calls = [
        entry.callcount
        for entry in profile.getstats()
        if "slotwise_" in getattr(entry.code, "co_filename", "")
    ]
    assert 20 < sum(calls) / 500 < max_calls

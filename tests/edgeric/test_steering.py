"""What the bridge does to the stand-in gNB's cell. `test_stand_in.py` shows the faults that it must avoid."""

import copy

import pytest
from gnb_model import Device, Gnb, Link

from slotwise_runtime.edgeric.config import GnbConfig
from slotwise_runtime.edgeric.harm_monitor import REQUIRED_SETTINGS
from slotwise_runtime.recording.file_format import Header
from slotwise_runtime.recording.players import DownlinkPlayer, ReplayContext
from support.gnb import create_bridge, create_devices, list_mbps, run_slots


@pytest.mark.parametrize(("policy", "preference"), [("moq", 0.5), ("moq", 1.0), ("max-weight", 0.5)])
def test_no_device_waits_more_than_five_slots_for_each_device(policy, preference):
    gnb, bridge = Gnb(create_devices([15, 12, 8, 4])), create_bridge(policy, preference)
    served_slots = {rnti: [0] for rnti in gnb.devices}
    for _ in range(500):
        gnb.run_slot()
        answer = bridge.handle_frame(gnb.encode_metrics(), gnb.slot / 1e3, 1e9)
        if answer is not None and bridge.admit_answer(gnb.slot / 1e3):
            gnb.answers.append(answer)
        for rnti, device in gnb.devices.items():
            served_slots[rnti] += [gnb.slot] * bool(device.downlink.scheduled_bytes)
    # Several devices can be overdue at once, and a slot may be left unanswered.
    gaps = [b - a for slots in served_slots.values() for a, b in zip(slots, [*slots[1:], 500], strict=True)]
    assert max(gaps) <= 20 + 4


def test_the_preference_moves_a_saturated_gnb():
    fair, fast = (
        run_slots(Gnb(create_devices([15, 12, 8, 4])), create_bridge(preference=preference), 1500)["recent"]
        for preference in (0.0, 1.0)
    )
    assert fair["fairness"] > 0.95
    assert fast["throughput_mbps"] > 2 * fair["throughput_mbps"]


@pytest.mark.parametrize("policy", ["moq", "max-weight"])
def test_a_backlog_of_five_bytes_is_served_and_keeps_its_uplink(policy):
    small = Device(15, Link(5), Link(is_saturated=True))
    gnb, bridge = Gnb([*create_devices([12, 12], has_uplink=True), small]), create_bridge(policy)
    run_slots(gnb, bridge, 25)
    assert not small.downlink.backlog_bytes
    small.downlink.sdu_bytes, small.downlink.period_slots = 5, 20
    run_slots(gnb, bridge, 500)
    assert list_mbps(gnb, "uplink")[-1] > 0.9 * 33.7 / 3


@pytest.mark.parametrize("cqis", [[15, 12, 8, 4], [12] * 8])
def test_the_uplink_stays_even_unless_the_operator_waives_that(cqis):
    gnb, waived = Gnb(create_devices(cqis, has_uplink=True)), Gnb(create_devices(cqis, has_uplink=True))
    (warning,) = run_slots(gnb, create_bridge(), 1000)["warnings"]
    equal_share_mbps = 33.7 / len(cqis)
    assert all(0.95 < mbps / equal_share_mbps < 1.25 for mbps in list_mbps(gnb, "uplink"))
    assert gnb.usage == 1
    assert "--no-idle-weights" in warning
    assert run_slots(waived, create_bridge(idle_weights=False), 500)["warnings"] == []
    assert min(list_mbps(waived, "uplink")) < 0.55 * equal_share_mbps


def test_a_light_uplink_leaves_the_policy_all_slots_and_a_departed_one_does_not_count():
    devices = [Device(cqi, uplink=Link(sdu_bytes=60, period_slots=3)) for cqi in (15, 12, 8, 4)]
    gnb = Gnb([*devices, Device(9, Link(), Link(10**6), has_departed=True)])
    status = run_slots(gnb, create_bridge(), 1000)
    assert (status["obeyed_ratio"], status["warnings"]) == (1, [])
    assert list_mbps(gnb, "uplink")[:4] == pytest.approx([0.16] * 4, rel=0.01)


@pytest.mark.parametrize(
    ("policy", "device_count", "has_uplink", "tdd_pattern"),
    [
        ("qos_sched", 3, False, "D"),
        ("qos_sched", 5, False, "DDDSU"),
        ("qos_sched", 8, True, "DDDSU"),
        ("pf_sched", 8, False, "D"),
        ("pf_sched", 8, True, "D"),
    ],
)
def test_steering_stops_where_it_leaves_blocks_unused(policy, device_count, has_uplink, tdd_pattern):
    gnb = Gnb(create_devices([12] * device_count, has_uplink=has_uplink), policy, 35, tdd_pattern)
    bridge = create_bridge()
    (warning,) = run_slots(gnb, bridge, 500)["warnings"]
    used_prbs = gnb.used_prbs
    run_slots(gnb, bridge, 100)
    assert gnb.used_prbs - used_prbs == 52 * (80 if "U" in tdd_pattern else 100)
    assert "resource blocks unused" in warning
    assert REQUIRED_SETTINGS in warning


@pytest.mark.parametrize("restarts", [False, True])
def test_steering_resumes_once_the_settings_are_right(restarts):
    gnb, bridge = Gnb(create_devices([12] * 3), "qos_sched", 35), create_bridge("max-weight")
    assert "suspended" in run_slots(gnb, bridge, 200)["warnings"][0]
    gnb.policy, gnb.max_pdschs, gnb.slot = "pf_sched", 1, 0 if restarts else gnb.slot
    status = run_slots(gnb, bridge, 300 if restarts else 4200)
    assert status["warnings"] == []
    assert status["recent"]["obeyed_ratio"] > 0.75


def test_an_overstated_bandwidth_is_not_taken_for_harm():
    status = run_slots(Gnb(create_devices([12] * 3)), create_bridge(bandwidth_mhz=20), 500)
    assert (status["obeyed_ratio"], status["warnings"]) == (1, [])


@pytest.mark.parametrize("tdd_pattern", ["DDDSU", "DSUUU"])
def test_tdd_skips_no_device_and_does_not_count_against_the_gnb(tdd_pattern):
    gnb = Gnb(create_devices([12] * 5), tdd_pattern=tdd_pattern)
    status = run_slots(gnb, create_bridge("round-robin"), 1100)
    assert min(list_mbps(gnb)) > 0.97 * max(list_mbps(gnb))
    assert (gnb.usage, status["recent"]["obeyed_ratio"], status["warnings"]) == (pytest.approx(1), 1, [])


def test_devices_that_the_gnb_refuses_do_not_idle_the_cell_and_can_return():
    departed = [Device(15, Link(10**7), has_departed=True) for _ in range(3)]
    gnb, bridge = Gnb([*create_devices([12, 12, 0]), *departed]), create_bridge()
    status = run_slots(gnb, bridge, 1000)
    assert gnb.usage > 0.96
    assert [device["connected"] for device in status["devices"]] == [True] * 3 + [False] * 3
    assert ["17924, 17925, 17926" in warning for warning in status["warnings"]] == [True]
    for device in gnb.devices.values():
        device.cqi, device.has_departed = 12, False
    status = run_slots(gnb, bridge, 200)
    assert (min(list_mbps(gnb)) > 0, status["warnings"]) == (True, [])
    assert all(device["connected"] for device in status["devices"])


def test_an_unanswered_slot_never_repeats_weights_that_block_all_data():
    devices = [Device(12, Link(sdu_bytes=100, period_slots=2)) for _ in range(6)]
    gnb, bridge, idle_count = Gnb(devices), create_bridge(), 0
    for _ in range(200):
        run_slots(gnb, bridge, 1)
        idle_count += not any(device.downlink.scheduled_bytes for device in devices)
    assert idle_count == 0


def test_the_answers_catch_up_after_the_queue_has_grown():
    gnb, bridge = Gnb(create_devices([12] * 8)), create_bridge("round-robin")
    run_slots(gnb, bridge, 100)
    gnb.answers.extend([gnb.answers[0]] * 6)
    run_slots(gnb, bridge, 50)
    assert len(gnb.answers) <= 1
    status = run_slots(gnb, bridge, 1000)
    assert (status["recent"]["obeyed_ratio"], status["warnings"]) == (1, [])
    assert status["recent"]["on_time_ratio"] > 0.95


def test_late_answers_all_count_as_late_and_the_settings_are_not_blamed():
    status = run_slots(Gnb(create_devices([12] * 8)), create_bridge(), 500, delay_s=1.5e-3)
    assert status["on_time_ratio"] == 0
    assert ["got an answer in time" in warning for warning in status["warnings"]] == [True]


def test_a_gnb_that_gets_no_answers_is_not_told_its_settings():
    gnb, bridge = Gnb(create_devices([15, 12, 8, 4] * 2)), create_bridge("random")
    for _ in range(500):
        gnb.run_slot()
        if bridge.handle_frame(gnb.encode_metrics(), gnb.slot / 1e3, 1e9) is not None:
            bridge.admit_answer(gnb.slot / 1e3)
    status = bridge.control.get_status()
    assert status["on_time_ratio"] > 0.85
    assert ["--weights" in warning and "pf_sched" not in warning for warning in status["warnings"]] == [True]


@pytest.mark.parametrize("is_periodic", [False, True])
def test_drops_come_from_the_rlc_counts(is_periodic):
    device, bridge = Device(), create_bridge()
    gnb = Gnb([device, Device()])
    assert run_slots(gnb, bridge, 10)["drop_ratio"] is None
    for admitted, dropped in [(90, 10), (40, 5), (70, 35)]:
        device.downlink.admitted_sdus = admitted + device.downlink.admitted_sdus * (not is_periodic)
        device.downlink.dropped_sdus = dropped + device.downlink.dropped_sdus * (not is_periodic)
        status = run_slots(gnb, bridge, 10)
    assert [each["drop_ratio"] for each in status["devices"]] == [0.2, None]
    del gnb.devices[0x4601]
    status = run_slots(gnb, bridge, 1000)
    assert (status["drop_ratio"], status["recent"]["drop_ratio"]) == (0.2, None)


def test_rates_are_those_of_transport_blocks():
    qam64_mbps = GnbConfig(10, cqi_table="cqi").compute_cqi_rates_mbps()
    # The real gNB scheduled 4,612 and 3,201 bytes in 52 PRBs.
    assert [qam64_mbps[cqi] for cqi in (0, 15, 12)] == pytest.approx([0, 36.9, 25.6], rel=0.045)
    assert GnbConfig(10).compute_cqi_rates_mbps()[15] == pytest.approx(qam64_mbps[15] * 4 / 3, rel=0.02)
    prb_counts = [GnbConfig(*options).prb_count for options in [(20, 1), (20, 0.5), (10, 10), (11, 1)]]
    assert prb_counts == [106, 51, 52, 57]


def test_a_recording_of_overridden_and_skipped_slots_replays_as_recorded(tmp_path):
    events, departed = [], Device(15, Link(10**7), has_departed=True)
    gnb = Gnb([*create_devices([15, 8, 4], has_uplink=True), departed], tdd_pattern="DDDSU")
    bridge = create_bridge(preference=1.0, journal=lambda event: events.append(copy.deepcopy(event)))
    run_slots(gnb, bridge, 150)
    departed.has_departed = False
    live = run_slots(gnb, bridge, 150)
    context = ReplayContext(tmp_path, None)
    player = DownlinkPlayer(Header("downlink", bridge.cell.config, {}, series_id=1), context)
    for event in events:
        player.apply(event)
    assert (context.decision_count > 100, context.difference_count) == (True, 0)
    assert player.cell.get_status().throughput_mbps == live["throughput_mbps"]

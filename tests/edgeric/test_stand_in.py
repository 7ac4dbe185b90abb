"""The stand-in gNB, against what was measured on the real one with fixed weights and with release 0.1.0."""

import pytest
from gnb_model import Device, Gnb, Link

from slotwise_runtime.edgeric.wire import Weights
from support.gnb import create_devices, list_mbps, run_slots

DEFAULT_SETTINGS = {"policy": "qos_sched", "max_pdschs": 35}


def encode_answer(gnb, weights):
    """`weights` are in the order of the devices, and `None` leaves one out."""
    pairs = zip(gnb.devices, weights, strict=True)
    entries = [{"rnti": rnti, "weight": weight} for rnti, weight in pairs if weight is not None]
    return Weights(slot=gnb.slot, weights=entries).SerializeToString()


def run_with_weights(gnb, weights, *, rotates=False):
    for _ in range(800):
        shift = gnb.slot % len(weights) * rotates
        gnb.answers.append(encode_answer(gnb, weights[shift:] + weights[:shift]))
        gnb.run_slot()
    return gnb


def test_without_weights_it_shares_both_links_equally():
    gnb = Gnb(create_devices([15, 12, 8, 4], has_uplink=True), cqi_table="cqi")
    run_slots(gnb, None, 2000)
    assert list_mbps(gnb) == pytest.approx([2.5] * 4, abs=0.2)
    assert list_mbps(gnb, "uplink") == pytest.approx([8.5] * 4, abs=0.1)


@pytest.mark.parametrize(
    ("settings", "weights", "min_usage", "max_usage"),
    [
        ({}, [1, 0, 0, 0, 0, 0, 0, 0], 0.95, 1),
        ({}, [0.9, *[0.01] * 7], 0.01, 0.41),
        ({}, [0] * 8, 0, 0),
        ({"max_pdschs": 35}, [1, 0, 0, 0, 0, 0, 0, 0], 0.45, 0.55),
        (DEFAULT_SETTINGS, [1, 0, 0, 0, 0, 0, 0, 0], 0, 0.11),
        (DEFAULT_SETTINGS, [0.5, 0.3, 0.2, 0, 0, 0, 0, 0], 0, 0.05),
        (DEFAULT_SETTINGS, [0.5, 0.3, 0.2], 0.75, 1),
        (DEFAULT_SETTINGS, [0.25] * 4 + [None] * 4, 0.85, 1),
    ],
)
def test_its_usage_follows_the_settings_and_weights(settings, weights, min_usage, max_usage):
    gnb = run_with_weights(Gnb(create_devices([12] * len(weights)), **settings), weights)
    assert min_usage <= gnb.usage <= max_usage


def test_positive_weights_for_all_devices_crowd_out_the_uplink():
    gnb = run_with_weights(Gnb(create_devices([12] * 8, has_uplink=True), **DEFAULT_SETTINGS), [1 / 8] * 8)
    assert gnb.usage > 0.84
    assert sum(list_mbps(gnb, "uplink")) < 2


def test_weights_of_zero_skew_the_uplink_of_equal_devices():
    gnb = run_with_weights(Gnb(create_devices([12] * 8, has_uplink=True)), [1, *[0] * 7], rotates=True)
    assert max(list_mbps(gnb, "uplink")) > 6 * min(list_mbps(gnb, "uplink"))


def test_a_device_that_is_never_chosen_loses_both_links():
    small = Device(15, Link(5), Link(is_saturated=True))
    run_with_weights(Gnb([*create_devices([15], has_uplink=True), small]), [1, 0])
    assert (small.downlink.backlog_bytes, small.uplink.total_bytes) == (5, 0)


@pytest.mark.parametrize("refused", [Device(0), Device(15, Link(10**6), has_departed=True)])
def test_choosing_a_device_that_it_refuses_idles_the_cell(refused):
    assert run_with_weights(Gnb([refused, Device()]), [1, 0]).usage == 0


def test_a_rotation_as_long_as_the_tdd_pattern_skips_a_device():
    gnb = run_with_weights(Gnb(create_devices([12] * 5), tdd_pattern="DDDSU"), [1, 0, 0, 0, 0], rotates=True)
    assert list_mbps(gnb).count(0) == 1


def test_an_unanswered_slot_repeats_the_weights_once_and_an_extra_answer_delays_the_rest():
    gnb, served = Gnb(create_devices([12, 12])), []
    for answer_count, weights in [(1, [1, 0]), (0, []), (0, []), (2, [1, 0]), (1, [0, 1]), (1, [1, 0])]:
        gnb.answers.extend(encode_answer(gnb, weights) for _ in range(answer_count))
        gnb.run_slot()
        served.append([device.downlink.scheduled_prbs for device in gnb.devices.values()].index(52))
    assert served == [0, 0, 1, 0, 0, 1]

"""The keys of the NR radio and of downlink traffic."""

import pytest
from msgspec.structs import replace

from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.link_limits import LinkLimits
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.flows import Flow, resolve_flows
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.nr_grid import list_subband_prbs
from support.nr import BULK, CONTROL, VIDEO, create_cell, create_nr_cell


@pytest.mark.parametrize(
    ("radio", "slot_ms", "prbs"),
    [
        ({}, 1, [4] * 13),
        ({"bandwidth_mhz": 20, "subcarrier_spacing_khz": 30}, 0.5, [4] * 12 + [3]),
        ({"bandwidth_mhz": 100, "subcarrier_spacing_khz": 30}, 0.5, [21] * 13),
        ({"subcarrier_spacing_khz": 60}, 0.25, [1] * 11),
    ],
)
def test_the_grid_follows_the_spacing_and_the_bandwidth(radio, slot_ms, prbs):
    scenario = create_nr_cell(BULK, **radio)
    assert (scenario.slot_ms, list_subband_prbs(scenario.radio)) == (slot_ms, prbs)
    assert load_scenario(scenario) == scenario


def test_a_flow_takes_the_cells_defaults_and_its_five_qi():
    devices = [{"snr_db": 0, "five_qi": 82}, VIDEO | {"five_qi": 2}, BULK | {"five_qi": 6}]
    assert resolve_flows(create_nr_cell(*devices, subcarrier_spacing_khz=30)) == [
        Flow(3000, 700, "poisson", budget_slots=20, priority_level=19),
        Flow(60, 66667, "video", budget_slots=40, priority_level=40),
        Flow(0, 700, "full-buffer", priority_level=60),
    ]


@pytest.mark.parametrize(
    ("device", "radio", "message"),
    [
        (BULK, {"subbands": 4}, 'subbands = 4 is for NR: add model = "nr"'),
        (BULK, {"model": "nr", "bandwidth_mhz": 100}, "set subcarrier_spacing_khz = 30"),
        (BULK, {"model": "nr", "subcarrier_spacing_khz": 20}, "is not 15, 30 or 60"),
        (BULK, {"model": "nr", "subbands": 53}, "more than the 52 resource blocks"),
        (BULK, {"model": "nr", "tdd_pattern": "UU"}, "at least one D or S"),
        (BULK, {"model": "nr", "bler_target": 10}, "out of range"),
        (BULK, {"delay_budget_ms": 4}, r"belongs under a downlink \[\[device\]\]"),
        (BULK | {"delay_budget_ms": 5}, {}, 'does not apply to traffic = "full-buffer"'),
        (CONTROL | {"video_mbps": 5}, {}, 'set traffic = "video"'),
        (CONTROL | {"delay_budget_ms": 0.5}, {}, "less than one slot"),
        (CONTROL | {"five_qi": 11}, {}, "five_qi = 11 is none of"),
        (BULK | {"traffic": "video"}, {}, "needs the key 'video_mbps'"),
    ],
)
def test_keys_that_do_not_fit_are_refused(device, radio, message):
    with pytest.raises(UserError, match=message):
        create_cell(device, **radio)


def test_an_object_with_another_slot_than_its_spacing_is_refused():
    with pytest.raises(UserError, match=r"slot_ms = 0\.5 is not the 1 ms"):
        load_scenario(replace(create_nr_cell(BULK), slot_ms=0.5))


def test_only_the_new_keys_that_are_set_join_the_fingerprint():
    plain, nr = (
        create(BULK, bandwidth_mhz=10).compute_fingerprint() for create in (create_cell, create_nr_cell)
    )
    assert nr == plain | {"model": "nr"}
    assert create_nr_cell(BULK, subbands=4).compute_fingerprint() == nr | {"subbands": "4"}


@pytest.mark.parametrize("device_count", [1, 4, 10, 32])
def test_control_and_video_need_over_half_of_a_drawn_cell(device_count):
    scenario = load_scenario(f"nr-mixed:{device_count}:7")
    assert load_scenario(scenario) == scenario
    assert len(scenario.devices) == device_count
    assert 0.55 < LinkLimits(scenario, Seed(0), 13).loads.sum() < 0.9

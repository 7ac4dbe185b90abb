"""A scenario object passes the same validation as a file."""

import math

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from slotwise_runtime.cli.input_notes import report_input_notes
from slotwise_runtime.scenario.load import list_builtin_files, load_scenario, validate_scenario
from slotwise_runtime.scenario.schema import Radio, Trace


def create_trace(*samples, unit="snr_db"):
    return Trace("t.csv", unit, 1.0, np.array(samples, "<f4").tobytes(), 0.0)


@pytest.mark.parametrize("name", [*list_builtin_files(), "cell:3", "dense:5"])
def test_a_loaded_scenario_is_unchanged_by_validation(name):
    scenario = load_scenario(name)
    assert msgspec.msgpack.encode(load_scenario(scenario)) == msgspec.msgpack.encode(scenario)


def test_numpy_scalars_and_lists_are_converted():
    scenario = load_scenario("dense-4")
    edited = replace(scenario, episode_slots=np.int64(200), slot_ms=1, devices=list(scenario.devices))
    assert msgspec.msgpack.encode(validate_scenario(edited)) == msgspec.msgpack.encode(scenario)


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("dense-4", {"devices": ()}, "no devices"),
        ("dense-4", {"devices": None}, "not a tuple of devices"),
        ("dense-4", {"devices": (3,)}, "must be a table"),
        ("dense-4", {"episode_slots": 0}, "episode_slots = 0 is out of range"),
        ("cell-3", {"radio": Radio(bandwidth_mhz=-1)}, "bandwidth_mhz = -1 is out of range"),
        ("cell-3", {"initial_buffer": "half"}, "unknown initial_buffer"),
        ("cell-3", {"packet_bits": "700"}, "not a whole number"),
    ],
)
def test_an_invalid_scenario_field_is_refused(load_error, name, changes, cause):
    assert cause in load_error(replace(load_scenario(name), **changes))


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("dense-4", {"jitter_slots": 21}, "past the period"),
        ("dense-4", {"events_per_slot": 0.1}, "requires period_slots = 1"),
        ("dense-4", {"period_slots": 20.5}, "not a whole number"),
        ("dense-4", {"probability": math.nan}, "not a finite number"),
        ("dense-4", {"name": "dev02"}, "used twice"),
        ("cell-3", {"snr_db": 10}, "exactly one of"),
        ("cell-3", {"trace": create_trace(1, math.nan)}, "sample nan is out of range"),
        ("cell-3", {"trace": create_trace()}, "has 0 bytes"),
        ("cell-3", {"trace": create_trace(900, unit="mbps")}, "impossible 900 bit/s/Hz"),
    ],
)
def test_an_invalid_device_field_is_refused(load_error, name, changes, cause):
    scenario = load_scenario(name)
    first, *others = scenario.devices
    if "trace" in changes:
        first = replace(first, distance_m=None, shadowing_db=0)
    assert cause in load_error(replace(scenario, devices=(replace(first, **changes), *others)))


@pytest.mark.parametrize("name", ["dense-4", "cell-3"])
def test_notes_are_printed_but_not_compared(name, capsys):
    scenario = load_scenario(name)
    annotated = replace(scenario, notes=("unused columns",))
    assert annotated == scenario
    assert hash(annotated) == hash(scenario)
    assert annotated.compute_fingerprint() == scenario.compute_fingerprint()
    assert replace(scenario, slot_ms=2) != scenario
    report_input_notes(annotated)
    assert capsys.readouterr().err == "note: unused columns\n"

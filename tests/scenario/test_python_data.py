"""A dict and a DataFrame give the scenario that the same file gives."""

import tomllib

import msgspec
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.load import list_builtin_files, load_scenario
from slotwise_runtime.scenario.schema import UplinkDeviceConfig

FILES = list_builtin_files()


@pytest.mark.parametrize("name", FILES)
def test_each_builtin_scenario_loads_from_python_data(name):
    path = FILES[name]
    data = tomllib.loads(path.read_text()) if path.suffix == ".toml" else {"devices": pd.read_csv(path)}
    assert load_scenario(data | {"name": name}) == load_scenario(name)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.set_index("name"),
        lambda frame: frame.set_index("name").rename_axis(None),
        lambda frame: frame.set_index("name", drop=False),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"probability": "float32", "name": "category"}),
        lambda frame: frame.rename(columns={"period_ms": "Period (ms)"}),
        lambda frame: {"devices": frame.rename(columns={"period_ms": "T"}), "columns": {"period_ms": "T"}},
    ],
)
def test_a_frame_as_users_hold_it_gives_the_same_devices(convert):
    frame = pd.DataFrame({"name": ["a", "b"], "period_ms": [10, 125], "probability": [0.1, np.nan]})
    expected = (UplinkDeviceConfig("a", 10, 10, probability=0.1), UplinkDeviceConfig("b", 125, 125))
    assert load_scenario(convert(frame)).devices == expected


def test_a_frame_with_channel_columns_is_a_downlink():
    frame = pd.DataFrame({"name": ["a", "b"], "distance_m": [100, None], "snr_db": [None, np.float32(8)]})
    entries = ({"name": "a", "distance_m": 100, "snr_db": None}, {"name": "b", "snr_db": 8})
    assert load_scenario(frame) == load_scenario({"devices": entries})
    assert [(each.distance_m, each.snr_db) for each in load_scenario(frame).devices] == [
        (100, None),
        (None, 8),
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pd.DataFrame({"name": ["a"], "period_ms": [-1]}), "the DataFrame, row 2, column 'period_ms'"),
        (pd.DataFrame({"name": ["a"], "period": [10]}), "has no unit"),
        (pd.DataFrame(), "the DataFrame"),
        (pd.DataFrame({"name": range(2000)}), "the limit is 1,024"),
        ({"device": [{"name": "a", "snr": 3}]}, "did you mean 'snr_db'"),
        ({"device": [], "devices": "a.csv"}, "keep one"),
        ({"link": "uplink"}, "no devices"),
    ],
)
def test_wrong_data_is_refused(data, cause):
    with pytest.raises(UserError, match=cause):
        load_scenario(data)


def test_a_default_episode_length_follows_replaced_devices():
    devices = (UplinkDeviceConfig("slow", 1000, 1000),)
    default = load_scenario("dense-4")
    assert load_scenario(replace(default, devices=devices)).episode_slots == 4000
    assert load_scenario(replace(default, devices=devices, episode_slots=50)).episode_slots == 50
    explicit = load_scenario({"episode_slots": 200, "devices": FILES["dense-4"]})
    assert load_scenario(replace(explicit, devices=devices)).episode_slots == 200

    cell = load_scenario({"devices": [{"name": "a", "snr_db": 10}]})
    slower = replace(cell, devices=(replace(cell.devices[0], packets_per_s=300),))
    assert (cell.episode_slots, load_scenario(slower).episode_slots) == (500, 5000)


def test_a_stored_scenario_loads_as_it_was_read(tmp_path):
    path = tmp_path / "scenario.msgpack"
    path.write_bytes(msgspec.msgpack.encode(load_scenario("cell-3")))
    assert load_scenario(path) == load_scenario("cell-3")
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(UserError, match="holds no scenario"):
        load_scenario(path)

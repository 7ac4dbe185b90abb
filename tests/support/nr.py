"""Small scenarios with QoS or the NR radio, and the test values that lie outside the project."""

import csv
from pathlib import Path

import pytest

from slotwise_runtime.scenario.load import load_scenario

_SHARED = Path(__file__).parents[3] / "shared" / "nr"


def read_test_values(name):
    if not _SHARED.is_dir():
        pytest.skip("../shared/nr is absent")
    with (_SHARED / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def create_cell(*devices, traffic=None, **radio):
    """Return a downlink scenario of `devices`, dicts of keys, named d0, d1 and so on."""
    entries = [{"name": f"d{index}"} | device for index, device in enumerate(devices)]
    return load_scenario({"link": "downlink", "radio": radio, "traffic": traffic or {}, "device": entries})


def create_nr_cell(*devices, **keys):
    return create_cell(*devices, model="nr", **keys)


BULK = {"snr_db": 15, "traffic": "full-buffer"}
CONTROL = {
    "snr_db": 10,
    "traffic": "periodic",
    "packet_bits": 2000,
    "packets_per_s": 250,
    "delay_budget_ms": 10,
}
VIDEO = {"snr_db": 12, "traffic": "video", "video_mbps": 4, "delay_budget_ms": 20}

"""Measured traces and recorded fault inputs, read from the directory beside the repository."""

import csv

import numpy as np
import pytest

from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import UplinkDeviceConfig


def get_samples(scenario):
    return np.frombuffer(scenario.devices[0].trace.samples, "<f4").tolist()


@pytest.fixture
def write_scenario(write_file, shared_directory):
    def write_scenario(file, keys):
        trace = f"file = '{shared_directory / file}', sample_ms = 1, {keys}"
        return write_file(
            "a.toml", f"[radio]\nbandwidth_mhz = 100\n[[device]]\nname = 'a'\ntrace = {{ {trace} }}"
        )

    return write_scenario


@pytest.mark.parametrize(
    ("file", "column", "unit", "scale"),
    [
        *((f"ucc-{name}.csv", "CQI", "cqi", 1) for name in ("driving-1", "driving-2", "driving-3", "static")),
        ("ucc-driving-1.csv", "SNR", "snr_db", 1),
        ("ucc-static.csv", "DL_bitrate", "kbps", 1e-3),
        ("5gophers-driving.csv", "TMobile_throughput_mbps", "mbps", 1),
        ("5gophers-walking.csv", "throughput_mbps", "mbps", 1),
        ("edgeric-car.txt", 1, "cqi", 1),
        ("edgeric-two-ues.csv", 2, "cqi", 1),
        ("pensieve-bus.txt", 2, "mbps", 1),
        ("colosseum-ue.csv", "dl_brate", "bps", 1e-6),
        ("colosseum-ue.csv", "dl_snr", "snr_db", 1),
    ],
)
def test_measured_traces_load(shared_directory, write_scenario, file, column, unit, scale):
    rows = list(csv.reader((shared_directory / "traces" / file).read_text().replace("\t", ",").splitlines()))
    index = rows.pop(0).index(column) if isinstance(column, str) else column - 1
    cells = [row[index] for row in rows]
    last = next(cell for cell in cells if cell != "-")
    expected = [scale * float(last := last if cell == "-" else cell) for cell in cells]
    scenario = load_scenario(write_scenario(f"traces/{file}", f"column = {column!r}, unit = '{unit}'"))
    assert get_samples(scenario) == np.float32(expected).tolist()


@pytest.mark.parametrize(
    ("file", "imsi", "first_db", "sample_count"),
    [
        ("traces/ns3-lte-sinr.txt", 2, 5.9776, 200),
        ("faults/files/04-two-phones.txt", 1, 20, 3),
        ("faults/files/04-two-phones.txt", 2, -3.0103, 3),
    ],
)
def test_where_selects_one_phone(write_scenario, file, imsi, first_db, sample_count):
    keys = f"column = 'sinr', unit = 'snr_linear', where = {{ IMSI = {imsi} }}"
    samples = get_samples(load_scenario(write_scenario(file, keys)))
    assert samples[0] == pytest.approx(first_db, abs=1e-3)
    assert len(samples) == pytest.approx(sample_count, rel=0.01)


@pytest.mark.parametrize(
    ("file", "keys", "cause"),
    [
        ("ucc-no-cqi.csv", "column = 'CQI', unit = 'cqi'", "there is no value in any of its 401 rows"),
        ("ns3-lte-sinr.txt", "column = 'sinr', unit = 'snr_linear'", "rows share a time"),
        ("pensieve-bus.txt", "column = 1, unit = 'mbps'", "only rise"),
        ("colosseum-ue.csv", "column = 'dl_brate', unit = 'mbps'", "`unit`"),
    ],
)
def test_measured_traces_are_refused_for_their_cause(write_scenario, load_error, file, keys, cause):
    assert cause in load_error(write_scenario(f"traces/{file}", keys))


def test_the_drive_test_loads(shared_directory):
    assert len(load_scenario(shared_directory / "traces/drive-test.toml").devices) == 4


def test_tsnkit_streams_load_through_columns(shared_directory, write_file, load_error):
    path = shared_directory / "traces/tsnkit-streams.csv"
    assert "has no unit" in load_error(path)
    columns = "{ name = 'id', period_ns = 'period', deadline_ns = 'deadline' }"
    scenario = load_scenario(write_file("a.toml", f"devices = '{path}'\ncolumns = {columns}"))
    assert scenario.devices[0] == UplinkDeviceConfig("0", 2, 2)
    assert scenario.notes[0].endswith("'src', 'dst', 'size', 'jitter'")


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("01-hash-header", [21.5, 22.5, 23.5]),
        ("01-spaced-units", [11.5, 12.5]),
        ("10-banners", [18, 17, 16, 15, 14, 13, 12, 11]),
        ("10-console", [12, 9, 7]),
        ("10-ue-console", [18, 17, 16, 15, 14, 13, 12, 11]),
    ],
)
def test_fault_traces_load(shared_directory, file, expected):
    assert get_samples(load_scenario(shared_directory / f"faults/files/{file}.toml")) == expected


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("11-nanoseconds", UplinkDeviceConfig("flow1", 2, 1)),
        ("11-id-column", UplinkDeviceConfig("1", 10, 5)),
        ("13-nfd", UplinkDeviceConfig("T\xfcr", 4, 4, 0, 0.5)),
    ],
)
def test_fault_tables_load(shared_directory, file, expected):
    assert load_scenario(shared_directory / f"faults/files/{file}.csv").devices[0] == expected


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("02-kbits.toml", "the heading says kbps"),
        ("02-linear.toml", "the heading says snr_linear"),
        ("03-bits-per-second.toml", "4,800 bit/s/Hz"),
        ("03-delivery-times.toml", "only rise"),
        ("04-two-phones.toml", "rows share a time"),
        ("05-latency.csv", "'Max latency (ms)'"),
        ("06-total-row.toml", "row of totals"),
    ],
)
def test_fault_files_are_refused(shared_directory, load_error, file, cause):
    assert cause in load_error(shared_directory / "faults/files" / file)

import subprocess
import sys

import numpy as np
import pytest

from slotwise_runtime.scenario.link_budget import compute_mean_snr_db
from slotwise_runtime.scenario.load import list_builtin_files, load_scenario
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, UplinkDeviceConfig


@pytest.mark.parametrize("name", list_builtin_files())
def test_a_builtin_has_the_devices_that_its_name_says(name):
    scenario = load_scenario(name)
    assert scenario.name == name
    assert len(scenario.devices) == (8 if name == "moq-paper" else int(name.split("-")[-1]))


def test_builtin_values():
    assert load_scenario("dense-12").devices[2] == UplinkDeviceConfig("dev03", 10, 5, 2, 0.4)
    assert load_scenario("dense-12").episode_slots == 200
    assert load_scenario("moq-paper").devices[0] == DownlinkDeviceConfig("ue1", 3000, 840, 0.3)


def test_a_directory_does_not_hide_a_builtin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dense-4").mkdir()
    assert len(load_scenario("dense-4").devices) == 4


def test_builtins_and_draws_import_no_table_library():
    program = (
        "import sys; from slotwise_runtime.scenario.load import load_scenario as load;"
        "load('moq-paper'); load('dense-12'); load('dense:4'); load('cell:4');"
        "assert not {'pandas', 'scipy', 'chardet', 'clevercsv', 'python_calamine'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("random-cells", "`train` only"),
        ("moq-papr", "did you mean 'moq-paper'"),
        ("dense-7", "the draw 'dense:7'"),
        ("dense-12.csv", "the built-in one is 'dense-12'"),
        ("dens:4", "did you mean 'dense'"),
        ("dense", "write dense:N"),
        ("dense:4:-1", "write dense:N"),
        ("cell:0", "from 1 to 1024"),
        ("cell:1025", "from 1 to 1024"),
        (f"cell:2:{2**63}", "the seed must be"),
        ("nowhere/cell.toml", "no such file"),
        (".", "is a directory"),
        ("", "unknown scenario"),
    ],
)
def test_bad_arguments(load_error, argument, cause):
    assert cause in load_error(argument)


@pytest.mark.parametrize("name", ["a.toml", "a.csv"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"\xef\xbb\xbf \r\n", "empty"), (b"\x89PNG\r\n\x1a\n\0\0", "not a text file")],
)
def test_files_that_hold_no_text(write_file, load_error, name, content, cause):
    assert cause in load_error(write_file(name, content))


def test_a_huge_file_is_refused_unread(write_file, load_error):
    path = write_file("a.csv", "")
    with path.open("wb") as file:
        file.truncate(2**30)
    assert "limit of 16 MiB" in load_error(path)


@pytest.mark.parametrize(
    ("kind", "probabilities", "deadlines", "periods"),
    [
        ("dense", {0.2, 0.4, 0.6, 0.8}, {5, 10, 15, 20}, {10, 20}),
        ("sparse", {0.05, 0.1}, {2, 4}, {5, 10}),
        ("periodic", {1}, {4, 6, 8, 10}, {8, 10}),
    ],
)
def test_draws_follow_table_one(kind, probabilities, deadlines, periods):
    table = load_scenario(f"{kind}:600").devices
    assert {device.probability for device in table} == probabilities
    assert {device.offset_slots for device in table} == {0, 1, 2, 3, 4}
    pairs = {(device.deadline_slots, device.period_slots) for device in table}
    assert pairs == {(d, p) for d in deadlines for p in periods if d <= p}
    for deadline in deadlines:
        ratio = np.mean([device.deadline_slots == deadline for device in table])
        assert ratio == pytest.approx(1 / len(deadlines), abs=0.06)


@pytest.mark.parametrize("kind", ["dense", "cell"])
def test_a_draw_depends_on_its_seed_alone(kind):
    assert load_scenario(f"{kind}:6").devices == load_scenario(f"{kind}:6:0").devices
    assert load_scenario(f"{kind}:6").devices != load_scenario(f"{kind}:6:1").devices


def test_drawn_cells_fill_the_disc():
    devices = load_scenario("cell:1000").devices
    distances = np.array([device.distance_m for device in devices])
    assert 35 <= distances.min() < distances.max() <= 1000
    assert np.mean(distances < 500) == pytest.approx(0.25, abs=0.04)
    assert np.std([device.shadowing_db for device in devices]) == pytest.approx(7, abs=0.5)


@pytest.mark.parametrize("name", ["cell:1", "cell:3:5", "cell:32", "cell:200"])
def test_drawn_cells_are_as_overloaded_as_the_papers(name):
    def compute_load_factor(scenario):
        rates = [
            1e6 * np.log2(1 + 10 ** (compute_mean_snr_db(device, scenario.radio) / 10))
            for device in scenario.devices
        ]
        return (
            sum(device.packets_per_s for device in scenario.devices) * scenario.packet_bits / np.mean(rates)
        )

    assert compute_load_factor(load_scenario(name)) == pytest.approx(
        compute_load_factor(load_scenario("moq-paper")), rel=0.01
    )

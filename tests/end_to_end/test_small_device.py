"""`slotwise device` with no scenario and no model, and the packages that it may import."""

import functools
import os
import re
import shutil
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest

from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.models.manifest import SHIPPED
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.transport.control_client import Operator
from slotwise_runtime.transport.keys import make_keys
from support.commands import find_free_port, get_connected_names

REQUIREMENTS = (Path(__file__).parents[2] / "deploy/requirements-device.txt").read_text()
TRACED = """link = "downlink"
[[device]]
name = "car"
trace = { file = "drive.csv", unit = "cqi", sample_ms = 10 }
"""


get_distributions = functools.cache(packages_distributions)


def start_small_device(terminal, name, options=""):
    return terminal.start(f"device --name {name} {options}", env=os.environ | {"PYTHONVERBOSE": "1"})


def list_extra_imports(process):
    """Return the dependencies of slotwise that `process` imported and the device's requirements lack."""
    modules = set(re.findall(r"^import '(\w+)'", process.log.read_text(), re.MULTILINE))
    assert {"numpy", "zmq"} <= modules
    distributions = get_distributions()
    imported = {name.lower() for module in modules for name in distributions.get(module, ())}
    dependencies = {re.match(r"[\w-]+", requirement)[0] for requirement in requires("slotwise")}
    return imported & dependencies - {"slotwise", *re.findall(r"^[\w-]+", REQUIREMENTS, re.MULTILINE)}


@pytest.mark.parametrize("radio", ["", '[radio]\nmodel = "nr"\nbandwidth_mhz = 10\n'], ids=["shannon", "nr"])
def test_a_downlink_device_downloads_its_trace_and_matches_evaluate(terminal, radio):
    (terminal.directory / "drive.csv").write_text("cqi\n" + "12\n3\n7\n" * 4000)
    (terminal.directory / "cell.toml").write_text(TRACED + radio)
    make_keys(terminal.directory / "keys", ["car"])
    endpoint = f"tcp://127.0.0.1:{find_free_port()}"
    device = start_small_device(terminal, "car", f"--connect {endpoint} --key keys/device-car.key")
    options = f"--policy round-robin --slots 300 --clock lockstep --listen {endpoint} --key keys/station.key"
    status = terminal.run_json(f"bs cell.toml {options}")
    (offline,) = evaluate(
        load_scenario(terminal.directory / "cell.toml"), ["round-robin"], episodes=1, slots=300
    )
    assert status["throughput_mbps"] == offline.figures["throughput_mbps"] > 0
    assert (device.wait(60), list_extra_imports(device)) == (0, set())


def test_an_uplink_device_follows_a_swap_and_a_restart_with_another_table(terminal):
    model = shutil.copytree(SHIPPED / "seqdqn-periodic-8", terminal.directory / "model")
    options = "--policy tdma --clock lockstep --grace-s 0"
    station = terminal.start(f"bs periodic-8 {options}")
    device = start_small_device(terminal, "dev01")
    terminal.wait_for_status()
    with Operator() as operator:
        operator.swap(str(model))
    status = terminal.wait_for_slots(1100)
    assert (status["policy"], status["devices"][0]["recent"]["urllc_score"]) == (str(model), 1)

    station.terminate()
    station.wait()
    terminal.start(f"bs dense-4 {options}")
    status = terminal.wait_for_status(lambda status: status["devices"][0]["delivered"])
    assert (status["scenario"], get_connected_names(status)) == ("dense-4", {"dev01"})
    assert list_extra_imports(device) == set()

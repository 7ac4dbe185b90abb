"""Cells over TCP: keys, roles, and hosts that are network namespaces."""

import json
import os
import shutil
import subprocess

import pytest

from support.commands import find_free_port, get_connected_names


def test_each_key_opens_its_own_door_alone(terminal):
    written = terminal.run_json("keys dense-4 --out keys")["written"]
    assert {(terminal.directory / file).stat().st_mode & 0o777 for file in written} == {0o600}
    devices, control = (f"tcp://127.0.0.1:{find_free_port()}" for _ in range(2))
    sockets = f"--listen {devices} --control {control} --key keys/station.key"
    terminal.start(f"bs dense-4 --policy tdma --grace-s 0 {sockets}")
    terminal.start(f"device dense-4 --name dev01 --connect {devices} --key keys/device-dev01.key")
    terminal.start("device dense-4 --name dev02")
    terminal.wait_for_status(
        lambda status: get_connected_names(status) == {"dev01", "dev02"} and status["devices"][0]["delivered"]
    )
    assert terminal.run_json(f"status --connect {control} --key keys/operator.key")["policy"] == "tdma"
    assert "already in use" in terminal.run_expecting_error(
        f"bs dense-4 --policy tdma --cell second {sockets}"
    )

    joining = f"device dense-4 --name dev03 --connect {devices} --key"
    assert "this key is that of 'dev04'" in terminal.run_expecting_error(f"{joining} keys/device-dev04.key")
    assert "needs the operator's" in terminal.run_expecting_error(
        f"stop --connect {control} --key keys/device-dev01.key"
    )
    relabelled = terminal.directory / "keys/device-dev04.key"
    relabelled.write_text(json.dumps(json.loads(relabelled.read_text()) | {"holder": "operator"}))
    assert "does not admit the key" in terminal.run_expecting_error(
        f"stop --connect {control} --key keys/device-dev04.key"
    )

    station = terminal.directory / "keys/station.key"
    revoked = json.loads(station.read_text())
    del revoked["devices"]["dev03"]
    station.write_text(json.dumps(revoked))
    assert "does not admit the key" in terminal.run_expecting_error(f"{joining} keys/device-dev03.key")
    (terminal.directory / "keys/operator.key").chmod(0o644)
    assert "chmod 600" in terminal.run_expecting_error(f"stop --connect {control} --key keys/operator.key")
    terminal.wait_for_status(lambda status: get_connected_names(status) == {"dev01", "dev02"})


def test_making_keys_again_adds_and_replaces_none(terminal):
    terminal.run_json("keys --device a")
    before = (terminal.directory / "keys/device-a.key").read_text()
    assert terminal.run_json("keys --device a --device ../b")["written"] == ["keys/device-..%2Fb.key"]
    assert (terminal.directory / "keys/device-a.key").read_text() == before


def test_a_directory_that_others_can_open_is_refused(terminal):
    os.chmod(os.environ["SLOTWISE_RUNTIME_DIR"], 0o755)  # noqa: PTH101
    assert "nobody else can open" in terminal.run_expecting_error("run cell-3")


def run_ip(line):
    subprocess.run(["ip", *line.split()], check=True, capture_output=True)


@pytest.fixture
def hosts():
    """Two network namespaces, joined by a cable and by nothing else."""
    names = [f"slotwise-{os.getpid()}-{end}" for end in "ab"]
    if not shutil.which("ip"):
        pytest.skip("iproute2 is not installed")
    try:
        try:
            for name in names:
                run_ip(f"netns add {name}")
            run_ip(f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}")
        except subprocess.CalledProcessError:
            pytest.skip("this user may not make network namespaces")
        for number, name in enumerate(names, 1):
            run_ip(f"-n {name} addr add 10.0.0.{number}/24 dev cable")
            run_ip(f"-n {name} link set cable up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "del", name], capture_output=True)


def test_a_device_on_another_host_is_cut_off_and_comes_back(terminal, hosts):
    on_a, on_b = (("ip", "netns", "exec", name) for name in hosts)
    terminal.run_json("keys cell:2")
    terminal.start("bs cell:2 --grace-s 0 --listen tcp://10.0.0.1:5555 --key keys/station.key", on_a)
    terminal.start("device cell:2 --name ue1 --connect tcp://10.0.0.1:5555 --key keys/device-ue1.key", on_b)
    terminal.wait_for_status(lambda status: status["throughput_mbps"])
    run_ip(f"-n {hosts[1]} link set cable down")
    terminal.wait_for_status(
        lambda status: not get_connected_names(status) and not status["recent"]["throughput_mbps"]
    )
    run_ip(f"-n {hosts[1]} link set cable up")
    terminal.wait_for_status(
        lambda status: get_connected_names(status) == {"ue1"} and status["recent"]["throughput_mbps"]
    )

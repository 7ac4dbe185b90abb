"""Real datagrams through real processes."""

import pytest

from slotwise_runtime.daemon.agent import create_device, run_device_loop
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.device import DeviceConfig
from slotwise_runtime.recording.replay import replay
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.transport.endpoints import Address
from support.datagrams import find_free_address, open_receiver, receive_datagrams, send_datagrams

UPLINK = 'link = "uplink"\n[[device]]\nname = "a"\nperiod_ms = 4\n'
UPLINK += '[[device]]\nname = "b"\nperiod_ms = 10\ndeadline_ms = 9000\n'
DOWNLINK = 'link = "downlink"\n[[device]]\nname = "a"\nsnr_db = 9\n[[device]]\nname = "b"\nsnr_db = 20\n'


def write_scenario(terminal, text, ingress, egress):
    (terminal.directory / "cell.toml").write_text(f'{text}ingress = "{ingress}"\negress = "{egress}"\n')
    return terminal.directory / "cell.toml"


@pytest.mark.parametrize("text", [UPLINK, DOWNLINK], ids=["uplink", "downlink"])
def test_datagrams_leave_whole_and_in_order_and_are_not_recorded(terminal, text):
    ingress, payloads = (
        find_free_address(),
        [b"", *((b"secret %d" % size).ljust(size) for size in range(48, 2049, 100))],
    )
    with open_receiver() as (receiver, egress):
        write_scenario(terminal, text, ingress, egress)
        cell = terminal.start("run cell.toml --policy round-robin --record cell.rec --json")
        terminal.wait_for_status()
        send_datagrams(ingress, [bytes(2049), *payloads])
        assert receive_datagrams(receiver, len(payloads)) == payloads
    cell.terminate()
    status = terminal.wait_for_result(cell)
    assert [device["dropped_datagrams"] for device in status["devices"]] == [{}, {"oversize": 1}]
    replayed = replay(terminal.directory / "cell.rec")
    assert (replayed["different_decisions"], replayed["devices"]) == (0, status["devices"])
    assert b"secret" not in (terminal.directory / "cell.rec").read_bytes()


def test_a_remote_address_is_refused_at_the_start(terminal):
    write_scenario(terminal, UPLINK, "192.0.2.1:5001", "127.0.0.1:5002")
    assert "--allow-remote" in terminal.run_expecting_error("run cell.toml --policy round-robin")


@pytest.mark.parametrize(
    ("text", "addresses"),
    [(UPLINK, ("192.0.2.1:5001", "127.0.0.1:5002")), (DOWNLINK, ("127.0.0.1:5001", "192.0.2.1:5002"))],
)
def test_a_device_refuses_a_remote_address_of_its_own_end(terminal, text, addresses):
    device = create_device(
        load_scenario(write_scenario(terminal, text, *addresses)), DeviceConfig("b", 1), None
    )
    with pytest.raises(UserError, match="--allow-remote"):
        run_device_loop(device, Address(), None)

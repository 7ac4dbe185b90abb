"""A device's process: it connects a `Device` to its socket."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from slotwise_protocol.limits import HELLO_INTERVAL_S
from slotwise_runtime.daemon.ports import EGRESS, INGRESS, Ports
from slotwise_runtime.daemon.processes import StopSignal
from slotwise_runtime.daemon.realtime import freeze_heap, lower_thread_priority
from slotwise_runtime.extras import load_trainer
from slotwise_runtime.mac.device import Device, DeviceConfig, DeviceRadio
from slotwise_runtime.mac.downlink.device import DownlinkRadio
from slotwise_runtime.mac.downlink.nr_device import NrRadio
from slotwise_runtime.mac.download import Download, Downloader, DownloadInterruptedError
from slotwise_runtime.mac.uplink.device import UplinkRadio
from slotwise_runtime.mac.uplink.online_training import OnlineTrainingRadio
from slotwise_runtime.scenario.schema import DownlinkScenario, Scenario
from slotwise_runtime.transport.datagrams import Ingress
from slotwise_runtime.transport.dealer import Dealer, open_dealer
from slotwise_runtime.transport.endpoints import Address

log = logging.getLogger(__name__)

_TIMEOUTS_BEFORE_WARNING = 8
_DOWNLOAD_TIMEOUTS = 20
_PAUSE_S = 0.001


class OnlineTrainingConfig(NamedTuple):
    """Where a device that learns over the air writes its weights, and its `--set` assignments."""

    run_directory: Path
    overrides: tuple[str, ...] = ()


def create_device(
    scenario: Scenario,
    config: DeviceConfig,
    downloader: Downloader,
    training: OnlineTrainingConfig | None = None,
    executor: Executor | None = None,
    get_time: Callable[[], float] = time.monotonic,
) -> Device:
    """`executor` loads the policy of a swap. The default is a thread of the lowest priority."""
    executor = executor or ThreadPoolExecutor(1, initializer=lower_thread_priority)
    radio: DeviceRadio
    if isinstance(scenario, DownlinkScenario):
        radio = (NrRadio if scenario.radio.model == "nr" else DownlinkRadio)(scenario, config.name)
    elif training is None:
        radio = UplinkRadio(scenario, config, downloader, executor, get_time)
    else:
        radio = OnlineTrainingRadio(
            scenario, config, downloader, executor, get_time,
            lambda seat, model: load_trainer().open_learner(
                scenario, seat, training.run_directory, model, training.overrides
            ),
        )  # fmt: skip
    return Device(scenario, config, radio)


def create_downloader(name: str, address: Address, stop: StopSignal) -> Downloader:
    """Each item gets a connection of its own, so that no chunk queues in front of a poll."""
    return Downloader(name, partial(_transfer_item, address, stop))


def run_device(
    scenario: Scenario | None,
    config: DeviceConfig,
    address: Address,
    training: OnlineTrainingConfig | None,
    stop: StopSignal,
) -> Device | None:
    """Run a device to its end. With no `scenario` it downloads one, and again whenever that is outdated."""
    downloader, device = create_downloader(config.name, address, stop), None
    has_warned = False
    while not stop.is_raised and (device is None or device.is_outdated):
        try:
            loaded, source = (scenario, None) if scenario else downloader.download_scenario()
        except DownloadInterruptedError:
            if not (has_warned or stop.is_raised):
                _warn_of_absent_cell(config.name, address)
            has_warned = True
            continue
        if device:
            config = config._replace(seed=None, adopts=True)
        device = create_device(loaded, config._replace(downloaded_from=source), downloader, training)
        run_device_loop(device, address, stop)
    return device


def run_device_loop(device: Device, address: Address, stop: StopSignal) -> None:
    """Reply to the base station until the cell ends or `stop` is raised. An absent one is waited for."""
    ports = Ports(INGRESS if device.link == "uplink" else EGRESS, allow_remote=device.config.allow_remote)
    with ports, open_dealer(address, "devices", HELLO_INTERVAL_S) as dealer:
        row = device.row
        ports.open([row])
        freeze_heap()
        dealer.send(device.build_hello())
        timeout_count, was_connected = 0, False
        while not (device.has_ended or device.is_outdated or stop.is_raised):
            if notification := device.run_deferred_work():
                dealer.send(notification)
            if device.row is not row:
                row = device.row
                ports.open([row])
            ingress = ports.ingresses.get(row.name)
            frame = _receive_beside_ingress(device, dealer, ingress) if ingress else dealer.receive()
            if frame is not None:
                timeout_count, was_connected = 0, True
                if reply := device.receive(frame):
                    dealer.send(reply)
                if device.delivered:
                    ports.flush(device.delivered)
                continue
            # While the base station is absent, only one hello waits in the queue.
            is_connected = dealer.is_connected()
            if is_connected or was_connected:
                dealer.send(device.build_hello())
            timeout_count, was_connected = timeout_count + 1, is_connected
            if timeout_count == _TIMEOUTS_BEFORE_WARNING:
                _warn_of_absent_cell(device.config.name, address)
        if not (device.has_ended or device.is_outdated):
            dealer.send(device.build_goodbye())


def _receive_beside_ingress(device: Device, dealer: Dealer, ingress: Ingress) -> bytes | None:
    """Announce datagrams until a frame arrives, which is returned, or until it is time for a hello."""
    deadline = time.monotonic() + HELLO_INTERVAL_S
    while (timeout_s := deadline - time.monotonic()) > 0:
        has_frame, has_datagram = (
            dealer.wait(None, _PAUSE_S) if ingress.is_paused else dealer.wait(ingress.fileno(), timeout_s)
        )
        if has_datagram and (announcement := device.add_datagrams(ingress.read_batch())):
            dealer.send(announcement)
        if has_frame:
            return dealer.receive()
    return None


def _transfer_item(address: Address, stop: StopSignal, download: Download) -> None:
    with open_dealer(address, "devices", HELLO_INTERVAL_S) as dealer:
        timeout_count, should_send = 0, True
        while not download.is_complete:
            if timeout_count == _DOWNLOAD_TIMEOUTS or stop.is_raised:
                raise DownloadInterruptedError(f"the cell {address} did not respond to a download")
            frame = None
            if dealer.is_connected(HELLO_INTERVAL_S):
                if should_send:
                    dealer.send(download.build_request())
                frame = dealer.receive()
            has_advanced = frame is not None and download.receive(frame)
            timeout_count = 0 if has_advanced else timeout_count + 1
            should_send = has_advanced or frame is None


def _warn_of_absent_cell(name: str, address: Address) -> None:
    log.warning(f"{name} is waiting for the cell {address}", extra={"event": "waiting"})

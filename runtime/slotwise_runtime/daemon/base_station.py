"""The base station's process: it connects a `BaseStation` to its sockets and the clock."""

import logging
import secrets
from collections.abc import Callable
from time import perf_counter
from typing import Any

from slotwise_protocol.limits import MAX_FRAME_BYTES_TO_STATION
from slotwise_runtime.daemon.config import DaemonConfig
from slotwise_runtime.daemon.ports import EGRESS, INGRESS, Ports
from slotwise_runtime.daemon.processes import StopSignal
from slotwise_runtime.daemon.services import Services, open_services
from slotwise_runtime.daemon.waiting import SpinSelector, wait_readable
from slotwise_runtime.mac.base_station import BaseStation
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.mac.uplink.reconfiguration import TableNotice
from slotwise_runtime.policies.user_code import import_allowed_code
from slotwise_runtime.scenario.addresses import check_loopback
from slotwise_runtime.scenario.schema import UplinkScenario
from slotwise_runtime.transport.datagrams import check_resolvable
from slotwise_runtime.transport.router import RECEIVE_TIMEOUT_S, Router

log = logging.getLogger(__name__)

LISTENING, STARTED = "listening", "started"

_MAX_BUSY_STEPS = 4
"""A base station with work to do reads its sockets only this often: each read costs a system call."""


def run_base_station(
    cell_config: CellConfig[Any],
    config: DaemonConfig,
    stop: StopSignal,
    notify: Callable[[str | TableNotice], None] = lambda _: None,
) -> dict[str, Any]:
    """Run a cell until it ends or `stop` is raised, and return its final status."""
    if cell_config.scenario.link == "downlink":
        import_allowed_code()
    scenario = cell_config.scenario
    if not cell_config.allow_remote:
        check_loopback(scenario.devices)
    # An ingress is read once in each slot, and a longer batch would make the next slot late.
    ports = Ports(
        EGRESS if scenario.link == "uplink" else INGRESS,
        allow_remote=cell_config.allow_remote,
        burst_s=cell_config.period_ms / 1e3,
    )

    def handle_table(notice: TableNotice) -> None:
        if notice.is_active:
            ports.flush(station.delivered)
            ports.open(notice.scenario.devices)
        notify(notice)

    with open_services(config) as services, ports:
        socket = services.create_router("devices", MAX_FRAME_BYTES_TO_STATION)
        ports.open(scenario.devices)
        journal = services.open_journal()
        # The devices start while this process loads its kernels.
        notify(LISTENING)
        station = BaseStation(cell_config, secrets.randbits(52), services.executor, journal)
        station.notify_table, station.check_table = handle_table, _check_egresses
        station.read_ingresses = ports.read_batches if ports.ingresses else None
        services.start(station.control, station.cell.config)
        _run_until(
            station,
            socket,
            ports,
            services,
            lambda: stop.is_raised or station.has_started or station.is_finished,
        )
        if station.has_started:
            notify(STARTED)
            log.info(
                f"slot 0 of {cell_config.scenario.name}: {len(station.sessions.connected)} devices, "
                f"{cell_config.policy.name}, cell {config.cell!r}",
                extra={"event": "start"},
            )
        _run_until(station, socket, ports, services, lambda: stop.is_raised or station.is_finished)
        status = services.finish(is_complete=station.is_finished)
        # After a signal the devices get no goodbye: they wait for the base station to come back.
        if station.is_finished:
            station.send_goodbyes()
            socket.flush(station.outbox)
        return status


def _check_egresses(scenario: UplinkScenario) -> None:
    for device in scenario.devices:
        if device.egress:
            check_resolvable(device.egress)


def _run_until(
    station: BaseStation, socket: Router, ports: Ports, services: Services, is_done: Callable[[], bool]
) -> None:
    cell, process = station.cell, services.config.process
    selector = SpinSelector(spins_by_default=process.owns_core)
    spin = process.spin if station.has_started and station.clock.is_realtime else False
    busy_steps = 0
    while not is_done():
        now = perf_counter()
        wake_time = station.step(now)
        if station.outbox:
            socket.flush(station.outbox, station.handle_unreachable)
        if station.delivered:
            ports.flush(station.delivered)
        if wake_time <= now and (busy_steps := busy_steps + 1) < _MAX_BUSY_STEPS:
            continue
        busy_steps = 0
        # A base station with work to do has no slack, but must not keep its operator waiting indefinitely.
        poll_time = services.poll_control_socket(now, station.get_slack_s(now) if wake_time > now else 0.0)
        should_spin = selector.select(cell.slot, cell.timing) if spin is None else spin
        # ZeroMQ's own wait is the cheapest, and its timeout is a whole millisecond.
        can_block = station.is_collecting and not should_spin and wake_time - now > RECEIVE_TIMEOUT_S
        if received := socket.receive(block=can_block):
            station.receive(received[0], received[1], perf_counter(), received[2])
        elif not can_block and (until := min(wake_time, poll_time)) > now:
            wait_readable(socket.descriptor, until, spin=should_spin)

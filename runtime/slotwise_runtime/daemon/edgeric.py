"""The EdgeRIC bridge's process: it connects a `Bridge` to the gNB's two sockets and the control socket."""

import contextlib
import ipaddress
import logging
import math
import os
import shlex
import time
from typing import Any

import zmq

from slotwise_protocol.limits import MAX_FRAME_BYTES_FROM_STATION
from slotwise_runtime.daemon.config import DaemonConfig
from slotwise_runtime.daemon.processes import StopSignal
from slotwise_runtime.daemon.services import open_services
from slotwise_runtime.daemon.waiting import wait_readable
from slotwise_runtime.edgeric.bridge import Bridge
from slotwise_runtime.edgeric.config import GnbConfig
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.transport.dealer import connect_socket
from slotwise_runtime.transport.endpoints import check_endpoint_syntax, get_socket_path
from slotwise_runtime.transport.router import bind_socket, is_readable

log = logging.getLogger(__name__)

_SPIN_S, _IDLE_S = 0.0015, 0.005


def check_gnb_endpoint(endpoint: str, *, allow_remote: bool) -> None:
    if get_socket_path(check_endpoint_syntax(endpoint)) or allow_remote:
        return
    host = endpoint.removeprefix("tcp://").rpartition(":")[0].strip("[]")
    with contextlib.suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    raise UserError(
        f"{endpoint} is not on this host, and the gNB's link has no keys. If you mean it, add --allow-remote"
    )


def describe_denied_access(metrics_endpoint: str) -> str | None:
    """Return why this user cannot connect to the gNB's socket, which ZeroMQ would retry in silence."""
    path = get_socket_path(metrics_endpoint)
    if path and os.access(path, os.F_OK) and not os.access(path, os.W_OK):
        return (
            f"no frame can come from the gNB: connecting to {path} takes write access, which this user "
            f"lacks. Run the bridge as the gNB's user, or `sudo chown $USER {shlex.quote(str(path))}` "
            "after each start of the gNB"
        )
    return None


def run_bridge(
    cell_config: CellConfig[DownlinkScenario],
    gnb: GnbConfig,
    metrics_endpoint: str,
    weights_endpoint: str,
    config: DaemonConfig,
    stop: StopSignal,
) -> dict[str, Any]:
    """Schedule the gNB until the operator stops the bridge or `stop` is raised. Returns the final status."""
    with open_services(config) as services:
        metrics_socket, weights_socket = services.context.socket(zmq.SUB), services.context.socket(zmq.PUB)
        for socket in (metrics_socket, weights_socket):
            services.stack.callback(socket.close, 0)
            socket.maxmsgsize, socket.conflate = MAX_FRAME_BYTES_FROM_STATION, True
        bind_socket(weights_socket, weights_endpoint, services.stack)
        metrics_socket.subscribe(b"")
        connect_socket(metrics_socket, metrics_endpoint)
        bridge = Bridge(cell_config, gnb, services.executor, services.open_journal())
        services.start(bridge.control, cell_config)
        log.info(
            f"{cell_config.policy.name} answers {metrics_endpoint} at {weights_endpoint}, "
            f"as cell {config.cell!r}",
            extra={"event": "start"},
        )
        descriptor = metrics_socket.fileno()
        while not (stop.is_raised or bridge.control.stop_requested):
            if has_frame := is_readable(metrics_socket):
                weights = bridge.handle_frame(metrics_socket.recv(), time.perf_counter(), time.time())
                if weights is not None and bridge.admit_answer(time.perf_counter()):
                    weights_socket.send(weights)
            else:
                bridge.handle_idle(time.perf_counter())
                if not bridge.is_running:
                    bridge.set_silence_cause(describe_denied_access(metrics_endpoint))
            services.poll_control_socket(now := time.perf_counter(), math.inf)
            if not has_frame:
                spin = bridge.is_running and config.process.spin is not False
                wait_readable(descriptor, now + (_SPIN_S if spin else _IDLE_S), spin=spin)
        return services.finish(is_complete=bridge.control.stop_requested)

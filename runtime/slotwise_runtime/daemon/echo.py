"""A baseline for a cell's latency: a bare ZeroMQ echo between a base station and as many processes."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from time import perf_counter

import zmq

from slotwise_runtime.daemon.processes import ChildProcess
from slotwise_runtime.metrics.latency import LatencyHistogram

_FRAME = bytes(40)
_WARM_UP_ROUNDS = 50


def measure_echo_us(device_count: int, round_count: int, transport: str = "ipc") -> dict[str, float | None]:
    """Return the percentiles of a round: one frame to every process, and every frame back."""
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        address = f"ipc://{directory}/echo" if transport == "ipc" else "tcp://127.0.0.1:*"
        station: ChildProcess[dict[str, float | None]] = ChildProcess(
            "the echo", lambda notify: _send_rounds(address, device_count, round_count, notify)
        )
        stack.callback(station.close)
        endpoint = station.receive_message()
        for _ in range(device_count):
            stack.callback(ChildProcess("an echo", lambda _: _send_echoes(endpoint)).close)
        result: dict[str, float | None] = station.receive_message()
        return result


def _send_rounds(
    endpoint: str, device_count: int, round_count: int, notify: Callable[[str], None]
) -> dict[str, float | None]:
    socket = zmq.Context().socket(zmq.ROUTER)
    socket.linger, more = 0, int(zmq.SNDMORE)
    socket.bind(endpoint)
    notify(socket.get_string(zmq.LAST_ENDPOINT))
    routes = [socket.recv_multipart()[0] for _ in range(device_count)]
    latencies = LatencyHistogram()
    for round_ in range(-_WARM_UP_ROUNDS, round_count):
        start_time = perf_counter()
        for route in routes:
            socket.send(route, more)
            socket.send(_FRAME)
        for _ in range(2 * device_count):
            socket.recv()
        if round_ >= 0:
            latencies.add(perf_counter() - start_time)
    return latencies.compute_percentiles_us()


def _send_echoes(endpoint: str) -> None:
    socket = zmq.Context().socket(zmq.DEALER)
    socket.connect(endpoint)
    socket.send(_FRAME)
    while True:
        socket.send(socket.recv())

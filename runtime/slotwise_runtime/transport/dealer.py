"""A device's or an operator's connection to a base station."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import zmq

from slotwise_protocol.limits import MAX_FRAME_BYTES_FROM_STATION
from slotwise_runtime.errors import UserError
from slotwise_runtime.transport.endpoints import Address, Role, get_socket_path

_POLLIN = int(zmq.POLLIN)
_LINGER_MS = 200
_DEAD_LINK_MS = 1500


def connect_socket(socket: zmq.Socket[bytes], endpoint: str) -> None:
    socket.ipv6 = "[" in endpoint
    try:
        socket.connect(endpoint)
    except zmq.ZMQError as error:
        raise UserError(f"cannot connect to {endpoint}: {error.strerror}") from None


class Dealer:
    """Sends and receives time out after `timeout_s`. A frame that is sent while disconnected is queued.

    ZeroMQ's `immediate` would queue nothing, but it also drops a departed peer's unread last frames.
    """

    def __init__(self, socket: zmq.Socket[bytes], address: Address, role: Role, timeout_s: float) -> None:
        self._socket = socket
        self._address = address
        self._events = socket.get_monitor_socket(
            zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED
        )
        self._is_connected = False
        endpoint = address.get_endpoint(role)
        socket.linger = _LINGER_MS
        socket.sndtimeo = socket.rcvtimeo = int(timeout_s * 1e3)
        socket.maxmsgsize = MAX_FRAME_BYTES_FROM_STATION
        if get_socket_path(endpoint) is None:
            from slotwise_runtime.transport.keys import read_key

            assert address.key
            key = read_key(address.key, "device" if role == "devices" else "operator")
            socket.curve_serverkey = key.station.encode()
            socket.curve_publickey, socket.curve_secretkey = key.public.encode(), key.secret.encode()
            # TCP's own retries back off to minutes. A fresh connection is back as soon as the link is.
            socket.connect_timeout = socket.tcp_maxrt = _DEAD_LINK_MS
        connect_socket(socket, endpoint)

    def is_connected(self, wait_s: float = 0.0) -> bool:
        """Return whether a base station is connected. Raises `UserError` if it rejects the key."""
        if not self._is_connected:
            self._events.poll(int(wait_s * 1e3))
        while self._events.poll(0):
            # Not `zmq.utils.monitor`: importing it, and asyncio with it, would slow every command.
            event = int.from_bytes(self._events.recv_multipart()[0][:2], sys.byteorder)
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                address = self._address
                raise UserError(f"the base station {address} does not admit the key {address.key}")
            self._is_connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
        return self._is_connected

    def send(self, frame: bytes) -> None:
        """A frame that finds the queue full is lost, as it would be on the air."""
        try:
            self._socket.send(frame)
        except zmq.Again:
            return

    def wait(self, descriptor: int | None, timeout_s: float) -> tuple[bool, bool]:
        """Wait for a frame, or for `descriptor` to be readable. Returns whether each of the two is ready."""
        sources: list[tuple[Any, int]] = [(self._socket, _POLLIN)]
        if descriptor is not None:
            sources.append((descriptor, _POLLIN))
        ready = dict(zmq.zmq_poll(sources, math.ceil(timeout_s * 1e3)))
        return self._socket in ready, descriptor in ready

    def receive(self) -> bytes | None:
        try:
            return self._socket.recv()
        except zmq.Again:
            return None


@contextmanager
def open_dealer(address: Address, role: Role, timeout_s: float) -> Iterator[Dealer]:
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
    try:
        yield Dealer(context.socket(zmq.DEALER), address, role, timeout_s)
    finally:
        context.destroy()

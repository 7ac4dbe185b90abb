"""A base station's socket. No peer can make it block."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import zmq

from slotwise_runtime.errors import UserError
from slotwise_runtime.transport.endpoints import Role, get_socket_path, lock_socket_path
from slotwise_runtime.transport.keys import Key

Context = zmq.Context[zmq.Socket[bytes]]

# Plain numbers: operations on pyzmq's flags would cost more than the calls that they go into.
_EVENTS, _POLLIN, _RCVMORE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.RCVMORE)
_DONTWAIT, _DONTWAIT_MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)

RECEIVE_TIMEOUT_S = 0.001

_QUEUED_FRAMES = 128
_LINGER_MS = 300


def bind_socket(socket: zmq.Socket[bytes], endpoint: str, stack: ExitStack) -> None:
    """Raises `FileExistsError` if a live process has this ipc endpoint."""
    if path := get_socket_path(endpoint):
        lock_socket_path(path, stack)
    socket.ipv6 = "[" in endpoint
    umask = os.umask(0o177)
    try:
        socket.bind(endpoint)
    except zmq.ZMQError as error:
        raise UserError(f"cannot listen on {endpoint}: {os.strerror(error.errno or 0)}") from None
    finally:
        os.umask(umask)


def is_readable(socket: zmq.Socket[bytes]) -> bool:
    return bool(socket.get(_EVENTS) & _POLLIN)  # type: ignore[operator]


class Router:
    """An ipc endpoint is guarded by its file's permissions, and a TCP endpoint by `key`."""

    def __init__(
        self,
        context: Context,
        role: Role,
        endpoints: Sequence[str],
        key: Key | None,
        max_frame_bytes: int,
        stack: ExitStack,
    ) -> None:
        socket = self._socket = context.socket(zmq.ROUTER)
        stack.callback(socket.close, _LINGER_MS)
        socket.router_mandatory = True
        socket.maxmsgsize = max_frame_bytes
        socket.hwm = _QUEUED_FRAMES
        socket.backlog = 1024
        socket.rcvtimeo = round(RECEIVE_TIMEOUT_S * 1e3)
        self._has_keys = False
        # Options count from the next bind on, so the endpoints without keys come first.
        for endpoint in sorted(endpoints, key=lambda endpoint: get_socket_path(endpoint) is None):
            if get_socket_path(endpoint) is None:
                assert key
                socket.zap_domain, socket.curve_secretkey = role.encode(), key.secret.encode()
                socket.curve_server = self._has_keys = True
            bind_socket(socket, endpoint, stack)
        self.descriptor: int = socket.fileno()
        """Readable when `receive` may have something. It says so only after `receive` has returned `None`."""
        self._has_more_parts = False

    def receive(self, *, block: bool = False) -> tuple[bytes, bytes, str | None] | None:
        """Return a route, its frame and the name on the sender's key. An extra part is an empty frame.

        With `block`, wait up to `RECEIVE_TIMEOUT_S` for one.
        """
        socket = self._socket
        if self._has_more_parts:
            socket.recv()
            self._has_more_parts = bool(socket.get(_RCVMORE))
            return b"", b"", None
        if not (block or is_readable(socket)):
            return None
        try:
            route, certified_name = socket.recv(), None
        except zmq.Again:
            return None
        if self._has_keys:
            part = socket.recv(copy=False)
            frame, certified_name = part.bytes, _get_user_id(part)
        else:
            frame = socket.recv()
        self._has_more_parts = bool(socket.get(_RCVMORE))
        return route, b"" if self._has_more_parts else frame, certified_name

    def flush(
        self, outbox: list[tuple[bytes, bytes]], on_unreachable: Callable[[bytes], None] = lambda _: None
    ) -> None:
        """Send and clear the (route, frame) pairs. A frame for a peer whose queue is full is dropped."""
        send = self._socket.send
        for route, frame in outbox:
            try:
                send(route, _DONTWAIT_MORE)
                send(frame, _DONTWAIT)
            except zmq.ZMQError as error:
                if error.errno == zmq.EHOSTUNREACH:
                    on_unreachable(route)
        outbox.clear()


def _get_user_id(part: zmq.Frame) -> str | None:
    try:
        return str(part.get("User-Id")) or None
    except zmq.ZMQError:
        return None

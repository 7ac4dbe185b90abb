"""A cell's endpoints, and the lock that keeps a second base station off them."""

import fcntl
import os
import re
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, NamedTuple

from slotwise_runtime.errors import UserError
from slotwise_runtime.runtime_directory import get_runtime_directory

Role = Literal["devices", "control"]

_MAX_PATH_BYTES = 103


class Address(NamedTuple):
    """How a device or an operator reaches a cell: by its name on this host, or at an endpoint with a key."""

    cell: str = "default"
    endpoint: str | None = None
    key: Path | None = None

    def get_endpoint(self, role: Role) -> str:
        return (
            get_local_endpoint(self.cell, role)
            if self.endpoint is None
            else check_endpoint_key(self.endpoint, self.key)
        )

    def __str__(self) -> str:
        return f"named {self.cell!r}" if self.endpoint is None else f"at {self.endpoint}"


def get_local_endpoint(cell: str, role: Role) -> str:
    if not re.fullmatch(r"\w[\w.-]*", cell):
        raise UserError(f"a cell's name is made of letters, digits, '.', '_' and '-', and {cell!r} is not")
    return check_endpoint_syntax(f"ipc://{get_runtime_directory() / cell}.{role}")


def get_socket_path(endpoint: str) -> Path | None:
    return Path(endpoint.removeprefix("ipc://")) if endpoint.startswith("ipc://") else None


def check_endpoint_key(endpoint: str, key: Path | None) -> str:
    if get_socket_path(check_endpoint_syntax(endpoint)) is None and key is None:
        raise UserError(
            f"{endpoint} is on the network, and so needs --key FILE. `slotwise keys` makes the keys"
        )
    return endpoint


def check_endpoint_syntax(endpoint: str) -> str:
    if path := get_socket_path(endpoint):
        if not path.name:
            raise UserError(f"{endpoint!r} names no file: write ipc://PATH")
        # An abstract socket has no permissions, so any user of this host could open it.
        if str(path).startswith(("@", "*")):
            raise UserError(f"{endpoint} would be open to every user of this host: give a path")
        if len(bytes(path)) > _MAX_PATH_BYTES:
            raise UserError(
                f"{path} is too long for a socket: the limit is {_MAX_PATH_BYTES} bytes. Shorten the name, "
                "or set SLOTWISE_RUNTIME_DIR to a short directory"
            )
    elif not re.fullmatch(r"tcp://.+:\d{1,5}", endpoint):
        raise UserError(f"an endpoint is tcp://HOST:PORT or ipc://PATH, and {endpoint!r} is neither")
    return endpoint


def is_listening(path: Path) -> bool:
    """Return whether a live process listens at `path`. ZeroMQ would retry indefinitely."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        except BlockingIOError:
            pass
    return True


def lock_socket_path(path: Path, stack: ExitStack) -> None:
    """Hold a socket's path until `stack` ends. ZeroMQ would take it from a live process or a file."""
    lock = path.with_name(f"{path.name}.lock")
    file = os.open(lock, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    stack.callback(os.close, file)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise FileExistsError(path) from None
    # The holder removes the lock file as it ends, so the one just locked may be gone from the path.
    if not lock.exists() or not os.path.samestat(os.fstat(file), lock.stat()):
        return lock_socket_path(path, stack)
    stack.callback(lock.unlink, missing_ok=True)
    if os.path.lexists(path) and not path.is_socket():
        raise UserError(f"{path} exists and is not a socket")
    if is_listening(path):
        raise FileExistsError(path)
    stack.callback(path.unlink, missing_ok=True)
    return None

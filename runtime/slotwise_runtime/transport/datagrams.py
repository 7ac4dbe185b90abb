"""The UDP sockets at which real datagrams enter and leave a cell. Neither ever blocks."""

import logging
import socket
import struct
import sys
import time
from typing import Any

from slotwise_protocol.limits import MAX_DATAGRAM_BYTES
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.datagrams import Datagram, DatagramBatch
from slotwise_runtime.scenario.addresses import parse_address

log = logging.getLogger(__name__)

_IS_LINUX = sys.platform == "linux"
_SO_TIMESTAMP, _SO_MEMINFO = 29, 55
_TIMEVAL = struct.Struct("@ll")
_MEMINFO_DROPS = struct.Struct("@32xI")

_READS_PER_S = 40_000
"""A flood may cost its reader this many system calls. The kernel drops the rest, and counts them."""
BURST_S = 0.003
_WAKEUP_READS = 8
"""What one call of `read_batch` costs beside its datagrams."""


class Ingress:
    """A bound socket. While `is_paused`, its descriptor should not be waited on.

    One batch holds at most what the rate limit allows in `burst_s`.
    """

    def __init__(self, address: str, burst_s: float = BURST_S) -> None:
        self.address = address
        self._max_burst_reads = round(burst_s * _READS_PER_S) + 2 * _WAKEUP_READS
        self._socket, socket_address = _create_socket(address)
        try:
            self._socket.bind(socket_address)
        except OSError as error:
            self._socket.close()
            raise UserError(f"cannot listen on the ingress {address}: {error.strerror}") from None
        if _IS_LINUX:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
        self._kernel_drop_count = 0
        self._paid_until = 0.0
        """The time at which the rate limit has covered the reads so far."""

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    @property
    def is_paused(self) -> bool:
        return self._count_allowed_reads(time.monotonic()) < 2 * _WAKEUP_READS

    def read_batch(self) -> DatagramBatch:
        """Return the waiting datagrams, as far as the rate limit allows. An oversize one is truncated."""
        now, unix_s = time.monotonic(), time.time()
        datagrams = []
        for _ in range(self._count_allowed_reads(now) - _WAKEUP_READS):
            try:
                payload, ancillary, _, _ = self._socket.recvmsg(MAX_DATAGRAM_BYTES + 1, 64)
            except BlockingIOError:
                break
            seconds, microseconds = _TIMEVAL.unpack(ancillary[0][2]) if ancillary else (unix_s, 0)
            datagrams.append(Datagram(payload, max(unix_s - seconds - microseconds / 1e6, 0.0)))
        self._paid_until = max(self._paid_until, now) + (len(datagrams) + _WAKEUP_READS) / _READS_PER_S
        return DatagramBatch(datagrams, self._count_kernel_drops())

    def _count_allowed_reads(self, now: float) -> int:
        return self._max_burst_reads - int(max(self._paid_until - now, 0) * _READS_PER_S)

    def _count_kernel_drops(self) -> int:
        """Return the datagrams that found the socket's buffer full since the previous call."""
        if not _IS_LINUX:
            return 0
        previous_count = self._kernel_drop_count
        meminfo = self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO_DROPS.size)
        (self._kernel_drop_count,) = _MEMINFO_DROPS.unpack(meminfo)
        return int(self._kernel_drop_count - previous_count) % 2**32


class Egress:
    """Sends to one address. A failure is logged once, until a datagram has been sent again."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._socket, self._destination = _create_socket(address)
        if parse_address(address).is_loopback:
            # The first send would otherwise bind it on every interface.
            self._socket.bind((self._destination[0], 0))
        self._has_failed = False

    def close(self) -> None:
        self._socket.close()

    def send(self, payload: bytes) -> None:
        try:
            self._socket.sendto(payload, self._destination)
            self._has_failed = False
        except OSError as error:
            if not self._has_failed:
                message = f"cannot send to the egress {self.address}: {error.strerror}"
                log.warning(message, extra={"event": "egress"})
            self._has_failed = True


def check_resolvable(address: str) -> None:
    """Raise `UserError` unless this host can create a socket for `address`."""
    _create_socket(address)[0].close()


def _create_socket(address: str) -> tuple[socket.socket, Any]:
    try:
        family, kind, _, _, socket_address = socket.getaddrinfo(
            *parse_address(address), 0, socket.SOCK_DGRAM
        )[0]
        created = socket.socket(family, kind)
    except OSError as error:
        raise UserError(f"cannot use the address {address}: {error.strerror}") from None
    created.setblocking(False)
    return created, socket_address

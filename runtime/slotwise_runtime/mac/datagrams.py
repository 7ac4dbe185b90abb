"""Real datagrams, as the MAC layer takes them from an ingress."""

from typing import NamedTuple


class Datagram(NamedTuple):
    payload: bytes
    age_s: float = 0.0
    """How long ago it reached the host."""


class DatagramBatch(NamedTuple):
    datagrams: list[Datagram]
    overflow_count: int = 0
    """The datagrams that the socket's own buffer could not take."""

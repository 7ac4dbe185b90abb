"""UDP sockets on loopback, for the two ends of a device's path."""

import socket
from contextlib import contextmanager


@contextmanager
def open_receiver():
    """Yield a bound socket and its HOST:PORT."""
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(60)
        yield receiver, f"127.0.0.1:{receiver.getsockname()[1]}"


def find_free_address():
    with open_receiver() as (_, address):
        return address


def send_datagrams(address, payloads):
    host, port = address.split(":")
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for payload in payloads:
            sender.sendto(payload, (host, int(port)))


def receive_datagrams(receiver, count):
    return [receiver.recv(4096) for _ in range(count)]

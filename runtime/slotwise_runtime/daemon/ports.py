"""The ingress and egress sockets of one process. It owns one end of each device's path."""

import selectors
from collections.abc import Iterable, Iterator

from slotwise_runtime.mac.datagrams import DatagramBatch
from slotwise_runtime.scenario.addresses import ADDRESS_KEYS, check_loopback
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, UplinkDeviceConfig
from slotwise_runtime.transport.datagrams import BURST_S, Egress, Ingress

INGRESS, EGRESS = ADDRESS_KEYS


class Ports:
    """The sockets for the address `key` of some devices, by device name. Leaving the `with` closes them."""

    def __init__(self, key: str, *, allow_remote: bool, burst_s: float = BURST_S) -> None:
        self._key, self._allow_remote, self._burst_s = key, allow_remote, burst_s
        self.ingresses: dict[str, Ingress] = {}
        self._egresses: dict[str, Egress] = {}
        self._selector = selectors.DefaultSelector()

    def __enter__(self) -> "Ports":
        return self

    def __exit__(self, *_: object) -> None:
        self.open([])
        self._selector.close()

    def open(self, devices: Iterable[DownlinkDeviceConfig | UplinkDeviceConfig]) -> None:
        """Have sockets for exactly `devices`. Raises `UserError` if an address is refused or taken."""
        devices = [device for device in devices if getattr(device, self._key)]
        if not self._allow_remote:
            check_loopback(devices, [self._key])
        addresses = {device.name: getattr(device, self._key) for device in devices}
        for name, ingress in [*self.ingresses.items()]:
            if addresses.get(name) != ingress.address:
                self._selector.unregister(ingress)
                self.ingresses.pop(name).close()
        for name, egress in [*self._egresses.items()]:
            if addresses.get(name) != egress.address:
                self._egresses.pop(name).close()
        for name, address in addresses.items():
            if self._key == EGRESS and name not in self._egresses:
                self._egresses[name] = Egress(address)
            elif self._key == INGRESS and name not in self.ingresses:
                self.ingresses[name] = Ingress(address, self._burst_s)
                self._selector.register(self.ingresses[name], selectors.EVENT_READ, name)

    def read_batches(self) -> Iterator[tuple[str, DatagramBatch]]:
        """Yield the name and the waiting datagrams of each ingress that has some and is not paused."""
        for key, _ in self._selector.select(0):
            if not (ingress := self.ingresses[key.data]).is_paused:
                yield key.data, ingress.read_batch()

    def flush(self, delivered: list[tuple[str, bytes]]) -> None:
        """Send and clear the (device name, payload) pairs. That of a device with no egress is discarded."""
        for name, payload in delivered:
            if egress := self._egresses.get(name):
                egress.send(payload)
        delivered.clear()

"""The UDP addresses at which a device's own packets enter and leave a live cell."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, UplinkDeviceConfig

ADDRESS_KEYS = ("ingress", "egress")

_ADDRESS = re.compile(
    r"(?:\[([0-9a-f:.]{2,45})\]|((?:[\w-]{1,63}\.){0,8}[\w-]{1,63})):([0-9]{1,5})", re.ASCII
)


class UdpAddress(NamedTuple):
    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        """A host name is not, since a resolver decides where it leads."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False


def parse_address(text: str, context: str = "an address") -> UdpAddress:
    """Parse HOST:PORT. Raise `UserError`, prefixed with `context`, if `text` has another form."""
    match = _ADDRESS.fullmatch(text.lower())
    if not match or not 0 < int(match[3]) < 2**16:
        raise UserError(f"{context} is not HOST:PORT with a port from 1 to 65535, such as 127.0.0.1:5001")
    host = match[1] or match[2]
    return UdpAddress("127.0.0.1" if host == "localhost" else host, int(match[3]))


def check_addresses(device: DownlinkDeviceConfig | UplinkDeviceConfig, location: str) -> None:
    """Raise `UserError` unless `device` has a valid `ingress` and `egress`, or neither."""
    for key, other_key in (ADDRESS_KEYS, ADDRESS_KEYS[::-1]):
        if (text := getattr(device, key)) is not None:
            parse_address(text, f"{location}: the {key} {text[:80]!r}")
            if getattr(device, other_key) is None:
                raise UserError(f"{location}: {device.name!r} has an {key}, so it needs an {other_key} too")


def check_loopback(
    devices: Iterable[DownlinkDeviceConfig | UplinkDeviceConfig], keys: Iterable[str] = ADDRESS_KEYS
) -> None:
    """Raise `UserError` if one of the address `keys` of a device is not on loopback."""
    for device in devices:
        for key in keys:
            if (text := getattr(device, key)) and not parse_address(text).is_loopback:
                raise UserError(
                    f"the {key} of {device.name!r}, {text}, is not on loopback. Datagrams have no "
                    "authentication or encryption there: to allow it, start this process with --allow-remote"
                )


def check_no_loop(devices: Iterable[DownlinkDeviceConfig | UplinkDeviceConfig]) -> None:
    """Raise `UserError` if a datagram would return to its own ingress, with both ends on one host."""
    for device in devices:
        if device.ingress and device.egress and parse_address(device.ingress) == parse_address(device.egress):
            raise UserError(
                f"the ingress and the egress of {device.name!r} are both {device.ingress}, so on one host "
                "each datagram would enter the cell again: give them different ports"
            )

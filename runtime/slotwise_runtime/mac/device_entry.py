"""What a cell knows about one of its devices, apart from its counters."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(slots=True)
class DeviceEntry:
    name: str
    is_listed: bool = True
    """False once a downlink device has said goodbye, or an uplink device has left the table."""
    is_connected: bool = False
    has_joined: bool = False
    pid: int | None = None
    absent_from_slot: int = 0
    missed_replies: int = 0
    rejection: str | None = None
    """Why one of its messages was dropped, in `rejection_slot`."""
    rejection_slot: int = 0
    dropped_datagrams: Counter[str] = field(default_factory=Counter)

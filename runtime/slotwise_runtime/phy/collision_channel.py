"""The uplink's collision channel: a packet can be delivered only if it is sent alone."""

from slotwise_runtime.jit import kernel

IDLE, ACK, NACK = 0, 1, -1
UNKNOWN = 2
"""What a device hears in place of a broadcast that it missed. The base station never sends it."""


@kernel("i1(i8)")
def resolve_collisions(sender_count: int) -> int:
    """Return the feedback of a slot in which `sender_count` devices transmit."""
    if sender_count == 0:
        return IDLE
    return ACK if sender_count == 1 else NACK

"""The part of the downlink's handler that differs between the radio models."""

from typing import Protocol

from slotwise_protocol import messages
from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.mac.events import Timing


class RadioExchange(Protocol):
    """Translates a radio's grants and reports, and holds what devices have reported ahead of time."""

    def add_device(self) -> None: ...

    def read_first_report(self, entry: messages.Entry) -> bytes:
        """Return the first CQI report of `entry`, if the radio has any. May raise `PeerError`."""

    def store_entry(self, index: int, entry: messages.Entry) -> int:
        """Store the channel of a new session's hello, and return the slot in which to poll it for more."""

    def store_report(self, index: int, reply: messages.Reply) -> int:
        """Store the channel of a reply, on time or late, and return the slot in which to poll for more."""

    def build_grant(self, index: int) -> messages.Message:
        """Return the message that precedes the poll of a granted device."""

    def accept_reply(self, index: int, reply: messages.Reply) -> int | None:
        """Return the reply's acknowledgement of this slot's grant, or `None` if it has none."""

    def end_slot(
        self, timing: Timing, acknowledgements: dict[int, int], arrivals: Floats, packet_bits: Ints | None
    ) -> None:
        """Release the reports that the next decision may see, and step the cell."""

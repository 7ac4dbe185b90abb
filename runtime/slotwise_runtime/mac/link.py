"""The part of a base station that differs between the downlink and the uplink."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from slotwise_protocol import messages
from slotwise_protocol.codec import PeerError
from slotwise_protocol.messages import Message
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.mac.cell import Cell
from slotwise_runtime.mac.config import Clock
from slotwise_runtime.mac.events import Timing
from slotwise_runtime.mac.session import Session
from slotwise_runtime.metrics.status import CellStatus

Activation = Callable[[], int]
"""Makes a loaded policy the cell's, and returns the first slot that it decides."""

_INACTIVITY_TIMEOUT_S = {Clock.REALTIME: 1.5, Clock.LOCKSTEP: 10.0}


class LinkHandler(ABC):
    """Translates between a link's messages and its cell.

    In each slot the base station calls `prepare_slot`, then `build_poll` and the two reply methods for each
    device that is due, then `end_slot`. A skipped slot may have `end_slot` alone.
    """

    cell: Cell[Any]

    @property
    def last_slot(self) -> int | None:
        """The number of slots after which the cell ends."""
        return self.cell.config.slots

    @property
    def pending_policy(self) -> PolicySpec | None:
        """The policy that the devices are loading for a swap."""
        return None

    @abstractmethod
    def connect_device(self, hello: messages.Hello) -> int:
        """Add or reconnect a device, and return its index. Raises `UserError` if the cell cannot take it."""

    def start_session(self, session: Session) -> None:  # noqa: B027
        """Set up the state of a new device process."""

    def disconnect_device(self, session: Session, *, is_permanent: bool) -> None:
        self.cell.disconnect_device(session.device_index, is_permanent=is_permanent)

    @abstractmethod
    def has_work(self) -> bool:
        """Return whether the next slot would poll a device."""

    @abstractmethod
    def prepare_slot(self) -> None:
        """Decide the next slot, and wake the devices that the decision needs. It may be called repeatedly."""

    @abstractmethod
    def build_poll(self, session: Session) -> list[Message]:
        """Return the messages that a device needs before it can reply in this slot."""

    @abstractmethod
    def schedule_wakeup(self, session: Session, reply: messages.Reply) -> None:
        """Apply what `reply`, on time or late, says about later slots. May raise `PeerError`."""

    @abstractmethod
    def accept_reply(self, session: Session, reply: messages.Reply) -> None:
        """Apply a `reply` that arrived in time to this slot. Raises `PeerError` if it is invalid."""

    @abstractmethod
    def end_slot(self, timing: Timing) -> None:
        """Step the cell with the replies that were accepted."""

    @abstractmethod
    def begin_swap(self, spec: PolicySpec) -> Future[Activation]:
        """Begin to load a policy beside the running one, wherever it will run."""

    def handle_notification(self, session: Session, message: Message) -> None:
        """Handle a message that is no reply, hello or goodbye."""
        raise PeerError(f"a {self.cell.config.scenario.link} device cannot send {type(message).__name__}")

    def handle_download_progress(self, name: str) -> None:  # noqa: B027
        """Note that the device `name` was sent a chunk."""

    def handle_tick(self) -> None:  # noqa: B027
        """Do the periodic work."""

    def get_inactivity_timeout_s(self, session: Session) -> float:
        return _INACTIVITY_TIMEOUT_S[self.cell.config.clock]

    def get_status(self, *, final: bool) -> CellStatus:
        return self.cell.get_status(final=final)

"""The base station's sessions, one for each device process, and their legal transitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from slotwise_protocol.codec import encode
from slotwise_protocol.limits import MAX_SLEEP_SLOTS
from slotwise_protocol.messages import Hello, Message

Outbox = list[tuple[bytes, bytes]]
"""Frames to send, each with its route."""


class SessionState(Enum):
    NEW = auto()
    CONNECTED = auto()
    SILENT = auto()
    CLOSED = auto()


class SessionEvent(Enum):
    MESSAGE = auto()
    TIMEOUT = auto()
    GOODBYE = auto()
    REPLACED = auto()


TRANSITIONS = {
    (SessionState.NEW, SessionEvent.MESSAGE): SessionState.CONNECTED,
    (SessionState.CONNECTED, SessionEvent.TIMEOUT): SessionState.SILENT,
    (SessionState.CONNECTED, SessionEvent.GOODBYE): SessionState.CLOSED,
    (SessionState.SILENT, SessionEvent.MESSAGE): SessionState.CONNECTED,
    (SessionState.SILENT, SessionEvent.GOODBYE): SessionState.CLOSED,
    (SessionState.SILENT, SessionEvent.REPLACED): SessionState.CLOSED,
}
"""No peer can cause any other transition: one would be a bug, and raises `KeyError`."""


@dataclass(slots=True, eq=False)
class Session:
    hello: Hello
    route: bytes
    device_index: int
    state: SessionState = SessionState.NEW
    last_message_tick: int = 0
    """Ticks stand still while the base station stalls, so a stall times no device out."""
    polled_slot: int = -1
    polled_at: float = 0.0
    repoll_slots: int = 0
    """The slots between that poll and the next: 0 once it has its reply."""
    replied_slot: int = -1
    wake_slot: int = 0
    consecutive_misses: int = 0
    challenger_route: bytes | None = None
    """Another process that asks for this name. It is refused if this one is still alive."""

    @property
    def name(self) -> str:
        return self.hello.name

    def sleep(self, slot: int, wake_slot: int) -> None:
        """Poll the device next in `wake_slot`, and at most `MAX_SLEEP_SLOTS` after `slot`."""
        self.wake_slot = min(wake_slot, slot + MAX_SLEEP_SLOTS)


class SessionTable:
    """The open sessions, and the frames that wait to be sent to them."""

    def __init__(self) -> None:
        self.by_route: dict[bytes, Session] = {}
        self.by_index: dict[int, Session] = {}
        self.connected: list[Session] = []
        self.connected_indices: list[int] = []
        """Both lists are in the order of the device indices, and are replaced, never modified."""
        self.outbox: Outbox = []

    def send(self, route: bytes, frame: Sequence[Message]) -> None:
        self.outbox.append((route, encode(frame)))

    def add(self, session: Session) -> None:
        self.by_route[session.route] = self.by_index[session.device_index] = session

    def set_route(self, session: Session, route: bytes) -> None:
        del self.by_route[session.route]
        session.route = route
        self.by_route[route] = session

    def apply(self, session: Session, event: SessionEvent) -> None:
        session.state = TRANSITIONS[session.state, event]
        if session.state is SessionState.CLOSED:
            del self.by_route[session.route], self.by_index[session.device_index]
        sessions = sorted(self.by_index.items())
        self.connected = [each for _, each in sessions if each.state is SessionState.CONNECTED]
        self.connected_indices = [each.device_index for each in self.connected]

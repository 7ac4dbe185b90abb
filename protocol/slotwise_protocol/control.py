"""The operator's requests, and the base station's responses. They have a socket of their own."""

from typing import Annotated, Any

from msgspec import Meta

from slotwise_protocol.messages import Message
from slotwise_protocol.policy import PolicySpec

Share = Annotated[float, Meta(ge=0, le=1)]


class Request(Message):
    version: int


class Status(Request, tag="status"):
    pass


class Describe(Request, tag="describe"):
    """Asks for the cell's scenario, against which a policy is tuned and checked before a swap."""


class Preference(Request, tag="preference"):
    preference: Share


class Fairness(Request, tag="fairness"):
    """Makes the base station adjust the preference to hold the fairness `target`."""

    target: Share


class Swap(Request, tag="swap"):
    policy: PolicySpec


class Reconfigure(Request, tag="reconfigure"):
    """Replaces an uplink's device table. `scenario` is encoded as `Describe` returns it."""

    scenario: bytes
    policy: PolicySpec
    fallback: PolicySpec


class Stop(Request, tag="stop"):
    pass


class Response(Message, tag="answer"):
    """The `result` of a request, or the `error` for which it changed nothing."""

    result: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)
    error: str | None = None


Command = Preference | Fairness | Swap | Reconfigure | Stop
AnyRequest = Status | Describe | Command

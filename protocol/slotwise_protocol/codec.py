"""Frames: a msgpack array of messages, checked for type and range as it is decoded."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec

from slotwise_protocol import control, messages

Decoded = TypeVar("Decoded")


class PeerError(Exception):
    """The peer broke the protocol. Its frame is dropped and counted."""


class VersionError(PeerError):
    """The peer speaks another version, and is told so."""


class _Versioned(msgspec.Struct):
    """The one field that all protocol versions share."""

    version: int = messages.VERSION


class Decoder(Generic[Decoded]):
    """Decodes the frames of one direction."""

    def __init__(self, message_types: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(list[message_types]).decode

    def __call__(self, frame: bytes) -> list[Decoded]:
        try:
            decoded: list[Decoded] = self._decode(frame)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            check_version(_read_version(frame))
            raise PeerError(str(error)) from None
        if not decoded:
            raise PeerError("the frame holds no message")
        return decoded


def check_version(version: int) -> None:
    if version != messages.VERSION:
        raise VersionError(f"the protocol version is {messages.VERSION} at the base station, not {version}")


def _read_version(frame: bytes) -> int:
    try:
        return msgspec.msgpack.decode(frame, type=list[_Versioned])[0].version
    except (ValueError, msgspec.DecodeError, RecursionError, IndexError):
        return messages.VERSION


def encode(frame: Sequence[messages.Message]) -> bytes:
    return msgspec.msgpack.encode(frame)


decode_at_station: Decoder[messages.ToStation] = Decoder(messages.ToStation)
decode_at_device: Decoder[messages.ToDevice] = Decoder(messages.ToDevice)
decode_request: Decoder[control.AnyRequest] = Decoder(control.AnyRequest)
decode_response: Decoder[control.Response] = Decoder(control.Response)

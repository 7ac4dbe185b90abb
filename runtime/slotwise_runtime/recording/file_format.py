"""A recording's bytes: a signature, the format version, and records.

A record is its length and its CRC-32, little-endian, then that many bytes of msgpack. The first record is the
header, and the others are events. From format 2 on, a file that was closed ends with an `EndOfFile`.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Generic, Literal

import msgspec

from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.config import CellConfig, LinkScenario
from slotwise_runtime.mac.events import Event, PolicyActivated
from slotwise_runtime.models.manifest import MANIFEST
from slotwise_runtime.policies import registry
from slotwise_runtime.scenario.schema import DownlinkScenario, Link, UplinkScenario

FORMAT = 2
MAX_RECORD_BYTES = 2**30

_SIGNATURE = b"slotwise recording\n"
_VERSION = struct.Struct("<H")
_PREFIX = struct.Struct("<II")

Condition = Literal["whole", "cut short", "damaged"]
EndReason = Literal["stop", "signal", "rotation"]


class Header(msgspec.Struct, Generic[LinkScenario]):
    """`files` is the model directory of the first policy. The fields with a default are new in format 2."""

    link: Link
    config: CellConfig[LinkScenario] = msgspec.field(name="plan")
    files: dict[str, bytes]
    series_id: int = 0
    """A random number that all files of one series share."""
    file_index: int = 0
    is_continuation: bool = False
    """Whether the events continue those of the file before. If not, they begin with a new slot 0."""
    command_id: str = ""
    """Identifies the base station's command line, so that the same command continues the series."""


class EndOfFile(msgspec.Struct, tag="ended", array_like=True):
    reason: EndReason


class _LinkField(msgspec.Struct):
    link: Link


_decode_record = msgspec.msgpack.Decoder(Event | EndOfFile).decode


def is_recording(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE


def create_header(config: CellConfig[Any], **series_fields: Any) -> Header[Any]:
    link = config.scenario.link
    return Header(link, config, _read_model_files(config.policy, link), **series_fields)


def encode_header(header: Header[Any]) -> bytes:
    return _SIGNATURE + _VERSION.pack(FORMAT) + encode_record(header)


def encode_record(record: msgspec.Struct) -> bytes:
    content = msgspec.msgpack.encode(record)
    return _PREFIX.pack(len(content), zlib.crc32(content)) + content


def encode_activation(event: PolicyActivated, link: Link) -> bytes:
    """Return the record of `event` with its model's files, which it reads from the disk."""
    return encode_record(msgspec.structs.replace(event, files=_read_model_files(event.policy, link)))


def has_ended_by(path: Path, reason: EndReason) -> bool:
    """Return whether the last record of the file is an `EndOfFile` with this `reason`."""
    record = encode_record(EndOfFile(reason))
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - len(record), 0))
        return file.read() == record


def _read_model_files(spec: PolicySpec, link: Link) -> dict[str, bytes]:
    model = None if spec.model is None else registry.load_policy(spec, link).model
    if model is None:
        return {}
    return {MANIFEST: msgspec.json.encode(model.manifest)} | {
        file: model.read(file) for file in model.manifest.files
    }


class RecordingReader:
    """Reads one file as a stream. Once `iter_events` is exhausted, `condition` says how the file ended."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._file = file
        self.condition: Condition = "whole"
        self.end_reason: EndReason | None = None
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            raise UserError(f"{path} is not a recording: `slotwise run --record FILE` writes one")
        self.version = int.from_bytes(file.read(_VERSION.size), "little")
        if self.version > FORMAT:
            raise UserError(
                f"{path} has format {self.version}, and this slotwise reads format {FORMAT}: upgrade it"
            )
        try:
            content = self._read_record() or b""
            is_downlink = msgspec.msgpack.decode(content, type=_LinkField).link == "downlink"
            header_type = Header[DownlinkScenario] if is_downlink else Header[UplinkScenario]
            self.header: Header[Any] = msgspec.msgpack.decode(content, type=header_type)
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise UserError(f"{path} holds no slot: its header is damaged or cut short") from None

    def iter_events(self) -> Iterator[Event]:
        while (content := self._read_record()) is not None:
            try:
                record = _decode_record(content)
            except (ValueError, msgspec.DecodeError, RecursionError):
                self.condition = "damaged"
                return
            if isinstance(record, EndOfFile):
                self.end_reason = record.reason
                return
            yield record

    def _read_record(self) -> bytes | None:
        prefix = self._file.read(_PREFIX.size)
        if len(prefix) < _PREFIX.size:
            # Format 1 has no `EndOfFile`, so a cut between two of its records cannot be seen.
            self.condition = "cut short" if prefix or self.version > 1 else "whole"
            return None
        size, checksum = _PREFIX.unpack(prefix)
        content = self._file.read(size) if size <= MAX_RECORD_BYTES else b""
        if not size or len(content) < size or zlib.crc32(content) != checksum:
            self.condition = "cut short" if len(content) < size <= MAX_RECORD_BYTES else "damaged"
            return None
        return content

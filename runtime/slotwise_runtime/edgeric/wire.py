"""The protobuf fields that the bridge uses. Any other field of a frame is skipped.

A kernel decodes the metrics, because the library takes a Python call for each field of each device.
"""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from numpy.typing import NDArray

from slotwise_protocol.codec import PeerError
from slotwise_runtime.arrays import Ints
from slotwise_runtime.jit import kernel

# The rows of a frame's reports. Those of a device's MAC message are its field numbers.
RNTI, CQI, BACKLOG_BYTES, UPLINK_BACKLOG_BYTES, SCHEDULED_BYTES, UPLINK_BYTES = 0, 1, 3, 4, 5, 6
SCHEDULED_PRBS, ADMITTED_SDUS, DROPPED_SDUS = 13, 14, 15
REPORT_ROWS = 16

# A key is a field's number, times 8, plus its wire type.
_VARINT, _FIXED64, _MESSAGE, _FIXED32 = 0, 1, 2, 5
_SLOT_KEY, _TIME_KEY, _DEVICE_KEY = 1 << 3, 2 << 3, 3 << 3 | _MESSAGE
_RNTI_KEY, _MAC_KEY, _BEARER_KEY = 1 << 3, 2 << 3 | _MESSAGE, 4 << 3 | _MESSAGE
_ADMITTED_KEY, _DROPPED_KEY = 2 << 3, 6 << 3
_UINT32_MASK = 2**32 - 1
_FRAME = "Array(u1, 1, 'C', readonly=True)"

Schema = dict[str, list[tuple[int, str, str]]]
"""Each message's fields: number, name and type. A type in brackets repeats."""

WEIGHTS_SCHEMA: Schema = {
    "Weight": [(1, "rnti", "uint32"), (2, "weight", "float")],
    "Weights": [(1, "ran_index", "uint32"), (2, "slot", "uint32"), (3, "weights", "[Weight]")],
}


def build_message_classes(schema: Schema) -> dict[str, Any]:
    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="slotwise_edgeric.proto", syntax="proto3")
    for message, fields in schema.items():
        described = file.message_type.add(name=message)
        for number, name, kind in fields:
            label = Field.LABEL_REPEATED if kind.startswith("[") else Field.LABEL_OPTIONAL
            field = described.field.add(name=name, number=number, label=label)
            if kind.islower():
                field.type = Field.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = Field.TYPE_MESSAGE, kind.strip("[]")
    return message_factory.GetMessages([file])


Weights = build_message_classes(WEIGHTS_SCHEMA)["Weights"]


class WeightsEncoder:
    """Encodes answers for the devices `rntis`. In protobuf, a concatenation of messages is their merge."""

    def __init__(self, rntis: Sequence[int]) -> None:
        self._header = Weights()
        self._zeros, self._ones = (
            [Weights(weights=[{"rnti": rnti, "weight": weight}]).SerializeToString() for rnti in rntis]
            for weight in (0, 1)
        )

    def encode(self, slot: int, chosen: int | None = None, is_blocked: Iterable[int] = ()) -> bytes:
        """Give 1 to the index `chosen` and 0 where `is_blocked`, and leave out all other devices."""
        self._header.slot = slot
        header: bytes = self._header.SerializeToString()
        if chosen is None:
            return header
        return b"".join((header, self._ones[chosen], *compress(self._zeros, is_blocked)))


@kernel(f"UniTuple(i8, 2)({_FRAME}, i8, i8)", allocates=False, inline=True)
def _read_varint(frame: NDArray[np.uint8], offset: int, end: int) -> tuple[int, int]:
    """Return the value at `offset`, and the offset after it."""
    value = 0
    for length in range(min(end - offset, 10)):
        byte = int(frame[offset + length])
        value |= (byte & 127) << 7 * length
        if byte < 128:
            return value, offset + length + 1
    raise PeerError("a varint is truncated, or longer than 10 bytes")


@kernel(f"UniTuple(i8, 3)({_FRAME}, i8, i8)", allocates=False)
def _read_field(frame: NDArray[np.uint8], offset: int, end: int) -> tuple[int, int, int]:
    """Return the key of the field at `offset`, its value or else its content's offset, and its end."""
    key, offset = _read_varint(frame, offset, end)
    wire_type, size = key & 7, -1
    if wire_type == _VARINT:
        value, offset = _read_varint(frame, offset, end)
        return key, value, offset
    if wire_type == _MESSAGE:
        size, offset = _read_varint(frame, offset, end)
    elif wire_type in (_FIXED32, _FIXED64):
        size = 4 if wire_type == _FIXED32 else 8
    if not 0 <= size <= end - offset:
        raise PeerError("a field has an unknown wire type, or exceeds its message")
    return key, offset, offset + size


@kernel(f"void({_FRAME}, i8, i8, i8[:, ::1], i8)", allocates=False)
def _read_device(frame: NDArray[np.uint8], offset: int, end: int, reports: Ints, column: int) -> None:
    for row in range(REPORT_ROWS):
        reports[row, column] = 0
    while offset < end:
        key, content, offset = _read_field(frame, offset, end)
        if key == _RNTI_KEY:
            reports[RNTI, column] = content & _UINT32_MASK
        while key in (_MAC_KEY, _BEARER_KEY) and content < offset:
            inner_key, value, content = _read_field(frame, content, offset)
            if key == _MAC_KEY:
                if inner_key & 7 == _VARINT and CQI <= inner_key >> 3 <= SCHEDULED_PRBS:
                    reports[inner_key >> 3, column] = value & _UINT32_MASK
            elif inner_key in (_ADMITTED_KEY, _DROPPED_KEY):
                reports[ADMITTED_SDUS if inner_key == _ADMITTED_KEY else DROPPED_SDUS, column] += value


@kernel(f"UniTuple(i8, 3)({_FRAME}, i8[:, ::1])", allocates=False)
def decode_metrics(frame: NDArray[np.uint8], reports: Ints) -> tuple[int, int, int]:
    """Fill one column of `reports` for each device. Returns the slot, its Unix time in us and their number.

    The SDU counts are sums over a device's bearers. Raises `PeerError` for a malformed frame.
    """
    slot = unix_us = device_count = offset = 0
    while offset < len(frame):
        key, value, offset = _read_field(frame, offset, len(frame))
        if key == _SLOT_KEY:
            slot = value & _UINT32_MASK
        elif key == _TIME_KEY:
            unix_us = value
        elif key == _DEVICE_KEY:
            if device_count == reports.shape[1]:
                raise PeerError("the frame has more devices than the limit")
            _read_device(frame, value, offset, reports, device_count)
            device_count += 1
    return slot, unix_us, device_count

"""JSON files that carry their format version in the key `format`."""

from pathlib import Path
from typing import TypeVar

import msgspec

from slotwise_runtime.errors import UserError

MAX_STORED_BYTES = 64 * 2**20

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def read_versioned_json(path: Path, schema: type[T], version: int) -> T:
    """Decode `path` as `schema`. Raise `UserError` if it is damaged or its format is not `version`."""
    if path.stat().st_size > MAX_STORED_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_STORED_BYTES >> 20} MB")
    try:
        text = path.read_text("utf-8-sig")
        # The version is decoded first, so that a later format is not reported as damage.
        stored_version = msgspec.json.decode(text, type=_Versioned).format
        if stored_version != version:
            raise UserError(
                f"{path} has format {stored_version}, and this slotwise reads format {version}: upgrade it"
            )
        return msgspec.json.decode(text, type=schema)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}") from None


def encode_json(value: msgspec.Struct) -> bytes:
    """Return `value` as indented JSON with a final newline."""
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"

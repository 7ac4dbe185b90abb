"""Convert keys and values to a struct: msgspec checks each type, and `KEY_RANGES` each range."""

import functools
import math
import types
from collections.abc import Collection
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
import numpy as np

from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.scenario.notation import quote_value
from slotwise_runtime.scenario.ranges import KEY_RANGES
from slotwise_runtime.scenario.schema import Radio

StructT = TypeVar("StructT", bound=msgspec.Struct)

_KEY_SECTIONS = {
    **dict.fromkeys(
        ("format", "link", "slot_ms", "episode_slots", "devices", "columns", "feedback_loss"),
        "above the first [section]",
    ),
    **dict.fromkeys(Radio.__struct_fields__, "under [radio]"),
    **dict.fromkeys(("packet_bits", "buffer_packets", "packets_per_s", "initial_buffer"), "under [traffic]"),
    **dict.fromkeys(
        ("video_mbps", "frames_per_s", "delay_budget_ms", "guaranteed_mbps", "five_qi"),
        "under a downlink [[device]]",
    ),
}
"""Where a misplaced key belongs. For such a key, suggesting the nearest known key would mislead."""

_TYPE_DESCRIPTIONS = {
    float: "a number",
    int: "a whole number",
    str: "text: put it in quotes",
    bytes: "a bytes object",
    dict: 'a table of the form { key = "value" }',
}


def format_key(key: str, value: object, location: str) -> str:
    """Return the prefix of an error about `key`, for example "a.toml, [radio]: carrier_ghz = 0"."""
    return f"{location}: {key} = {str(value).lower() if isinstance(value, bool) else quote_value(value)}"


def convert_struct(source: object, struct_type: type[StructT], location: str) -> StructT:
    """Validate `source`, a dict or an instance of `struct_type`, and return a `struct_type`.

    `location` prefixes each error.
    """
    fields = _get_fields(struct_type)
    keys = msgspec.structs.asdict(source) if isinstance(source, struct_type) else source
    if not isinstance(keys, dict):
        raise UserError(
            f"{location}: {quote_value(source)} must be a table with keys from {', '.join(fields)}"
        )
    check_known_keys(keys, fields, location)
    for key, field in fields.items():
        if field.required and key not in keys:
            raise UserError(f"{location}: the key {key!r} is missing")
    values = {key: convert_value(key, value, fields[key].type, location) for key, value in keys.items()}
    return struct_type(**values)


def check_known_keys(keys: Collection[str], known: Collection[str], location: str) -> None:
    """Raise `UserError` for the first of `keys` that is not in `known`."""
    for key in keys:
        if key in known:
            continue
        if key in _KEY_SECTIONS:
            raise UserError(f"{location}: unknown key {key!r} here: it belongs {_KEY_SECTIONS[key]}")
        if key.casefold() in known:
            raise UserError(f"{location}: unknown key {key!r}: did you mean {key.casefold()!r}?")
        raise UserError(f"{location}: {format_unknown_name('key', key[:80], known)}")


def convert_value(key: str, value: Any, annotation: Any, location: str) -> Any:
    """Return `value` as the type `annotation`, after checking it against the range of `key`."""
    options = get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)
    expected = options[0]
    if isinstance(value, np.generic):
        value = value.item()
    if (value is None and types.NoneType in options) or get_origin(expected) is tuple:
        return value  # The caller validates the items of a tuple, because it can name them.
    if isinstance(expected, type) and issubclass(expected, msgspec.Struct):
        return convert_struct(value, expected, f"{location}, [{key}]")
    if get_origin(expected) is Literal:
        if (choice := str(value).strip().casefold()) not in get_args(expected):
            raise UserError(f"{location}: {format_unknown_name(key, str(value)[:80], get_args(expected))}")
        return choice
    context = format_key(key, value, location)
    if isinstance(value, float) and not math.isfinite(value):
        raise UserError(f"{context} is not a finite number")
    if key in KEY_RANGES and type(value) in (int, float):
        KEY_RANGES[key].check(value, context)
    if int in options and isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        return msgspec.convert(value, annotation, builtin_types=(bytes,))
    except msgspec.ValidationError:
        hint = (
            ": write it with no quotes and no unit"
            if isinstance(value, str) and expected in (int, float)
            else ""
        )
        raise UserError(
            f"{context} is not {_TYPE_DESCRIPTIONS[get_origin(expected) or expected]}{hint}"
        ) from None


@functools.cache
def _get_fields(struct_type: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(struct_type)}

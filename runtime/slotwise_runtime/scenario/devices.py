"""Rules for devices, shared by table rows, [[device]] entries and scenario objects."""

import math
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec.structs import replace

from slotwise_protocol.limits import MAX_DEVICES, MAX_NAME_CHARACTERS
from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.addresses import check_addresses
from slotwise_runtime.scenario.device_columns import COLUMNS, TIME_UNITS
from slotwise_runtime.scenario.notation import quote_value
from slotwise_runtime.scenario.ranges import KEY_RANGES, Range
from slotwise_runtime.scenario.schema import UplinkDeviceConfig

_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"
"""Format characters that are part of ordinary spelling in Persian and in emoji."""
_UNIT_EXPONENTS = {"%": -2, "ns": -6, "us": -3, "s": 3}
"""The power of ten that converts a unit to milliseconds or to a fraction of 1."""


class ParsedValue(NamedTuple):
    """A number in `unit`. `context` gives its location and spelling, and prefixes an error."""

    value: float
    unit: str
    context: str


class ErrorList:
    """Error messages, in the order in which they were found."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Record a `UserError` that the block raises, and continue after the block."""
        try:
            yield
        except UserError as error:
            self.messages.append(str(error))

    def raise_if_any(self) -> None:
        """Raise one `UserError` with a line for each message, if there is any."""
        if self.messages:
            raise UserError("\n".join(self.messages))


class DeviceNames:
    """The names registered so far. They key the random streams and the sessions, so each must be unique."""

    def __init__(self) -> None:
        self._positions: dict[str, str] = {}

    def register(self, name: str, location: str, position: str) -> str:
        """Validate and register `name`, and return it in Unicode normalization form C.

        Raise `UserError`, prefixed with `location`, if it is empty, too long, contains a control character
        or is a duplicate. `position` (for example "row 3") identifies it in a later duplicate's error.
        """
        name = unicodedata.normalize("NFC", name.strip())
        context = f"{location}: the name {quote_value(name)}"
        if not name:
            raise UserError(f"{location}: the name is empty")
        if len(name) > MAX_NAME_CHARACTERS:
            raise UserError(f"{context} is longer than the limit of {MAX_NAME_CHARACTERS} characters")
        if any(unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") and c not in _JOINERS for c in name):
            raise UserError(f"{context} contains a control character")
        if (first_position := self._positions.setdefault(name, position)) != position:
            raise UserError(f"{context} is used twice: {first_position} has it too")
        return name


def check_device_count(device_count: int, location: str) -> None:
    """Raise `UserError` unless `device_count` is from 1 to `MAX_DEVICES`."""
    if device_count == 0:
        raise UserError(f"{location}: there are no devices: a scenario needs at least one")
    if device_count > MAX_DEVICES:
        raise UserError(f"{location}: {device_count} devices are more than the limit of {MAX_DEVICES}")


def check_jitter(device: UplinkDeviceConfig, context: str, slot_ms: float) -> None:
    """Raise `UserError`, prefixed with `context`, if the packets of `device` could arrive out of order."""
    if device.jitter_slots > device.period_slots:
        raise UserError(
            f"{context} is past the period of {device.period_slots * slot_ms:.12g} ms: "
            "jitter cannot exceed its period. For arrivals at any time, give events_per_s"
        )


def build_uplink_device(name: str, values: Mapping[str, ParsedValue], slot_ms: float) -> UplinkDeviceConfig:
    """Return the device for `values`, which has one of `RATE_FIELDS` and other numeric `COLUMNS`."""
    fields: dict[str, Any] = {}
    errors = ErrorList()
    for field, (value, unit, context) in values.items():
        # Decimal keeps 0.7% equal to 0.007 to the last bit, and so the table's fingerprint.
        scaled = float(Decimal(repr(value)).scaleb(_UNIT_EXPONENTS.get(unit, 0)))
        with errors.collect():
            if COLUMNS[field].units == TIME_UNITS:
                slots = value if unit == "slots" else scaled / slot_ms
                fields[f"{field}_slots"] = _round_slots(f"{field}_slots", slots, context, slot_ms)
            elif field == "events_per_s":
                Range(0, KEY_RANGES["events_per_slot"].high * 1e3 / slot_ms).check(value, context)
                fields["events_per_slot"] = min(value * slot_ms / 1e3, 1.0) + 0.0
            else:
                KEY_RANGES[field].check(scaled, context)
                fields[field] = scaled + 0.0  # The sum turns -0.0 into 0.0.
    errors.raise_if_any()
    if fields.get("events_per_slot") or "period" not in values:
        _check_event_values(values, fields)
        fields["period_slots"] = 1
    fields.setdefault("deadline_slots", fields["period_slots"])
    device = UplinkDeviceConfig(name, **fields)
    if "jitter" in values:
        check_jitter(device, values["jitter"].context, slot_ms)
    return device


def attach_addresses(
    device: UplinkDeviceConfig, addresses: dict[str, str], location: str
) -> UplinkDeviceConfig:
    """Return `device` with the validated `addresses`, by key."""
    device = replace(device, **addresses)
    check_addresses(device, location)
    return device


def _check_event_values(values: Mapping[str, ParsedValue], fields: Mapping[str, float]) -> None:
    context = values["events_per_s"].context
    if not fields["events_per_slot"]:
        raise UserError(f"{context} is out of range: a device with no period needs a rate above 0")
    conflicts = {
        "period": "period" in values,
        "jitter": fields.get("jitter_slots", 0) != 0,
        "probability": fields.get("probability", 1) != 1,
    }
    for field, is_set in conflicts.items():
        if is_set:
            raise UserError(f"{values[field].context}: a device with events_per_s has no {field}: keep one")
    if "deadline" not in values:
        raise UserError(f"{context}: a device with events_per_s has no period, so it needs a deadline_ms")


def _round_slots(key: str, slots: float, context: str, slot_ms: float) -> int:
    low, high = KEY_RANGES[key]
    if slots < 0 or (low and slots == 0):
        bound = f"at least one slot ({slot_ms:.12g} ms)" if low else "0 or more"
        raise UserError(f"{context} is out of range: it must be {bound}")
    if slots > high + 0.5:
        raise UserError(f"{context} is longer than the limit of {high:,} slots")
    # In floating point, 0.3 / 0.1 is 2.9999999999999996.
    if not math.isclose(slots, round(slots), rel_tol=1e-9):
        raise UserError(
            f"{context} is not a whole number of slots of {slot_ms:.12g} ms: "
            "round it, or set slot_ms in a TOML scenario"
        )
    return round(slots)

"""The columns of an uplink device table, which are also the keys of an uplink [[device]] entry."""

from collections.abc import Mapping
from typing import NamedTuple

TIME_UNITS = ("ms", "us", "ns", "s", "slots")


class Column(NamedTuple):
    """A column with `TIME_UNITS` sets the device's field `<column>_slots`; any other, the field `<column>`.

    A heading in `aliases` names the column. One in `similar` is refused if the column is absent. For a
    column that is `rare`, only a misspelling of its whole name is refused: "Error code" is another column.
    """

    units: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    similar: tuple[str, ...] = ()
    required: bool = False
    rare: bool = False


COLUMNS = {
    "name": Column(aliases=("device", "devicename", "deviceid", "ue", "uename", "id"), required=True),
    "period": Column(TIME_UNITS, required=True),
    "deadline": Column(TIME_UNITS, similar=("latency", "delay", "budget", "pdb", "timeout", "lifetime")),
    "offset": Column(TIME_UNITS, similar=("phase", "release")),
    "probability": Column(("%",), ("prob", "arrivalprobability"), ("p", "chance", "likelihood")),
    "events_per_s": Column(aliases=("eventspersec", "eventspersecond", "eventss"), rare=True),
    "jitter": Column(TIME_UNITS, rare=True),
    "error_rate": Column(("%",), rare=True),
    "reliability": Column(("%",), rare=True),
    "ingress": Column(rare=True),
    "egress": Column(rare=True),
}
RATE_FIELDS = ("period", "events_per_s")
"""A device has exactly one of these. A table needs no period column if it has the other."""

DEVICE_KEYS: Mapping[str, tuple[str, str]] = {
    f"{field}_{unit}" if unit else field: (field, unit)
    for field, column in COLUMNS.items()
    for unit in (TIME_UNITS if column.units == TIME_UNITS else ("",))
}
"""The field and the unit of each key, such as `period_ns`."""

UNIT_SPELLINGS = {
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "usec", "usecs", "microsecond", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nsec", "nsecs", "nanosecond", "nanoseconds"), "ns"),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("slot", "slots"), "slots"),
    **dict.fromkeys(("%", "pct", "percent", "percentage"), "%"),
    **dict.fromkeys(("", "01"), ""),  # "01" is what remains of "Probability (0-1)".
}


def parse_unit(field: str, spelling: str) -> str | None:
    """Return the unit that `spelling` names ("" for none), or None if `field` cannot have that unit."""
    unit = UNIT_SPELLINGS.get(spelling)
    return unit if unit == "" or unit in COLUMNS[field].units else None


def format_key_name(field: str, unit: str = "ms") -> str:
    """Return the canonical heading of `field`, such as "period_ms" or "probability"."""
    return f"{field}_{unit}" if COLUMNS[field].units == TIME_UNITS else field

"""The units of a trace file, and the checks that a column is a channel in the stated unit."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.notation import split_words
from slotwise_runtime.scenario.ranges import SAMPLE_RANGES, SNR_DB, Range
from slotwise_runtime.scenario.schema import TraceUnit

FileUnit = Literal["snr_db", "snr_linear", "cqi", "cqi256", "mbps", "kbps", "bps"]


class UnitSpec(NamedTuple):
    """A file holds values in `allowed`, which `convert` maps to `stored_unit`."""

    stored_unit: TraceUnit
    quantity: str
    allowed: Range
    convert: Callable[[Floats], Floats] = np.asarray


def _convert_to_db(ratios: Floats) -> Floats:
    """A ratio of 0 gives the lowest SNR."""
    return 10 * np.log10(np.maximum(ratios, 10 ** (SNR_DB.low / 10)))


_MAX_MBPS = SAMPLE_RANGES["mbps"].high
UNITS: dict[FileUnit, UnitSpec] = {
    "snr_db": UnitSpec("snr_db", "an SNR", SNR_DB),
    "snr_linear": UnitSpec("snr_db", "an SNR", Range(0, 10 ** (SNR_DB.high / 10)), _convert_to_db),
    "cqi": UnitSpec("cqi", "a CQI", SAMPLE_RANGES["cqi"]),
    "cqi256": UnitSpec("cqi256", "a CQI", SAMPLE_RANGES["cqi256"]),
    "mbps": UnitSpec("mbps", "a rate", SAMPLE_RANGES["mbps"]),
    "kbps": UnitSpec("mbps", "a rate", Range(0, _MAX_MBPS * 1e3), lambda rates: rates * 1e-3),
    "bps": UnitSpec("mbps", "a rate", Range(0, _MAX_MBPS * 1e6), lambda rates: rates * 1e-6),
}

# Each pattern is matched against whole words of a heading, lower-cased and joined with spaces.
_PER_SECOND = r"(?:bps|(?:b|bits?) ?(?:s|ps|sec|per s\w*)|bits?)"
_UNIT_PATTERNS = {
    "bit/s/Hz": r"(?:bps|bits?|s) (?:per )?hz",
    "bytes": r"[kmg]?i?bytes?\w*",
    "gbps": rf"(?:g|giga) ?{_PER_SECOND}",
    "mbps": rf"(?:m|mega) ?{_PER_SECOND}",
    "kbps": rf"(?:k|kilo) ?{_PER_SECOND}",
    "bps": _PER_SECOND,
    "dBm": r"dbm|dbw",
    "watts": r"mw|watts?",
    "snr_db": r"\w*nrdb|db|d b|decibels?",
    "snr_linear": r"lin|linear",
    "percent": r"%|pct|percent",
}
_QUANTITY_PATTERNS = {
    "an SNR": r"\w*(?:snr|sinr|snir|cinr)\w*",
    "a CQI": r"\w*cqi\w*",
    "a rate": r"\w*(?:throughput|goodput|rate|tput|capacity)\w*",
    "a received power": r"\w*(?:rsrp|rsrq|rssi)\w*",
    "an MCS index": r"mcs",
}
_TIME_PATTERN = (
    r"t|ts|time\w*|\w*time|date|epoch|elapsed|clock|ms|us|ns|s|secs?|\w*seconds?|tti|slot|\w*frame|sfn"
)


def check_heading(heading: str, unit: FileUnit, location: str) -> None:
    """Raise `UserError` if `heading` states a unit or a quantity that contradicts `unit`."""
    stated_unit, quantities = _find_unit(heading), _find_quantities(heading)
    if stated_unit not in (None, unit):
        remedy = f'write unit = "{stated_unit}"' if stated_unit in UNITS else "convert the column"
        raise UserError(f"{location}: the heading says {stated_unit}, but `unit` is {unit!r}: {remedy}")
    if quantities and UNITS[unit].quantity not in quantities:
        raise UserError(
            f"{location}: the heading names {quantities[0]}, but `unit` is {unit!r}: change one of them"
        )
    if is_time_heading(heading) and len(split_words(heading)) <= 2:
        raise UserError(f"{location}: the heading names a time, not a channel: choose another `column`")


def check_not_time(values: Floats, heading: str, unit: FileUnit, location: str) -> None:
    """Raise `UserError` if `values` only rise, unless `heading` confirms that they are a channel."""
    if _find_unit(heading) or _find_quantities(heading):
        return
    steps = np.diff(values)
    # A sweep through the 16 CQIs is a common test input.
    min_count = 17 if UNITS[unit].quantity == "a CQI" else 10
    if (steps >= 0).all() and np.count_nonzero(steps) + 1 >= min_count:
        raise UserError(
            f"{location}: the values only rise, from {values[0]:g} to {values[-1]:g}, so they are times or a "
            f"counter: choose another `column`, or head this one {unit!r} if it is {UNITS[unit].quantity}"
        )


def is_time_heading(heading: str) -> bool:
    """Return whether `heading` names a timestamp or a slot counter."""
    return _has_words(heading, _TIME_PATTERN) and not _find_quantities(heading) and not _find_unit(heading)


def _find_unit(heading: str) -> str | None:
    """Return the unit that `heading` states: a `FileUnit`, the name of an unsupported unit, or None."""
    if re.search(r"(?<![a-zA-Z])[kKMG]?i?B(?:/s|ps)", heading):
        return "bytes"
    return next((unit for unit, pattern in _UNIT_PATTERNS.items() if _has_words(heading, pattern)), None)


def _find_quantities(heading: str) -> list[str]:
    return [quantity for quantity, pattern in _QUANTITY_PATTERNS.items() if _has_words(heading, pattern)]


def _has_words(heading: str, pattern: str) -> bool:
    return re.search(rf"(?<!\S)(?:{pattern})(?!\S)", " ".join(split_words(heading))) is not None

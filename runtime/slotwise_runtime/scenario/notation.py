"""Parse the numbers, units and labels in table cells, and quote values for messages."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable

COMMENT_MARKER = re.compile(r"(?!#(?:N/A|[A-Z/0]+[!?]|\d))(?:#+|%+|//+|!+)\s*")
"""The start of a comment. "#1" is a label, and "#N/A" or "#DIV/0!" is a spreadsheet's error value."""
SUMMARY_LABEL = re.compile(
    r"(?:grand |sub-? ?)?(?:totals?|totale|totaal|sum|summe|gesamt|average|avg|mean|median|overall)"
    r"(?:\s*:|\s+(?:\(.*|all\b.*|of\b.*|devices|load))?",
    re.IGNORECASE,
)

_DASHES = ("-", "--", "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}")
_MISSING_MARKERS = frozenset(("", *_DASHES, "na", "n/a", "#n/a", "nan", "null", "none"))
_QUANTITY = re.compile(r"(.*[\d.])\s*(%|[^\W\d_]+)")
_AMBIGUOUS_GROUPING = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_UNAMBIGUOUS_GROUPING = re.compile(
    r"[1-9]\d{0,2}(?:(\s)\d{3}(?:\1\d{3})*(?:[.,]\d+)?|([.,])\d{3}(?:\2\d{3})*(?:\2\d{3}|(?!\2)[.,]\d+))"
)
"""Thousands that cannot be mistaken for a fraction: 1 250, 1,250.5 and 1,250,000."""


def parse_number(text: str) -> float | None:
    """Return the finite number in `text`, written with a decimal point or comma, or None."""
    try:
        value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        grouped = _UNAMBIGUOUS_GROUPING.fullmatch(text.strip())
        return parse_number(text.replace(grouped[1] or grouped[2], "")) if grouped else None
    return value if math.isfinite(value) and "_" not in text else None


def is_missing(text: str) -> bool:
    """Return whether `text` marks a missing value."""
    return text.strip().casefold() in _MISSING_MARKERS


def has_number(row: Iterable[str]) -> bool:
    """Return whether any cell of `row` is a number."""
    return any(parse_number(cell) is not None for cell in row)


def is_quantity(text: str) -> bool:
    """Return whether `text` is a number, with or without a unit."""
    return parse_number(split_unit(text)[0]) is not None


def split_unit(text: str) -> tuple[str, str]:
    """Split '20 ms' into ('20', 'ms'), '80%' into ('80', '%'), and '20' into ('20', '')."""
    match = _QUANTITY.fullmatch(text)
    return (match[1], "".join(split_words(match[2]))) if match else (text, "")


def split_words(heading: str) -> list[str]:
    """Split each of 'Period (ms)', 'PERIOD_MS' and 'periodMs' into ['period', 'ms']."""
    normalized = unicodedata.normalize("NFKC", heading).replace("\N{GREEK SMALL LETTER MU}", "u")
    return re.findall(r"[^\W_]+|%", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", normalized).casefold())


def normalize_heading(heading: str) -> str:
    """Return 'periodms' for each of 'Period (ms)', 'PERIOD_MS' and 'period in ms'."""
    return "".join(word for word in split_words(heading) if word != "in") or heading


def find_ambiguous_numbers(numbers: Collection[str], delimiter: str) -> dict[str, str]:
    """Return those of `numbers` that, like 1,250, could be a fraction or thousands, each with its error.

    Another number can resolve the ambiguity: 0,5 shows that the comma is the decimal mark. Otherwise the
    point is the decimal mark, unless `delimiter` is a semicolon, whose locales write a thousand as 1.000.
    """
    candidates = {match[0]: match[1] for match in map(_AMBIGUOUS_GROUPING.fullmatch, numbers) if match}
    if not candidates:
        return {}
    fractions = (text for text in numbers if text.count(",") == 1 or text.count(".") == 1)
    decimal_marks = {
        "," if text.rfind(",") > text.rfind(".") else "." for text in fractions if text not in candidates
    }
    if not decimal_marks and delimiter != ";":
        decimal_marks.add(".")
    return {
        text: f"is ambiguous: write {text.replace(mark, '')} for thousands, or {text}0 for a fraction"
        for text, mark in candidates.items()
        if decimal_marks != {mark}
    }


def quote_value(value: object) -> str:
    """Return `value` escaped and truncated to 80 characters."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def format_list(values: Iterable[object]) -> str:
    """Return the first 60 non-empty `values`, quoted and separated by commas."""
    quoted = [quote_value(value) for value in values if value]
    return ", ".join(quoted[:60]) + (f" and {len(quoted) - 60} more" if len(quoted) > 60 else "")

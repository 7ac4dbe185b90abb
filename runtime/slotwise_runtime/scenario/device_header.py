"""Map the headings of a device table to its fields and their units."""

from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.scenario.device_columns import (
    COLUMNS,
    DEVICE_KEYS,
    TIME_UNITS,
    UNIT_SPELLINGS,
    format_key_name,
    parse_unit,
)
from slotwise_runtime.scenario.notation import (
    format_list,
    is_quantity,
    normalize_heading,
    quote_value,
    split_unit,
    split_words,
)
from slotwise_runtime.scenario.table import HEAD_COLUMNS, Table

ColumnMapping = Mapping[str, tuple[str, str]]
"""The field and the unit that a scenario's `columns` assigns to each heading, by normalized heading."""


class Heading(NamedTuple):
    """`unit` is one of the field's units, or empty if the heading gives none."""

    column_index: int
    text: str
    unit: str


class DeviceHeader(NamedTuple):
    row_index: int
    width: int
    fields: dict[str, Heading]
    unused: list[Heading]


def parse_column_mapping(columns: Mapping[str, str], location: str) -> ColumnMapping:
    """Validate a scenario's `columns`, which maps keys such as `period_ns` to the file's headings."""
    mapping: dict[str, tuple[str, str]] = {}
    for key, heading in columns.items():
        if key not in DEVICE_KEYS and key not in COLUMNS:
            raise UserError(f"{location}: {format_unknown_name('key', key[:80], DEVICE_KEYS)}")
        if normalize_heading(heading) in mapping:
            raise UserError(f"{location}: the heading {quote_value(heading)} is given for two keys")
        mapping[normalize_heading(heading)] = DEVICE_KEYS.get(key, (key, ""))
    return mapping


def count_fields(headings: list[str], mapping: ColumnMapping) -> int:
    """Return the number of distinct fields that `headings` name."""
    return len({match[0] for text in headings[:HEAD_COLUMNS] if (match := _match_heading(text, mapping))})


def find_device_header(table: Table, mapping: ColumnMapping) -> DeviceHeader:
    """Return the header, which is the first row that names the most fields."""
    rows = {index: table.get_headings(index) for index, row in enumerate(table.head[:201]) if row}
    if not rows:
        raise UserError(f"{table.source}: the table is empty")
    row_index = max(rows, key=lambda index: count_fields(rows[index], mapping))
    texts = rows[row_index]
    location = f"{table.source}, row {row_index + 1}"
    table.check_alignment(row_index, texts)
    if absent := mapping.keys() - set(map(normalize_heading, texts)):
        raise UserError(
            f"{location}: `columns` names {format_list(sorted(absent))}, "
            f"but the columns are {format_list(texts)}"
        )

    fields: dict[str, Heading] = {}
    unused = []
    # If headings compete for a field, `columns` wins, and then "name" over an alias, and an alias over "id".
    priorities = {"name": 1, "id": 3} | dict.fromkeys(mapping, 0)
    ranks = [priorities.get(normalize_heading(text), 2) for text in texts]
    for column_index in sorted(range(len(texts)), key=ranks.__getitem__):
        text = texts[column_index]
        field, unit = _match_heading(text, mapping) or ("", "")
        heading_unit = _find_time_unit(text)
        # Stream lists have a unitless "jitter" column for a bound on the delivery, which is no arrival time.
        if field == "jitter" and not unit and normalize_heading(text) not in mapping:
            field = field if _has_time_cell(table, row_index, column_index) else ""
        previous = fields.get(field)
        if not field or (previous and ranks[previous.column_index] < ranks[column_index]):
            unused.append(Heading(column_index, text, heading_unit))
        elif previous:
            raise UserError(
                f"{location}: {quote_value(previous.text)} and {quote_value(text)}, in columns "
                f"{previous.column_index + 1} and {column_index + 1}, both give the {field}: keep one"
            )
        elif unit in TIME_UNITS and heading_unit not in ("", unit):
            raise UserError(
                f"{location}: {quote_value(text)} is in {heading_unit}, but `columns` says {unit}"
            )
        else:
            fields[field] = Heading(column_index, text, unit)

    header = DeviceHeader(
        row_index, len(texts), fields, [heading for heading in sorted(unused) if heading.text]
    )
    for field, column in COLUMNS.items():
        if field == "period" and "events_per_s" in fields:
            continue
        if fields and field not in fields:
            _check_unused_columns(table, header, field)
        if column.required and field not in fields:
            raise UserError(
                f"{location}: there is no column {format_key_name(field)!r}: the columns are "
                f"{format_list(texts)}. Rename one, or map it with `columns` in a TOML scenario"
            )
    return header


def _check_unused_columns(table: Table, header: DeviceHeader, field: str) -> None:
    """Refuse an unused column that may be the absent `field`: ignoring it would select the default."""
    for column_index, text, unit in header.unused:
        location = table.format_location(header.row_index, column_index)
        key = format_key_name(field, unit) if unit else format_key_name(field, "<unit>")
        is_time = unit or _has_time_cell(table, header.row_index, column_index)
        if _is_similar(text, field):
            units = f" The units are {', '.join(TIME_UNITS)}." if "<" in key else ""
            cause = f"unknown column {quote_value(text)}: did you mean {key!r}?{units}"
        elif (
            field == "deadline" and is_time and ("offset" in header.fields or not _is_similar(text, "offset"))
        ):
            cause = (
                f"there is no deadline, and the times in {quote_value(text)} are not used: are they {key!r}?"
            )
        else:
            continue
        raise UserError(
            f"{location}: {cause} If so, rename it, or map it with `columns` in a TOML scenario; "
            f"if not, add a column {format_key_name(field)!r}"
            + ("" if COLUMNS[field].required else ", which may be blank")
        )


def _has_time_cell(table: Table, header_index: int, column_index: int) -> bool:
    """Return whether the column's first filled cell is a time with its unit, such as "20 ms"."""
    cells = ("".join(row[column_index : column_index + 1]) for row in table.head[header_index + 1 :])
    cell = next(filter(None, cells), "")
    return is_quantity(cell) and UNIT_SPELLINGS.get(split_unit(cell)[1]) in TIME_UNITS


def _find_time_unit(text: str) -> str:
    """Return the time unit that ends the heading `text`, or "". A rate such as "packets/s" has none."""
    words = split_words(text)
    unit = UNIT_SPELLINGS.get(words[-1], "") if len(words) > 1 else ""
    is_rate = "per" in words or (unit == "s" and "/" in text and "time" not in words)
    return unit if unit in TIME_UNITS and not is_rate else ""


def _match_heading(text: str, mapping: ColumnMapping) -> tuple[str, str] | None:
    """Return the field and the unit that the heading `text` names, if any."""
    normalized = normalize_heading(text)
    if normalized in mapping:
        field, unit = mapping[normalized]
        return field, unit or parse_unit(field, "".join(split_words(text)[-1:])) or ""
    for field, column in COLUMNS.items():
        for name in (field.replace("_", ""), *column.aliases):
            if (
                normalized.startswith(name)
                and (suffix := parse_unit(field, normalized[len(name) :])) is not None
            ):
                return field, suffix
    return None


def _is_similar(text: str, field: str) -> bool:
    words = [word for word in split_words(text) if word not in UNIT_SPELLINGS]
    if COLUMNS[field].rare:
        is_unitless_jitter = normalize_heading(text) == "jitter"
        ratio = SequenceMatcher(None, "".join(words), field.replace("_", "")).ratio()
        return ratio >= 0.8 and not is_unitless_jitter
    similar = COLUMNS[field].similar
    # "Phase" with no unit may be an electrical phase, and "P" only counts as a whole heading.
    if field == "offset" and not _find_time_unit(text):
        similar = ()
    return "".join(words) in similar or any(
        field in word
        or (len(word) >= 3 and (field.startswith(word) or word in similar))
        or SequenceMatcher(None, word, field).ratio() >= 0.75
        for word in (*words, "".join(words))
    )

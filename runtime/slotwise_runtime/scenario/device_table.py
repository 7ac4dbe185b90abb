"""Read the devices of an uplink scenario from a table."""

from pathlib import Path

from slotwise_protocol.limits import MAX_DEVICES
from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.addresses import ADDRESS_KEYS
from slotwise_runtime.scenario.device_columns import COLUMNS, RATE_FIELDS, TIME_UNITS, parse_unit
from slotwise_runtime.scenario.device_header import (
    ColumnMapping,
    DeviceHeader,
    Heading,
    count_fields,
    find_device_header,
)
from slotwise_runtime.scenario.devices import (
    DeviceNames,
    ErrorList,
    ParsedValue,
    attach_addresses,
    build_uplink_device,
    check_device_count,
)
from slotwise_runtime.scenario.notation import (
    COMMENT_MARKER,
    SUMMARY_LABEL,
    find_ambiguous_numbers,
    format_list,
    is_quantity,
    parse_number,
    quote_value,
    split_unit,
)
from slotwise_runtime.scenario.ranges import MAX_TABLE_BYTES
from slotwise_runtime.scenario.schema import DeviceTable
from slotwise_runtime.scenario.table import Table, read_table, trim_row

Rows = dict[int, list[str]]
"""The cells of each device's row, padded to the header's width, by row index."""


def read_device_table(
    source: Path | Table, slot_ms: float, mapping: ColumnMapping
) -> tuple[DeviceTable, tuple[str, ...]]:
    """Return the devices in `source` and the notes about it. One `UserError` lists every wrong row."""

    def has_header(sheet: Table) -> bool:
        return any(count_fields(row, mapping) > 1 for row in sheet.head)

    table = source if isinstance(source, Table) else read_table(source, MAX_TABLE_BYTES, has_header)
    header = find_device_header(table, mapping)
    rows = _select_device_rows(table, header)
    _check_column_units(table, header, rows)
    # A probability cannot be in the thousands: with a digit appended, it identifies the decimal mark.
    numbers = {
        split_unit(row[heading.column_index])[0] + ("0" if "%" in COLUMNS[field].units else "")
        for row in rows.values()
        for field, heading in header.fields.items()
        if field not in ("name", *ADDRESS_KEYS)
    }
    ambiguous = find_ambiguous_numbers(numbers, table.delimiter)

    rate_index = _list_rate_headings(header)[0].column_index
    names, errors, devices = DeviceNames(), ErrorList(), []
    for row_index, row in rows.items():
        with errors.collect():
            _check_row_kind(table, header, row_index, row, is_last=row_index == next(reversed(rows)))
            table.check_overflow(row_index, row, header.width)
            name, values, addresses, error_count = "", {}, {}, len(errors.messages)
            for field, (column_index, heading, unit) in header.fields.items():
                text, location = row[column_index], table.format_location(row_index, column_index, heading)
                with errors.collect():
                    if field == "name":
                        name = names.register(text, location, f"row {row_index + 1}")
                    elif text and field in ADDRESS_KEYS:
                        addresses[field] = text
                    elif text:
                        values[field] = _parse_cell(field, text, unit, location, ambiguous)
                    elif column_index == rate_index and not any(_get_rate_cells(header, row)):
                        raise UserError(f"{location}: the {field} of {name!r} is empty")
            if len(errors.messages) == error_count:
                device = build_uplink_device(name, values, slot_ms)
                devices.append(attach_addresses(device, addresses, f"{table.source}, row {row_index + 1}"))
    errors.raise_if_any()
    unused = format_list(heading.text for heading in header.unused)
    return tuple(devices), table.notes + ((f"{table.source}: unused columns: {unused}",) if unused else ())


def _list_rate_headings(header: DeviceHeader) -> list[Heading]:
    return [header.fields[field] for field in RATE_FIELDS if field in header.fields]


def _get_rate_cells(header: DeviceHeader, row: list[str]) -> list[str]:
    return [row[heading.column_index] for heading in _list_rate_headings(header)]


def _select_device_rows(table: Table, header: DeviceHeader) -> Rows:
    """Return the rows below the header, except empty rows, comments and repeated headers."""
    rows: Rows = {}
    rate_heading = _list_rate_headings(header)[0]
    for row_index, raw_row in enumerate(table.read_rows()):
        if row_index <= header.row_index or not any(raw_row):
            continue
        cells = trim_row(raw_row)
        row = cells + [""] * (header.width + 1 - len(cells))
        # In a space-separated table, the marker of a commented-out device is an extra cell.
        shift = table.delimiter == " " and len(cells) == header.width + 1
        is_comment = COMMENT_MARKER.match(row[0]) and not any(
            map(is_quantity, _get_rate_cells(header, row[shift:]))
        )
        is_header = (
            cells == table.head[header.row_index] or row[rate_heading.column_index] == rate_heading.text
        )
        if not is_comment and not is_header and any(row[index] for index, _, _ in header.fields.values()):
            rows[row_index] = row
        if len(rows) > MAX_DEVICES:
            raise UserError(
                f"{table.source}, row {row_index + 1}: more devices than the limit of {MAX_DEVICES}"
            )
    check_device_count(len(rows), table.source)
    return rows


def _check_column_units(table: Table, header: DeviceHeader, rows: Rows) -> None:
    """Refuse a column whose bare numbers have no unit, or an ambiguous one."""
    errors = ErrorList()
    for field, (column_index, heading, unit) in header.fields.items():
        bare = {index: value for index, row in rows.items() if (value := parse_number(row[column_index]))}
        if not bare:
            continue
        row_index, value = next(iter(bare.items()))
        context = (
            f"{table.format_location(row_index, column_index, heading)}: {rows[row_index][column_index]!r}"
        )
        if COLUMNS[field].units == TIME_UNITS and not unit:
            errors.messages.append(
                f"{context} has no unit: head the column {field}_<unit> ({', '.join(TIME_UNITS)}), or in "
                f'a TOML scenario write columns = {{ {field}_<unit> = "{heading}" }}'
            )
        # A spreadsheet shows 80% and stores 0.8, under a heading that still says "%".
        elif unit == "%" and all(0 < share <= 1 for share in bare.values()):
            errors.messages.append(
                f"{context} could be {value:g}% or {value:.0%}: "
                f"head the column {field!r} and give fractions of 1"
            )
    errors.raise_if_any()


def _check_row_kind(
    table: Table, header: DeviceHeader, row_index: int, row: list[str], is_last: bool
) -> None:
    """Refuse a row of units, a row of totals, and a commented-out device."""
    name, period = row[header.fields["name"].column_index], _get_rate_cells(header, row)[0]
    location = f"{table.source}, row {row_index + 1}"
    if parse_unit("period", period.strip("()[]")):
        raise UserError(f"{location}: this is a row of units: put each in its heading, as period_ms")
    for label in (row[0], name):
        if SUMMARY_LABEL.fullmatch(label) and (is_last or "total" in label.casefold()):
            raise UserError(f"{location}: {label!r} looks like a row of totals: remove or rename it")
        if marker := COMMENT_MARKER.match(label):
            raise UserError(
                f"{location}: {label!r} looks commented out: remove the row or the {marker[0].strip()!r}"
            )


def _parse_cell(
    field: str, text: str, heading_unit: str, location: str, ambiguous: dict[str, str]
) -> ParsedValue:
    context = f"{location}: {quote_value(text)}"
    number, spelling = split_unit(text)
    value, unit = parse_number(number), parse_unit(field, spelling)
    if value is None or unit is None:
        raise UserError(f"{context} is not a number")
    if number in ambiguous and "%" not in COLUMNS[field].units:
        raise UserError(f"{context} {ambiguous[number]}")
    return ParsedValue(value, unit or heading_unit, context)

import csv
import io
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import UplinkDeviceConfig

HEADER = "name,period_ms,deadline_ms,offset_ms,probability\n"
CLEAN = HEADER + "Tür 1,20,15,1,0.8\n007,10,10,0,0.007\n"
TABLE = (UplinkDeviceConfig("Tür 1", 20, 15, 1, 0.8), UplinkDeviceConfig("007", 10, 10, 0, 0.007))
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SEEDED = settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)

FORMS = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "quoted decimal commas": CLEAN.replace("0.8", '"0,8"').replace("0.007", '"0,007"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": GERMAN.encode("cp1252"),
    "no-break spaces": CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "titles": "Hall 3, line 2, 2024\nName\n\n" + GERMAN,
    "comments": CLEAN + "# from the survey, March\n",
    "header repeated": CLEAN.replace("007,10", HEADER + "007,10"),
    "extra columns": "Device,priority," + HEADER + '"a, b",1,Tür 1,20,15,1,0.8\n,2,007,10,10,0,0.007\n',
    "human headings": "Device Name,Period (ms),DEADLINE [ms],offset in ms,Probability (%)\n"
    "Tür 1,20,15,1,80\n007,10,10,,0.7\n",
    "other units": "name,Period (s),deadline_slots,Offset (µs),probability\n"
    "Tür 1,0.02,15,1000,80%\n007,0.01,,0,0.7 %\n",
    "savetxt header": "# " + CLEAN.replace(",", " ").replace("Tür 1", '"Tür 1"'),
    "percent header": "% " + CLEAN,
    "units after spaces": 'name period (ms) deadline [ms] offset (ms) probability\n"Tür 1" 20 15 1 0.8\n'
    "007 10 10 0 0.007\n",
    "bars": CLEAN.replace(",", " | "),
    "decomposed names": unicodedata.normalize("NFD", CLEAN),
    "id and nanoseconds": "ID,period_ns,Deadline/us,offset_ms,probability\n"
    "Tür 1,20000000,15000,1,0.8\n007,1e7,10000,0,0.007\n",
    "units in cells": "name,period,deadline,offset,prob\nTür 1,20 ms,15ms,1 ms,0.8\n007,10 ms,,,0.007\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_table(write_file, form):
    assert load_scenario(write_file("t.csv", FORMS[form])).devices == TABLE


def test_workbook(write_workbook, load_error):
    rows = [
        ["Plan"],
        [],
        HEADER.strip().split(","),
        ["Tür 1", 20, 15.0, 1, 0.8],
        [],
        ["007", "10", 10, 0, 0.007],
    ]
    assert load_scenario(write_workbook(Notes=[["See next sheet"]], Devices=rows)).devices == TABLE
    assert "'Old', 'New' could each be meant" in load_error(write_workbook(Old=rows, New=rows))
    message = load_error(write_workbook(Devices=[*rows, ["c", True]]))
    assert "sheet 'Devices', row 7, column 'period_ms': 'True' is not a number" in message


@pytest.mark.parametrize(("cell", "shown"), [("#DIV/0!", "#DIV/0!"), ("=1/2", "no saved result")])
def test_a_failed_formula_does_not_give_the_default(write_workbook, load_error, cell, shown):
    message = load_error(write_workbook(Devices=[["name", "period_ms", "probability"], ["a", 5, cell]]))
    assert "row 2, column 'probability'" in message
    assert shown in message


def test_a_distant_cell_is_refused_before_the_sheet_is_allocated(write_workbook, load_error):
    rows = [["name", "period_ms"], ["a", 5], {"XFD": 1}, *[[]] * 9996, ["b", 5]]
    assert "10,000 rows by 16,384 columns" in load_error(write_workbook(Devices=rows))


@pytest.mark.parametrize(
    "name", ["Förderband", "vanne d'arrêt", "señal", "Maß", "Kühlung \N{EN DASH} Süd", "a"]
)
@pytest.mark.parametrize("period", ["20 ms", "20000 µs"])
def test_a_short_windows_1252_table_gives_its_names(write_file, name, period):
    path = write_file("t.csv", f"name;period\r\n{name};{period}\r\n".encode("cp1252"))
    assert load_scenario(path).devices == (UplinkDeviceConfig(name, 20, 20),)


@pytest.mark.parametrize("name", ["ポンプ", "センサー、温度"])
def test_shift_jis_is_refused_or_the_assumed_encoding_is_named(write_file, name):
    try:
        (message,) = load_scenario(
            write_file("t.csv", f"name,period_ms\n{name},5\n".encode("shift_jis"))
        ).notes
    except UserError as error:
        message = str(error)
    assert "windows-1252" in message.casefold() or "not a text file" in message
    assert "save it as UTF-8" in message


def test_names_stay_text(write_file):
    names = ["007", "NA", "1e3", "None", "true", "-", "#1", "摈患涪侗摈", "a\N{ZERO WIDTH JOINER}b"]
    table = load_scenario(write_file("t.csv", "name,period_ms\n" + "".join(f"{name},5\n" for name in names)))
    assert table.devices == tuple(UplinkDeviceConfig(name, 5, 5, 0, 1.0) for name in names)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b,10,0,0,1", "column 'deadline_ms': '0' is out of range"),
        ("b,10,5,0,1.5", "column 'probability': '1.5' is out of range"),
        ("b,10,5,0,150%", "'150%' is out of range"),
        ("b,10,5,-1,1", "column 'offset_ms': '-1' is out of range"),
        ("b,10.5,5,0,1", "column 'period_ms': '10.5' is not a whole number of slots"),
        ("b,1e300,5,0,1", "limit of 1,000,000 slots"),
        ("b,10,5,0,nan", "'nan' is not a number"),
        ("b,inf,5,0,1", "'inf' is not a number"),
        ("b,10,5,0,TRUE", "'TRUE' is not a number"),
        ("b,,5,0,1", "the period of 'b' is empty"),
        (",10,5,0,1", "the name is empty"),
        (",[ms],[ms],[ms],", "row of units"),
        ("a,10,5,0,1", "'a' is used twice: row 3"),
        ("b\x1b[0m,10,5,0,1", "control character"),
        ("b,10,5,0,0,8", "column 6: '8' lies past the last column"),
        ('b,"1,000",5,0,1', "'1,000' is ambiguous"),
        ('"b,10,5,0,1', "never closed"),
        ("Total,10,5,0,1", "row of totals"),
        ("Grand total:,10,5,0,1", "row of totals"),
        ("Summe,10,5,0,1", "row of totals"),
        ("// b,10,5,0,1", "commented out"),
        ("#b,10,5,0,1", "commented out"),
    ],
)
def test_a_bad_row_is_named(write_file, load_error, row, cause):
    message = load_error(write_file("t.csv", f"Title\n{HEADER}a,10,5,0,1\n\n{row}\n"))
    assert "t.csv, row 5" in message
    assert cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,period_ms,probabilty\na,5,1", "'probabilty': did you mean 'probability'"),
        ("name,period_ms,ofset_ms\na,5,1", "did you mean 'offset_ms'"),
        ("name,period_ms,Start offset (ms)\na,5,1", "did you mean 'offset_ms'"),
        ("name,period_ms,deadline (frames)\na,5,1", "did you mean 'deadline_<unit>'"),
        ("name,perod_us\na,5000", "did you mean 'period_us'"),
        ("name,period_ms,Max latency (ms),Phase (ms)\na,10,1,0", "did you mean 'deadline_ms'"),
        ("name,period_ms,Due (us)\na,10,1000", "there is no deadline, and the times in 'Due (us)'"),
        ("name,period_ms,bound\na,10,2 ms", "there is no deadline"),
        ("name,period_ms,deadline_ms,Phase (ms)\na,10,1,3", "did you mean 'offset_ms'"),
        ("Device name period_ms deadline_ms\na 10 5", "4 headings"),
        ("name period_ms\na 10\n# b 5", "commented out"),
        ("name,period\na,5", "'5' has no unit"),
        ("name,period_ms,Period (s)\na,5,1", "both give the period"),
        ("name,cycle\na,5", "no column 'period_ms': the columns are 'name', 'cycle'"),
        ("a,5\nb,6", "no column 'name'"),
        ("name,period_ms,Probability (%)\na,5,0.8", "could be 0.8% or 80%"),
        ("name;period_ms\na;1.000", "'1.000' is ambiguous"),
        (HEADER, "no devices"),
        (",,\n,,\n", "empty"),
        pytest.param("name,period_ms\n" + "a,5\n" * 1025, "limit of 1024", id="too many"),
        (b"PK\x03\x04 cut short", "cannot be read as a workbook"),
    ],
)
def test_a_bad_table(write_file, load_error, text, cause):
    assert cause in load_error(write_file("t.csv", text))


def test_every_wrong_row_is_in_one_message(write_file, load_error):
    lines = load_error(
        write_file("t.csv", HEADER + "a,x,y,0,1\nb,5,5,0,1\nc,5,0,0,1\nd,0,5,0,2\n")
    ).splitlines()
    assert [line.split(", ")[1] for line in lines] == ["row 2", "row 2", "row 4", "row 5", "row 5"]


def test_columns_maps_headings_and_units(write_file, load_error):
    write_file("t.csv", "stream,name,cycle,Due (us)\n7,x,2000000,1000\n")
    text = 'devices = "t.csv"\ncolumns = { name = "stream", period_ns = "cycle", deadline = "Due (us)" }'
    scenario = load_scenario(write_file("a.toml", text))
    assert scenario.devices == (UplinkDeviceConfig("7", 2, 1),)
    assert scenario.notes[0].endswith("unused columns: 'name'")
    assert "is in us, but `columns` says ms" in load_error(
        write_file("a.toml", text.replace("deadline", "deadline_ms"))
    )
    assert "`columns` names 'cyc'" in load_error(write_file("a.toml", text.replace("cycle", "cyc")))


def test_notes_name_unused_columns_and_another_encoding(write_file):
    assert load_scenario(write_file("t.csv", CLEAN)).notes == ()
    text = "name,period_ms,hall,packets/s\n\u043d\u0430\u0441\u043e\u0441,5,1,200\n"
    encoding_note, columns_note = load_scenario(write_file("t.csv", text.encode("cp1251"))).notes
    assert "read as Windows-1252" in encoding_note
    assert columns_note.endswith("unused columns: 'hall', 'packets/s'")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("a,20,15,4", 200),
        ("a,100,10,0\nb,500,1,300", 2000),
        ("a,10,10,5000", 5040),
        ("a,1e6,1e6,1e6", 5_000_000),
    ],
)
def test_the_default_episode_reaches_four_deadlines_of_each_device(write_file, rows, expected):
    assert load_scenario(write_file("t.csv", HEADER + rows)).episode_slots == expected


@st.composite
def generate_uplink_device(draw):
    name = draw(st.text("aé東Z019 ,;\"'.-", min_size=1, max_size=8).map(str.strip).filter(bool))
    period = draw(st.integers(1, 5000))
    deadline, offset = draw(st.integers(1, period)), draw(st.integers(0, period))
    return UplinkDeviceConfig(name, period, deadline, offset, draw(st.integers(0, 1000)) / 1000)


@SEEDED
@given(
    st.lists(generate_uplink_device(), min_size=1, max_size=5, unique_by=lambda device: device.name),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
)
def test_what_a_spreadsheet_writes_comes_back(write_file, table, separator, decimal_mark):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(HEADER.strip().split(","))
    for d in table:
        probability = str(d.probability).replace(".", decimal_mark)
        writer.writerow([d.name, d.period_slots, d.deadline_slots, d.offset_slots, probability])
    assert load_scenario(write_file("t.csv", text.getvalue())).devices == tuple(table)


@SEEDED
@given(st.integers(0, len(CLEAN)), st.integers(0, 30), st.text(',;\t\n" %-.e09\x01', max_size=6))
def test_a_damaged_table_loads_or_gets_a_message(write_file, start, length, typed):
    try:
        table = load_scenario(write_file("t.csv", CLEAN[:start] + typed + CLEAN[start + length :])).devices
    except UserError:
        return
    assert all(1 <= d.deadline_slots <= d.period_slots and 0 <= d.probability <= 1 for d in table)

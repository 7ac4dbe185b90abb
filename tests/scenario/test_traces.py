import json

import numpy as np
import pytest

from slotwise_runtime.scenario import table
from slotwise_runtime.scenario.load import load_scenario

RADIO = "[radio]\nbandwidth_mhz = 100\n"
CONSOLE_HEADER = "---Signal---|-----DL-----\nrat  pci | cqi  (%)  snr\n"


def format_device(file, column=None, unit="cqi", name="a", where="{}"):
    column_key = "" if column is None else f"column = {json.dumps(column)}, "
    trace = f"file = '{file}', {column_key}unit = '{unit}', sample_ms = 5, where = {where}"
    return f"[[device]]\nname = '{name}'\ntrace = {{ {trace} }}\n"


def load_samples(scenario, device=0):
    return np.frombuffer(load_scenario(scenario).devices[device].trace.samples, "<f4").tolist()


@pytest.fixture
def write_trace(write_file):
    def write_trace(text, column=None, unit="cqi", where="{}"):
        write_file("t.csv", text)
        return write_file("a.toml", RADIO + format_device("t.csv", column, unit, where=where))

    return write_trace


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("5\r\n6\r\n7.5\r\n", None, [5, 6, 7.5]),
        ("5\r\r\n6\r\r\n", 1, [5, 6]),
        ("5", None, [5]),
        ("Drive 2024\nCQI\n5\n6\n", None, [5, 6]),
        ("5,\n6,\n", None, [5, 6]),
        ("-\n-\n5\nNaN\n6\n-\n", None, [5, 5, 5, 5, 6, 6]),
        ("\n5\n\n6\n\n\n", None, [5, 5, 5, 6]),
        ("CQI\n\n5\n \n6\n", "CQI", [5, 5, 5, 6]),
        ("t,CQI\n\n0,\n1,5\n\n,\n2,\n3,6\n4,\n", "cqi", [5, 5, 5, 6, 6]),
        (" 9,12,\n 6,13,\n", 2, [12, 13]),
        ("9,12\n6,13\n", 1, [9, 6]),
        ("ue1,ue2\n9,12\n6,13\n", 1, [9, 6]),
        ("ue1, ue2\n9, 12\n6, 13\n", 1, [9, 6]),
        ("Hall 3, line 2, 2024\nrat CQI\nLTE 4\n", 2, [4]),
        ("t cqi mcs\n0 5 20\n1 6 21\n2 1", "cqi", [5, 6]),
        (",12\n6,13\n", 1, [6, 6]),
        ("9  12\n 6 13\n", 2, [12, 13]),
        ("t,CQI\n0,5\n1,\nEnd of log\n", "CQI", [5, 5]),
        ("time,1,2\n0,5,6\n", 2, [5]),
        ("CQI\nt;CQI\n0,5;5,5\n1,5;6\n", "CQI", [5.5, 6]),
        ("Run 7, 2024\nt\tCQI (avg)\n0\t5,5\n1\t6\n", "CQI", [5.5, 6]),
        ("CQI\n5,5\n6,25\n", None, [5.5, 6.25]),
        ("5,5\n-\n6\n", 1, [5.5, 5.5, 6]),
        *((f"{marker} time cqi mcs\n0 5 20\n1 6 21\n", "cqi", [5, 6]) for marker in ("#", "%", "//", "##")),
        ("#time,cqi\n0,5\n# paused\n1,6\n", "cqi", [5, 6]),
        ("#\ttime\tcqi\tmcs\n0\t5\t20\n1\t6\t21\n", "cqi", [5, 6]),
        ("# cqi mcs\n1 5 20\n2 6 21\n", "cqi", [5, 6]),
        ("# the cqi of run 7 in the hall\n# time cqi\n0 5\n1 6\n", "cqi", [5, 6]),
        ("Time (s) CQI [avg] MCS\n0 5 20\n1 6 21\n", "CQI", [5, 6]),
        ("Setting 1: 5, 6\n" * 30 + "t;CQI\n0;5\n", 2, [5]),
        ("0;5;ok\n1;-;3\n2;6;3\n", 2, [5, 5, 6]),
        ("Setting 1: 5, 6\nCQI\n4\n6,5\n", 1, [4, 6.5]),
        ("rat CQI\nLTE 4\nLTE 6,5\nLTE 7,5\n", 2, [4, 6.5, 7.5]),
        ("Wideband CQI\n5\n6\n", "Wideband CQI", [5, 6]),
        ("time,cqi\n2024-01-01 10:00:00,5\n2024-01-01 10:00:01,6\n", "cqi", [5, 6]),
        ("| t | cqi |\n|---|---|\n| 0 | 5 |\n| 1 | 6 |\n", "cqi", [5, 6]),
        ("Opened 1 channel\n" + f"{CONSOLE_HEADER} nr    2 |   5   0%   18\n" * 2, "cqi", [5, 5]),
        ("Opened 1 channel\n" + f"{CONSOLE_HEADER} nr    2 |   5   0%   18\n" * 2, 3, [5, 5]),
        (
            CONSOLE_HEADER + " nr    2 |   5   0%   18\nRadio link lost\n nr    2 |   6   0%   18\n",
            "cqi",
            [5, 6],
        ),
        ("t,rnti,cqi\n0,70,5\n0,70,6\n1,71,7\n1,71,4\n", "cqi", [5, 6, 7, 4]),
        ("t,CQI\n0,5\nt,CQI\n1,6\n", 2, [5, 6]),
        ('t,note,CQI\n0,"two\n\nlines",5\n1,,6\n', "CQI", [5, 6]),
    ],
)
def test_accepted_trace_forms(write_trace, text, column, expected):
    assert load_samples(write_trace(text, column)) == expected


def test_samples_keep_their_unit_and_gaps_are_counted(write_trace):
    scenario = write_trace("-\n-3.5\n-\n20\n", unit="snr_db")
    trace = load_scenario(scenario).devices[0].trace
    assert (trace.file, trace.unit, trace.sample_ms, trace.missing_ratio) == ("t.csv", "snr_db", 5, 0.5)
    assert load_samples(scenario) == [-3.5, -3.5, -3.5, 20]


@pytest.mark.parametrize("rate", ['"1,250.5"', '"1.250,5"', "1\N{NO-BREAK SPACE}250.5"])
def test_thousands_that_are_plain(write_trace, rate):
    assert load_samples(write_trace(f"t,rate\n0,{rate}\n1,7\n", "rate", "mbps")) == [1250.5, 7]


def test_workbook(write_file, write_workbook):
    book = write_workbook(
        About=[["Drive test"]], Log=[["t", "CQI"], [0, None], [1, 5], [], [2, "-"], [3, 6.5]]
    )
    assert load_samples(write_file("a.toml", format_device(book, "CQI"))) == [5, 5, 5, 6.5]


@pytest.mark.parametrize(
    ("text", "column", "unit", "cause"),
    [
        (
            "t,CQI\n0,5\n\n1,16\n",
            "CQI",
            "cqi",
            "row 4, column 'CQI': '16' is out of range: cqi must be from 0",
        ),
        ("5\n-1\n", None, "mbps", "row 2, column 1: '-1' is out of range"),
        ("5\ngood\n", None, "cqi", "row 2, column 1: 'good' is not a number"),
        ("inf\n5\n", None, "snr_db", "row 1, column 1: 'inf' is not a number"),
        ("1O\n5\n", None, "cqi", "row 1, column 1: '1O' is not a number"),
        ("t,SNR\n0,5\n", "CQI", "cqi", "no column 'CQI': the columns are 't', 'SNR'"),
        ("5,6,\n", 3, "cqi", "no column 3"),
        ("t,CQI\n0,5\n", 9, "cqi", "no column 9: the columns are 't', 'CQI'"),
        ("t,CQI\n0,5\n", None, "cqi", "choose a column"),
        ("CQI,CQI\n4,5\n", "CQI", "cqi", "columns 1 and 2 both match"),
        ("t,CQI\n0,-\n1,\n", "CQI", "cqi", "column 'CQI': there is no value in any of its 2 rows"),
        ("9,12\n6,13\n", None, "cqi", "could be two columns, or one number"),
        ("t,SNR\n0,5,5\n", "SNR", "snr_db", "row 2, column 3: '5' lies past the last column"),
        pytest.param("5\n" * 500 + "5,5\n", None, "cqi", "row 501, column 2", id="late comma"),
        ('rate\n"1,250"\n900\n', None, "mbps", "'1,250' is ambiguous"),
        ("rate (kbps)\n900\n", None, "mbps", "the heading says kbps"),
        ("t,Rate (kb/s)\n0,900\n", "Rate", "mbps", 'write unit = "kbps"'),
        ("t,Rate [Mbit/s]\n0,9\n", "Rate", "bps", "the heading says mbps"),
        ("t,Rate (MB/s)\n0,9\n", "Rate", "mbps", "the heading says bytes"),
        ("t,SINR (linear)\n0,100\n", "SINR", "snr_db", "the heading says snr_linear"),
        ("t,snr_dB\n0,10\n", 2, "snr_linear", "the heading says snr_db"),
        ("t,SNR\n0,10\n", 2, "cqi", "the heading names an SNR"),
        ("t,rate\n0,48000\n", "rate", "mbps", "impossible 480 bit/s/Hz"),
        ("Time (s),x\n0,1\n1,5\n", 1, "mbps", "names a time"),
        ("".join(f"{index // 2}\n" for index in range(40)), None, "mbps", "only rise"),
        ("t,phone,snr\n0,a,9\n0,b,3\n1,a,8\n1,b,2\n", "snr", "snr_db", 'where = { phone = "a" }'),
        ("t,snr\n0,9\n0,3\n0.005,8\n0.005,2\n", "snr", "snr_db", "rows share a time"),
        ("t,IMSI,snr\n0,1,9\n1,1,3\n0,2,8\n2,2,8\n", "snr", "snr_db", "where = { IMSI = 1 }"),
        ("rnti cqi\n4601 5\n4602 9\n4601 6\n4602 9\n", "cqi", "cqi", "where = { rnti = 4601 }"),
        *(
            (f"Time,SNR\n10:00,12\n10:01,9\n{label},21\n", "SNR", "snr_db", "total")
            for label in ("Total", "Average:", "Max", "Mittelwert", "")
        ),
        ("t cqi mcs\n0 5 20\n1 21\n2 6 20\n", "cqi", "cqi", "has 2 values for 3 columns"),
        ("t cqi mcs\n0 5 20\n1 21\n2 20\n", "cqi", "cqi", "row 3: has 2 values for 3 columns"),
        ("t,CQI\n[s],-\n0,5\n", "CQI", "cqi", "row of units"),
        ("t,CQI\n,-\n0,5\n1,6\n", "CQI", "cqi", "row of units"),
        ("Elapsed time SNR MCS\n0 5 20\n", "SNR", "snr_db", "4 headings"),
    ],
)
def test_an_invalid_trace_is_refused(write_trace, load_error, text, column, unit, cause):
    message = load_error(write_trace(text, column, unit))
    assert "t.csv" in message
    assert cause in message


def test_a_shared_file_is_read_once(write_file, monkeypatch):
    reads = []
    read_bytes = table.read_bytes
    monkeypatch.setattr(table, "read_bytes", lambda *args: reads.append(args) or read_bytes(*args))
    path = write_file("t.csv", "x,y\n1,2\n")
    scenario = write_file("a.toml", format_device("t.csv", "x") + format_device(path, 2, name="b"))
    assert load_samples(scenario, 1) == [2]
    assert len(reads) == 1


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("100\n0.5\n0\n", "snr_linear", [20, -3.0103, -100]),
        ("1200\n", "kbps", [1.2]),
        ("48000\n", "bps", [0.048]),
    ],
)
def test_units_are_converted_to_the_stored_ones(write_trace, text, unit, expected):
    path = write_trace(text, unit=unit)
    assert load_samples(path) == pytest.approx(expected, rel=1e-5)
    assert load_scenario(path).devices[0].trace.unit in ("snr_db", "mbps")


def test_where_selects_rows(write_trace, load_error):
    text = "t,IMSI,rat,cqi\n0,1,nr,5\n0,2,nr,9\n1,1.0,nr,6\n1,2,lte,8\n"
    assert load_samples(write_trace(text, "cqi", where="{ imsi = 1 }")) == [5, 6]
    assert load_samples(write_trace(text, "cqi", where="{ 2 = 2, rat = 'lte' }")) == [8]
    assert "no row matches IMSI = 3" in load_error(write_trace(text, "cqi", where="{ IMSI = 3 }"))
    assert "'ue' in `where` is no column" in load_error(write_trace(text, "cqi", where="{ ue = 1 }"))


def test_notes_name_unused_columns_and_missing_values(write_trace):
    columns_note, missing_note = load_scenario(write_trace("t,CQI,mcs\n0,5,1\n1,-,1\n", "CQI")).notes
    assert columns_note.endswith("unused columns: 't', 'mcs'")
    assert missing_note.startswith("a: 50% of the values in t.csv are missing")


def test_every_wrong_sample_is_in_one_message(write_trace, load_error):
    lines = load_error(write_trace("5\n16\n6\nbad\n")).splitlines()
    assert [line.split(", ")[1] for line in lines] == ["row 2", "row 4"]


@pytest.mark.parametrize("delimiter", [",", "\t", " ", ";"])
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("2,1,7.5", [7.5]),
        ('2,1,"7"', [7]),
        ("2,1,-", [6]),
        ("2,1,NA", [6]),
        *((row, []) for row in ("2,2,9", "", "# note", "t,IMSI,CQI")),
        *((row, None) for row in ("Total,1,9", "2,1,16", "2,1,inf", "2,1,TRUE", "2,1,5,5")),
    ],
)
def test_a_row_is_read_skipped_or_refused(write_trace, load_error, delimiter, row, expected):
    text = f"t,IMSI,CQI\n0,1,5\n1,1,6\n{row}\n3,1,4\n".replace(",", delimiter)
    path = write_trace(text, "CQI", where="{ IMSI = 1 }")
    if expected is None:
        assert "row 4" in load_error(path)
    else:
        assert load_samples(path) == [5, 6, *expected, 4]


@pytest.mark.parametrize("title", ["Hall 3, line 2, 2024", "Drive test, March", "# run 7, hall 3"])
def test_commas_in_a_title_do_not_split_decimal_commas(write_trace, load_error, title):
    assert load_samples(write_trace(f"{title}\n5,5\n6\n\n7,25\n", 1)) == [5.5, 6, 6, 7.25]
    assert "could be two columns" in load_error(write_trace(f"{title}\n5,5\n7,25\n", 1))
    assert "row 502, column 2" in load_error(write_trace(f"{title}\n" + "5\n" * 500 + "5,5\n", 1))


def test_a_million_rows(write_trace):
    assert (
        load_samples(write_trace("t,CQI\n" + "0,5\n1,-\n2,7\n3,\n" * 250_000, "CQI"))
        == [5, 5, 7, 7] * 250_000
    )

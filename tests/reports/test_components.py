"""The components that all reports share."""

import csv

import pytest

from slotwise_runtime.errors import UserError
from slotwise_runtime.reports import charts, csv_file, destination, page


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1"])
def test_a_name_like_a_formula_stays_text_in_csv(name):
    text = csv_file.render([{"device": name, "gain": -0.1, "score": None}])
    assert list(csv.reader(text.splitlines())) == [["device", "gain", "score"], [f"'{name}", "-0.1", ""]]


def test_other_names_round_trip_through_csv():
    names = ["007", 'a,"b"', "机器人", "a=b"]
    text = csv_file.render([{"device": name} for name in names])
    assert [row["device"] for row in csv.DictReader(text.splitlines())] == names


def test_every_text_of_a_page_is_escaped():
    table = page.Table([{"<i>": "<i>"}], "<i>")
    html = page.render("<i>", "<i>", [page.Section("<i>", ["<i>", table])])
    assert "<i>" not in html
    assert html.count("&lt;i&gt;") == 8


def test_the_same_chart_gives_the_same_file():
    panel = charts.Panel("rule", "black", [{"score": 0.5, "score_ci95": 0.1}, {"score": None}])
    first, second = (charts.render_panels(["a", "b"], [panel], "score", "score", "") for _ in range(2))
    assert first == second


def test_long_labels_keep_both_ends():
    assert charts.shorten_label("models/" + "x" * 50 + "/seed-1") == "models/xxxxxxxx…xxxxxxxxx/seed-1"


def test_earlier_results_are_replaced_and_other_files_only_on_request(tmp_path):
    files = {name: tmp_path / name for name in ("page", "rows", "table")}
    destination.write(files["page"], page.render("title", "lead", []), overwrite=False)
    destination.write(
        files["rows"], csv_file.render([{"policy": "edf", "preference": None, "score": 1}]), overwrite=False
    )
    files["table"].write_text("name,period_ms\na,10\n")
    with pytest.raises(UserError, match=r"^table .* add --overwrite"):
        destination.check(files, overwrite=False)
    destination.check(files, overwrite=True)


def test_bad_destinations_are_refused(tmp_path):
    with pytest.raises(UserError, match="is a directory"):
        destination.check({"--csv": tmp_path}, overwrite=True)
    with pytest.raises(UserError, match="--report and --csv both name"):
        destination.check({"--report": tmp_path / "r", "--csv": tmp_path / "r"}, overwrite=True)
    assert not list(tmp_path.iterdir())

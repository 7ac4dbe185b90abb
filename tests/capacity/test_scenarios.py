"""`scenarios`."""

import json

import pytest
import typer
from typer.testing import CliRunner

from slotwise_runtime.cli import capacity as planning
from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.load import list_builtin_files, load_scenario


def scenarios(*arguments):
    app = typer.Typer()
    app.command()(planning.scenarios)
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).stdout


def test_the_list_has_every_built_in():
    rows = {row["name"]: row for row in json.loads(scenarios("--json"))["scenarios"]}
    assert set(rows) == set(list_builtin_files())
    assert rows["dense-4"] == {"name": "dense-4", "link": "uplink", "devices": 4, "load": pytest.approx(0.12)}


@pytest.mark.parametrize("name", ["dense-12", "moq-paper"])
def test_a_written_scenario_is_the_built_in_one(tmp_path, name):
    file = json.loads(scenarios(name, "--out", tmp_path, "--json"))["file"]
    assert load_scenario(file).devices == load_scenario(name).devices
    assert scenarios(name) == list_builtin_files()[name].read_text()


def test_a_file_is_replaced_only_on_request(tmp_path):
    file = tmp_path / "mine.csv"
    file.write_text("mine")
    with pytest.raises(UserError, match="add --overwrite"):
        scenarios("dense-4", "--out", file)
    assert file.read_text() == "mine"
    scenarios("dense-4", "--out", file, "--overwrite")
    assert len(load_scenario(file).devices) == 4


@pytest.mark.parametrize(
    ("names", "file", "cause"),
    [
        (["moq-papre"], "a.toml", "did you mean 'moq-paper'"),
        (["moq-paper"], "a.csv", r"end the name in \.toml"),
        (["dense-4"], "nowhere/a.csv", "there is no directory"),
        ([], "a.csv", "name the scenario"),
    ],
)
def test_mistakes_write_nothing(tmp_path, names, file, cause):
    with pytest.raises(UserError, match=cause):
        scenarios(*names, "--out", tmp_path / file)
    assert not list(tmp_path.iterdir())

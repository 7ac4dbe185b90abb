"""The Python API, and the examples of its page in the docs."""

import re
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from slotwise_runtime import api

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/python.md").read_text(), re.S
)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_example_in_the_docs_runs_alone(example, terminal, monkeypatch, capsys):
    monkeypatch.chdir(terminal.directory)
    exec(example, {})
    printed = capsys.readouterr().out.splitlines()
    assert printed
    assert set(re.findall(r"# prints (.*)", example)) <= set(printed)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: api.evaluate("cell-3", [lambda queues, _: 0]), r"integers of shape \(100,\)"),
        (lambda: api.evaluate("cell-3", [lambda queues, _: np.full(100, 3)]), "chose device 3"),
        (lambda: api.evaluate("cell-3", [api.Sender]), "no downlink policy"),
        (lambda: api.evaluate("dense-4", [lambda queues, preference: 0]), "no uplink policy"),
        (lambda: api.evaluate("cell-3", "moq"), "as a list"),
        (lambda: api.evaluate("cell-3", ["moq"], [2]), "from 0 to 1"),
        (lambda: api.evaluate("cell-3", ["moq"], episodes=0), "1 or more"),
        (lambda: api.evaluate("cell-3", [("a", min), ("a", max)], report="r.html"), "two policies"),
        (lambda: api.evaluate("cell-3", ["moq"], slots=2.5), "integers"),
        (lambda: api.evaluate("cell-3", ["moq"], 0.5), "preferences as a list"),
        (lambda: api.evaluate(replace(api.load_scenario("cell-3"), slot_ms=-1), ["moq"]), "slot_ms"),
        (lambda: api.load_scheduler("moq", "dense-4"), "use load_sender"),
        (lambda: api.load_sender("tdma", "dense-4", "dev1"), "did you mean 'dev01'"),
        (lambda: api.load_sender("edf", "dense-4", "dev01"), "sees every buffer"),
    ],
)
def test_invalid_arguments_raise_user_error(call, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(api.UserError, match=cause):
        call()


def test_a_scenario_object_is_trained_exported_and_evaluated(tmp_path):
    scenario = {"name": "pair", "devices": [{"name": "a", "snr_db": 20}, {"name": "b", "snr_db": 5}]}
    record = api.train(scenario, tmp_path / "run", recipe="paper", steps=20, settings={"batch_size": 4})
    assert (record["scenario"], record["settings"]["batch_size"], record["finished"]) == ("pair", 4, True)
    api.export(tmp_path / "run", tmp_path / "model")
    assert api.evaluate(tmp_path / "run/scenario.msgpack", [tmp_path / "model"], episodes=1, slots=5)
    with pytest.raises(api.UserError, match=r"pair has changed .* slot_ms was 1\.0 and is now 2\.0"):
        api.train(scenario | {"slot_ms": 2}, tmp_path / "run", resume=True)
    with pytest.raises(api.UserError, match="minutes must be a number above 0"):
        api.train(scenario, tmp_path / "other", minutes=0)

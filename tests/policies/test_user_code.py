"""Code references: their errors, and that a stored name imports nothing."""

import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from slotwise_runtime import api
from slotwise_runtime.daemon.saved_settings import compute_command_id, restore_settings, save_settings
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.mac.control import OperatorSettings
from slotwise_runtime.policies import registry, user_code

SHORT = {"episodes": 1, "slots": 20}


@pytest.fixture(autouse=True)
def _enter_directory(terminal, monkeypatch):
    monkeypatch.chdir(terminal.directory)
    monkeypatch.setattr(user_code, "_allowed_code", {})
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.mark.parametrize(
    ("source", "policy", "cause"),
    [
        ("", "other.py:f", r"other\.py: no such file"),
        ("", "own.py", r"as own\.py:NAME"),
        ("", "no_such_module:f", "does not import: ModuleNotFoundError"),
        ("def g(): pass", "own.py:f", "the functions and classes there are g"),
        ("def f(:", "own.py:f", r"SyntaxError: .*own\.py, line 1"),
        ("\nraise SystemExit(3)", "own.py:f", r"SystemExit: 3 \(.*own\.py, line 2\)"),
        ("f = 3", "own.py:f", "is no downlink policy"),
        ("class f:\n def __init__(self, x): pass", "own.py:f", "raised TypeError"),
        ("def f(queues, preference):\n return {}[1]", "own.py:f", r"KeyError: 1 \(.*own\.py, line 2\)"),
    ],
)
def test_a_mistake_names_its_cause(source, policy, cause):
    Path("own.py").write_text(source)
    with pytest.raises(api.UserError, match=cause):
        api.evaluate("cell-3", [policy], **SHORT)


def test_a_file_imports_its_neighbours_and_is_read_again_after_an_edit():
    Path("my code").mkdir()
    Path("my code/neighbour_of_own.py").write_text("FIRST = 0")
    for index in (0, 1):
        Path("my code/own.py").write_text(
            "from __future__ import annotations\nimport dataclasses, neighbour_of_own\n"
            "@dataclasses.dataclass\nclass Fixed:\n index: int = neighbour_of_own.FIRST\n"
            f" def __call__(self, queues, preference): return [self.index + {index}]",
            encoding="utf-8-sig",
        )
        (result,) = api.evaluate("cell-3", ["my code/own.py:Fixed"], **SHORT)
        assert result.devices[f"ue{index + 1}"]["share"] == 1


def test_neither_a_spec_nor_saved_settings_import_code():
    Path("own.py").write_text("open('imported', 'w').close()\ndef f(queues, preference): return [0]")
    scenario, spec = api.load_scenario("cell-3"), user_code._read_code("own.py:f").spec
    fallback = registry.resolve_fallback(scenario)
    config = CellConfig(scenario, fallback, fallback)
    save_settings("default", compute_command_id(config), OperatorSettings(spec, 0.5, None))
    restored, description = restore_settings("default", config)
    assert restored.policy == fallback
    assert "--allow-code own.py:f" in description
    for name in ("own.py:f", "own:f"):
        with pytest.raises(api.UserError, match="does not name"):
            registry.load_policy(replace(spec, name=name), "downlink")
    assert not Path("imported").exists()

    user_code.allow_code(["own.py:f"])
    assert restore_settings("default", config)[0].policy == spec

"""`--policy FILE.py:NAME` and `MODULE:NAME` in real processes, and which process may import what."""

import shutil
from pathlib import Path

import pytest

from slotwise_protocol import control
from slotwise_protocol.messages import VERSION
from slotwise_runtime import api
from slotwise_runtime.policies import user_code
from slotwise_runtime.recording.replay import replay

EXAMPLE = Path(__file__).parents[2] / "examples/own_policies.py"
FAILING = """
from slotwise_runtime import api

def schedule(queues, preference):
    return [1 // 0]

class Failing(api.Sender):
    def decide(self, holding, slots_left):
        return self.slot < 50 or 1 // 0
"""
MARKED = "open('imported', 'w').close()\ndef schedule(queues, preference):\n    return [0]\n"


@pytest.fixture(autouse=True)
def _enter_directory(terminal, monkeypatch):
    monkeypatch.chdir(terminal.directory)
    monkeypatch.setattr(user_code, "_allowed_code", {})
    shutil.copy(EXAMPLE, "own.py")
    Path("failing.py").write_text(FAILING)


@pytest.mark.parametrize(("scenario", "name"), [("nr-mixed:4", "serve_most_packets"), ("dense-4", "Backoff")])
def test_lockstep_equals_evaluate_and_replays(terminal, scenario, name):
    policy = f"own.py:{name}"
    status = terminal.run_json(
        f"run {scenario} --policy {policy} --clock lockstep --slots 300 --record a.rec"
    )
    assert len(api.read_recording("a.rec")) == 300 * len(status["devices"])
    with pytest.raises(api.UserError, match=f"--policy {policy}"):
        replay(Path("a.rec"))
    assert not user_code.list_allowed_code()
    (offline,) = api.evaluate(scenario, [f"./{policy}"], episodes=1, slots=300)
    for device in status["devices"]:
        expected = offline.devices[device["name"]]
        keys = device.keys() & expected.keys()
        assert len(keys) >= 3
        assert {key: device[key] for key in keys} == pytest.approx({key: expected[key] for key in keys})
    replayed = replay(Path("a.rec"), code=user_code.list_allowed_code())
    assert (replayed["decisions"] > 20, replayed["different_decisions"]) == (True, 0)


def test_an_exception_in_an_agent_hands_over_to_the_fallback(capsys):
    with api.Cell("dense-4", "failing.py:Failing", clock="lockstep", slots=300) as cell:
        status = cell.wait()
    assert (status["policy"], status["slots"]) == ("tdma", 300)
    assert "ZeroDivisionError" in status["warnings"][0]
    assert 'failing.py", line 9, in decide' in capsys.readouterr().err


def test_a_swap_selects_only_code_that_the_cells_command_line_allowed(capsys):
    Path("marked.py").write_text(MARKED)
    allowed = ["own.py:serve_most_packets", "failing:schedule"]
    with api.Cell("cell-3", "random", clock="lockstep", allow_code=allowed) as cell:
        for name in ("marked.py:schedule", "marked:schedule", "own.py:Backoff"):
            with pytest.raises(api.UserError, match=f"start the cell with --allow-code {name}"):
                cell.swap(name)
        spec = user_code._read_code("marked.py:schedule").spec
        with pytest.raises(api.UserError, match="did not allow"):
            cell._send_request(control.Swap(VERSION, spec))
        assert cell.swap(f"{Path.cwd()}/own.py:serve_most_packets")["policy"] == "own.py:serve_most_packets"
        Path("own.py").write_text(MARKED)
        with pytest.raises(api.UserError, match="differs from the file that the cell read"):
            cell.swap("own.py:serve_most_packets")
        with pytest.raises(api.UserError, match=r"max-weight took over .* ZeroDivisionError"):
            cell.swap("failing:schedule")
        assert cell.status()["policy"] == "max-weight"
    assert 'failing.py", line 5, in schedule' in capsys.readouterr().err
    assert not Path("imported").exists()

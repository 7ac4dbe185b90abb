"""The Stable-Baselines3 example, with a stub in place of the library."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

from torch import nn

EXAMPLE = Path(__file__).parents[2] / "examples/stable_baselines3_agent.py"


class StubAgent:
    def __init__(self, _policy_name, env, **_settings):
        device_count, feature_count = env.observation_space.shape
        self.policy = SimpleNamespace(
            pi_features_extractor=nn.Flatten(),
            mlp_extractor=SimpleNamespace(policy_net=nn.Linear(device_count * feature_count, 8)),
            action_net=nn.Linear(8, device_count),
        )

    def learn(self, _step_count):
        return self


def test_the_agent_is_compared_and_runs_live_without_torch(terminal, monkeypatch, capsys):
    (terminal.directory / "torch.py").write_text("raise SystemExit('a live process imported torch')")
    monkeypatch.setenv("PYTHONPATH", str(terminal.directory), prepend=":")
    monkeypatch.chdir(terminal.directory)
    monkeypatch.setitem(sys.modules, "stable_baselines3", SimpleNamespace(PPO=StubAgent))
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "20"])
    status = runpy.run_path(str(EXAMPLE))["status"]
    policies = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert policies == ["ppo-model", "moq", "max-weight", "round-robin", "live"]
    assert (status["policy"], status["slots"]) == ("ppo-model", 1000)

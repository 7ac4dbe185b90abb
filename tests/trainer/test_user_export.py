"""`api.export_policy`: the exported model acts as the torch module does in the environment."""

import numpy as np
import pytest
import torch
from torch import nn

from slotwise_runtime import api
from slotwise_runtime.environments import DownlinkEnv, UplinkEnv

UPLINK = {
    "feedback_loss": 0.1,
    "devices": [
        {"name": "a", "period_ms": 5, "deadline_ms": 4, "probability": 0.7},
        {"name": "b", "period_ms": 7, "offset_ms": 2, "probability": 0.5},
        {"name": "c", "events_per_s": 60, "deadline_ms": 6},
    ],
}


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(5, 8), nn.Linear(8, 2, bias=False)

    def forward(self, observations, state):
        state = self.cell(4 * observations, state)
        return self.head(state), state


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, observations):
        return self.function(observations)


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(1)


@pytest.mark.parametrize("scenario", ["cell-3", "nr-mixed:4"])
def test_a_downlink_network_decides_as_in_the_environment(scenario, tmp_path):
    env = DownlinkEnv(scenario, 0.3, slots=60)
    device_count, feature_count = env.observation_space.shape
    module = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(device_count * feature_count, device_count))
    api.export_policy(module, scenario, tmp_path / "model")
    assert module.training
    observation, info = env.reset(seed=4)
    while not info:
        scores = module.eval()(torch.tensor(observation)[None]).detach().numpy()[0]
        observation, *_, info = env.step(scores if env.action_space.shape else scores.argmax())
    (result,) = api.evaluate(scenario, [tmp_path / "model"], [0.3], episodes=1, slots=60, seed=4)
    assert info.items() <= result.figures.items()
    with pytest.raises(api.UserError, match=f"takes exactly {device_count} devices, and moq-paper has 8"):
        api.load_scheduler(tmp_path / "model", "moq-paper")


def test_a_network_for_each_device_serves_any_cell(tmp_path):
    api.export_policy(Lambda(lambda rows: rows[..., 0]), "cell-3", tmp_path / "model")
    assert api.evaluate("moq-paper", [tmp_path / "model"], episodes=2, slots=20)


@pytest.mark.parametrize("state_size", [0, 8])
def test_an_uplink_network_decides_as_in_the_environment_and_after_a_sleep(state_size, tmp_path):
    if state_size:
        modules = dict.fromkeys("abc", shared := Recurrent())
    else:
        modules = shared = {name: nn.Linear(5, 2, bias=False) for name in "abc"}
    api.export_policy(shared, UPLINK, tmp_path / "model", state_size=state_size)
    env, states = UplinkEnv(UPLINK, 150), {name: [torch.zeros(1, 8)] * bool(state_size) for name in "abc"}
    observations, infos = env.reset(seed=2)
    agent, missed_feedback, sent_counts = api.load_sender(tmp_path / "model", UPLINK, "a"), [], [0, 0]
    for slot in range(150):
        actions = {}
        for name, module in modules.items():
            outputs = module(torch.tensor(observations[name])[None], *states[name])
            scores, *states[name] = outputs if state_size else [outputs]
            actions[name] = scores.argmax().item()
        if observations["a"][0]:
            agent.hear(np.array(missed_feedback, np.int8).reshape(-1, 1))
            assert agent.decide_packet(4 - slot % 5) == actions["a"]
            missed_feedback, sent_counts[actions["a"]] = [], sent_counts[actions["a"]] + 1
        observations, *_, infos = env.step(actions)
        missed_feedback.append(observations["a"][-1])
    (result,) = api.evaluate(UPLINK, [tmp_path / "model"], episodes=1, slots=150, seed=2)
    assert infos["a"].items() <= result.figures.items()
    assert min(sent_counts) > 0


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (max, "takes a torch.nn.Module"),
        ({"dev1": nn.Linear(5, 2)}, "did you mean 'dev01'"),
        ({"dev01": nn.Linear(5, 2)}, "no module for the device 'dev02'"),
        (nn.Linear(4, 2), r"observations of shape \(2, 5\) to scores of shape \(2, 2\), and raised"),
        (nn.Linear(5, 1), r"not to float32 of shape \(2, 1\)"),
        (Lambda(lambda rows: rows[:, :2] / 0), "gives NaN"),
        (Lambda(lambda rows: rows[:, :2] if rows.sum() > 0 else -rows[:, :2]), "differs from torch"),
    ],
)
def test_a_module_that_breaks_the_contract_is_not_written(module, cause, tmp_path):
    with pytest.raises(api.UserError, match=cause):
        api.export_policy(module, "dense-4", tmp_path / "model")
    assert not [*tmp_path.iterdir()]

"""The environments pass their libraries' own checks, and simulate `evaluate`'s episodes."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from mo_gymnasium.wrappers import LinearReward, MORecordEpisodeStatistics
from msgspec.structs import replace
from pettingzoo.test import parallel_api_test, parallel_seed_test

from slotwise_runtime import api
from slotwise_runtime.environments import DownlinkEnv, MODownlinkEnv, UplinkEnv
from slotwise_runtime.policies.downlink.observations import PerDeviceLayout

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def evaluate_one_episode(scenario, policy, seed):
    (result,) = api.evaluate(scenario, [policy], episodes=1, seed=seed)
    return {key: value for key, value in result.figures.items() if not key.endswith("_ci95")}


@pytest.mark.parametrize("scenario", ["cell-3", "nr-mixed-16"])
def test_gymnasiums_checks(scenario):
    check_env(gymnasium.make("slotwise/Downlink-v0", scenario=scenario).unwrapped)


def test_an_nr_agent_and_a_scheduler_give_evaluates_episode():
    env = DownlinkEnv("nr-mixed-16", slots=200)

    def act(observations):
        return observations[..., -4] * (0.5 + observations[..., -3])

    def schedule(queues, preference):
        return env.compute_priorities(queues, act(env.observe(queues)))

    (result,) = api.evaluate("nr-mixed-16", [schedule], episodes=1, slots=200, seed=4)
    for select_action in (act, lambda _: schedule(env.queues, 0.5)):
        observation, _ = env.reset(seed=4)
        for _ in range(200):
            observation, _, _, _, info = env.step(select_action(observation))
        assert info == {key: result.figures[key] for key in info}
        assert info["late_ratio"] < 0.05
    with pytest.raises(api.UserError, match="16 numbers from -1 to 1"):
        env.step(np.zeros(3))


def test_pettingzoos_checks():
    parallel_api_test(UplinkEnv("dense-4", slots=50), num_cycles=100)
    parallel_seed_test(lambda: UplinkEnv("dense-4", slots=50))


def test_mo_gymnasiums_weights_give_the_scalar_environment():
    vector = gymnasium.make("slotwise/MODownlink-v0", scenario="cell-3", preference=0.8)
    weighted = LinearReward(vector, np.array([0.8, 0.2, 0.1]))
    scalar = DownlinkEnv("cell-3", preference=0.8)
    weighted.reset(seed=1)
    scalar.reset(seed=1)
    for action in [0, 1, 1, 2, 0] * 4:
        _, reward, _, _, info = weighted.step(action)
        assert info["vector_reward"] in vector.unwrapped.reward_space
        assert reward == pytest.approx(scalar.step(action)[1], abs=1e-5)


def test_a_seeded_downlink_episode_is_evaluates_and_its_rewards_add_up_to_its_metrics():
    env = MORecordEpisodeStatistics(MODownlinkEnv("moq-paper"))
    moq = api.load_scheduler("moq", "moq-paper")
    env.reset(seed=9)
    for slot in range(1, 501):
        observation, _, terminated, truncated, info = env.step(moq(env.unwrapped.queues, 0.5)[0])
        assert observation in env.observation_space
        assert not terminated
        assert truncated == (slot == 500)
    throughput, fairness, drops = info.pop("episode")["r"] / 500
    assert info == evaluate_one_episode("moq-paper", "moq", 9)
    assert (throughput * 16.8, fairness) == pytest.approx(
        (info["throughput_mbps"], info["fairness"]), rel=1e-4
    )
    assert -drops == pytest.approx(info["drop_ratio"], rel=0.03)


def test_a_seeded_uplink_episode_is_evaluates():
    class Eager(api.Sender):
        def decide(self, holding, slots_left):
            return slots_left % 3 == 0

    env = UplinkEnv("dense-12")
    deadlines = {device.name: device.deadline_slots for device in api.load_scenario("dense-12").devices}
    observations, _ = env.reset(seed=3)
    reward_sum = 0
    while env.agents:
        actions = {
            name: int(round(observation[1] * deadlines[name]) % 3 == 0)
            for name, observation in observations.items()
        }
        observations, rewards, _, _, infos = env.step(actions)
        reward_sum += rewards["dev01"]
        assert all(observation in env.observation_space(name) for name, observation in observations.items())
        assert env.state() in env.state_space
    assert infos["dev01"] == evaluate_one_episode("dense-12", Eager, 3)
    assert reward_sum == infos["dev01"]["delivered"] - infos["dev01"]["collisions"]


def test_unseeded_episodes_differ_and_follow_from_the_last_seed():
    env = DownlinkEnv("cell-3")
    starts = [env.reset(seed=seed)[0].tobytes() for seed in (1, None, None, 1, None, None)]
    assert starts[:3] == starts[3:]
    assert len(set(starts)) == 3


def test_invalid_arguments_raise_user_error():
    with pytest.raises(api.UserError, match="is on the uplink"):
        DownlinkEnv("dense-4")
    downlink, uplink = DownlinkEnv("cell-3"), UplinkEnv("dense-4")
    downlink.reset(seed=0)
    uplink.reset(seed=0)
    with pytest.raises(api.UserError, match="from 0 to 2, not 3"):
        downlink.step(3)
    with pytest.raises(api.UserError, match="the action of dev02"):
        uplink.step({"dev01": 1})


def test_the_observation_is_the_input_of_the_shipped_model():
    env = DownlinkEnv("moq-paper", preference=0.2)
    env.reset(seed=0)
    for action in range(8):
        observation = env.step(action)[0]
    expected = PerDeviceLayout(drop_weight=0.02).compute_features(env.queues, 0.2, 0.95**2)[:, 0].T
    assert np.array_equal(observation, expected)
    assert np.array_equal(env.observe(env.queues)[0], expected)


def test_a_deep_copy_continues_independently():
    env = gymnasium.make("slotwise/Downlink-v0", scenario="cell-3", render_mode=None)
    env.reset(seed=0)
    env.step(0)
    first, second = ([each.step(slot % 3) for slot in range(499)] for each in (copy.deepcopy(env), env))
    np.testing.assert_equal(first, second)


def test_the_documented_wrapper_gives_a_vector_observation():
    env = gymnasium.wrappers.FlattenObservation(gymnasium.make("slotwise/MODownlink-v0", scenario="cell-3"))
    assert env.reset(seed=0)[0].shape == env.observation_space.shape == (57,)
    assert env.step(0)[1].shape == env.unwrapped.reward_space.shape


def test_a_scenario_object_is_validated():
    with pytest.raises(api.UserError, match="buffer_packets"):
        DownlinkEnv(replace(api.load_scenario("cell-3"), buffer_packets=0))

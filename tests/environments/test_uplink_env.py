"""What RL libraries require of `UplinkEnv`, beyond PettingZoo's API test."""

import copy

import numpy as np

from slotwise_runtime.environments import UplinkEnv


def test_a_deep_copy_continues_independently_with_the_same_draws():
    env = UplinkEnv("dense-12", slots=300, render_mode=None)
    env.reset(seed=1)
    duplicate = copy.deepcopy(env)
    actions = {name: int(index % 5 == 0) for index, name in enumerate(env.agents)}
    expected = [env.step(actions) for _ in range(300)]
    np.testing.assert_equal([duplicate.step(actions) for _ in range(300)], expected)

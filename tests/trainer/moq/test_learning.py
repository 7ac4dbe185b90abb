"""The parts of Algorithm 1, each against a formula or a plain loop."""

from itertools import product

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from slotwise_runtime.policies.downlink.baselines import schedule_max_weight
from slotwise_runtime.policies.downlink.rollout import simulate
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs
from slotwise_trainer.moq.envelope import compute_envelope, compute_envelope_loss
from slotwise_trainer.moq.episode_sources import RandomCellSource, ScenarioSource
from slotwise_trainer.moq.episodes import compute_utility
from slotwise_trainer.moq.normalization import BaselineRollouts
from slotwise_trainer.moq.random_cells import DEVICE_COUNTS
from slotwise_trainer.moq.replay_buffer import ReplayBuffer, Transitions, pack_state, unpack_state
from slotwise_trainer.moq.rewards import step_with_rewards
from slotwise_trainer.moq.settings import RECIPES

SEED = Seed(0, "training")


def test_the_online_network_picks_action_and_preference_and_the_target_values_them():
    torch.manual_seed(0)
    online, target = torch.randn(2, 4, 6, 5, 3)
    weights, action_mask = torch.rand(4, 3), torch.rand(6, 5) < 0.7
    action_mask[:, 0] = True
    best = compute_envelope(online, target, weights, action_mask)
    for i, state in product(range(4), range(6)):
        pairs = [(p, a) for p, a in product(range(4), range(5)) if action_mask[state, a]]
        _, p, a = max((float(weights[i] @ online[p, state, a]), p, a) for p, a in pairs)
        assert torch.equal(best[i, state], target[p, state, a])


def test_the_loss_is_equation_21():
    error, weights = torch.tensor([[[1.0, -2, 2], [0, 3, 4]]]), torch.tensor([[0.25, 0.75, 0.5]])
    assert compute_envelope_loss(error, weights).item() == pytest.approx(
        ((9 + 25) / 2 + (0.25 + 4.25) / 2) / 2
    )


@pytest.mark.parametrize("recipe", ["paper", "tuned"])
def test_rewards_add_up_to_the_episode_metrics(recipe):
    scenario = load_scenario("moq-paper")
    episodes = ScenarioSource(scenario).sample_episodes(SEED, 3, 200)
    simulator = DownlinkSimulator(episodes)
    queues = simulator.queues
    rewards = np.array(
        [
            step_with_rewards(simulator, schedule_max_weight(queues, 0), episodes, RECIPES[recipe])
            for _ in range(200)
        ]
    )
    served, dropped, _ = simulate(SampledInputs(scenario, SEED, 3), [(schedule_max_weight, 0)], 200)[0]
    fairness = served.sum(1) ** 2 / (8 * (served**2).sum(1))
    assert rewards[..., 0].sum(0) * episodes.packets_per_grant == pytest.approx(served.sum(1), rel=1e-4)
    assert rewards[..., 2].sum(0) * episodes.packets_per_grant == pytest.approx(-dropped.sum(1), rel=1e-4)
    changes = 2 * rewards[..., 1] / np.arange(1, 201)[:, None]
    assert (rewards[-1, :, 1] if recipe == "paper" else 1 + changes.sum(0)) == pytest.approx(
        fairness, rel=1e-4
    )


def test_utility_is_its_formula():
    value = compute_utility(np.array([[300.0, 99.0]]), np.array([0.25]), 0.05)
    assert value == pytest.approx([0.3 * np.log(400) + 0.375 * np.log(399**2 / (2 * (300**2 + 99**2)))])


def test_the_papers_rewards_are_standardized_over_75000_baseline_slots():
    rollouts = BaselineRollouts.collect(ScenarioSource(load_scenario("moq-paper")), RECIPES["paper"], 0)
    mean, deviation = rollouts.compute_reward_scale(RECIPES["paper"])
    scaled = (rollouts.rewards - mean) / deviation
    assert scaled.shape == (75_000, 3)
    assert scaled.mean(0) == pytest.approx([0] * 3, abs=1e-6)
    assert scaled.std(0) == pytest.approx([1] * 3)


def test_replay_keeps_the_latest_transitions_whole():
    replay = ReplayBuffer(5)
    for first in (0, 3, 6):
        rows = np.arange(first, first + 3)
        replay.add(Transitions(*(rows + 100 * column for column in range(5))))
    batch = replay.sample(200, np.random.default_rng(0))
    assert set(batch.state) == {4, 5, 6, 7, 8}
    assert np.array_equal(batch.next_state, batch.state + 400)


def test_packed_queues_round_trip():
    episodes = RandomCellSource().sample_episodes(SEED, 4, 10)
    simulator = DownlinkSimulator(episodes)
    queues = simulator.queues
    step_with_rewards(simulator, schedule_max_weight(queues, 0), episodes, RECIPES["tuned"])
    unpacked, persistence = unpack_state(pack_state(queues, episodes.persistence), 2)
    assert np.array_equal(persistence, episodes.persistence)
    assert np.array_equal(unpacked.capacity, queues.capacity)
    for name in ("backlog", "rate", "mean_served", "mean_arrivals", "mean_rate"):
        assert np.array_equal(getattr(unpacked, name)[1], getattr(queues, name))


def test_random_cells_take_every_size_in_turn_and_run_from_light_load_to_overload():
    seeds = [SEED._replace(batch=batch) for batch in range(len(DEVICE_COUNTS))]
    assert sorted(RandomCellSource().get_device_count(seed) for seed in seeds) == [*DEVICE_COUNTS]
    batches = [RandomCellSource().sample_episodes(seed, 6, 100) for seed in seeds]
    loads = np.concatenate([batch.arrivals.mean(0).sum(-1) / batch.packets_per_grant for batch in batches])
    assert loads.min() < 0.4
    assert loads.max() > 3


@pytest.mark.parametrize(("initial_buffer", "expected"), [("empty", 0), ("full", 100)])
def test_episodes_start_from_the_initial_buffer(initial_buffer, expected):
    source = ScenarioSource(replace(load_scenario("moq-paper"), initial_buffer=initial_buffer))
    assert set(source.sample_episodes(SEED, 2, 5).create_queues((3,)).backlog.flat) == {expected}


def test_random_cells_start_with_full_or_empty_buffers():
    episodes = RandomCellSource().sample_episodes(SEED, 16, 5)
    assert set((episodes.create_queues(()).backlog / episodes.capacity).flat) == {0, 1}


def test_normalization_samples_distinct_states():
    rollouts = BaselineRollouts.collect(ScenarioSource(load_scenario("cell-3")), RECIPES["tuned"], 0)
    assert len({queues.state.tobytes() for queues, _ in rollouts.states}) == len(rollouts.states)

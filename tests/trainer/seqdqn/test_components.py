"""The learners' components, against independently computed values."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.policies.uplink.exploration import list_phases
from slotwise_runtime.scenario.load import load_scenario
from slotwise_trainer.seqdqn.network import create_networks, create_observation_spec
from slotwise_trainer.seqdqn.policy import Experience
from slotwise_trainer.seqdqn.qmix import Mixer
from slotwise_trainer.seqdqn.replay import ReplayBuffer, Transitions, build_transitions
from slotwise_trainer.seqdqn.scores import Score, compute_loss_slopes, compute_score
from slotwise_trainer.seqdqn.sequential import PhaseBudget, is_improvement, run_exploration_phase
from slotwise_trainer.seqdqn.settings import PAPER
from slotwise_trainer.seqdqn.window_gru import PrefixTree, compute_final_states
from support.uplink import TIGHT, create_scenario


def create_experience(feedback, holding, episodes=1):
    """One learner, whose observation is the slot's number, and which sends whenever it can."""
    slots = np.arange(len(feedback))
    held = np.repeat(np.array(holding, bool)[:, None, None], episodes, 1)
    observations = np.broadcast_to(slots[:, None, None, None], (*held.shape, 1)).astype("f4")
    heard = np.repeat(np.array(feedback)[:, None], episodes, 1)
    return Experience(heard, slots, observations, held, held, np.ones(held.shape, int))


def test_phases_go_by_round_then_deadline_then_cycle():
    table = create_scenario((10, 8, 0, 1), (10, 2, 0, 1), (10, 8, 0, 1)).devices
    order = list_phases(table, rounds=2, cycles=2)
    assert [phase.device for phase in order] == [1, 1, 0, 2, 0, 2] * 2
    assert [phase.round for phase in order] == [0] * 6 + [1] * 6


def test_the_papers_transitions_are_slots_and_their_feedback():
    rows = build_transitions(create_experience([1, -1, 0], [1, 0, 1], episodes=2), slice(1), PAPER)
    assert rows.reward.tolist() == pytest.approx([1, -1, 0] * 2, abs=1e-6)
    assert rows.discount.tolist() == pytest.approx([0.9, 0.9, 0] * 2)
    assert rows.feedback.tolist() == [0, 1, -1] * 2


def test_choices_only_sums_the_rewards_between_packets():
    settings = replace(PAPER, choices_only=True, discount=0.5)
    rows = build_transitions(create_experience([1, -1, 1, 0, 1], [1, 0, 0, 1, 0]), slice(1), settings)
    assert rows.observation.ravel().tolist() == [0, 3]
    assert rows.reward.tolist() == [1 - 0.5 + 0.25, 0 + 0.5]
    assert rows.discount.tolist() == [0.125, 0]


def test_an_ack_earns_the_value_of_its_packet():
    experience = create_experience([1, 1, -1], [1, 1, 1])._replace(ack_values=np.array([[3.0], [0.5], [0]]))
    assert build_transitions(experience, slice(1), PAPER).reward.tolist() == pytest.approx([3, 0.5, -1])


def test_minibatch_groups_end_where_the_target_network_is_due():
    replay = ReplayBuffer(replace(PAPER, batch_size=4), 1, np.random.default_rng(0), torch.device("cpu"))
    assert not [*replay.iter_samples(5, 0)]
    replay.add(build_transitions(create_experience([0] * 9, [1] * 9), slice(1), PAPER))
    groups = [*replay.iter_samples(30, completed_count=15)]
    assert [len(minibatches) for minibatches, _ in groups] == [5, 20, 5]
    for minibatches, following in groups:
        slots = torch.cat([batch.observation for batch in minibatches])
        assert torch.equal(following.observation, (slots + 1) % 9)


@pytest.mark.parametrize(("density", "size"), [(0.02, 36), (0.5, 37)])
def test_the_prefix_tree_gives_the_states_and_gradients_of_torch(density, size):
    torch.manual_seed(0)
    gru, windows = torch.nn.GRU(6, size), (torch.rand(50, 9, 6) < density) * 7.0
    states, expected = compute_final_states(gru, windows), gru(windows.transpose(0, 1))[1][0]
    torch.testing.assert_close(states, expected, atol=1e-4, rtol=0)
    weights = torch.randn_like(states)
    gradients = [torch.autograd.grad(each, [*gru.parameters()], weights) for each in (states, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
    for capacity in (9, 100, 1000):
        tree = PrefixTree(gru.parameters(), capacity)
        for rows in (slice(30), slice(20, 50), slice(50)):
            np.testing.assert_allclose(
                tree.compute_states(windows[rows].numpy()), states[rows].detach(), atol=1e-5
            )


def test_a_rare_device_counts_unless_the_objective_is_pooled():
    table, packets = create_scenario((10, 2, 0, 1), (10, 2, 0, 1e-4)).devices, np.array([1000, 0.1])
    starved, served = np.array([0, 0.1]), np.array([10, 0.0])
    for objective, best in (("devices", served), ("pooled", starved)):
        assert (
            min(served, starved, key=lambda lost: compute_score(table, lost, packets, objective).cost) is best
        )
    assert compute_score(table, starved, packets, "devices").worst_device_score == 0
    assert compute_loss_slopes(table, served, packets, "devices")[1] > 0.3


def test_a_lower_score_is_a_regression_unless_it_meets_more_reliabilities():
    baseline = Score(0.5, 0.9, 0.8, unmet_count=1)
    assert Score(0.4, 0.95, 0.79, 1).regresses_from(baseline)
    assert Score(0.4, 0.89, 0.85, 1).regresses_from(baseline)
    assert not Score(0.4, 0.89, 0.79, 0).regresses_from(baseline)
    assert not baseline.regresses_from(baseline)


def test_a_gain_must_be_significant():
    gain = np.array([3.0, -1, 3, -1])  # mean 1, standard error 2 / sqrt(3)
    assert is_improvement(gain, np.zeros(4), significance=0.8)
    assert not is_improvement(gain, np.zeros(4), significance=0.9)
    assert not is_improvement(gain, gain, significance=0)


@pytest.mark.parametrize(("trials", "kept"), [([1, 0, 0], 0), ([-1, 0, 1, 0, 1], 2)])
def test_an_ep_keeps_its_best_policy_and_ends_by_early_stopping(trials, kept):
    settings = replace(PAPER, patience_episodes=4, explore_episodes=2, trial_episodes=2, state_size=4)
    (policy,) = create_networks(create_observation_spec(TIGHT.devices, settings), settings, 1)
    coroutine = run_exploration_phase(policy, settings, 0, np.random.default_rng(0), PhaseBudget())
    windows = np.zeros((2, 2, 1, 20, policy.spec.feature_count), "f4")
    tried, request = [], next(coroutine)
    try:
        while True:
            feedback = trials[len(tried)] if request.is_trial else 1
            tried += [request.network] * request.is_trial
            request = coroutine.send(
                create_experience([feedback] * 2, [1, 1], 2)._replace(observations=windows)
            )
    except StopIteration as ended:
        best = ended.value
    assert len(tried) == len(trials)
    assert best.network is tried[kept]
    assert policy.is_silent


def test_the_mixer_is_monotonic():
    torch.manual_seed(0)
    values = torch.randn(200, 3, requires_grad=True)
    state = {"holding": torch.rand(200, 3) < 0.5, "slots_left": torch.randint(4, (200, 3))}
    slot = Transitions(**dict.fromkeys(Transitions._fields, torch.randint(-1, 2, (200,))) | state)
    Mixer([4, 4, 4], 8)(values, slot).sum().backward()
    assert values.grad.min() > 0


def test_grant_free_is_tuned_to_its_peak():
    (result,) = evaluate(load_scenario("sparse-20"), ["grant-free"], episodes=4000)
    assert result.figures["urllc_score"] == pytest.approx(0.825, abs=0.004)

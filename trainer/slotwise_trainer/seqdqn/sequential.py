"""SeqDQN: the paper's Algorithm 1. One device at a time runs DQN, while the others follow fixed policies."""

import itertools
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np
import torch

from slotwise_runtime.arrays import Floats
from slotwise_runtime.policies.uplink.exploration import Phase, list_phases
from slotwise_runtime.rng import create_rng
from slotwise_trainer.common.hardware import SINGLE_THREAD
from slotwise_trainer.seqdqn.context import TrainingContext
from slotwise_trainer.seqdqn.dqn import DQN, compute_epsilon
from slotwise_trainer.seqdqn.network import QNetwork
from slotwise_trainer.seqdqn.policy import Experience
from slotwise_trainer.seqdqn.replay import compute_rewards
from slotwise_trainer.seqdqn.settings import Settings


class RolloutRequest(NamedTuple):
    """Requests `episode_count` episodes of `network`. Trials are greedy, and offline share their draws."""

    network: QNetwork
    episode_count: int
    epsilon: float = 0.0
    is_trial: bool = False


class TrialResult(NamedTuple):
    """A policy, and its mean reward per slot in each episode of its trial."""

    network: QNetwork
    rewards: Floats


PhaseCoroutine = Generator[RolloutRequest, Experience, TrialResult]
"""It requests rollouts, which the offline trainer simulates and an online device observes."""


class PhaseBudget(NamedTuple):
    """An EP's part of a budget. `get_progress` goes from 0 to 1, and `record_update` receives each loss."""

    get_progress: Callable[[], float] = lambda: 0.0
    record_update: Callable[[float], None] = lambda _loss: None
    is_exhausted: Callable[[], bool] = lambda: False
    """Whether the whole budget is consumed. Otherwise an EP always learns from one batch of episodes."""


def train_sequentially(context: TrainingContext, networks: list[QNetwork]) -> None:
    """Run J rounds. In each, the clusters take turns, and go K times through their devices.

    The remaining exploration phases (EPs) share the remaining budget equally. If early stopping ends them all
    early, the last round repeats until the budget is spent.
    """
    settings, budget = context.settings, context.budget
    schedule = list_phases(context.table, settings.rounds, settings.cycles)
    last_round = [phase for phase in schedule if phase.round == settings.rounds - 1]
    stage_state = context.state.setdefault("learning", {"phase": 0})
    idle_phase_count = 0
    for index in itertools.count(stage_state["phase"]):
        # A whole round without an update means that no device ever holds a packet.
        if budget.done >= 1 or (index >= len(schedule) and idle_phase_count >= len(last_round)):
            break
        phase, end = last_round[(index - len(schedule)) % len(last_round)], 1.0
        if index < len(schedule):
            phase, cycle_count = schedule[index], _count_affordable_cycles(context)
            if phase.cycle >= cycle_count:
                continue
            end = budget.done + (1 - budget.done) / sum(each.cycle < cycle_count for each in schedule[index:])
        stage_state["phase"], steps = index, budget.steps_taken
        networks[phase.device] = _simulate_phase(context, networks, phase, end)
        idle_phase_count = 0 if budget.steps_taken > steps else idle_phase_count + 1
        if context.is_validation_due and budget.done < 1:
            context.validate_networks(networks)
    context.validate_networks(networks)


def run_exploration_phase(
    policy: QNetwork,
    settings: Settings,
    round: int,
    rng: np.random.Generator,
    budget: PhaseBudget,
    accelerator: torch.device = SINGLE_THREAD.accelerator,
) -> PhaseCoroutine:
    """Learn a best response to the other devices, until L episodes bring no gain. Return the best policy."""
    best = candidate = yield from _run_trial(policy, settings)
    rate = settings.learning_rate * settings.learning_rate_decay ** min(round, settings.rounds - 1)
    learner = DQN(policy, settings, rate, rng, accelerator)
    explored = unimproved = 0
    while unimproved < settings.patience_episodes and explored < settings.phase_episodes:
        if budget.is_exhausted() or (explored and budget.get_progress() >= 1):
            break
        done = max(budget.get_progress(), explored / min(settings.patience_episodes, settings.phase_episodes))
        epsilon = compute_epsilon(settings, done)
        learner.add_experience((yield RolloutRequest(candidate.network, settings.explore_episodes, epsilon)))
        if not learner.replay:
            break
        for loss in learner.iter_updates(0 if budget.is_exhausted() else settings.updates_per_batch):
            budget.record_update(loss)
            if budget.is_exhausted():
                break
        explored += settings.explore_episodes
        unimproved += settings.explore_episodes
        candidate = yield from _run_trial(learner.create_snapshot(), settings)
        if is_improvement(candidate.rewards, best.rewards, settings.significance):
            best, unimproved = candidate, 0
    return best


def is_improvement(candidate: Floats, best: Floats, significance: float) -> bool:
    """Return whether the mean gain over the trials' episodes exceeds `significance` standard errors."""
    gain = candidate - best
    return bool(gain.mean() > significance * gain.std(ddof=1) / np.sqrt(len(gain)) + 1e-12)


def _run_trial(network: QNetwork, settings: Settings) -> PhaseCoroutine:
    experience = yield RolloutRequest(network, settings.trial_episodes, is_trial=True)
    reward = compute_rewards(experience, settings)
    # Online, the episodes are consecutive parts of one stream.
    episodes = reward.T if reward.shape[1] > 1 else reward.reshape(settings.trial_episodes, -1)
    return TrialResult(network, episodes.mean(1))


def _count_affordable_cycles(context: TrainingContext) -> int:
    """Return K, reduced if the budget would leave an EP fewer than `min_phase_updates`."""
    settings, budget = context.settings, context.budget
    expected_updates = budget.steps or budget.steps_taken / max(budget.done, 1e-9)
    updates_per_cycle = settings.rounds * len(context.table) * settings.min_phase_updates
    return min(max(int(expected_updates / updates_per_cycle), 1), settings.cycles)


def _simulate_phase(context: TrainingContext, networks: list[QNetwork], phase: Phase, end: float) -> QNetwork:
    """Run one EP in the simulator, until the fraction `end` of the budget at the latest."""
    name = context.table[phase.device].name
    context.training.set_stage(f"round {phase.round + 1}, EP of {name}")
    begin, trial_seed = context.budget.done, context.create_seed()
    budget = PhaseBudget(
        lambda: context.get_progress(begin, end),
        lambda loss: context.record_td_updates(1, loss, networks),
        lambda: context.budget.done >= 1,
    )
    rng = create_rng(trial_seed, name, "replay")
    coroutine = run_exploration_phase(
        networks[phase.device], context.settings, phase.round, rng, budget, context.accelerator
    )
    request = next(coroutine)
    try:
        while True:
            context.save_networks_if_due(networks)
            joint_policy = [*networks[: phase.device], request.network, *networks[phase.device + 1 :]]
            seed = trial_seed if request.is_trial else context.create_seed()
            experience = context.collect_rollouts(
                joint_policy, [phase.device], request.epsilon, seed, request.episode_count
            )
            request = coroutine.send(experience)
    except StopIteration as stop:
        best: QNetwork = stop.value.network
        return best

"""Transitions, and the replay buffer that all three algorithms sample."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from slotwise_runtime.arrays import Floats
from slotwise_runtime.phy.collision_channel import ACK, NACK
from slotwise_trainer.seqdqn.policy import Experience
from slotwise_trainer.seqdqn.settings import Settings

# The limit for all replay buffers together: about 250 MB.
_MAX_OBSERVATIONS = 400_000
# The limit for the minibatches that are sampled together.
_MAX_SAMPLED_ROWS = 4096


class Transitions(NamedTuple):
    """B decisions of k learners. Row i + 1 follows row i, unless its `discount` is 0: the episode ended."""

    observation: Tensor
    """(B, k, ...)"""
    holding: Tensor
    """(B, k)"""
    sent: Tensor
    """(B, k)"""
    slots_left: Tensor
    """(B, k)"""
    feedback: Tensor
    """(B,): that of the slot before."""
    reward: Tensor
    """(B,): the discounted sum up to the next decision."""
    discount: Tensor
    """(B,): gamma to the power of the slots up to the next decision."""


def compute_rewards(experience: Experience, settings: Settings) -> Floats:
    """Return the shared reward, (T, E): its value for an ACK, `collision_reward` for a NACK, else 0."""
    feedback = experience.feedback
    reward: Floats = experience.ack_values * (feedback == ACK) + settings.collision_reward * (
        feedback == NACK
    )
    return reward


def build_transitions(experience: Experience, learners: slice, settings: Settings) -> Transitions:
    """Return the decisions of the columns `learners` of `experience`, episode by episode.

    With G_t = r_t + gamma G_{t+1}, a decision in slot t whose next is in slot u earns G_t - gamma^(u-t) G_u.
    """
    feedback, slots, observations, holding, sent, slots_left, _ = experience
    reward = compute_rewards(experience, settings)
    returns = reward - settings.centre_rewards * reward.mean()
    for t in reversed(range(len(returns) - 1)):
        returns[t] += settings.discount * returns[t + 1]
    counted = holding[..., learners].any(-1) | (not settings.choices_only)
    episode, decision = np.nonzero(counted.T)
    slot = slots[decision]
    continues = np.diff(episode, append=-1) == 0
    discount = continues * settings.discount ** (continues * np.diff(slot, append=0))
    decision_returns = returns[slot, episode]
    parts = (
        *(part[:, :, learners][decision, episode] for part in (observations, holding, sent, slots_left)),
        np.where(slot > 0, feedback[slot - 1, episode], 0),
        (decision_returns - discount * np.roll(decision_returns, -1)).astype(np.float32),
        discount.astype(np.float32),
    )
    return Transitions(*map(torch.from_numpy, parts))


class ReplayBuffer:
    """The latest transitions. `learner_count` devices each have such a buffer, or share this one."""

    def __init__(
        self, settings: Settings, learner_count: int, rng: np.random.Generator, accelerator: torch.device
    ) -> None:
        self._capacity = min(settings.replay_size, _MAX_OBSERVATIONS // learner_count)
        self._settings, self._rng, self._accelerator = settings, rng, accelerator
        self._rows: Transitions | None = None

    def __len__(self) -> int:
        return len(self._rows.reward) if self._rows else 0

    def add(self, new: Transitions) -> None:
        if len(new.reward):
            parts = zip(*([self._rows, new] if self._rows else [new]), strict=True)
            self._rows = Transitions(*(torch.cat(part)[-self._capacity :] for part in parts))

    def iter_samples(
        self, update_count: int, completed_count: int
    ) -> Iterator[tuple[list[Transitions], Transitions]]:
        """Yield a minibatch for each of `update_count` updates, in groups, with the decisions that follow.

        A group ends where the target network is due, given `completed_count` earlier updates. One call of
        that network therefore serves a whole group. An empty buffer yields nothing.
        """
        batch_size, interval = self._settings.batch_size, self._settings.target_updates
        end = completed_count + update_count
        while self._rows and completed_count < end:
            count = min(end - completed_count, interval - completed_count % interval)
            count = min(count, max(_MAX_SAMPLED_ROWS // batch_size, 1))
            rows = torch.from_numpy(self._rng.integers(len(self), size=count * batch_size))
            current, following = (
                [part.index_select(0, index).to(self._accelerator) for part in self._rows]
                for index in (rows, (rows + 1) % len(self))
            )
            minibatches = map(Transitions, *(part.tensor_split(count) for part in current))
            yield [*minibatches], Transitions(*following)
            completed_count += count

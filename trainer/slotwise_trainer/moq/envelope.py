"""Envelope Q-learning: Algorithm 1 of the MOQ paper, on a batch of cells at once.

Numbers in the comments are the algorithm's lines. The one extension is `compared_actions`. No decision
changes the channel or the arrivals, so a state can be stepped with A actions on the same draws. The noise of
those draws then cancels in the differences between the actions' targets. With A = 1, this is the paper's.
"""

from collections import defaultdict
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.policies.downlink.observations import (
    PerDeviceLayout,
    WholeCellLayout,
    compute_objective_weights,
)
from slotwise_runtime.rng import Seed, create_rng
from slotwise_runtime.sim.downlink import DownlinkSimulator
from slotwise_runtime.traffic.queues import Queues
from slotwise_trainer.common.run_directory import State
from slotwise_trainer.common.training import Diverged
from slotwise_trainer.moq.episode_sources import PaperModelSource
from slotwise_trainer.moq.episodes import StoredEpisodes
from slotwise_trainer.moq.networks import QNetwork
from slotwise_trainer.moq.replay_buffer import ReplayBuffer, Transitions, pack_state, unpack_state
from slotwise_trainer.moq.rewards import step_with_rewards
from slotwise_trainer.moq.settings import Settings
from slotwise_trainer.moq.stages import Stage

_MAX_LOSS = 1e3
"""Rewards are scaled to about 1, and the loss of a converging run on `moq-paper` stays below 2."""


class EnvelopeLearner:
    def __init__(
        self,
        network: QNetwork,
        source: PaperModelSource,
        settings: Settings,
        reward_scale: tuple[Floats, Floats],
    ) -> None:
        assert isinstance(network.layout, PerDeviceLayout | WholeCellLayout)
        self._network, self._layout = network, network.layout
        self._target = deepcopy(network).requires_grad_(False)
        self._source = source
        self._settings = settings
        self._reward_mean, self._reward_deviation = reward_scale
        self._replay_buffers: dict[int, ReplayBuffer] = defaultdict(
            lambda: ReplayBuffer(settings.replay_size)
        )
        self._steps_since_update = 0
        self._weights: list[Tensor] = [*network.parameters()]
        self._target_weights: list[Tensor] = [*self._target.parameters()]
        scorer = [weight for name, weight in network.named_parameters() if name == "scorer"]
        other_weights = [weight for name, weight in network.named_parameters() if name != "scorer"]
        self._optimizer = torch.optim.Adam([{"params": other_weights}, {"params": scorer}], fused=True)

    def train_round(self, seed: Seed, stage: Stage) -> dict[str, float]:
        """Train during one episode of each parallel cell (3), and return the scalars to log."""
        settings, rng = self._settings, create_rng(seed, "", "q-learning")
        episodes = self._source.sample_episodes(seed, settings.parallel_cells, self._source.episode_slots)
        device_count = self._source.get_device_count(seed)
        simulator = DownlinkSimulator(episodes, (min(settings.compared_actions, device_count),))
        replay_buffer = self._replay_buffers[device_count]
        preference = rng.random((episodes.episode_count, 1), np.float32)  # 4
        epsilon, losses = self._apply_schedules(stage.done), []
        while (first_slot := simulator.queues.slot) < episodes.slot_count and not stage.must_pause:  # 5
            replay_buffer.add(self._collect_transitions(simulator, episodes, preference, epsilon, rng))  # 9
            step_count = episodes.episode_count * (simulator.queues.slot - first_slot)
            self._steps_since_update += step_count if len(replay_buffer) >= settings.batch_size else 0
            while self._steps_since_update >= settings.steps_per_update:  # 10
                self._steps_since_update -= settings.steps_per_update
                losses.append(self._update(rng))
            stage.budget.consume(step_count)
        if not losses:
            return {}
        if not (loss := float(np.mean(losses))) <= _MAX_LOSS:
            remedy = "layer_norm=true" if settings.network == "whole-cell" and not settings.layer_norm else ""
            raise Diverged(
                f"Q-learning diverged after {stage.budget.steps_taken:,} steps: its loss is {loss:.3g}, over "
                f"{_MAX_LOSS:g}. Train again with {remedy or 'a lower learning_rate or discount'}"
            )
        return {"q-learning/epsilon": epsilon, "q-learning/loss": loss}

    def _apply_schedules(self, done: float) -> float:
        """Set the learning rates for the fraction `done` of Q-learning, and return epsilon."""
        settings = self._settings
        rate = settings.learning_rate * (1 + done * (settings.last_rate_ratio - 1))
        other_group, scorer_group = self._optimizer.param_groups
        other_group["lr"], scorer_group["lr"] = rate, rate * settings.scorer_rate_ratio
        decay_fraction = min(done / settings.exploration_share, 1)
        return settings.first_epsilon + decay_fraction * (settings.last_epsilon - settings.first_epsilon)

    def _collect_transitions(
        self,
        simulator: DownlinkSimulator,
        episodes: StoredEpisodes,
        preference: Floats,
        epsilon: float,
        rng: np.random.Generator,
    ) -> Transitions:
        """Step A copies of each episode with A first actions. The episode continues from the first copy."""
        settings, network, branches = self._settings, self._network, simulator.queues
        queues = Queues(
            branches.capacity, branches.state[:, : len(preference)].copy(), branches.shape[1:], branches.slot
        )  # 6
        branches.state[:] = np.tile(queues.state, (1, branches.shape[0], 1))
        actions = self._select_actions(queues, episodes, preference, epsilon, rng)[: branches.shape[0]]  # 7
        reward, discount = np.zeros((*actions.shape, 3), np.float32), 1.0
        # No state is terminal: an episode's last transitions bootstrap like any other.
        for age in range(min(settings.return_slots, episodes.slot_count - queues.slot)):
            action = (
                network.select_greedy_action(branches, preference, episodes.persistence) if age else actions
            )
            slot_reward = step_with_rewards(simulator, action, episodes, settings)  # 8
            reward += discount * (slot_reward - self._reward_mean) / self._reward_deviation
            discount *= settings.discount
        return Transitions(
            pack_state(queues, episodes.persistence),
            actions.T,
            reward.swapaxes(0, 1),
            np.full(len(preference), discount, np.float32),
            pack_state(branches, episodes.persistence).swapaxes(0, 1),
        )

    def _select_actions(
        self,
        queues: Queues,
        episodes: StoredEpisodes,
        preference: Floats,
        epsilon: float,
        rng: np.random.Generator,
    ) -> Ints:
        """Return the devices from best to worst, (K, E). The first is the epsilon-greedy action."""
        layout = self._layout
        scores = self._network.compute_scores(queues, preference, episodes.persistence)
        scores = np.where(
            rng.random(preference.shape) < epsilon, rng.random(scores.shape, np.float32), scores
        )
        actions = np.argsort(np.where(layout.get_action_mask(queues), -scores, np.inf)).T.copy()
        actions[0] = layout.select_action(scores, queues, preference[:, 0], episodes.radio)
        return actions

    def _update(self, rng: np.random.Generator) -> float:
        settings, network = self._settings, self._network
        replay_buffers = [buffer for buffer in self._replay_buffers.values() if len(buffer)]
        batch = replay_buffers[rng.integers(len(replay_buffers))].sample(settings.batch_size, rng)  # 11
        preferences = rng.random((settings.preference_samples, 1, 1), np.float32)  # 12
        weights = network.to_tensor(compute_objective_weights(preferences[:, 0, 0], settings.drop_weight))
        action, reward, discount = map(network.to_tensor, (batch.action, batch.reward, batch.discount))

        with torch.no_grad():  # 13
            next_queues, persistence = unpack_state(batch.next_state, len(preferences))
            features = network.compute_features(next_queues, preferences, persistence)
            action_mask = network.to_tensor(self._layout.get_action_mask(next_queues)[0])
            best = compute_envelope(network(features), self._target(features), weights, action_mask)
            target = reward + discount[:, None, None] * torch.unflatten(best, 1, action.shape)

        queues, persistence = unpack_state(batch.state, len(preferences))
        values = network(network.compute_features(queues, preferences, persistence))
        error = target - values.gather(2, action[None, :, :, None].expand_as(target))
        loss = compute_envelope_loss(error.mean(2), weights)
        if action.shape[1] > 1:
            loss = loss + compute_envelope_loss((error - error.mean(2, keepdim=True)).flatten(1, 2), weights)
        self._optimizer.zero_grad()
        torch.autograd.backward(loss)
        if settings.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(self._weights, settings.max_gradient_norm)
        self._optimizer.step()  # 14

        with torch.no_grad():  # 15
            torch._foreach_lerp_(self._target_weights, self._weights, settings.target_step)
        return loss.item()

    def state_dict(self) -> State:
        """The replay buffer is left out, as it can take gigabytes: a resumed run fills it again."""
        return {"target": self._target.state_dict(), "optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self._target.load_state_dict(state["target"])
        self._optimizer.load_state_dict(state["optimizer"])


def compute_envelope(online: Tensor, target: Tensor, weights: Tensor, action_mask: Tensor) -> Tensor:
    """Return Q_target(s', a*, w*), where (a*, w*) maximizes w_i . Q_online(s', a, w).

    `online` and `target` are (P, N, K, 3) for P preferences and N next states, `weights` is (P, 3), and
    `action_mask` is (N, K). Returns (P, N, 3).
    """
    utilities = torch.einsum("im,pnkm->inpk", weights, online) + action_mask.log()[:, None]
    best = utilities.flatten(2).max(-1).indices
    state_count, device_count = action_mask.shape
    return target[best // device_count, torch.arange(state_count, device=best.device), best % device_count]


def compute_envelope_loss(error: Tensor, weights: Tensor) -> Tensor:
    """Equation 21, (mean |y - Q|^2 + mean |w . (y - Q)|) / 2, for errors (P, N, 3) and weights (P, 3)."""
    return (error.square().mean() * error.shape[-1] + (error @ weights[..., None]).abs().mean()) / 2

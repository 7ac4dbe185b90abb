"""Deep Q-learning for one device (Mnih et al., 2015): the paper's equation 2."""

import copy
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from slotwise_trainer.seqdqn.network import QNetwork
from slotwise_trainer.seqdqn.policy import Experience
from slotwise_trainer.seqdqn.replay import ReplayBuffer, build_transitions
from slotwise_trainer.seqdqn.settings import Settings

_MAX_GRADIENT_NORM = 10.0


class DQN:
    """Trains a copy of `network`. `learner_count` instances share the memory limit of the replay buffers."""

    def __init__(
        self,
        network: QNetwork,
        settings: Settings,
        learning_rate: float,
        rng: np.random.Generator,
        accelerator: torch.device,
        learner_count: int = 1,
    ) -> None:
        self.replay = ReplayBuffer(settings, learner_count, rng, accelerator)
        self._settings, self._initial = settings, network
        self._online, self._target = (copy.deepcopy(network).to(accelerator) for _ in range(2))
        self._optimizer = ClippedAdam(self._online.get_trainable_parameters(), learning_rate)

    def create_snapshot(self) -> QNetwork:
        """Return the present weights as a new network on the CPU."""
        return self._initial.clone().copy_from(self._online)

    def add_experience(self, experience: Experience, learner: int = 0) -> None:
        self.replay.add(build_transitions(experience, slice(learner, learner + 1), self._settings))

    def iter_updates(self, update_count: int) -> Iterator[float]:
        """Take gradient steps on (r + gamma max_a' Q_target(s', a') - Q(s, a))^2, and yield each loss."""
        for minibatches, following in self.replay.iter_samples(update_count, self._optimizer.update_count):
            with torch.no_grad():
                next_values = self._target.compute_max_value(
                    following.observation[:, 0], following.holding[:, 0]
                )
            for batch, next_value in zip(minibatches, next_values.view(len(minibatches), -1), strict=True):
                value = self._online.compute_value(batch.observation[:, 0], batch.sent[:, 0])
                target = batch.reward + batch.discount * next_value
                yield self._optimizer.step(nn.functional.mse_loss(value, target))
            if self._optimizer.update_count % self._settings.target_updates == 0:
                self._target.copy_from(self._online)


class ClippedAdam:
    """Adam, with the gradient's norm clipped."""

    def __init__(self, parameters: Iterable[nn.Parameter], learning_rate: float) -> None:
        self._parameters = [*parameters]
        self._adam = torch.optim.Adam(self._parameters, learning_rate, fused=True)
        self.update_count = 0

    def step(self, loss: Tensor) -> float:
        self._adam.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        self._adam.step()
        self.update_count += 1
        return loss.item()


def compute_epsilon(settings: Settings, done: float) -> float:
    """Return the probability of a random action when the fraction `done` of an EP or a run is over."""
    return float(
        np.interp(done, (0, settings.epsilon_share), (settings.first_epsilon, settings.final_epsilon))
    )

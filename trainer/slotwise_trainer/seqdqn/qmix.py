"""QMIX: centralized training of the devices' networks through a monotonic mixing network."""

import copy

import torch
from torch import Tensor, nn

from slotwise_runtime.phy.collision_channel import ACK, NACK
from slotwise_runtime.rng import create_rng
from slotwise_trainer.seqdqn.context import TrainingContext
from slotwise_trainer.seqdqn.dqn import ClippedAdam
from slotwise_trainer.seqdqn.network import QNetwork
from slotwise_trainer.seqdqn.replay import ReplayBuffer, Transitions, build_transitions


class Mixer(nn.Module):
    """Q_tot = w2 . elu(W1 Q + b1) + b2 (Rashid et al., 2018). The weights and biases are functions of the
    cell's state, and the weights are never negative, so each device's greedy action also maximizes Q_tot.
    """

    def __init__(self, deadlines: list[int], size: int) -> None:
        super().__init__()
        self._deadlines = nn.Buffer(torch.tensor(deadlines), persistent=False)
        state = 2 * len(deadlines) + 2
        self.first_weights = nn.Linear(state, len(deadlines) * size)
        self.first_bias = nn.Linear(state, size)
        self.second_weights = nn.Linear(state, size)
        self.second_bias = nn.Sequential(nn.Linear(state, size), nn.ReLU(), nn.Linear(size, 1))

    def forward(self, values: Tensor, batch: Transitions) -> Tensor:
        """Map the devices' `values`, (B, N), to Q_tot, (B,). The state is the buffers and the feedback."""
        age = batch.holding * (1 - batch.slots_left / self._deadlines)
        feedback = batch.feedback[:, None]
        state = torch.cat([batch.holding, age, feedback == ACK, feedback == NACK], 1)
        weights = self.first_weights(state).abs().view(*values.shape, -1)
        hidden = nn.functional.elu((values[..., None] * weights).sum(1) + self.first_bias(state))
        total_value: Tensor = (hidden * self.second_weights(state).abs()).sum(1)
        total_value += self.second_bias(state)[:, 0]
        return total_value


class MixedNetworks(nn.Module):
    """Copies of the devices' `networks`, and the mixer of their values."""

    def __init__(self, networks: list[QNetwork], mixer: Mixer) -> None:
        super().__init__()
        self.networks, self.mixer = copy.deepcopy(networks), mixer
        self._submodules = nn.ModuleList(self.networks)

    def compute_value(self, batch: Transitions) -> Tensor:
        """Return Q_tot(s, a), shape (B,)."""
        values = map(QNetwork.compute_value, self.networks, batch.observation.unbind(1), batch.sent.T)
        return self.mixer.forward(torch.stack([*values], 1), batch)

    @torch.no_grad()
    def compute_max_value(self, batch: Transitions) -> Tensor:
        """Return max_a Q_tot(s, a), shape (B,)."""
        values = map(QNetwork.compute_max_value, self.networks, batch.observation.unbind(1), batch.holding.T)
        return self.mixer.forward(torch.stack([*values], 1), batch)


def train_with_mixer(context: TrainingContext, networks: list[QNetwork]) -> None:
    """Descend (r + gamma max_a' Q_tot_target(s', a') - Q_tot(s, a))^2. A step counts N updates."""
    settings, rng = context.settings, create_rng(context.create_seed(), "team", "replay")
    mixer = Mixer([device.deadline_slots for device in context.table], settings.mixer_size)
    online = MixedNetworks(networks, mixer).to(context.accelerator)
    stage_state = context.state.setdefault("learning", {})
    if "central" in stage_state:
        mixer.load_state_dict(stage_state["central"])
    # These tensors share their storage with the mixer, so every checkpoint has its present weights.
    stage_state["central"] = mixer.state_dict()
    target = copy.deepcopy(online)
    parameters = [each for network in online.networks for each in network.get_trainable_parameters()]
    optimizer = ClippedAdam([*parameters, *mixer.parameters()], settings.learning_rate)
    replay = ReplayBuffer(settings, len(networks), rng, context.accelerator)

    for experience in context.iter_joint_rollouts(networks):
        replay.add(build_transitions(experience, slice(None), settings))
        for minibatches, following in replay.iter_samples(settings.updates_per_batch, optimizer.update_count):
            next_values = target.compute_max_value(following).view(len(minibatches), -1)
            for batch, next_value in zip(minibatches, next_values, strict=True):
                if context.budget.done >= 1:
                    break
                loss = nn.functional.mse_loss(
                    online.compute_value(batch), batch.reward + batch.discount * next_value
                )
                context.record_td_updates(len(networks), optimizer.step(loss), networks)
            if context.budget.done >= 1:
                break
            if optimizer.update_count % settings.target_updates == 0:
                target.load_state_dict(online.state_dict())
        networks[:] = [old.clone().copy_from(new) for old, new in zip(networks, online.networks, strict=True)]

"""The hyperparameters of SeqDQN, iDQN and QMIX, and their recipes."""

from dataclasses import dataclass, replace
from typing import Annotated

from msgspec import Meta

from slotwise_runtime.metrics.uplink_objective import Objective
from slotwise_runtime.policies.uplink.exploration import ONLINE_CYCLES, ONLINE_ROUNDS

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Episodes = Annotated[int, Meta(ge=2, le=4096)]
Width = Annotated[int, Meta(ge=4, le=1024)]
Share = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(gt=0, le=1)]


@dataclass(frozen=True)
class Settings:
    """The defaults are the paper's Table II, and our choices where it gives none. `--set` changes any."""

    objective: Objective = "pooled"
    """`pooled` is the paper's score. `devices` also values each device's delivery ratio and `reliability`."""
    injected_rate: Share = 0.005
    """With `devices`, a rarer device gets this many packets per slot, so that episodes measure it."""
    start_model: str = ""
    """A model directory, for any table with these devices, from which Q-learning starts with no teacher."""

    history_slots: Annotated[int, Meta(ge=0, le=200)] = 20
    """The GRU reruns this many of a device's own slots. With 0, all devices share one GRU, which carries its
    state over the slot phase and the feedback, and Q-learning trains each device's last two layers."""
    state_size: Width = 100
    """Units of the GRU."""
    trunk_size: Width = 100
    """Units of the first linear layer."""
    head_size: Width = 100
    """Units of the second linear layer. The third gives the two action values."""

    rounds: Annotated[int, Meta(ge=1, le=100)] = 3
    """J: passes over all clusters."""
    cycles: Annotated[int, Meta(ge=1, le=100)] = 5
    """K: passes over the devices of a cluster, in each round."""
    patience_episodes: Count = 300
    """L: an EP ends when this many episodes of exploration have not improved its policy."""
    phase_episodes: Count = 1_000_000
    """The most episodes of exploration in one EP. Offline, its share of the budget ends it too."""
    min_phase_updates: Count = 250
    """A budget that would leave an EP fewer updates runs fewer cycles."""
    learning_rate: Rate = 1e-3
    """Alpha, in the first round."""
    learning_rate_decay: Rate = 0.2
    """Beta: the learning rate's factor from one round to the next."""

    discount: Annotated[float, Meta(ge=0, lt=1)] = 0.9
    """Gamma, per slot."""
    collision_reward: Annotated[float, Meta(ge=-100, le=0)] = -1.0
    """The reward of a NACK. An ACK earns 1. With 0, the total reward is the number of packets delivered."""
    first_epsilon: Share = 0.25
    """The share of random actions at the start of an EP (iDQN and QMIX: of the run)."""
    final_epsilon: Share = 0.1
    """The same after the fraction `epsilon_share` of it. It falls linearly until then."""
    epsilon_share: Rate = 0.5
    batch_size: Annotated[int, Meta(ge=1, le=65_536)] = 128
    replay_size: Count = 20_000
    """The capacity of a learner's replay buffer, in transitions."""
    target_updates: Count = 20
    """Gradient updates between copies to the target network."""
    explore_episodes: Episodes = 16
    """Episodes explored at once, between two trials."""
    updates_per_episode: Annotated[float, Meta(gt=0, le=1000)] = 1.0
    """Gradient updates of each learner, for each episode explored."""
    choices_only: bool = False
    """Make transitions only from slots with a packet, summing the rewards between them."""
    centre_rewards: bool = False
    """Subtract the mean reward. The best action stays the same, and the values start near their targets."""
    trial_episodes: Episodes = 16
    """Episodes on which a greedy policy is evaluated."""
    significance: Annotated[float, Meta(ge=0, le=10)] = 0.0
    """Standard errors by which a candidate must beat the best policy to replace it."""
    mixer_size: Width = 32
    """Units of QMIX's mixing network."""
    validation_episodes: Episodes = 64
    """Episodes on which all networks are evaluated, to select the model that is saved."""

    imitate: bool = False
    """Start from a teacher, which is `tdma` or `beliefnet`, and not from silence. Needs `history_slots=0`."""
    search_share: Share = 0.3
    """The share of the budget that tunes `beliefnet` for the table."""
    search_updates: Count = 3000
    """The most updates of that search. What it leaves of its share goes to imitation."""
    search_noise: Annotated[float, Meta(gt=0, le=10)] = 0.3
    """The standard deviation of the noise on an offset to `beliefnet`'s outputs. A weight gets a sixth."""
    search_rate: Annotated[float, Meta(gt=0, le=100)] = 3.0
    """The search's first step size. It falls linearly to 0."""
    wakeup_limit: Annotated[float, Meta(ge=0)] = 0.0
    """If above 0, the search blocks each device's least used slots, until a slot wakes this many agents on
    average. It has no effect with events, jitter or queues."""
    imitation_share: Share = 0.6
    """The share of the budget that distills the teacher into the GRU. Q-learning gets what the two leave."""
    imitation_rate: Rate = 5e-3
    """Imitation's highest learning rate."""
    gain_to_keep: Annotated[float, Meta(ge=0, le=100)] = 0.8
    """The share of the teacher's lead over the untuned rules that the GRU must reach alone. If it does not,
    the teacher's advice stays an input, and every agent computes it."""

    @property
    def updates_per_batch(self) -> int:
        return max(round(self.updates_per_episode * self.explore_episodes), 1)


PAPER = Settings(explore_episodes=64)

PAPER_SIMULTANEOUS = Settings(explore_episodes=8, epsilon_share=0.1)
"""iDQN and QMIX make N updates in an episode, so a budget holds fewer episodes. While all devices explore
much, nearly every transmission collides, and they learn only to be silent."""

TUNED = Settings(
    objective="devices",
    history_slots=0,
    state_size=64,
    trunk_size=128,
    head_size=32,
    rounds=2,
    cycles=1,
    patience_episodes=96,
    learning_rate=2e-3,
    learning_rate_decay=0.5,
    discount=0.8,
    collision_reward=0.0,
    first_epsilon=0.5,
    explore_episodes=32,
    updates_per_episode=4.0,
    choices_only=True,
    centre_rewards=True,
    trial_episodes=64,
    significance=2.0,
    validation_episodes=1024,
    imitate=True,
)

TUNED_WITHOUT_TEACHER = replace(TUNED, imitate=False)
"""iDQN and QMIX get SeqDQN's inputs and network, and learn from silence unless `imitate` is set."""

ONLINE = replace(
    TUNED,
    objective="pooled",
    imitate=False,
    rounds=ONLINE_ROUNDS,
    cycles=ONLINE_CYCLES,
    explore_episodes=25,
    updates_per_episode=10.0,
    trial_episodes=12,
    patience_episodes=50,
    phase_episodes=75,
    significance=1.5,
)
"""Here an episode is a short segment of the device's feedback: see `learner.compute_episode_slots`."""

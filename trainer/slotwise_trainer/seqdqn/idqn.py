"""iDQN (Tan, 1993): all devices run DQN at once, and each treats the others as part of the environment."""

from slotwise_runtime.rng import create_rng
from slotwise_trainer.seqdqn.context import TrainingContext
from slotwise_trainer.seqdqn.dqn import DQN
from slotwise_trainer.seqdqn.network import QNetwork


def train_independently(context: TrainingContext, networks: list[QNetwork]) -> None:
    settings, rng = context.settings, create_rng(context.create_seed(), "team", "replay")
    learners = [
        DQN(network, settings, settings.learning_rate, rng, context.accelerator, len(networks))
        for network in networks
    ]
    for experience in context.iter_joint_rollouts(networks):
        for index, learner in enumerate(learners):
            learner.add_experience(experience, index)
            for loss in learner.iter_updates(settings.updates_per_batch if context.budget.done < 1 else 0):
                context.record_td_updates(1, loss, networks)
                if context.budget.done >= 1:
                    break
            networks[index] = learner.create_snapshot()

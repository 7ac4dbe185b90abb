"""Share one budget among the stages of training."""

import math
from typing import Literal

from slotwise_trainer.common.training import Training
from slotwise_trainer.moq.settings import Settings

StageName = Literal["warm start", "Q-learning", "polish"]


class Stage:
    """A span of the budget, whose steps are slots: one slot of one cell, however many scorers simulate it."""

    def __init__(self, name: StageName, first: float, last: float, training: Training) -> None:
        self.name = name
        self.budget = training.budget
        self._first, self._last = first, last
        self._training = training

    @property
    def done(self) -> float:
        """The consumed fraction of this stage, 0 to 1."""
        return min(max((self.budget.done - self._first) / (self._last - self._first), 0), 1)

    @property
    def must_pause(self) -> bool:
        return self.done == 1 or self._training.stop_requested

    def limit_steps(self, steps: int) -> int:
        """Return `steps`, limited to what this stage has left, and at least 1."""
        if self.budget.steps is None:
            return steps
        return max(min(steps, math.ceil(self.budget.steps * self._last) - self.budget.steps_taken), 1)


def create_stages(settings: Settings, training: Training) -> list[Stage]:
    """Return the stages that have a share of the budget, in order."""
    warm_start_end, q_learning_end = settings.warm_start_share, 1 - settings.polish_share
    spans: dict[StageName, tuple[float, float]] = {
        "warm start": (0, warm_start_end),
        "Q-learning": (warm_start_end, q_learning_end),
        "polish": (q_learning_end, 1),
    }
    return [Stage(name, *span, training) for name, span in spans.items() if span[1] - span[0] > 1e-9]

"""The training budget. Schedules are functions of `Budget.done`, so they scale to any budget."""

import time


class Budget:
    """A limit in wall-clock `minutes` or in `steps`. With `steps`, `done` never depends on the clock."""

    def __init__(self, minutes: float | None, steps: int | None) -> None:
        self.minutes = minutes
        self.steps = steps
        self.resume(0, 0.0)

    def resume(self, steps_taken: int, seconds: float) -> None:
        """Continue from a checkpoint that had consumed `steps_taken` and `seconds`."""
        self.steps_taken = steps_taken
        self._start_time = time.monotonic() - seconds

    def consume(self, steps: int) -> None:
        """Count `steps` more training steps."""
        self.steps_taken += steps

    @property
    def seconds(self) -> float:
        """The elapsed training time, including the time before a resume."""
        return time.monotonic() - self._start_time

    @property
    def done(self) -> float:
        """The consumed fraction of the budget, 0 to 1."""
        if self.steps is not None:
            return min(self.steps_taken / self.steps, 1.0)
        assert self.minutes is not None
        return min(self.seconds / (60 * self.minutes), 1.0)

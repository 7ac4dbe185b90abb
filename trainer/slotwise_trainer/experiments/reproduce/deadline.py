"""End a plan on time on a machine of any speed, by reallocating the remaining time as jobs finish."""

import time
from collections.abc import Callable, Sequence

from slotwise_trainer.experiments.reproduce.plan import Plan, compute_makespan, solve_time_unit
from slotwise_trainer.experiments.sweep.job import Job, Result

_MIN_TRAINING_S = 1.0
_GRACE_FRACTION, _MIN_GRACE_S = 0.04, 15.0
_PRIOR_WEIGHT_S = 10.0
"""The estimated overheads have the weight of this many seconds of measured ones."""


class DeadlineAllocator:
    """A `TimeAllocator` that aims to end after `target_s`, and is overdue shortly after `limit_s`."""

    def __init__(
        self, plan: Plan, target_s: float, limit_s: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._costs = {job.name: cost for job, cost in plan}
        self._clock = clock
        self._target_time = clock() + target_s
        self._limit_time = clock() + limit_s + max(_GRACE_FRACTION * limit_s, _MIN_GRACE_S)
        self._unit_s_by_group: dict[str, float] = {}
        self._running: dict[str, tuple[float, float]] = {}
        """The start time and the training time in seconds, by job name."""
        self._estimated_overhead_s = self._measured_overhead_s = _PRIOR_WEIGHT_S

    def start_job(self, job: Job, pending: Sequence[Job], worker_count: int) -> Job:
        """Return `job` with its training time. The first job of a comparison group sets the unit for all."""
        cost, now = self._costs[job.name], self._clock()
        if job.record is None or job.record.steps:
            self._running[job.name] = (now, 0.0)
            return job
        if cost.comparison_group not in self._unit_s_by_group:
            overhead_ratio = self._measured_overhead_s / self._estimated_overhead_s
            busy_s = [
                max(start_time + training_s + overhead_ratio * self._costs[name].overhead_s - now, 0)
                for name, (start_time, training_s) in self._running.items()
            ]
            costs = [self._costs[other.name] for other in (job, *pending)]
            costs = [other._replace(overhead_s=overhead_ratio * other.overhead_s) for other in costs]
            idle_s = [0.0] * (worker_count - len(busy_s))
            self._unit_s_by_group[cost.comparison_group] = solve_time_unit(
                self._target_time - now, costs, busy_s + idle_s
            )
        seconds = max(cost.weight * self._unit_s_by_group[cost.comparison_group], _MIN_TRAINING_S)
        self._running[job.name] = (now, seconds)
        return job.with_minutes(seconds / 60)

    def end_job(self, job: Job, result: Result | None) -> None:
        """Update the ratio of measured to estimated overhead with `result`."""
        _, training_s = self._running.pop(job.name)
        if result:
            self._estimated_overhead_s += self._costs[job.name].overhead_s
            self._measured_overhead_s += max(result.seconds - training_s, 0)

    @property
    def is_overdue(self) -> bool:
        """Whether the time limit and its grace period have passed."""
        return self._clock() > self._limit_time


def compute_remaining_time(plan: Plan, unfinished: Plan, seconds: float, worker_count: int) -> float:
    """Return the part of `seconds` due to the `unfinished` jobs, so that resuming keeps training times."""
    if len(unfinished) == len(plan):
        return seconds
    idle_s = [0.0] * worker_count
    unit_s = solve_time_unit(seconds, [cost for _, cost in plan], idle_s)
    return min(compute_makespan([cost for _, cost in unfinished], unit_s, idle_s), seconds)

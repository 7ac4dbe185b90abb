"""Fit a grid of jobs into a time budget: first select its size, then the duration of each training."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy.optimize import brentq

from slotwise_runtime.errors import UserError
from slotwise_trainer.experiments.sweep.job import Job

RECIPES = ("paper", "tuned")
SEED_COUNT = 5


class JobCost(NamedTuple):
    """A job takes `overhead_s` + `weight` x unit seconds, where the budget determines the unit.

    `overhead_s` estimates everything but training. The jobs of a `comparison_group` share one unit.
    """

    overhead_s: float
    weight: float = 0.0
    comparison_group: str = ""


Plan = list[tuple[Job, JobCost]]
LazyPlan = list[tuple[Callable[[], Job], JobCost]]
"""A plan with a factory in place of each job, because creating hundreds of jobs takes seconds."""


@dataclass(frozen=True)
class GridSize:
    """One size of a paper's grid, which is selected only if the unit is at least `min_unit_s`."""

    min_unit_s: float
    description: str
    lazy_plan: LazyPlan

    def estimate_seconds(self, worker_count: int) -> float:
        """Return the minimum duration of this grid on `worker_count` workers."""
        return compute_makespan([cost for _, cost in self.lazy_plan], self.min_unit_s, [0.0] * worker_count)

    def build_plan(self) -> Plan:
        """Create every job."""
        return [(create_job(), cost) for create_job, cost in self.lazy_plan]


def compute_makespan(costs: Sequence[JobCost], unit_s: float, busy_s: Sequence[float]) -> float:
    """Return the end time of the last job under greedy scheduling. Worker i is free after `busy_s[i]`."""
    free_times = sorted(busy_s)
    end = 0.0
    for cost in costs:
        job_end = free_times[0] + cost.overhead_s + cost.weight * unit_s
        heapq.heapreplace(free_times, job_end)
        end = max(end, job_end)
    return end


def solve_time_unit(seconds: float, costs: Sequence[JobCost], busy_s: Sequence[float]) -> float:
    """Return the unit for which the jobs end after `seconds`, or 0 if their overheads take longer."""
    if compute_makespan(costs, 0, busy_s) >= seconds:
        return 0.0
    upper_bound = seconds / max(cost.weight for cost in costs) + 1
    return float(
        brentq(lambda unit: compute_makespan(costs, unit, busy_s) - seconds, 0, upper_bound, xtol=1e-3)
    )


def select_largest_grid(grid_sizes: Sequence[GridSize], seconds: float, worker_count: int) -> GridSize:
    """Return the first of `grid_sizes`, ordered from largest to smallest, that fits in `seconds`."""
    for grid_size in grid_sizes:
        if (required_s := grid_size.estimate_seconds(worker_count)) <= seconds:
            return grid_size
    raise UserError(
        f"--minutes is too short even for the smallest grid: give {required_s // 60 + 2:.0f} or more"
    )

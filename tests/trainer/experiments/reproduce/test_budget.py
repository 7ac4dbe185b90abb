"""Plans, and their time allocation on a simulated clock."""

import heapq
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest

from slotwise_runtime.errors import UserError
from slotwise_trainer.experiments.reproduce.command import PAPERS, reproduce
from slotwise_trainer.experiments.reproduce.deadline import DeadlineAllocator, compute_remaining_time
from slotwise_trainer.experiments.reproduce.plan import (
    JobCost,
    compute_makespan,
    select_largest_grid,
    solve_time_unit,
)


@pytest.fixture(scope="module")
def plans():
    return {
        name: select_largest_grid(paper.grid_sizes, 2700, 1).build_plan() for name, paper in PAPERS.items()
    }


def simulate(plan, seconds, worker_count, overhead_ratio):
    """Return the end time and each group's training times, with overheads scaled by `overhead_ratio`."""
    now, running, training_times = 0.0, [], defaultdict(list)
    allocator = DeadlineAllocator(plan, seconds, seconds, lambda: now)
    for number, (job, cost) in enumerate(plan):
        if len(running) == worker_count:
            now, _, ended, duration_s = heapq.heappop(running)
            allocator.end_job(ended, SimpleNamespace(seconds=duration_s))
        record = allocator.start_job(job, [later for later, _ in plan[number + 1 :]], worker_count).record
        duration_s = overhead_ratio * cost.overhead_s
        if record:
            training_times[cost.comparison_group].append(60 * record.minutes)
            duration_s += 60 * record.minutes
        heapq.heappush(running, (now + duration_s, number, job, duration_s))
    return max(running)[0], training_times


def test_time_unit_matches_the_makespan():
    costs = [JobCost(2, 2), JobCost(1, 1), JobCost(4, 1)]
    assert compute_makespan(costs, 10, [0, 0]) == 25
    assert solve_time_unit(25, costs, [0, 0]) == pytest.approx(10, abs=0.01)
    assert solve_time_unit(3, costs, [0, 0]) == 0


@pytest.mark.parametrize("paper", PAPERS)
@pytest.mark.parametrize("worker_count", [1, 2])
@pytest.mark.parametrize("overhead_ratio", [0.3, 1, 2.5])
def test_plan_meets_budget_with_equal_times_in_each_group(plans, paper, worker_count, overhead_ratio):
    end, training_times = simulate(plans[paper], 2700 / worker_count, worker_count, overhead_ratio)
    assert end == pytest.approx(2700 / worker_count, rel=0.03)
    assert all(len(set(times)) == 1 and times[0] > 5 for times in training_times.values())


def test_a_resumed_plan_gets_its_own_part_of_the_budget():
    plan = [(None, JobCost(10, 1))] * 4
    assert compute_remaining_time(plan, plan[3:], 400, 1) == pytest.approx(100, abs=0.01)


def test_full_grid_matches_the_paper():
    trainings = [create_job for create_job, cost in PAPERS["seqdqn"].full_grid.lazy_plan if cost.weight]
    assert len(trainings) == 3 * 7 * (4 + 3) * 5
    records = [create_job().record for create_job in trainings if create_job.args[0] == "dense-12"]
    lengths = Counter((record.algorithm, record.steps) for record in records if record.recipe == "paper")
    assert lengths == {("seqdqn", 50_000): 5, ("idqn", 50_000): 10, ("qmix", 50_000): 5}


def test_seven_core_hours_compare_the_paper_recipes_at_equal_updates():
    plan = select_largest_grid(PAPERS["seqdqn"].grid_sizes, 7 * 3600, 1).build_plan()
    allocator = DeadlineAllocator(plan, 1, 1)
    jobs = [job for job, _ in plan if job.record]
    assert [allocator.start_job(job, [], 1) for job in jobs] == jobs
    lengths = {(job.scenario.name, job.record.recipe, job.record.steps) for job in jobs}
    assert len(lengths) == 7
    assert ("dense-12", "paper", 50_000) in lengths


def test_full_grid_announces_its_cost_before_any_job(tmp_path):
    def exit_with_message(text):
        raise SystemExit(text)

    with pytest.raises(SystemExit, match=r"Estimated cost: [\d.]+ core-hours"):
        reproduce("moq", tmp_path, worker_count=1, announce=exit_with_message)
    assert not (tmp_path / "jobs").exists()


@pytest.mark.parametrize(
    ("paper", "options", "message"),
    [
        ("mok", {}, "did you mean 'moq'"),
        ("moq", {"quick": True, "minutes": 3}, "not both"),
        ("moq", {"minutes": 0.05}, "too short"),
    ],
)
def test_invalid_options_are_refused(tmp_path, paper, options, message):
    with pytest.raises(UserError, match=message):
        reproduce(paper, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()

"""`slotwise reproduce`: plan a paper's grid for the budget, run it as a sweep, and write the report."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.extras import ShowProgress
from slotwise_trainer.experiments.reproduce.deadline import DeadlineAllocator, compute_remaining_time
from slotwise_trainer.experiments.reproduce.moq.paper import MOQ
from slotwise_trainer.experiments.reproduce.plan import select_largest_grid
from slotwise_trainer.experiments.reproduce.report import COMMON_FILES, REPORT, SUMMARY, build_report
from slotwise_trainer.experiments.reproduce.seqdqn.paper import SEQDQN
from slotwise_trainer.experiments.sweep.directory import open_sweep
from slotwise_trainer.experiments.sweep.dispatch import dispatch_jobs
from slotwise_trainer.experiments.sweep.workers import open_workers

PAPERS = {"moq": MOQ, "seqdqn": SEQDQN}

_REPORT_DURATION_S = 4.0


def reproduce(
    name: str,
    out: Path,
    *,
    quick: bool = False,
    minutes: float | None = None,
    ray_address: str | None = None,
    worker_count: int | None = None,
    overwrite: bool = False,
    start_time: float | None = None,
    announce: Callable[[str], None] = lambda _text: None,
    show: ShowProgress = lambda _done, _stage: None,
) -> dict[str, Any]:
    """Reproduce the paper `name` into the directory `out`.

    `minutes` is the budget of the whole command, counted from `start_time`, a `time.monotonic` value.
    `announce` receives the description of the selected grid before any job starts.
    """
    start_time = start_time or time.monotonic()
    if name not in PAPERS:
        raise UserError(format_unknown_name("paper", name, PAPERS))
    if quick and minutes is not None:
        raise UserError("give --quick or --minutes, not both")
    paper = PAPERS[name]
    minutes = paper.quick_minutes if quick else minutes

    with open_workers(ray_address, worker_count) as workers:
        worker_count = workers.count
        on_workers = f"on {worker_count} worker{'s' * (worker_count > 1)}"
        if minutes is None:
            grid = paper.full_grid
            budget_text = f"The full grid, {on_workers}: {grid.description}"
            core_hours, hours = (grid.estimate_seconds(count) / 3600 for count in (1, worker_count))
            announce(f"Estimated cost: {core_hours:,.1f} core-hours, or {hours:,.1f} hours {on_workers}.")
        else:
            grid = select_largest_grid(paper.grid_sizes, 60 * minutes - _REPORT_DURATION_S, worker_count)
            label = "Smoke test of" if quick else "Budget:"
            budget_text = f"{label} {minutes:g} minutes {on_workers}: {grid.description}"
        announce(f"{budget_text} {len(grid.lazy_plan)} jobs.")
        # The budget is hashed into each job's name, so that results of another budget are never reused.
        # Where every training has a number of steps, no result depends on it.
        plan = grid.build_plan()
        is_timed = any(job.record and not job.record.steps for job, _ in plan)
        plan = [(job.with_identity(minutes if is_timed else None, quick), cost) for job, cost in plan]
        jobs = [job for job, _ in plan]

        with open_sweep(out, jobs, [*COMMON_FILES, *paper.csv_names], overwrite=overwrite) as directory:
            allocator = None
            if minutes is not None:
                unfinished = [(job, cost) for job, cost in plan if directory.read_result(job) is None]
                limit_s = 60 * minutes - _REPORT_DURATION_S - (time.monotonic() - start_time)
                target_s = compute_remaining_time(plan, unfinished, limit_s, worker_count)
                allocator = DeadlineAllocator(plan, target_s, limit_s)
            outcome = dispatch_jobs(jobs, directory, workers, show, allocator)
            summary = {"paper": name, "out": str(out), "smoke_test": quick, **outcome.summarize()}
            results = outcome.results
            if outcome.interrupted or not any(result.record for result in results):
                return summary | {"report": None, "summary": None, "verdicts": [], "evidence": []}

            work_minutes = sum(result.seconds for result in results) / 60
            budget_text += (
                f" {len(results)} of {len(jobs)} jobs finished, in {work_minutes:,.1f} minutes of work."
            )
            report = build_report(paper, results, budget_text, is_smoke_test=quick)
            paths = {file: str(directory.write_output(file, text)) for file, text in report.files.items()}
    verdicts = {"verdicts": report.verdicts, "evidence": report.evidence}
    return summary | {"report": paths[REPORT], "summary": paths[SUMMARY], **verdicts}

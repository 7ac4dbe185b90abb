"""`slotwise sweep`: train, export and evaluate a user's own grid."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from slotwise_runtime.errors import UserError
from slotwise_runtime.extras import OnLoad, ShowProgress
from slotwise_trainer.experiments.sweep.directory import open_sweep
from slotwise_trainer.experiments.sweep.dispatch import dispatch_jobs
from slotwise_trainer.experiments.sweep.grid import expand_grid
from slotwise_trainer.experiments.sweep.job import EvaluationConfig
from slotwise_trainer.experiments.sweep.results import RESULTS_CSV, flatten_results, render_csv
from slotwise_trainer.experiments.sweep.workers import open_workers


def sweep(
    scenarios: Sequence[str],
    out: Path,
    *,
    algorithms: Sequence[str] = (),
    recipes: Sequence[str] = (),
    seeds: Sequence[int] = (),
    overrides: Sequence[str] = (),
    minutes: float | None = None,
    steps: int | None = None,
    preferences: Sequence[float] = (),
    episodes: int = 100,
    ray_address: str | None = None,
    worker_count: int | None = None,
    overwrite: bool = False,
    show: ShowProgress = lambda _done, _stage: None,
    on_load: OnLoad = lambda _scenario: None,
) -> dict[str, Any]:
    """Run the grid into the directory `out`. `minutes` or `steps` is the budget of each training.

    Every job is validated before the first one starts.
    """
    if minutes is not None and steps is not None:
        raise UserError("give --minutes or --steps, not both")
    evaluation = EvaluationConfig(episodes, preferences=tuple(preferences or (0.0, 0.5, 1.0)))
    jobs = expand_grid(
        scenarios,
        algorithms,
        recipes or ["tuned"],
        seeds or [0],
        overrides,
        evaluation,
        on_load,
        minutes=minutes,
        steps=steps,
    )
    with (
        open_workers(ray_address, worker_count) as workers,
        open_sweep(out, jobs, [RESULTS_CSV], overwrite=overwrite) as directory,
    ):
        outcome = dispatch_jobs(jobs, directory, workers, show)
        rows = flatten_results(outcome.results)
        csv_path = directory.write_output(RESULTS_CSV, render_csv(rows))
    return {"out": str(out), "csv": str(csv_path), **outcome.summarize(), "results": rows}

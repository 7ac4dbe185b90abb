"""`reproduce` and `sweep`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from slotwise_protocol.limits import MAX_SEED
from slotwise_runtime.cli import options, output
from slotwise_runtime.cli.input_notes import report_input_notes
from slotwise_runtime.cli.options import MAX_EPISODES
from slotwise_runtime.errors import UserError
from slotwise_runtime.extras import load_trainer
from slotwise_runtime.policies.downlink.preference import check_preference

Out = Annotated[Path, typer.Option(metavar="DIR", help="The directory. The same command resumes it.")]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT or auto.")
]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Jobs at once. Default: the cores, or Ray's CPUs.")
]


def reproduce(
    paper: Annotated[str, typer.Argument(metavar="moq|seqdqn", help="The paper.")],
    out: Out,
    quick: Annotated[bool, typer.Option("--quick", help="A smoke test, in under 5 minutes.")] = False,
    minutes: Annotated[
        float | None,
        typer.Option(
            metavar="M",
            callback=options.check_positive,
            help="The whole command's time. Default: as long as the full grid takes.",
        ),
    ] = None,
    ray: Ray = None,
    jobs: Jobs = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Run a paper's experiments, and judge its claims."""
    # Importing torch is part of the budget.
    start_time = time.monotonic()
    trainer = load_trainer()
    with output.show_progress(f"reproducing {paper}") as show:
        outcome = trainer.reproduce(
            paper, out, quick=quick, minutes=minutes, ray_address=ray, worker_count=jobs, overwrite=overwrite,
            start_time=start_time, announce=output.create_console(stderr=True).print, show=show,
        )  # fmt: skip
    _print_outcome(outcome, outcome["verdicts"], outcome["report"], as_json=as_json)


def sweep(
    scenarios: Annotated[
        list[str],
        typer.Argument(
            metavar="SCENARIO...", help="Files, built-in names, draws, or a distribution that train takes."
        ),
    ],
    out: Out,
    algorithm: Annotated[
        list[str] | None,
        typer.Option(metavar="moq|seqdqn|beliefnet|idqn|qmix", help="Default: by link. Repeats."),
    ] = None,
    recipe: Annotated[
        list[str] | None, typer.Option(metavar="tuned|paper", help="Default: tuned. Repeats.")
    ] = None,
    seed: Annotated[
        list[int] | None,
        typer.Option(metavar="S", min=0, max=MAX_SEED, help="A training seed (default 0). Repeats."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=1000, help="Training seeds 0 to N - 1.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE,...", help="A hyperparameter's values. Repeats."),
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(metavar="M", callback=options.check_positive, help="For each training. Default: 10."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="For each training: a budget that repeats exactly.")
    ] = None,
    preference: Annotated[
        list[float] | None,
        typer.Option(metavar="W", help="Evaluate downlink models here (default 0, 0.5 and 1). Repeats."),
    ] = None,
    episodes: Annotated[
        int, typer.Option(metavar="N", min=1, max=MAX_EPISODES, help="Episodes of each evaluation.")
    ] = 100,
    ray: Ray = None,
    jobs: Jobs = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Train and evaluate a grid of scenarios, seeds and settings."""
    if seed and seeds:
        raise UserError("give --seed or --seeds, not both")
    preferences = [check_preference(w) for w in preference or ()]
    trainer = load_trainer()
    with output.show_progress("sweeping") as show:
        outcome = trainer.sweep(
            scenarios, out, algorithms=algorithm or (), recipes=recipe or (), seeds=seed or range(seeds or 1),
            overrides=overrides or (), minutes=minutes, steps=steps, preferences=preferences,
            episodes=episodes, ray_address=ray, worker_count=jobs, overwrite=overwrite, show=show,
            on_load=report_input_notes,
        )  # fmt: skip
    csv_only_keys = ("job", "evaluation_seed", "training_s", "steps", "delivered", "expired", "collisions")
    rows = [{key: row[key] for key in row if key not in csv_only_keys} for row in outcome["results"]]
    _print_outcome(outcome, rows, outcome["csv"], as_json=as_json)


def _print_outcome(
    outcome: dict[str, Any], rows: list[dict[str, Any]], file: str | None, *, as_json: bool
) -> None:
    """Print `outcome`, with `rows` as its table. Exit with status 1 or 130 if a job is unfinished."""
    if as_json:
        output.print_json(outcome)
    elif rows:
        output.create_console().print(output.render_table(rows))
    if file:
        typer.echo(f"Wrote {file}", err=True)
    for job, cause in outcome["failed"].items():
        typer.echo(f"{job} failed: {cause}", err=True)
    if outcome["finished"] < outcome["jobs"]:
        typer.echo(
            f"{outcome['finished']} of {outcome['jobs']} jobs are finished. "
            "The same command, without --overwrite, runs the rest.",
            err=True,
        )
        raise typer.Exit(130 if outcome["interrupted"] else 1)

"""Job results as table rows."""

from collections.abc import Sequence

from slotwise_runtime.reports import csv_file
from slotwise_trainer.experiments.sweep.job import Result, Row

RESULTS_CSV = "results.csv"


def flatten_results(results: Sequence[Result]) -> list[Row]:
    """Return a row for each job, policy, preference and evaluation seed."""
    rows = []
    for result in results:
        training: Row = dict.fromkeys(("recipe", "seed", "settings", "training_s", "steps"))
        if record := result.record:
            training = {
                "recipe": record.recipe,
                "seed": record.seed,
                "settings": " ".join(record.overrides) or None,
                "training_s": record.seconds,
                "steps": record.steps_taken,
            }
        rows += [
            {"scenario": result.scenario, "policy": row["policy"], **training, **row, "job": result.job}
            for row in result.metrics
        ]
    return _align_columns(rows)


def render_csv(rows: Sequence[Row]) -> str:
    """Return `rows`, whose keys may differ, as CSV."""
    return csv_file.render(_align_columns(rows)) if rows else ""


def _align_columns(rows: Sequence[Row]) -> list[Row]:
    empty_row = {key: None for row in rows for key in row}
    return [empty_row | row for row in rows]

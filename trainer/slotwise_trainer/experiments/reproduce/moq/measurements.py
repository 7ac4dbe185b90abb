"""The MOQ results, by scheduler, preference and seed."""

from collections.abc import Sequence

from slotwise_trainer.experiments.sweep.job import Result, Row

METRICS = ("throughput_mbps", "fairness", "drop_ratio")

SchedulerKey = tuple[str, float | None]
"""A baseline and `None`, or a recipe and a preference."""


class Measurements:
    """The rows of `results`, indexed by scheduler and evaluation seed.

    A training with overrides is the paper as written, which no claim is tested on.
    """

    def __init__(self, results: Sequence[Result]) -> None:
        self.rows: dict[SchedulerKey, dict[int, Row]] = {}
        self.responses: dict[str, list[list[Row]]] = {}
        """For each recipe, each seed's run with a changing preference."""
        for result in results:
            if result.record and result.record.overrides:
                continue
            for row in result.metrics:
                name = result.record.recipe if result.record else row["policy"]
                self.rows.setdefault((name, row["preference"]), {})[row["evaluation_seed"]] = row
            if result.record:
                self.responses.setdefault(result.record.recipe, []).append(result.response)

    def get_values(self, scheduler: SchedulerKey, metric: str) -> dict[int, float]:
        """Return `metric` of `scheduler` by seed."""
        return {seed: row[metric] for seed, row in self.rows.get(scheduler, {}).items()}

    def compute_differences(self, first: SchedulerKey, second: SchedulerKey, metric: str) -> dict[int, float]:
        """Return `metric` of `first` minus that of `second`, by seed."""
        first_values, second_values = self.get_values(first, metric), self.get_values(second, metric)
        return {
            seed: first_values[seed] - second_values[seed] for seed in first_values if seed in second_values
        }

    def compute_ratios(self, first: SchedulerKey, second: SchedulerKey, metric: str) -> dict[int, float]:
        """Return `metric` of `first` divided by that of `second`, by seed."""
        first_values, second_values = self.get_values(first, metric), self.get_values(second, metric)
        return {
            seed: first_values[seed] / second_values[seed] for seed in first_values if second_values.get(seed)
        }

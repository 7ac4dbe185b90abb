"""One recipe's results and the baselines', by table, policy and seed."""

from collections.abc import Sequence

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_trainer.experiments.reproduce.seqdqn.grid import (
    CURVE_TABLE,
    NO_GRU,
    NO_GRU_OVERRIDE,
    TableKey,
    parse_table,
)
from slotwise_trainer.experiments.sweep.job import Result

Curve = list[tuple[int, float]]


class Measurements:
    """The scores in `results` of `recipe` and of the baselines. With no `recipe`, the baselines alone."""

    def __init__(self, results: Sequence[Result], recipe: str | None) -> None:
        self._scores: dict[TableKey, dict[str, dict[int, float]]] = {}
        self.curves: dict[str, dict[int, Curve]] = {}
        """On `CURVE_TABLE`, by learner and seed."""
        for result in results:
            record, table = result.record, parse_table(result.scenario)
            if record and record.recipe != recipe:
                continue
            variant = NO_GRU if record and NO_GRU_OVERRIDE in record.overrides else None
            for row in result.metrics:
                by_seed = self._scores.setdefault(table, {}).setdefault(variant or row["policy"], {})
                by_seed[row["evaluation_seed"]] = row["urllc_score"]
            if record and table == CURVE_TABLE and result.curve:
                self.curves.setdefault(variant or record.algorithm, {})[record.seed] = result.curve

    def get_scores(self, table: TableKey, policy: str) -> dict[int, float]:
        """Return the score of `policy` on `table`, by seed."""
        return self._scores.get(table, {}).get(policy, {})

    def list_tables(self, traffic: str | None = None) -> list[TableKey]:
        """Return the tables of `traffic`, or all tables, in ascending order."""
        return sorted(table for table in self._scores if traffic in (None, table[0]))


def sample_curve(curve: Curve, updates: Floats) -> Floats:
    """Return the latest score of `curve` at each of `updates`, and 0 before its first point."""
    steps, scores = zip(*curve, strict=True)
    latest: Floats = np.array([0.0, *scores])[np.searchsorted(steps, updates, side="right")]
    return latest

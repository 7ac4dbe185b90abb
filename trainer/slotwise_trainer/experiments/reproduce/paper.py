"""The description of a paper that `reproduce` runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slotwise_runtime.reports.page import Section, Table
from slotwise_trainer.experiments.reproduce.plan import GridSize
from slotwise_trainer.experiments.reproduce.verdicts import Claim
from slotwise_trainer.experiments.sweep.job import Result, Row


class Figures(NamedTuple):
    """The report's sections, the rows of each CSV file by its name, and the tables for the summary."""

    sections: list[Section]
    files: dict[str, list[Row]]
    main_tables: list[Table]


@dataclass(frozen=True)
class Paper:
    """A paper's grids, figures and claims. `grid_sizes` is ordered from largest to smallest."""

    name: str
    citation: str
    full_grid: GridSize
    """The paper's own grid and training length. Its unit is the second, so its costs are estimates."""
    grid_sizes: Sequence[GridSize]
    quick_minutes: float
    count_paper_steps: Callable[[Result], int]
    """Returns the number of steps for which the paper trains a result's model."""
    step_name: str
    csv_names: Sequence[str]
    """The keys of `Figures.files`, which are checked before any job starts."""
    build_figures: Callable[[Sequence[Result]], Figures]
    build_claims: Callable[[Sequence[Result], str], list[Claim]]
    """Returns the claims for one recipe, in the same order for each recipe."""
    build_baseline_claims: Callable[[Sequence[Result]], list[Claim]]
    """The claims that involve no trained model."""
    caveat: str

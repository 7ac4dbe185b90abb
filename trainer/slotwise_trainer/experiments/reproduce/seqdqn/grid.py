"""The SeqDQN paper's experiments: three learners on three kinds of traffic, from 4 to 28 devices."""

import re
from dataclasses import dataclass
from functools import partial
from itertools import chain, product
from typing import Any

from slotwise_runtime.scenario.load import load_scenario
from slotwise_trainer.experiments.reproduce.plan import RECIPES, SEED_COUNT, GridSize, JobCost, LazyPlan
from slotwise_trainer.experiments.sweep.job import (
    EvaluationConfig,
    Job,
    create_baselines_job,
    create_training_job,
)
from slotwise_trainer.train import DEFAULT_MINUTES

LEARNERS = ("seqdqn", "idqn", "qmix")
NO_GRU = "idqn-no-gru"
NO_GRU_OVERRIDE = "history_slots=1"
"""A GRU that runs one step from a zero state is a feed-forward layer of the same width."""
TRAFFIC = {"dense": "dense", "sparse": "sparse", "periodic": "deterministic"}
"""Each draw's name, and the paper's."""
SIZES = (4, 8, 12, 16, 20, 24, 28)
CURVE_TABLE = ("dense", 12)
PAPER_UPDATES = 50_000
"""SeqDQN makes one update in each of the paper's episodes. Its rivals are compared at the same number."""
_VERDICT_UPDATES = {12: PAPER_UPDATES, 4: 4000, 28: PAPER_UPDATES // 2}
_VERDICT_SEEDS, _VERDICT_EPISODES = 3, 200

# The approximate speed of one core. It selects the grid size, and `DeadlineAllocator` corrects it.
_UPDATE_S = {"seqdqn": 0.011, "idqn": 0.012, "qmix": 0.012, NO_GRU: 0.003}
_ROLLOUT_S_PER_DEVICE = {"dense": 0.0013, "sparse": 0.0003, "periodic": 0.0005}
_OVERHEAD_S_PER_DEVICE = {"paper": 0.3, "tuned": 0.1}
_EPISODE_S_PER_DEVICE = {"paper": 0.004, "tuned": 0.0005}
_BASELINES_S_PER_DEVICE = 0.1

TableKey = tuple[str, int]
"""A kind of traffic, and a number of devices."""


@dataclass(frozen=True)
class GridSpec:
    """The sizes and the seeds of the paper recipe, then of the tuned one, and the seeds of `CURVE_TABLE`."""

    sizes: tuple[tuple[int, ...], tuple[int, ...]]
    seeds: tuple[int, int]
    curve_seeds: int
    traffic: tuple[str, ...] = tuple(TRAFFIC)
    episodes: int = 100

    def __str__(self) -> str:
        recipes = "; ".join(
            f"{recipe} recipe at {', '.join(map(str, sizes))} devices with {seeds} of {SEED_COUNT} seeds"
            for recipe, sizes, seeds in zip(RECIPES, self.sizes, self.seeds, strict=True)
        )
        return (
            f"{', '.join(TRAFFIC[kind] for kind in self.traffic)} traffic; {recipes}; {self.curve_seeds} of "
            f"{SEED_COUNT} seeds of both at 12 dense devices; {self.episodes} evaluation episodes a seed."
        )


def parse_table(scenario: str) -> TableKey:
    """Return the traffic kind and the device count of a `scenario` such as `dense:8` or `dense-12`."""
    traffic, devices = re.split("[:-]", scenario)
    return traffic, int(devices)


def format_table(table: TableKey) -> str:
    """Return the scenario of `table`: a draw, except for the built-in table of the learning curves."""
    return ("{}-{}" if table == CURVE_TABLE else "{}:{}").format(*table)


def build_lazy_plan(spec: GridSpec, *, is_full_length: bool = False) -> LazyPlan:
    """Return the jobs of `spec`, largest tables first, because their overheads are the least certain."""
    jobs: LazyPlan = []
    for devices, traffic in product(sorted({*chain(*spec.sizes)}, reverse=True), spec.traffic):
        job = partial(_create_baselines_job, format_table((traffic, devices)), spec.episodes)
        jobs.append((job, JobCost(_BASELINES_S_PER_DEVICE * devices)))
        for recipe, sizes, seeds in zip(RECIPES, spec.sizes, spec.seeds, strict=True):
            seed_count = seeds if devices in sizes else 0
            for seed in range(spec.curve_seeds if (traffic, devices) == CURVE_TABLE else seed_count):
                steps = PAPER_UPDATES if is_full_length and recipe == "paper" else None
                jobs += _plan_comparison_group(
                    (traffic, devices), recipe, seed, spec.episodes, steps, is_full_length=is_full_length
                )
    return jobs


def build_verdict_plan() -> LazyPlan:
    """Return the paper recipes at equal updates: `CURVE_TABLE` first, then the extreme sizes."""
    jobs: LazyPlan = []
    for table in (CURVE_TABLE, *((traffic, n) for n in (SIZES[0], SIZES[-1]) for traffic in TRAFFIC)):
        job = partial(_create_baselines_job, format_table(table), _VERDICT_EPISODES)
        jobs.append((job, JobCost(_BASELINES_S_PER_DEVICE * table[1])))
        for seed in range(_VERDICT_SEEDS):
            jobs += _plan_comparison_group(
                table, "paper", seed, _VERDICT_EPISODES, _VERDICT_UPDATES[table[1]]
            )
    return jobs


def _create_baselines_job(scenario: str, episodes: int) -> Job:
    return create_baselines_job(load_scenario(scenario), EvaluationConfig(episodes, tuple(range(SEED_COUNT))))


def _plan_comparison_group(
    table: TableKey, recipe: str, seed: int, episodes: int, steps: int | None, *, is_full_length: bool = False
) -> LazyPlan:
    """Return a job for each learner, with equal `steps`, or else equal times that grow with the table."""
    traffic, devices = table
    scenario, evaluation = format_table(table), EvaluationConfig(episodes, (seed,))
    overhead_s = (_OVERHEAD_S_PER_DEVICE[recipe] + episodes * _EPISODE_S_PER_DEVICE[recipe]) * devices
    weight = 60 * DEFAULT_MINUTES if is_full_length else (devices + 4) / 16 * (2 if recipe == "paper" else 1)
    jobs: LazyPlan = []
    for learner in (*LEARNERS, NO_GRU) if steps else LEARNERS:
        algorithm, overrides = ("idqn", [NO_GRU_OVERRIDE]) if learner == NO_GRU else (learner, [])
        options: dict[str, Any] = {"algorithm": algorithm, "recipe": recipe, "seed": seed, "steps": steps}
        if steps:
            rollout_s = _ROLLOUT_S_PER_DEVICE[traffic] * (devices if learner == "seqdqn" else 1)
            weight = steps * (_UPDATE_S[learner] + rollout_s)
        job = partial(create_training_job, scenario, evaluation, overrides, **options)
        jobs.append((job, JobCost(overhead_s, weight, f"{scenario} {recipe} {seed}")))
    return jobs


def _create_grid_size(min_unit_s: float, spec: GridSpec, *, is_full_length: bool = False) -> GridSize:
    return GridSize(min_unit_s, str(spec), build_lazy_plan(spec, is_full_length=is_full_length))


_FULL_SPEC = GridSpec((SIZES, SIZES), (SEED_COUNT, SEED_COUNT), SEED_COUNT)
_FOUR_SIZES, _THREE_SIZES, _TWO_SIZES = (4, 12, 20, 28), (4, 12, 28), (4, 12)

FULL_GRID = _create_grid_size(1, _FULL_SPEC, is_full_length=True)
VERDICT_GRID = GridSize(
    1,
    f"the paper recipes alone, at equal gradient updates, with {_VERDICT_SEEDS} of {SEED_COUNT} seeds: "
    f"{_VERDICT_UPDATES[12]:,} updates on dense-12, and in each kind of traffic {_VERDICT_UPDATES[4]:,} at 4 "
    f"devices and {_VERDICT_UPDATES[28]:,} at 28; {_VERDICT_EPISODES} evaluation episodes a seed.",
    build_verdict_plan(),
)
GRID_SIZES = (
    VERDICT_GRID,
    _create_grid_size(40, GridSpec((_FOUR_SIZES, _FOUR_SIZES), (3, 3), SEED_COUNT)),
    _create_grid_size(25, GridSpec((_THREE_SIZES, _THREE_SIZES), (2, 3), 3)),
    _create_grid_size(15, GridSpec((_TWO_SIZES, _THREE_SIZES), (1, 2), 3)),
    _create_grid_size(10, GridSpec((_TWO_SIZES, _THREE_SIZES), (1, 1), 2)),
    _create_grid_size(10, GridSpec((_TWO_SIZES, _TWO_SIZES), (1, 1), 1)),
    _create_grid_size(3, GridSpec(((4,), _TWO_SIZES), (1, 1), 1, episodes=20)),
    _create_grid_size(1, GridSpec(((12,), (12,)), (1, 1), 1, ("dense",), 20)),
)

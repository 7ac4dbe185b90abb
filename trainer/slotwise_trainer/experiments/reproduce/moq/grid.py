"""The MOQ paper's experiment: one cell, both recipes, several seeds."""

from functools import partial

from slotwise_runtime.scenario.load import load_scenario
from slotwise_trainer.experiments.reproduce.plan import RECIPES, SEED_COUNT, GridSize, JobCost, LazyPlan
from slotwise_trainer.experiments.sweep.job import EvaluationConfig, create_baselines_job, create_training_job

SCENARIO = "moq-paper"
PREFERENCES = tuple(k / 100 for k in range(101))
SWITCHES = (1.0, 0.0, 1.0)
EPISODES = 100
"""As in the paper's Table II."""
PAPER_SLOTS = 3000 * 500
AS_WRITTEN = ["layer_norm=false"]
"""The overrides that undo the paper recipe's one departure from the paper."""
_TUNED_MINUTES = 5.0
_MIN_SEEDS_FOR_AS_WRITTEN = 3

# The approximate speed of one core. It selects the grid size, and `DeadlineAllocator` corrects it.
_PAPER_SLOTS_PER_S = 5000
_OVERHEAD_S = 4.0
_EPISODE_S = {"paper": 0.2, "tuned": 0.06}
# The paper's recipe needs its full length to get a verdict.
_WEIGHTS = {"paper": 2.0, "tuned": 1.0}


def build_lazy_plan(seed_count: int, episodes: int, *, is_full_length: bool = False) -> LazyPlan:
    """Return the baselines' job, a training for each recipe and seed, and one of the paper as written."""
    baseline_evaluation = EvaluationConfig(episodes, tuple(range(seed_count)))
    jobs: LazyPlan = [
        (lambda: create_baselines_job(load_scenario(SCENARIO), baseline_evaluation), JobCost(1.0))
    ]
    for recipe in RECIPES:
        steps = PAPER_SLOTS if is_full_length and recipe == "paper" else None
        minutes = _TUNED_MINUTES if is_full_length and not steps else None
        full_s = steps / _PAPER_SLOTS_PER_S if steps else 60 * _TUNED_MINUTES
        overhead_s = _OVERHEAD_S + episodes * _EPISODE_S[recipe]
        for seed in range(seed_count):
            evaluation = EvaluationConfig(episodes, (seed,), PREFERENCES, SWITCHES)
            job = partial(
                create_training_job,
                SCENARIO,
                evaluation,
                recipe=recipe,
                seed=seed,
                steps=steps,
                minutes=minutes,
            )
            jobs.append(
                (job, JobCost(overhead_s, full_s if is_full_length else _WEIGHTS[recipe], f"{recipe} {seed}"))
            )
    if seed_count >= _MIN_SEEDS_FOR_AS_WRITTEN:
        evaluation = EvaluationConfig(episodes, (0,), (0.0, 1.0))
        steps = PAPER_SLOTS if is_full_length else None
        job = partial(create_training_job, SCENARIO, evaluation, AS_WRITTEN, recipe="paper", steps=steps)
        weight = PAPER_SLOTS / _PAPER_SLOTS_PER_S if is_full_length else _WEIGHTS["paper"]
        jobs.append((job, JobCost(_OVERHEAD_S, weight, "as written")))
    return jobs


def _create_grid_size(
    min_unit_s: float, seed_count: int, episodes: int, *, is_full_length: bool = False
) -> GridSize:
    description = (
        f"each recipe with {seed_count} of {SEED_COUNT} seeds, evaluated at {len(PREFERENCES)} preferences "
        f"on {episodes} episodes a seed."
    )
    return GridSize(
        min_unit_s, description, build_lazy_plan(seed_count, episodes, is_full_length=is_full_length)
    )


FULL_GRID = _create_grid_size(1, SEED_COUNT, EPISODES, is_full_length=True)
GRID_SIZES = (
    _create_grid_size(120, SEED_COUNT, EPISODES),
    _create_grid_size(40, 3, EPISODES),
    _create_grid_size(5, 2, 20),
    _create_grid_size(1, 1, 10),
)

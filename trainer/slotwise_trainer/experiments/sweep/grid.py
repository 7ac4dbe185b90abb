"""Expansion of a sweep's option lists into jobs: every combination, and each scenario's baselines."""

from collections.abc import Sequence
from itertools import product

from slotwise_runtime.errors import UserError
from slotwise_runtime.extras import OnLoad
from slotwise_runtime.policies.registry import LEARNED
from slotwise_trainer.algorithms import load_algorithm
from slotwise_trainer.experiments.sweep.job import (
    EvaluationConfig,
    Job,
    create_baselines_job,
    create_training_job,
    load_evaluation_scenario,
)


def expand_grid(
    scenario_names: Sequence[str],
    algorithms: Sequence[str],
    recipes: Sequence[str],
    seeds: Sequence[int],
    overrides: Sequence[str],
    evaluation: EvaluationConfig,
    on_load: OnLoad = lambda _scenario: None,
    **budget: float | None,
) -> list[Job]:
    """Return the distinct jobs, ordered by seed so that an interrupted sweep covers the most combinations.

    Each algorithm trains only on the scenarios of its link. `budget` is `minutes` or `steps`.
    """
    scenarios = {name: load_evaluation_scenario(name) for name in dict.fromkeys(scenario_names)}
    for scenario in scenarios.values():
        on_load(scenario)
    links = {algorithm: load_algorithm(algorithm).link for algorithm in algorithms}
    links = links or {LEARNED[scenario.link]: scenario.link for scenario in scenarios.values()}
    for algorithm, link in links.items():
        if all(scenario.link != link for scenario in scenarios.values()):
            raise UserError(f"{algorithm} learns the {link}, and no scenario is on the {link}")
    for name, scenario in scenarios.items():
        if scenario.link not in links.values():
            raise UserError(
                f"{name} is on the {scenario.link}, and no --algorithm learns the {scenario.link}"
            )
    combinations = product(seeds, scenarios, links, recipes, _expand_overrides(overrides))
    jobs = [create_baselines_job(scenario, evaluation) for scenario in scenarios.values()] + [
        create_training_job(
            name,
            evaluation,
            assignments,
            scenario=scenarios[name],
            algorithm=algorithm,
            recipe=recipe,
            seed=seed,
            **budget,
        )
        for seed, name, algorithm, recipe, assignments in combinations
        if links[algorithm] == scenarios[name].link
    ]
    return [*{job.name: job for job in jobs}.values()]


def _expand_overrides(overrides: Sequence[str]) -> list[tuple[str, ...]]:
    """Return every combination of one value for each key. `a=1,2` and `a=1 a=2` are equivalent."""
    assignments: dict[str, list[str]] = {}
    for override in overrides:
        key, equals, values = (part.strip() for part in override.partition("="))
        if not equals:
            raise UserError(f"--set takes KEY=VALUE or KEY=VALUE,VALUE, not {override!r}")
        assignments.setdefault(key, []).extend(f"{key}={value.strip()}" for value in values.split(","))
    return [*product(*(assignments[key] for key in sorted(assignments)))]

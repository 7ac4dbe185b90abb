"""`slotwise train`: create or resume a run, and execute its algorithm."""

import math
import signal
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import torch

from slotwise_protocol.limits import MAX_SEED
from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.extras import OnLoad, ShowProgress
from slotwise_runtime.policies.registry import BELIEFNET, LEARNED
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import Link, Scenario
from slotwise_runtime.scenario.user_models import check_no_models
from slotwise_runtime.storage import lock_directory, open_directory
from slotwise_trainer.algorithms import load_algorithm
from slotwise_trainer.common.hardware import SINGLE_THREAD, Hardware
from slotwise_trainer.common.run_directory import (
    FORMAT,
    RUN_DIRECTORY,
    RunDirectory,
    RunRecord,
    encode_run_files,
    get_library_versions,
)
from slotwise_trainer.common.settings import apply_overrides
from slotwise_trainer.common.training import Diverged, Interrupted, Training

DEFAULT_MINUTES = 10.0
DISTRIBUTIONS: dict[str, tuple[Link, str]] = {
    "random-cells": ("downlink", "moq"),
    "random-qos-cells": ("downlink", "moq"),
    "random-tables": ("uplink", BELIEFNET),
}
"""The names that stand for a distribution of scenarios, each with its link and its only algorithm."""


def train(
    scenario: str | Scenario,
    out: Path,
    *,
    algorithm: str | None = None,
    recipe: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    overrides: Sequence[str] = (),
    resume: bool = False,
    overwrite: bool = False,
    accelerator: str = "cpu",
    show: ShowProgress = lambda _done, _stage: None,
    on_load: OnLoad = lambda _scenario: None,
) -> dict[str, Any]:
    """Train into the directory `out`, and return its record. With `resume`, omitted options are the run's."""
    _check_options(minutes, steps, seed)
    directory, hardware = RunDirectory(out), Hardware.select(accelerator)
    options: dict[str, Any] = {
        "algorithm": algorithm, "recipe": recipe, "minutes": minutes, "steps": steps, "seed": seed,
    }  # fmt: skip
    if resume:
        _check_resumable(directory, scenario, options | {"overrides": [*overrides] or None})
        with lock_directory(out):
            # Another process may have advanced the run before the lock was acquired.
            record = directory.read_record()
            if not record.finished:
                execute_run(directory, record, show, hardware)
    else:
        name = scenario if isinstance(scenario, str) else scenario.name
        config = None if scenario in DISTRIBUTIONS else load_scenario(scenario)
        if config:
            check_no_models(config, "train")
            on_load(config)
        record = create_record(name, config, overrides, **options)
        with open_directory(out, RUN_DIRECTORY, overwrite=overwrite) as output:
            output.replace_files(encode_run_files(record, config))
            execute_run(directory, record, show, hardware)
    if record.divergence:
        raise UserError(f"{record.divergence}. {out} keeps the best model from before that")
    return {"run": str(out), **msgspec.to_builtins(record)}


def create_record(
    scenario_name: str,
    scenario: Scenario | None,
    overrides: Sequence[str],
    *,
    algorithm: str | None = None,
    recipe: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
) -> RunRecord:
    """Validate the options of a new run, and return its record. `scenario` is `None` for a distribution."""
    link, default = (
        DISTRIBUTIONS[scenario_name] if scenario is None else (scenario.link, LEARNED[scenario.link])
    )
    algorithm = default if algorithm is None else algorithm
    recipe = "tuned" if recipe is None else recipe
    implementation = load_algorithm(algorithm)
    if implementation.link != link:
        raise UserError(f"{algorithm} learns the {implementation.link}, and {scenario_name} is on the {link}")
    if scenario is None and algorithm != default:
        raise UserError(f"a {algorithm} model fits one table, so {scenario_name} needs --algorithm {default}")
    if recipe not in implementation.recipes:
        raise UserError(format_unknown_name("recipe", recipe, implementation.recipes))
    settings = apply_overrides(
        implementation.adapt_recipe(scenario_name, scenario, implementation.recipes[recipe]), overrides
    )
    implementation.check(scenario, settings)
    return RunRecord(
        format=FORMAT,
        scenario=scenario_name,
        algorithm=algorithm,
        recipe=recipe,
        seed=seed or 0,
        minutes=DEFAULT_MINUTES if minutes is None and steps is None else minutes,
        steps=steps,
        overrides=[*overrides],
        settings=msgspec.to_builtins(settings),
        versions=get_library_versions(),
    )


def execute_run(
    directory: RunDirectory, record: RunRecord, show: ShowProgress, hardware: Hardware = SINGLE_THREAD
) -> Training:
    """Train until the budget ends or SIGINT or SIGTERM arrives, updating `record` and `directory`."""
    algorithm = load_algorithm(record.algorithm)
    # These networks are too small to gain from torch's own threads, which would also change the results.
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(record.seed)
    training = Training(directory, record, show, hardware)

    def request_stop(*_: object) -> None:
        training.stop_requested = True

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, request_stop) for number in numbers}
    try:
        algorithm.train(directory.read_scenario(), algorithm.restore_settings(record), training)
        training.finish()
    except Diverged as error:
        record.divergence = str(error)
        training.finish()
    except Interrupted:
        pass
    finally:
        training.close()
        torch.set_num_threads(thread_count)
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    return training


def _check_options(minutes: float | None, steps: int | None, seed: int | None) -> None:
    if minutes is not None and steps is not None:
        raise UserError("give --minutes or --steps, not both")
    if minutes is not None and not (isinstance(minutes, int | float) and 0 < minutes < math.inf):
        raise UserError(f"minutes must be a number above 0, not {minutes!r}")
    if steps is not None and not (isinstance(steps, int) and steps >= 1):
        raise UserError(f"steps must be an integer of 1 or more, not {steps!r}")
    if seed is not None and not (isinstance(seed, int) and 0 <= seed <= MAX_SEED):
        raise UserError(f"seed must be an integer from 0 to {MAX_SEED}, not {seed!r}")


def _check_resumable(directory: RunDirectory, scenario: str | Scenario, options: dict[str, Any]) -> None:
    """Raise `UserError` unless the scenario and each option that is not `None` match the stored run."""
    record = directory.read_record()
    if record.online:
        raise UserError(f"{directory.path} was trained online with --learn, so `train` cannot resume it")
    for key, value in options.items():
        if value is not None and (stored_value := getattr(record, key)) != value:
            raise UserError(
                f"{directory.path} was begun with {key} {stored_value}, not {value}: leave it out"
            )
    scenario_name = scenario if isinstance(scenario, str) else scenario.name
    if scenario_name != record.scenario:
        raise UserError(f"{directory.path} was begun on {record.scenario}, not on {scenario_name}")
    if isinstance(scenario, str) and (scenario in DISTRIBUTIONS or not Path(scenario).is_file()):
        return
    try:
        current = load_scenario(scenario)
    except UserError as error:
        change: str | None = f"it no longer loads ({error})"
    else:
        change = directory.describe_scenario_change(current)
    if change:
        raise UserError(
            f"{scenario_name} has changed since {directory.path} was begun: {change}. Restore the file or "
            "move it away to resume on the stored scenario, or start a new run"
        )

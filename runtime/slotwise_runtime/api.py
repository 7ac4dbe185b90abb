"""The Python API: what the commands do, and with your own policies. See docs/python.md."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from slotwise_runtime.daemon.managed_cell import Cell
from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.evaluation.diagnosis import diagnose_results
from slotwise_runtime.evaluation.frames import compare_results, tabulate_episodes
from slotwise_runtime.evaluation.model_attachment import attach_models
from slotwise_runtime.evaluation.runner import Result
from slotwise_runtime.extras import load_trainer
from slotwise_runtime.phy.collision_channel import UNKNOWN
from slotwise_runtime.policies import registry, user_code
from slotwise_runtime.policies.downlink.base import Scheduler
from slotwise_runtime.policies.downlink.preference import check_preference
from slotwise_runtime.policies.uplink.base import Seat, Sender, create_seat
from slotwise_runtime.recording.table import read_recording
from slotwise_runtime.reports import destination
from slotwise_runtime.reports.outputs import ChartOutputs
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import ScenarioSource, load_scenario
from slotwise_runtime.scenario.schema import DownlinkScenario, UplinkScenario
from slotwise_runtime.traffic.queues import Queues
from slotwise_runtime.transport.control_client import Operator

__all__ = [
    "UNKNOWN",
    "Cell",
    "DownlinkScenario",
    "Operator",
    "Queues",
    "Result",
    "Scheduler",
    "Seat",
    "Sender",
    "UplinkScenario",
    "UserError",
    "attach_models",
    "compare_results",
    "evaluate",
    "export",
    "export_policy",
    "load_scenario",
    "load_scheduler",
    "load_sender",
    "read_recording",
    "tabulate_episodes",
    "train",
]

AnyPolicy = str | Path | Callable[..., Any] | tuple[str, Callable[..., Any]]


def evaluate(
    scenario: ScenarioSource,
    policies: Sequence[AnyPolicy],
    preferences: Sequence[float] = (0.5,),
    *,
    episodes: int = 100,
    slots: int | None = None,
    seed: int = 0,
    report: str | Path | None = None,
    plots: str | Path | None = None,
    overwrite: bool = False,
) -> list[Result]:
    """Simulate each policy on the draws of `slotwise evaluate`, and return the results in the given order.

    A policy is a name or a model directory, as on the command line, or your own. On the downlink that is a
    `Scheduler`, or a class whose instances are one; on the uplink, a subclass of `Sender`. A pair
    (name, policy) names it. `report` also writes the HTML page, and `plots` its charts. A file that is no
    earlier result is replaced only with `overwrite`. The command's warnings are `UserWarning`s.
    """
    scenario = load_scenario(scenario)
    slots = scenario.episode_slots if slots is None else slots
    if not all(isinstance(count, Integral) and count >= 1 for count in (episodes, slots)):
        raise UserError(f"episodes and slots must be integers of 1 or more, not {episodes!r} and {slots!r}")
    if isinstance(preferences, Real) or not (preferences := [float(w) for w in preferences]):
        raise UserError("give the preferences as a list of one or more")
    preferences = [check_preference(w) for w in preferences]
    if isinstance(policies, str | Path) or callable(policies) or not policies:
        raise UserError("give the policies as a list of one or more")
    user_code.allow_code(policies)
    outputs = ChartOutputs(_convert_path(report), _convert_path(plots), overwrite)
    destination.check({"report": outputs.report}, overwrite=overwrite)
    outputs.check_plots(scenario.link)
    results = outputs.evaluate(
        scenario, policies, preferences, episodes=episodes, slots=slots, seed=seed, keep_episodes=True
    )
    for message in diagnose_results(scenario, results):
        warnings.warn(message, stacklevel=2)
    return results


def train(
    scenario: ScenarioSource,
    out: str | Path,
    *,
    algorithm: str | None = None,
    recipe: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
    accelerator: str = "cpu",
    resume: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Do `slotwise train` into the run directory `out`, and return its JSON. `settings` is `--set`.

    Ctrl-C saves a checkpoint, and then raises `KeyboardInterrupt`.
    """
    overrides = [
        f"{key}={str(value).lower() if isinstance(value, bool) else value}"
        for key, value in (settings or {}).items()
    ]
    record = load_trainer().train(
        str(scenario) if isinstance(scenario, str | Path) else load_scenario(scenario), Path(out),
        algorithm=algorithm, recipe=recipe, minutes=minutes, steps=steps, seed=seed, overrides=overrides,
        resume=resume, overwrite=overwrite, accelerator=accelerator, show=lambda _done, _stage: None,
        on_load=lambda _scenario: None,
    )  # fmt: skip
    if not record["finished"]:
        raise KeyboardInterrupt(f"the training in {out} was stopped: resume=True continues it")
    return record


def export(run: str | Path, out: str | Path, *, overwrite: bool = False) -> dict[str, Any]:
    """Do `slotwise export` from the run directory `run` to the model directory `out`, and return its JSON."""
    return load_trainer().export(Path(run), Path(out), overwrite=overwrite)


def export_policy(
    module: Any, scenario: ScenarioSource, out: str | Path, *, state_size: int = 0, overwrite: bool = False
) -> dict[str, Any]:
    """Write your torch `module` to the model directory `out`, checked against torch on `scenario`.

    `module` maps a batch of the environment's observations to a score for each action. On the uplink it may
    be a mapping of device names to modules, and with `state_size` it is recurrent. See docs/models.md.
    """
    return load_trainer().export_policy(
        module, load_scenario(scenario), Path(out), state_size=state_size, overwrite=overwrite
    )


def load_scheduler(policy: str | Path, scenario: ScenarioSource, *, seed: int = 0) -> Scheduler:
    """Return a downlink model or baseline, checked for `scenario`, as `scheduler(queues, preference)`."""
    scenario = load_scenario(scenario)
    if not isinstance(scenario, DownlinkScenario):
        raise UserError(f"{scenario.name} is on the uplink: use load_sender")
    user_code.allow_code([policy])
    return registry.create_policy(policy, scenario).create_scheduler(scenario, Seed(seed))


def load_sender(policy: str | Path, scenario: ScenarioSource, device: str, *, seed: int = 0) -> Sender:
    """Return the part of an uplink model or baseline that the agent of `device` runs."""
    scenario = load_scenario(scenario)
    if not isinstance(scenario, UplinkScenario):
        raise UserError(f"{scenario.name} is on the downlink: use load_scheduler")
    names = [config.name for config in scenario.devices]
    if device not in names:
        raise UserError(format_unknown_name("device", device, names))
    user_code.allow_code([policy])
    seat = create_seat(scenario, [names.index(device)], Seed(seed))
    return registry.load_policy(
        registry.resolve_policy(str(policy), scenario, live=True), scenario.link
    ).create_sender(seat)


def _convert_path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path)

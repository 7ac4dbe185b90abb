"""A job and its result. Both are self-contained, because a worker shares no disk with the command."""

import hashlib
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import INFORMATIVE_KEYS, Scenario
from slotwise_trainer.common.run_directory import RunRecord
from slotwise_trainer.train import DISTRIBUTIONS, create_record

# The fields of format 1 that have a default. They are always hashed; a later field is hashed only where it
# differs from its default, so adding one renames no job.
_FORMAT_1_OPTIONAL_FIELDS = frozenset((
    "bandwidth_mhz", "tx_power_dbm", "noise_dbm_per_hz", "carrier_ghz", "fading_correlation", "fading",
    "distance_m", "shadowing_db", "snr_db", "trace", "offset_slots", "probability",
    "seeds", "preferences", "switches",
))  # fmt: skip

_get_fields = cache(msgspec.structs.fields)

Row = dict[str, Any]


class EvaluationConfig(msgspec.Struct, frozen=True):
    """How a job's policies are evaluated. The same scenario, `episodes` and seed give the same draws."""

    episodes: int
    seeds: tuple[int, ...] = (0,)
    preferences: tuple[float, ...] = (0.5,)
    switches: tuple[float, ...] = ()
    """Preferences that are also applied to a downlink model in sequence, within one simulation."""


class Job(msgspec.Struct, frozen=True):
    """Train `record`, export it and evaluate it on `scenario`. Without a record, evaluate the baselines."""

    name: str
    scenario: Scenario
    evaluation: EvaluationConfig
    record: RunRecord | None = None

    def with_minutes(self, minutes: float) -> "Job":
        """Return this job, under the same name, with a training budget of `minutes`."""
        assert self.record is not None
        return msgspec.structs.replace(self, record=msgspec.structs.replace(self.record, minutes=minutes))

    def with_identity(self, *identity: object) -> "Job":
        """Return this job under a name whose hash also covers `identity`."""
        return msgspec.structs.replace(
            self, name=_format_name(self.name.split("-")[:-1], self.name, *identity)
        )


class Result(msgspec.Struct, kw_only=True):
    """The content of a job's `result.json`."""

    format: int
    job: str
    scenario: str
    record: RunRecord | None
    seconds: float
    """The duration of the whole job: training, export and evaluation."""
    episodes: int
    metrics: list[Row] = msgspec.field(name="figures")
    """A row for each policy, preference and evaluation seed."""
    curve: list[tuple[int, float]] = []
    """On the uplink: the number of gradient updates and the validation score, at each validation."""
    validations: list[Row] = []
    """On the downlink: the `steps` taken and the validation metrics, at each validation."""
    response: list[Row] = []
    """The metrics over time under `EvaluationConfig.switches`."""


def load_evaluation_scenario(name: str) -> Scenario:
    """Return the scenario on which models trained on `name` are evaluated."""
    examples = {"random-cells": "moq-paper", "random-qos-cells": "nr-mixed-16", "random-tables": "dense-20"}
    return load_scenario(examples.get(name, name))


def create_baselines_job(scenario: Scenario, evaluation: EvaluationConfig) -> Job:
    """Return the job that evaluates every baseline on `scenario`."""
    return Job(
        _format_name([Path(scenario.name).stem, "baselines"], scenario, evaluation), scenario, evaluation
    )


def create_training_job(
    scenario_name: str,
    evaluation: EvaluationConfig,
    overrides: Sequence[str] = (),
    *,
    scenario: Scenario | None = None,
    **options: Any,
) -> Job:
    """Return a training job. `options` are those of `create_record`, which validates them.

    `scenario` is the result of `load_evaluation_scenario`, if the caller has it.
    """
    scenario = scenario or load_evaluation_scenario(scenario_name)
    record = create_record(
        scenario_name, None if scenario_name in DISTRIBUTIONS else scenario, overrides, **options
    )
    labels = [Path(scenario_name).stem, record.algorithm, record.recipe, f"seed{record.seed}"]
    name = _format_name(labels, scenario, evaluation, record.minutes, record.steps, record.overrides)
    return Job(name, scenario, evaluation, record)


def _format_name(labels: Sequence[str], *identity: object) -> str:
    """Join `labels` and a hash of `identity`, so that a changed trace or setting gives another job."""
    digest = hashlib.sha256(msgspec.msgpack.encode((labels, _select_hashed_values(identity)))).hexdigest()[:8]
    return "-".join(re.sub(r"[^A-Za-z0-9_]", "-", label)[:40] for label in (*labels, digest))


def _select_hashed_values(value: object) -> object:
    """Convert each struct in `value` to a dictionary of the fields that identify a job."""
    if isinstance(value, tuple | list):
        return [_select_hashed_values(item) for item in value]
    if not isinstance(value, msgspec.Struct):
        return value
    config = value.__struct_config__
    selected: dict[str, object] = {config.tag_field: config.tag} if config.tag_field else {}
    for field in _get_fields(type(value)):
        item = getattr(value, field.name)
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        if field.name not in INFORMATIVE_KEYS and (
            item != default or field.name in _FORMAT_1_OPTIONAL_FIELDS
        ):
            selected[field.encode_name] = _select_hashed_values(item)
    return selected

"""Resolve a SCENARIO argument: a built-in name, a seeded draw, a file or Python data."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from slotwise_protocol.limits import MAX_DEVICES, MAX_SEED
from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.scenario import defaults
from slotwise_runtime.scenario.device_table import read_device_table
from slotwise_runtime.scenario.draws import DRAWS, draw_scenario
from slotwise_runtime.scenario.files import read_bytes
from slotwise_runtime.scenario.python_data import convert_python_data, is_data_frame
from slotwise_runtime.scenario.ranges import MAX_TRACE_BYTES
from slotwise_runtime.scenario.schema import Scenario, UplinkScenario
from slotwise_runtime.scenario.table import BUILTIN_DIRECTORY
from slotwise_runtime.scenario.toml_file import read_toml
from slotwise_runtime.scenario.validation import validate_scenario

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["ScenarioSource", "list_builtin_files", "load_scenario", "validate_scenario"]

ScenarioSource: TypeAlias = "str | Path | Scenario | Mapping[str, Any] | pd.DataFrame"


def list_builtin_files() -> dict[str, Path]:
    """Return the path of each built-in scenario, by name."""
    return {path.stem: path for path in sorted(BUILTIN_DIRECTORY.iterdir())}


def load_scenario(scenario: ScenarioSource) -> Scenario:
    """Return the validated scenario for a name, a draw, a path, an object, a dict or a DataFrame."""
    if isinstance(scenario, Mapping) or is_data_frame(scenario):
        return convert_python_data(scenario)
    if not isinstance(scenario, str | os.PathLike):
        return validate_scenario(scenario)
    name = str(scenario)
    kind = name.partition(":")[0]
    # A built-in name has priority: `train dense-12 --out dense-12` must not change what dense-12 means.
    if builtin := list_builtin_files().get(name):
        return _read_file(name, builtin)
    if kind == "random-cells":
        raise UserError("'random-cells' is for `train` only: for one random cell, use cell:N or cell:N:SEED")
    if kind == "random-qos-cells":
        raise UserError("'random-qos-cells' is for `train` only: for one such cell, use nr-mixed:N:SEED")
    if kind == "random-tables":
        raise UserError(
            "'random-tables' is for `train` only: for one random table, use dense:N or dense:N:SEED"
        )
    if kind in DRAWS and (kind != name or not os.path.lexists(name)):
        return _parse_draw(name, kind)
    if os.path.lexists(name):
        return _read_file(name, Path(name))
    raise UserError(_format_not_found(name))


def _read_file(name: str, path: Path) -> Scenario:
    if path.suffix.casefold() == ".toml":
        return read_toml(name, path)
    if path.suffix.casefold() == ".msgpack":
        return _read_stored_scenario(path)
    devices, notes = read_device_table(path, defaults.SLOT_MS, {})
    return defaults.apply_default_episode_slots(UplinkScenario(name, defaults.SLOT_MS, 0, devices, notes))


def _read_stored_scenario(path: Path) -> Scenario:
    """Read the `scenario.msgpack` of a training run. The scenario keeps its stored name."""
    try:
        scenario: Scenario = msgspec.msgpack.decode(read_bytes(path, MAX_TRACE_BYTES), type=Scenario)
    except msgspec.DecodeError as error:
        raise UserError(f"{path}: holds no scenario: {error}") from None
    return validate_scenario(scenario)


def _parse_draw(name: str, kind: str) -> Scenario:
    match = re.fullmatch(r"[a-z-]+:([0-9]{1,30})(?::([0-9]{1,30}))?", name)
    if not match:
        raise UserError(f"{name!r}: write {kind}:N or {kind}:N:SEED, with whole numbers, such as {kind}:12")
    device_count, seed = int(match[1]), int(match[2] or 0)
    if not 1 <= device_count <= MAX_DEVICES:
        raise UserError(f"{name!r}: the number of devices must be from 1 to {MAX_DEVICES}")
    if seed > MAX_SEED:
        raise UserError(f"{name!r}: the seed must be from 0 to {MAX_SEED}")
    return draw_scenario(name, kind, device_count, seed)


def _format_not_found(name: str) -> str:
    if match := re.fullmatch(r"([\w-]+):[0-9:]+", name):
        return f"{name!r}: {format_unknown_name('draw', match[1], DRAWS)}"
    if (match := re.fullmatch(r"([a-z-]+)-([0-9]+)", name)) and match[1] in DRAWS:
        return f"unknown scenario {name!r}: did you mean the draw '{match[1]}:{match[2]}'?"
    if "." in name or os.sep in name:
        stem = Path(name).stem
        return f"{name}: no such file" + (
            f"; the built-in one is {stem!r}" if stem in list_builtin_files() else ""
        )
    return f"no such file, and {format_unknown_name('scenario', name, list_builtin_files())}"

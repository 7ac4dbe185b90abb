"""The operator's settings on disk, so that a base station comes back from a crash as it was left."""

import hashlib
import logging
import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from slotwise_runtime.errors import UserError, describe_error
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.mac.control import OperatorSettings
from slotwise_runtime.policies.registry import resolve_again, resolve_fallback
from slotwise_runtime.runtime_directory import get_runtime_directory
from slotwise_runtime.storage import encode_json, read_versioned_json, write_atomically

log = logging.getLogger(__name__)

FORMAT = 1


class _SettingsFile(msgspec.Struct):
    format: int
    command_id: str
    settings: OperatorSettings


def compute_command_id(config: CellConfig[Any]) -> str:
    """Return a hash of the arguments as typed. Editing a scenario or a model does not change it."""
    scenario = config.scenario
    arguments = (
        scenario.link, scenario.name, config.policy.name, config.preference, config.seed, config.clock,
        config.slots, config.learning, config.grace_s is None,
    )  # fmt: skip
    return hashlib.sha256(ascii(arguments).encode()).hexdigest()[:16]


def get_settings_path(cell: str) -> Path:
    return Path(os.environ.get("SLOTWISE_STATE_DIR") or get_runtime_directory()) / f"{cell}.settings.json"


def save_settings(cell: str, command_id: str, settings: OperatorSettings) -> None:
    path = get_settings_path(cell)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, encode_json(_SettingsFile(FORMAT, command_id, settings)), 0o600)


def restore_settings(cell: str, config: CellConfig[Any]) -> tuple[CellConfig[Any], str | None]:
    """Return `config` with the settings that the same command left behind, and a description of them."""
    path = get_settings_path(cell)
    if not path.is_file():
        return config, None
    try:
        stored = read_versioned_json(path, _SettingsFile, FORMAT)
    except UserError as error:
        return config, f"nothing, as {error}"
    if stored.command_id != compute_command_id(config):
        return config, None
    spec, preference, target, scenario, original_fingerprint = msgspec.structs.astuple(stored.settings)
    parts = [f"the policy {spec.name}"]
    # A scenario file that was edited since is newer than the saved table.
    if scenario and original_fingerprint == config.scenario.compute_fingerprint():
        fallback = resolve_fallback(scenario)
        config = replace(config, scenario=scenario, original_fingerprint=original_fingerprint)
        config = replace(config, policy=fallback, fallback=fallback)
        parts.append(f"the table {scenario.name}")
    if spec.name != config.policy.name:
        # The scenario or the model may have changed since, so the policy is tuned or checked again.
        try:
            config = replace(config, policy=resolve_again(spec, config.scenario))
        except (UserError, OSError) as error:
            parts[0] = f"not the policy {spec.name}, which no longer loads ({describe_error(error)})"
    if config.scenario.link == "downlink":
        parts += [f"the preference {preference:g}"] + [f"the fairness target {target}"] * (target is not None)
    return replace(config, preference=preference, fairness_target=target), ", ".join(parts)

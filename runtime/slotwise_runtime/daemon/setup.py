"""Read a scenario and tune a policy in a short-lived process, so that no daemon keeps pandas or scipy."""

from dataclasses import replace as replace_fields
from typing import Any

from msgspec.structs import replace

from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.daemon.agent import OnlineTrainingConfig
from slotwise_runtime.daemon.config import DaemonConfig
from slotwise_runtime.daemon.processes import run_in_child
from slotwise_runtime.daemon.saved_settings import compute_command_id, restore_settings
from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.extras import load_trainer
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.policies import registry, user_code
from slotwise_runtime.scenario.schema import DownlinkScenario, Scenario


def load_cell_config(scenario_name: str, policy_name: str | None, **fields: Any) -> CellConfig[Any]:
    """Return the configuration for these SCENARIO and POLICY arguments, with the other `fields` as given."""

    def load() -> CellConfig[Any]:
        scenario: Any = _load_scenario(scenario_name)
        spec = _resolve_policy(policy_name, scenario, learning=bool(fields.get("learning")))
        fallback, allowed_code = registry.resolve_fallback(scenario), resolve_allowed_code(scenario)
        return CellConfig(scenario, spec, fallback, allowed_code=allowed_code, **fields)

    return run_in_child("the scenario's reader", load)


def resolve_allowed_code(scenario: Scenario) -> tuple[PolicySpec, ...]:
    """Return all code that this process's command line names, checked against `scenario`."""
    references = [code.reference for code in user_code.list_allowed_code()]
    return tuple(registry.resolve_policy(reference, scenario, live=True) for reference in references)


def apply_saved_settings(
    cell_config: CellConfig[Any], config: DaemonConfig
) -> tuple[CellConfig[Any], DaemonConfig]:
    """Return both configurations, with the operator's settings that the same command left behind."""
    command_id = compute_command_id(cell_config)
    cell_config, restored = run_in_child(
        "the settings' reader", lambda: restore_settings(config.cell, cell_config)
    )
    return cell_config, replace_fields(config, command_id=command_id, restored=restored)


def load_device_scenario(
    scenario_name: str, device_name: str, policy_name: str | None, *, learning: bool
) -> tuple[Scenario, PolicySpec | None]:
    """Return the scenario, on the downlink without the other devices, and the policy if one is named."""

    def load() -> tuple[Scenario, PolicySpec | None]:
        scenario = _load_scenario(scenario_name)
        names = [device.name for device in scenario.devices]
        if device_name not in names:
            raise UserError(f"{scenario_name}: {format_unknown_name('device', device_name, names)}")
        spec = _resolve_policy(policy_name, scenario, learning=learning) if policy_name or learning else None
        if isinstance(scenario, DownlinkScenario):
            scenario = replace(scenario, devices=(scenario.devices[names.index(device_name)],))
        return scenario, spec if policy_name else None

    return run_in_child("the scenario's reader", load)


def check_online_run(
    training: OnlineTrainingConfig, *, fresh: bool, overwrite: bool = False
) -> tuple[int, int]:
    """Refuse bad settings or a taken directory now, not in the first phase. Returns the rounds and cycles."""
    return run_in_child(
        "the trainer", lambda: load_trainer().check_online_run(*training, fresh=fresh, overwrite=overwrite)
    )


def clear_online_run(training: OnlineTrainingConfig, *, overwrite: bool) -> None:
    run_in_child(
        "the trainer", lambda: load_trainer().clear_online_run(training.run_directory, overwrite=overwrite)
    )


def _load_scenario(name: str) -> Scenario:
    from slotwise_runtime.scenario.load import load_scenario

    return load_scenario(name)


def _resolve_policy(name: str | None, scenario: Scenario, *, learning: bool) -> PolicySpec:
    if learning:
        return registry.resolve_initial_policy(name, scenario)
    return registry.resolve_policy(name, scenario, live=True)

"""`api.attach_models`: put a user's arrival and error models into a scenario's rows."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.flows import resolve_flow
from slotwise_runtime.scenario.load import ScenarioSource, load_scenario
from slotwise_runtime.scenario.schema import DownlinkScenario, Scenario
from slotwise_runtime.scenario.user_models import ModelFunction, ModelStream, UserModel, add_models
from slotwise_runtime.traffic.arrivals import MAX_EVENTS_PER_SLOT

ModelAssignment = ModelFunction | Mapping[str | tuple[str, ...], ModelFunction] | None
"""One function for every device, or one for each name. The devices of a tuple share their draws."""

_MAX_DOWNLINK_PACKETS_PER_SLOT = 1_000_000
_MEAN_SLOTS = 20_000
_MAX_MEAN_EPISODES = 200


def attach_models(
    scenario: ScenarioSource,
    *,
    arrivals: ModelAssignment = None,
    errors: ModelAssignment = None,
    block_errors: Callable[[Floats, Ints, Ints], Any] | None = None,
) -> Scenario:
    """Return `scenario` with your own models, for `evaluate` and the environments.

    A model takes a numpy generator, and yields a value for each slot of one episode: the packets that arrive,
    or the probability that a transmission fails. `block_errors(sinr_db, mcs, block_bits)` replaces the block
    error rates of an NR cell.
    """
    loaded: Any = load_scenario(scenario)
    is_downlink = isinstance(loaded, DownlinkScenario)
    if block_errors is not None and not (
        is_downlink and loaded.radio.model == "nr" and callable(block_errors)
    ):
        raise UserError('block_errors takes a function, and a downlink with [radio] model = "nr"')
    limit = _MAX_DOWNLINK_PACKETS_PER_SLOT if is_downlink else MAX_EVENTS_PER_SLOT
    arrival_models = _assign_models(arrivals, loaded, "arrival", limit)
    error_models = _assign_models(errors, loaded, "error", 1)
    shared_keys = (
        {"block_error_model": partial(_call_block_error_model, block_errors)} if block_errors else {}
    )
    devices = []
    for device in loaded.devices:
        keys: dict[str, Any] = {**shared_keys}
        if model := arrival_models.get(device.name):
            keys |= {"arrival_model": model} | _describe_arrivals(loaded, device, model)
        if model := error_models.get(device.name):
            keys["error_model"] = model
            if not is_downlink:
                keys["error_rate"] = _estimate_mean(model, loaded.episode_slots)
        devices.append(add_models(device, **keys))
    return load_scenario(replace(loaded, devices=tuple(devices)))


def _describe_arrivals(scenario: Scenario, device: Any, model: UserModel) -> dict[str, Any]:
    """Return the keys that make `device` a Poisson source with the mean rate of `model`."""
    packets_per_slot = _estimate_mean(model, scenario.episode_slots)
    if isinstance(scenario, DownlinkScenario):
        return {
            "traffic": "poisson", "packets_per_s": packets_per_slot * 1e3 / scenario.slot_ms,
            "packet_bits": resolve_flow(scenario, device).packet_bits,
            "video_mbps": None, "frames_per_s": None,
        }  # fmt: skip
    if packets_per_slot > 1:
        raise UserError(
            f"the arrival model of {device.name} averages {packets_per_slot:.3g} packets a slot, and the "
            "uplink carries 1"
        )
    return {
        "events_per_slot": packets_per_slot, "period_slots": 1, "probability": 1.0, "offset_slots": 0,
        "jitter_slots": 0,
    }  # fmt: skip


def _call_block_error_model(
    function: Callable[..., Any], sinr_db: Floats, mcs: Ints, block_bits: Ints
) -> Floats:
    rates = np.asarray(function(sinr_db, mcs, block_bits))
    if (
        rates.shape not in ((), sinr_db.shape)
        or rates.dtype.kind not in "biuf"
        or not ((rates >= 0) & (rates <= 1)).all()
    ):
        raise UserError(
            f"block_errors must return probabilities from 0 to 1 of shape {sinr_db.shape}, not "
            f"{np.array2string(rates, threshold=6)} of shape {rates.shape}"
        )
    return rates


def _assign_models(
    assignment: ModelAssignment, scenario: Scenario, kind: Literal["arrival", "error"], limit: int
) -> dict[str, UserModel]:
    """Return the model of each device that `assignment` names."""
    names = [device.name for device in scenario.devices]
    if not isinstance(assignment, Mapping):
        assignment = {} if assignment is None else dict.fromkeys(names, assignment)
    models = {}
    for key, function in assignment.items():
        group = key if isinstance(key, tuple) else (key,)
        for name in group:
            if name not in names:
                raise UserError(format_unknown_name("device", str(name), names))
            if name in models:
                raise UserError(f"the device {name!r} has two {kind} models")
            if not callable(function):
                raise UserError(f"the {kind} model of {name} must be a function of a random generator")
            models[name] = UserModel(function, kind, " and ".join(group), limit)
    return models


def _estimate_mean(model: UserModel, episode_slots: int) -> float:
    """Return the mean value in a slot, on other draws than any evaluation's. It is above 0."""
    episode_count = min(math.ceil(_MEAN_SLOTS / episode_slots), _MAX_MEAN_EPISODES)
    rows = ModelStream(model, Seed(0, "tuning"), episode_count).read_rows(0, episode_slots)
    return max(float(rows.mean()), 0.5 / rows.size)

"""Validation of a scenario object, by the rules that apply to a file."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.addresses import check_addresses
from slotwise_runtime.scenario.defaults import ScenarioT, apply_default_episode_slots
from slotwise_runtime.scenario.devices import DeviceNames, ErrorList, check_device_count, check_jitter
from slotwise_runtime.scenario.downlink_rules import check_radio, check_traffic
from slotwise_runtime.scenario.keys import convert_struct
from slotwise_runtime.scenario.notation import quote_value
from slotwise_runtime.scenario.ranges import MAX_BITS_PER_S_PER_HZ, SAMPLE_RANGES
from slotwise_runtime.scenario.schema import (
    DownlinkDeviceConfig,
    DownlinkScenario,
    Radio,
    Scenario,
    Trace,
    UplinkDeviceConfig,
    UplinkScenario,
)
from slotwise_runtime.scenario.user_models import DeviceConfig, add_models, split_models

DeviceT = TypeVar("DeviceT", bound=DeviceConfig)


def validate_scenario(scenario: ScenarioT) -> ScenarioT:
    """Return `scenario` with normalized names and types. Raise `UserError` if no file could express it."""
    if not isinstance(scenario, DownlinkScenario | UplinkScenario):
        raise UserError(f"{quote_value(scenario)} is not a DownlinkScenario or an UplinkScenario")
    source = f"scenario {scenario.name!r}"
    scenario = convert_struct(scenario, type(scenario), source)
    if not isinstance(scenario.devices, tuple | list):
        raise UserError(f"{source}: devices = {quote_value(scenario.devices)} is not a tuple of devices")
    if isinstance(scenario, DownlinkScenario):
        check_radio(scenario.radio, scenario.slot_ms, source)
    devices = convert_devices(scenario.devices, source, partial(_convert_device, scenario))
    scenario = replace(scenario, devices=devices)
    is_default = scenario.episode_slots == scenario.default_episode_slots
    return apply_default_episode_slots(scenario) if is_default else scenario


def convert_devices(
    entries: Sequence[Any], source: str, convert: Callable[[Any, str], DeviceT]
) -> tuple[DeviceT, ...]:
    """Return `convert(entry, location)` for each entry, with its name validated and normalized.

    One `UserError` lists every wrong entry.
    """
    check_device_count(len(entries), source)
    names, errors, devices = DeviceNames(), ErrorList(), []
    for number, entry in enumerate(entries, start=1):
        location = f"{source}, device {number}"
        label = f" ({quote_value(entry['name'])})" if isinstance(entry, dict) and "name" in entry else ""
        with errors.collect():
            device = convert(entry, location + label)
            devices.append(replace(device, name=names.register(device.name, location, f"device {number}")))
    errors.raise_if_any()
    return tuple(devices)


def _convert_device(scenario: Scenario, entry: object, location: str) -> DeviceConfig:
    row, models = split_models(entry)
    device: DeviceConfig = add_models(_convert_row(scenario, row, location), **models)
    return device


def _convert_row(scenario: Scenario, entry: object, location: str) -> DeviceConfig:
    if isinstance(scenario, UplinkScenario):
        uplink_device = convert_struct(entry, UplinkDeviceConfig, location)
        timing = (uplink_device.period_slots, uplink_device.probability, uplink_device.jitter_slots)
        if uplink_device.events_per_slot and timing != (1, 1, 0):
            raise UserError(
                f"{location}: events_per_slot = {uplink_device.events_per_slot:g} requires period_slots = 1, "
                "probability = 1 and jitter_slots = 0"
            )
        context = f"{location}: jitter_slots = {uplink_device.jitter_slots}"
        check_jitter(uplink_device, context, scenario.slot_ms)
        check_addresses(uplink_device, location)
        return uplink_device
    device = convert_struct(entry, DownlinkDeviceConfig, location)
    check_channel_source(device, location)
    check_addresses(device, location)
    check_traffic(device, scenario.slot_ms, location)
    if device.trace:
        check_samples(device.trace, scenario.radio, location)
    return device


def check_channel_source(device: DownlinkDeviceConfig, location: str) -> None:
    """Raise `UserError` unless exactly one key gives the channel of `device`."""
    sources = [key for key in ("distance_m", "snr_db", "trace") if getattr(device, key) is not None]
    if len(sources) != 1:
        raise UserError(
            f"{location}: needs exactly one of distance_m, snr_db and trace, "
            f"and has {' and '.join(sources) or 'none'}"
        )
    if device.shadowing_db and device.distance_m is None:
        raise UserError(
            f"{location}: shadowing_db = {device.shadowing_db:g} goes with distance_m, not with {sources[0]}"
        )


def check_samples(trace: Trace, radio: Radio, location: str) -> None:
    """Raise `UserError` unless the samples of `trace` are in range and physically possible on `radio`."""
    if not trace.samples or len(trace.samples) % 4:
        raise UserError(f"{location}: trace.samples has {len(trace.samples)} bytes: expected float32 values")
    samples = np.frombuffer(trace.samples, "<f4")
    # The minimum and the maximum are NaN if any sample is.
    lowest, highest = float(samples.min()), float(samples.max())
    for value in (lowest, highest):
        SAMPLE_RANGES[trace.unit].check(value, f"{location}: the {trace.unit} sample {value:g}")
    if trace.unit == "mbps" and highest / radio.bandwidth_mhz > MAX_BITS_PER_S_PER_HZ:
        raise UserError(
            f"{location}: {trace.file} reaches {highest:,.6g} Mbit/s, which in {radio.bandwidth_mhz:g} MHz "
            f"is an impossible {highest / radio.bandwidth_mhz:,.0f} bit/s/Hz (the limit is "
            f"{MAX_BITS_PER_S_PER_HZ}): correct `unit` (mbps, kbps or bps) or [radio] bandwidth_mhz"
        )

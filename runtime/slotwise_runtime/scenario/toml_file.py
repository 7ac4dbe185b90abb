"""Read a TOML scenario of either link."""

import os
import tomllib
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario import defaults
from slotwise_runtime.scenario.addresses import ADDRESS_KEYS, check_addresses
from slotwise_runtime.scenario.device_columns import DEVICE_KEYS, RATE_FIELDS
from slotwise_runtime.scenario.device_header import parse_column_mapping
from slotwise_runtime.scenario.device_table import read_device_table
from slotwise_runtime.scenario.devices import ParsedValue, attach_addresses, build_uplink_device
from slotwise_runtime.scenario.downlink_rules import apply_nr_defaults, check_radio, check_traffic
from slotwise_runtime.scenario.files import decode_text, read_bytes
from slotwise_runtime.scenario.keys import check_known_keys, convert_struct, convert_value, format_key
from slotwise_runtime.scenario.ranges import MAX_TOML_BYTES
from slotwise_runtime.scenario.schema import (
    DownlinkDeviceConfig,
    DownlinkScenario,
    Link,
    Radio,
    Scenario,
    Trace,
    UplinkDeviceConfig,
    UplinkScenario,
)
from slotwise_runtime.scenario.table import Table
from slotwise_runtime.scenario.traces import TraceKeys, read_traces
from slotwise_runtime.scenario.validation import check_channel_source, check_samples, convert_devices

FORMAT = 1


class CommonKeys(msgspec.Struct, frozen=True):
    """The top-level keys of both links."""

    format: int = FORMAT
    link: Link | None = None
    slot_ms: float = defaults.SLOT_MS
    episode_slots: int | None = None
    device: tuple[dict[str, Any], ...] = ()


class TrafficKeys(msgspec.Struct, frozen=True):
    """The keys of [traffic]."""

    packet_bits: int = defaults.PACKET_BITS
    buffer_packets: int = defaults.BUFFER_PACKETS
    packets_per_s: float = defaults.PACKETS_PER_S
    initial_buffer: Literal["empty", "full"] = "empty"


class DownlinkKeys(CommonKeys, frozen=True):
    """The top-level keys of a downlink scenario."""

    radio: Radio = msgspec.field(default_factory=Radio)
    traffic: TrafficKeys = msgspec.field(default_factory=TrafficKeys)


class DownlinkDeviceKeys(DownlinkDeviceConfig, frozen=True):
    """The keys of a downlink [[device]] entry, whose trace is not yet read."""

    trace: TraceKeys | None = None  # type: ignore[assignment]


class UplinkKeys(CommonKeys, frozen=True):
    """The top-level keys of an uplink scenario."""

    devices: str | None = None
    columns: dict[str, str] = {}
    feedback_loss: float = 0.0


_TOP_KEYS = {"downlink": DownlinkKeys.__struct_fields__, "uplink": UplinkKeys.__struct_fields__}
_DEVICE_KEYS = {"downlink": DownlinkDeviceConfig.__struct_fields__, "uplink": tuple(DEVICE_KEYS)}


def read_toml(name: str, path: Path) -> Scenario:
    """Return the scenario in `path`, under the name `name`."""
    try:
        keys = tomllib.loads(decode_text(read_bytes(path, MAX_TOML_BYTES), "utf-8-sig", path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: is not valid TOML: {error}") from None
    return convert_scenario_keys(name, keys, path)


def convert_scenario_keys(
    name: str, keys: dict[str, Any], path: Path, table: Table | None = None
) -> Scenario:
    """Return the scenario that a TOML file at `path` with `keys` describes.

    `table` stands for the file that the key `devices` names.
    """
    location = str(path)
    # The version comes first, because a later format's new keys are not the user's mistake.
    if (version := convert_value("format", keys.get("format", FORMAT), int, location)) != FORMAT:
        remedy = "upgrade slotwise" if version > FORMAT else f"write format = {FORMAT}"
        raise UserError(
            f"{path}: format = {version} is not format {FORMAT}, which this slotwise reads: {remedy}"
        )
    if isinstance(keys.get("devices"), list | dict):
        raise UserError(f"{path}: each device starts with [[device]]; `devices` names a table's file")
    entries = keys.get("device", [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UserError(f"{path}: each device starts with [[device]], in double brackets")
    check_known_keys(keys, _TOP_KEYS["downlink"] + _TOP_KEYS["uplink"], location)

    link = convert_value("link", keys["link"], Link, location) if "link" in keys else _infer_link(keys, path)
    if foreign := [key for key in keys if key not in _TOP_KEYS[link]]:
        raise UserError(f"{path}: the key {foreign[0]!r} is not for the {link}")
    if link == "downlink":
        keys = apply_nr_defaults(keys, location)
    scenario = (
        _read_downlink(name, convert_struct(keys, DownlinkKeys, location), path)
        if link == "downlink"
        else _read_uplink(name, convert_struct(keys, UplinkKeys, location), path, table)
    )
    return scenario if scenario.episode_slots else defaults.apply_default_episode_slots(scenario)


def _infer_link(keys: dict[str, Any], path: Path) -> str:
    present = set(keys)
    for number, entry in enumerate(keys.get("device", []), start=1):
        check_known_keys(entry, _DEVICE_KEYS["downlink"] + _DEVICE_KEYS["uplink"], f"{path}, device {number}")
        present.update(entry)
    present -= {*CommonKeys.__struct_fields__, *set(_DEVICE_KEYS["downlink"]) & set(_DEVICE_KEYS["uplink"])}
    evidence = {
        link: min(own) for link in _TOP_KEYS if (own := present & {*_TOP_KEYS[link], *_DEVICE_KEYS[link]})
    }
    if len(evidence) == 1:
        return next(iter(evidence))
    cause = " and ".join(f"{key!r} is for the {link}" for link, key in evidence.items())
    raise UserError(f'{path}: {cause or "no key shows the link"}: add link = "downlink" or link = "uplink"')


def _read_downlink(name: str, keys: DownlinkKeys, path: Path) -> DownlinkScenario:
    check_radio(keys.radio, keys.slot_ms, str(path))
    devices = convert_devices(keys.device, str(path), partial(_convert_downlink_entry, keys))
    # Traces are read last, so that an error in a key does not wait for a long file. Each file is read once.
    files: dict[str, tuple[Path, dict[str, TraceKeys]]] = {}
    for device in devices:
        if device.trace:
            trace_path = _resolve_path("file", device.trace.file, path)
            _, requests = files.setdefault(os.path.realpath(trace_path), (trace_path, {}))
            requests[device.name] = device.trace
    traces: dict[str, Trace] = {}
    notes: list[str] = []
    for trace_path, requests in files.values():
        file_traces, file_notes = read_traces(trace_path, requests)
        traces |= file_traces
        notes += file_notes
    for device_name, trace in traces.items():
        check_samples(trace, keys.radio, f"{path}, device {device_name!r}")
        if trace.missing_ratio:
            notes.append(
                f"{device_name}: {trace.missing_ratio * 100:.3g}% of the values in {trace.file} are missing; "
                "each gap holds the last value"
            )
    return DownlinkScenario(
        name,
        keys.slot_ms,
        keys.episode_slots or 0,
        keys.radio,
        keys.traffic.packet_bits,
        keys.traffic.buffer_packets,
        tuple(_attach_trace(device, traces.get(device.name)) for device in devices),
        initial_buffer=keys.traffic.initial_buffer,
        notes=tuple(notes),
    )


def _attach_trace(device: DownlinkDeviceKeys, trace: Trace | None) -> DownlinkDeviceConfig:
    fields: dict[str, Any] = msgspec.structs.asdict(device) | {"trace": trace}
    return DownlinkDeviceConfig(**fields)


def _convert_downlink_entry(keys: DownlinkKeys, entry: dict[str, Any], location: str) -> DownlinkDeviceKeys:
    device = convert_struct({"packets_per_s": 0.0} | entry, DownlinkDeviceKeys, location)
    if "packets_per_s" not in entry and device.traffic in ("poisson", "periodic"):
        device = msgspec.structs.replace(device, packets_per_s=keys.traffic.packets_per_s)
    check_channel_source(device, location)
    check_addresses(device, location)
    check_traffic(device, keys.slot_ms, location)
    if device.trace and device.trace.column == "":
        raise UserError(f"{location}, [trace]: column is empty: give a heading, or a number from 1")
    return device


def _read_uplink(name: str, keys: UplinkKeys, path: Path, table: Table | None) -> UplinkScenario:
    notes: tuple[str, ...] = ()
    if keys.devices is None:
        if keys.columns:
            raise UserError(f'{path}: `columns` maps the headings of a table: add devices = "FILE"')
        devices = convert_devices(keys.device, str(path), partial(_convert_uplink_entry, keys.slot_ms))
    elif keys.device:
        raise UserError(f"{path}: `devices` and [[device]] both give the devices: keep one")
    else:
        mapping = parse_column_mapping(keys.columns, f"{path}, [columns]")
        source = table or _resolve_path("devices", keys.devices, path)
        devices, notes = read_device_table(source, keys.slot_ms, mapping)
    return UplinkScenario(name, keys.slot_ms, keys.episode_slots or 0, devices, notes, keys.feedback_loss)


def _convert_uplink_entry(slot_ms: float, entry: dict[str, Any], location: str) -> UplinkDeviceConfig:
    check_known_keys(entry, DEVICE_KEYS, location)
    values: dict[str, ParsedValue] = {}
    for key, value in entry.items():
        field, unit = DEVICE_KEYS[key]
        context = format_key(key, value, location)
        if field in values:
            raise UserError(f"{context} gives the {field} a second time: keep one key")
        if field not in ("name", *ADDRESS_KEYS):
            values[field] = ParsedValue(convert_value(key, value, float, location), unit, context)
    if "name" not in entry or values.keys().isdisjoint(RATE_FIELDS):
        raise UserError(f"{location}: the key {'period_ms' if 'name' in entry else 'name'!r} is missing")
    device = build_uplink_device(convert_value("name", entry["name"], str, location), values, slot_ms)
    addresses = {key: convert_value(key, entry[key], str, location) for key in ADDRESS_KEYS if key in entry}
    return attach_addresses(device, addresses, location)


def _resolve_path(key: str, file_name: str, scenario_path: Path) -> Path:
    """Return the path that `key` gives, relative to the scenario file."""
    if not file_name.strip() or "\0" in file_name:
        raise UserError(f"{format_key(key, file_name, str(scenario_path))} is not a file name")
    return scenario_path.parent / file_name.strip()

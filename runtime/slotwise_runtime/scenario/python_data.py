"""A scenario from a dict with the keys of a TOML file, or from a DataFrame of devices."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slotwise_protocol.limits import MAX_DEVICES
from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.keys import convert_value
from slotwise_runtime.scenario.schema import Scenario
from slotwise_runtime.scenario.table import Table
from slotwise_runtime.scenario.toml_file import convert_scenario_keys

DEFAULT_NAME = "scenario"

_DOWNLINK_COLUMNS = frozenset(("distance_m", "snr_db", "trace"))
_UPLINK_COLUMN_PREFIXES = ("period", "events")


def is_data_frame(value: object) -> bool:
    """Return whether `value` is a pandas DataFrame, without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def convert_python_data(data: Any) -> Scenario:
    """Return the scenario of a dict or a DataFrame. File names in it are relative to the working directory.

    In a dict, `name` names the scenario, and `devices` may be a DataFrame or a list of entries.
    """
    keys = _convert_containers({"devices": data} if is_data_frame(data) else data)
    name = convert_value("name", keys.pop("name", DEFAULT_NAME), str, DEFAULT_NAME)
    given = [key for key in ("device", "devices") if key in keys]
    if len(given) > 1:
        raise UserError(f"{name}: the keys 'device' and 'devices' both give the devices: keep one")
    devices, table = keys.pop(given[0]) if given else [], None
    if is_data_frame(devices):
        frame = _prepare_frame(devices)
        if _is_downlink_frame(frame, keys.get("link")):
            devices = [row.dropna().to_dict() for _, row in frame.astype(object).iterrows()]
        else:
            rows = frame.astype(str).mask(frame.isna(), "").to_numpy().tolist()
            devices = "the DataFrame"
            table = Table(devices, [[*map(str, frame.columns)], *rows])
    keys["devices" if isinstance(devices, str) else "device"] = devices
    return convert_scenario_keys(name, keys, Path(DEFAULT_NAME), table)


def _convert_containers(value: Any) -> Any:
    """Return `value` with the container types that a TOML parser gives. A key set to `None` is absent."""
    if isinstance(value, Mapping):
        return {str(key): _convert_containers(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [*map(_convert_containers, value)]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _prepare_frame(frame: Any) -> Any:
    """Return `frame` with its index as a column, if the index has a name or holds the devices' names."""
    if len(frame) > MAX_DEVICES:
        raise UserError(f"the DataFrame has {len(frame):,} rows: the limit is {MAX_DEVICES:,} devices")
    if frame.index.name is None and frame.index.inferred_type == "string" and "name" not in frame:
        frame = frame.rename_axis("name")
    return frame.reset_index(drop=not any(frame.index.names) or frame.index.name in frame)


def _is_downlink_frame(frame: Any, link: object) -> bool:
    if link is not None:
        return link == "downlink"
    has_uplink_column = any(str(column).casefold().startswith(_UPLINK_COLUMN_PREFIXES) for column in frame)
    return not has_uplink_column and not _DOWNLINK_COLUMNS.isdisjoint(frame)

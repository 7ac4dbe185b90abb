"""The built-in scenarios, as starting points for a user's own."""

from pathlib import Path
from typing import Any

from slotwise_runtime.capacity import downlink, uplink
from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.scenario.load import list_builtin_files, load_scenario
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.storage import FileKind, Replace, write_file

# A copy exists to be edited, so every existing file counts as the user's.
_SCENARIO_FILE = FileKind("a scenario", recognize=lambda _path: False, foreign=Replace.WITH_OVERWRITE)


def list_scenarios() -> list[dict[str, Any]]:
    """Return a row for each built-in scenario. `load` is the fraction of slots that its traffic needs."""
    rows = []
    for name in list_builtin_files():
        scenario = load_scenario(name)
        load = (
            downlink.estimate_load(scenario)
            if isinstance(scenario, DownlinkScenario)
            else uplink.compute_load(scenario.devices)
        )
        rows.append({"name": name, "link": scenario.link, "devices": len(scenario.devices), "load": load})
    return sorted(rows, key=lambda row: (row["link"], row["name"].split("-")[0], row["devices"]))


def get_builtin_file(name: str) -> Path:
    """Return the file of the built-in scenario `name`."""
    files = list_builtin_files()
    if name not in files:
        raise UserError(format_unknown_name("built-in scenario", name, files))
    return files[name]


def copy_builtin_file(name: str, out: Path, *, overwrite: bool) -> Path:
    """Copy a built-in scenario to the file or into the directory `out`, and return the file."""
    builtin = get_builtin_file(name)
    file = out / builtin.name if out.is_dir() else out
    # The suffix selects the parser, so a copy with another suffix would not load.
    if file.suffix.casefold() != builtin.suffix:
        raise UserError(f"{file}: {name} is a {builtin.suffix} file, so end the name in {builtin.suffix}")
    write_file(file, _SCENARIO_FILE, builtin.read_bytes(), overwrite=overwrite)
    return file

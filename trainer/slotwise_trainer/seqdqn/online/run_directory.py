"""The run directory of online training.

Each device writes its own file under `devices/`, so that devices can share one directory, and directories
from several hosts can be merged by copying.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import msgspec

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.schema import DeviceTable, UplinkScenario
from slotwise_runtime.storage import OutputDirectory, find_own_files, lock_directory
from slotwise_trainer.common.run_directory import (
    BEST,
    DEVICES,
    FORMAT,
    RECORD,
    RUN_DIRECTORY,
    RunDirectory,
    RunRecord,
    encode_run_files,
    get_library_versions,
)
from slotwise_trainer.common.state_file import State, load_state, save_state
from slotwise_trainer.seqdqn.network import QNetwork, deserialize_networks, serialize_networks
from slotwise_trainer.seqdqn.settings import Settings

ONLINE_RUN_DIRECTORY = replace(RUN_DIRECTORY, remedy="give another --out")


class OnlineRunDirectory:
    """The access of the device at `device_index` to the run directory `out`, which it creates or joins.

    Each instance holds a shared lock on `out` for its lifetime, which excludes `--overwrite`. An exclusive
    lock on `devices/` serializes the writes to the files that all devices update.
    """

    def __init__(
        self,
        out: Path,
        scenario: UplinkScenario,
        device_index: int,
        settings: Settings,
        seed: int,
        overrides: Sequence[str],
    ) -> None:
        self._run = RunDirectory(out)
        self._table = scenario.devices
        self._weights_file = self._run.list_device_files(self._table)[device_index]
        with ExitStack() as stack:
            stack.enter_context(lock_directory(out, shared=True))
            check_joinable(out)
            with lock_directory(out / DEVICES, wait=True):
                if not (out / RECORD).is_file():
                    files = encode_run_files(_create_record(scenario, settings, seed, overrides), scenario)
                    OutputDirectory(out, ONLINE_RUN_DIRECTORY, frozenset()).replace_files(files)
                elif getattr(self._run.read_scenario(), "devices", None) != self._table:
                    raise UserError(
                        f"{out} holds weights for another table: give --out a new or empty directory"
                    )
            self._shared_lock = stack.pop_all()

    def load(self) -> QNetwork | None:
        """Return the device's stored network, or `None` if it has not saved one."""
        return _load_network(self._weights_file) if self._weights_file.is_file() else None

    def save(self, network: QNetwork, updates: int) -> None:
        """Store `network`, and add its `updates` new gradient updates to the run's step count."""
        with lock_directory(self._run.path / DEVICES, wait=True):
            save_state(self._weights_file, serialize_networks([network]))
            save_state(self._run.path / BEST, gather(self._run.path, self._table))
            record = self._run.read_record()
            record.steps_taken += updates
            self._run.save_record(record)


def check_joinable(out: Path) -> None:
    """Raise `UserError` unless `out` is missing, is empty or holds an online run."""
    try:
        find_own_files(out, ONLINE_RUN_DIRECTORY, overwrite=False)
    except UserError:
        # Another device may be creating the run. It publishes the record first, so the record is read last.
        if not (out / RECORD).is_file():
            raise
        if not RunDirectory(out).read_record().online:
            raise UserError(
                f"{out} already holds an offline run: give --out a new or empty directory"
            ) from None


def gather(run: Path, table: DeviceTable) -> State:
    """Merge the devices' files in `run` into one model, or return the names of the `missing` devices."""
    files = RunDirectory(run).list_device_files(table)
    if missing := [device.name for device, file in zip(table, files, strict=True) if not file.is_file()]:
        return {"missing": missing}
    return serialize_networks([_load_network(file) for file in files])


def _load_network(file: Path) -> QNetwork:
    try:
        (network,) = deserialize_networks(load_state(file) or {})
    except (LookupError, ValueError, RuntimeError) as error:
        raise UserError(f"{file} does not hold the SeqDQN network of one device: {error!r}") from error
    return network


def _create_record(
    scenario: UplinkScenario, settings: Settings, seed: int, overrides: Sequence[str]
) -> RunRecord:
    return RunRecord(
        format=FORMAT,
        scenario=scenario.name,
        algorithm="seqdqn",
        recipe="tuned",
        seed=seed,
        minutes=None,
        steps=None,
        overrides=[*overrides],
        settings=msgspec.to_builtins(settings),
        versions=get_library_versions(),
        online=True,
    )

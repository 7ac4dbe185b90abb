"""A training run on disk: its record, scenario, best model and checkpoint."""

import hashlib
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.schema import DeviceTable, Scenario, UplinkScenario
from slotwise_runtime.storage import DirectoryKind, encode_json, read_versioned_json, write_atomically
from slotwise_trainer.common.scenario_diff import describe_difference
from slotwise_trainer.common.state_file import State as State
from slotwise_trainer.common.state_file import load_state, save_state

RECORD = "run.json"
SCENARIO = "scenario.msgpack"
BEST = "best.pt"
CHECKPOINT = "checkpoint.pt"
TENSORBOARD = "tensorboard"
DEVICES = "devices"
FORMAT = 1

_IDENTITY_KEY = "run_identity"


class RunRecord(msgspec.Struct, kw_only=True):
    """The content of `run.json`: a run's options, library versions and progress."""

    format: int
    scenario: str
    algorithm: str
    recipe: str
    seed: int
    minutes: float | None
    steps: int | None
    overrides: list[str]
    settings: dict[str, Any]
    versions: dict[str, str]
    finished: bool = False
    seconds: float = 0.0
    steps_taken: int = 0
    best: dict[str, Any] = {}
    divergence: str | None = None
    """Why the run ended before its budget did, if it diverged."""
    online: bool = False
    """Whether devices trained in a live cell. Such a run has no budget, and its weights are in `devices/`."""


@dataclass(frozen=True)
class RunDirectory:
    """Reads and writes the files of the run in `path`. A writer must hold the directory's lock."""

    path: Path

    def read_record(self) -> RunRecord:
        """Return the record, or raise `UserError` if `path` is not a run."""
        if not (self.path / RECORD).is_file():
            cause = f"it has no {RECORD}" if self.path.exists() else "it does not exist"
            raise UserError(f"{self.path} is not a training run: {cause}")
        record = read_versioned_json(self.path / RECORD, RunRecord, FORMAT)
        # Release 0.1.0 marked an online run with this key.
        record.online |= bool(record.best.get("over_the_air"))
        return record

    def save_record(self, record: RunRecord) -> None:
        """Replace `run.json` with `record`."""
        write_atomically(self.path / RECORD, encode_json(record))

    def read_scenario(self) -> Scenario | None:
        """Return the stored scenario, traces included. `None` stands for a distribution of scenarios."""
        scenario: Scenario | None = self._decode_scenario(Scenario | None)
        return scenario

    def describe_scenario_change(self, current: Scenario) -> str | None:
        """Describe how `current` differs from the stored scenario, or return `None` if it does not."""
        stored = self.read_scenario()
        if stored is None:
            return None
        ignored_keys = []
        # Release 0.1.0 stored no `notes`, and gave an unchanged file another default for one key.
        if "notes" not in self._decode_scenario(dict):
            ignored_keys = ["episode_slots" if stored.link == "uplink" else "initial_buffer"]
        return describe_difference(stored, current, ignored_keys)

    def load(self, file: str) -> State | None:
        """Return the state in `file`, or `None` if it is missing. Raise `UserError` for another run's."""
        state = load_state(self.path / file)
        if state and (stored_identity := state.pop(_IDENTITY_KEY, None)):
            for key, expected in self._compute_identity().items():
                if (actual := stored_identity.get(key)) != expected:
                    raise UserError(
                        f"{self.path / file} belongs to another run: its {key} is {actual}, not {expected}"
                    )
        return state

    def save(self, file: str, state: State) -> None:
        """Replace `file` with `state` and the identity of this run."""
        save_state(self.path / file, state | {_IDENTITY_KEY: self._compute_identity()})

    def list_files(self) -> list[Path]:
        """Return every path that slotwise may have written for this run."""
        files = [self.path / name for name in (RECORD, SCENARIO, BEST, CHECKPOINT)]
        if self.read_record().online and isinstance(scenario := self.read_scenario(), UplinkScenario):
            files += self.list_device_files(scenario.devices)
        return [*files, *self.path.glob(f"{TENSORBOARD}/events.out.tfevents.*")]

    def list_device_files(self, table: DeviceTable) -> list[Path]:
        """Return the weights file of each device in `table`, for an online run."""
        return [self.path / DEVICES / f"{format_file_stem(table, index)}.pt" for index in range(len(table))]

    def _compute_identity(self) -> dict[str, object]:
        record = self.read_record()
        scenario_hash = hashlib.sha256((self.path / SCENARIO).read_bytes()).hexdigest()[:16]
        options = {"algorithm": record.algorithm, "recipe": record.recipe, "seed": record.seed}
        return {**options, "scenario hash": scenario_hash}

    def _decode_scenario(self, schema: Any) -> Any:
        try:
            return msgspec.msgpack.decode((self.path / SCENARIO).read_bytes(), type=schema)
        except OSError as error:
            raise UserError(f"cannot read {self.path / SCENARIO}: {error.strerror}") from None
        except msgspec.DecodeError as error:
            raise UserError(f"{self.path / SCENARIO} is damaged: {error}") from None


RUN_DIRECTORY = DirectoryKind(
    "a training run",
    RECORD,
    lambda path: RunDirectory(path).list_files(),
    remedy="give another --out, add --resume to continue it",
)


def encode_run_files(record: RunRecord, scenario: Scenario | None) -> dict[str, bytes]:
    """Return the files of a new run by name."""
    # Defaults are stored too, so that a resume can tell a default value from a key that did not exist yet.
    fields = None if scenario is None else {"link": scenario.link, **msgspec.structs.asdict(scenario)}
    return {RECORD: encode_json(record), SCENARIO: msgspec.msgpack.encode(fields)}


def format_file_stem(table: DeviceTable, index: int) -> str:
    """Return a portable file stem for a device. `index` separates names that differ only in punctuation."""
    return f"{index + 1:02}-{re.sub(r'[^A-Za-z0-9_-]', '_', table[index].name)}"


def get_library_versions() -> dict[str, str]:
    """Return the installed version of each package that affects training results."""
    return {package: version(package) for package in ("slotwise", "torch", "numpy")}

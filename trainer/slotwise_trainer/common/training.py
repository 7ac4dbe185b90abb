"""The interface between the trainer and an algorithm."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from torch.utils.tensorboard import SummaryWriter

from slotwise_runtime.errors import UserError
from slotwise_runtime.extras import ShowProgress
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.scenario.schema import Link
from slotwise_trainer.common.budget import Budget
from slotwise_trainer.common.hardware import Hardware
from slotwise_trainer.common.run_directory import (
    BEST,
    CHECKPOINT,
    TENSORBOARD,
    RunDirectory,
    RunRecord,
    State,
)

CHECKPOINT_SECONDS = 15.0


class Interrupted(Exception):
    """The user asked training to stop, and a checkpoint has been saved."""


class Diverged(Exception):
    """Training cannot recover. The run ends early, and keeps its best model."""


class Training:
    """A run in progress: its budget, logged scalars, best model and checkpoints."""

    def __init__(
        self, directory: RunDirectory, record: RunRecord, show: ShowProgress, hardware: Hardware
    ) -> None:
        self.seed = record.seed
        self.hardware = hardware
        self.budget = Budget(record.minutes, record.steps)
        self.stop_requested = False
        self.resumed: State | None = None
        """The state of the checkpoint from which this run resumes, if any."""
        self.validation_curves: dict[str, dict[int, float]] = {}
        """The `validation/` scalars that this process logged, by name and step."""
        self._directory = directory
        self._record = record
        self._show = show
        self._stage = ""
        if checkpoint := directory.load(CHECKPOINT):
            if "state" not in checkpoint:
                raise UserError(f"{directory.path / CHECKPOINT} is not a checkpoint: it has no key 'state'")
            self.resumed = checkpoint["state"]
            self.budget.resume(checkpoint["steps_taken"], checkpoint["seconds"])
        # A killed run logged scalars after its last checkpoint. TensorBoard discards those.
        purge_step = self.budget.steps_taken + 1 if self.resumed else None
        self._writer = SummaryWriter(str(directory.path / TENSORBOARD), purge_step=purge_step, flush_secs=10)
        self._checkpoint_time = time.monotonic()

    @property
    def best(self) -> Mapping[str, Any]:
        """The metrics last given to `save_best_model`. After a kill they may be newer than the checkpoint."""
        return self._record.best

    def set_stage(self, description: str) -> None:
        """Show `description` on the progress bar."""
        self._stage = description
        self._show(self.budget.done, description)

    def log(self, scalars: Mapping[str, float], step: int | None = None) -> None:
        """Log `scalars` to TensorBoard at `step`, which defaults to the steps taken."""
        step = self.budget.steps_taken if step is None else step
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, step)
            if name.startswith("validation/"):
                self.validation_curves.setdefault(name, {})[step] = float(value)

    def save_best_model(self, model: State, metrics: Mapping[str, Any]) -> None:
        """Store `model` as the one that `export` writes, with its validation `metrics`."""
        self._directory.save(BEST, model)
        self._record.best = dict(metrics)
        self._save_record()

    def save_checkpoint_if_due(self, state: Callable[[], State]) -> None:
        """Save `state()` if a checkpoint is due, and raise `Interrupted` if a stop was requested.

        Call this about once a second, at a point from which training can resume.
        """
        self._show(self.budget.done, self._stage)
        if self.stop_requested or time.monotonic() - self._checkpoint_time > CHECKPOINT_SECONDS:
            consumed = {"steps_taken": self.budget.steps_taken, "seconds": self.budget.seconds}
            self._directory.save(CHECKPOINT, {"state": state(), **consumed})
            self._save_record()
            self._checkpoint_time = time.monotonic()
        if self.stop_requested:
            raise Interrupted

    def finish(self) -> None:
        """Mark the run as finished, and delete its checkpoint."""
        self._record.finished = True
        self._save_record()
        (self._directory.path / CHECKPOINT).unlink(missing_ok=True)

    def close(self) -> None:
        """Flush and close the TensorBoard log."""
        self._writer.close()

    def _save_record(self) -> None:
        self._record.seconds = round(self.budget.seconds, 1)
        self._record.steps_taken = self.budget.steps_taken
        self._directory.save_record(self._record)


class Exported(NamedTuple):
    """A model before it is written: its input layout (a msgspec struct), and each ONNX file's bytes."""

    inputs: Any
    files: dict[str, bytes]


@dataclass(frozen=True)
class Algorithm:
    """An algorithm's functions. Each takes the scenario (`None` for a distribution) and the settings."""

    link: Link
    recipes: Mapping[str, Any]
    train: Callable[[Any, Any, Training], None]
    export: Callable[[Any, Any, State], Exported]
    compare: Callable[[Any, Any, State, Model], float]
    """Runs rollouts with the exported model, and returns its largest relative difference from torch."""
    check: Callable[[Any, Any], None] = lambda _scenario, _settings: None
    """Raises `UserError` if the scenario and the settings are incompatible, before anything is written."""
    released_settings: Mapping[str, Any] = field(default_factory=dict)
    """The values of new settings for a run that was stored without them, where those are not its recipe's."""
    adapt_recipe: Callable[[str, Any, Any], Any] = lambda _name, _scenario, recipe: recipe
    """Returns a recipe's settings for a scenario and its name, before `--set` is applied."""

    def restore_settings(self, record: RunRecord) -> Any:
        """Return the settings of `record`, completed from `released_settings` and then from its recipe."""
        recipe = self.recipes[record.recipe]
        return msgspec.convert(
            {**msgspec.to_builtins(recipe), **self.released_settings, **record.settings}, type(recipe)
        )

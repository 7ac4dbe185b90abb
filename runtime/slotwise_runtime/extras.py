"""Access to optional dependencies, including the trainer, which the runtime never imports by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from slotwise_runtime.errors import UserError

if TYPE_CHECKING:
    from slotwise_runtime.models.manifest import Model
    from slotwise_runtime.policies.uplink.base import Seat
    from slotwise_runtime.policies.uplink.exploration import Learner
    from slotwise_runtime.scenario.schema import Scenario, UplinkScenario

ShowProgress = Callable[[float, str], None]
"""Receives the completed fraction, 0 to 1, and a description of the current stage."""
OnLoad = Callable[["Scenario"], None]
"""Receives each scenario once it is read, for its notes."""


class Trainer(Protocol):
    """The functions of `slotwise_trainer.plugin`. A returned dictionary is the command's JSON output."""

    def train(
        self, scenario: str | Scenario, out: Path, *, algorithm: str | None, recipe: str | None,
        minutes: float | None, steps: int | None, seed: int | None, overrides: Sequence[str], resume: bool,
        overwrite: bool, accelerator: str, show: ShowProgress, on_load: OnLoad,
    ) -> dict[str, Any]:  # fmt: skip
        """Train on `scenario` into the run directory `out`."""

    def export(self, run: Path, out: Path, *, overwrite: bool) -> dict[str, Any]:
        """Write the best model of the run directory `run` to the model directory `out`."""

    def export_policy(
        self, module: Any, scenario: Scenario, out: Path, *, state_size: int, overwrite: bool
    ) -> dict[str, Any]:
        """Write a user's torch `module` to the model directory `out`."""

    def sweep(
        self, scenarios: Sequence[str], out: Path, *, algorithms: Sequence[str], recipes: Sequence[str],
        seeds: Sequence[int], overrides: Sequence[str], minutes: float | None, steps: int | None,
        preferences: Sequence[float], episodes: int, ray_address: str | None, worker_count: int | None,
        overwrite: bool, show: ShowProgress, on_load: OnLoad,
    ) -> dict[str, Any]:  # fmt: skip
        """Train, export and evaluate every combination of the options, into the directory `out`."""

    def reproduce(
        self, name: str, out: Path, *, quick: bool, minutes: float | None, ray_address: str | None,
        worker_count: int | None, overwrite: bool, start_time: float, announce: Callable[[str], None],
        show: ShowProgress,
    ) -> dict[str, Any]:  # fmt: skip
        """Run the experiments of the paper `name` into the directory `out`."""

    def open_learner(
        self,
        scenario: UplinkScenario,
        seat: Seat,
        out: Path,
        start: Model | None,
        overrides: Sequence[str],
        /,
    ) -> Learner:
        """Return the online learner of the device in `seat`, which stores its weights in `out`."""

    def check_online_run(
        self, out: Path, overrides: Sequence[str], *, fresh: bool, overwrite: bool
    ) -> tuple[int, int]:
        """Validate `out` and `overrides` without side effects, and return the rounds and the cycles."""

    def clear_online_run(self, out: Path, *, overwrite: bool) -> None:
        """Check `out` again and delete the earlier run in it. Call this before any `open_learner`."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Convert a failed import inside the block to a `UserError` that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"this needs the {extra} extra, as {error.name} is missing. "
            f'In a clone, run: pip install ".[{extra}]"'
        ) from None


def load_trainer() -> Trainer:
    """Import the trainer through its entry point. Raise `UserError` if the `train` extra is missing."""
    from importlib.metadata import entry_points

    with needs_extra("train"):
        trainer: Trainer = entry_points(group="slotwise.trainer")["plugin"].load()
    return trainer

"""Validation and preparation of the run directory, before a cell starts online training."""

from collections.abc import Sequence
from pathlib import Path

from slotwise_runtime.storage import check_directory, open_directory
from slotwise_trainer.seqdqn.online.learner import build_online_settings
from slotwise_trainer.seqdqn.online.run_directory import ONLINE_RUN_DIRECTORY, check_joinable


def check_online_run(out: Path, overrides: Sequence[str], *, fresh: bool, overwrite: bool) -> tuple[int, int]:
    """Validate `out` and `overrides` without side effects, and return the rounds and the cycles.

    A whole cell starts `fresh`, and replaces an earlier run only with `overwrite`. A single device is not
    `fresh`: it may join the online run of other devices, or continue its own.
    """
    settings = build_online_settings(overrides)
    if fresh:
        check_directory(out, ONLINE_RUN_DIRECTORY, overwrite=overwrite)
    else:
        check_joinable(out)
    return settings.rounds, settings.cycles


def clear_online_run(out: Path, *, overwrite: bool) -> None:
    """Check `out` again under its lock, and delete the earlier run in it."""
    with open_directory(out, ONLINE_RUN_DIRECTORY, overwrite=overwrite) as output:
        output.replace_files({})

"""The `slotwise.trainer` entry point. This module implements `slotwise_runtime.extras.Trainer`."""

import pkgutil
from typing import TYPE_CHECKING

from slotwise_trainer.export import export
from slotwise_trainer.seqdqn.online.checks import check_online_run, clear_online_run
from slotwise_trainer.seqdqn.online.learner import open_learner
from slotwise_trainer.train import train
from slotwise_trainer.user_export import export_policy

__all__ = [
    "check_online_run",
    "clear_online_run",
    "export",
    "export_policy",
    "open_learner",
    "reproduce",
    "sweep",
    "train",
]

if TYPE_CHECKING:
    from slotwise_runtime.extras import Trainer
    from slotwise_trainer import plugin
    from slotwise_trainer.experiments.reproduce.command import reproduce
    from slotwise_trainer.experiments.sweep.command import sweep

    _conformance_check: Trainer = plugin
else:

    def __getattr__(name):
        """Import an experiment on first use, so that `train` and device processes load no matplotlib."""
        if name not in ("reproduce", "sweep"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(f"slotwise_trainer.experiments.{name}.command:{name}")

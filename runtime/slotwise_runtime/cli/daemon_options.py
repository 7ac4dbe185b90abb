"""Options that say where a cell is, and how its processes run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slotwise_runtime.cli import options
from slotwise_runtime.daemon.logs import LogFormat
from slotwise_runtime.errors import UserError

if TYPE_CHECKING:
    from slotwise_runtime.daemon.config import DaemonConfig
    from slotwise_runtime.daemon.realtime import ProcessOptions

Cell = Annotated[str, typer.Option(metavar="NAME", help="The cell's name on this host.")]
Connect = Annotated[
    str | None, typer.Option(metavar="ENDPOINT", help="Reach the cell here, and not by its name.")
]
Key = Annotated[Path | None, typer.Option(metavar="FILE", help="For TCP: a file from `slotwise keys`.")]
Logs = Annotated[LogFormat, typer.Option("--log-format", help="One line of text or of JSON for each event.")]
Pin = Annotated[
    int | None, typer.Option(metavar="CPU", min=0, help="Stay on this CPU. A cell's devices get the others.")
]
Priority = Annotated[bool, typer.Option("--priority", help="Take real-time priority (SCHED_FIFO).")]
AllowRemote = Annotated[
    bool, typer.Option("--allow-remote", help="Allow an ingress or egress that is not on loopback.")
]
Spin = Annotated[
    bool | None,
    typer.Option(
        help="Keep the base station's core awake through short waits.", show_default="when it helps"
    ),
]
Lead = Annotated[
    bool, typer.Option(help="Begin a slot's exchange as soon as the slot before has its replies.")
]


def build_process_options(pin: int | None, priority: bool, spin: bool | None = None) -> "ProcessOptions":
    from slotwise_runtime.daemon.realtime import ProcessOptions

    process = ProcessOptions(frozenset() if pin is None else frozenset({pin}), priority, spin)
    process.check()
    return process


@dataclass(frozen=True)
class DaemonOptions:
    """The options of every base station: `run`, `bs` and `edgeric`."""

    cell: Cell = "default"
    control: Annotated[
        list[str] | None, typer.Option(metavar="ENDPOINT", help="Also take the operator's commands here.")
    ] = None
    key: Key = None
    allow_code: options.AllowCode = None
    record: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record every slot, for `slotwise replay`.")
    ] = None
    rotate_mb: Annotated[
        float | None,
        typer.Option(
            metavar="MB", callback=options.check_positive, help="Begin a new recording file at this size."
        ),
    ] = None
    prometheus: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve metrics; by default on loopback.")
    ] = None
    log_format: Logs = LogFormat.TEXT
    pin: Pin = None
    priority: Priority = False
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier recording or run.")] = (
        False
    )
    as_json: options.Json = False

    def build_config(self, spin: bool | None, listen: Sequence[str] = ()) -> "DaemonConfig":
        """Return the daemon's configuration, after the checks that need no slow work."""
        from slotwise_runtime.daemon.config import DaemonConfig

        if self.rotate_mb and not self.record:
            raise UserError("--rotate-mb goes with --record FILE")
        config = DaemonConfig(
            self.cell, listen, self.control or (), self.key, self.record,
            rotate_bytes=max(int(self.rotate_mb * 1e6), 1) if self.rotate_mb else None,
            overwrite=self.overwrite, log_format=self.log_format,
            process=build_process_options(self.pin, self.priority, spin),
        )  # fmt: skip
        config.list_endpoints("devices")
        config.list_endpoints("control")
        return config

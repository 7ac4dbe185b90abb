"""The configuration of a base station's process, as opposed to that of its cell."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slotwise_runtime.daemon.logs import LogFormat
from slotwise_runtime.daemon.realtime import ProcessOptions
from slotwise_runtime.transport.endpoints import Role, check_endpoint_key, get_local_endpoint


@dataclass(frozen=True)
class DaemonConfig:
    """Where a base station listens and writes. `listen` and `control` add to the cell's local endpoints."""

    cell: str = "default"
    listen: Sequence[str] = ()
    control: Sequence[str] = ()
    key: Path | None = None
    record: Path | None = None
    rotate_bytes: int | None = None
    overwrite: bool = False
    log_format: LogFormat = LogFormat.TEXT
    log_level: int = logging.INFO
    process: ProcessOptions = field(default_factory=ProcessOptions)
    command_id: str | None = None
    """Identifies the command line across restarts. `None` stores no settings."""
    restored: str | None = None
    """Describes the operator's settings that this start took over."""
    stops_on_signal: bool = False
    """Whether a signal ends the cell for good. If not, the same command continues it."""

    def list_endpoints(self, role: Role) -> list[str]:
        """Raises `UserError` if an endpoint is malformed or lacks its key."""
        explicit = self.listen if role == "devices" else self.control
        return [
            get_local_endpoint(self.cell, role),
            *(check_endpoint_key(each, self.key) for each in explicit),
        ]

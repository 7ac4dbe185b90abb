"""What every base station offers beside its slots: the control socket, the recording and saved settings."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import zmq

from slotwise_protocol.limits import MAX_FRAME_BYTES_FROM_STATION
from slotwise_runtime.daemon.config import DaemonConfig
from slotwise_runtime.daemon.logs import log_to_stderr
from slotwise_runtime.daemon.realtime import freeze_heap, raise_file_limit
from slotwise_runtime.daemon.saved_settings import get_settings_path, save_settings
from slotwise_runtime.errors import UserError, describe_error
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.mac.control import ControlHandler, OperatorSettings
from slotwise_runtime.mac.events import Journal
from slotwise_runtime.metrics.status import CellStatus
from slotwise_runtime.recording.recorder import Recorder
from slotwise_runtime.transport.endpoints import Role, get_local_endpoint, get_socket_path
from slotwise_runtime.transport.keys import Key
from slotwise_runtime.transport.router import Context, Router

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.004
_REQUEST_S = 0.00035
"""The slack that handling one request needs."""
_MAX_REQUEST_DELAY_S = 0.03


class Services:
    """Bind every socket, then call `open_journal`, build the base station, and call `start`."""

    def __init__(self, config: DaemonConfig, stack: ExitStack) -> None:
        self.config, self.stack = config, stack
        self.context: Context = zmq.Context()
        stack.callback(self.context.term)
        self._key: Key | None = None
        if config.key and any(get_socket_path(each) is None for each in (*config.listen, *config.control)):
            from slotwise_runtime.transport.auth import CurveAuthenticator

            authenticator = CurveAuthenticator(self.context, config.key)
            stack.callback(authenticator.stop)
            self._key = authenticator.key
        self._control_socket = self.create_router("control", MAX_FRAME_BYTES_FROM_STATION)
        self.executor = ThreadPoolExecutor(1)
        """Loads policies and saves settings, off the slot's path."""
        self._recorder: Recorder | None = None
        self._saving: Future[None] | None = None
        self._save_failure: str | None = None
        self._next_poll = 0.0

    def create_router(self, role: Role, max_frame_bytes: int) -> Router:
        endpoints = self.config.list_endpoints(role)
        return Router(self.context, role, endpoints, self._key, max_frame_bytes, self.stack)

    def open_journal(self) -> Journal | None:
        """Check the recording's path. Nothing is written before `start`."""
        config = self.config
        if config.record is None:
            return None
        self._recorder = Recorder(
            config.record,
            config.command_id or "-",
            overwrite=config.overwrite,
            max_file_bytes=config.rotate_bytes,
        )
        self.stack.callback(self._recorder.close)
        return self._recorder.add

    def start(self, control: ControlHandler, cell_config: CellConfig[Any]) -> None:
        self._control, self._saved_settings = control, control.settings
        control.annotate_status = self._annotate_status
        if self._recorder:
            self._recorder.start(cell_config)
        if self.config.restored:
            log.warning(
                f"restored from before the restart: {self.config.restored}", extra={"event": "restored"}
            )
        else:
            self._forget_settings()
        freeze_heap()

    def poll_control_socket(self, now: float, slack_s: float) -> float:
        """Handle one request, if `slack_s` allows it or it has waited long. Returns when to poll again."""
        if self._control.responses:
            self._send_responses()
        if now < self._next_poll:
            return self._next_poll
        if slack_s < _REQUEST_S and now < self._next_poll + _MAX_REQUEST_DELAY_S:
            return self._next_poll + _MAX_REQUEST_DELAY_S
        self._next_poll = now + _POLL_INTERVAL_S
        if request := self._control_socket.receive():
            self._control.handle_request(*request[:2])
            self._send_responses()
            return now
        return self._next_poll

    def finish(self, *, is_complete: bool) -> dict[str, Any]:
        """Return the final status. The cell `is_complete` if it was stopped or has run its slots."""
        is_final = is_complete or self.config.stops_on_signal
        self.executor.shutdown()
        if is_final:
            self._forget_settings()
        if self._recorder:
            self._recorder.close("stop" if is_final else "signal")
        self._control_socket.flush(self._control.responses)
        return self._control.get_status(final=True)

    def _send_responses(self) -> None:
        """A response waits until its setting is on the disk, so that no confirmed setting is lost."""
        control = self._control
        if control.settings != self._saved_settings and self.config.command_id:
            self._saved_settings = control.settings
            self._saving = self.executor.submit(self._save_settings, control.settings)
        if self._saving is None or self._saving.done():
            self._control_socket.flush(control.responses)

    def _save_settings(self, settings: OperatorSettings) -> None:
        assert self.config.command_id
        try:
            save_settings(self.config.cell, self.config.command_id, settings)
            self._save_failure = None
        except (UserError, OSError) as error:
            self._save_failure = f"a restart would lose the operator's settings: {describe_error(error)}"
            log.error(self._save_failure, extra={"event": "settings"})

    def _forget_settings(self) -> None:
        get_settings_path(self.config.cell).unlink(missing_ok=True)

    def _annotate_status(self, status: CellStatus) -> None:
        status.cell, status.pid, status.restored = self.config.cell, os.getpid(), self.config.restored
        status.warnings += filter(
            None, (self._recorder.failure if self._recorder else None, self._save_failure)
        )


@contextmanager
def open_services(config: DaemonConfig) -> Iterator[Services]:
    config.process.apply()
    raise_file_limit()
    with log_to_stderr(config.log_format, config.log_level), ExitStack() as stack:
        try:
            yield Services(config, stack)
        except FileExistsError as error:
            endpoint = f"ipc://{error.args[0]}"
            if endpoint in (get_local_endpoint(config.cell, role) for role in ("control", "devices")):
                raise UserError(
                    f"a cell named {config.cell!r} is already running: give this one another --cell"
                ) from None
            raise UserError(f"another process already listens on {endpoint}") from None

"""Write a recording from a thread, so that the slot's path only encodes and appends to a queue."""

import logging
import secrets
import threading
from collections import deque
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from slotwise_runtime.errors import UserError, describe_error
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.mac.events import Event, PolicyActivated
from slotwise_runtime.recording import file_format, series
from slotwise_runtime.recording.file_format import EndOfFile, EndReason
from slotwise_runtime.storage import FileKind, check_file, open_stream

log = logging.getLogger(__name__)

_RECORDING = FileKind("a recording", file_format.is_recording)
_WRITE_INTERVAL_S = 0.05
_MAX_QUEUED_EVENTS = 100_000
_CLOSE_TIMEOUT_S = 3.0


class Recorder:
    """The constructor only checks `path`, and `start` writes to it. A recording that fails stays readable.

    If the same command, as `command_id` tells, left an unfinished series at `path`, it is continued in a new
    file. A new file also begins whenever the current one has reached `max_file_bytes`.
    """

    def __init__(self, path: Path, command_id: str, *, overwrite: bool, max_file_bytes: int | None = None):
        self.path = self._first_path = path
        self.failure: str | None = None
        self._overwrite = overwrite or (path.is_file() and not path.stat().st_size)
        self._max_file_bytes = max_file_bytes
        self._series_fields = {"series_id": secrets.randbits(52), "file_index": 0, "command_id": command_id}
        self._replaced_files: list[Path] = []
        if max_file_bytes and path.exists() and not path.is_file():
            raise UserError(f"{path} is no regular file, so it cannot be rotated: leave --rotate-mb out")
        if path.is_file() and (header := series.read_header(path)):
            self._replaced_files = series.list_later_files(path, header)
            last_path = [path, *self._replaced_files][-1]
            check_file(last_path, _RECORDING, overwrite=True)
            has_crashed = not all(
                file_format.has_ended_by(file, "signal") or file_format.has_ended_by(file, "rotation")
                for file in (path, *self._replaced_files)
            )
            is_finished = file_format.has_ended_by(last_path, "stop") or (overwrite and not has_crashed)
            if header.command_id == command_id and not is_finished:
                last_index = (series.read_header(last_path) or header).file_index
                self._series_fields |= {"series_id": header.series_id, "file_index": last_index + 1}
                self.path, self._replaced_files = series.choose_next_file(path), []
        check_file(self.path, _RECORDING, overwrite=self._overwrite)
        self._queue: deque[bytes | PolicyActivated] = deque()
        self._end_reason: EndReason | None = None
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)

    def start(self, config: CellConfig[Any]) -> None:
        self._header = file_format.create_header(config, **self._series_fields)
        self._file = open_stream(self.path, _RECORDING, overwrite=self._overwrite)
        for replaced in self._replaced_files:
            replaced.unlink(missing_ok=True)
        if self.path != self._first_path:
            log.info(
                f"the recording {self._first_path} continues in {self.path}", extra={"event": "recording"}
            )
        self._queue.appendleft(file_format.encode_header(self._header))
        self._file_bytes = 0
        self._writer.start()

    def add(self, event: Event) -> None:
        if self.failure:
            return
        if len(self._queue) > _MAX_QUEUED_EVENTS:
            self._fail("the disk does not keep up")
        else:
            # The thread reads a model's files.
            self._queue.append(
                event if isinstance(event, PolicyActivated) else file_format.encode_record(event)
            )

    def close(self, reason: EndReason | None = None) -> None:
        """Write what is queued. Without a `reason`, the file is left as a crash would leave it."""
        if self._writer.is_alive() and not self._closing.is_set():
            self._end_reason = reason
            self._closing.set()
            self._writer.join(_CLOSE_TIMEOUT_S)
            if self._writer.is_alive():
                self._fail("the disk does not keep up")

    def _write_until_closed(self) -> None:
        try:
            self._write_queued()
            while not self._closing.wait(_WRITE_INTERVAL_S):
                self._write_queued()
            self._write_queued()
            if self._end_reason and not self.failure:
                self._write(file_format.encode_record(EndOfFile(self._end_reason)))
        except (OSError, UserError) as error:
            self._fail(describe_error(error))
        finally:
            self._file.close()

    def _write_queued(self) -> None:
        if not (items := [self._queue.popleft() for _ in range(len(self._queue))]):
            return
        if self._max_file_bytes and self._file_bytes >= self._max_file_bytes:
            self._rotate()
        link = self._header.link
        self._write(
            b"".join(
                item if isinstance(item, bytes) else file_format.encode_activation(item, link)
                for item in items
            )
        )

    def _rotate(self) -> None:
        self._write(file_format.encode_record(EndOfFile("rotation")))
        self._file.close()
        self.path = series.choose_next_file(self._first_path)
        self._file, self._file_bytes = open_stream(self.path, _RECORDING), 0
        self._header = replace(
            self._header, files={}, file_index=self._header.file_index + 1, is_continuation=True
        )
        self._write(file_format.encode_header(self._header))

    def _write(self, content: bytes) -> None:
        self._file_bytes += len(content)
        remaining = memoryview(content)
        while remaining:
            remaining = remaining[self._file.write(remaining) :]

    def _fail(self, cause: str) -> None:
        self.failure = (
            self.failure or f"the recording {self.path} stopped early, and is readable up to there: {cause}"
        )
        log.error(self.failure, extra={"event": "recording"})

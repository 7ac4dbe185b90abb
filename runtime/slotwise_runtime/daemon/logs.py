"""Logs on standard error, written by a thread, so that a slow terminal or a full pipe costs no slot."""

import contextlib
import json
import logging
import os
import queue
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from enum import StrEnum

_LINES_PER_S = 20
_BURST_LINES = 200
_FIELDS = ("event", "device", "slot")


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class _RateLimitedHandler(logging.Handler):
    """Queues log records under a token-bucket rate limit, and counts those that it drops."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self.lines: queue.Queue[logging.LogRecord | None] = queue.Queue()
        self._tokens, self._dropped_count, self._last_time = float(_BURST_LINES), 0, time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._last_time) * _LINES_PER_S, _BURST_LINES)
        self._last_time = now
        if (self._tokens < 1 and record.levelno < logging.ERROR) or self.lines.qsize() > 2 * _BURST_LINES:
            self._dropped_count += 1
            return
        self._tokens -= 1
        record.left_out, self._dropped_count = self._dropped_count, 0
        self.lines.put(record)


def format_record(record: logging.LogRecord, log_format: LogFormat) -> str:
    left_out = getattr(record, "left_out", 0)
    if log_format is LogFormat.JSON:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": timestamp, "level": record.levelname.lower(), "message": record.getMessage()}
        fields = {field: getattr(record, field) for field in _FIELDS if hasattr(record, field)}
        return json.dumps(entry | fields | ({"left_out": left_out} if left_out else {}))
    level = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
    clock = time.strftime("%H:%M:%S", time.localtime(record.created))
    return f"{clock} {level}{record.getMessage()}" + (f" ({left_out} lines left out)" if left_out else "")


def write_record(record: logging.LogRecord, log_format: LogFormat) -> None:
    # Not through sys.stderr, whose lock a blocked write would hold when the process wants to end.
    with contextlib.suppress(OSError):
        os.write(2, f"{format_record(record, log_format)}\n".encode(errors="replace"))


def log_errors_directly(log_format: LogFormat) -> None:
    """Write this process's errors with no thread, and drop all its other records."""

    class DirectHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            write_record(record, log_format)

    logging.disable(logging.WARNING)
    logging.getLogger("slotwise_runtime").handlers = [DirectHandler()]


@contextlib.contextmanager
def log_to_stderr(log_format: LogFormat, level: int = logging.INFO) -> Iterator[None]:
    handler = _RateLimitedHandler(level)

    def write_lines() -> None:
        while record := handler.lines.get():
            write_record(record, log_format)

    writer = threading.Thread(target=write_lines, daemon=True)
    writer.start()
    logger = logging.getLogger("slotwise_runtime")
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.lines.put(None)
        writer.join(1)

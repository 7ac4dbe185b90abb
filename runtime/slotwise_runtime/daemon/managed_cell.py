"""`api.Cell`: `slotwise run` as a context manager."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, Self

import psutil

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.codec import encode_scenario
from slotwise_runtime.scenario.load import ScenarioSource, load_scenario
from slotwise_runtime.transport.control_client import CellUnavailableError, Operator

_POLL_INTERVAL_S = 0.05
_EXIT_TIMEOUT_S = 90.0
"""Longer than the launcher waits for a base station that is still compiling its kernels."""
_KEPT_LOG_LINES = 50
# A new interpreter, so that the cell inherits neither the caller's threads nor its imports, such as torch.
_BOOTSTRAP = f"""
from slotwise_runtime.__main__ import main
from slotwise_runtime.daemon.processes import exit_with_parent
if exit_with_parent({{parent}}, {signal.SIGTERM.value}):
    main()
"""


class Cell(Operator):
    """Runs `slotwise run` within a `with`, and is its `Operator`. The cell's log goes to `sys.stderr`.

    Each of `options` is an option of the command: `slots=1000` is `--slots 1000`, `True` gives a flag, and a
    list repeats the option. Entering returns once slot 0 has ended, and leaving ends every process.
    """

    def __init__(
        self,
        scenario: ScenarioSource,
        policy: str | Path | None = None,
        *,
        cell: str = "default",
        **options: Any,
    ) -> None:
        if not isinstance(policy, str | os.PathLike | None):
            raise UserError(
                f"a cell's processes cannot receive the object {policy!r}: give the policy as "
                "'FILE.py:NAME' or 'MODULE:NAME', or as a directory from export_policy"
            )
        super().__init__(cell)
        self._encoded_scenario = encode_scenario(load_scenario(scenario))
        self._arguments = [*_format_options({"policy": policy, "cell": cell} | options), "--json"]
        self._process: subprocess.Popen[str] | None = None
        self._final_status: dict[str, Any] | None = None
        self._log_lines: deque[str] = deque(maxlen=_KEPT_LOG_LINES)

    def __enter__(self) -> Self:
        if self._process:
            raise UserError("a Cell runs once: create another")
        with ExitStack() as stack:
            self._start_process(stack)
            while self._is_running() and not self._has_started():
                time.sleep(_POLL_INTERVAL_S)
            with suppress(CellUnavailableError):
                if self._is_running():
                    super().__enter__()
            if not self._is_running():
                self.wait()
            self._stack.enter_context(stack.pop_all())
        return self

    def __exit__(self, error_type: object = None, *_: object) -> None:
        with self._stack, suppress(*[UserError] if error_type else []):
            self.stop()

    def status(self) -> dict[str, Any]:
        """Return the running cell's status, or the final one once it has ended."""
        try:
            return super().status() if self._is_running() else self.wait()
        except CellUnavailableError:
            # The control socket closes a moment before the process ends.
            with suppress(TimeoutError):
                return self.wait(timeout_s=5)
            raise

    def stop(self) -> dict[str, Any]:
        """End the cell, and return its final status."""
        self._end_process()
        return self.wait()

    def wait(self, timeout_s: float | None = None) -> dict[str, Any]:
        """Return the final status, once the cell has run its `slots` or was stopped."""
        process = self._get_process()
        try:
            process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"the cell still runs after timeout_s={timeout_s:g}") from None
        self._log_thread.join(5)
        if self._final_status is None:
            self._final_status = self._read_final_status()
        return self._final_status

    def _start_process(self, stack: ExitStack) -> None:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slotwise-")), "scenario.msgpack")
        path.write_bytes(self._encoded_scenario)
        self._output = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        bootstrap = _BOOTSTRAP.format(parent=os.getpid())
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", bootstrap, "run", str(path), *self._arguments],
            stdin=subprocess.DEVNULL, stdout=self._output, stderr=subprocess.PIPE, text=True,
            errors="replace", start_new_session=True,
        )  # fmt: skip
        stack.callback(self._end_process)
        self._log_thread = threading.Thread(
            target=self._forward_log, args=(self._process.stderr,), daemon=True
        )
        self._log_thread.start()

    def _read_final_status(self) -> dict[str, Any]:
        """Raise the command's error as `UserError` if it printed no status."""
        self._output.seek(0)
        # A user's policy may have printed before the status.
        printed, line = ("\n" + self._output.read().rstrip("\n")).rsplit("\n", 1)
        print(printed[1:], end="\n" if printed else "")
        with suppress(ValueError):
            if isinstance(status := json.loads(line[line.index("{") :]), dict):
                return status
        # The second spelling is that of the option parser.
        messages = re.split(r"^[eE]rror: ", "".join(self._log_lines), flags=re.MULTILINE)[1:]
        returncode = self._get_process().returncode
        raise UserError(messages[-1].strip() if messages else f"the cell ended with status {returncode}")

    def _forward_log(self, stream: IO[str]) -> None:
        with stream:
            for line in stream:
                self._log_lines.append(line)
                with suppress(OSError, ValueError):
                    sys.stderr.write(line)

    def _has_started(self) -> bool:
        """Return whether this cell, and not another of the same name, has ended a slot."""
        with suppress(CellUnavailableError, psutil.Error), Operator(self._address.cell) as operator:
            status = operator.status()
            return status["slots"] > 0 and psutil.Process(status["pid"]).ppid() == self._get_process().pid
        return False

    def _get_process(self) -> "subprocess.Popen[str]":
        if self._process is None:
            raise UserError("the cell has not started: use it as `with api.Cell(...) as cell:`")
        return self._process

    def _is_running(self) -> bool:
        return self._get_process().poll() is None

    def _end_process(self) -> None:
        process = self._get_process()
        process.terminate()
        try:
            process.wait(_EXIT_TIMEOUT_S)
        finally:
            process.kill()


def _format_options(options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in options.items():
        option = key.replace("_", "-")
        for item in value if isinstance(value, list | tuple) else [value]:
            if item is True:
                yield f"--{option}"
            elif item is False and key in ("lead", "spin"):
                yield f"--no-{option}"
            elif item is not None and item is not False:
                yield f"--{option}={item}"

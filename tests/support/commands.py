"""The real `slotwise` command, in real processes."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from slotwise_runtime.transport.control_client import CellUnavailableError, Operator

COMMAND = [sys.executable, "-m", "slotwise_runtime"]
SHARED = Path(__file__).parents[3] / "shared"
TIMEOUT_S = 180


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition did not become true"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def get_connected_names(status):
    return {device["name"] for device in status["devices"] if device["connected"]}


class Terminal:
    """Runs commands in one directory. Each `line` is split at its spaces."""

    def __init__(self, directory):
        self.directory = directory
        self._started = []

    def run(self, line, **options):
        return subprocess.run(
            [*COMMAND, *line.split()],
            cwd=self.directory,
            capture_output=True,
            text=True,
            timeout=240,
            **options,
        )

    def run_json(self, line):
        process = self.run(f"{line} --json")
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    def run_expecting_error(self, line):
        process = self.run(line)
        assert (process.returncode, process.stdout) == (2, ""), process.stderr
        assert "Traceback" not in process.stderr
        return process.stderr

    def start(self, line, prefix=(), **options):
        log = self.directory / f"{len(self._started)}.log"
        with log.open("w") as errors:
            process = subprocess.Popen(
                [*prefix, *COMMAND, *line.split()], cwd=self.directory, stdout=subprocess.PIPE, stderr=errors,
                text=True, start_new_session=True, **options,
            )  # fmt: skip
        process.log = log
        self._started.append(process)
        return process

    def wait_for_result(self, process):
        printed, _ = process.communicate(timeout=TIMEOUT_S)
        assert process.returncode == 0, process.log.read_text()
        return json.loads(printed)

    def wait_for_status(self, when=lambda status: status["slots"], cell="default"):
        """Return the first status for which `when` is true."""

        def read_status():
            with contextlib.suppress(CellUnavailableError), Operator(cell) as operator:
                status = operator.status()
                return status if when(status) else None

        return wait_until(read_status)

    def wait_for_slots(self, slots):
        slot = self.wait_for_status()["slots"] + slots
        return self.wait_for_status(lambda status: status["slots"] >= slot)

    def close(self):
        for process in self._started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            process.stdout.close()

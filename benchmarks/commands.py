"""Whole commands, timed from outside, in this install or in the baseline's.

The baseline is release 0.1.0. `make build/baseline` installs it, and SLOTWISE_BASELINE names another
interpreter that has it.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from slotwise_runtime.transport.control_client import CellUnavailableError, Operator

CURRENT = (sys.executable,)
# -E keeps PYTHONPATH from putting this checkout in the baseline's place.
BASELINE = (
    os.environ.get("SLOTWISE_BASELINE", str(Path(__file__).parents[1] / "build/baseline/bin/python")),
    "-E",
)

Interpreter = tuple[str, ...]
Rows = Iterator[dict[str, object]]


def measure_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median wall time."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def run_slotwise(line: str, interpreter: Interpreter = CURRENT) -> str:
    command = [*interpreter, "-m", "slotwise_runtime", *line.split()]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def run_json(line: str, interpreter: Interpreter = CURRENT) -> dict[str, Any]:
    return json.loads(run_slotwise(f"{line} --json", interpreter))


def run_python(code: str, interpreter: Interpreter = CURRENT) -> str:
    return subprocess.run([*interpreter, "-c", code], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def start_daemon(
    line: str, cell: str, interpreter: Interpreter = CURRENT, *, min_slots: int = 1
) -> Iterator[Operator]:
    """Start a daemon as if in another terminal, and yield its operator once it has run `min_slots` slots."""
    command = [*interpreter, "-m", "slotwise_runtime", *line.split(), "--cell", cell]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **quiet) as process:
        try:
            while not _has_reached(cell, min_slots):
                assert process.poll() is None, line
                time.sleep(0.02)
            with Operator(cell) as operator:
                yield operator
                operator.stop()
        finally:
            process.terminate()


def _has_reached(cell: str, slot_count: int) -> bool:
    try:
        with Operator(cell) as operator:
            return operator.status()["slots"] >= slot_count
    except CellUnavailableError:
        return False

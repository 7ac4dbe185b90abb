"""Measure whether this machine holds a cell's clock, by running the cell."""

import bisect
import logging
import os
import time
from collections.abc import Callable
from typing import Any

import psutil
from msgspec.structs import replace

from slotwise_runtime.daemon.config import DaemonConfig
from slotwise_runtime.daemon.echo import measure_echo_us
from slotwise_runtime.daemon.launcher import Launcher
from slotwise_runtime.daemon.placement import read_cpu_seconds
from slotwise_runtime.daemon.realtime import ProcessOptions
from slotwise_runtime.mac.config import CellConfig, Clock

MIN_ON_TIME_RATIO = 0.99
"""A machine holds a slot length if this share of slots is on time."""

_SLOT_LENGTHS_MS = (
    0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.8,
    1, 1.25, 1.5, 2, 3, 4, 6, 8, 12, 20, 50,
)  # fmt: skip
_TRIAL_MS, _MIN_TRIAL_SLOTS = 1500, 200
_LOCKSTEP_SLOTS = 2000


def run_benchmark(
    cell_config: CellConfig[Any], process: ProcessOptions, show_stage: Callable[[str], None]
) -> dict[str, Any]:
    config = DaemonConfig(f"bench-{os.getpid()}", process=process, log_level=logging.CRITICAL)
    device_count = len(cell_config.scenario.devices)
    slot_count = min(cell_config.slots or _LOCKSTEP_SLOTS, _LOCKSTEP_SLOTS)
    show_stage("on the real-time clock")
    status, usage = measure_usage(cell_config, config)
    show_stage("in lockstep")
    lockstep = run_cell(replace(cell_config, clock=Clock.LOCKSTEP, slots=slot_count), config)
    show_stage("a bare echo")
    echo_us = measure_echo_us(device_count, slot_count)
    show_stage("the shortest slot")
    stages = lockstep["latency_us"]
    return {
        **{key: status[key] for key in ("scenario", "policy", "slot_ms", "slots", "wall_s", "on_time_ratio")},
        "devices": device_count,
        "holds": status["on_time_ratio"] >= MIN_ON_TIME_RATIO,
        **{key: status[key] for key in ("late_slots", "latency_us", "warnings")},
        **usage,
        "lockstep_slots_per_s": lockstep["slots"] / lockstep["wall_s"],
        "lockstep_slot_us": stages["round"]["p50"] + stages["decide"]["p50"],
        "echo_us": echo_us,
        "shortest_slot_ms": _search_shortest_slot_ms(
            cell_config, config, status["on_time_ratio"], 1e3 * lockstep["wall_s"] / slot_count
        ),
    }


def run_cell(cell_config: CellConfig[Any], config: DaemonConfig) -> dict[str, Any]:
    """Run a cell to its end, and return its final status."""
    with Launcher(cell_config, config) as launcher:
        launcher.supervise()
        return launcher.finish()


def measure_usage(
    cell_config: CellConfig[Any], config: DaemonConfig
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a run's final status, and the processor time and memory that its processes used."""
    assert cell_config.slots
    with Launcher(cell_config, config) as launcher:
        launcher.supervise(lambda: launcher.has_started)
        processes = [psutil.Process(pid) for pid in launcher.pids]
        start_time, start_seconds = time.monotonic(), read_cpu_seconds(processes)
        end_time = start_time + 0.9 * cell_config.slots * cell_config.scenario.slot_ms / 1e3 - 0.1
        launcher.supervise(lambda: time.monotonic() > end_time)
        seconds = zip(start_seconds, read_cpu_seconds(processes), strict=True)
        cores = [(end - start) / (time.monotonic() - start_time) for start, end in seconds]
        launcher.supervise()
        status = launcher.finish()
    # The first cell would end before its memory could be read.
    with Launcher(replace(cell_config, slots=None), config) as launcher:
        launcher.supervise(lambda: launcher.has_started)
        end_time = time.monotonic() + 0.5
        launcher.supervise(lambda: time.monotonic() > end_time)
        own, station, *agents = (
            psutil.Process(pid).memory_full_info() for pid in (os.getpid(), *launcher.pids)
        )
    return status, {
        "cpu_cores": {
            "station": cores[0],
            "devices": sum(cores[1:]),
            "available": len(os.sched_getaffinity(0)),
        },
        "memory_mb": {
            "station_rss": station.rss / 1e6,
            "largest_agent_rss": max(agent.rss for agent in agents) / 1e6,
            "total_pss": sum(getattr(memory, "pss", memory.uss) for memory in (own, station, *agents)) / 1e6,
        },
    }


def _search_shortest_slot_ms(
    cell_config: CellConfig[Any], config: DaemonConfig, on_time_ratio: float, lockstep_slot_ms: float
) -> float | None:
    """Bisect the slot lengths, with the same traffic per slot. None is shorter than a lockstep slot."""
    own_ms, holds_own = cell_config.scenario.slot_ms, on_time_ratio >= MIN_ON_TIME_RATIO

    def can_hold(length_ms: float) -> bool:
        if length_ms == own_ms:
            return holds_own
        trial = replace(
            cell_config, pace_ms=length_ms, slots=max(int(_TRIAL_MS / length_ms), _MIN_TRIAL_SLOTS)
        )
        return bool(run_cell(trial, config)["on_time_ratio"] >= MIN_ON_TIME_RATIO)

    lengths = sorted({own_ms, *(length for length in _SLOT_LENGTHS_MS if length > lockstep_slot_ms)})
    lengths = [length for length in lengths if (length <= own_ms) == holds_own]
    index = bisect.bisect_left(lengths, True, key=can_hold)
    return lengths[index] if index < len(lengths) else None

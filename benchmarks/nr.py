"""The NR simulator beside Sionna SYS, and the tuned rules.

`make build/sionna` installs Sionna, and SLOTWISE_SIONNA names another interpreter that has it.
"""

import os
import subprocess
import time
from pathlib import Path

from commands import Rows

from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.policies import registry
from slotwise_runtime.policies.downlink.qos_rules import QOS_RULES, QosScheduler
from slotwise_runtime.reports.formatting import format_value
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs

SIONNA = os.environ.get("SLOTWISE_SIONNA", str(Path(__file__).parents[1] / "build/sionna/bin/python"))
SIONNA_BATCH_SIZES = (1, 16, 64, 256, 1024)
SLOTS = 2047


def measure_cell_slot_us(episode_count: int) -> tuple[float, float]:
    """Return the processor time of a cell-slot of `nr-mixed:32`, without and with its random draws."""
    inputs = SampledInputs(load_scenario("nr-mixed:32"), Seed(0), episode_count)
    start = time.process_time()
    simulator, scheduler = DownlinkSimulator(inputs), QosScheduler("pf-backlogged")
    drawing_s = time.process_time() - start
    for slot in range(SLOTS):
        if slot % 256 in (0, 255):
            before = time.process_time()
            inputs.read_slot(slot)
            drawing_s += time.process_time() - before
        simulator.step(scheduler(simulator.queues, 0))
    total_s = time.process_time() - start
    return (total_s - drawing_s) / SLOTS / episode_count * 1e6, total_s / SLOTS / episode_count * 1e6


def measure_sionna() -> Rows:
    """Processor microseconds for a cell-slot with 32 devices and 13 sub-bands, on one thread."""
    script = Path(__file__).with_name("sionna_sys.py")
    command = [SIONNA, "-E", script, "32", "13", *map(str, SIONNA_BATCH_SIZES)]
    sionna_us = dict(map(str.split, subprocess.check_output(command, text=True).splitlines()))
    best_us = min(map(float, sionna_us.values()))
    for batch_size, text in sionna_us.items():
        yield {"simulator": "Sionna SYS", "cells": batch_size, "us": float(text), "with the draws": ""}
    measure_cell_slot_us(1)  # Loads the kernels.
    for episode_count in (1, 19):  # 19 is a batch of `evaluate`.
        us = (f"{each:.1f} ({best_us / each:.1f}x)" for each in measure_cell_slot_us(episode_count))
        yield {"simulator": "slotwise", "cells": episode_count, "us": next(us), "with the draws": next(us)}


def measure_qos_rules() -> Rows:
    """The tuned rules on 200 episodes of `nr-mixed-16`, and the processor time of their tuning."""
    scenario = load_scenario("nr-mixed-16")
    evaluate(scenario, ["pf-backlogged"], episodes=2, slots=2)  # Loads the kernels.
    specs, tuning_seconds = [], []
    for name in QOS_RULES:
        start = time.process_time()
        specs.append(registry.resolve_policy(name, scenario))
        tuning_seconds.append(time.process_time() - start)
    results = evaluate(scenario, specs, episodes=200)
    for spec, seconds, result in zip(specs, tuning_seconds, results, strict=True):
        yield {
            "rule": spec.name,
            "a": spec.parameters[0] if spec.parameters else "",
            **{key: format_value(result.figures, key) for key in ("best_effort_mbps", "late_ratio")},
            "worst late_ratio": f"{max(device['late_ratio'] or 0 for device in result.devices.values()):.4f}",
            "tuning, s": seconds,
        }


PARTS = (measure_sionna, measure_qos_rules)

"""`slotwise demo`: both links and an NR cell as real processes, with the shipped models."""

import logging
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import typer

from slotwise_runtime.cli import options, output, status_view
from slotwise_runtime.reports.formatting import format_value

if TYPE_CHECKING:
    from slotwise_runtime.daemon.launcher import Launcher
    from slotwise_runtime.daemon.processes import StopSignal

_SETTLING_S = 3.0

# For each key of the JSON: the scenario, what it shows, and the operator's commands.
_SCRIPTS = {
    "downlink": (
        "moq-paper",
        "Downlink. One model trades throughput for fairness while the cell runs.",
        ("preference 1", "preference 0.5", "preference 0"),
    ),
    "nr": (
        "nr-mixed-16",
        "5G NR. Control and video keep their delay budgets, and bulk transfers get the rest.",
        ("status", "swap exp-rule"),
    ),
    "uplink": (
        "dense-12",
        "Uplink. With no central scheduler, devices meet deadlines that random access misses.",
        ("status", "swap grant-free"),
    ),
}


def run_demo(as_json: options.Json = False) -> None:
    """Show both links and an NR cell running with the shipped models."""
    from slotwise_runtime.daemon.processes import StopSignal

    stop, result = StopSignal(), {}
    for key, (scenario, description, commands) in _SCRIPTS.items():
        if not stop.is_raised:
            typer.echo(f"\n{description}", err=as_json)
            result[key] = _run_script(scenario, commands, stop, as_json=as_json)
    if as_json:
        output.print_json(result)
    else:
        typer.echo(
            "\nMetrics are over the latest 1,000 slots. Try it yourself: `slotwise run moq-paper`, and in"
        )
        typer.echo("another terminal `slotwise watch`.")


def _run_script(
    scenario: str, commands: Sequence[str], stop: "StopSignal", *, as_json: bool
) -> list[dict[str, Any]]:
    from slotwise_runtime.daemon.config import DaemonConfig
    from slotwise_runtime.daemon.launcher import Launcher
    from slotwise_runtime.daemon.setup import load_cell_config
    from slotwise_runtime.policies.registry import resolve_policy

    typer.echo(f"$ slotwise run {scenario}", err=as_json)
    cell_config = load_cell_config(scenario, None)
    # This caches each rule's tuning. Beside a cell that uses every core, the operator's process would starve.
    for command in commands:
        if command.startswith("swap "):
            resolve_policy(command.removeprefix("swap "), cell_config.scenario, live=True)
    config = DaemonConfig(f"demo-{os.getpid()}", log_level=logging.ERROR)
    rows = []
    with Launcher(cell_config, config) as launcher:
        launcher.supervise(lambda: launcher.has_started or stop.is_raised)
        processes = f"a base station and {len(launcher.pids) - 1} device processes"
        typer.echo(
            f"    {cell_config.policy.name} runs in {processes}, at one slot a millisecond", err=as_json
        )
        for command in commands:
            if stop.is_raised:
                break
            typer.echo(f"$ slotwise {command}", err=as_json)
            status = _run_command(command, config.cell, launcher, stop)
            rows.append({key: status[key] for key in ("policy", "preference", "slots")} | status["recent"])
            typer.echo(f"    {_format_metrics(status['recent'])}", err=as_json)
        status_view.print_warnings(launcher.finish())
    return rows


def _run_command(command: str, cell: str, launcher: "Launcher", stop: "StopSignal") -> dict[str, Any]:
    """Send `command` to the cell, and return its status once it has settled."""
    from slotwise_runtime.daemon.processes import run_in_child
    from slotwise_runtime.transport.control_client import Operator

    def send_command() -> None:
        os.nice(19)
        with Operator(cell) as operator:
            match command.split():
                case ["preference", preference]:
                    operator.set_preference(float(preference))
                case ["swap", policy]:
                    operator.swap(policy)

    run_in_child("the operator", send_command)
    end_time = time.monotonic() + _SETTLING_S
    launcher.supervise(lambda: stop.is_raised or time.monotonic() > end_time)
    with Operator(cell) as operator:
        return operator.status()


def _format_metrics(metrics: dict[str, Any]) -> str:
    text = {key: format_value(metrics, key) for key in metrics}
    if metrics.get("late_ratio") is not None:
        summary = (
            f"{text['best_effort_mbps']} Mbit/s of best effort, {metrics['late_ratio']:.2%} of packets late"
        )
    elif "fairness" in metrics:
        summary = f"{text['throughput_mbps']} Mbit/s, fairness {text['fairness']}"
    else:
        summary = f"URLLC score {text['urllc_score']}, collisions {text['collisions']}"
    return f"{summary}, {metrics['on_time_ratio'] or 0:.1%} of slots on time"

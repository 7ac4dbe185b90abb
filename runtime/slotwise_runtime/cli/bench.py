"""`slotwise bench`."""

from typing import Annotated

import typer

from slotwise_runtime.cli import daemon_options, options, output, status_view

_STAGES = {
    "wake": "grid to start",
    "reply": "poll to reply",
    "round": "start to last reply",
    "decide": "update and decision",
}


def run_bench(
    scenario: options.Scenario = "moq-paper",
    policy: options.Policy = None,
    slots: Annotated[
        int, typer.Option(metavar="N", min=200, max=2**52, help="On the real-time clock.")
    ] = 5000,
    pin: daemon_options.Pin = None,
    priority: daemon_options.Priority = False,
    spin: daemon_options.Spin = None,
    lead: daemon_options.Lead = True,
    as_json: options.Json = False,
) -> None:
    """Find out whether this machine holds a cell's clock."""
    from slotwise_runtime.daemon import bench, setup

    process = daemon_options.build_process_options(pin, priority, spin)
    config = setup.load_cell_config(scenario, policy, slots=slots, lead=lead)
    result = bench.run_benchmark(config, process, lambda stage: typer.echo(f"measuring {stage}", err=True))
    if as_json:
        output.print_json(result)
        return
    cpu, memory, shortest = result["cpu_cores"], result["memory_mb"], result["shortest_slot_ms"]
    stages = {label: result["latency_us"][stage] for stage, label in _STAGES.items()}
    stages[f"bare echo, {result['devices']} devices"] = result["echo_us"]
    rows = [
        {"microseconds": label} | {k: v and round(v) for k, v in us.items()} for label, us in stages.items()
    ]
    verdict = "holds" if result["holds"] else "does not hold"
    output.create_console().print(
        f"This machine {verdict} {scenario} under {result['policy']}:",
        f"{result['on_time_ratio']:.2%} of {slots:,} slots of {result['slot_ms']:g} ms were on time.\n",
        output.render_table(rows),
        f"\nShortest slot with {bench.MIN_ON_TIME_RATIO:.0%} on time: "
        + (f"{shortest:g} ms" if shortest else "none tried"),
        f"Lockstep: {result['lockstep_slots_per_s']:,.0f} slots/s, "
        f"and {result['lockstep_slot_us']:.0f} us for the median slot",
        f"CPU: {cpu['station']:.2f} cores for the base station and {cpu['devices']:.2f} for the devices, "
        f"of {cpu['available']}",
        f"Memory: {memory['largest_agent_rss']:.0f} MB resident an agent, "
        f"{memory['total_pss']:.0f} MB (PSS) in all",
        sep="\n",
    )
    status_view.print_warnings(result)

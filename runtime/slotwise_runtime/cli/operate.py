"""The operator's commands: `status`, `preference`, `swap`, `reconfigure`, `stop`, `watch` and `keys`."""

from pathlib import Path
from typing import Annotated

import typer

from slotwise_runtime.cli import options, output, status_view
from slotwise_runtime.cli.daemon_options import Cell, Connect, Key
from slotwise_runtime.cli.input_notes import report_input_notes
from slotwise_runtime.errors import UserError, format_names
from slotwise_runtime.policies.downlink.preference import check_preference


def show_status(
    cell: Cell = "default", connect: Connect = None, key: Key = None, as_json: options.Json = False
) -> None:
    """Show a running cell's metrics and devices."""
    from slotwise_runtime.transport.control_client import Operator

    with Operator(cell, connect, key) as operator:
        result = operator.status()
    status_view.print_status(result, as_json=as_json)


def set_preference(
    weight: Annotated[
        float | None,
        typer.Argument(metavar="W", callback=check_preference, help="Weight of throughput, 0 to 1."),
    ] = None,
    fairness: Annotated[
        float | None, typer.Option(metavar="J", help="Steer W so that the recent fairness stays at this.")
    ] = None,
    cell: Cell = "default",
    connect: Connect = None,
    key: Key = None,
    as_json: options.Json = False,
) -> None:
    """Move a running cell between throughput (1) and fairness (0)."""
    from slotwise_runtime.transport.control_client import Operator

    if (weight is None) == (fairness is None):
        raise UserError("give either W, from 0 to 1, or --fairness J")
    if fairness is not None and not 0 < fairness <= 1:
        raise UserError(f"fairness is Jain's index, above 0 and up to 1, and {fairness:g} is not")
    with Operator(cell, connect, key) as operator:
        result = (
            operator.set_preference(weight or 0.0) if fairness is None else operator.set_fairness(fairness)
        )
    if as_json:
        output.print_json(result)
    else:
        setting = f"W = {weight:g}" if fairness is None else f"W is steered for fairness {fairness:g}"
        typer.echo(f"{setting} from slot {result['effective_slot']}")
    status_view.print_warnings(result)


def swap_policy(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help=options.POLICY_HELP)],
    cell: Cell = "default",
    connect: Connect = None,
    key: Key = None,
    as_json: options.Json = False,
) -> None:
    """Change a running cell's policy, after checking the new one."""
    from slotwise_runtime.transport.control_client import Operator

    with Operator(cell, connect, key) as operator:
        result = operator.swap(policy)
    if as_json:
        output.print_json(result)
    else:
        typer.echo(f"{result['policy']} decides from slot {result['effective_slot']}")


def reconfigure_cell(
    scenario: options.Scenario,
    policy: Annotated[
        str | None,
        typer.Option(
            "--policy", metavar="POLICY", help="Default: the running one, if it serves the new table."
        ),
    ] = None,
    cell: Cell = "default",
    connect: Connect = None,
    key: Key = None,
    as_json: options.Json = False,
) -> None:
    """Add, remove or edit the devices of a running uplink cell."""
    from slotwise_runtime.scenario.load import load_scenario
    from slotwise_runtime.transport.control_client import Operator

    with Operator(cell, connect, key) as operator:
        loaded_scenario = load_scenario(scenario)
        report_input_notes(loaded_scenario)
        result = operator.reconfigure(loaded_scenario, policy)
    if as_json:
        output.print_json(result)
        return
    previous = result["previous_policy"]
    change = f" in place of {previous}" if previous != result["policy"] else ""
    typer.echo(f"{scenario} applies from slot {result['effective_slot']}, with {result['policy']}{change}")
    for kind in ("added", "removed", "edited"):
        if result[kind]:
            typer.echo(f"{kind}: {format_names(result[kind])}")


def stop_cell(
    cell: Cell = "default", connect: Connect = None, key: Key = None, as_json: options.Json = False
) -> None:
    """End a running cell and its devices, and show its metrics."""
    from slotwise_runtime.transport.control_client import Operator

    with Operator(cell, connect, key) as operator:
        result = operator.stop()
    status_view.print_status(result, as_json=as_json)


def watch_cell(cell: Cell = "default", connect: Connect = None, key: Key = None) -> None:
    """Follow a running cell. The arrow keys move the preference, and q leaves."""
    from slotwise_runtime.cli import watch
    from slotwise_runtime.transport.control_client import Operator

    with Operator(cell, connect, key) as operator:
        watch.watch_cell(operator)


def create_keys(
    scenario: Annotated[
        str | None, typer.Argument(metavar="[SCENARIO]", help="Make a key for each of its devices.")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The directory of keys. Keys that are there stay.")
    ] = Path("keys"),
    device: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Make this device's key. Repeats.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Make the keys for a cell on several hosts."""
    from slotwise_runtime.scenario.devices import DeviceNames
    from slotwise_runtime.scenario.load import load_scenario
    from slotwise_runtime.transport.keys import make_keys

    names = [each.name for each in load_scenario(scenario).devices] if scenario else []
    names += [DeviceNames().register(name, "--device", "") for name in device or ()]
    written = [str(path) for path in make_keys(out, names)]
    if as_json:
        output.print_json({"folder": str(out), "written": written})
    else:
        typer.echo("\n".join(f"Wrote {path}" for path in written) or f"{out} already holds these keys")

"""`slotwise edgeric`."""

from typing import Annotated

import typer

from slotwise_runtime.cli import options, status_view
from slotwise_runtime.cli.daemon_options import DaemonOptions
from slotwise_runtime.cli.option_groups import expand_option_groups
from slotwise_runtime.errors import UserError, format_unknown_name


@expand_option_groups
def run_bridge(
    bandwidth_mhz: Annotated[float, typer.Option(metavar="N", help="The cell's bandwidth.")],
    daemon: DaemonOptions,
    metrics: Annotated[
        str, typer.Option(metavar="ENDPOINT", help="Where the gNB publishes.")
    ] = "ipc:///tmp/metrics_data",
    weights: Annotated[
        str, typer.Option(metavar="ENDPOINT", help="Where the gNB looks for answers.")
    ] = "ipc:///tmp/control_weights",
    policy: options.Policy = None,
    preference: options.Preference = 0.5,
    slot_ms: Annotated[float, typer.Option(metavar="MS", help="1 at 15 kHz, 0.5 at 30 kHz.")] = 1.0,
    cqi_table: Annotated[
        str, typer.Option(metavar="cqi|cqi256", help="cqi if its mcs_table is qam64, cqi256 if qam256.")
    ] = "cqi256",
    buffer_bytes: Annotated[
        int, typer.Option(metavar="N", min=1, max=2**32, help="A device's buffer.")
    ] = 300_000,
    idle_weights: Annotated[
        bool, typer.Option(help="Spare idle devices, and those behind on the uplink, a weight of 0.")
    ] = True,
    allow_remote: Annotated[
        bool, typer.Option("--allow-remote", help="Allow endpoints off this host.")
    ] = False,
    spin: Annotated[bool, typer.Option(help="Keep the core awake while the gNB runs.")] = True,
) -> None:
    """Schedule the downlink of an srsRAN gNB with the EdgeRIC hooks."""
    from slotwise_runtime.daemon import edgeric, setup
    from slotwise_runtime.daemon.processes import StopSignal
    from slotwise_runtime.daemon.prometheus import export_metrics
    from slotwise_runtime.edgeric.config import GnbConfig
    from slotwise_runtime.mac.config import CellConfig
    from slotwise_runtime.phy.link_adaptation import CQI_EFFICIENCY
    from slotwise_runtime.policies import registry
    from slotwise_runtime.scenario.ranges import KEY_RANGES

    KEY_RANGES["bandwidth_mhz"].check(bandwidth_mhz, f"--bandwidth-mhz {bandwidth_mhz:g}")
    KEY_RANGES["slot_ms"].check(slot_ms, f"--slot-ms {slot_ms:g}")
    if cqi_table not in CQI_EFFICIENCY:
        raise UserError(format_unknown_name("CQI table", cqi_table, CQI_EFFICIENCY))
    for endpoint in (metrics, weights):
        edgeric.check_gnb_endpoint(endpoint, allow_remote=allow_remote)
    config = daemon.build_config(spin)
    gnb = GnbConfig(bandwidth_mhz, slot_ms, cqi_table, buffer_bytes, idle_weights)
    scenario = gnb.create_scenario()
    spec, fallback = registry.resolve_policy(policy, scenario, live=True), registry.resolve_fallback(scenario)
    allowed_code = setup.resolve_allowed_code(scenario)
    cell_config, config = setup.apply_saved_settings(
        CellConfig(scenario, spec, fallback, preference=preference, bridged=True, allowed_code=allowed_code),
        config,
    )
    stop = StopSignal()
    with export_metrics(daemon.prometheus, daemon.cell):
        status = edgeric.run_bridge(cell_config, gnb, metrics, weights, config, stop)
    status_view.print_status(status, as_json=daemon.as_json)

"""`slotwise run`, `slotwise bs` and `slotwise device`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from slotwise_runtime.cli import daemon_options, options, status_view
from slotwise_runtime.cli.daemon_options import DaemonOptions
from slotwise_runtime.cli.input_notes import report_input_notes
from slotwise_runtime.cli.option_groups import expand_option_groups
from slotwise_runtime.daemon.logs import LogFormat
from slotwise_runtime.errors import UserError

if TYPE_CHECKING:
    from slotwise_runtime.daemon.agent import OnlineTrainingConfig
    from slotwise_runtime.mac.config import CellConfig


@dataclass(frozen=True)
class LearningOptions:
    learn: Annotated[
        bool, typer.Option("--learn", help="Learn over the air (uplink, lockstep, train extra).")
    ] = False
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="With --learn: the directory for the weights.")
    ] = None
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="With --learn: change a hyperparameter."),
    ] = None

    def build_config(self, rounds: int | None = None) -> "OnlineTrainingConfig | None":
        from slotwise_runtime.daemon.agent import OnlineTrainingConfig

        if not self.learn:
            if self.out or self.overrides or rounds:
                raise UserError("--out, --rounds and --set go with --learn")
            return None
        if self.out is None:
            raise UserError("--learn needs --out RUN, the directory for the weights")
        return OnlineTrainingConfig(self.out, (*[f"rounds={rounds}"] * bool(rounds), *(self.overrides or ())))


@dataclass(frozen=True)
class CellOptions:
    """The options of `run` and `bs` that describe the cell."""

    scenario: options.Scenario
    policy: options.Policy = None
    preference: options.Preference = 0.5
    slots: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=2**52, help="Default: until stopped.")
    ] = None
    seed: options.Seed = 0
    clock: Annotated[
        Literal["realtime", "lockstep"] | None,
        typer.Option(help="Hold the slot length (default), or wait for replies."),
    ] = None
    listen: Annotated[
        list[str] | None, typer.Option(metavar="ENDPOINT", help="Also take devices here, as tcp://HOST:PORT.")
    ] = None
    spin: daemon_options.Spin = None
    lead: daemon_options.Lead = True
    allow_remote: daemon_options.AllowRemote = False
    rounds: Annotated[int | None, typer.Option(metavar="N", min=1, max=100, help="With --learn: rounds.")] = (
        None
    )

    def load_config(self, *, learn: bool, grace_s: float | None = None) -> "CellConfig[Any]":
        from slotwise_runtime.daemon.setup import load_cell_config
        from slotwise_runtime.mac.config import Clock
        from slotwise_runtime.policies.uplink.exploration import ONLINE_CYCLES, ONLINE_ROUNDS

        if learn and self.clock == "realtime":
            raise UserError("--learn needs the lockstep clock, since a learner trains between two slots")
        config = load_cell_config(
            self.scenario, self.policy, seed=self.seed, preference=self.preference, slots=self.slots,
            clock=Clock(self.clock or ("lockstep" if learn else "realtime")), lead=self.lead, grace_s=grace_s,
            learning=(self.rounds or ONLINE_ROUNDS, ONLINE_CYCLES) if learn else None,
            allow_remote=self.allow_remote,
        )  # fmt: skip
        report_input_notes(config.scenario)
        return config


@expand_option_groups
def run_cell(cell_options: CellOptions, daemon: DaemonOptions, learning: LearningOptions) -> None:
    """Run a cell: a base station, and one process for each device."""
    from msgspec.structs import replace

    from slotwise_runtime.daemon import setup
    from slotwise_runtime.daemon.launcher import Launcher
    from slotwise_runtime.daemon.processes import StopSignal
    from slotwise_runtime.daemon.prometheus import export_metrics

    training = learning.build_config(cell_options.rounds)
    config = daemon.build_config(cell_options.spin, cell_options.listen or ())
    cell_config = cell_options.load_config(learn=learning.learn)
    if training:
        schedule = setup.check_online_run(training, fresh=True, overwrite=daemon.overwrite)
        cell_config = replace(cell_config, learning=schedule)
    cell_config, config = setup.apply_saved_settings(cell_config, config)
    stop = StopSignal()
    with export_metrics(daemon.prometheus, daemon.cell), Launcher(cell_config, config, training) as launcher:
        if training:
            setup.clear_online_run(training, overwrite=daemon.overwrite)
        launcher.supervise(lambda: stop.is_raised)
        status = launcher.finish()
    status_view.print_status(status, as_json=daemon.as_json)
    if training and not (daemon.as_json or status["warnings"]):
        typer.echo(f"Next: slotwise export {training.run_directory} --out MODEL")


@expand_option_groups
def run_base_station(
    cell_options: CellOptions,
    daemon: DaemonOptions,
    learning: LearningOptions,
    grace_s: Annotated[
        float, typer.Option(metavar="S", min=0, help="How long after a hello slot 0 waits for more devices.")
    ] = 3.0,
) -> None:
    """Run a base station alone. Its devices are started with `slotwise device`."""
    from slotwise_runtime.daemon import base_station, setup
    from slotwise_runtime.daemon.processes import StopSignal
    from slotwise_runtime.daemon.prometheus import export_metrics

    if learning.overrides:
        raise UserError("a base station trains nothing: give --set to each device")
    if not learning.learn:
        learning.build_config(cell_options.rounds)
    config = daemon.build_config(cell_options.spin, cell_options.listen or ())
    cell_config = cell_options.load_config(learn=learning.learn, grace_s=grace_s)
    cell_config, config = setup.apply_saved_settings(cell_config, config)
    stop = StopSignal()
    with export_metrics(daemon.prometheus, daemon.cell):
        status = base_station.run_base_station(cell_config, config, stop)
    status_view.print_status(status, as_json=daemon.as_json)


@expand_option_groups
def run_device(
    name: Annotated[str, typer.Option(metavar="DEVICE", help="The device's name in the scenario.")],
    learning: LearningOptions,
    scenario: Annotated[
        str | None, typer.Argument(metavar="[SCENARIO]", help="Default: the base station's.")
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            metavar="POLICY", callback=options.allow_policy_code, help="Default: the base station's."
        ),
    ] = None,
    allow_code: options.AllowCode = None,
    seed: options.OptionalSeed = None,
    cell: daemon_options.Cell = "default",
    connect: daemon_options.Connect = None,
    key: daemon_options.Key = None,
    allow_remote: daemon_options.AllowRemote = False,
    log_format: daemon_options.Logs = LogFormat.TEXT,
    pin: daemon_options.Pin = None,
    priority: daemon_options.Priority = False,
    as_json: options.Json = False,
) -> None:
    """Run one device. It waits for its base station, and takes from it whatever is not given."""
    import secrets
    import unicodedata

    from slotwise_runtime.cli.output import print_json
    from slotwise_runtime.daemon import agent, setup
    from slotwise_runtime.daemon.logs import log_to_stderr
    from slotwise_runtime.daemon.processes import StopSignal
    from slotwise_runtime.mac.device import DeviceConfig
    from slotwise_runtime.policies import user_code
    from slotwise_runtime.transport.endpoints import Address

    name = unicodedata.normalize("NFC", name)
    training = learning.build_config()
    address = Address(cell, connect, key)
    address.get_endpoint("devices")
    process = daemon_options.build_process_options(pin, priority)
    loaded_scenario = spec = None
    if scenario is not None:
        loaded_scenario, spec = setup.load_device_scenario(scenario, name, policy, learning=learning.learn)
        report_input_notes(loaded_scenario)
    elif policy and user_code.is_code_reference(policy) and not training:
        spec = user_code.get_allowed_code(policy).spec
    elif policy or training:
        raise UserError("--policy and --learn need the SCENARIO, against which they are checked")
    if loaded_scenario is None or loaded_scenario.link == "uplink":
        user_code.import_allowed_code()
    if training:
        setup.check_online_run(training, fresh=False)
    process.apply()
    stop = StopSignal()
    with log_to_stderr(log_format):
        config = DeviceConfig(name, secrets.randbits(52), os.getpid(), seed, spec, allow_remote=allow_remote)
        device = agent.run_device(loaded_scenario, config, address, training, stop)
    if as_json:
        reply_count, dropped_count = (device.reply_count, device.dropped_count) if device else (0, 0)
        print_json({"name": name, "answered": reply_count, "dropped_messages": dropped_count})

"""`slotwise run`: a base station and one process for each device, kept alive and ended together."""

import dataclasses
import logging
import math
import os
import secrets
import selectors
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from slotwise_runtime.daemon import agent, base_station, logs
from slotwise_runtime.daemon.config import DaemonConfig
from slotwise_runtime.daemon.placement import CorePlacement
from slotwise_runtime.daemon.processes import ChildDiedError, ChildProcess, StopSignal
from slotwise_runtime.daemon.realtime import ProcessOptions, freeze_heap, raise_file_limit
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.mac.device import DeviceConfig
from slotwise_runtime.mac.uplink.reconfiguration import TableNotice
from slotwise_runtime.policies import registry, user_code
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.own_packets import create_live_sender
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.addresses import check_no_loop
from slotwise_runtime.scenario.schema import Scenario
from slotwise_runtime.transport.endpoints import Address

_MIN_BACKOFF_S, _MAX_BACKOFF_S = 1.0, 30.0
_STATION_TIMEOUT_S = 5.0
_SUPERVISION_INTERVAL_S = 0.1


@dataclasses.dataclass
class _Agent:
    name: str
    scenario: Scenario
    child: ChildProcess[None] | None = None
    start_time: float = 0.0
    """When its process started, or is due to."""
    backoff_s: float = _MIN_BACKOFF_S


class Launcher:
    """It holds no socket and no thread, so it can fork at any time. Leaving the `with` ends every process."""

    def __init__(
        self,
        cell_config: CellConfig[Any],
        config: DaemonConfig,
        training: agent.OnlineTrainingConfig | None = None,
        get_address: Callable[[str], Address] | None = None,
    ) -> None:
        self._cell_config, self._config, self._training = cell_config, config, training
        self._get_address = get_address or (lambda _: Address(config.cell))
        self._agents = [_Agent(device.name, cell_config.scenario) for device in cell_config.scenario.devices]
        self._placement: CorePlacement | None = None
        self._stack = ExitStack()
        self.has_started = False
        self.final_status: dict[str, Any] | None = None

    def __enter__(self) -> "Launcher":
        check_no_loop(self._cell_config.scenario.devices)
        raise_file_limit()
        is_pinned = self._config.process.cpus or sys.platform != "linux" or len(os.sched_getaffinity(0)) == 1
        scenario = self._cell_config.scenario
        # An NR slot wakes several devices, which can run side by side.
        if scenario.link == "downlink" and scenario.radio.model == "shannon" and not is_pinned:
            self._placement = CorePlacement()
        self._preload_kernels()
        freeze_heap()
        config = dataclasses.replace(
            self._config, process=self._apply_placement(self._config.process), stops_on_signal=True
        )
        self._station: ChildProcess[dict[str, Any]] = ChildProcess(
            "the base station",
            lambda notify: base_station.run_base_station(
                self._cell_config, config, StopSignal((signal.SIGTERM,)), notify
            ),
        )
        with ExitStack() as stack:
            stack.callback(self._kill_all)
            # No agent starts before the sockets are ours, or it would join somebody else's cell.
            self._station.receive_message()
            self._selector = stack.enter_context(selectors.PollSelector())
            self._selector.register(self._station.connection, selectors.EVENT_READ)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def pids(self) -> list[int]:
        """The base station's, then those of the agents that run."""
        children: list[ChildProcess[Any]] = [
            self._station,
            *(each.child for each in self._agents if each.child),
        ]
        return [child.process.pid for child in children if child.process.pid]

    def supervise(self, is_done: Callable[[], bool] = lambda: False) -> None:
        """Start and restart the agents until `is_done`, or until the cell ends and has a `final_status`."""
        while self.final_status is None and not is_done():
            for each in self._agents:
                if each.child is None and time.monotonic() >= each.start_time:
                    self._start_agent(each)
            ready = [key.data for key, _ in self._selector.select(_SUPERVISION_INTERVAL_S)]
            if None in ready:
                self._read_station_message()
                continue
            for each in ready:
                self._handle_agent_exit(each)
            if self._placement and self.has_started:
                self._placement.review(self.pids)

    def finish(self) -> dict[str, Any]:
        """End the cell if it still runs, and return its final status."""
        if self.final_status is None:
            self._station.process.terminate()
            if self._station.process.is_alive():
                os.kill(self.pids[0], signal.SIGCONT)
        while self.final_status is None:
            # Before slot 0, the base station may still be compiling its kernels.
            if not self._station.connection.poll(_STATION_TIMEOUT_S * (1 if self.has_started else 12)):
                raise ChildDiedError("the base station did not end in time, and was killed")
            self._read_station_message()
        return self.final_status

    def _apply_placement(self, options: ProcessOptions) -> ProcessOptions:
        return (
            options._replace(cpus=frozenset({self._placement.cpu}), owns_core=True)
            if self._placement
            else options
        )

    def _preload_kernels(self) -> None:
        """Load a policy that needs numba before the fork, so that the agents share one import.

        A user's code is imported after the fork, since it may start threads.
        """
        config = self._cell_config
        if (
            config.scenario.link == "uplink"
            and not config.learning
            and not user_code.is_code_spec(config.policy)
        ):
            policy = registry.load_policy(config.policy, "uplink")
            if policy.capabilities.uses_kernels:
                create_live_sender(policy, Seat(config.scenario.devices, [0], Seed(config.seed)))

    def _read_station_message(self) -> None:
        message = self._station.receive_message()
        if message == base_station.STARTED:
            self.has_started = True
        elif isinstance(message, TableNotice):
            self._update_agents(message)
        else:
            self.final_status = message

    def _update_agents(self, notice: TableNotice) -> None:
        """Start the agents that a table adds. Once it is active, end those that it does not have."""
        names = {device.name for device in notice.scenario.devices}
        added = names - {each.name for each in self._agents}
        self._agents += [_Agent(name, notice.scenario) for name in sorted(added)]
        if notice.is_active:
            for each in self._agents:
                each.scenario = notice.scenario
                if each.name not in names:
                    self._close_agent(each)
            self._agents = [each for each in self._agents if each.name in names]

    def _start_agent(self, due: _Agent) -> None:
        cell_config = self._cell_config
        options = self._apply_placement(self._config.process.exclude_own_cpus())
        # The first agents load the cell's policy while the base station starts. A later one asks for it.
        seed, spec = (None, None) if self.has_started else (cell_config.seed, cell_config.policy)

        def run_agent(_notify: object) -> None:
            # The base station logs what happens to its devices, but only an agent has its policy's traceback.
            logs.log_errors_directly(self._config.log_format)
            if due.scenario.link == "uplink":
                user_code.import_allowed_code()
            config = DeviceConfig(
                due.name,
                secrets.randbits(52),
                os.getpid(),
                seed,
                spec,
                adopts=True,
                allow_remote=cell_config.allow_remote,
            )
            address, stop = self._get_address(due.name), StopSignal(())
            downloader = agent.create_downloader(due.name, address, stop)
            device = agent.create_device(due.scenario, config, downloader, self._training)
            options.apply()
            agent.run_device_loop(device, address, stop)

        due.child, due.start_time = ChildProcess(due.name, run_agent), time.monotonic()
        self._selector.register(due.child.connection, selectors.EVENT_READ, due)

    def _handle_agent_exit(self, ended: _Agent) -> None:
        assert ended.child
        now = time.monotonic()
        if now - ended.start_time > _MAX_BACKOFF_S:
            ended.backoff_s = _MIN_BACKOFF_S
        try:
            ended.child.receive_message()
            ended.start_time = math.inf
        except UserError as error:
            if not self.has_started and not isinstance(error, ChildDiedError):
                raise
            fields = {
                "levelno": logging.WARNING,
                "levelname": "WARNING",
                "event": "restart",
                "device": ended.name,
            }
            message = f"{error}. Starting {ended.name} again in {ended.backoff_s:g} s"
            logs.write_record(logging.makeLogRecord(fields | {"msg": message}), self._config.log_format)
            ended.start_time = now + ended.backoff_s
            ended.backoff_s = min(2 * ended.backoff_s, _MAX_BACKOFF_S)
        finally:
            self._close_agent(ended)

    def _close_agent(self, ended: _Agent) -> None:
        if ended.child:
            self._selector.unregister(ended.child.connection)
            ended.child.close()
            ended.child = None

    def _kill_all(self) -> None:
        children = [each.child for each in self._agents if each.child]
        for child in children:
            child.process.kill()
        for child in children:
            child.close()
        self._station.process.terminate()
        self._station.close(0 if self.final_status else 1)

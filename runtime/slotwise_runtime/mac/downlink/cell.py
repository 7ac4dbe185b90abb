"""A live downlink cell: its simulator, its scheduler, and devices that come and go."""

import logging
import math
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from slotwise_protocol.limits import MAX_DEVICES
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.errors import UserError
from slotwise_runtime.jit import compile_package_kernels
from slotwise_runtime.mac import events
from slotwise_runtime.mac.cell import Cell, MetricArrays, Span
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.mac.device_entry import DeviceEntry
from slotwise_runtime.mac.downlink.accounting import SNAPSHOT_SLOTS, Accounting
from slotwise_runtime.mac.downlink.reported_inputs import ReportedInputs
from slotwise_runtime.mac.events import Journal, Timing
from slotwise_runtime.metrics import downlink as metrics
from slotwise_runtime.metrics.counters import RECENT_SLOTS
from slotwise_runtime.metrics.status import CellStatus
from slotwise_runtime.models.network import ModelError
from slotwise_runtime.phy.link_adaptation import compute_packets_per_mbps
from slotwise_runtime.phy.nr_channel import Cqis, compute_cqi_rates
from slotwise_runtime.policies.base import Policy
from slotwise_runtime.policies.downlink.base import Scheduler
from slotwise_runtime.policies.downlink.baselines import schedule_max_weight
from slotwise_runtime.policies.downlink.fairness_controller import FairnessController
from slotwise_runtime.policies.registry import load_policy
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.flows import Flow
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.sim import nr_link
from slotwise_runtime.sim.downlink import Action, DownlinkSimulator
from slotwise_runtime.sim.downlink_inputs import convert_reports
from slotwise_runtime.traffic.queues import BACKLOG, COUNTER_ROWS, ELIGIBLE, NO_DEVICE, SERVED

log = logging.getLogger(__name__)

_KERNEL_PACKAGES = (
    "policies.downlink",
    "sim.downlink",
    "traffic.queues",
    "traffic.packet_buffers",
    "traffic.delay_bins",
)


class DownlinkCell(Cell[DownlinkScenario]):
    """Each slot is `decide`, then `end_slot` or `end_nr_slot`. Arrays are float32 of shape (1, devices)."""

    counter_count = COUNTER_ROWS

    def __init__(self, config: CellConfig[DownlinkScenario], journal: Journal | None = None) -> None:
        super().__init__(config, journal)
        scenario = config.scenario
        # All of them, because a swap or a fallback must not wait for numba.
        compile_package_kernels(*(f"slotwise_runtime.{name}" for name in _KERNEL_PACKAGES))
        self.preference = config.preference
        self.packets_per_mbps = compute_packets_per_mbps(scenario.slot_ms, scenario.packet_bits)
        self.rate_mbps: Floats = np.zeros((1, len(self.devices)), np.float32)
        """The latest rates. The caller writes a slot's rates here before `end_slot`."""
        self.granted: dict[int, int] | None = None
        """This slot's devices, each with its mask of sub-bands. `None` until the slot is decided."""
        self._inputs = ReportedInputs(scenario)
        self.flows = self._inputs.flows
        self.simulator = DownlinkSimulator(self._inputs, measure_delays=not config.bridged)
        self.queues = self.simulator.queues
        self._totals: Floats = self.simulator.counters[:, 0]
        self._eligible: list[int] | None = None
        self.cqi: Cqis = np.zeros((len(self.devices), scenario.radio.subbands), np.uint8)
        """On NR, the reports that the next decision sees, shape (devices, sub-bands)."""
        if self.simulator.link:
            compile_package_kernels("slotwise_runtime.sim.nr_link")
            self._cqi_rates = compute_cqi_rates(scenario)
        self.policy, self._scheduler = self._load_policy(config.policy)
        self._controller: FairnessController | None = None
        if config.fairness_target is not None and self.policy.capabilities.uses_preference:
            self._controller = FairnessController(config.fairness_target, self.preference)
        self._accounting = Accounting()

    @property
    def totals(self) -> Floats:
        return self._totals

    @property
    def fairness_target(self) -> float | None:
        return self._controller.target if self._controller else None

    @property
    def next_undecided_slot(self) -> int:
        return self.slot + (self.granted is not None)

    def get_block(self, index: int) -> tuple[int, list[int]]:
        """Return the number and the fields of the HARQ process that a granted NR device is sent."""
        link = self.simulator.link
        assert link
        process = link.grants.item(0, index, nr_link.PROCESS)
        return process, link.processes[0, index, process].tolist()

    def set_preference(self, preference: float) -> dict[str, Any]:
        self.preference, self._controller = preference, None
        log.info(
            f"the preference is {preference:g} from slot {self.next_undecided_slot}",
            extra={"event": "preference"},
        )
        return self._describe_preference()

    def set_fairness_target(self, target: float) -> dict[str, Any]:
        if not self.policy.capabilities.uses_preference:
            raise UserError(f"{self.policy.name} has no preference to steer: `slotwise swap moq` first")
        self._controller = FairnessController(target, self.preference)
        log.info(
            f"the fairness target is {target:g} from slot {self.next_undecided_slot}",
            extra={"event": "fairness"},
        )
        return self._describe_preference()

    def prepare_policy(self, spec: PolicySpec, failure: str | None = None) -> Callable[[], int]:
        """Load a policy without changing the cell, in any thread. Returns a function that activates it."""
        return partial(self._activate_policy, spec, *self._load_policy(spec), failure)

    def connect_device(
        self, name: str, pid: int | None, flow: Flow, rate_mbps: float, cqi: bytes = b""
    ) -> int:
        """Return the device's index. Only a device that joins before slot 0 gets the initial buffer.

        On NR, one report in `cqi` replaces `rate_mbps`.
        """
        index = self.device_indices[name] if name in self.device_indices else self._allocate_index(name)
        queues, scenario = self.queues, self.config.scenario
        if self.journal:
            own_flow = None if flow == Flow(flow.packets_per_s, scenario.packet_bits) else flow
            self.journal(
                events.DeviceJoined(self.slot, name, pid, flow.packets_per_s, rate_mbps, own_flow, cqi)
            )
        self.flows[index] = flow
        if self.simulator.buffers:
            self.simulator.configure_device(index, flow)
        if self.simulator.link:
            self.cqi[index] = np.frombuffer(cqi, np.uint8)
            self._apply_reports(self.cqi)
            rate = self._inputs.rate[0, index]
        else:
            self.rate_mbps[0, index] = rate_mbps
            rate = self.rate_mbps[0, index] * self.packets_per_mbps
        queues.rate[0, index] = rate
        if self.slot:
            arrivals = flow.packets_per_s * scenario.slot_ms / 1e3 * (flow.packet_bits / scenario.packet_bits)
            mean_served = min(self._estimate_mean_served(rate), math.inf if flow.is_full_buffer else arrivals)
            queues.mean_served[0, index] = queues.recent_served[0, index] = mean_served
            queues.mean_arrivals[0, index], queues.mean_rate[0, index] = max(arrivals, mean_served), rate
        elif scenario.initial_buffer == "full" and flow.traffic != "datagrams":
            self.simulator.fill_buffer(index, flow)
        self._mark_connected(index, pid)
        return index

    def disconnect_device(self, index: int, *, is_permanent: bool) -> None:
        """A silent device keeps its buffer. That of a device that leaves permanently is dropped."""
        super().disconnect_device(index, is_permanent=is_permanent)
        if not self.slot:
            self.devices[index].has_joined = False
        if is_permanent:
            self.devices[index].is_listed = False
            self.simulator.clear_device(index)
            if self.granted:
                self.granted.pop(index, None)
            if not self.slot:
                self._totals[:, index] = 0

    def add_datagrams(self, index: int, sizes: list[int]) -> int:
        """Offer a device's buffer datagrams of `sizes` bytes. It admits the first n, and n is returned."""
        if self.journal:
            self.journal(events.DatagramsArrived(self.slot, index, sizes))
        if (largest_bits := 8 * max(sizes)) > self.flows[index].packet_bits:
            # A policy sees the buffer's capacity in bits, which the backlog must not exceed.
            self.flows[index] = replace(self.flows[index], packet_bits=largest_bits)
            self.simulator.configure_device(index, self.flows[index])
        admitted_count = sum(
            self.simulator.enqueue_packet(index, 8 * size, count=len([*run])) for size, run in groupby(sizes)
        )
        if admitted_count < len(sizes):
            self.devices[index].dropped_datagrams["overflow"] += len(sizes) - admitted_count
        return admitted_count

    def decide(self, eligible: list[int]) -> int:
        """Grant this slot among the device indices `eligible`, a list that is not modified afterwards.

        Sets `granted`, and returns its first device or `NO_DEVICE`.
        """
        if eligible is not self._eligible:
            self._eligible = eligible
            mask = self.queues.state[ELIGIBLE, 0]
            mask[:] = 0
            mask[eligible] = 1
        try:
            action = self._run_scheduler(eligible) if eligible else np.array([NO_DEVICE])
        except ModelError as error:
            self.prepare_policy(self.config.fallback, str(error))()
            action = self._run_scheduler(eligible)
        simulator = self.simulator
        index: int
        if simulator.link:
            simulator.allocate_subbands(action)
            self.granted = subbands = simulator.link.list_grants()
            index = next(iter(subbands), NO_DEVICE)
        else:
            index = (simulator.select_device(action) if action.ndim > 1 else action).item()
            self.granted, subbands = {} if index == NO_DEVICE else {index: 1}, {}
        if self.journal:
            self.journal(events.GrantDecided(self.slot, self.preference, eligible, index, {**subbands}))
        return index

    def end_slot(
        self,
        timing: Timing,
        served: Floats,
        arrivals: Floats,
        backlog: Floats | None = None,
        *,
        packet_bits: Ints | None = None,
    ) -> None:
        """Step the paper's radio. A real base station's `backlog` replaces the simulated one.

        `packet_bits`, int32, has the sizes of the arrivals, once any has differed from the cell's.
        """
        if self.journal:
            arrays = (served.tobytes(), arrivals.tobytes(), self.rate_mbps.tobytes())
            self.journal(
                events.DownlinkSlotEnded(self.slot, timing, *arrays, _encode(backlog), _encode(packet_bits))
            )
        self._inputs.set_arrivals(arrivals, packet_bits)
        self._inputs.rate = self.rate_mbps * self.packets_per_mbps
        self.simulator.apply(served)
        if backlog is not None:
            self.queues.state[BACKLOG] = backlog
        self._finish_slot(timing)

    def end_nr_slot(
        self,
        timing: Timing,
        acks: dict[int, int],
        arrivals: Floats,
        packet_bits: Ints | None,
        cqi: Cqis | None,
    ) -> None:
        """Step the NR radio. A block without an entry in `acks` has failed. `cqi` replaces the reports."""
        if self.journal:
            own_acks = {index: int(ack) for index, ack in acks.items()}
            arrays = (arrivals.tobytes(), _encode(packet_bits), _encode(cqi))
            self.journal(events.NrSlotEnded(self.slot, timing, own_acks, *arrays))
        link = self.simulator.link
        assert link
        if self.granted is None:
            link.grants[0, :, nr_link.PROCESS] = nr_link.NO_PROCESS
        for index, ack in acks.items():
            link.grants[0, index, nr_link.FEEDBACK] = nr_link.ACK if ack else nr_link.NACK
        if cqi is not None:
            self._apply_reports(cqi)
        self._inputs.set_arrivals(arrivals, packet_bits)
        self.simulator.apply_feedback()
        self._finish_slot(timing)

    def include_earlier_cell(self, earlier: Self) -> None:
        super().include_earlier_cell(earlier)
        new_indices = {
            index: self.device_indices.get(device.name)
            for index, device in enumerate(earlier.devices)
            if device.has_joined
        }
        self._accounting.include_earlier(
            earlier._accounting, earlier.totals, earlier._get_delays(), new_indices
        )

    def get_status(self, *, final: bool = False) -> CellStatus:
        status = super().get_status(final=final)
        status.preference, status.fairness_target = self.preference, self.fairness_target
        status.fairness_target_state = self._controller.state if self._controller else None
        if self._controller and (warning := self._controller.warning):
            status.warnings.append(warning)
        return status

    def _describe_preference(self) -> dict[str, Any]:
        uses_preference = self.policy.capabilities.uses_preference
        return {
            "preference": self.preference,
            "effective_slot": self.next_undecided_slot,
            "fairness_target": self.fairness_target,
            "warnings": [] if uses_preference else [f"{self.policy.name} ignores the preference"],
        }

    def _load_policy(self, spec: PolicySpec) -> tuple[Policy, Scheduler]:
        policy = load_policy(spec, "downlink")
        return policy, policy.create_scheduler(self.config.scenario, Seed(self.config.seed))

    def _activate_policy(
        self, spec: PolicySpec, policy: Policy, scheduler: Scheduler, failure: str | None
    ) -> int:
        device_count = policy.capabilities.device_count
        if device_count not in (None, len(self.devices)):
            raise UserError(f"{policy.name} takes {device_count} devices, and this cell has had more")
        self._record_activation(spec, self.next_undecided_slot, failure)
        self.policy, self._scheduler = policy, scheduler
        if not policy.capabilities.uses_preference:
            self._controller = None
        return self.next_undecided_slot

    def _run_scheduler(self, eligible: list[int]) -> Action:
        action = self._scheduler(self.queues, self.preference)
        if len(eligible) < len(self.devices) and action.ndim == 1 and action.item() not in eligible:
            # A policy for a fixed number of devices ignores the mask.
            return schedule_max_weight(self.queues, self.preference)
        return action

    def _apply_reports(self, cqi: Cqis) -> None:
        inputs, self.cqi = self._inputs, cqi
        inputs.rate, inputs.subband_rates = convert_reports(cqi[None], self._cqi_rates)
        self.queues.subband_rates, self.rate_mbps = inputs.subband_rates, inputs.rate / self.packets_per_mbps

    def _finish_slot(self, timing: Timing) -> None:
        self.granted = None
        self._count_slot(timing)
        if not self.slot % SNAPSHOT_SLOTS:
            self._accounting.record_snapshot(self._get_delays())
        if self._controller and self._controller.is_due(self.slot):
            is_connected = [device.is_connected for device in self.devices]
            recent_served = self._window.compute_recent(self._totals)[SERVED, is_connected]
            self.preference = self._controller.update(float(metrics.compute_jain_index(recent_served)))

    def _estimate_mean_served(self, rate: float) -> float:
        """Return the others' mean service. From zero, a new device would get every slot for a while."""
        is_connected = [device.is_connected for device in self.devices]
        if not any(is_connected):
            return 0.0
        mean_served = self.queues.mean_served[0, is_connected].mean()
        if self.policy.capabilities.equalizes_service:
            return float(mean_served)
        return float(mean_served * max(rate / (self.queues.mean_rate[0, is_connected].mean() + 1e-9), 1))

    def _compute_metrics(self, span: Span) -> tuple[MetricArrays, MetricArrays]:
        cell_metrics, device_metrics = self._accounting.compute_metrics(
            self.config.scenario, self.devices, self.flows, self._get_delays(), span
        )
        if self.config.bridged:
            cell_metrics["drop_ratio"] *= np.nan
            device_metrics["drop_ratio"] *= np.nan
        return cell_metrics, device_metrics

    def _get_delays(self) -> Ints:
        """A real base station reports no delays."""
        buffers = self.simulator.buffers
        return buffers.delays if buffers else np.zeros((len(self.devices), 1), np.int64)

    def _allocate_index(self, name: str) -> int:
        """Add an index, or reuse that of a device that left long ago or, at the limit, is absent."""
        if self.policy.capabilities.device_count is not None:
            raise UserError(f"{self.policy.name} serves only the devices that it was trained on")
        first_guest = len(self.config.scenario.devices)
        absent = sorted(
            (device.is_listed, device.absent_from_slot, index)
            for index, device in enumerate(self.devices)
            if not device.is_connected and index >= first_guest
        )
        is_full = len(self.devices) >= MAX_DEVICES
        if absent and (is_full or absent[0][:2] < (False, self.slot - RECENT_SLOTS)):
            index = absent[0][2]
            self._retire_device(index)
            self.devices[index] = DeviceEntry(name)
        elif is_full:
            raise UserError(f"the cell is full: the limit is {MAX_DEVICES:,} devices")
        else:
            index = len(self.devices)
            self.devices.append(DeviceEntry(name))
            self.simulator.add_device(self.config.scenario.buffer_packets)
            self._inputs.add_device()
            self.cqi = np.pad(self.cqi, ((0, 1), (0, 0)))
            self._window.add_device()
            self._totals, self._eligible = self.simulator.counters[:, 0], None
            self.rate_mbps = np.pad(self.rate_mbps, ((0, 0), (0, 1)))
        self.device_indices[name] = index
        return index

    def _retire_device(self, index: int) -> None:
        """Fold a device into the cell's totals, so that memory stays flat however many devices pass."""
        self.simulator.clear_device(index)
        self._accounting.retire_device(index, self._totals[:, index], self._get_delays())
        self._totals[:, index] = 0
        self._window.clear_device(index)
        del self.device_indices[self.devices[index].name]


def _encode(array: NDArray[Any] | None) -> bytes | None:
    return None if array is None else array.tobytes()

"""A live uplink cell, as the base station accounts for it.

Its simulator regenerates every device's modelled traffic, so that an absent device stays in the score, and
queues the packets that a device announces instead. No policy sees that state.
"""

import logging
from bisect import bisect_right
from collections.abc import Iterable
from typing import Self

import numpy as np
from msgspec.structs import replace

from slotwise_protocol.limits import MAX_FEEDBACK_SLOTS
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.arrays import Ints
from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.jit import compile_package_kernels
from slotwise_runtime.mac import events
from slotwise_runtime.mac.cell import Cell, MetricArrays, Span
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.mac.device_entry import DeviceEntry
from slotwise_runtime.mac.events import Journal, Timing
from slotwise_runtime.metrics import uplink as metrics
from slotwise_runtime.metrics.counters import RECENT_SLOTS, OutcomeCounter
from slotwise_runtime.phy.collision_channel import IDLE, NACK
from slotwise_runtime.rng import BLOCK_SLOTS, Seed
from slotwise_runtime.scenario.schema import UplinkDeviceConfig, UplinkScenario
from slotwise_runtime.sim.uplink import EXPIRED, UplinkSimulator

log = logging.getLogger(__name__)


class UplinkCell(Cell[UplinkScenario]):
    def __init__(self, config: CellConfig[UplinkScenario], journal: Journal | None = None) -> None:
        super().__init__(config, journal)
        compile_package_kernels("slotwise_runtime.sim.uplink", "slotwise_runtime.traffic.delay_bins")
        self._announcing_names: set[str] = set()
        """The devices whose hello has `own_packets`."""
        self._rows = tuple(map(self._convert_row, config.scenario.devices))
        """A row for each of `devices`. It has no traffic if its device was removed or has own packets."""
        self.own_indices = {index for index, row in enumerate(config.scenario.devices) if row.ingress}
        self.simulator = UplinkSimulator(self._rows, Seed(config.seed), 1)
        self.switch_slot: int | None = None
        """The slot of the latest change of policy."""
        self.table_slot = 0
        """The slot of the latest change of table."""
        self.traffic_slots: dict[int, int] = {}
        """By device index, the slot from which its row applies, if that is not slot 0."""
        self._totals: Ints = self.simulator.totals[:, 0]
        self._feedback = b""
        self._outcomes = OutcomeCounter()
        self._recent_delay_indices: Ints = np.zeros(RECENT_SLOTS, np.int64)

    @property
    def totals(self) -> Ints:
        return self._totals

    def activate_policy(self, spec: PolicySpec, failure: str | None = None) -> int:
        """Call this between slots. Returns the first slot that the policy decides."""
        self._record_activation(spec, self.slot, failure)
        self.switch_slot = self.slot
        return self.slot

    def replace_table(self, scenario: UplinkScenario, fallback: PolicySpec) -> None:
        """Call this between slots, before `activate_policy`. A removed device stays in the cell's totals."""
        if self.journal:
            self.journal(events.TableReplaced(self.slot, scenario, fallback))
        self._load_rows(scenario)
        self.table_slot = self.slot
        original = self.config.original_fingerprint or self.config.scenario.compute_fingerprint()
        self.config = replace(
            self.config, scenario=scenario, fallback=fallback, original_fingerprint=original
        )
        extra = {"event": "reconfigure", "slot": self.slot}
        log.info(f"the table is {scenario.name} from slot {self.slot}", extra=extra)

    def connect_device(self, name: str, pid: int | None) -> int:
        if name not in self.device_indices or not self.devices[self.device_indices[name]].is_listed:
            raise UserError(
                format_unknown_name("device", name, (d.name for d in self.config.scenario.devices))
            )
        if self.journal:
            self.journal(events.DeviceJoined(self.slot, name, pid))
        self._mark_connected(self.device_indices[name], pid)
        return self.device_indices[name]

    def restart_traffic(self, index: int, *, has_own_packets: bool) -> None:
        """Expire a device's own packets. From now on it announces them, or has those of its row."""
        if self.journal:
            self.journal(events.TrafficRestarted(self.slot, index, has_own_packets))
        if index in self.own_indices:
            self._totals[EXPIRED, index] += len(self.simulator.remove_packets(index)[0])
        if has_own_packets != (self.devices[index].name in self._announcing_names):
            self._announcing_names ^= {self.devices[index].name}
            self._load_rows(self.config.scenario)

    def add_packets(self, index: int, packets: list[int], arrival_slots: list[int], sizes: list[int]) -> None:
        """Queue a device's own packets. `arrival_slots` never fall, and none lies after this slot."""
        if self.journal:
            self.journal(events.PacketsArrived(self.slot, index, packets, arrival_slots, sizes))
        late_count = bisect_right(arrival_slots, self.slot - self._rows[index].deadline_slots)
        self._totals[EXPIRED, index] += late_count
        self.simulator.append_packets(index, *np.array([packets, arrival_slots])[:, late_count:])

    def get_held_packet(self, index: int) -> int | None:
        return int(self.simulator.packet.item(index)) if self.simulator.holding.item(index) else None

    def get_feedback(self, first_slot: int) -> bytes:
        """Return the feedback from `first_slot` on, which is at most `MAX_FEEDBACK_SLOTS` ago."""
        return self._feedback[len(self._feedback) - (self.slot - first_slot) :]

    def end_slot(self, timing: Timing, replied: list[int], sent: list[int]) -> int:
        """Step the simulator, with the device indices `sent` transmitting. Returns the feedback."""
        if self.journal:
            self.journal(events.UplinkSlotEnded(self.slot, timing, replied, sent))
        action = np.zeros(len(self.devices), bool)
        for index in sent:
            action[index] = True
        outcome = self.simulator.step(action)
        feedback: int = outcome.item()
        # The NACK of a lone transmission that failed is no collision.
        self._outcomes.add(feedback if len(sent) > 1 else IDLE)
        self._recent_delay_indices[self.slot % RECENT_SLOTS] = self.simulator.get_delay_index(0)
        self._feedback = self._feedback[1 - MAX_FEEDBACK_SLOTS :] + outcome.tobytes()
        self._count_slot(timing)
        return feedback

    def include_earlier_cell(self, earlier: Self) -> None:
        self._load_rows(self.config.scenario, earlier.device_indices)
        super().include_earlier_cell(earlier)
        self._outcomes.add_earlier(NACK, earlier._outcomes.count(NACK))
        delays = self.simulator.delays
        for device, histogram in zip(earlier.devices, earlier.simulator.delays, strict=True):
            # A restart may have shortened the longest deadline, and with it the histograms.
            bins = np.arange(len(histogram)).clip(0, delays.shape[1] - 1)
            np.add.at(delays[self.device_indices[device.name]], bins, histogram)

    def _load_rows(self, scenario: UplinkScenario, other_names: Iterable[str] = ()) -> None:
        """Give an index to each device of `scenario` and each of `other_names`, and list only the former."""
        old_rows, by_name = self._rows, {row.name: row for row in scenario.devices}
        for name in (*by_name, *other_names):
            if self.device_indices.setdefault(name, len(self.devices)) == len(self.devices):
                self.devices.append(DeviceEntry(name))
                self._window.add_device()
        for device in self.devices:
            device.is_listed = device.name in by_name
        rows = [by_name.get(name) or _create_idle_row(name) for name in self.device_indices]
        self._rows = tuple(map(self._convert_row, rows))
        own_packets = {index: self.simulator.remove_packets(index) for index in self.own_indices}
        self.own_indices = {index for index, row in enumerate(rows) if row is not self._rows[index]}
        keeps_packets = np.array([*map(UplinkDeviceConfig.has_same_packets, old_rows, self._rows)])
        for index in (*np.flatnonzero(~keeps_packets).tolist(), *range(len(old_rows), len(self._rows))):
            self.traffic_slots[index] = self.slot
        device_indices, bins = np.divmod(self._recent_delay_indices, self.simulator.delays.shape[1])
        self.simulator.replace_table(self._rows, keeps_packets)
        self._recent_delay_indices = device_indices * self.simulator.delays.shape[1] + bins
        self._totals = self.simulator.totals[:, 0]
        for index, (packets, arrival_slots) in own_packets.items():
            if keeps_packets[index]:
                self.simulator.append_packets(index, packets, arrival_slots)
            else:
                self._totals[EXPIRED, index] += len(packets)

    def _convert_row(self, row: UplinkDeviceConfig) -> UplinkDeviceConfig:
        """Return `row`, or if its device has own packets, a row with no arrivals and no fixed windows."""
        if not (row.ingress or row.name in self._announcing_names):
            return row
        return replace(
            _create_idle_row(row.name), deadline_slots=row.deadline_slots, jitter_slots=1,
            reliability=row.reliability, error_rate=row.error_rate,
        )  # fmt: skip

    def _compute_metrics(self, span: Span) -> tuple[MetricArrays, MetricArrays]:
        delivered, expired, collided = span.counts.astype(int)
        collisions = np.array(self._outcomes.count(NACK, recent=span.is_recent))
        delays = self.simulator.delays
        if span.is_recent:
            indices = self._recent_delay_indices
            delays = np.bincount(indices[indices > 0], minlength=delays.size).reshape(delays.shape)
        counts = metrics.Counts(delivered, expired, collided, collisions, delays)
        scores = metrics.compute_urllc_score(delivered, expired)
        scores[[not device.is_listed for device in self.devices]] = np.nan
        scenario = replace(self.config.scenario, devices=self._rows)
        cell, devices = metrics.compute_service_metrics(scenario, scores, delays)
        return metrics.compute_metrics(counts) | cell, metrics.compute_device_metrics(counts) | devices


def _create_idle_row(name: str) -> UplinkDeviceConfig:
    return UplinkDeviceConfig(name, period_slots=BLOCK_SLOTS, deadline_slots=1, probability=0.0)

"""The state of a live cell that both links share: its devices, its policy and its counters.

A cell knows no message and no time. The base station, the EdgeRIC bridge and a replay all drive this code.
"""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self

import numpy as np
from numpy.typing import NDArray

from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac import events
from slotwise_runtime.mac.config import CellConfig, LinkScenario
from slotwise_runtime.mac.device_entry import DeviceEntry
from slotwise_runtime.mac.diagnosis import list_warnings
from slotwise_runtime.mac.events import Journal, Timing
from slotwise_runtime.metrics.counters import RECENT_SLOTS, OutcomeCounter, SlidingWindow
from slotwise_runtime.metrics.status import CellStatus, DeviceStatus, Metrics

log = logging.getLogger(__name__)

MetricArrays = dict[str, Any]


@dataclass(frozen=True)
class Span:
    """A span of slots. `counts` has shape (counters, devices), and `is_present` marks who was connected."""

    slot_count: int
    counts: NDArray[Any]
    is_present: list[bool]
    is_recent: bool


class Cell(ABC, Generic[LinkScenario]):
    counter_count: ClassVar[int] = 3

    def __init__(self, config: CellConfig[LinkScenario], journal: Journal | None) -> None:
        self.config: CellConfig[LinkScenario] = config
        self.journal = journal
        self.slot = 0
        """The number of slots that have ended, which is also the number of the next."""
        self.policy_spec = config.policy
        self.failure: str | None = None
        """Why the fallback runs, if it does."""
        self.devices = [DeviceEntry(device.name) for device in config.scenario.devices]
        self.device_indices = {device.name: index for index, device in enumerate(self.devices)}
        self.timing = OutcomeCounter()
        self._window = SlidingWindow(self.counter_count, len(self.devices))
        self._earlier_slots = 0

    @property
    @abstractmethod
    def totals(self) -> NDArray[Any]:
        """The simulator's counters since slot 0, shape (`counter_count`, devices)."""

    @property
    def fairness_target(self) -> float | None:
        return None

    def set_preference(self, preference: float) -> dict[str, Any]:
        raise UserError("this cell is on the uplink, and only the downlink has a preference")

    def set_fairness_target(self, target: float) -> dict[str, Any]:
        raise UserError("this cell is on the uplink, and only the downlink has a preference")

    def disconnect_device(self, index: int, *, is_permanent: bool) -> None:
        if self.journal:
            self.journal(events.DeviceLeft(self.slot, index, is_permanent))
        device = self.devices[index]
        if device.is_connected:
            device.is_connected, device.absent_from_slot = False, self.slot

    def count_missed_replies(self, indices: list[int]) -> None:
        if self.journal:
            self.journal(events.RepliesMissed(self.slot, indices))
        for index in indices:
            self.devices[index].missed_replies += 1

    def count_dropped_datagrams(self, index: int, cause: str, count: int) -> None:
        if self.journal:
            self.journal(events.DatagramsDropped(self.slot, index, cause, count))
        self.devices[index].dropped_datagrams[cause] += count

    def report_rejection(self, index: int, reason: str) -> None:
        """Note why a device's message was dropped. Repeats within half of the recent window are ignored."""
        device = self.devices[index]
        if device.rejection and self.slot - device.rejection_slot < RECENT_SLOTS // 2:
            return
        if self.journal:
            self.journal(events.MessageRejected(self.slot, index, reason))
        device.rejection, device.rejection_slot = reason, self.slot
        extra = {"event": "rejected", "device": device.name, "slot": self.slot}
        log.warning(f"dropped a message of {device.name}: {reason}", extra=extra)

    def skip_slots(self, slot_count: int) -> None:
        """Count a long gap at once. The caller then ends `RECENT_SLOTS` more slots, one by one."""
        if self.journal:
            self.journal(events.SlotsSkipped(self.slot, slot_count))
        self.timing.add_earlier(Timing.SKIPPED, slot_count)
        self.slot += slot_count

    def include_earlier_cell(self, earlier: Self) -> None:
        """Add the totals of the cell that ran before a restart. Call this after this cell's last slot."""
        self._earlier_slots = earlier.slot + earlier._earlier_slots
        for timing in Timing:
            self.timing.add_earlier(timing, earlier.timing.count(timing))
        for device, counts in zip(earlier.devices, earlier.totals.T, strict=True):
            if (index := self.device_indices.get(device.name)) is not None:
                self.totals[:, index] += counts
                self._window.shift_device(index, counts)
                self.devices[index].missed_replies += device.missed_replies
                self.devices[index].dropped_datagrams += device.dropped_datagrams
                self.devices[index].has_joined |= device.has_joined

    def get_status(self, *, final: bool = False) -> CellStatus:
        """The warnings cover the latest slots, or all slots if the status is `final`."""
        total_span, recent_span = self._get_span(is_recent=False), self._get_span(is_recent=True)
        totals, device_totals = self._summarize(total_span)
        recent, device_recent = self._summarize(recent_span)
        scenario = self.config.scenario
        warnings: list[str] = list_warnings(self.config, self.devices, self.timing, self.slot, final=final)
        dropped_datagrams = sum((each.dropped_datagrams for each in self.devices), Counter[str]())
        device_rows = zip(self.devices, device_totals, device_recent, strict=True)
        return CellStatus(
            link=scenario.link,
            scenario=scenario.name,
            clock=self.config.clock.value,
            slot_ms=scenario.slot_ms,
            seed=self.config.seed,
            policy=self.policy_spec.name,
            slots=total_span.slot_count,
            late_slots={timing.name.lower(): self.timing.count(timing) for timing in Timing if timing},
            recent=Metrics(**recent),
            devices=[
                DeviceStatus(
                    name=device.name, pid=device.pid, connected=device.is_connected,
                    dropped_datagrams={**device.dropped_datagrams},
                    recent=Metrics(**own_recent), **own_totals,
                )
                for device, own_totals, own_recent in device_rows
                if device.is_listed
            ],
            dropped_datagrams={**dropped_datagrams},
            warnings=[self.failure, *warnings] if self.failure else warnings,
            **totals,
        )  # fmt: skip

    @abstractmethod
    def _compute_metrics(self, span: Span) -> tuple[MetricArrays, MetricArrays]:
        """Return the cell's metrics as numpy scalars or lists, and the devices' as arrays, or NaN."""

    def _mark_connected(self, index: int, pid: int | None) -> None:
        device = self.devices[index]
        device.is_listed = device.is_connected = device.has_joined = True
        device.pid = pid

    def _record_activation(self, spec: PolicySpec, slot: int, failure: str | None) -> None:
        if self.journal:
            self.journal(events.PolicyActivated(slot, spec, failure))
        previous, self.policy_spec, self.failure = self.policy_spec, spec, None
        if failure:
            self.failure = f"{spec.name} took over in slot {slot}, as {previous.name} failed: {failure}"
            log.error(self.failure, extra={"event": "fallback", "slot": slot})
        else:
            log.info(f"{spec.name} decides from slot {slot}", extra={"event": "swap", "slot": slot})

    def _count_slot(self, timing: Timing) -> None:
        self._window.record(self.totals)
        self.timing.add(timing)
        self.slot += 1

    def _get_span(self, *, is_recent: bool) -> Span:
        if not is_recent:
            is_present = [device.has_joined for device in self.devices]
            return Span(self.slot + self._earlier_slots, self.totals, is_present, is_recent)
        first_slot = max(self.slot - RECENT_SLOTS, 0)
        is_present = [device.is_connected or device.absent_from_slot > first_slot for device in self.devices]
        return Span(self.slot - first_slot, self._window.compute_recent(self.totals), is_present, is_recent)

    def _summarize(self, span: Span) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Return the metrics of the cell and of each device as plain numbers."""
        cell_arrays, device_arrays = self._compute_metrics(span)
        metrics: dict[str, Any] = {
            key: value if isinstance(value, list) else _replace_nan([np.asarray(value).item()])[0]
            for key, value in cell_arrays.items()
        }
        on_time_slots = self.timing.count(Timing.ON_TIME, recent=span.is_recent)
        metrics["on_time_ratio"] = on_time_slots / span.slot_count if span.slot_count else None
        columns = [_replace_nan(array.tolist()) for array in device_arrays.values()]
        return metrics, [dict(zip(device_arrays, row, strict=True)) for row in zip(*columns, strict=True)]


def _replace_nan(values: list[float]) -> list[float | None]:
    """Replace NaN and infinity with `None`."""
    return [value if value - value == 0 else None for value in values]

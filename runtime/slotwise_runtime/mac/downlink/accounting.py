"""The metrics of a live downlink cell, whose devices come and go."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.mac.cell import MetricArrays, Span
from slotwise_runtime.mac.device_entry import DeviceEntry
from slotwise_runtime.metrics import qos
from slotwise_runtime.metrics.counters import RECENT_SLOTS
from slotwise_runtime.metrics.delays import compute_delay_metrics
from slotwise_runtime.metrics.downlink import Counts, compute_jain_index_from_sums, compute_metrics
from slotwise_runtime.scenario.flows import Flow
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.traffic.delay_bins import add_histograms
from slotwise_runtime.traffic.queues import COUNTER_ROWS, SERVED

SNAPSHOT_SLOTS = RECENT_SLOTS // 4
"""Recent delays are those since the oldest of four snapshots, which is 750 to 1,000 slots old."""


class Accounting:
    """What the simulator's counters lack: the devices whose index was reused, and earlier delays."""

    def __init__(self) -> None:
        self._retired_totals = np.zeros(COUNTER_ROWS)
        self._retired_count, self._retired_squares = 0, 0.0
        self._snapshots: deque[Ints] = deque([np.zeros((0, 1), np.int64)], RECENT_SLOTS // SNAPSHOT_SLOTS)
        self._retired_delays: Ints = np.zeros((1, 1), np.int64)
        self._earlier_delays: Ints = np.zeros((0, 1), np.int64)
        """By device index: those of the cells before a restart."""

    def record_snapshot(self, delays: Ints) -> None:
        """Call this every `SNAPSHOT_SLOTS`."""
        oldest = self._snapshots[0]
        # New memory would be faulted in inside the slot.
        can_reuse = len(self._snapshots) == self._snapshots.maxlen and oldest.shape == delays.shape
        snapshot = oldest if can_reuse else np.empty_like(delays)
        snapshot[...] = delays
        self._snapshots.append(snapshot)

    def retire_device(self, index: int, counts: Floats, delays: Ints) -> None:
        """Fold a device's `counts` and its row of `delays` into the cell's totals, and clear that row."""
        self._add_retired(counts, delays[index])
        for histograms in (delays, *self._snapshots):
            histograms[index : index + 1] = 0

    def include_earlier(
        self, earlier: "Accounting", totals: Floats, delays: Ints, new_indices: dict[int, int | None]
    ) -> None:
        """Add the cell before a restart. `new_indices` maps its devices to this cell's, or to `None`."""
        self._retired_totals += earlier._retired_totals
        self._retired_count += earlier._retired_count
        self._retired_squares += earlier._retired_squares
        self._retired_delays = add_histograms(self._retired_delays, earlier._retired_delays)
        delays = add_histograms(delays, earlier._earlier_delays)
        row_count = 1 + max((index or 0 for index in new_indices.values()), default=0)
        self._earlier_delays = np.zeros((row_count, delays.shape[1]), np.int64)
        for old_index, index in new_indices.items():
            if index is None:
                self._add_retired(totals[:, old_index], delays[old_index])
            else:
                self._earlier_delays[index] = delays[old_index]

    def compute_metrics(
        self,
        scenario: DownlinkScenario,
        devices: Sequence[DeviceEntry],
        flows: Sequence[Flow],
        delays: Ints,
        span: Span,
    ) -> tuple[MetricArrays, MetricArrays]:
        """Return the metrics of the cell and of each device over `span`."""
        counts, slot_count = span.counts, span.slot_count
        means, device_metrics = qos.compute_all_metrics(scenario, flows, counts, slot_count, span.is_present)
        cell: MetricArrays = means
        served = counts[SERVED, span.is_present]
        device_count, served_sum, squares = len(served), served.sum(), np.square(served).sum()
        if self._retired_count and not span.is_recent:
            cell_counts = counts.sum(1) + self._retired_totals
            cell |= compute_metrics(scenario, Counts(*cell_counts[:3, None]), slot_count)
            device_count += self._retired_count
            served_sum += self._retired_totals[SERVED]
            squares += self._retired_squares
        cell["fairness"] = (
            compute_jain_index_from_sums(device_count, served_sum, squares)
            if device_count and slot_count
            else np.array(np.nan)
        )
        names = [device.name if device.is_listed else "" for device in devices]
        cell["unmet_devices"] = [*filter(None, qos.list_unmet_devices(names, flows, device_metrics, counts))]
        if len(self._earlier_delays) and not span.is_recent:
            delays = add_histograms(delays, self._earlier_delays)
        cell_delays, device_delays = compute_delay_metrics(
            delays, scenario.slot_ms, self._snapshots[0] if span.is_recent else None
        )
        if self._retired_count and not span.is_recent:
            pooled = add_histograms(delays.sum(0, keepdims=True), self._retired_delays)
            cell_delays, _ = compute_delay_metrics(pooled, scenario.slot_ms)
        return cell | cell_delays, device_metrics | device_delays

    def _add_retired(self, counts: Floats, delays: Ints) -> None:
        self._retired_totals += counts
        self._retired_count += 1
        self._retired_squares += counts[SERVED] ** 2
        self._retired_delays = add_histograms(self._retired_delays, delays[None])

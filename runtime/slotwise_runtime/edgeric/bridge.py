"""The bridge: a gNB's metrics in, weights out, through the same cell as any other downlink."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np

from slotwise_protocol.codec import PeerError
from slotwise_protocol.control import Reconfigure
from slotwise_protocol.limits import MAX_DEVICES
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.edgeric import devices, wire
from slotwise_runtime.edgeric.answer_queue import AnswerQueue
from slotwise_runtime.edgeric.compliance import Compliance, compute_obeyed_ratio, iter_warnings
from slotwise_runtime.edgeric.config import GnbConfig
from slotwise_runtime.edgeric.drops import DropCounter
from slotwise_runtime.edgeric.harm_monitor import HarmMonitor
from slotwise_runtime.edgeric.tdd import TddPattern
from slotwise_runtime.errors import UserError, format_names
from slotwise_runtime.jit import compile_package_kernels
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.mac.control import ControlHandler
from slotwise_runtime.mac.downlink.cell import DownlinkCell
from slotwise_runtime.mac.events import Journal, Timing
from slotwise_runtime.mac.link import Activation
from slotwise_runtime.metrics.counters import RECENT_SLOTS, OutcomeCounter
from slotwise_runtime.metrics.status import CellStatus
from slotwise_runtime.scenario.flows import Flow
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.traffic.queues import NO_DEVICE

log = logging.getLogger(__name__)

_MIN_WINDOW_SLOTS = 80
_GNB_TIMEOUT_S = 1.0


class _Answer(NamedTuple):
    """`is_blocked` is by device index. Unless `is_exclusive`, it spares some devices with data."""

    chosen_index: int = NO_DEVICE
    is_blocked: bytes | bytearray = b""
    is_exclusive: bool = False


_NO_WEIGHTS = _Answer()


class Bridge:
    """Pass each frame to `handle_frame`. If that returns weights and `admit_answer` agrees, send them."""

    def __init__(
        self,
        config: CellConfig[DownlinkScenario],
        gnb: GnbConfig,
        executor: Executor,
        journal: Journal | None = None,
    ) -> None:
        self.cell = DownlinkCell(config, journal)
        self.dropped: Counter[str] = Counter()
        self.control = ControlHandler(self)
        self._gnb, self._executor = gnb, executor
        self._cqi_rates_mbps = gnb.compute_cqi_rates_mbps()
        self._queue = AnswerQueue(config.scenario.slot_ms / 1e3)
        self._reports: Ints = np.zeros((wire.REPORT_ROWS, MAX_DEVICES), np.int64)
        self._history: Floats = np.zeros((devices.HISTORY_ROWS, 0))
        self._drops = DropCounter()
        self._set_devices({})
        self._reset_gnb_state()
        self._gnb_slot: int | None = None
        self._first_frame_at = self._last_frame_at = self._sent_at = math.nan
        self._timing = Timing.SKIPPED
        self._compliance = OutcomeCounter()
        self._silence_cause: str | None = None
        compile_package_kernels(wire.__name__, devices.__name__)

    @property
    def is_running(self) -> bool:
        return self._gnb_slot is not None

    def begin_swap(self, spec: PolicySpec) -> Future[Activation]:
        return self._executor.submit(self.cell.prepare_policy, spec)

    def begin_reconfiguration(self, request: Reconfigure) -> Future[Activation]:
        raise UserError("this cell is on the downlink, and the gNB admits its devices")

    def handle_frame(self, frame: bytes, now: float, unix_s: float) -> bytes | None:
        """End the slot that `frame` reports, and decide the next. `None` leaves it unanswered."""
        try:
            gnb_slot, unix_us, device_count = wire.decode_metrics.compiled(
                np.frombuffer(frame, np.uint8), self._reports
            )
            rntis = self._reports[wire.RNTI, :device_count].tolist()
            if rntis != self._rntis and len({*rntis}) < device_count:
                raise PeerError("the frame repeats an RNTI")
        except PeerError:
            self.dropped["malformed"] += 1
            return None
        if gnb_slot == self._gnb_slot:
            self.dropped["repeated"] += 1
            return None
        self._advance_to(gnb_slot, now)
        age_s = unix_s - unix_us / 1e6
        self._sent_at = now - age_s if 0 <= age_s < _GNB_TIMEOUT_S else now
        if rntis != self._rntis:
            self._update_devices(rntis)
        is_disobeyed = self._end_slot(gnb_slot)
        self.control.advance_swap()
        return self._build_answer(gnb_slot, is_disobeyed=is_disobeyed)

    def admit_answer(self, now: float) -> bool:
        is_late = self._queue.is_late(now - self._sent_at)
        is_admitted = self._queue.admit_answer(is_late=is_late)
        if is_late:
            self._timing = Timing.LATE_REPLY if is_admitted else Timing.LATE_START
            self._answer = _NO_WEIGHTS
        else:
            self._timing = Timing.ON_TIME
        return is_admitted

    def handle_idle(self, now: float) -> None:
        """Call this while no frame arrives."""
        if self.is_running and now - self._last_frame_at > _GNB_TIMEOUT_S:
            log.warning("the gNB is silent", extra={"event": "silent", "slot": self.cell.slot})
            for index in self._indices.values():
                self.cell.disconnect_device(index, is_permanent=False)
            self._set_devices({})
            self._reset_gnb_state()
            self._gnb_slot = None
        self.control.advance_swap()

    def set_silence_cause(self, cause: str | None) -> None:
        if cause and cause != self._silence_cause:
            log.warning(cause, extra={"event": "silent", "slot": self.cell.slot})
        self._silence_cause = cause

    def get_status(self, *, final: bool = False) -> CellStatus:
        status = self.cell.get_status(final=final)
        status.wall_s = self._last_frame_at - self._first_frame_at if self.cell.slot else 0.0
        status.obeyed_ratio = compute_obeyed_ratio(self._compliance, recent=False)
        status.recent.obeyed_ratio = compute_obeyed_ratio(self._compliance, recent=True)
        self._drops.fill_status(status, self._drop_totals, self.cell.device_indices)
        status.warnings += self._iter_warnings(status)
        return status

    def _iter_warnings(self, status: CellStatus) -> Iterator[str]:
        if not self.is_running:
            yield self._silence_cause or "no frame comes from the gNB: check that it runs, and --metrics"
            return
        if self._monitor.warning:
            yield self._monitor.warning
            return
        yield from iter_warnings(self._compliance, status.recent.on_time_ratio or 0, status.slots)
        if self._departed:
            names = format_names([self.cell.devices[index].name for index in sorted(self._departed)])
            yield f"the gNB lists {names} with data, but serves none of it. They are taken to have departed"

    def _reset_gnb_state(self) -> None:
        """Discard what was learned of the gNB, which may restart with other settings."""
        self._tdd = TddPattern(self._gnb.subcarrier_spacing_khz)
        self._monitor = HarmMonitor(max(2 * self._tdd.period_slots, _MIN_WINDOW_SLOTS), self._is_usable)
        self._prb_count = self._gnb.prb_count
        self._history[devices.RETRY_DELAY_SLOTS] = 0
        self._answer, self._had_backlog = _NO_WEIGHTS, False

    def _is_usable(self, gnb_slot: int, chosen_index: int) -> bool:
        return not (self._tdd.was_unused(gnb_slot) or chosen_index in self._departed)

    def _advance_to(self, gnb_slot: int, now: float) -> None:
        """Skipped frames count as slots. A counter that goes back or outruns the clock has restarted."""
        cell = self.cell
        gap = 0 if self._gnb_slot is None else (gnb_slot - self._gnb_slot) % 2**32
        if gap == 1:
            self._queue.observe_frame_interval(now - self._last_frame_at)
        elif 1 < gap <= RECENT_SLOTS + 2e3 * (now - self._last_frame_at) / cell.config.scenario.slot_ms:
            self._answer, self._had_backlog = _NO_WEIGHTS, False
            if gap - 1 > RECENT_SLOTS:
                cell.skip_slots(gap - 1 - RECENT_SLOTS)
            zeros, backlog = np.zeros_like(cell.rate_mbps), cell.queues.backlog.copy()
            for _ in range(min(gap - 1, RECENT_SLOTS)):
                cell.end_slot(self._timing, zeros, zeros, backlog)
                self._timing = Timing.SKIPPED
        else:
            self._reset_gnb_state()
        if not cell.slot:
            self._first_frame_at = now
        self._gnb_slot, self._last_frame_at = gnb_slot, now

    def _update_devices(self, rntis: list[int]) -> None:
        cell = self.cell
        names = set(map(str, rntis))
        for index, device in enumerate(cell.devices):
            if device.is_listed and device.name not in names:
                cell.disconnect_device(index, is_permanent=True)
        indices = {}
        for column, rnti in enumerate(rntis):
            indices[rnti] = self._indices[rnti] if rnti in self._indices else self._add_device(column)
        self._set_devices(indices)

    def _add_device(self, column: int) -> int:
        index = self._connect_device(column)
        if index == self._history.shape[1]:
            self._history = np.pad(self._history, ((0, 0), (0, 1)))
            self._drops.window.add_device()
        self._drops.retire_device(self._history[: devices.OFFERED_TOTAL + 1], index)
        self._history[:, index] = 0
        self._history[devices.LAST_DROPPED, index] = self._reports[wire.DROPPED_SDUS, column]
        self._history[devices.LAST_ADMITTED, index] = self._reports[wire.ADMITTED_SDUS, column]
        return index

    def _connect_device(self, column: int) -> int:
        rate_mbps = self._cqi_rates_mbps.item(min(self._reports.item(wire.CQI, column), 15))
        # A new device's traffic is unknown, and is taken to be what its channel carries.
        packet_bits = self.cell.config.scenario.packet_bits
        flow = Flow(rate_mbps * 1e6 / packet_bits, packet_bits)
        return self.cell.connect_device(str(self._reports[wire.RNTI, column]), None, flow, rate_mbps)

    def _set_devices(self, indices: dict[int, int]) -> None:
        """`indices` maps each RNTI, in the order of the gNB's frames, to its index in the cell."""
        cell, index_count = self.cell, len(self.cell.devices)
        self._indices, self._rntis = indices, [*indices]
        self._frame_indices = np.array([*indices.values()], np.int64)
        self._inputs: Floats = np.zeros((devices.INPUT_ROWS, 1, index_count), np.float32)
        cell.rate_mbps, *self._slot_inputs = self._inputs
        self._masks: devices.Masks = np.zeros((devices.MASK_ROWS, index_count), np.uint8)
        self._mask_rows = [row.data for row in self._masks]
        self._eligible_mask, self._eligible = b"", list[int]()
        self._drop_totals = self._history[: devices.OFFERED_TOTAL + 1]
        self._departed = {index for index in indices.values() if not cell.devices[index].is_connected}
        self._encoder = wire.WeightsEncoder([int(device.name) for device in cell.devices])
        self._answer = _NO_WEIGHTS

    def _end_slot(self, gnb_slot: int) -> bool:
        """Return whether the gNB served a device that the answer had blocked."""
        cell, (chosen_index, is_blocked, is_exclusive) = self.cell, self._answer
        served_total, prb_count, grant_count, has_emptied_buffer = devices.apply_reports.compiled(
            self._reports, self._frame_indices, self._cqi_rates_mbps, cell.config.scenario.packet_bits,
            cell.packets_per_mbps, cell.queues.state, self._inputs, self._history,
        )  # fmt: skip
        timing, self._timing = self._timing, Timing.SKIPPED
        compliance, is_disobeyed = Compliance.UNKNOWN, False
        if chosen_index != NO_DEVICE and timing is Timing.ON_TIME:
            compliance = Compliance.OBEYED if is_exclusive else Compliance.SHARED
            if not served_total:
                compliance = Compliance.DISOBEYED
                devices.count_refusal(self._history, chosen_index)
            elif self._inputs.item(devices.SERVED, 0, chosen_index) <= served_total / 2:
                is_disobeyed = bool(is_blocked[self._inputs[devices.SERVED].argmax()])
                compliance = Compliance.DISOBEYED if is_exclusive else compliance
        self._compliance.add(compliance)
        self._drops.window.record(self._drop_totals)
        cell.end_slot(timing, *self._slot_inputs)
        if self._departed or not served_total:
            self._update_departures(chosen_index)

        self._prb_count = max(self._prb_count, prb_count)
        if not self._tdd.is_uplink(gnb_slot):
            usage = prb_count / self._prb_count if self._had_backlog and not has_emptied_buffer else 1.0
            is_late = is_disobeyed or timing is not Timing.ON_TIME
            self._monitor.record_slot(gnb_slot, chosen_index, usage, grant_count, is_late)
        self._tdd.record_slot(gnb_slot, had_backlog=self._had_backlog, was_used=served_total > 0)
        return is_disobeyed

    def _update_departures(self, chosen_index: int) -> None:
        """Disconnect the chosen device if the gNB keeps refusing it, and reconnect those that it served."""
        refusal_counts = self._history[devices.REFUSAL_COUNT]
        for index in [index for index in self._departed if not refusal_counts.item(index)]:
            self._departed.remove(index)
            self._connect_device(self._frame_indices.tolist().index(index))
        is_refused = chosen_index != NO_DEVICE and refusal_counts[chosen_index] >= devices.MAX_REFUSALS
        if is_refused and chosen_index not in self._departed:
            self._departed.add(chosen_index)
            self.cell.disconnect_device(chosen_index, is_permanent=False)

    def _build_answer(self, gnb_slot: int, *, is_disobeyed: bool) -> bytes | None:
        longest_index, is_overdue, has_exemption = devices.classify_devices.compiled(
            self._reports, self._frame_indices, self._history, self._masks
        )
        previous, self._answer, self._had_backlog = self._answer, _NO_WEIGHTS, longest_index != NO_DEVICE
        if not self._monitor.is_steering or self._tdd.is_uplink(gnb_slot + 1):
            self._timing = Timing.ON_TIME
            self._queue.record_unanswered_slot()
            return None
        if self._queue.needs_draining(is_disobeyed=is_disobeyed):
            # The previous weights repeat. If they block all devices that have data, cancel them first.
            if any(previous.is_blocked) and not self._mask_rows[devices.HAS_DATA][previous.chosen_index]:
                return self._encoder.encode(gnb_slot)
            self._queue.record_drain()
            return None
        if longest_index == NO_DEVICE:
            return self._encoder.encode(gnb_slot)
        # `round-robin` counts slots, so under TDD a device's turn could always fall on an uplink slot.
        is_in_turn = is_overdue or self.cell.policy.name == "round-robin"
        chosen_index = self.cell.decide([longest_index] if is_in_turn else self._list_eligible())
        if chosen_index == NO_DEVICE or not self._mask_rows[devices.HAS_DATA][chosen_index]:
            return self._encoder.encode(gnb_slot)
        is_blocked = self._mask_devices(is_overdue=is_overdue)
        is_blocked[chosen_index] = False
        is_exclusive = (
            not has_exemption
            or is_blocked.count(True) + 1 >= self._mask_rows[devices.HAS_DATA].tobytes().count(True)
            or not self._gnb.idle_weights
        )
        self._answer = _Answer(chosen_index, is_blocked, is_exclusive)
        return self._encoder.encode(gnb_slot, chosen_index, is_blocked)

    def _mask_devices(self, *, is_overdue: bool) -> bytearray:
        """Return the devices to block, by index. An overdue device shares its slot with no other."""
        if self._gnb.idle_weights:
            return bytearray(self._mask_rows[devices.HAS_DATA if is_overdue else devices.IS_BLOCKABLE])
        return bytearray(device.is_listed and device.is_connected for device in self.cell.devices)

    def _list_eligible(self) -> list[int]:
        """The cell updates its action mask only when it is given another list."""
        skips_empty_buffers = self.cell.policy.capabilities.skips_empty_buffers
        mask = self._mask_rows[devices.IS_SCHEDULABLE if skips_empty_buffers else devices.HAS_DATA].tobytes()
        if mask != self._eligible_mask:
            self._eligible_mask = mask
            self._eligible = [index for index, is_eligible in enumerate(mask) if is_eligible]
        return self._eligible

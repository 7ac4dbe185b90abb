"""The repeating slot table of `tdma`: one slot in each of a device's reservation windows, where they fit.

Otherwise it maximizes  pooled score - mean_i(w_i / r_i),  where r_i is the share of device i's windows that
have a slot, and w_i rises with its `reliability`. The sets of windows that fit form a matroid and the
objective is concave in each r_i, so it is optimal to insert windows in order of falling marginal gain.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from slotwise_runtime.errors import UserError
from slotwise_runtime.policies.uplink.baselines import NO_OWNER
from slotwise_runtime.policies.uplink.reservations import (
    Window,
    compute_interval,
    list_windows,
    measure_windows,
)
from slotwise_runtime.policies.uplink.slot_matching import SlotMatching
from slotwise_runtime.scenario.schema import DeviceTable, UplinkDeviceConfig

MAX_FRAME_SLOTS = 50_000
MAX_WINDOW_SLOTS = 5_000_000
"""The limit on the total length of the packets' windows in one frame."""

# A frame is repeated to resolve each device's share of an overloaded channel in tenths, within these limits.
_MIN_WINDOW_COUNT = 10
_MAX_EXTENDED_SLOTS = _MAX_EXTENDED_PACKETS = 2000
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class FrameSize(NamedTuple):
    """A common multiple of a table's periods, the windows in it, and their total length."""

    slot_count: int
    packet_count: int
    window_slots: int

    @property
    def is_supported(self) -> bool:
        return self.slot_count <= MAX_FRAME_SLOTS and self.window_slots <= MAX_WINDOW_SLOTS


def compute_frame_size(table: DeviceTable) -> FrameSize:
    slot_count = math.lcm(*(device.period_slots for device in table))
    # Windows for events need not divide the frame, but conflict less if they do.
    for interval in sorted(compute_interval(device) for device in table if device.events_per_slot):
        if (multiple := math.lcm(slot_count, interval)) <= _MAX_EXTENDED_SLOTS:
            slot_count = multiple
    sizes = [measure_windows(device, slot_count) for device in table]
    return FrameSize(slot_count, sum(count for count, _ in sizes), sum(map(math.prod, sizes)))


def build_slot_table(table: DeviceTable, *, is_pooled: bool = False) -> list[int]:
    """Return the device index or `NO_OWNER` for each slot of the frame. Raise `UserError` past the limits.

    With `is_pooled`, the objective is the pooled score alone, which may give a device no slot.
    """
    size = compute_frame_size(table)
    if not size.is_supported:
        raise UserError(
            f"tdma cannot serve this table: its periods repeat after {_format_count(size.slot_count)} slots, "
            f"with {_format_count(size.window_slots)} chances to send, and the limits are "
            f"{MAX_FRAME_SLOTS:,} and {MAX_WINDOW_SLOTS:,}. Choose periods that divide one another, or use "
            "belief"
        )
    if is_pooled or size.packet_count <= size.slot_count:
        owners = _match_pooled(table, size.slot_count)
        if is_pooled or len(owners) - owners.count(NO_OWNER) == size.packet_count:
            return _assign_spare_slots(table, owners)
    repeat_count = min(
        math.ceil(_MIN_WINDOW_COUNT * max(map(compute_interval, table)) / size.slot_count),
        _MAX_EXTENDED_SLOTS // size.slot_count,
        _MAX_EXTENDED_PACKETS // size.packet_count,
    )
    return _assign_spare_slots(table, _match_fairly(table, size.slot_count * max(repeat_count, 1)))


def _match_pooled(table: DeviceTable, frame_slots: int) -> list[int]:
    matching, windows = SlotMatching(frame_slots), list_windows(table, frame_slots)
    packets_per_window = [
        round(device.packets_per_slot * frame_slots / len(own), 12)
        for device, own in zip(table, windows, strict=True)
    ]
    for index in sorted(range(len(table)), key=lambda i: (-packets_per_window[i], table[i].deadline_slots)):
        if NO_OWNER not in matching.owners:
            break
        for window in windows[index]:
            matching.insert_packet(index, *window)
    return matching.owners


def _match_fairly(table: DeviceTable, frame_slots: int) -> list[int]:
    matching, windows = SlotMatching(frame_slots), list_windows(table, frame_slots)
    untried = [iter(_spread_windows(own)) for own in windows]
    load = sum(device.packets_per_slot for device in table)

    def compute_gain(index: int, assigned_count: int) -> float:
        device, window_count = table[index], len(windows[index])
        if not assigned_count:
            return math.inf
        fairness = _compute_weight(device) * window_count / (assigned_count * (assigned_count + 1))
        return device.packets_per_slot / load / window_count + fairness / len(table)

    heap = [(-math.inf, index, 0) for index, device in enumerate(table) if device.packets_per_slot]
    free_count = frame_slots
    while heap and free_count:
        _, index, assigned_count = heapq.heappop(heap)
        if any(matching.insert_packet(index, *window) for window in untried[index]):
            free_count -= 1
            heapq.heappush(heap, (-compute_gain(index, assigned_count + 1), index, assigned_count + 1))
    return matching.owners


def _compute_weight(device: UplinkDeviceConfig) -> float:
    """Return 1 without a `reliability`, 11 for 99% and 101 for 99.9%."""
    return 1 + 0.1 / max(1 - device.reliability, 1e-6) if device.reliability else 1


def _spread_windows(windows: list[Window]) -> list[Window]:
    """Return `windows` in an order of which every prefix covers the frame evenly."""
    return [windows[index] for index in np.argsort(np.arange(len(windows)) * _GOLDEN_RATIO % 1).tolist()]


def _assign_spare_slots(table: DeviceTable, owners: list[int]) -> list[int]:
    """Give each free slot to a device that may need another, for a second event or a retransmission.

    Among those that can hold a packet in the slot, it is the one whose last slot is the most deadlines ago.
    """
    can_use_spare = np.array([bool(device.events_per_slot or device.error_rate) for device in table])
    if not can_use_spare.any():
        return owners
    period, deadline, offset, jitter = np.array(
        [(d.period_slots, d.deadline_slots, d.offset_slots, d.jitter_slots) for d in table]
    ).T
    last_slots = np.full(len(table), -1)
    for slot, owner in enumerate(owners):
        if owner == NO_OWNER:
            is_eligible = can_use_spare & ((slot - offset) % period < jitter + deadline)
            if not is_eligible.any():
                continue
            owners[slot] = int((is_eligible * (slot - last_slots) / deadline).argmax())
        last_slots[owners[slot]] = slot
    return owners


def _format_count(count: int) -> str:
    """A least common multiple can have thousands of digits."""
    return f"{count:,}" if count < 10**15 else "more than 10^15"

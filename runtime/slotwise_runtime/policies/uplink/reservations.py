"""The windows of a repeating frame in each of which a device needs one slot, to deliver every packet."""

import math

import numpy as np

from slotwise_runtime.scenario.schema import DeviceTable, UplinkDeviceConfig

Window = tuple[int, int]
"""The first slot, which lies in the frame, and the slot after the last."""

# A reservation carries one event, so a second one in the same interval must be rare.
_MAX_EVENTS_PER_INTERVAL = 0.5
_MAX_INTERVAL_SLOTS = 1000


def compute_interval(device: UplinkDeviceConfig) -> int:
    """Return the slots after which the windows of `device` repeat.

    For events, an eighth of the deadline is left as the window's slack, which lets the matching move it.
    """
    if not device.events_per_slot:
        return device.period_slots
    longest = min(_MAX_EVENTS_PER_INTERVAL / device.events_per_slot, _MAX_INTERVAL_SLOTS)
    return max(int(min(device.deadline_slots - device.deadline_slots // 8, longest)), 1)


def measure_windows(device: UplinkDeviceConfig, frame_slots: int) -> tuple[int, int]:
    """Return the number of the device's windows in a frame, and the longest one's length."""
    interval = compute_interval(device)
    interval_count = -(-frame_slots // interval)
    if device.events_per_slot:
        # Two slots of consecutive windows are then at most a deadline apart.
        return interval_count, min(device.deadline_slots + 1 - interval, interval)
    per_period = device.jitter_slots // device.deadline_slots + 1
    return interval_count * per_period, min(device.deadline_slots, frame_slots)


def list_windows(table: DeviceTable, frame_slots: int) -> list[list[Window]]:
    """Return each device's windows. `frame_slots` must be a multiple of every period."""
    windows = [[] if d.events_per_slot else _list_periodic_windows(d, frame_slots) for d in table]
    event_indices = [index for index, device in enumerate(table) if device.events_per_slot]
    # The phase of an event device is free. The shortest deadline chooses first, where the demand is lowest.
    for index in sorted(event_indices, key=lambda index: table[index].deadline_slots):
        count, length = measure_windows(table[index], frame_slots)
        starts = np.arange(count) * frame_slots // count
        demand = _compute_demand([window for own in windows for window in own], frame_slots)
        cumulative = np.cumsum([0, *demand * 3])
        shifted = starts + np.arange(math.ceil(frame_slots / count))[:, None]
        best = np.square(cumulative[shifted + length] - cumulative[shifted]).sum(1).round(6).argmin()
        windows[index] = [(first, first + length) for first in (shifted[best] % frame_slots).tolist()]
    return windows


def _list_periodic_windows(device: UplinkDeviceConfig, frame_slots: int) -> list[Window]:
    """A window serves up to `deadline_slots` values of the jitter: it follows the latest of them."""
    windows = []
    for nominal in range(device.offset_slots % device.period_slots, frame_slots, device.period_slots):
        for earliest in range(0, device.jitter_slots + 1, device.deadline_slots):
            latest = min(earliest + device.deadline_slots - 1, device.jitter_slots)
            first_slot = (nominal + latest) % frame_slots
            windows.append(
                (first_slot, first_slot + min(earliest + device.deadline_slots - latest, frame_slots))
            )
    return windows


def _compute_demand(windows: list[Window], frame_slots: int) -> list[float]:
    """Return, for each slot of the frame, the sum of 1 / length over the windows that contain it."""
    first, end = np.array(windows, int).reshape(-1, 2).T
    steps = np.bincount(np.r_[first, end], np.r_[1 / (end - first), 1 / (first - end)], 2 * frame_slots)
    demand: list[float] = steps.cumsum()[: 2 * frame_slots].reshape(2, -1).sum(0).tolist()
    return demand

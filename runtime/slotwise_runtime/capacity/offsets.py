"""Offsets that spread a table's packets over time."""

import math

import numpy as np
from msgspec.structs import replace

from slotwise_runtime.arrays import Floats
from slotwise_runtime.scenario.schema import DeviceTable, UplinkDeviceConfig

_PASSES = 4


def optimize_offsets(table: DeviceTable, horizon: int) -> DeviceTable:
    """Return `table` with offsets that flatten the demand: probability / deadline, summed over open windows.

    Each device in turn, by falling demand, moves to where its windows overlap the least with the others'
    demand, which lowers the demand's sum of squares. Windows stay within the first `horizon` slots, so
    that a run of that length still counts their packets.
    """
    frame = min(math.lcm(*(device.period_slots for device in table)), horizon)
    devices = list(table)
    demand = sum((_compute_demand(device, frame) for device in table), np.zeros(frame))
    # The demand of a device whose windows overlap is flat, wherever they start.
    movable = [
        i
        for i, d in enumerate(table)
        if d.deadline_slots <= min(horizon - d.offset_slots, d.period_slots) and not d.events_per_slot
    ]
    movable.sort(key=lambda i: -table[i].probability / table[i].deadline_slots)
    for _ in range(_PASSES):
        previous = list(devices)
        for i in movable:
            demand -= _compute_demand(devices[i], frame)
            devices[i] = _optimize_offset(devices[i], demand, horizon)
            demand += _compute_demand(devices[i], frame)
        if devices == previous:
            break
    return tuple(devices)


def _compute_demand(device: UplinkDeviceConfig, frame: int) -> Floats:
    if device.events_per_slot or device.deadline_slots > device.period_slots:
        return np.full(frame, device.packets_per_slot)
    in_window = (np.arange(frame) - device.offset_slots) % device.period_slots < device.deadline_slots
    demand: Floats = in_window * (device.probability / device.deadline_slots)
    return demand


def _optimize_offset(device: UplinkDeviceConfig, other_demand: Floats, horizon: int) -> UplinkDeviceConfig:
    period, deadline = device.period_slots, device.deadline_slots
    phase = np.arange(len(other_demand)) % period
    by_phase = np.bincount(phase, other_demand) / np.bincount(phase)
    cumulative = np.cumsum(np.r_[0, by_phase, by_phase])
    starts = np.arange(min(period, horizon - deadline + 1))
    overlap = cumulative[starts + deadline] - cumulative[starts]
    best = int(overlap.round(9).argmin())
    # Every change costs the user work, so a tie keeps the offset.
    gain = device.probability * (overlap[device.offset_slots % period] - overlap[best])
    return replace(device, offset_slots=best) if gain > 1e-9 else device

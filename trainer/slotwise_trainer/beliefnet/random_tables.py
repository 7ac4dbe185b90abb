"""`random-tables`: the distribution of device tables on which a model for any table is trained."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from slotwise_runtime.rng import Seed, create_rng
from slotwise_runtime.scenario.draws import TRAFFIC_MODELS
from slotwise_runtime.scenario.schema import DeviceTable, UplinkDeviceConfig

MAX_DEVICES = 40
KINDS = {"dense": 0.4, "sparse": 0.13, "periodic": 0.05, "plant": 0.3, "alarm": 0.12}
"""Each kind of table with its probability. The first three are the columns of the paper's Table I."""

_PAPER_DEVICE_COUNTS = {"dense": (14, 34), "sparse": (8, MAX_DEVICES), "periodic": (6, 14)}
_PERIODS = np.array([2, 3, 4, 5, 8, 10, 16, 20, 25, 33, 40, 50, 100, 200, 1000])


def draw_table(seed: Seed, kind: str | None = None) -> DeviceTable:
    """Return a table of `kind`, or of a random one of `KINDS`."""
    rng = create_rng(seed, "", "random table")
    kind = kind or str(rng.choice([*KINDS], p=[*KINDS.values()]))
    if kind in _PAPER_DEVICE_COUNTS:
        devices = _draw_paper_devices(rng, kind)
    else:
        devices = _draw_plant(rng) if kind == "plant" else _draw_full_cell_with_alarms(rng)
    order = rng.permutation(len(devices))
    return tuple(replace(devices[index], name=f"dev{number:02}") for number, index in enumerate(order, 1))


def _draw_paper_devices(rng: np.random.Generator, kind: str) -> list[UplinkDeviceConfig]:
    model, devices = TRAFFIC_MODELS[kind], []
    for _ in range(rng.integers(*_PAPER_DEVICE_COUNTS[kind], endpoint=True)):
        deadline = int(_choose_value(rng, model.deadlines_slots))
        period = int(_choose_value(rng, [period for period in model.periods_slots if period >= deadline]))
        offset, probability = _choose_value(rng, model.offsets_slots), _choose_value(rng, model.probabilities)
        devices.append(UplinkDeviceConfig("", period, deadline, int(offset), probability))
    return devices


def _draw_plant(rng: np.random.Generator) -> list[UplinkDeviceConfig]:
    """Draw devices of every traffic kind, in proportions that differ from table to table."""
    shares = rng.lognormal(0, rng.uniform(0.2, 1), rng.integers(2, MAX_DEVICES, endpoint=True))
    rates = shares / shares.sum() * rng.uniform(0.3, 0.95)
    kind_shares = rng.dirichlet([1.2, 0.5, 0.3, 0.3])
    jitter_share, target_share, error_rate = (rng.random(3) < 0.5) * rng.random(3) * [1, 1, 0.05]
    is_aligned = rng.random() < 0.2
    devices = []
    for rate in rates:
        kind = rng.choice(["periodic", "queue", "events", "alarm"], p=kind_shares)
        if kind == "alarm":
            device = _draw_alarm(rng)
        elif kind == "events":
            device = UplinkDeviceConfig("", 1, round(_draw_log_uniform(rng, 3, 50)), events_per_slot=rate / 2)
        else:
            probability = 1.0 if rng.random() < 0.5 else rng.uniform(0.1, 1)
            period = int(_PERIODS[np.abs(np.log(_PERIODS * rate / probability)).argmin()])
            deadline = math.ceil(period * (rng.uniform(1, 4) if kind == "queue" else rng.uniform(0.1, 1.3)))
            deadline = deadline if kind == "queue" else min(max(deadline, 2), period)
            jitter = min(round(_draw_log_uniform(rng, 1, 8)), period - 1) * (rng.random() < jitter_share)
            offset = 0 if is_aligned else int(rng.integers(min(period, 100)))
            device = UplinkDeviceConfig("", period, deadline, offset, probability, jitter_slots=int(jitter))
        reliability = _choose_value(rng, (0.9, 0.99, 0.999)) if rng.random() < target_share else None
        devices.append(replace(device, reliability=reliability, error_rate=float(error_rate * rng.random())))
    return devices


def _draw_full_cell_with_alarms(rng: np.random.Generator) -> list[UplinkDeviceConfig]:
    """Draw a few frequent devices that need all or nearly all slots of a frame, and one or two alarms."""
    frame_slots = int(_choose_value(rng, (2, 3, 4, 6, 8, 12)))
    spacing = int(_choose_value(rng, (1, 1, 2, 5)))
    free_slots = frame_slots - (frame_slots > 3 and rng.random() < 0.4)
    devices = []
    while free_slots:
        divisors = [count for count in range(1, free_slots + 1) if frame_slots % count == 0]
        count = 1 if spacing > 1 else int(_choose_value(rng, divisors[:3]))
        free_slots -= count
        window = frame_slots // count
        deadline = window if rng.random() < 0.75 else max(window // 2, min(window, 2))
        probability = 1.0 if rng.random() < 0.6 else rng.uniform(0.7, 1)
        devices.append(UplinkDeviceConfig("", window * spacing, deadline, 0, probability))
    for _ in range(1 + (rng.random() < 0.25)):
        deadline = int(rng.integers(2, frame_slots, endpoint=True))
        period = _choose_value(rng, (deadline, frame_slots * spacing))
        periodic = UplinkDeviceConfig("", int(period), deadline, 0, _draw_log_uniform(rng, 3e-4, 0.03))
        devices.append(periodic if rng.random() < 0.7 else _draw_alarm(rng))
    return devices


def _draw_alarm(rng: np.random.Generator) -> UplinkDeviceConfig:
    return UplinkDeviceConfig(
        "", 1, int(rng.integers(2, 11)), events_per_slot=_draw_log_uniform(rng, 3e-5, 3e-3)
    )


def _choose_value(rng: np.random.Generator, values: Sequence[float]) -> float:
    return values[int(rng.integers(len(values)))]


def _draw_log_uniform(rng: np.random.Generator, lowest: float, highest: float) -> float:
    return math.exp(rng.uniform(math.log(lowest), math.log(highest)))

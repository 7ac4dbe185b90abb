"""Seeded draws: device tables from the SeqDQN paper's Table I, and downlink cells.

Each device has its own stream, so a draw of N + 1 devices extends the draw of N with the same seed.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from slotwise_runtime.rng import Seed, create_rng
from slotwise_runtime.scenario import defaults
from slotwise_runtime.scenario.link_budget import compute_mean_snr_db, compute_shannon_efficiency
from slotwise_runtime.scenario.nr_draws import draw_nr_cell
from slotwise_runtime.scenario.schema import (
    DownlinkDeviceConfig,
    DownlinkScenario,
    Radio,
    Scenario,
    UplinkDeviceConfig,
    UplinkScenario,
)


class TrafficModel(NamedTuple):
    """A column of Table I. Each value is drawn uniformly from its set."""

    probabilities: tuple[float, ...]
    deadlines_slots: tuple[int, ...]
    periods_slots: tuple[int, ...]
    offsets_slots: tuple[int, ...] = (0, 1, 2, 3, 4)


TRAFFIC_MODELS = {
    "dense": TrafficModel((0.2, 0.4, 0.6, 0.8), (5, 10, 15, 20), (10, 20)),
    "sparse": TrafficModel((0.05, 0.1), (2, 4), (5, 10)),
    "periodic": TrafficModel((1.0,), (4, 6, 8, 10), (8, 10)),
}
DRAWS = (*TRAFFIC_MODELS, "cell", "nr-mixed")

CELL_RADIUS_M = 1000.0
MIN_DISTANCE_M = 35.0
"""The minimum distance from the base station in 3GPP's UMa layout."""
SHADOWING_STD_DB = 7.0
LOAD_FACTOR = 1.13
"""Offered load over the devices' mean Shannon rate before fading. `moq-paper` has 16.8 / 14.8 Mbit/s."""


def draw_scenario(name: str, kind: str, device_count: int, seed: int) -> Scenario:
    """Return `device_count` devices of `kind`, one of `DRAWS`, drawn with `seed`."""
    if kind == "nr-mixed":
        return draw_nr_cell(name, device_count, Seed(seed))
    if kind == "cell":
        return defaults.apply_default_episode_slots(_draw_cell(name, device_count, Seed(seed)))
    table = tuple(
        _draw_uplink_device(f"dev{number:02}", kind, Seed(seed)) for number in range(1, device_count + 1)
    )
    return defaults.apply_default_episode_slots(UplinkScenario(name, defaults.SLOT_MS, 0, table))


def _draw_uplink_device(name: str, kind: str, seed: Seed) -> UplinkDeviceConfig:
    model = TRAFFIC_MODELS[kind]
    rng = create_rng(seed, name, f"draw {kind}")
    deadline = int(rng.choice(model.deadlines_slots))
    period = int(rng.choice([period for period in model.periods_slots if period >= deadline]))
    probability = float(rng.choice(model.probabilities))
    return UplinkDeviceConfig(name, period, deadline, int(rng.choice(model.offsets_slots)), probability)


def _draw_cell(name: str, device_count: int, seed: Seed) -> DownlinkScenario:
    radio = Radio()
    devices = [_draw_downlink_device(f"ue{number}", seed) for number in range(1, device_count + 1)]
    # The load follows the drawn channels: a fixed one would overload some small cells and leave others idle.
    efficiency = compute_shannon_efficiency(
        np.array([compute_mean_snr_db(device, radio) for device in devices])
    ).mean()
    offered_bits_per_s = LOAD_FACTOR * float(efficiency) * radio.bandwidth_mhz * 1e6
    packets_per_s = round(offered_bits_per_s / defaults.PACKET_BITS / device_count, 1)
    return DownlinkScenario(
        name,
        defaults.SLOT_MS,
        defaults.DOWNLINK_EPISODE_SLOTS,
        radio,
        defaults.PACKET_BITS,
        defaults.BUFFER_PACKETS,
        tuple(msgspec.structs.replace(device, packets_per_s=packets_per_s) for device in devices),
    )


def _draw_downlink_device(name: str, seed: Seed) -> DownlinkDeviceConfig:
    """Draw a position uniformly over the cell's area, rounded so that a file can express it exactly."""
    rng = create_rng(seed, name, "draw cell")
    distance_m = math.sqrt(rng.uniform(MIN_DISTANCE_M**2, CELL_RADIUS_M**2))
    shadowing_db = float(rng.normal(0, SHADOWING_STD_DB))
    return DownlinkDeviceConfig(name, 0.0, round(distance_m, 0), round(shadowing_db, 1))

"""`random-cells`: the distribution of cells on which a model for any cell is trained."""

import math
from typing import Literal

import numpy as np

from slotwise_runtime.phy.fading import compute_mean_efficiency
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, DownlinkScenario, Radio, Trace

DEVICE_COUNTS = (2, 3, 4, 6, 8, 11, 16, 24, 40, 64)
EPISODE_SLOTS = 500

_FADING_CORRELATIONS = (0.0, 0.0, 0.3, 0.6, 0.8, 0.9, 0.95, 0.95, 0.95, 0.99, 0.999)
_TRACE_SAMPLES = 64


def sample_random_cell(device_count: int, rng: np.random.Generator) -> DownlinkScenario:
    """Return a cell whose packets, buffers and traffic are drawn relative to what its channels carry.

    A scheduler sees packets a slot and never hertz or bits, so the bandwidth stays at 1 MHz and the packet
    size covers both: a grant carries 1.5 to 500 packets, a buffer holds 0.2 to 300 grants, and 0.2 to 20
    times the cell's capacity arrives. A fifth of the cells have no fading.
    """
    radio = Radio(
        fading_correlation=float(rng.choice(_FADING_CORRELATIONS)),
        fading="none" if rng.random() < 0.2 else "rayleigh",
    )
    snrs_db = rng.normal(rng.uniform(3, 45), rng.uniform(2, 14), device_count).clip(-5, 70)
    has_traces = rng.random() < 0.2
    channels = [
        (None, sample_trace(snr_db, rng)) if has_traces else (float(snr_db), None) for snr_db in snrs_db
    ]
    efficiency = np.mean(
        [
            compute_mean_efficiency(DownlinkDeviceConfig("", 0, None, 0, *channel), radio).mean()
            for channel in channels
        ]
    )
    grant = sample_log_uniform(1.5, 50, rng) if rng.random() < 0.75 else sample_log_uniform(50, 500, rng)
    packet_bits = math.ceil(1e3 * efficiency / grant)
    grants_in_buffer = (
        sample_log_uniform(1.5, 12, rng) if rng.random() < 0.5 else sample_log_uniform(0.2, 300, rng)
    )
    buffer = max(round(grant * grants_in_buffer), 5)
    demand = rng.lognormal(0, rng.uniform(0.1, 1.2) if rng.random() < 0.5 else 0, device_count)
    if device_count > 2 and rng.random() < 0.05:
        demand[0] = 0
    load = sample_log_uniform(0.6, 2.5, rng) if rng.random() < 0.4 else sample_log_uniform(0.2, 6, rng)
    if rng.random() < 0.15:
        load = sample_log_uniform(3, 20, rng)
    initial_buffer: Literal["empty", "full"] = "empty" if rng.random() < 0.3 else "full"
    packets_per_s = 1e3 * min(grant, buffer) * load * demand / demand.sum()
    devices = tuple(
        DownlinkDeviceConfig(f"ue{index}", float(packets_per_s[index]), None, 0, *channel)
        for index, channel in enumerate(channels)
    )
    return DownlinkScenario(
        "random-cells", 1.0, EPISODE_SLOTS, radio, packet_bits, buffer, devices, initial_buffer=initial_buffer
    )


def sample_trace(snr_db: float, rng: np.random.Generator) -> Trace:
    """Return a piecewise constant mean channel around `snr_db`, like a drive test's."""
    samples = snr_db + np.convolve(rng.normal(0, 3, _TRACE_SAMPLES + 3), np.ones(4), "valid")
    return Trace("", "snr_db", sample_log_uniform(20, 1000, rng), samples.astype("<f4").tobytes(), 0.0)


def sample_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))

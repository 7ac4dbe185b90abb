"""`random-qos-cells`: the distribution on which a model for NR, delay budgets and guarantees is trained."""

from typing import Literal, TypeVar

import numpy as np
from msgspec.structs import replace

from slotwise_runtime.rng import Seed, create_rng
from slotwise_runtime.scenario import defaults, nr_grid
from slotwise_runtime.scenario.link_budget import compute_shannon_efficiency
from slotwise_runtime.scenario.nr_draws import draw_nr_cell
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, DownlinkScenario, Radio
from slotwise_trainer.moq.random_cells import sample_log_uniform, sample_trace

QOS_DEVICE_COUNTS = (4, 6, 8, 10, 12, 14, 16, 16, 20, 24, 32, 64)
QOS_EPISODE_SLOTS = 800

Option = TypeVar("Option")

_MIXED_CELL_SHARE = 0.6
_GRIDS = ((15, 5), (15, 10), (15, 20), (15, 50), (30, 10), (30, 20), (30, 40), (30, 100))
"""Subcarrier spacings in kHz, and bandwidths in MHz."""
_QOS_KINDS = ("control", "video", "events", "guaranteed full buffer", "guaranteed poisson")
_NR_GAP_DB = 5.0
"""With this gap, Shannon's formula approximates a device's goodput on NR."""


def sample_random_qos_cell(device_count: int, seed: Seed) -> DownlinkScenario:
    """Return a draw of `nr-mixed`, or a cell with a random radio and a random mix of traffic.

    In the latter, budgets and guarantees need 0.1 to 1.6 times the capacity, or there are none.
    """
    rng = create_rng(seed, "", "random qos cell")
    if 10 <= device_count <= 32 and rng.random() < _MIXED_CELL_SHARE:
        return draw_nr_cell("random-qos-cells", device_count, seed)
    radio = _sample_radio(rng)
    is_nr = radio.model == "nr"
    snrs_db = rng.normal(rng.uniform(8, 26), rng.uniform(2, 7), device_count).clip(0, 35)
    efficiencies = compute_shannon_efficiency(snrs_db - _NR_GAP_DB).astype(np.float64)
    if is_nr:
        capacities_mbps = nr_grid.compute_mbps_per_efficiency(radio) * np.minimum(efficiencies, 5.5)
    else:
        capacities_mbps = radio.bandwidth_mhz * efficiencies

    qos_count = 0 if rng.random() < 0.12 else round(device_count * rng.uniform(0.15, 0.8))
    qos_kinds = rng.choice(_QOS_KINDS, qos_count, p=rng.dirichlet((1.5, 1.5, 0.4, 0.4, 0.2)))
    demands = rng.lognormal(0, 0.3, qos_count)
    demands[np.isin(qos_kinds, ("control", "events"))] *= sample_log_uniform(0.02, 0.6, rng)
    load = rng.uniform(1, 1.6) if rng.random() < 0.12 else rng.uniform(0.1, 1)
    qos_mbps = demands * load / max((demands / capacities_mbps[:qos_count]).sum(), 1e-9)
    # The paper's radio serves one device a slot, which limits the packets that can meet a budget.
    max_packets_per_s = 1000 if is_nr else 500 / max(qos_count, 1)
    devices = [
        _sample_qos_device(kind, float(mbps), max_packets_per_s, rng)
        for kind, mbps in zip(qos_kinds, qos_mbps, strict=True)
    ]

    full_buffer_share, best_effort_load = _select((0, 0.5, 1, 1), rng), sample_log_uniform(0.2, 3, rng)
    for capacity_mbps in capacities_mbps[qos_count:]:
        mbps = best_effort_load * capacity_mbps / (device_count - qos_count) * rng.lognormal(0, 0.4)
        devices.append(
            DownlinkDeviceConfig("", 0.0, traffic="full-buffer")
            if rng.random() < full_buffer_share
            else _sample_poisson_device(float(mbps), rng)
        )

    has_traces = rng.random() < 0.25
    for index, snr_db in enumerate(map(float, snrs_db)):
        channel = {"trace": sample_trace(snr_db, rng)} if has_traces else {"snr_db": snr_db}
        devices[index] = replace(devices[index], name=f"ue{index}", **channel)
    slot_ms = nr_grid.compute_slot_ms(radio) if is_nr else 1.0
    buffer_packets = _select((100, 100, 300, 1000), rng)
    return DownlinkScenario(
        "random-qos-cells", slot_ms, QOS_EPISODE_SLOTS, radio, defaults.PACKET_BITS, buffer_packets,
        tuple(devices), initial_buffer="empty",
    )  # fmt: skip


def _sample_radio(rng: np.random.Generator) -> Radio:
    spacing_khz, bandwidth_mhz = _select(_GRIDS, rng)
    fading: Literal["none", "rayleigh"] = "none" if rng.random() < 0.08 else "rayleigh"
    correlation = _select((0.5, 0.9, 0.95, 0.95, 0.99, 0.99, 0.99, 0.999), rng)
    radio = Radio(float(bandwidth_mhz), fading_correlation=correlation, fading=fading)
    if rng.random() < 0.18:
        return radio
    return replace(
        radio,
        model="nr",
        subcarrier_spacing_khz=spacing_khz,
        mcs_table=_select(("qam64", "qam256"), rng),
        subbands=_select((1, 4, 8, 13, 13, 13, 13, 18), rng),
        csi_period_ms=_select((2.0, 5.0, 5.0, 5.0, 10.0, 20.0), rng),
        csi_delay_ms=_select((1.0, 2.0, 2.0, 4.0), rng),
        harq_rtt_slots=_select((2, 4, 4, 4, 8), rng),
        tdd_pattern=_select(("D", "D", "D", "DDDSU", "DDDSU", "DDSU", "DDDDDDDSUU"), rng),
    )


def _sample_qos_device(
    kind: str, mbps: float, max_packets_per_s: float, rng: np.random.Generator
) -> DownlinkDeviceConfig:
    if kind == "video":
        frames_per_s, budget_ms = (
            _select((30.0, 60.0, 60.0, 90.0), rng),
            _select((10.0, 20.0, 20.0, 30.0, 50.0, 150.0), rng),
        )
        return DownlinkDeviceConfig(
            "", 0.0, traffic="video", video_mbps=mbps, frames_per_s=frames_per_s, delay_budget_ms=budget_ms
        )
    if kind == "guaranteed full buffer":
        return DownlinkDeviceConfig("", 0.0, traffic="full-buffer", guaranteed_mbps=mbps)
    if kind == "guaranteed poisson":
        return replace(_sample_poisson_device(mbps * rng.uniform(0.6, 2), rng), guaranteed_mbps=mbps)
    packets_per_s = float(min(_select((50, 100, 250, 250, 500, 1000), rng), max_packets_per_s))
    return DownlinkDeviceConfig(
        "",
        packets_per_s,
        traffic="periodic" if kind == "control" else "poisson",
        packet_bits=max(round(1e6 * mbps / packets_per_s), 64),
        delay_budget_ms=_select((5.0, 10.0, 10.0, 20.0, 30.0, 100.0), rng),
    )


def _sample_poisson_device(mbps: float, rng: np.random.Generator) -> DownlinkDeviceConfig:
    packet_bits = _select((700, 4000, 12000, 12000), rng)
    return DownlinkDeviceConfig("", 1e6 * mbps / packet_bits, packet_bits=packet_bits)


def _select(options: tuple[Option, ...], rng: np.random.Generator) -> Option:
    return options[rng.integers(len(options))]

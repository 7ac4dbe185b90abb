"""Seeded draws of NR cells like `nr-mixed-16`: control loops, video and bulk transfers."""

import numpy as np
from msgspec.structs import replace

from slotwise_runtime.rng import Seed, create_rng
from slotwise_runtime.scenario import defaults, nr_grid
from slotwise_runtime.scenario.link_budget import compute_shannon_efficiency
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, DownlinkScenario, Radio

SNR_RANGE_DB = (8.0, 22.0)
LOAD_RANGE = (0.65, 0.82)
"""The share of the slots that control and video need from a scheduler that ignores the channel."""

_CONTROL = DownlinkDeviceConfig("control", 250.0, traffic="periodic", packet_bits=2000, delay_budget_ms=10.0)
_VIDEO = DownlinkDeviceConfig("video", 0.0, traffic="video", frames_per_s=60.0, delay_budget_ms=20.0)
_BULK = DownlinkDeviceConfig("bulk", 0.0, traffic="full-buffer")
_CYCLE = (_VIDEO, _BULK, _CONTROL, _BULK)
_MHZ_PER_DEVICE = 10 / 16
_SHANNON_GAP_DB = 6.0
"""With this gap, Shannon's formula approximates one device's goodput on the whole faded band."""
_MAX_CONTROL_SHARE = 0.25


def draw_nr_cell(name: str, device_count: int, seed: Seed) -> DownlinkScenario:
    """Return a cell in which a quarter of the devices are control loops and a quarter video streams.

    The bandwidth grows with `device_count`, up to 50 MHz. The video rate gives a load within `LOAD_RANGE`.
    """
    bandwidth_mhz = min(nr_grid.PRB_COUNTS[15], key=lambda mhz: abs(mhz - _MHZ_PER_DEVICE * device_count))
    radio = Radio(float(bandwidth_mhz), fading_correlation=0.99, model="nr", mcs_table="qam64")
    devices = []
    for template in (_CONTROL, _VIDEO, _BULK):
        count = sum(_CYCLE[index % len(_CYCLE)] is template for index in range(device_count))
        for device_name in (f"{template.name}{number}" for number in range(1, count + 1)):
            snr_db = create_rng(seed, device_name, "draw nr-mixed").uniform(*SNR_RANGE_DB)
            devices.append(replace(template, name=device_name, snr_db=round(snr_db, 1)))

    def compute_load_per_mbps(traffic: str) -> float:
        snr_db = np.array([device.snr_db for device in devices if device.traffic == traffic], float)
        efficiency = compute_shannon_efficiency(snr_db - _SHANNON_GAP_DB)
        return float(np.sum(1 / efficiency)) / nr_grid.compute_mbps_per_efficiency(radio)

    load = create_rng(seed, str(device_count), "draw nr-mixed").uniform(*LOAD_RANGE)
    packet_bits = _CONTROL.packet_bits or 0
    control_load = compute_load_per_mbps("periodic") * _CONTROL.packets_per_s * packet_bits / 1e6
    if control_load > _MAX_CONTROL_SHARE * load:
        packet_bits = int(packet_bits * _MAX_CONTROL_SHARE * load / control_load)
        control_load = _MAX_CONTROL_SHARE * load
    video_mbps = round((load - control_load) / compute_load_per_mbps("video"), 2)
    sizes: dict[str, dict[str, float]] = {
        "periodic": {"packet_bits": packet_bits},
        "video": {"video_mbps": video_mbps},
    }
    return DownlinkScenario(
        name,
        nr_grid.compute_slot_ms(radio),
        defaults.QOS_EPISODE_SLOTS,
        radio,
        defaults.PACKET_BITS,
        defaults.BUFFER_PACKETS,
        tuple(replace(device, **sizes.get(device.traffic, {})) for device in devices),
        initial_buffer="empty",
    )

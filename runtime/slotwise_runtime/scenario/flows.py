"""A downlink device's traffic and QoS, with the cell's defaults and its 5QI applied."""

import math
from typing import Literal

import msgspec

from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, DownlinkScenario, TrafficKind

# 5QI to (priority level, delay budget in ms): 3GPP TS 23.501, table 5.7.4-1.
FIVE_QI = {
    1: (20, 100), 2: (40, 150), 3: (30, 50), 4: (50, 300), 5: (10, 100), 6: (60, 300), 7: (70, 100),
    8: (80, 300), 9: (90, 300), 65: (7, 75), 66: (20, 100), 67: (15, 100), 69: (5, 60), 70: (55, 200),
    79: (65, 50), 80: (68, 10), 82: (19, 10), 83: (22, 10), 84: (24, 30), 85: (21, 5), 86: (18, 5),
    87: (25, 5), 88: (25, 10), 89: (25, 15), 90: (25, 20),
}  # fmt: skip

DEFAULT_PRIORITY_LEVEL = FIVE_QI[9][0]
"""That of the default bearer. A lower level is more important."""
FRAMES_PER_S = 60.0


class Flow(msgspec.Struct, frozen=True, omit_defaults=True):
    """`packet_bits` is the mean size. A `budget_slots` or `guaranteed_mbps` of 0 stands for none."""

    packets_per_s: float
    packet_bits: int
    traffic: TrafficKind | Literal["datagrams"] = "poisson"
    """The kind "datagrams" is that of a live device with an ingress, for which nothing is drawn."""
    budget_slots: int = 0
    guaranteed_mbps: float = 0.0
    priority_level: int = DEFAULT_PRIORITY_LEVEL

    @property
    def is_best_effort(self) -> bool:
        return not (self.budget_slots or self.guaranteed_mbps)

    @property
    def is_full_buffer(self) -> bool:
        return self.traffic == "full-buffer"

    @property
    def offered_mbps(self) -> float:
        """The mean rate of the arrivals, which is 0 for a full buffer."""
        return self.packets_per_s * self.packet_bits / 1e6

    def is_segmented(self, scenario: DownlinkScenario) -> bool:
        """Return whether a slot may carry part of a packet. The paper's radio sends the cell's size whole."""
        is_own_size = self.traffic in ("video", "datagrams") or self.packet_bits != scenario.packet_bits
        return is_own_size or scenario.radio.model == "nr"


def resolve_flow(scenario: DownlinkScenario, device: DownlinkDeviceConfig) -> Flow:
    """Return the flow of `device`. A full buffer has no delays, so its 5QI gives only a priority."""
    packets_per_s, packet_bits = device.packets_per_s, device.packet_bits or scenario.packet_bits
    priority_level, class_budget_ms = FIVE_QI.get(device.five_qi or 0, (DEFAULT_PRIORITY_LEVEL, 0))
    budget_ms = device.delay_budget_ms or class_budget_ms
    if device.traffic == "video":
        packets_per_s = device.frames_per_s or FRAMES_PER_S
        packet_bits = max(round((device.video_mbps or 0) * 1e6 / packets_per_s), 1)
    elif device.traffic == "full-buffer":
        packets_per_s = budget_ms = 0
    # In floating point, 0.3 / 0.1 is 2.9999999999999996.
    budget_slots = max(math.floor(budget_ms / scenario.slot_ms + 1e-9), 1) if budget_ms else 0
    guaranteed_mbps = device.guaranteed_mbps or 0.0
    return Flow(packets_per_s, packet_bits, device.traffic, budget_slots, guaranteed_mbps, priority_level)


def resolve_flows(scenario: DownlinkScenario) -> list[Flow]:
    return [resolve_flow(scenario, device) for device in scenario.devices]


def is_paper_model(scenario: DownlinkScenario) -> bool:
    """Return whether the radio is Shannon's and all traffic is Poisson, of the cell's size, with no QoS."""
    return scenario.radio.model == "shannon" and all(
        flow == Flow(flow.packets_per_s, scenario.packet_bits) for flow in resolve_flows(scenario)
    )

"""Default values of scenario keys, from the two papers. Those of the radio are in `schema.Radio`."""

import math
from typing import TypeVar

from msgspec.structs import replace

from slotwise_runtime.scenario.flows import is_paper_model, resolve_flows
from slotwise_runtime.scenario.schema import (
    DeviceTable,
    DownlinkScenario,
    Scenario,
    UplinkDeviceConfig,
    UplinkScenario,
)

ScenarioT = TypeVar("ScenarioT", bound=Scenario)

SLOT_MS = 1.0
UPLINK_EPISODE_SLOTS = 200
DOWNLINK_EPISODE_SLOTS = 500
QOS_EPISODE_SLOTS = 2000
MAX_DOWNLINK_EPISODE_SLOTS = 10_000
BUFFER_FILLS_PER_EPISODE = 15
PACKET_BITS = 700
BUFFER_PACKETS = 100
PACKETS_PER_S = 3000.0
DEADLINES_PER_EPISODE = 4
MAX_EVENT_GAP_SLOTS = 10_000


def apply_default_episode_slots(scenario: ScenarioT) -> ScenarioT:
    """Return `scenario` with the default episode length for its devices, marked as a default."""
    if isinstance(scenario, UplinkScenario):
        slots = compute_uplink_episode_slots(scenario.devices)
    elif scenario.initial_buffer == "empty":
        slots = compute_downlink_episode_slots(scenario)
    else:
        slots = DOWNLINK_EPISODE_SLOTS
    return replace(scenario, episode_slots=slots, default_episode_slots=slots)


def compute_downlink_episode_slots(scenario: DownlinkScenario) -> int:
    """Return the default episode length from empty buffers, in which an overload reaches the drop ratio.

    In it, the traffic of the slowest device would fill its buffer `BUFFER_FILLS_PER_EPISODE` times, or span
    as many of its delay budgets.
    """
    slots = [
        BUFFER_FILLS_PER_EPISODE * flow.budget_slots
        or BUFFER_FILLS_PER_EPISODE * scenario.buffer_packets * 1000 / flow.packets_per_s / scenario.slot_ms
        for flow in resolve_flows(scenario)
        if flow.packets_per_s
    ]
    min_slots = DOWNLINK_EPISODE_SLOTS if is_paper_model(scenario) else QOS_EPISODE_SLOTS
    return round(min(max([*slots, min_slots]), MAX_DOWNLINK_EPISODE_SLOTS))


def compute_uplink_episode_slots(devices: DeviceTable) -> int:
    """Return the default episode length, which reaches `DEADLINES_PER_EPISODE` deadlines of every device.

    Above `UPLINK_EPISODE_SLOTS` it is a multiple of the longest period, because a partial period would
    overweight the devices with short periods. The result is at most 7 x `MAX_TIME_SLOTS`. For a device with
    events, it covers their mean gap, up to `MAX_EVENT_GAP_SLOTS`, and a deadline.
    """
    required_slots = max(
        device.offset_slots + _compute_arrival_span(device) + device.deadline_slots for device in devices
    )
    if required_slots <= UPLINK_EPISODE_SLOTS:
        return UPLINK_EPISODE_SLOTS
    longest_period = max(device.period_slots for device in devices)
    return math.ceil(required_slots / longest_period) * longest_period


def _compute_arrival_span(device: UplinkDeviceConfig) -> int:
    if device.events_per_slot:
        return round(min(1 / device.events_per_slot, MAX_EVENT_GAP_SLOTS))
    return (DEADLINES_PER_EPISODE - 1) * device.period_slots + device.jitter_slots

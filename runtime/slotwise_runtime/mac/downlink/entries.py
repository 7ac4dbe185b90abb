"""A device's `Flow` as it travels in the `entry` of its hello."""

from typing import Any

from msgspec.structs import asdict, replace

from slotwise_protocol import messages
from slotwise_runtime.scenario.flows import Flow, resolve_flow
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, DownlinkScenario


def resolve_live_flow(scenario: DownlinkScenario, device: DownlinkDeviceConfig) -> Flow:
    """A device with an ingress keeps its QoS, and loses its modelled arrivals."""
    flow = resolve_flow(scenario, device)
    return replace(flow, packets_per_s=0.0, traffic="datagrams") if device.ingress else flow


def build_flow_entry(
    scenario: DownlinkScenario, device: DownlinkDeviceConfig, **channel: Any
) -> messages.Entry:
    """Return the entry of `device`, with the fields `channel`. Keys at the cell's default are left out."""
    flow = resolve_live_flow(scenario, device)
    fields, defaults = asdict(flow), asdict(Flow(0, scenario.packet_bits))
    keys = {key: value for key, value in fields.items() if value != defaults[key]}
    keys["packets_per_s"] = flow.packets_per_s
    return messages.Entry(**keys, **channel)


def read_flow(scenario: DownlinkScenario, entry: messages.Entry) -> Flow:
    keys = {key: value for key in Flow.__struct_fields__ if (value := getattr(entry, key)) is not None}
    flow = {"packet_bits": scenario.packet_bits} | keys
    return Flow(**flow | {"packets_per_s": 0.0} if entry.traffic in ("full-buffer", "datagrams") else flow)

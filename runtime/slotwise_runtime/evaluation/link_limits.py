"""What limits a downlink's throughput: the channel, `packet_bits` or `buffer_packets`."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec.structs import replace

from slotwise_runtime.arrays import Floats
from slotwise_runtime.errors import format_names
from slotwise_runtime.phy.fading import Channel
from slotwise_runtime.phy.link_adaptation import compute_packets_per_mbps
from slotwise_runtime.phy.nr_channel import NrChannel, get_cqi_efficiencies
from slotwise_runtime.rng import BLOCK_SLOTS, Seed
from slotwise_runtime.scenario.flows import resolve_flow, resolve_flows
from slotwise_runtime.scenario.nr_grid import compute_mbps_per_efficiency
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, DownlinkScenario

Limit = Literal["channel", "packet_bits", "buffer_packets"]

TOLERATED_LOSS = 0.01
"""A device that loses a larger fraction of its packets is underserved."""

_DESCRIPTIONS: dict[Limit, str] = {
    "channel": "The channel limits {names}: even with every slot, it carries less than is offered.",
    "packet_bits": (
        "packet_bits = {packet_bits} limits {names}: packets are never split, so a slot wastes what is less "
        "than one packet. Lower packet_bits, or raise slot_ms."
    ),
    "buffer_packets": (
        "buffer_packets = {buffer_packets} limits {names}: a device receives at most one buffer in a slot, "
        "and drops what arrives at a full one. Raise buffer_packets."
    ),
}


class LinkLimits:
    """Each device's mean rate if it had every slot, estimated from `episode_count` blocks of its channel."""

    def __init__(self, scenario: DownlinkScenario, seed: Seed, episode_count: int) -> None:
        self.offered_mbps: Floats = np.array([flow.offered_mbps for flow in resolve_flows(scenario)])
        """A full buffer offers none."""
        rates_mbps = np.transpose(
            [_estimate_rates_mbps(scenario, device, seed, episode_count) for device in scenario.devices]
        )
        with np.errstate(divide="ignore"):
            self._loads = np.divide(
                self.offered_mbps, rates_mbps, out=np.zeros_like(rates_mbps), where=self.offered_mbps > 0
            )
        self.alone_mbps: Floats = rates_mbps[-1]
        """The rate under all three limits, shape (K,)."""
        self.loads: Floats = self._loads[-1]
        """`offered_mbps` / `alone_mbps`: infinite where a device with traffic never receives a packet."""

    def find_limits(self, device_index: int) -> list[Limit]:
        """Return the limits that overload this device on its own, or else those that overload the cell."""
        cell_limits = _classify_overload(*self._loads.sum(1))
        # Where the channel is too small for the cell, removing a slight waste would not help the device.
        own_limits = _classify_overload(*self._loads[:, device_index], only_large="channel" in cell_limits)
        return own_limits or cell_limits


def describe_limits(
    limits_by_device: dict[str, list[Limit]], packet_bits: int, buffer_packets: int
) -> Iterator[str]:
    """Yield one message for each limit in `limits_by_device`, naming the devices that it limits."""
    for limit, description in _DESCRIPTIONS.items():
        if names := [name for name, limits in limits_by_device.items() if limit in limits]:
            yield description.format(
                names=format_names(names), packet_bits=packet_bits, buffer_packets=buffer_packets
            )


def _estimate_rates_mbps(
    scenario: DownlinkScenario, device: DownlinkDeviceConfig, seed: Seed, episode_count: int
) -> list[float]:
    """Return the channel's mean rate, the same in whole packets, and that with one buffer a slot at most."""
    # Neither the fading's correlation nor a trace's sample period changes a mean. With independent fading,
    # and one block spanning the whole trace, few samples estimate it.
    radio = replace(scenario.radio, fading_correlation=0.0, csi_period_ms=scenario.slot_ms)
    scenario, flow = replace(scenario, radio=radio), resolve_flow(scenario, device)
    if trace := device.trace:
        sample_ms = scenario.slot_ms * BLOCK_SLOTS / len(np.frombuffer(trace.samples, "<f4"))
        device = replace(device, trace=replace(trace, sample_ms=sample_ms))
    packets_per_mbps = compute_packets_per_mbps(scenario.slot_ms, scenario.packet_bits)
    if radio.model == "nr":
        cqi = NrChannel(scenario, [device], seed, episode_count // radio.subbands + 1).sample_block(0).cqi
        efficiency = get_cqi_efficiencies(radio)[cqi].mean(-1) * (1 - radio.bler_target)
        rate = efficiency * compute_mbps_per_efficiency(radio) * packets_per_mbps
    else:
        rate = Channel(scenario, [device], seed, episode_count).sample_block(0) * packets_per_mbps
    whole_packets = rate if flow.is_segmented(scenario) else np.floor(rate)
    capacity = (
        np.inf if flow.is_full_buffer else scenario.buffer_packets * flow.packet_bits / scenario.packet_bits
    )
    # No packet size fits a slot that carries less than one bit.
    rate[rate * scenario.packet_bits < 1] = 0
    stages = (rate, whole_packets, whole_packets.clip(max=capacity))
    return [float(packets.mean(dtype=float) / packets_per_mbps) for packets in stages]


def _classify_overload(
    channel_load: float, packet_load: float, buffer_load: float, *, only_large: bool = False
) -> list[Limit]:
    """Return each limit that raises the load above 1, or that more than doubles a load above 1.

    With `only_large`, a limit must more than double the load.
    """
    loads = (0.0, channel_load, packet_load, buffer_load)
    return [
        limit
        for limit, before, after in zip(_DESCRIPTIONS, loads, loads[1:], strict=False)
        if after > 1 and ((before <= 1 and not only_large) or after > 2 * before)
    ]

"""One uplink device's packet arrivals. The simulator and the device's agent both read them here."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from slotwise_runtime.arrays import Ints
from slotwise_runtime.rng import Seed, UniformStream
from slotwise_runtime.scenario.schema import UplinkDeviceConfig
from slotwise_runtime.scenario.user_models import ModelStream, get_arrival_model

NO_PACKET = -1
MAX_EVENTS_PER_SLOT = 16
"""At the highest rate, one event per slot, a Poisson count exceeds this with a probability of 1e-15."""


class Arrivals(NamedTuple):
    """M packets, each array of shape (M,). Within an episode, `packet` rises and `slot` never falls."""

    episode: Ints
    slot: Ints
    packet: Ints


class ArrivalStream(Protocol):
    def read_arrivals(self, first_slot: int, end_slot: int) -> Arrivals: ...


StreamFactory = Callable[[UplinkDeviceConfig, Seed, int], ArrivalStream]


class PeriodicArrivals:
    """Row m of the stream "traffic" decides whether packet m arrives, and row m of "jitter" how late."""

    def __init__(self, device: UplinkDeviceConfig, seed: Seed, episode_count: int) -> None:
        self._device = device
        self._uniforms = UniformStream(seed, device.name, "traffic", episode_count)
        self._jitter = (
            UniformStream(seed, device.name, "jitter", episode_count) if device.jitter_slots else None
        )

    def read_arrivals(self, first_slot: int, end_slot: int) -> Arrivals:
        """Return the packets that arrive from `first_slot` to `end_slot - 1`."""
        device = self._device
        offset, period = device.offset_slots, device.period_slots
        first_packet = max(-((offset + device.jitter_slots - first_slot) // period), 0)
        row_count = max((end_slot - 1 - offset) // period + 1 - first_packet, 0)
        row, episode = (self._uniforms.read_rows(first_packet, row_count) < device.probability).nonzero()
        packet = row + first_packet
        slot = packet * period + offset
        if not self._jitter:
            return Arrivals(episode, slot, packet)
        uniforms = self._jitter.read_rows(first_packet, row_count)[row, episode]
        slot += (uniforms * (device.jitter_slots + 1)).astype(np.int64)
        is_in_range = (first_slot <= slot) & (slot < end_slot)
        return Arrivals(episode[is_in_range], slot[is_in_range], packet[is_in_range])


class EventArrivals:
    """Row t of the stream "events" gives the Poisson count of slot t, by inversion of its distribution.

    The packets of slot t have the numbers from t x `MAX_EVENTS_PER_SLOT` up.
    """

    def __init__(self, device: UplinkDeviceConfig, seed: Seed, episode_count: int) -> None:
        self._offset_slots = device.offset_slots
        self._uniforms = UniformStream(seed, device.name, "events", episode_count)
        rate = device.events_per_slot
        self._cumulative = np.cumprod([np.exp(-rate), *(rate / np.arange(1, MAX_EVENTS_PER_SLOT))]).cumsum()

    def read_arrivals(self, first_slot: int, end_slot: int) -> Arrivals:
        """Return the packets that arrive from `first_slot` to `end_slot - 1`."""
        first_slot = max(first_slot, self._offset_slots)
        uniforms = self._uniforms.read_rows(first_slot, max(end_slot - first_slot, 0))
        row, episode = (uniforms >= self._cumulative[0]).nonzero()
        event, rank = (uniforms[row, episode, None] >= self._cumulative).nonzero()
        slot = row[event] + first_slot
        return Arrivals(episode[event], slot, slot * MAX_EVENTS_PER_SLOT + rank)


class ModelledArrivals:
    """A user's model gives the count of each slot. Packets are numbered as in `EventArrivals`."""

    def __init__(self, counts: ModelStream) -> None:
        self._counts = counts

    def read_arrivals(self, first_slot: int, end_slot: int) -> Arrivals:
        """Return the packets that arrive from `first_slot` to `end_slot - 1`."""
        first_slot = max(first_slot, 0)
        counts = self._counts.read_rows(first_slot, max(end_slot - first_slot, 0))
        row, episode, rank = (counts[..., None] > np.arange(counts.max(initial=0))).nonzero()
        return Arrivals(episode, row + first_slot, (row + first_slot) * MAX_EVENTS_PER_SLOT + rank)


def create_arrival_stream(device: UplinkDeviceConfig, seed: Seed, episode_count: int) -> ArrivalStream:
    """Return the arrivals of `device`. Any range of slots can be read, in any order."""
    if model := get_arrival_model(device):
        return ModelledArrivals(ModelStream(model, seed, episode_count))
    return (EventArrivals if device.events_per_slot else PeriodicArrivals)(device, seed, episode_count)

"""The arrivals of one downlink device over a batch of episodes, a block of slots at a time."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.rng import BLOCK_SLOTS, Seed, create_rng
from slotwise_runtime.scenario.flows import Flow
from slotwise_runtime.scenario.user_models import ModelStream

ArrivalBlock = tuple[Floats | Ints, Ints | int]
"""The number of packets in each slot, shape (T, E), and the bits of each, which broadcast to that shape."""

FRAME_DEVIATION = 0.105
FRAME_LIMITS = (0.5, 1.5)
"""A video frame's size over its mean is Gaussian with this deviation and these limits (3GPP TR 38.838)."""


class ArrivalModel(Protocol):
    def sample_block(self) -> ArrivalBlock:
        """Return the packets that arrive in the next `BLOCK_SLOTS` slots."""


def create_arrival_model(
    name: str, flow: Flow, slot_ms: float, seed: Seed, episode_count: int
) -> ArrivalModel:
    """Return the arrivals of the device `name`. A full buffer has none."""
    models: dict[str, Callable[..., ArrivalModel]] = {"periodic": PeriodicArrivals, "video": VideoArrivals}
    model = models.get(flow.traffic, PoissonArrivals)
    rng = create_rng(seed, name, "arrivals")
    return model(flow.packets_per_s * slot_ms / 1e3, flow.packet_bits, rng, episode_count)


class PoissonArrivals:
    def __init__(
        self, packets_per_slot: float, packet_bits: int, rng: np.random.Generator, episode_count: int
    ) -> None:
        self._packets_per_slot, self._packet_bits, self._rng = packets_per_slot, packet_bits, rng
        self._shape = (BLOCK_SLOTS, episode_count)

    def sample_block(self) -> ArrivalBlock:
        return self._rng.poisson(self._packets_per_slot, self._shape), self._packet_bits


class PeriodicArrivals:
    """Evenly spaced packets, with a seeded phase in each episode. The period need not be whole slots."""

    def __init__(
        self, packets_per_slot: float, packet_bits: int, rng: np.random.Generator, episode_count: int
    ) -> None:
        self._progress = packets_per_slot * np.arange(BLOCK_SLOTS + 1)[:, None]
        self._packet_bits = packet_bits
        self._phase = rng.random(episode_count)

    def sample_block(self) -> ArrivalBlock:
        cumulative = self._phase + self._progress
        self._phase = cumulative[-1] % 1
        return np.diff(np.floor(cumulative), axis=0), self._packet_bits


class VideoArrivals:
    """Periodic frames of random size. A frame is one packet."""

    def __init__(
        self, frames_per_slot: float, mean_bits: int, rng: np.random.Generator, episode_count: int
    ) -> None:
        self._frames = PeriodicArrivals(frames_per_slot, mean_bits, rng, episode_count)
        self._mean_bits, self._rng = mean_bits, rng

    def sample_block(self) -> ArrivalBlock:
        counts, _ = self._frames.sample_block()
        scales = self._rng.normal(1, FRAME_DEVIATION, np.count_nonzero(counts)).clip(*FRAME_LIMITS)
        bits = np.full(counts.shape, self._mean_bits)
        bits[counts > 0] = np.ceil(scales * self._mean_bits)
        return counts, bits


class ModelledArrivals:
    """A user's model gives the count of each slot."""

    def __init__(self, counts: ModelStream, packet_bits: int) -> None:
        self._counts, self._packet_bits, self._slot = counts, packet_bits, 0

    def sample_block(self) -> ArrivalBlock:
        self._slot += BLOCK_SLOTS
        return self._counts.read_rows(self._slot - BLOCK_SLOTS, BLOCK_SLOTS), self._packet_bits

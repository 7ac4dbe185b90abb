"""Random streams. Each derives from the seed, a device's name and a purpose, and from nothing else.

A device in its own process therefore draws exactly what the offline simulator draws for it.
"""

import hashlib
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from slotwise_runtime.arrays import Floats

BLOCK_SLOTS = 256
"""Draws are made this many slots at a time, which keeps numpy's cost per call off the hot path."""

Row = TypeVar("Row")
Realm = Literal["evaluation", "tuning", "training", "validation", "check"]


class Seed(NamedTuple):
    """Names the draws of one batch of episodes.

    Realms never share a stream, so no `--seed` of `evaluate` or `run` meets an episode that training or
    tuning saw.
    """

    value: int
    realm: Realm = "evaluation"
    batch: int = 0


def create_rng(seed: Seed, name: str, purpose: str) -> np.random.Generator:
    """Return the generator of one device and purpose."""
    key = f"{seed.realm}/{seed.value}/{seed.batch}/{purpose}/{name}"
    return np.random.Generator(np.random.PCG64(int.from_bytes(hashlib.sha256(key.encode()).digest())))


class UniformStream:
    """A stream of uniform numbers, a row of `episodes` at a time, that can be read from any row."""

    def __init__(self, seed: Seed, name: str, purpose: str, episodes: int) -> None:
        self._generator = create_rng(seed, name, purpose)
        self._episodes = episodes
        self._next_row = 0

    def read_rows(self, first: int, count: int) -> Floats:
        """Return rows `first` to `first + count - 1`, shape (count, E)."""
        bits = self._generator.bit_generator
        assert isinstance(bits, np.random.PCG64)
        # One double takes one step of PCG64, whose period wraps a step back into a step forward.
        bits.advance((first - self._next_row) * self._episodes % 2**128)
        self._next_row = first + count
        return self._generator.random((count, self._episodes))


class BlockCache(Generic[Row]):
    """Returns one slot at a time from `compute_block(first_slot)`, which returns `BLOCK_SLOTS` rows."""

    def __init__(self, compute_block: Callable[[int], Sequence[Row] | Any]) -> None:
        self._compute_block = compute_block
        self.first_slot = -BLOCK_SLOTS
        self._rows: Sequence[Row] = ()

    def __getitem__(self, slot: int) -> Row:
        if not 0 <= slot - self.first_slot < BLOCK_SLOTS:
            self.first_slot = slot - slot % BLOCK_SLOTS
            self._rows = self._compute_block(self.first_slot)
        return self._rows[slot - self.first_slot]


def compute_stagger(name: str, slot_count: int) -> int:
    """Return a fixed offset below `slot_count`, which spreads the devices' periodic work over the slots."""
    return zlib.crc32(name.encode()) % slot_count

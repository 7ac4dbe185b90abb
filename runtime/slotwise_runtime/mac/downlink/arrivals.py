"""The arrivals of a live downlink cell, whose devices come and go."""

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.rng import BLOCK_SLOTS
from slotwise_runtime.traffic.downlink_arrivals import ArrivalModel


class ArrivalBuffer:
    """Holds this block of slots and the next. Each device refills in its own slot, so that none is late."""

    def __init__(self, device_count: int, packet_bits: int) -> None:
        self._packet_bits = packet_bits
        self._sizes: Ints | None = None
        self._ring: Floats = np.zeros((2 * BLOCK_SLOTS, 1, device_count), np.float32)
        self._sources: dict[int, ArrivalModel] = {}
        self._next_blocks: dict[int, int] = {}

    def add_device(self) -> None:
        self._ring = np.pad(self._ring, ((0, 0), (0, 0), (0, 1)))
        if self._sizes is not None:
            self._sizes = np.pad(self._sizes, ((0, 0), (0, 0), (0, 1)), constant_values=self._packet_bits)

    def set_source(self, device_index: int, source: ArrivalModel, slot: int) -> None:
        self._sources[device_index], self._next_blocks[device_index] = source, slot // BLOCK_SLOTS
        self._refill(device_index, slot)

    def remove_source(self, device_index: int) -> None:
        del self._sources[device_index]
        self._ring[..., device_index] = 0

    def read_slot(self, slot: int) -> tuple[Floats, Ints | None]:
        """Return the packets that arrive in `slot`, (1, K), and their sizes unless all have had the cell's.

        Call this once for each slot, in order.
        """
        for device_index in range(slot % BLOCK_SLOTS, self._ring.shape[-1], BLOCK_SLOTS):
            if device_index in self._sources:
                self._refill(device_index, slot)
        row = slot % (2 * BLOCK_SLOTS)
        return self._ring[row], None if self._sizes is None else self._sizes[row]

    def _refill(self, device_index: int, slot: int) -> None:
        for block in range(self._next_blocks[device_index], slot // BLOCK_SLOTS + 2):
            rows = slice(block % 2 * BLOCK_SLOTS, (block % 2 + 1) * BLOCK_SLOTS)
            self._ring[rows, :, device_index], bits = self._sources[device_index].sample_block()
            if self._sizes is None and not (isinstance(bits, int) and bits == self._packet_bits):
                self._sizes = np.full(self._ring.shape, self._packet_bits, np.int32)
            if self._sizes is not None:
                self._sizes[rows, :, device_index] = bits
            self._next_blocks[device_index] = block + 1

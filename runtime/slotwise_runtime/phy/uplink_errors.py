"""Random errors of the uplink: lone transmissions that fail, and broadcasts that a device misses."""

import numpy as np

from slotwise_runtime.arrays import Bools, Ints
from slotwise_runtime.phy.collision_channel import UNKNOWN
from slotwise_runtime.rng import BLOCK_SLOTS, Seed, UniformStream
from slotwise_runtime.scenario.schema import DeviceTable
from slotwise_runtime.scenario.user_models import FailureStream, get_error_model


class TransmissionErrors:
    """A lone transmission in slot t fails if row t of its device's stream "error" is below `error_rate`."""

    def __init__(self, table: DeviceTable, seed: Seed, episode_count: int) -> None:
        self._sources = [
            (index, UniformStream(seed, device.name, "error", episode_count), device.error_rate)
            for index, device in enumerate(table)
            if device.error_rate and not get_error_model(device)
        ]
        self._modelled_sources = [
            (index, FailureStream(model, seed, episode_count))
            for index, device in enumerate(table)
            if (model := get_error_model(device))
        ]
        self._shape = (
            len(table) if self._sources or self._modelled_sources else 0,
            BLOCK_SLOTS,
            episode_count,
        )

    def read_block(self, first_slot: int) -> Bools:
        """Return where a transmission would fail, shape (N, T, E). N is 0 if no device has errors."""
        fails = np.zeros(self._shape, bool)
        for index, stream, error_rate in self._sources:
            fails[index] = stream.read_rows(first_slot, BLOCK_SLOTS) < error_rate
        for index, failures in self._modelled_sources:
            fails[index] = failures.read_rows(first_slot, BLOCK_SLOTS)
        return fails


class FeedbackErasures:
    """A device misses the broadcast of slot t if row t of its stream "feedback" is below `feedback_loss`."""

    def __init__(self, name: str, feedback_loss: float, seed: Seed, episode_count: int) -> None:
        self._stream = UniformStream(seed, name, "feedback", episode_count)
        self._feedback_loss = feedback_loss
        self._first_slot = 0
        self._is_missed: Bools = np.zeros((0, episode_count), bool)

    def erase_feedback(self, first_slot: int, feedback: Ints) -> Ints:
        """Return `feedback`, (T, E) from `first_slot` on, with `UNKNOWN` where the device misses it."""
        if not 0 <= first_slot - self._first_slot <= len(self._is_missed) - len(feedback):
            self._first_slot = first_slot
            uniforms = self._stream.read_rows(first_slot, len(feedback) + BLOCK_SLOTS)
            self._is_missed = uniforms < self._feedback_loss
        heard = feedback.copy()
        heard[self._is_missed[first_slot - self._first_slot :][: len(feedback)]] = UNKNOWN
        return heard

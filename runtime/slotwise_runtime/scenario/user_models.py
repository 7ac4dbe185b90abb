"""Devices whose arrivals or errors come from a user's Python function, for offline work.

A model takes a random generator and returns an iterable with one value for each slot of an episode. It
travels in the device's row, so that every simulator of the scenario uses it. The row's own keys get the
model's mean, for the policies that read them.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import asdict

from slotwise_runtime.arrays import Bools, Floats
from slotwise_runtime.errors import UserError
from slotwise_runtime.rng import BLOCK_SLOTS, Seed, UniformStream, create_rng
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, Scenario, UplinkDeviceConfig

ModelFunction = Callable[[np.random.Generator], Iterable[float]]
DeviceConfig = DownlinkDeviceConfig | UplinkDeviceConfig


class UserModel(NamedTuple):
    """`stream_name` names the random stream. `limit` is the largest valid value."""

    function: ModelFunction
    kind: Literal["arrival", "error"]
    stream_name: str
    limit: int


class ModelledUplinkDevice(UplinkDeviceConfig, frozen=True, kw_only=True):
    arrival_model: UserModel | None = None
    error_model: UserModel | None = None


class ModelledDownlinkDevice(DownlinkDeviceConfig, frozen=True, kw_only=True):
    arrival_model: UserModel | None = None
    error_model: UserModel | None = None
    block_error_model: Callable[..., Floats] | None = None
    """The cell's NR block error rates. Every device holds the same."""


class ModelStream:
    """The values of `model` in a batch of episodes. After its iterable ends, they are 0."""

    def __init__(self, model: UserModel, seed: Seed, episode_count: int) -> None:
        self._model, self._seed, self._episode_count = model, seed, episode_count
        self._rewind()

    def __reduce__(self) -> tuple[Any, ...]:
        """A generator cannot be copied, so a deep copy starts again and skips to the slot that it reads."""
        return ModelStream, (self._model, self._seed, self._episode_count)

    def read_rows(self, first_slot: int, slot_count: int) -> Floats:
        """Return the values of `slot_count` slots from `first_slot`, shape (T, E). Going back is slow."""
        if first_slot < self._next_slot:
            self._rewind()
        while self._next_slot < first_slot:
            self._read_next_rows(min(first_slot - self._next_slot, BLOCK_SLOTS))
        return self._read_next_rows(slot_count)

    def _rewind(self) -> None:
        self._next_slot = 0
        self._iterators = [self._start_episode(episode) for episode in range(self._episode_count)]

    def _start_episode(self, episode: int) -> Iterator[float]:
        model = self._model
        values = model.function(create_rng(self._seed, model.stream_name, f"{model.kind} model {episode}"))
        if not isinstance(values, Iterable):
            raise UserError(
                f"{self._describe()} must yield a value for each slot, and it returned {values!r}"
            )
        return chain(values, repeat(0))

    def _read_next_rows(self, slot_count: int) -> Floats:
        # As objects, so that an exception of the model's own is not taken for a wrong value.
        items = np.array([np.fromiter(iterator, object, slot_count) for iterator in self._iterators])
        try:
            rows: Floats = items.T.astype(np.float64, "C")
        except (TypeError, ValueError) as error:
            raise UserError(f"{self._describe()} must yield one number for each slot: {error}") from None
        is_valid = (rows >= 0) & (rows <= self._model.limit)
        if self._model.kind == "arrival":
            is_valid &= rows == np.floor(rows)
        if not is_valid.all():
            row, episode = np.argwhere(~is_valid)[0]
            expected = "a whole number of packets" if self._model.kind == "arrival" else "a probability"
            raise UserError(
                f"{self._describe()} gives {items[episode, row]} in slot {self._next_slot + row}: expected "
                f"{expected} from 0 to {self._model.limit:,}"
            )
        self._next_slot += slot_count
        return rows

    def _describe(self) -> str:
        return f"the {self._model.kind} model of {self._model.stream_name}"


class FailureStream:
    """Draws whether a transmission would fail in each slot, with the probabilities of `model`."""

    def __init__(self, model: UserModel, seed: Seed, episode_count: int) -> None:
        self._probabilities = ModelStream(model, seed, episode_count)
        self._uniforms = UniformStream(seed, model.stream_name, "error", episode_count)

    def read_rows(self, first_slot: int, slot_count: int) -> Bools:
        """Return `slot_count` slots from `first_slot`, shape (T, E)."""
        probabilities = self._probabilities.read_rows(first_slot, slot_count)
        return self._uniforms.read_rows(first_slot, slot_count) < probabilities


def get_block_error_model(scenario: Scenario) -> Callable[..., Floats] | None:
    return next(filter(None, (getattr(each, "block_error_model", None) for each in scenario.devices)), None)


def get_arrival_model(device: DeviceConfig) -> UserModel | None:
    return getattr(device, "arrival_model", None)


def get_error_model(device: DeviceConfig) -> UserModel | None:
    return getattr(device, "error_model", None)


def split_models(device: Any) -> tuple[Any, dict[str, Any]]:
    """Return `device` as a plain row, and the keyword arguments with which `add_models` restores it."""
    if not isinstance(device, ModelledUplinkDevice | ModelledDownlinkDevice):
        return device, {}
    keys, row_type = asdict(device), type(device).__bases__[0]
    models = {key: keys.pop(key) for key in [*keys] if key.endswith("_model")}
    return row_type(**keys), models


def add_models(device: DeviceConfig, **keys: Any) -> Any:
    """Return `device` with `keys` replaced, among which is a model. Without `keys`, return `device`."""
    row_type = ModelledUplinkDevice if isinstance(device, UplinkDeviceConfig) else ModelledDownlinkDevice
    return row_type(**asdict(device) | keys) if keys else device


def check_no_models(scenario: Scenario, purpose: str) -> None:
    """Raise `UserError` if a device of `scenario` has a model, which no other process or file can hold."""
    for device in scenario.devices:
        if split_models(device)[1]:
            raise UserError(
                f"{device.name} has a Python model, which is for api.evaluate and the environments: "
                f"{purpose} needs a scenario without one"
            )

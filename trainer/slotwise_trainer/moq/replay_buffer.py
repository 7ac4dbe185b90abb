"""The replay buffer. It holds queues and not features, since an update gives them new preferences."""

from typing import NamedTuple

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.traffic.queues import CAPACITY, Queues


class Transitions(NamedTuple):
    """N states, each stepped with A actions over one or more slots. States come from `pack_state`."""

    state: Floats
    action: Ints
    """(N, A)"""
    reward: Floats
    """(N, A, 3), summed with the discount."""
    discount: Floats
    """(N,): the weight of the next state's value."""
    next_state: Floats
    """(N, A, rows, K)"""


def pack_state(queues: Queues, persistence: Floats) -> Floats:
    """Return `queues`, (..., K), and their channels' `persistence` as one array, (..., rows, K)."""
    state = np.empty((*queues.shape[:-1], 1 + len(queues.state), queues.shape[-1]), np.float32)
    state[..., 0, :] = persistence
    state[..., 1:, :] = queues.state.swapaxes(0, 1).reshape(state[..., 1:, :].shape)
    return state


def unpack_state(state: Floats, copies: int) -> tuple[Queues, Floats]:
    """Return the N queues of `state`, repeated to shape (copies, N, K), and the persistence, (N, K)."""
    state = state.reshape(-1, *state.shape[-2:])
    rows = np.tile(state.swapaxes(0, 1), (1, copies, 1))
    shape = (copies, len(state), state.shape[-1])
    return Queues(state[:, 1 + CAPACITY], rows[1:], shape), state[:, 0]


class ReplayBuffer:
    """The latest `size` transitions of cells with one number of devices."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._added = 0
        self._columns: list[np.ndarray] = []

    def __len__(self) -> int:
        return min(self._added, self._size)

    def add(self, transitions: Transitions) -> None:
        if not self._columns:
            self._columns = [np.empty((self._size, *part.shape[1:]), part.dtype) for part in transitions]
        rows = (self._added + np.arange(len(transitions.action))) % self._size
        for column, part in zip(self._columns, transitions, strict=True):
            column[rows] = part
        self._added += len(rows)

    def sample(self, count: int, rng: np.random.Generator) -> Transitions:
        rows = rng.integers(len(self), size=count)
        return Transitions(*(column[rows] for column in self._columns))

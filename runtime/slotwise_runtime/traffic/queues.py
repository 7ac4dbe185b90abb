"""The base station's buffers, and the running means that schedulers see."""

from typing import Any, Self

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.phy.link_adaptation import compute_served_packets

MEAN_WINDOW_SLOTS = 1000
"""Running means take the step max(1/t, 1/MEAN_WINDOW_SLOTS): an average at first, then a moving one."""

NO_DEVICE = -1
"""The action that grants the slot to nobody."""

# The rows of `Queues.state`.
MEAN_SERVED, MEAN_ARRIVALS, MEAN_RATE, BACKLOG, RATE, CAPACITY, ELIGIBLE, WAITING_SLOTS = range(8)
STATE_ROWS = 8
# The rows of `Queues.qos`.
HEAD_DELAY, HEAD_BACKLOG, DELAY_BUDGET, GUARANTEED, PRIORITY_LEVEL, RECENT_SERVED, LINK_OFFSET = range(7)
QOS_ROWS = 7
# The rows of the simulator's counters. A slot's outcome, and the totals, have the first three.
SERVED, DROPPED, ARRIVED, DELIVERED_PACKETS, LOST_PACKETS = range(5)
COUNTER_ROWS = 5

RECENT_STEP = 0.01
"""The step of `Queues.recent_served`: the averaging factor of srsRAN's scheduler."""


class _StateRow:
    """Exposes one row of `Queues.state` or `Queues.qos` in the queues' shape."""

    def __init__(self, index: int, array_name: str = "state") -> None:
        self._index, self._array_name = index, array_name

    def __get__(self, queues: "Queues", _owner: type) -> Floats:
        row: Floats = getattr(queues, self._array_name)[self._index].reshape(queues.shape)
        return row

    def __set__(self, queues: "Queues", values: float | Floats) -> None:
        self.__get__(queues, Queues)[...] = values


class Queues:
    """All that a scheduler may know before it decides `slot`.

    The attributes are float32 of `shape`, (..., K), in packets or packets per slot. `rate` is the previous
    slot's. `eligible` is the action mask: 1 where a device may be granted, which offline is everywhere.
    `waiting_slots` counts the consecutive slots in which a device had data and received none.
    A packet here is the scenario's `packet_bits`, whatever the size of a device's own packets.
    They are views of `state` and `qos`, which kernels take: shape (rows, B, K), with the leading axes
    flattened. docs/python.md describes each one.
    """

    __slots__ = ("capacity", "qos", "shape", "slot", "state", "subband_rates")

    mean_served = _StateRow(MEAN_SERVED)
    mean_arrivals = _StateRow(MEAN_ARRIVALS)
    mean_rate = _StateRow(MEAN_RATE)
    backlog = _StateRow(BACKLOG)
    rate = _StateRow(RATE)
    eligible = _StateRow(ELIGIBLE)
    waiting_slots = _StateRow(WAITING_SLOTS)
    head_delay_slots = _StateRow(HEAD_DELAY, "qos")
    head_backlog = _StateRow(HEAD_BACKLOG, "qos")
    delay_budget_slots = _StateRow(DELAY_BUDGET, "qos")
    guaranteed = _StateRow(GUARANTEED, "qos")
    priority_level = _StateRow(PRIORITY_LEVEL, "qos")
    recent_served = _StateRow(RECENT_SERVED, "qos")
    link_offset_db = _StateRow(LINK_OFFSET, "qos")

    def __init__(
        self, capacity: float | Floats, state: Floats, shape: tuple[int, ...], slot: int = 0
    ) -> None:
        self.capacity = capacity
        """The buffer size in packets: a number, or an array that broadcasts to `shape`."""
        self.state = state
        self.shape = shape
        self.slot = slot
        self.qos: Floats = np.zeros((QOS_ROWS, *state.shape[1:]), np.float32)
        self.subband_rates: Floats | None = None
        """On NR, the reported rates, (E, K, S), which repeat along B. The paper's radio has none."""

    @property
    def subband_rate(self) -> Floats:
        """The rate of each of S sub-bands, shape (..., K, S). The paper's radio has one sub-band."""
        if self.subband_rates is None:
            return self.rate[..., None]
        return np.broadcast_to(self.subband_rates, (*self.shape, self.subband_rates.shape[-1]))

    @classmethod
    def create(cls, capacity: float | Floats, rate: Floats, backlog: float | Floats) -> Self:
        """Return the state before slot 0, in the shape of `rate`, which the devices reported on joining."""
        shape = np.shape(rate)
        state = np.zeros((STATE_ROWS, *shape), np.float32)
        state[BACKLOG], state[RATE], state[CAPACITY], state[ELIGIBLE] = backlog, rate, capacity, 1
        return cls(capacity, state.reshape(STATE_ROWS, int(np.prod(shape[:-1])), shape[-1]), shape)

    @classmethod
    def full(cls, capacity: float | Floats, rate: Floats) -> Self:
        """Return the state before slot 0, with full buffers."""
        return cls.create(capacity, rate, capacity)

    def copy(self) -> Self:
        queues = type(self)(self.capacity, self.state.copy(), self.shape, self.slot)
        queues.qos[...] = self.qos
        if self.subband_rates is not None:
            queues.subband_rates = self.subband_rates.copy()
        return queues

    def advance(self, served: Floats, arrivals: Floats, rate: Floats) -> Floats:
        """End a slot of your own radio, and return the packets dropped. The arguments broadcast to `shape`.

        `rate` is this slot's, which the next decision sees. Arrays read before the call keep their values.
        """
        outcome = np.zeros((3, *self.state.shape[1:]), np.float32)
        outcome[SERVED] = self._flatten(served)
        self.state, self.qos = self.state.copy(), self.qos.copy()
        advance_recent_served(self.qos, outcome[SERVED])
        self.slot += 1
        totals = np.zeros(outcome.shape)
        advance_queues(self.state, self.slot, self._flatten(arrivals), self._flatten(rate), outcome, totals)
        dropped: Floats = outcome[DROPPED].reshape(self.shape)
        return dropped

    def serve(self, choice: Ints, arrivals: Floats, rate: Floats) -> tuple[Floats, Floats]:
        """End a slot in which device `choice`, shape (...,), receives what this slot's `rate` carries.

        Returns the packets served and dropped, each of shape (..., K).
        """
        served = np.empty(self.state.shape[1:], np.float32)
        action = np.broadcast_to(choice, self.shape[:-1]).astype(np.int64).reshape(-1)
        transmit_packets(self.state, action, self._flatten(rate), served)
        served = served.reshape(self.shape)
        return served, self.advance(served, arrivals, rate)

    def _flatten(self, values: Floats) -> Floats:
        return np.broadcast_to(values, self.shape).astype(np.float32, "C").reshape(self.state.shape[1:])


@kernel("void(f4[:, :, ::1], i8[::1], f4[:, ::1], f4[:, ::1])")
def transmit_packets(state: Floats, action: Ints, rate: Floats, served: Floats) -> None:
    """Fill `served`, (B, K), with what device `action`, (B,), receives. `rate`, (E, K), repeats along B."""
    for row in range(served.shape[0]):
        for device in range(served.shape[1]):
            served[row, device] = 0
        device = action[row]
        if 0 <= device < served.shape[1]:
            served[row, device] = compute_served_packets(
                rate[row % len(rate), device], state[BACKLOG, row, device]
            )


@kernel("f4(i8)", allocates=False)
def compute_mean_step(slot_count: int) -> Any:
    """Return the step of the running means at the end of slot number `slot_count` - 1."""
    return np.float32(1 / min(slot_count, MEAN_WINDOW_SLOTS))


@kernel("void(f4[:, :, ::1], i8, i8, f4, f4, f4, f4)", allocates=False, inline=True)
def update_means(
    state: Floats, row: int, device: int, served: Any, arrived: Any, rate: Any, step: Any
) -> None:
    """Add one slot to a device's running means and `WAITING_SLOTS`, before its `BACKLOG` changes."""
    is_waiting = state[BACKLOG, row, device] > 0 and not served
    state[WAITING_SLOTS, row, device] = (state[WAITING_SLOTS, row, device] + 1) * is_waiting
    state[RATE, row, device] = rate
    state[MEAN_SERVED, row, device] += (served - state[MEAN_SERVED, row, device]) * step
    state[MEAN_ARRIVALS, row, device] += (arrived - state[MEAN_ARRIVALS, row, device]) * step
    state[MEAN_RATE, row, device] += (rate - state[MEAN_RATE, row, device]) * step


@kernel("void(f4[:, :, ::1], i8, i8, f4)", allocates=False, inline=True)
def update_recent_served(qos: Floats, row: int, device: int, served: Any) -> None:
    recent = qos[RECENT_SERVED, row, device]
    recent += (served - recent) * np.float32(RECENT_STEP)
    # Arithmetic on subnormal numbers is slow.
    qos[RECENT_SERVED, row, device] = recent if recent > 1e-20 else 0


@kernel("void(f4[:, :, ::1], f4[:, ::1])", allocates=False)
def advance_recent_served(qos: Floats, served: Floats) -> None:
    """Add one slot's `served`, (B, K), to `RECENT_SERVED`."""
    for row in range(served.shape[0]):
        for device in range(served.shape[1]):
            update_recent_served(qos, row, device, served[row, device])


@kernel("void(f4[:, :, ::1], i8, f4[:, ::1], f4[:, ::1], f4[:, :, ::1], f8[:, :, ::1])", allocates=False)
def advance_queues(
    state: Floats, slot_count: int, arrivals: Floats, rate: Floats, outcome: Floats, totals: Floats
) -> None:
    """End slot number `slot_count` - 1, in which `outcome[SERVED]` left the buffers.

    x' = min(x - served + arrivals, capacity), and dropped = x - served + arrivals - x'. Completes `outcome`
    and adds it to `totals`, both (3, B, K). `arrivals` and `rate`, (E, K), repeat along B.
    """
    step = compute_mean_step(slot_count)
    for row in range(state.shape[1]):
        episode = row % len(rate)
        for device in range(state.shape[2]):
            served, arrived = outcome[SERVED, row, device], arrivals[episode, device]
            update_means(state, row, device, served, arrived, rate[episode, device], step)
            offered = state[BACKLOG, row, device] - served + arrived
            backlog = min(offered, state[CAPACITY, row, device])
            state[BACKLOG, row, device] = backlog
            outcome[DROPPED, row, device], outcome[ARRIVED, row, device] = offered - backlog, arrived
            totals[SERVED, row, device] += served
            totals[DROPPED, row, device] += offered - backlog
            totals[ARRIVED, row, device] += arrived

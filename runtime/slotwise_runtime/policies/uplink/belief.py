"""The `belief` rule: the group that is most likely to deliver an urgent packet, by the public belief."""

import math

import numpy as np

from slotwise_protocol.limits import MAX_SLEEP_SLOTS
from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.jit import compile_kernels, kernel
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.group_sender import GroupSender, step_group
from slotwise_runtime.policies.uplink.public_belief import (
    BELIEF,
    BELIEF_TYPE,
    SLOTS_LEFT,
    BeliefArrays,
    advance_belief,
    convert_feedback,
    create_belief,
    select_group,
    start_belief,
    update_belief,
)
from slotwise_runtime.scenario.schema import DeviceTable
from slotwise_runtime.sim.uplink import SLOT_KERNEL_PARAMETERS, SimulatorArrays, UplinkSimulator

DEADLINE_CLASS_ENDS = (*range(1, 21), 25, 32, 48, 64, 128, 256, 512)
# The device-slots of feedback that an agent may have to process when it wakes.
_MAX_SLEEP_DEVICE_SLOTS, _MIN_SLEEP_SLOTS = 2048, 8

_WEIGHTED_BELIEF, _URGENCY, _SIGNAL = range(3)
_Rule = tuple[Floats, Ints, Floats, Floats]
"""The urgency and the deadline class by slots left; (a, b, exp(c)), shape (E or 1, N, classes, 3), which is
empty for the unweighted rule; and the arguments of `select_group`, shape (3, E, N)."""
_STATE_TYPES = f"{BELIEF_TYPE}, Tuple((f8[::1], i8[::1], f8[:, :, :, ::1], f8[:, :, ::1])), b1[:, ::1]"


def get_deadline_class(slots_left: Ints | int) -> Ints:
    """Return the class index: one class for each of 1 to 20 slots left, and wider classes above."""
    classes: Ints = np.searchsorted(DEADLINE_CLASS_ENDS, np.asarray(slots_left))
    return classes


def get_weights_shape(table: DeviceTable) -> tuple[int, int, int]:
    """Return (3, N, classes), the shape of one episode's `weights` in `BeliefSender`."""
    return 3, len(table), int(get_deadline_class(max(device.deadline_slots for device in table))) + 1


class BeliefSender(GroupSender):
    """The group that `select_group` returns transmits, with the urgency u = (slots left)^-`exponent`.

    `weights`, of shape (3, N, classes, E) or (3, N, classes, 1), holds (a, b, c) for each device and deadline
    class. They multiply u by exp(a + b q), and the odds q / (1 - q) by exp(c). Zeros change nothing.
    """

    def __init__(self, seat: Seat, exponent: float, weights: Floats | None = None) -> None:
        shape = (seat.episodes, len(seat.table))
        super().__init__(seat, np.zeros(shape, bool), np.zeros((3, *shape)))
        compile_kernels(start_belief, _select_weighted_group, _process_feedback)
        # On the tables that release 0.1.0 accepted, its decisions stay: stored models have them as inputs.
        resynchronizes = seat.feedback_loss > 0 or not all(device.has_fixed_windows for device in seat.table)
        self._belief = create_belief(seat, resynchronizes=resynchronizes)
        slots_left = np.arange(max(device.deadline_slots for device in seat.table) + 1)
        factors = np.zeros((3, 0, 0, 0)) if weights is None else [*weights[:2], np.exp(weights[2])]
        self._rule: _Rule = (
            np.maximum(slots_left, 1.0) ** -exponent,
            get_deadline_class(slots_left),
            np.ascontiguousarray(np.swapaxes(factors, 0, 3), np.float64),
            self._scores,
        )
        sleep_slots = _MAX_SLEEP_DEVICE_SLOTS // len(seat.table)
        self.max_sleep_slots = min(max(sleep_slots, _MIN_SLEEP_SLOTS), MAX_SLEEP_SLOTS)
        self.start(0)

    def start(self, slot: int) -> None:
        super().start(slot)
        start_belief(self._belief, slot)
        _select_weighted_group(self._belief, self._rule, self.group)

    def hear(self, feedback: Ints) -> None:
        feedback = convert_feedback(feedback, self.seat.episodes)
        _process_feedback.compiled(feedback, self.slot, self._belief, self._rule, self.group)
        self.slot += len(feedback)

    def _run_slots(self, simulator: UplinkSimulator, slot_count: int) -> None:
        arguments = (self._devices, self.slot, self._belief, self._rule, self.group)
        self.slot += len(simulator.run_kernel(_run_belief, slot_count, *arguments))


@kernel(f"void({_STATE_TYPES})", allocates=False)
def _select_weighted_group(belief: BeliefArrays, rule: _Rule, group: Bools) -> None:
    state = belief[4]
    urgencies, classes, weights, scores = rule
    for episode in range(len(group)):
        for device in range(group.shape[1]):
            q, slots_left = state[BELIEF, episode, device], int(state[SLOTS_LEFT, episode, device] + 0.5)
            urgency = urgencies[slots_left]
            if len(weights) and q > 0:
                row, column = min(episode, len(weights) - 1), classes[slots_left]
                urgency *= math.exp(weights[row, device, column, 0] + weights[row, device, column, 1] * q)
                odds = q * weights[row, device, column, 2]
                q = odds / (1 - q + odds)
            scores[_WEIGHTED_BELIEF, episode, device], scores[_URGENCY, episode, device] = q, urgency
    select_group(scores[_WEIGHTED_BELIEF], scores[_URGENCY], scores[_SIGNAL], group)


@kernel(f"void(i1[:, ::1], i8, {_STATE_TYPES})", allocates=False)
def _process_feedback(feedback: Ints, slot: int, belief: BeliefArrays, rule: _Rule, group: Bools) -> None:
    for row in range(len(feedback)):
        update_belief(belief, group, feedback[row])
        advance_belief(belief, slot + row + 1, False)
        _select_weighted_group(belief, rule, group)


@kernel(f"i8({SLOT_KERNEL_PARAMETERS}, i8[::1], i8, {_STATE_TYPES})", allocates=False)
def _run_belief(
    arrays: SimulatorArrays,
    offset: int,
    feedback: Ints,
    devices: Ints,
    slot: int,
    belief: BeliefArrays,
    rule: _Rule,
    group: Bools,
) -> int:
    for row in range(len(feedback)):
        step_group(arrays, offset + row, feedback[row:], devices, group)
        _process_feedback(feedback[row : row + 1], slot + row, belief, rule, group)
    return len(feedback)

"""`beliefnet`: one network scores every device from the public belief, on any table."""

import numpy as np

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.jit import compile_kernels, kernel
from slotwise_runtime.phy.collision_channel import ACK, IDLE, NACK
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.beliefnet_features import (
    WORKSPACE_TYPE,
    Workspace,
    create_workspace,
    select_network_group,
)
from slotwise_runtime.policies.uplink.group_sender import GroupSender, step_group
from slotwise_runtime.policies.uplink.public_belief import (
    BELIEF_TYPE,
    BeliefArrays,
    advance_belief,
    branch_belief,
    convert_feedback,
    create_belief,
    start_belief,
    update_belief,
)
from slotwise_runtime.scenario.schema import has_fixed_windows
from slotwise_runtime.sim.uplink import SLOT_KERNEL_PARAMETERS, SimulatorArrays, UplinkSimulator

_State = tuple[BeliefArrays, Workspace, Bools]
"""The belief, the network's buffers, and the group, (E, N)."""
_STATE_TYPES = f"{BELIEF_TYPE}, {WORKSPACE_TYPE}, b1[:, ::1]"
# A further slot of lookahead would cost about as much as the wake-ups that it saves.
_MAX_BRANCHES = 9


class BeliefNetSender(GroupSender):
    """The group that the network of `weights` selects transmits. `weights` may be replaced before `start`."""

    max_sleep_slots = 32

    def __init__(self, seat: Seat, weights: Floats) -> None:
        self._state = _, workspace, group = _create_state(seat)
        super().__init__(seat, group, workspace[-1])
        compile_kernels(start_belief, _process_feedback, _branch_state)
        self.weights = weights
        # With fixed windows, an ACK empties the group's buffers as an idle slot does.
        outcomes = [IDLE, NACK] if has_fixed_windows(seat.table) else [IDLE, NACK, ACK]
        self._lookahead: list[tuple[Ints, _State]] = []
        branch_count = len(outcomes)
        while branch_count <= _MAX_BRANCHES and seat.episodes == len(seat.devices) == 1:
            feedback = np.resize(np.array(outcomes, np.int8), (1, branch_count))
            self._lookahead.append((feedback, _create_state(seat._replace(episodes=branch_count))))
            branch_count *= len(outcomes)
        self.start(0)

    def start(self, slot: int) -> None:
        super().start(slot)
        self._first_slot, self._lookahead_depth = slot, 0
        start_belief(self._state[0], slot)
        select_network_group(self.weights, slot, slot, *self._state)

    def get_next_transmit_slot(self, slot: int, slots_left: int) -> int:
        """Compute the groups of the next slots for every sequence of feedback, as far as is needed."""
        while self.slot < slot <= self.slot + len(self._lookahead):
            while self.slot + self._lookahead_depth < slot:
                self._extend_lookahead()
            group = self._lookahead[slot - self.slot - 1][1][2]
            if True in group[:, self.seat.devices[0]].tolist():
                break
            slot += 1
        return slot

    def hear(self, feedback: Ints) -> None:
        feedback = convert_feedback(feedback, self.seat.episodes)
        _process_feedback.compiled(feedback, self.weights, self.slot, self._first_slot, *self._state)
        self.slot += len(feedback)
        self._lookahead_depth = 0

    def _extend_lookahead(self) -> None:
        depth = self._lookahead_depth
        belief, _, group = self._lookahead[depth - 1][1] if depth else self._state
        feedback, state = self._lookahead[depth]
        _branch_state.compiled(
            belief, group, feedback, self.weights, self.slot + depth, self._first_slot, *state
        )
        self._lookahead_depth += 1

    def _run_slots(self, simulator: UplinkSimulator, slot_count: int) -> None:
        arguments = (self._devices, self.weights, self.slot, self._first_slot, *self._state)
        self.slot += len(simulator.run_kernel(_run_beliefnet, slot_count, *arguments))


def _create_state(seat: Seat) -> _State:
    group = np.zeros((seat.episodes, len(seat.table)), bool)
    return create_belief(seat), create_workspace(seat.table, seat.episodes), group


@kernel(f"void(i1[:, ::1], f4[::1], i8, i8, {_STATE_TYPES})", allocates=False)
def _process_feedback(
    feedback: Ints,
    weights: Floats,
    slot: int,
    first_slot: int,
    belief: BeliefArrays,
    workspace: Workspace,
    group: Bools,
) -> None:
    for row in range(len(feedback)):
        update_belief(belief, group, feedback[row])
        advance_belief(belief, slot + row + 1, False)
        select_network_group(weights, slot + row + 1, first_slot, belief, workspace, group)


@kernel(f"void({BELIEF_TYPE}, b1[:, ::1], i1[:, ::1], f4[::1], i8, i8, {_STATE_TYPES})", allocates=False)
def _branch_state(
    parent_belief: BeliefArrays,
    parent_group: Bools,
    feedback: Ints,
    weights: Floats,
    slot: int,
    first_slot: int,
    belief: BeliefArrays,
    workspace: Workspace,
    group: Bools,
) -> None:
    """Continue each episode of the parent in consecutive episodes of `belief`, one for each outcome."""
    branch_belief(parent_belief, parent_group, belief, group)
    _process_feedback(feedback, weights, slot, first_slot, belief, workspace, group)


@kernel(f"i8({SLOT_KERNEL_PARAMETERS}, i8[::1], f4[::1], i8, i8, {_STATE_TYPES})", allocates=False)
def _run_beliefnet(
    arrays: SimulatorArrays,
    offset: int,
    feedback: Ints,
    devices: Ints,
    weights: Floats,
    slot: int,
    first_slot: int,
    belief: BeliefArrays,
    workspace: Workspace,
    group: Bools,
) -> int:
    for row in range(len(feedback)):
        step_group(arrays, offset + row, feedback[row:], devices, group)
        _process_feedback(feedback[row : row + 1], weights, slot + row, first_slot, belief, workspace, group)
    return len(feedback)

"""What `belief` and `beliefnet` share: all devices compute one group, whose members transmit."""

import numpy as np

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.sim.uplink import SENT, SLOT_KERNEL_PARAMETERS, SimulatorArrays, step_slot


class GroupSender(Sender):
    """A subclass keeps `group`, (E, N), and its `scores`, (3, E, N), at `self.slot`, in place."""

    def __init__(self, seat: Seat, group: Bools, scores: Floats) -> None:
        super().__init__(seat)
        self.group = group
        """The devices that may transmit in `self.slot`. `hear` assumes that only these did."""
        self._scores, self._devices = scores, np.array(seat.devices)

    def get_scores(self) -> Floats:
        """Return a copy of the weighted q, the urgency and the signal that selected `group`, (3, E, N)."""
        return self._scores.copy()

    def get_allowed(self) -> Bools:
        """Return which of the seat's devices may transmit in `self.slot`, shape (E, n)."""
        return self.group.take(self._devices, 1)

    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        return self.get_allowed()

    def decide_packet(self, slots_left: int) -> bool:
        return self.group.item(self.seat.devices[0])


@kernel(f"void({SLOT_KERNEL_PARAMETERS}, i8[::1], b1[:, ::1])", allocates=False, inline=True)
def step_group(arrays: SimulatorArrays, offset: int, feedback: Ints, devices: Ints, group: Bools) -> None:
    """Call `step_slot` with the members of `group` transmitting. `devices` indexes its columns."""
    flags = arrays[0]
    for episode in range(len(group)):
        for column in range(len(devices)):
            flags[SENT, episode, column] = group[episode, devices[column]]
    step_slot(arrays, offset, feedback)

"""A bound on how long a learned scheduler may leave a device with data unserved, whatever its network says.

The devices take turns, one in each slot. A device that is overdue in its turn is granted the slot. For W up
to 0.75, with K eligible devices, a device with data and a usable channel thus waits less than 10 K slots,
which is a tenth of an equal share, and less than 200 if one grant empties its buffer. Above 0.75 the limits
grow as 0.25 / (1 - W), so that W = 1 is throughput alone.
"""

from slotwise_runtime.arrays import Floats
from slotwise_runtime.jit import kernel
from slotwise_runtime.traffic.queues import BACKLOG, CAPACITY, ELIGIBLE, NO_DEVICE, RATE, WAITING_SLOTS

# Below 10 and 200, so that the bounds hold in short runs too.
_WAIT_LIMIT_SLOTS_PER_DEVICE = 8
_SMALL_BACKLOG_WAIT_LIMIT_SLOTS = 190
_MAX_GUARDED_PREFERENCE = 0.75


@kernel("i8(f4[:, :, ::1], i8, i8, f4)", allocates=False)
def find_overdue_device(state: Floats, row: int, slot: int, preference: float) -> int:
    """Return the device of `row` of `Queues.state` that must be granted `slot`, or `NO_DEVICE`."""
    device_count = 0
    for device in range(state.shape[2]):
        device_count += state[ELIGIBLE, row, device] > 0
    # TDD patterns repeat after 2^a 5^b slots. A coprime period keeps a turn from staying on an uplink slot.
    period = device_count | 1
    period += 2 * (period % 5 == 0)
    turn = slot % period
    if turn >= device_count or preference >= 1:
        return NO_DEVICE
    device = -1
    while turn >= 0:
        device += 1
        turn -= state[ELIGIBLE, row, device] > 0

    backlog, rate = state[BACKLOG, row, device], state[RATE, row, device]
    limit = _WAIT_LIMIT_SLOTS_PER_DEVICE * device_count
    if backlog <= max(rate, 1) and backlog < state[CAPACITY, row, device]:
        limit = min(limit, max(_SMALL_BACKLOG_WAIT_LIMIT_SLOTS, period))
    limit = int(limit * max((1 - _MAX_GUARDED_PREFERENCE) / (1 - preference), 1))
    waiting_slots = int(state[WAITING_SLOTS, row, device])
    if rate < 1:
        # This grant may carry no whole packet. Try once in each `limit` slots, and not in every turn.
        waiting_slots %= limit
    return device if backlog > 0 and rate > 0 and waiting_slots >= limit - period else NO_DEVICE

"""The uplink slot. Evaluation, training, the environment and the live cell all step this simulator."""

import numpy as np

from slotwise_runtime.arrays import Bools, Ints
from slotwise_runtime.jit import Kernel, compile_kernels, kernel
from slotwise_runtime.phy.collision_channel import ACK, NACK, resolve_collisions
from slotwise_runtime.phy.uplink_errors import TransmissionErrors
from slotwise_runtime.rng import BLOCK_SLOTS, Seed
from slotwise_runtime.scenario.schema import DeviceTable, has_fixed_windows
from slotwise_runtime.traffic.arrivals import StreamFactory, create_arrival_stream
from slotwise_runtime.traffic.delay_bins import get_delay_bin
from slotwise_runtime.traffic.packet_queues import NEVER, PacketQueues, Traffic, merge_queues
from slotwise_runtime.traffic.periodic import Timetable

# The rows of the flags and of the counters. The last four counters describe the head of each queue: its row
# in the queues, its number, and the offsets in the block of its arrival and of the slot after its deadline.
HOLDING, SENT, _DELIVERED, _EXPIRED = range(4)
DELIVERED, EXPIRED, COLLIDED, _HEAD, _PACKET, _ARRIVAL, EXPIRY = range(7)
# The rows of the counters of each episode.
_COLLISIONS, _DELAY_INDEX = range(2)

WAIT, SEND, UNDECIDED = range(3)
"""The entries of a schedule."""

SimulatorArrays = tuple[Bools, Ints, Ints, Ints, Bools, Ints]
"""Flags (4, E, N), counters (7, E, N), episode counters (2, E), the rows of the `PacketQueues`, transmission
errors (N or 0, T, E) and delay histograms (N, bins)."""
SLOT_KERNEL_PARAMETERS = (
    "Tuple((b1[:, :, ::1], i8[:, :, ::1], i8[:, ::1], i8[:, ::1], b1[:, :, ::1], i8[:, ::1])), i8, i1[:, ::1]"
)


class UplinkSimulator:
    """Steps a batch of episodes in place. Arrays have shape (E, N), and are valid until the next `step`.

    `holding`, `packet` and `slots_left` describe the slot to decide. After `step`, `sent`, `delivered` and
    `expired` describe the slot that it ended. A device sends its oldest packet.
    """

    def __init__(
        self,
        table: DeviceTable,
        seed: Seed,
        episode_count: int,
        first_slot: int = 0,
        *,
        create_stream: StreamFactory = create_arrival_stream,
    ) -> None:
        self._create_stream = create_stream
        self._seed, self._bin_count, self._reset_slot = seed, 0, -1
        self._load_table(table, episode_count)
        compile_kernels(step_slot)
        self.reset(first_slot)

    def reset(self, first_slot: int = 0) -> None:
        """Clear the counters, and go to `first_slot` with every packet in its window still undelivered."""
        self.slot = first_slot
        self._flags: Bools = np.zeros((4, *self._shape), bool)
        self._counters: Ints = np.zeros((7, *self._shape), np.int64)
        self._episode_counters: Ints = np.zeros((2, self._shape[0]), np.int64)
        self.delays: Ints = np.zeros((self._shape[1], self._bin_count), np.int64)
        """Each device's delivered packets by `get_delay_bin`, over all episodes, shape (N, bins)."""
        if self._reset_slot != first_slot:
            self._reset_slot, self._reset_queues = first_slot, self._traffic.build_first_block(first_slot)
        self._load_block(self._reset_queues)

    def replace_table(self, table: DeviceTable, keeps_packets: Bools) -> None:
        """Continue with `table`, which lists the same devices in the same order, and then any new ones.

        The waiting packets of a device expire at once unless it `keeps_packets`, (N,), which requires that
        its arrivals stay the same. The counters are kept.
        """
        waiting, totals, collisions, delays = self._count_waiting(), self.totals, self.collisions, self.delays
        device_count, bin_count = delays.shape
        self._load_table(table, self._shape[0])
        self.reset(self.slot)
        self.totals[..., :device_count], self.collisions[:] = totals, collisions
        self.delays[:device_count, :bin_count] = delays
        self.totals[EXPIRED, :, :device_count] += waiting * ~keeps_packets
        heads = self._counters[_HEAD] + self._count_waiting()
        heads[:, :device_count] -= waiting * keeps_packets
        self._load_block(PacketQueues(self._rows, heads))

    def append_packets(self, device: int, packets: Ints, arrival_slots: Ints) -> None:
        """Queue packets from outside in episode 0, for a `device` whose row gives it none.

        They must be in order of arrival and within their deadline, and have arrived by this slot.
        """
        heads, arrivals = self._counters[_HEAD].flatten(), arrival_slots - self._first_slot
        rows = merge_queues(self._rows, heads, np.full(len(packets), device), arrivals, packets, 0)
        self._load_queues(PacketQueues(rows, heads.reshape(self._shape)))

    def remove_packets(self, device: int) -> tuple[Ints, Ints]:
        """Take back what `append_packets` queued and is still waiting, without counting it."""
        heads = self._counters[_HEAD].copy()
        rows = self._rows[heads[0, device] :]
        rows = rows[: (rows[:, 0] == NEVER).argmax()]
        heads[0, device] += len(rows)
        self._load_queues(PacketQueues(self._rows, heads))
        return rows[:, 1].copy(), rows[:, 0] + self._first_slot

    @property
    def holding(self) -> Bools:
        holding: Bools = self._flags[HOLDING]
        return holding

    @property
    def sent(self) -> Bools:
        sent: Bools = self._flags[SENT]
        return sent

    @property
    def delivered(self) -> Bools:
        delivered: Bools = self._flags[_DELIVERED]
        return delivered

    @property
    def expired(self) -> Bools:
        expired: Bools = self._flags[_EXPIRED]
        return expired

    @property
    def packet(self) -> Ints:
        """The number of each device's oldest packet. It is arbitrary where `holding` is false."""
        packet: Ints = self._counters[_PACKET]
        return packet

    @property
    def slots_left(self) -> Ints:
        """The slots left until the deadline, this one included.

        With fixed windows, they are those of each device's window, shape (N,). Otherwise they are those of
        each oldest packet, or 0 without one, shape (E, N).
        """
        offset = self.slot - self._first_slot
        slots_left: Ints = (
            self._get_windows()[offset]
            if self.has_fixed_windows
            else (self._counters[EXPIRY] - offset) * self._flags[HOLDING]
        )
        return slots_left

    def get_slots_left(self, device: int) -> int:
        """Return the slots that the packet which `device` holds in episode 0 has left."""
        return int(self._counters.item(EXPIRY, 0, device)) - self.slot + self._first_slot

    @property
    def totals(self) -> Ints:
        """Each device's packets delivered, packets expired and collided transmissions, shape (3, E, N)."""
        return self._counters[:_HEAD]

    @property
    def collisions(self) -> Ints:
        """The slots in which two or more devices transmitted, shape (E,)."""
        collisions: Ints = self._episode_counters[_COLLISIONS]
        return collisions

    def get_delay_index(self, episode: int) -> int:
        """Return the flat index in `delays` of the last slot's delivery, or 0 if there was none."""
        return int(self._episode_counters.item(_DELAY_INDEX, episode))

    @property
    def remaining_block_slots(self) -> int:
        """The slots from this one to the end of the traffic block: 1 or more."""
        return self._first_slot + BLOCK_SLOTS - self.slot

    def get_slots_left_ahead(self) -> Ints:
        """Return `slots_left` of the remaining block slots, shape (T, N). This requires fixed windows."""
        return self._get_windows()[self.slot - self._first_slot :]

    def step(self, action: Bools) -> Ints:
        """Simulate one slot and return its feedback, shape (1, E).

        `action` broadcasts to (E, N), and marks the devices that transmit if they hold a packet.
        """
        self._flags[SENT] = action
        return self.run_kernel(step_slot, 1)

    def run_schedule(self, schedule: Ints | Bools) -> Ints:
        """Simulate a slot for each row of `schedule`, (T, E, N) or (T, 1, N), and return the feedback.

        Entries are one byte each: `WAIT`, `SEND` or `UNDECIDED`. The run stops before a slot in which a
        device that holds a packet is `UNDECIDED`. T is at most `remaining_block_slots`.
        """
        return self.run_kernel(_run_schedule, len(schedule), schedule.view(np.int8))

    def run_kernel(self, slot_kernel: Kernel[..., int], slot_count: int, *arguments: object) -> Ints:
        """Run up to `slot_count` slots in `slot_kernel`, and return their feedback, shape (T, E).

        The kernel takes the parameters of `step_slot` and then `arguments`. For each slot it sets
        `flags[SENT]` and calls `step_slot`, and it returns the number of slots that it simulated.
        """
        offset = self.slot - self._first_slot
        if offset + slot_count > BLOCK_SLOTS:
            raise ValueError(f"slot_count={slot_count} exceeds the {BLOCK_SLOTS - offset} left in the block")
        feedback = np.empty((slot_count, self._shape[0]), np.int8)
        simulated_count = slot_kernel.compiled(self._arrays, offset, feedback, *arguments)
        self.slot += simulated_count
        if offset + simulated_count == BLOCK_SLOTS:
            remaining = PacketQueues(self._rows, self._counters[_HEAD])
            self._load_block(self._traffic.build_next_block(remaining, self.slot))
        return feedback[:simulated_count]

    def _load_table(self, table: DeviceTable, episode_count: int) -> None:
        self.has_fixed_windows = has_fixed_windows(table)
        self._timetable = Timetable(table)
        self._traffic = Traffic(table, self._seed, episode_count, self._create_stream)
        self._errors = TransmissionErrors(table, self._seed, episode_count)
        self._shape = (episode_count, len(table))
        self._bin_count = max(
            self._bin_count, get_delay_bin.function(int(self._timetable.deadline.max())) + 1
        )
        self._reset_slot = -1

    def _count_waiting(self) -> Ints:
        """Return the number of queued packets that arrived before this slot, shape (E, N)."""
        heads = self._counters[_HEAD]
        later_rows = np.flatnonzero(self._rows[:, 0] >= self.slot - self._first_slot)
        counts: Ints = later_rows[later_rows.searchsorted(heads)] - heads
        return counts

    def _load_block(self, queues: PacketQueues) -> None:
        self._first_slot, self._block_errors = self.slot, self._errors.read_block(self.slot)
        self._windows: Ints | None = None
        self._load_queues(queues)

    def _load_queues(self, queues: PacketQueues) -> None:
        self._rows, counters, errors = queues.rows, self._counters, self._block_errors
        counters[_HEAD] = queues.heads
        counters[_ARRIVAL], counters[_PACKET] = queues.rows.T[:, queues.heads]
        np.add(counters[_ARRIVAL], self._timetable.deadline, out=counters[EXPIRY])
        np.less_equal(counters[_ARRIVAL], self.slot - self._first_slot, out=self._flags[HOLDING])
        self._arrays = (self._flags, counters, self._episode_counters, queues.rows, errors, self.delays)

    def _get_windows(self) -> Ints:
        """Return the block's `slots_left`, (T, N). A base station and most kernels never need them."""
        if self._windows is None:
            self._windows = self._timetable.compute_windows(self._first_slot)[1]
        return self._windows


@kernel(f"i8({SLOT_KERNEL_PARAMETERS})")
def step_slot(arrays: SimulatorArrays, offset: int, feedback: Ints) -> int:
    """End slot `offset` of the traffic block, write `feedback[0]`, and apply the next slot's arrivals."""
    flags, counters, episode_counters, rows, errors, delays = arrays
    for episode in range(flags.shape[1]):
        sender_count = sender = 0
        for device in range(flags.shape[2]):
            sent = flags[SENT, episode, device] & flags[HOLDING, episode, device]
            flags[SENT, episode, device] = sent
            sender_count += sent
            sender += sent * device
        outcome = resolve_collisions(sender_count)
        is_collision = outcome == NACK
        if outcome == ACK and len(errors) and errors[sender, offset, episode]:
            outcome = NACK
        feedback[0, episode] = outcome
        episode_counters[_COLLISIONS, episode] += is_collision
        episode_counters[_DELAY_INDEX, episode] = 0
        if outcome == ACK:
            delay_bin = get_delay_bin(offset + 1 - counters[_ARRIVAL, episode, sender])
            delays[sender, delay_bin] += 1
            episode_counters[_DELAY_INDEX, episode] = sender * delays.shape[1] + delay_bin
        for device in range(flags.shape[2]):
            delivered = expired = False
            if flags[SENT, episode, device]:
                delivered = outcome == ACK
                counters[COLLIDED, episode, device] += is_collision
            flags[_DELIVERED, episode, device] = delivered
            # Packets that arrived in one slot expire together, so several may leave the queue.
            while delivered or counters[EXPIRY, episode, device] == offset + 1:
                counters[DELIVERED if delivered else EXPIRED, episode, device] += 1
                expired, delivered = not delivered, False
                head = counters[_HEAD, episode, device] + 1
                counters[EXPIRY, episode, device] += rows[head, 0] - counters[_ARRIVAL, episode, device]
                counters[_HEAD, episode, device] = head
                counters[_ARRIVAL, episode, device] = rows[head, 0]
                counters[_PACKET, episode, device] = rows[head, 1]
            flags[_EXPIRED, episode, device] = expired
            flags[HOLDING, episode, device] = counters[_ARRIVAL, episode, device] <= offset + 1
    return 1


@kernel(f"i8({SLOT_KERNEL_PARAMETERS}, i1[:, :, :])")
def _run_schedule(arrays: SimulatorArrays, offset: int, feedback: Ints, schedule: Ints) -> int:
    flags = arrays[0]
    last_episode = schedule.shape[1] - 1
    for row in range(len(feedback)):
        is_undecided = False
        for episode in range(flags.shape[1]):
            source = min(episode, last_episode)
            for device in range(flags.shape[2]):
                action = schedule[row, source, device]
                flags[SENT, episode, device] = action == SEND
                is_undecided |= (action == UNDECIDED) & flags[HOLDING, episode, device]
        if is_undecided:
            return row
        step_slot(arrays, offset + row, feedback[row:])
    return len(feedback)

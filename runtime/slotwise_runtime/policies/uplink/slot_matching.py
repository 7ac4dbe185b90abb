"""A maximum matching of packets to the slots of a repeating frame, by augmenting paths."""

from collections.abc import Iterator
from typing import NamedTuple

from slotwise_runtime.policies.uplink.baselines import NO_OWNER


class _Range(NamedTuple):
    """The slots `first` to `end - 1`, into which the packet in slot `source` of `parent` can move.

    Without a `parent`, this is the window of the new packet.
    """

    first: int
    end: int
    source: int = 0
    parent: "_Range | None" = None


class SlotMatching:
    """Packets assigned to the slots of a circular frame. Slot numbers outside the frame wrap around."""

    def __init__(self, slot_count: int) -> None:
        self.owners = [NO_OWNER] * slot_count
        self._is_used, self._is_frozen = bytearray(slot_count), bytearray(slot_count)
        # The window of each slot's packet, which contains that slot.
        self._first_slots, self._end_slots = [0] * slot_count, [0] * slot_count

    def insert_packet(self, owner: int, first_slot: int, end_slot: int) -> bool:
        """Assign the packet a slot from `first_slot` to `end_slot - 1`, if moving others can free one.

        Return whether it has a slot.
        The slots that a breadth-first search reaches always form one interval, from `low` to `high - 1`.
        """
        frame_slots = len(self.owners)
        if end_slot <= frame_slots and self._is_frozen.find(0, first_slot, end_slot) < 0:
            return False
        low, high = first_slot, end_slot
        queue = [_Range(low, high)]
        for reached in queue:
            for base, start, stop in self._split_range(reached.first, reached.end):
                if (free_slot := self._is_used.find(0, start, stop)) >= 0:
                    self._assign_slot(
                        self._shift_packets(reached, base + free_slot), owner, first_slot, end_slot
                    )
                    return True
                earliest, latest = min(self._first_slots[start:stop]), max(self._end_slots[start:stop])
                if (new_high := min(base + latest, low + frame_slots)) > high:
                    queue.append(_Range(high, new_high, base + self._end_slots.index(latest, start), reached))
                    high = new_high
                if (new_low := max(base + earliest, high - frame_slots)) < low:
                    queue.append(
                        _Range(new_low, low, base + self._first_slots.index(earliest, start), reached)
                    )
                    low = new_low
        # No packet can ever leave this full interval, so later searches need not follow its packets.
        for _, start, stop in self._split_range(low, high):
            self._is_frozen[start:stop] = b"\x01" * (stop - start)
            self._first_slots[start:stop] = range(start, stop)
            self._end_slots[start:stop] = range(start + 1, stop + 1)
        return False

    def _shift_packets(self, reached: _Range, free_slot: int) -> int:
        """Move each packet on the path to `free_slot`, and return the slot freed for the new packet."""
        while reached.parent:
            index = reached.source % len(self.owners)
            base = reached.source - index
            window = base + self._first_slots[index], base + self._end_slots[index]
            self._assign_slot(free_slot, self.owners[index], *window)
            free_slot, reached = reached.source, reached.parent
        return free_slot

    def _assign_slot(self, slot: int, owner: int, first_slot: int, end_slot: int) -> None:
        index = slot % len(self.owners)
        self.owners[index], self._is_used[index] = owner, True
        self._first_slots[index], self._end_slots[index] = first_slot + index - slot, end_slot + index - slot

    def _split_range(self, first_slot: int, end_slot: int) -> Iterator[tuple[int, int, int]]:
        """Yield the range's part in each frame: the frame's first slot, and the indices within the frame."""
        frame_slots = len(self.owners)
        for base in range(first_slot - first_slot % frame_slots, end_slot, frame_slots):
            yield base, max(first_slot - base, 0), min(end_slot - base, frame_slots)

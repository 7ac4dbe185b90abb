"""One uplink device's packets, drawn ahead of time so that its agent knows how long it can sleep."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from slotwise_runtime.rng import BLOCK_SLOTS, Seed, compute_stagger
from slotwise_runtime.scenario.schema import UplinkDeviceConfig
from slotwise_runtime.traffic.arrivals import create_arrival_stream


class PacketWindow(NamedTuple):
    """A packet that may be sent from `first_slot` to `end_slot - 1`."""

    packet: int
    first_slot: int
    end_slot: int


class PacketLookahead:
    """The packets that `Traffic` gives this device in one episode. `slot` and `after_packet` never fall."""

    def __init__(
        self, device_config: UplinkDeviceConfig, seed: Seed, max_sleep_slots: int, first_slot: int = 0
    ) -> None:
        self._deadline_slots = device_config.deadline_slots
        self._arrivals = create_arrival_stream(device_config, seed, 1)
        self._windows: deque[PacketWindow] = deque()
        self._lead_slots = max_sleep_slots + compute_stagger(device_config.name, BLOCK_SLOTS)
        self.horizon_slot = first_slot
        """The first slot whose arrival is not yet drawn."""

    def prefetch(self, slot: int) -> None:
        """Draw the arrivals up to `slot + max_sleep_slots` at least. Most calls have nothing to draw."""
        if self.horizon_slot > slot + self._lead_slots:
            return
        first_slot = max(self.horizon_slot, slot - self._deadline_slots + 1)
        self.horizon_slot = slot + self._lead_slots + BLOCK_SLOTS
        _, slots, packets = self._arrivals.read_arrivals(first_slot, self.horizon_slot)
        end_slots = slots + self._deadline_slots
        self._windows.extend(map(PacketWindow, packets.tolist(), slots.tolist(), end_slots.tolist()))

    def get_next_window(self, after_packet: int, slot: int) -> PacketWindow | None:
        """Return the first drawn packet above `after_packet` that has not expired before `slot`."""
        windows = self._windows
        if self.horizon_slot <= slot:
            self.prefetch(slot)
        while windows and (windows[0].end_slot <= slot or windows[0].packet <= after_packet):
            windows.popleft()
        return windows[0] if windows else None

    def iter_windows(self) -> Iterator[PacketWindow]:
        """Iterate in arrival order over the drawn packets that `get_next_window` has not discarded."""
        return iter(self._windows)

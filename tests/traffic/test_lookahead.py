"""A device's own draws against the simulator's."""

import pytest

from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import UplinkDeviceConfig
from slotwise_runtime.sim.uplink import UplinkSimulator
from slotwise_runtime.traffic.arrivals import NO_PACKET
from slotwise_runtime.traffic.lookahead import PacketLookahead


@pytest.mark.parametrize("row", [(7, 3, 2, 0.5), (1, 1, 0, 0.3), (900, 700, 1000, 0.8)])
@pytest.mark.parametrize("should_prefetch", [False, True])
def test_lookahead_matches_the_simulator_across_skipped_slots(row, should_prefetch):
    device = UplinkDeviceConfig("a", *row)
    lookahead = PacketLookahead(device, Seed(3), 200)
    for first_slot in (0, 1500, 1_000_001):
        simulator = UplinkSimulator((device,), Seed(3), 1, first_slot)
        for slot in range(first_slot, first_slot + 1200):
            if should_prefetch:
                lookahead.prefetch(slot)
                assert lookahead.horizon_slot > slot + 200
            window = lookahead.get_next_window(NO_PACKET, slot)
            if simulator.holding.item():
                assert window.packet == simulator.packet.item()
                assert window.end_slot - slot == simulator.slots_left.item()
                assert window == next(lookahead.iter_windows())
            else:
                assert window is None or window.first_slot > slot
            simulator.step(False)

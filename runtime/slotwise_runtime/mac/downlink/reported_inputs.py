"""The simulator's inputs in a live cell, which sets them for each slot from what it is told."""

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.scenario.flows import Flow, resolve_flows
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.sim.downlink_inputs import NrSlot
from slotwise_runtime.traffic.queues import Queues


class ReportedInputs:
    """`PacketInputs` for one episode. The arrays have shape (1, K), and `subband_rates` (1, K, S)."""

    def __init__(self, scenario: DownlinkScenario) -> None:
        self.scenario, self.flows = scenario, resolve_flows(scenario)
        self.arrivals: Floats = np.zeros((1, len(self.flows)), np.float32)
        self.rate = self.arrivals.copy()
        self.packet_bits: Ints = np.full(self.rate.shape, scenario.packet_bits, np.int32)
        self.subband_rates: Floats = np.zeros((*self.rate.shape, scenario.radio.subbands), np.float32)

    def add_device(self) -> None:
        self.flows.append(Flow(0, self.scenario.packet_bits))
        self.packet_bits = np.full((1, len(self.flows)), self.scenario.packet_bits, np.int32)
        self.rate = np.pad(self.rate, ((0, 0), (0, 1)))

    def set_arrivals(self, arrivals: Floats, packet_bits: Ints | None) -> None:
        self.arrivals = arrivals
        if packet_bits is not None:
            self.packet_bits = packet_bits

    def create_queues(self, copies: tuple[int, ...]) -> Queues:
        queues = Queues.create(self.scenario.buffer_packets, self.rate, 0)
        queues.subband_rates = self.subband_rates if self.scenario.radio.model == "nr" else None
        return queues

    def read_slot(self, slot: int) -> tuple[Floats, Floats]:
        return self.arrivals, self.rate

    def read_packet_bits(self, slot: int) -> Ints:
        return self.packet_bits

    def read_nr_slot(self, slot: int) -> NrSlot:
        """The devices hold the SINR and the draws, so those are empty."""
        return NrSlot(_NOTHING, _NOTHING, self.subband_rates)


_NOTHING = np.empty(0, np.float32)

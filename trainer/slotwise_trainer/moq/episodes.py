"""Batches of episodes, on whose draws many schedulers can be simulated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Protocol, Self

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.metrics.downlink import compute_jain_index
from slotwise_runtime.phy.fading import compute_mean_efficiency
from slotwise_runtime.phy.link_adaptation import compute_packets_per_mbps
from slotwise_runtime.policies.downlink.observations import compute_persistence
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.sim.downlink import Action, DownlinkSimulator, SampledInputs
from slotwise_runtime.traffic.queues import SERVED, Queues


class Episodes(Protocol):
    """E episodes of T slots with K devices each."""

    @property
    def episode_count(self) -> int: ...

    @property
    def slot_count(self) -> int: ...

    @property
    def device_count(self) -> int: ...

    @property
    def radio(self) -> Floats:
        """The last argument of the layout's `compute_features`."""

    def create_simulator(self, copies: tuple[int, ...]) -> DownlinkSimulator: ...

    def compute_outcomes(
        self, simulator: DownlinkSimulator, preference: Floats, drop_weight: float
    ) -> dict[str, Floats]:
        """Return the `utility` and the other validation metrics of a finished `simulator`, each (..., E)."""


def simulate_episodes(
    episodes: Episodes, select_action: Callable[[Queues], Action], copy_count: int
) -> DownlinkSimulator:
    """Run `copy_count` copies of each episode to its end."""
    simulator = episodes.create_simulator((copy_count,))
    for _ in range(episodes.slot_count):
        simulator.step(select_action(simulator.queues))
    return simulator


def compute_utility(served: Floats, preference: Floats, drop_weight: float) -> Floats:
    """Return (W + c) log(packets served) + (1 - W) log(J) / 2, for `served` (..., K) and `preference` (...,).

    In logarithms, 1% of throughput is worth the same fairness in every cell, and that is what spreads the
    trade-off over all of W. What is not served is dropped, so the drop weight c joins that of throughput.
    """
    served = served.astype(np.float64)
    throughput, fairness = np.log1p(served.sum(-1)), np.log(compute_jain_index(served)) / 2
    value: Floats = (preference + drop_weight) * throughput + (1 - preference) * fairness
    return value


@dataclass(frozen=True)
class StoredEpisodes:
    """`Episodes` of the paper's model, and their `DownlinkInputs`, in packets or packets per slot."""

    capacity: Floats
    """(E, K)"""
    initial_backlog: Floats
    """(E, K)"""
    initial_rate: Floats
    """(E, K)"""
    persistence: Floats
    """(E, K), the same for all devices of a cell."""
    packets_per_grant: Floats
    """(E,): what a grant to a full buffer carries without fading, as a mean over the devices."""
    packets_per_mbps: Floats
    """(E,), in a slot."""
    arrivals: Floats
    """(T, E, K)"""
    rates: Floats
    """(T, E, K)"""

    @classmethod
    def sample(cls, scenario: DownlinkScenario, seed: Seed, episode_count: int, slot_count: int) -> Self:
        """Store the draws of `SampledInputs(scenario, seed, episode_count)`."""
        inputs = SampledInputs(scenario, seed, episode_count)
        queues, radio = inputs.create_queues(()), scenario.radio
        arrivals, rates = map(np.array, zip(*map(inputs.read_slot, range(slot_count)), strict=True))
        efficiency = np.array([compute_mean_efficiency(device, radio).mean() for device in scenario.devices])
        packets_per_mbps = compute_packets_per_mbps(scenario.slot_ms, scenario.packet_bits)
        packets = (efficiency * radio.bandwidth_mhz * packets_per_mbps).clip(1, scenario.buffer_packets)
        return cls(
            capacity=np.full_like(queues.rate, scenario.buffer_packets),
            initial_backlog=queues.backlog,
            initial_rate=queues.rate,
            persistence=np.full_like(queues.rate, compute_persistence(radio)),
            packets_per_grant=np.full(episode_count, packets.mean(), np.float32),
            packets_per_mbps=np.full(episode_count, packets_per_mbps),
            arrivals=arrivals,
            rates=rates,
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join `batches`, which have the same T and K, along the episode axis."""
        columns = ([getattr(batch, field.name) for batch in batches] for field in fields(cls))
        return cls(*(np.concatenate(arrays, axis=int(arrays[0].ndim == 3)) for arrays in columns))

    @property
    def slot_count(self) -> int:
        return len(self.rates)

    @property
    def episode_count(self) -> int:
        return len(self.capacity)

    @property
    def device_count(self) -> int:
        return int(self.capacity.shape[1])

    @property
    def radio(self) -> Floats:
        return self.persistence

    def create_queues(self, copies: tuple[int, ...]) -> Queues:
        return Queues.create(self.capacity, np.tile(self.initial_rate, (*copies, 1, 1)), self.initial_backlog)

    def read_slot(self, slot: int) -> tuple[Floats, Floats]:
        return self.arrivals[slot], self.rates[slot]

    def create_simulator(self, copies: tuple[int, ...]) -> DownlinkSimulator:
        return DownlinkSimulator(self, copies)

    def compute_outcomes(
        self, simulator: DownlinkSimulator, preference: Floats, drop_weight: float
    ) -> dict[str, Floats]:
        served = simulator.totals[SERVED]
        return {
            "utility": compute_utility(served, preference, drop_weight),
            "fairness": compute_jain_index(served),
            "throughput_mbps": served.sum(-1) / (self.slot_count * self.packets_per_mbps),
        }

"""Run schedulers on the simulator."""

from collections.abc import Iterator, Sequence

from slotwise_runtime.metrics.downlink import Counts
from slotwise_runtime.phy.transport_block import ErrorModel
from slotwise_runtime.policies.downlink.base import Scheduler
from slotwise_runtime.rng import BLOCK_SLOTS
from slotwise_runtime.sim.downlink import DownlinkInputs, DownlinkSimulator
from slotwise_runtime.sim.downlink_inputs import PacketInputs
from slotwise_runtime.traffic.packet_buffers import BATCH_BYTES, MAX_BATCHES

_MAX_GROUP_BYTES = 2**28


def simulate(
    inputs: DownlinkInputs, schedulers: Sequence[tuple[Scheduler, float]], slot_count: int
) -> list[Counts]:
    """Run each (scheduler, preference) on the same `inputs`, and return its counts, of shape (E, K)."""
    return [Counts(*simulator.totals) for simulator in run_schedulers(inputs, schedulers, slot_count)]


def run_schedulers(
    inputs: DownlinkInputs,
    schedulers: Sequence[tuple[Scheduler, float]],
    slot_count: int,
    error_model: ErrorModel | None = None,
) -> Iterator[DownlinkSimulator]:
    """Yield the simulator of each (scheduler, preference), with its delays, after `slot_count` slots.

    They run side by side, so that the inputs are drawn once, unless deep buffers would take too much memory.
    """
    queues = inputs.create_queues(())
    # A ring has at most twice as many entries as batches, and each slot or packet can be one batch.
    buffer_packets = inputs.scenario.buffer_packets if isinstance(inputs, PacketInputs) else 1
    max_bytes = 2 * min(slot_count, buffer_packets, MAX_BATCHES) * BATCH_BYTES * queues.rate.size
    group_size = max(_MAX_GROUP_BYTES // max_bytes, 1)
    for first in range(0, len(schedulers), group_size):
        runs = [
            (DownlinkSimulator(inputs, measure_delays=True, error_model=error_model), scheduler, preference)
            for scheduler, preference in schedulers[first : first + group_size]
        ]
        for span in _split_slots(slot_count):
            for simulator, scheduler, preference in runs:
                for _ in range(span):
                    simulator.step(scheduler(simulator.queues, preference))
        yield from (simulator for simulator, _, _ in runs)


def _split_slots(slot_count: int) -> Iterator[int]:
    """Yield the lengths of the spans that read one block of each input. A span keeps a run in the cache.

    The channel's blocks end one slot before those of the arrivals.
    """
    for first_slot in range(0, slot_count, BLOCK_SLOTS):
        yield min(slot_count - first_slot, BLOCK_SLOTS - 1)
        yield int(slot_count - first_slot >= BLOCK_SLOTS)

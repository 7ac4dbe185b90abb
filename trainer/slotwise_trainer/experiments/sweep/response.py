"""A downlink model's response to a preference that changes during a run."""

from collections.abc import Sequence

from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.metrics.downlink import Counts, compute_metrics
from slotwise_runtime.policies import registry
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs
from slotwise_trainer.experiments.sweep.job import Row

HOLD_SLOTS = 2000
"""Twice the span of a policy's moving means, so that each preference settles."""
WINDOW_SLOTS = 500
_STRIDE_SLOTS = 100


def measure_response(
    scenario: DownlinkScenario, model: PolicySpec, switches: Sequence[float], seed: int, episodes: int
) -> list[Row]:
    """Hold each of `switches` for `HOLD_SLOTS`. Each row has the mean metrics of the last `WINDOW_SLOTS`."""
    scheduler = registry.create_policy(model, scenario).create_scheduler(scenario, Seed(seed))
    simulator = DownlinkSimulator(SampledInputs(scenario, Seed(seed), episodes))
    totals = simulator.totals
    totals_by_slot, rows = {0: totals.copy()}, []
    for slot in range(1, len(switches) * HOLD_SLOTS + 1):
        preference = switches[(slot - 1) // HOLD_SLOTS]
        simulator.step(scheduler(simulator.queues, preference))
        if slot % _STRIDE_SLOTS == 0:
            totals_by_slot[slot] = totals.copy()
        if slot - WINDOW_SLOTS in totals_by_slot:
            window = compute_metrics(
                scenario, Counts(*(totals - totals_by_slot.pop(slot - WINDOW_SLOTS))), WINDOW_SLOTS
            )
            means = {name: float(values.mean()) for name, values in window.items()}
            rows.append({"slot": slot, "preference": preference, **means})
    return rows

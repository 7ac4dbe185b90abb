"""Fit the baselines' parameters to a table. This runs once for a cell, on a fixed seed."""

import logging
from collections.abc import Callable

import numpy as np

from slotwise_runtime.metrics.uplink_objective import Objective, compute_cost
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.policies.uplink.baselines import GrantFreeSender
from slotwise_runtime.policies.uplink.belief import BeliefSender
from slotwise_runtime.policies.uplink.rollout import simulate
from slotwise_runtime.policies.uplink.tdma import build_slot_table, compute_frame_size
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DeviceTable
from slotwise_runtime.sim.uplink import UplinkSimulator

BELIEF_EXPONENTS = (0.0, 0.25, 0.5, 1.0, 2.0)

_CHEAP_TDMA_PACKETS = 2000
_BATCH_DEVICE_SLOTS = 1_500_000
_MIN_EPISODE_SLOTS, _USUAL_MAX_EPISODE_SLOTS, _MAX_EPISODE_SLOTS = 200, 2000, 100_000

_logger = logging.getLogger(__name__)


def tune_baseline(rule: str, table: DeviceTable) -> tuple[float, ...]:
    """Return the parameters that `BASELINES[rule]` takes."""
    match rule:
        case "grant-free":
            return (_tune_access_probability(table),)
        case "belief":
            # Exponents often tie within the noise of the worst devices' ratios. The pooled score is precise,
            # so it counts once more.
            seat, compute_score = _create_objective(rule, table, "devices", "pooled")
            return (max(BELIEF_EXPONENTS, key=lambda exponent: compute_score(BeliefSender(seat, exponent))),)
        case "round-robin":
            return tuple(
                sorted(range(len(table)), key=lambda i: table[i].deadline_slots + table[i].offset_slots)
            )
        case "tdma":
            return tuple(build_slot_table(table))
    return ()


def is_tdma_cheap(table: DeviceTable) -> bool:
    """Return whether `tdma` accepts `table` and builds its slot table in well under 0.2 s."""
    size = compute_frame_size(table)
    return size.is_supported and size.packet_count <= _CHEAP_TDMA_PACKETS


def _tune_access_probability(table: DeviceTable) -> float:
    """Return the maximum of a cubic fitted to the scores around the best point of a coarse grid.

    The score is so flat there that noise would select the best single point, and so asymmetric that a
    parabola's maximum would be biased.
    """
    seat, compute_score = _create_objective("grant-free", table, "pooled")
    sender = GrantFreeSender(seat, 1)

    def score_probability(probability: float) -> float:
        sender.probability = probability
        return compute_score(sender)

    center = max(np.geomspace(min(0.05, 0.5 / len(table)), 1, 7), key=score_probability)
    fine_grid = np.geomspace(center / 2, min(2 * center, 1), 9)
    curve = np.polynomial.Polynomial.fit(np.log(fine_grid), [*map(score_probability, fine_grid)], 3)
    candidates = np.geomspace(fine_grid[0], fine_grid[-1], 101)
    return float(candidates[curve(np.log(candidates)).argmax()])


def _create_objective(
    rule: str, table: DeviceTable, *objectives: Objective
) -> tuple[Seat, Callable[[Sender], float]]:
    """Return a seat, and a function that scores its senders by the sum of `objectives`, on the same draws.

    Episodes start at the last offset and contain a whole window of every device. Where that would take too
    long, they are shorter, and a warning names a device that they miss.
    """
    first_slot = max(device.offset_slots for device in table)
    required = {d.name: (d.offset_slots - first_slot) % d.period_slots + d.deadline_slots for d in table}
    four_periods = 4 * max(device.period_slots for device in table)
    slot_count = max(
        min(max(_MIN_EPISODE_SLOTS, four_periods), _USUAL_MAX_EPISODE_SLOTS),
        min(max(required.values()), _MAX_EPISODE_SLOTS, _BATCH_DEVICE_SLOTS // len(table)),
    )
    if missed := [name for name, slots in required.items() if slots > slot_count]:
        _logger.warning(
            f"{rule} is tuned on {slot_count:,} slots, which contain no whole window of {len(missed):,} of "
            f"the devices, such as {missed[0]!r}"
        )
    episode_count = min(max(_BATCH_DEVICE_SLOTS // (slot_count * len(table)), 2), 512)
    seat = Seat(table, range(len(table)), Seed(0, "tuning"), episode_count)
    simulator = UplinkSimulator(table, seat.seed, episode_count, first_slot)

    def compute_score(sender: Sender) -> float:
        sender.start(first_slot)
        counts = simulate(sender, slot_count, simulator)
        expired = counts.expired.sum(0)
        packets = expired + counts.delivered.sum(0)
        return 1 - sum(float(compute_cost(table, expired, packets, objective)) for objective in objectives)

    return seat, compute_score

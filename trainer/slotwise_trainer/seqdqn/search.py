"""Find the teacher: `tdma`, or `beliefnet`, tuned for the table by evolution strategies."""

import math
from contextlib import suppress

import msgspec
import numpy as np
import torch

from slotwise_runtime.arrays import Bools, Floats
from slotwise_runtime.errors import UserError
from slotwise_runtime.models.manifest import SHIPPED, Model
from slotwise_runtime.policies.registry import BELIEFNET
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.beliefnet import BeliefNetSender
from slotwise_runtime.policies.uplink.beliefnet_network import WEIGHT_COUNT, BeliefNetLayout, read_weights
from slotwise_runtime.policies.uplink.observations import PACKET_FEATURES
from slotwise_runtime.policies.uplink.rollout import iter_outcomes, simulate
from slotwise_runtime.policies.uplink.teacher import Teacher, get_offsets_shape
from slotwise_runtime.policies.uplink.tuning import tune_baseline
from slotwise_runtime.rng import create_rng
from slotwise_runtime.scenario.schema import DeviceTable, has_fixed_windows
from slotwise_runtime.sim.uplink import UplinkSimulator
from slotwise_trainer.beliefnet.episodes import EpisodeBatch
from slotwise_trainer.beliefnet.evolution import compare_pairs
from slotwise_trainer.seqdqn.context import TrainingContext
from slotwise_trainer.seqdqn.episodes import EPISODE_SLOTS, select_first_slot
from slotwise_trainer.seqdqn.network import QNetwork, create_networks, create_observation_spec
from slotwise_trainer.seqdqn.scores import Score

# Device-slots in one batch of episodes, which takes a few hundredths of a second.
_BATCH_DEVICE_SLOTS = 160_000
_MIN_EPISODE_SLOTS, _MAX_EPISODE_SLOTS = 160, 1000
_MIN_PAIRS, _MAX_PAIRS = 8, 256
# The share of `search_rate` by which one pair moves the offsets.
_PAIR_RATE = 1 / 400
_NETWORK_PAIRS, _NETWORK_BATCH_DEVICES, _MAX_NETWORK_EPISODES = 10, 48, 8
# The network's noise and Adam's rate, relative to `search_noise` and `search_rate`.
_NETWORK_NOISE, _NETWORK_RATE = 1 / 6, 1 / 600
# The weight of earlier batches in the devices' losses, at which the cost is linearized.
_LOSS_DECAY = 0.99
_VALIDATION_COUNT = 4
# The size of a distilled network's typical logit.
_ADVICE_LOGIT = 5.0
_BLOCKED_OFFSET = -1000.0
_PRUNING_POINTS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
_PRUNING_EPISODES = 256


def find_teacher(context: TrainingContext) -> Teacher:
    """Return the best rule on the validation episodes, and save networks that follow it as the model."""
    if BELIEFNET not in context.state:
        _select_untuned_rule(context)
    if "imitation" not in context.state and context.state["rule_score"][0] > 0:
        _tune_beliefnet(context)
    return msgspec.convert(context.state["teacher"], Teacher)


def create_teacher_following_networks(context: TrainingContext, teacher: Teacher) -> list[QNetwork]:
    """Return Q-networks that copy their last input, which is the decision of `teacher`."""
    settings = context.settings
    networks = create_networks(
        create_observation_spec(context.table, settings, teacher), settings, len(context.table)
    )
    weight = torch.zeros(settings.trunk_size + PACKET_FEATURES)
    weight[-1] = 2 * _ADVICE_LOGIT
    for network in networks:
        network.initialize_linear_rule(weight, -_ADVICE_LOGIT)
    return networks


def find_blocked_slots(teacher: Teacher) -> Bools:
    """Return where pruning has blocked a device, by slots left - 1. The last column stands for all higher."""
    shape = get_offsets_shape(teacher.table)
    if not teacher.beliefnet:
        return np.zeros(shape[:2], bool)
    blocked: Bools = np.reshape(teacher.weights[WEIGHT_COUNT:], shape)[..., 0] < _BLOCKED_OFFSET / 2
    return blocked


def _select_untuned_rule(context: TrainingContext) -> None:
    table, state = context.table, context.state
    context.training.set_stage("scoring the untuned rules")
    rules = {}
    # tdma refuses periods that take too long to repeat. It is first because it wins a tie: it costs an agent
    # nothing.
    with suppress(UserError):
        rules["tdma"] = Teacher(table, owners=tuple(map(int, tune_baseline("tdma", table))))
    rules[BELIEFNET] = _create_beliefnet_teacher(table, _load_shipped_weights(table))
    if "teacher" in state:  # A checkpoint of release 0.1.0.
        rules[context.metrics["teacher"]] = msgspec.convert(state["teacher"], Teacher)
    scores = {name: context.evaluate_sender(rule.create_sender) for name, rule in rules.items()}
    state[BELIEFNET] = tuple(scores[BELIEFNET])
    best = min(scores, key=lambda name: (not context.is_acceptable(scores[name]), scores[name].cost))
    state.update(rule=msgspec.to_builtins(rules[best]), rule_score=tuple(scores[best]))
    context.metrics.update(best_rule=best, best_rule_score=scores[best].urllc_score)
    _set_teacher(context, rules[best], scores[best], best)
    context.log_score(scores[best])


def _tune_beliefnet(context: TrainingContext) -> None:
    """Search the network's weights, and offsets to its outputs for each device and number of slots left."""
    table, settings = context.table, context.settings
    context.training.set_stage("searching the teacher")
    stage_state = context.state.get("tuning") or {
        "begin": context.budget.done,
        "weights": torch.from_numpy(_load_shipped_weights(table)),
        "counts": torch.zeros(2, len(table), dtype=torch.float64),
        "pruning_count": 0,
    }
    weights, counts = stage_state["weights"].numpy(), stage_state["counts"].numpy()
    network = stage_state["weights"][:WEIGHT_COUNT]
    adam = torch.optim.Adam([network], betas=(0.9, 0.99))
    if "adam" in stage_state:
        adam.load_state_dict(stage_state["adam"])
    end = settings.search_share + (0 if context.covers_table else settings.imitation_share)
    pruning_points = _PRUNING_POINTS if settings.wakeup_limit and has_fixed_windows(table) else ()

    def get_progress() -> float:
        by_updates = context.budget.steps_taken / settings.search_updates
        return min(max(context.get_progress(stage_state["begin"], end), by_updates), 1)

    while (done := get_progress()) < 1:
        if stage_state["pruning_count"] < np.searchsorted(pruning_points, done):
            _prune_slots(context, weights, 1 / (len(pruning_points) - stage_state["pruning_count"]))
            stage_state["pruning_count"] += 1
        rate = settings.search_rate * (1 - done)
        weights[WEIGHT_COUNT:] -= rate * _PAIR_RATE * _estimate_offset_gradient(context, weights, counts)
        network.grad = torch.from_numpy(_estimate_network_gradient(context, weights, counts))
        adam.param_groups[0]["lr"] = rate * _NETWORK_RATE
        adam.step()
        context.budget.consume(1)
        is_checkpoint = int(get_progress() * _VALIDATION_COUNT) > int(done * _VALIDATION_COUNT)
        if is_checkpoint and stage_state["pruning_count"] == len(pruning_points):
            teacher = _create_beliefnet_teacher(table, weights)
            score = context.evaluate_sender(teacher.create_sender)
            context.log_score(score)
            if context.improves_model(score):
                _set_teacher(context, teacher, score, f"tuned {BELIEFNET}")
        context.save_checkpoint_if_due("tuning", lambda: stage_state | {"adam": adam.state_dict()})


def _estimate_network_gradient(context: TrainingContext, weights: Floats, totals: Floats) -> Floats:
    """Return the direction in which the network's weights raise the cost, as `beliefnet`'s training does."""
    table, seed = context.table, context.create_seed()
    episode_count = min(math.ceil(_NETWORK_BATCH_DEVICES / len(table)), _MAX_NETWORK_EPISODES)
    batch = EpisodeBatch(table, seed, episode_count, context.injected_rate)
    noise = np.zeros((_NETWORK_PAIRS, len(weights)), np.float32)
    noise[:, :WEIGHT_COUNT] = create_rng(seed, "teacher", "search").standard_normal(
        (len(noise), WEIGHT_COUNT)
    )
    population = weights + _NETWORK_NOISE * context.settings.search_noise * np.concatenate([noise, -noise])
    expired, packets = np.stack([*map(batch.simulate, population)], 1)
    gradient: Floats = _compare_members(context, expired, expired, packets, totals) @ noise[:, :WEIGHT_COUNT]
    return gradient


def _estimate_offset_gradient(context: TrainingContext, weights: Floats, totals: Floats) -> Floats:
    """Return the direction in which the offsets raise the cost.

    Each episode has its own perturbation e, and is simulated with +e and -e on the same traffic. One batch
    therefore tries many directions.
    """
    table, seed = context.table, context.create_seed()
    slot_count = min(
        max(3 * max(device.period_slots for device in table), _MIN_EPISODE_SLOTS), _MAX_EPISODE_SLOTS
    )
    pair_count = min(max(_BATCH_DEVICE_SLOTS // (slot_count * len(table)), _MIN_PAIRS), _MAX_PAIRS)
    noise = context.settings.search_noise * _sample_noise(
        table, pair_count, create_rng(seed, "teacher", "search")
    )
    first_slot = select_first_slot(table, slot_count, seed)
    simulator = UplinkSimulator(context.injected_table, seed, pair_count, first_slot)
    sender = BeliefNetSender(Seat(table, range(len(table)), seed, pair_count), weights)

    def count_packets(offsets: Floats) -> Floats:
        sender.weights = np.concatenate([weights[:WEIGHT_COUNT], offsets.ravel()])
        sender.start(first_slot)
        counts = simulate(sender, slot_count, simulator)
        # A packet that still waits counts as half lost. Otherwise the search would learn to postpone.
        lost = counts.expired + simulator.holding / 2
        return np.array([lost, counts.expired, counts.expired + counts.delivered])

    lost, expired, packets = np.concatenate(
        [count_packets(weights[WEIGHT_COUNT:] + e) for e in (noise, -noise)], 1
    )
    gradient: Floats = _compare_members(context, lost, expired, packets, totals) @ noise
    return gradient


def _compare_members(
    context: TrainingContext, lost: Floats, expired: Floats, packets: Floats, totals: Floats
) -> Floats:
    """Return `compare_pairs` of `lost`, (2P, N). `totals`, (2, N), accumulates `expired` and `packets`.

    A device weighs up to three times as much where its loss nears the worst under the shipped `beliefnet`.
    """
    totals *= _LOSS_DECAY
    totals += expired.sum(0), packets.sum(0)
    lost = lost * totals[1].sum() / max(packets.sum(1).mean(), 1)
    if context.objective == "devices":
        worst_loss = max(1 - Score(*context.state[BELIEFNET]).worst_device_score, 1e-4)
        lost *= np.interp(totals[0] / np.maximum(totals[1], 1) / worst_loss, (0.8, 1.1), (1, 3))
    return compare_pairs(context.table, lost, totals[0], totals[1], context.objective).astype(np.float32)


def _sample_noise(table: DeviceTable, pair_count: int, rng: np.random.Generator) -> Floats:
    """Return a perturbation of the offsets for each pair, with parts that a device or a deadline shares.

    The shared parts find the broad shape of the offsets in few episodes, and the rest finds the detail.
    """
    devices, slots, outputs = get_offsets_shape(table)

    def sample_normal(rows: int, columns: int) -> Floats:
        return rng.standard_normal((pair_count, rows, columns, outputs), np.float32)

    offsets = sample_normal(devices, slots) + (sample_normal(1, slots) + sample_normal(devices, 1)) / 2
    return offsets.reshape(pair_count, -1)


def _prune_slots(context: TrainingContext, weights: Floats, share: float) -> None:
    """Block the slots in which a waiting device sends least often: `share` of those over `wakeup_limit`.

    An agent wakes where it holds a packet and is not blocked. Each device keeps its busiest slot.
    """
    table, teacher = context.table, _create_beliefnet_teacher(context.table, weights)
    offsets = weights[WEIGHT_COUNT:].reshape(get_offsets_shape(table))
    seat = Seat(table, range(len(table)), context.create_seed(), _PRUNING_EPISODES)
    held, sent = np.zeros((2, *offsets.shape[:2]))
    for outcome in iter_outcomes(teacher.create_sender(seat), EPISODE_SLOTS):
        index = np.arange(len(table)), outcome.slots_left.clip(1, offsets.shape[1]) - 1
        held[index] += outcome.holding.mean(0) / EPISODE_SLOTS
        sent[index] += outcome.sent.mean(0) / EPISODE_SLOTS
    held[find_blocked_slots(teacher)] = 0
    usage = np.divide(
        sent, held, np.full(held.shape, np.inf), where=(held > 0) & (sent < sent.max(1)[:, None])
    )
    order = np.argsort(usage, None)[: np.isfinite(usage).sum()]
    excess = share * (held.sum() - context.settings.wakeup_limit)
    blocked = order[held.flat[order].cumsum() <= excess]
    offsets[(*np.unravel_index(blocked, held.shape), 0)] = _BLOCKED_OFFSET


def _load_shipped_weights(table: DeviceTable) -> Floats:
    offsets = np.zeros(get_offsets_shape(table), np.float32)
    return np.concatenate([read_weights(Model.open(SHIPPED / BELIEFNET)), offsets.ravel()])


def _create_beliefnet_teacher(table: DeviceTable, weights: Floats) -> Teacher:
    return Teacher(table, weights=tuple(weights.tolist()), beliefnet=BeliefNetLayout(version=2))


def _set_teacher(context: TrainingContext, teacher: Teacher, score: Score, name: str) -> None:
    context.state.update(teacher=msgspec.to_builtins(teacher), teacher_score=tuple(score))
    networks = create_teacher_following_networks(context, teacher)
    context.save_best_model(networks, score, teacher=name, teacher_score=score.urllc_score, advised=True)

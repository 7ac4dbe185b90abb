"""Distill the teacher into one GRU over the slot phase and the feedback (DAgger: Ross et al., 2011).

The student controls the episodes, and the teacher labels each slot from a belief that follows the groups
that the student allowed, so that the student learns to recover from its own mistakes.
"""

import copy
import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.policies.uplink.baselines import SlotTableSender
from slotwise_runtime.policies.uplink.observations import (
    FEEDBACK_FEATURES,
    PACKET_FEATURES,
    ObservationSpec,
    RecurrentState,
)
from slotwise_runtime.policies.uplink.rollout import simulate
from slotwise_runtime.policies.uplink.teacher import Teacher
from slotwise_runtime.rng import Seed, create_rng
from slotwise_runtime.scenario.schema import DeviceTable
from slotwise_trainer.seqdqn.context import TrainingContext
from slotwise_trainer.seqdqn.episodes import EPISODE_SLOTS, select_first_slot
from slotwise_trainer.seqdqn.network import QNetwork, SharedTrunk, StatefulQNetwork, create_observation_spec
from slotwise_trainer.seqdqn.scores import Score
from slotwise_trainer.seqdqn.search import create_teacher_following_networks, find_blocked_slots
from slotwise_trainer.seqdqn.settings import Settings

_EPISODES = 128
_CHUNK_SLOTS = 20
_CHUNKS_PER_UPDATE = 64
_BLOCKED_LOGIT = -1000.0
# A student whose cost is this close to the threshold passes. A long run has more noise.
_TOLERANCE, _LONG_RUN_TOLERANCE = 0.0002, 0.003
_SKIPPED_SLOT_RATE = 0.001
_MIN_URGENCY = 1e-6
# A group that is worth less than this share of its best member alone is a deliberate collision.
_SIGNAL_VALUE_SHARE = 0.5
_LATE_START_CHUNKS = 4
"""Of an update's chunks, these many start from a zero state, as a device that joins late does."""


class Student(nn.Module):
    """The trunk, with two linear read-outs for each device: whether it may send, and its q."""

    def __init__(self, spec: ObservationSpec, settings: Settings, device_count: int) -> None:
        super().__init__()
        self.spec = spec
        self.trunk = SharedTrunk(spec, settings.trunk_size)
        self.allowed = nn.Linear(settings.trunk_size, device_count)
        self.belief = nn.Linear(settings.trunk_size, device_count)

    def create_networks(self, settings: Settings, teacher: Teacher) -> list[QNetwork]:
        """Return Q-networks that decide as the student does, and wait where `teacher` is blocked."""
        student = copy.deepcopy(self).cpu()
        networks: list[QNetwork] = [
            StatefulQNetwork(self.spec, student.trunk, settings.head_size) for _ in student.allowed.bias
        ]
        blocked = find_blocked_slots(teacher)
        by_class = np.pad(blocked, ((0, 0), (0, PACKET_FEATURES - 1 - blocked.shape[1])), "edge")
        packet_weights = nn.functional.pad(_BLOCKED_LOGIT * torch.from_numpy(by_class), (0, 1))
        weights = torch.cat([student.allowed.weight, packet_weights], 1)
        for network, weight, bias in zip(networks, weights, student.allowed.bias, strict=True):
            network.initialize_linear_rule(weight, bias)
        return networks


class ImitationBatch(NamedTuple):
    """Labelled chunks of slots, (T, B, .). `state` is the student's before each chunk, (1, B, H)."""

    state: Tensor
    history: Tensor
    q: Tensor
    urgency: Tensor
    group: Tensor


def imitate_teacher(context: TrainingContext, teacher: Teacher) -> list[QNetwork]:
    """Return networks distilled from `teacher`, or, if those score too low, networks that take its advice."""
    settings = context.settings
    end = settings.search_share + settings.imitation_share
    if context.covers_table and (context.budget.done < end or "imitation" in context.state):
        networks = _distill(context, teacher, end).create_networks(settings, teacher)
        score = context.evaluate_networks(networks)
        context.log_score(score)
        context.metrics["student_score"] = score.urllc_score
        if _meets_score_threshold(context, teacher, networks, score):
            context.save_best_model(networks, score, advised=False)
            return networks
    networks = create_teacher_following_networks(context, teacher)
    context.save_best_model(networks, Score(*context.state["teacher_score"]))
    return networks


def _distill(context: TrainingContext, teacher: Teacher, end: float) -> Student:
    settings = context.settings
    context.training.set_stage("imitating the teacher")
    student = Student(create_observation_spec(context.table, settings), settings, len(context.table))
    student.to(context.accelerator)
    adam = torch.optim.Adam(student.parameters(), betas=(0.9, 0.99), fused=True)
    stage_state = context.state.get("imitation") or {"begin": context.budget.done}
    if "student" in stage_state:
        student.load_state_dict(stage_state["student"])
        adam.load_state_dict(stage_state["adam"])
    while context.get_progress(stage_state["begin"], end) < 1:
        if context.is_validation_due:
            context.log_score(context.evaluate_networks(student.create_networks(settings, teacher)))
        for batch in iter_imitation_batches(student, teacher, context.injected_table, context.create_seed()):
            if (done := context.get_progress(stage_state["begin"], end)) >= 1:
                break
            adam.param_groups[0]["lr"] = settings.imitation_rate * min(1, 2 * (1 - done))
            adam.zero_grad()
            loss = compute_imitation_loss(student, batch, done)
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(student.parameters(), 1)
            adam.step()
            context.record_updates(1, "train/imitation_loss", loss.item())
        context.save_checkpoint_if_due(
            "imitation", lambda: stage_state | {"student": student.state_dict(), "adam": adam.state_dict()}
        )
    return student


def _meets_score_threshold(
    context: TrainingContext, teacher: Teacher, networks: list[QNetwork], score: Score
) -> bool:
    """Return whether the student keeps enough of the teacher's lead over the untuned rule, long runs too."""

    def is_sufficient(student: Score, tuned: Score, untuned: Score, tolerance: float) -> bool:
        lead = max(untuned.cost - tuned.cost, 0)
        return student.cost <= untuned.cost - context.settings.gain_to_keep * lead + tolerance

    tuned, untuned = (Score(*context.state[key]) for key in ("teacher_score", "rule_score"))
    if not (context.is_acceptable(score) and is_sufficient(score, tuned, untuned, _TOLERANCE)):
        return False
    rules = (teacher, msgspec.convert(context.state["rule"], Teacher))
    tuned, untuned = (context.evaluate_sender(rule.create_sender, long_run=True) for rule in rules)
    return is_sufficient(
        context.evaluate_networks(networks, long_run=True), tuned, untuned, _LONG_RUN_TOLERANCE
    )


def iter_imitation_batches(
    student: Student, teacher: Teacher, table: DeviceTable, seed: Seed
) -> Iterator[ImitationBatch]:
    """Simulate one batch with the traffic of `table`, and yield it as minibatches on the student's device."""
    rng, accelerator = create_rng(seed, "student", "lessons"), student.allowed.bias.device
    seat = Seat(table, range(len(table)), seed, _EPISODES)
    policy = _DaggerRolloutPolicy(seat, copy.deepcopy(student).cpu(), teacher, rng)
    # Where the timetable takes long to repeat, half of the batches start anywhere in it.
    if seed.batch % 2 and math.lcm(*(device.period_slots for device in table)) > EPISODE_SLOTS // 2:
        policy.start(int(rng.integers(1_000_000)))
    else:
        policy.start(select_first_slot(table, EPISODE_SLOTS, seed))
    simulate(policy, EPISODE_SLOTS)
    state, *series = (
        torch.from_numpy(np.array(part, np.float32)).to(accelerator)
        for part in zip(*policy.records, strict=True)
    )
    starts = np.arange(0, EPISODE_SLOTS, _CHUNK_SLOTS)[:, None] + rng.integers(_CHUNK_SLOTS, size=_EPISODES)
    starts[0] = 0
    starts = starts.clip(0, EPISODE_SLOTS - _CHUNK_SLOTS).ravel()
    for chunks in rng.permutation(len(starts)).reshape(-1, _CHUNKS_PER_UPDATE):
        slots = torch.from_numpy(starts[chunks] + np.arange(_CHUNK_SLOTS)[:, None])
        episodes = torch.from_numpy(chunks % _EPISODES)
        yield ImitationBatch(state[slots[:1], episodes], *(part[slots, episodes] for part in series))


def compute_imitation_loss(student: Student, batch: ImitationBatch, done: float) -> Tensor:
    """Return the relative loss of group value, plus a cross-entropy term that decays as `done` nears 1.

    If each device is allowed with probability p_i, the group's expected value is
    S(p) = sum_i u_i p_i q_i prod_{j != i} (1 - p_j q_j). A group as good as the teacher's costs nothing,
    and two devices that each half expect the other to send cost much. Where the teacher lets a collision be
    a signal, S misjudges its group, and cross-entropy alone counts. Predicting q helps the GRU to track it.
    """
    state, history, q, urgency, group = batch
    state[:, :_LATE_START_CHUNKS] = 0
    history[0, :_LATE_START_CHUNKS, :FEEDBACK_FEATURES] = 0
    weight = q.new_ones(*q.shape[:2], 1)
    weight[:, :_LATE_START_CHUNKS] = torch.linspace(0, 0.5, len(q), device=q.device)[:, None, None]
    features = student.trunk(student.trunk.gru(history, state)[0])
    logits = student.allowed(features)

    def compute_group_value(allowed: Tensor) -> Tensor:
        sending = allowed * q.clamp(max=0.999)
        idle_probability = torch.log1p(-sending).sum(-1, keepdim=True).exp()
        return (urgency * sending / (1 - sending)).sum(-1, keepdim=True) * idle_probability

    teacher_value = compute_group_value(group)
    is_signal = teacher_value < _SIGNAL_VALUE_SHARE * (urgency * q * group).amax(-1, keepdim=True)
    regret = 1 - compute_group_value(logits.sigmoid()) / (teacher_value + 1e-3)
    # The decision of a device with q = 0 matters only in the rare slot in which the belief is wrong.
    group_loss = binary_cross_entropy_with_logits(logits, group, q.sqrt() + 0.02, reduction="none")
    belief_loss = binary_cross_entropy_with_logits(student.belief(features), q, reduction="none")
    supervised_loss = (group_loss + 0.5 * belief_loss).sum(-1, keepdim=True)
    loss: Tensor = (
        weight * torch.where(is_signal, supervised_loss, regret + 0.05**done * supervised_loss)
    ).mean()
    return loss


class _DaggerRolloutPolicy(Sender):
    """Runs the student. `records` has each slot's GRU state and input and the teacher's labels."""

    def __init__(self, seat: Seat, student: Student, teacher: Teacher, rng: np.random.Generator) -> None:
        super().__init__(seat)
        self._student, self._rng = student, rng
        self._teacher = teacher.create_sender(seat)
        self._recurrent = RecurrentState(student.spec, seat.episodes, student.trunk.run_gru)
        self.records: list[tuple[Floats, Floats, Floats, Floats, Bools]] = []
        self._is_unblocked = ~find_blocked_slots(teacher)

    def start(self, slot: int) -> None:
        super().start(slot)
        self._recurrent.start(slot)
        self._teacher.start(slot)

    @torch.no_grad()
    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        columns = slots_left.clip(1, self._is_unblocked.shape[1]) - 1
        is_unblocked = self._is_unblocked[np.arange(holding.shape[1]), columns]
        group = np.broadcast_to(self._teacher.get_allowed() & is_unblocked, holding.shape)
        if isinstance(self._teacher, SlotTableSender):
            # Without fixed windows, `slots_left` is private to each device, so the GRU cannot predict it.
            may_hold = slots_left > 0 if slots_left.ndim == 1 else True
            q, urgency = np.broadcast_to(0.5 * may_hold, holding.shape), 1.0 * group
        else:
            q, urgency, _ = self._teacher.get_scores()
            urgency /= (urgency * q * is_unblocked).max(1, keepdims=True, initial=_MIN_URGENCY)
        inputs = self._recurrent.encode_inputs(1)[0]
        self.records.append((self._recurrent.state[0], inputs, q * is_unblocked, urgency, group))
        self._recurrent.advance_to(self.slot + 1)
        features = self._student.trunk(torch.from_numpy(self._recurrent.state[0]))
        allowed: Bools = (self._student.allowed(features).numpy() > 0) & is_unblocked
        if not isinstance(self._teacher, SlotTableSender):
            self._teacher.group[:] = allowed
        # On the real-time clock, the feedback of a skipped slot is idle.
        is_on_time: Bools = self._rng.random((len(holding), 1)) >= _SKIPPED_SLOT_RATE
        return allowed & is_on_time

    def hear(self, feedback: Ints) -> None:
        self.slot += len(feedback)
        self._recurrent.hear(feedback)
        self._teacher.hear(feedback)

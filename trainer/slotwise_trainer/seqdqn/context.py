"""One offline run on a table: its episodes, its validation, and the state that its stages checkpoint."""

import logging
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.metrics.uplink_objective import Objective
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.policies.uplink.feedback_loss import create_table_sender
from slotwise_runtime.policies.uplink.rollout import simulate
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.defaults import compute_uplink_episode_slots
from slotwise_runtime.scenario.schema import DeviceTable
from slotwise_runtime.sim.uplink import UplinkSimulator
from slotwise_trainer.beliefnet.episodes import raise_arrival_rate
from slotwise_trainer.common.state_file import State
from slotwise_trainer.common.training import Interrupted, Training
from slotwise_trainer.seqdqn.dqn import compute_epsilon
from slotwise_trainer.seqdqn.episodes import EPISODE_SLOTS, list_first_slots, select_first_slot
from slotwise_trainer.seqdqn.network import QNetwork, serialize_networks
from slotwise_trainer.seqdqn.policy import Experience, MultiAgentPolicy, collect_experience
from slotwise_trainer.seqdqn.scores import Score, compute_loss_slopes, compute_score
from slotwise_trainer.seqdqn.settings import Settings

_USUAL_MAX_EPISODE_SLOTS = 1000
_MAX_EPISODE_SLOTS = 10_000
_LONG_RUN_SLOTS = 2000
# Beyond this many device-slots in an episode, batches hold fewer episodes and so take no longer.
_FULL_BATCH_DEVICE_SLOTS = 32 * EPISODE_SLOTS
_CURVE_POINTS = 25
_UPDATES_BETWEEN_POINTS = 100
# With feedback loss a slot runs one policy for each device, so validation has fewer episodes.
_FEEDBACK_LOSS_SCALE = 0.25
# A run ends after this many batches of episodes in a row without an update: the table has no traffic.
_MAX_EMPTY_BATCHES = 20

_logger = logging.getLogger(__name__)


class TrainingContext:
    """The state that all stages of a run share."""

    def __init__(
        self, table: DeviceTable, settings: Settings, training: Training, feedback_loss: float
    ) -> None:
        self._feedback_loss = feedback_loss
        self.table, self.settings, self.training = table, settings, training
        self.budget, self.accelerator = training.budget, training.hardware.accelerator
        two_periods = max(device.offset_slots + 2 * device.period_slots for device in table)
        # The cost of a slot with windowed observations barely depends on the number of episodes, so only
        # shorter episodes keep a large table's batches to seconds.
        usual = _FULL_BATCH_DEVICE_SLOTS // len(table) if settings.history_slots else EPISODE_SLOTS
        usual = min(max(two_periods, min(usual, EPISODE_SLOTS)), _USUAL_MAX_EPISODE_SLOTS)
        self.covers_table = all(device.offset_slots + device.period_slots <= usual for device in table)
        """Whether an episode from slot 0 holds a whole period of every device, which imitation requires."""
        longest = max(table, key=lambda device: device.deadline_slots)
        self.episode_slots = min(max(usual, longest.deadline_slots), _MAX_EPISODE_SLOTS)
        if longest.deadline_slots > _MAX_EPISODE_SLOTS:
            _logger.warning(
                f"the deadline of {longest.name!r} exceeds the {_MAX_EPISODE_SLOTS:,} slots of the longest "
                "training episode, so validation may miss its losses: run `slotwise evaluate` on the model"
            )
        self._validation_slots = self.episode_slots
        if not self.covers_table and (default := compute_uplink_episode_slots(table)) <= _MAX_EPISODE_SLOTS:
            self._validation_slots = default
        self.state: State = training.resumed or {
            "batches": 0, "figures": {}, "point": (0.0, 0), "objective": settings.objective,
        }  # fmt: skip
        """The content of a checkpoint. Each stage adds an entry under its name."""
        self.metrics: State = self.state["figures"]
        # A run of release 0.1.0 continues with the objective that it began with.
        self.objective: Objective = self.state.get("objective", "pooled")
        self.injected_rate = settings.injected_rate if self.objective == "devices" else 0.0
        self.injected_table = tuple(
            raise_arrival_rate(d, self.injected_rate) if d.packets_per_slot else d for d in table
        )
        self._packet_values = np.ones(len(table))
        self._validated: tuple[list[QNetwork], Score] | None = None

    def create_seed(self) -> Seed:
        """Return a seed that this run has not used."""
        self.state["batches"] += 1
        return Seed(self.training.seed, "training", self.state["batches"])

    def collect_rollouts(
        self,
        networks: Sequence[QNetwork],
        learners: Sequence[int],
        epsilon: float,
        seed: Seed,
        episode_count: int,
    ) -> Experience:
        """Simulate one batch, in which the devices `learners` explore with probability `epsilon`."""
        first_slot = select_first_slot(self.table, self.episode_slots, seed)
        seat = self._create_seat(seed, episode_count, self.episode_slots)
        simulator = UplinkSimulator(self.injected_table, seed, seat.episodes, first_slot)
        return collect_experience(
            seat, simulator, self.episode_slots, networks, learners, epsilon, self._packet_values
        )

    def iter_joint_rollouts(self, networks: list[QNetwork]) -> Iterator[Experience]:
        """Yield batches in which all devices explore, to the budget's end. The caller updates `networks`."""
        settings, budget = self.settings, self.budget
        self.training.set_stage("all devices learn")
        begin = self.state.setdefault("learning", {}).setdefault("begin", budget.done)
        empty_batch_count = 0
        while budget.done < 1 and empty_batch_count < _MAX_EMPTY_BATCHES:
            if self.is_validation_due:
                self.validate_networks(networks)
            epsilon, steps = compute_epsilon(settings, self.get_progress(begin, 1)), budget.steps_taken
            yield self.collect_rollouts(
                networks, range(len(networks)), epsilon, self.create_seed(), settings.explore_episodes
            )
            empty_batch_count = 0 if budget.steps_taken > steps else empty_batch_count + 1
        self.validate_networks(networks)

    def evaluate_sender(self, create_sender: Callable[[Seat], Sender], *, long_run: bool = False) -> Score:
        """Return the score on the validation episodes, which are the same in every call.

        A rare device's loss ratio comes from a second simulation, with more of its packets. The rewards of
        later rollouts follow from the devices' losses in this call.
        """
        slot_count = max(self._validation_slots, _LONG_RUN_SLOTS if long_run else 0)
        expired, packets = counts = self._count_packets(create_sender, self.table, slot_count)
        factors = np.array([
            injected.packets_per_slot / (device.packets_per_slot or np.inf)
            for device, injected in zip(self.table, self.injected_table, strict=True)
        ])  # fmt: skip
        if (is_rare := factors > 1).any():
            injected_counts = self._count_packets(create_sender, self.injected_table, slot_count)
            counts[:, is_rare] = injected_counts[:, is_rare] / factors[is_rare]
        if self.objective == "devices" and packets.any():
            slopes = compute_loss_slopes(self.table, expired, packets, self.objective)
            rollout_packets = np.maximum(packets * factors, 1)
            self._packet_values = slopes / rollout_packets * rollout_packets.sum() / slopes.sum()
        return compute_score(self.table, expired, packets, self.objective)

    def evaluate_networks(self, networks: Sequence[QNetwork], *, long_run: bool = False) -> Score:
        def create_policy(seat: Seat) -> Sender:
            return MultiAgentPolicy(seat, [networks[index] for index in seat.devices])

        if long_run:
            return self.evaluate_sender(create_policy, long_run=True)
        if not self._validated or self._validated[0] != [*networks]:
            self._validated = [*networks], self.evaluate_sender(create_policy)
        return self._validated[1]

    @property
    def is_validation_due(self) -> bool:
        done, steps = self.state["point"]
        return bool(
            self.budget.done >= done + 1 / _CURVE_POINTS
            and self.budget.steps_taken >= steps + _UPDATES_BETWEEN_POINTS
        )

    def log_score(self, score: Score) -> None:
        self.state["point"] = (self.budget.done, self.budget.steps_taken)
        self.training.log({f"validation/{name}": value for name, value in score._asdict().items()})

    def is_acceptable(self, score: Score) -> bool:
        """Return whether `score` is as good as the shipped `beliefnet`'s, in a run with a teacher."""
        baseline = self.state.get("beliefnet")
        return not (baseline and self.objective == "devices" and score.regresses_from(Score(*baseline)))

    def improves_model(self, score: Score) -> bool:
        best = self.training.best
        return bool(self.is_acceptable(score) and score.cost < best.get("cost", 1 - best["urllc_score"]))

    def save_best_model(self, networks: Sequence[QNetwork], score: Score, **metrics: float | str) -> None:
        """Make `networks` the model that `export` writes, and add `metrics` to the earlier ones."""
        self.metrics.update(score._asdict(), **metrics)
        self.training.save_best_model(serialize_networks(networks), self.metrics)

    def validate_networks(self, networks: Sequence[QNetwork]) -> None:
        """Log the score of `networks`, and save them if it is the best so far."""
        score = self.evaluate_networks(networks)
        self.log_score(score)
        if not self.training.best or self.improves_model(score):
            self.save_best_model(networks, score)

    def record_updates(self, update_count: int, curve: str, loss: float) -> None:
        """Count gradient updates against the budget, and log `loss` to `curve` once in every hundred."""
        self.budget.consume(update_count)
        if self.budget.steps_taken % _UPDATES_BETWEEN_POINTS < update_count:
            self.training.log({curve: loss})

    def record_td_updates(self, update_count: int, loss: float, networks: Sequence[QNetwork]) -> None:
        self.record_updates(update_count, "train/td_loss", loss)
        self.save_networks_if_due(networks)

    def save_networks_if_due(self, networks: Sequence[QNetwork]) -> None:
        self.save_checkpoint_if_due(
            "learning", lambda: self.state["learning"] | {"networks": serialize_networks(networks)}
        )

    def save_checkpoint_if_due(self, stage: str, get_stage_state: Callable[[], State]) -> None:
        self.training.save_checkpoint_if_due(lambda: self.state | {stage: get_stage_state()})

    def get_progress(self, begin: float, end: float) -> float:
        """Return the progress, 0 to 1, between the budget fractions `begin` and `end`."""
        done = self.budget.done
        return 1.0 if done >= min(end, 1) else max(done - begin, 0) / (end - begin)

    def _count_packets(
        self, create_sender: Callable[[Seat], Sender], traffic: DeviceTable, slot_count: int
    ) -> Floats:
        """Return each device's expired packets, and those expired or delivered, shape (2, N)."""
        episode_count = self.settings.validation_episodes * EPISODE_SLOTS / max(slot_count, EPISODE_SLOTS)
        episode_count *= _FEEDBACK_LOSS_SCALE if self._feedback_loss else 1
        seat = self._create_seat(Seed(self.training.seed, "validation"), episode_count, EPISODE_SLOTS)
        totals = np.zeros((2, len(self.table)))
        for first_slot in list_first_slots(self.table, slot_count):
            # Many start slots can take minutes. The run then resumes from its last checkpoint.
            if first_slot and self.training.stop_requested:
                raise Interrupted
            sender = create_table_sender(seat, create_sender)
            sender.start(first_slot)
            counts = simulate(
                sender, slot_count, UplinkSimulator(traffic, seat.seed, seat.episodes, first_slot)
            )
            totals += counts.expired.sum(0), (counts.expired + counts.delivered).sum(0)
        return totals

    def _create_seat(self, seed: Seed, episode_count: float, slot_count: int) -> Seat:
        scale = min(_FULL_BATCH_DEVICE_SLOTS / (max(slot_count, EPISODE_SLOTS) * len(self.table)), 1)
        episodes = max(round(episode_count * scale), 2)
        return Seat(self.table, range(len(self.table)), seed, episodes, self._feedback_loss)

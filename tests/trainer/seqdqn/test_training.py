"""`train` and `export`, for the three algorithms and both recipes."""

import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.rollout import iter_outcomes
from slotwise_runtime.policies.uplink.seqdqn import LearnedSender, UplinkLayout
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_trainer.common.hardware import SINGLE_THREAD
from slotwise_trainer.export import export
from slotwise_trainer.seqdqn.context import TrainingContext
from slotwise_trainer.seqdqn.network import create_networks, create_observation_spec
from slotwise_trainer.seqdqn.search import find_blocked_slots
from slotwise_trainer.seqdqn.settings import TUNED
from slotwise_trainer.train import train
from support.uplink import TIGHT, AgentGroup, create_scenario, write_csv

SMALL = ["validation_episodes=32", "explore_episodes=4", "trial_episodes=4", "state_size=16", "trunk_size=32"]
OVERLOADED = create_scenario(*[(4, 2 + i % 2, i % 3, 0.3) for i in range(6)])
MIXED_TABLE = """name,period_ms,events_per_s,deadline_ms,offset_ms,jitter_ms,error_rate,reliability
servo,8,,4,0,2,0.05,90%
camera,10,,25,3,0,0.1,
scanner,,30,12,,,0.01,
"""
MIXED_SCENARIO = 'link = "uplink"\ndevices = "mixed.csv"\nfeedback_loss = 0.05\n'


@pytest.fixture
def tight(tmp_path):
    return write_csv(tmp_path / "tight.csv", TIGHT)


def export_model(run):
    export(run, run.with_suffix(".model"))
    return Model.open(run.with_suffix(".model"))


def compute_scores(table, *policies):
    results = evaluate(load_scenario(table), [str(policy) for policy in policies], episodes=300)
    return [result.figures["urllc_score"] for result in results]


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
@pytest.mark.parametrize("algorithm", ["seqdqn", "idqn", "qmix"])
def test_a_seed_and_steps_give_one_model_and_a_curve(tmp_path, tight, algorithm, recipe):
    overrides = [*SMALL, "validation_episodes=2"] + ["history_slots=2"] * (recipe == "paper")
    for run in "ab":
        record = train(
            tight, tmp_path / run, algorithm=algorithm, recipe=recipe, steps=8, overrides=overrides
        )
    assert record["steps_taken"] == 8
    assert export_model(tmp_path / "a").fingerprint == export_model(tmp_path / "b").fingerprint
    curve = EventAccumulator(str(tmp_path / "a" / "tensorboard")).Reload().Scalars("validation/urllc_score")
    assert (curve[0].step, curve[-1].step) == (0, 8)


@pytest.mark.parametrize("algorithm", ["seqdqn", "idqn", "qmix"])
def test_q_learning_from_silence_beats_grant_free(tmp_path, tight, algorithm):
    overrides = [*SMALL, "imitate=false", "updates_per_episode=15"]
    train(tight, tmp_path / "run", algorithm=algorithm, steps=1200, overrides=overrides)
    learned, grant_free = compute_scores(tight, export_model(tmp_path / "run").directory, "grant-free")
    assert learned > grant_free + 0.1


def test_the_gru_learns_a_slot_table_and_needs_no_advice(tmp_path, tight):
    best = train(tight, tmp_path / "run", steps=120, overrides=[*SMALL, "imitation_rate=0.02"])["best"]
    assert (best["teacher"], best["advised"]) == ("tdma", False)
    assert compute_scores(tight, export_model(tmp_path / "run").directory) == [1.0]


def test_one_step_follows_beliefnet_on_its_advice(tmp_path):
    table = write_csv(tmp_path / "crowd.csv", OVERLOADED)
    best = train(table, tmp_path / "run", steps=1, overrides=[*SMALL, "search_share=0"])["best"]
    assert (best["teacher"], best["advised"]) == ("beliefnet", True)
    learned, teacher = compute_scores(table, export_model(tmp_path / "run").directory, "beliefnet")
    assert learned == teacher
    model = Model.open(tmp_path / "run.model")
    table = model.parse_layout(UplinkLayout).table
    expected = [
        each.sent[0] for each in iter_outcomes(LearnedSender(Seat(table, range(6), Seed(3)), model), 300)
    ]
    senders = [LearnedSender(Seat(table, [index], Seed(3)), model, open_network=None) for index in range(6)]
    agents = AgentGroup(senders, 0)
    np.testing.assert_array_equal([agents.step() for _ in range(300)], expected)


@pytest.mark.parametrize("table", ["alarm-3", "line-4"])
def test_a_rare_alarm_is_served(tmp_path, table):
    record = train(table, tmp_path / "run", steps=3, overrides=[*SMALL, "validation_episodes=256"])
    model = str(export_model(tmp_path / "run").directory)
    (result,) = evaluate(load_scenario(table), [model], episodes=2000, slots=200)
    assert min(result.figures["worst_device_score"], record["best"]["worst_device_score"]) >= 0.97


@pytest.mark.parametrize(("objective", "expected"), [("devices", True), ("pooled", False)])
def test_a_rare_devices_ack_earns_more_unless_the_objective_is_pooled(objective, expected):
    table = create_scenario((4, 1, 0, 1), (4, 1, 1, 0.001)).devices
    training = SimpleNamespace(budget=None, hardware=SINGLE_THREAD, resumed=None, seed=0)
    context = TrainingContext(table, replace(TUNED, objective=objective, validation_episodes=64), training, 0)
    networks = create_networks(create_observation_spec(table, TUNED), TUNED, 2)
    context.evaluate_networks(networks)
    values = context.collect_rollouts(networks, [0, 1], 1.0, context.create_seed(), 400).ack_values
    assert (values[1::4].max() > 5 * values[::4].max()) == expected


@pytest.mark.parametrize(
    ("algorithm", "recipe"), [("seqdqn", "tuned"), ("seqdqn", "paper"), ("idqn", "tuned"), ("qmix", "paper")]
)
def test_mixed_traffic_trains_and_exports(tmp_path, algorithm, recipe):
    (tmp_path / "mixed.csv").write_text(MIXED_TABLE)
    (scenario := tmp_path / "mixed.toml").write_text(MIXED_SCENARIO)
    overrides = [*SMALL, "validation_episodes=16", "updates_per_episode=15"]
    overrides += ["history_slots=2", "learning_rate=0.01"] * (recipe == "paper")
    steps = 3 if (algorithm, recipe) == ("seqdqn", "tuned") else 240
    train(
        str(scenario), tmp_path / "run", algorithm=algorithm, recipe=recipe, steps=steps, overrides=overrides
    )
    model = str(export_model(tmp_path / "run").directory)
    (result,) = evaluate(load_scenario(scenario), [model], episodes=20, slots=200)
    assert result.figures["urllc_score"] > 0.5


def test_a_wakeup_limit_blocks_slots_of_the_teacher(tmp_path):
    overrides = [*SMALL, "objective=pooled", "search_share=1", "imitation_share=0", "wakeup_limit=0.6"]
    train(write_csv(tmp_path / "crowd.csv", OVERLOADED), tmp_path / "run", steps=10, overrides=overrides)
    layout = export_model(tmp_path / "run").parse_layout(UplinkLayout)
    assert find_blocked_slots(layout.views[0].teacher).any()


def test_a_start_model_is_adapted_to_another_table(tmp_path):
    stored = Path(__file__).parents[2] / "stored"
    table = tmp_path / "late.csv"
    devices = load_scenario(stored / "table.csv").devices
    rows = [
        f"{d.name},{d.period_slots},{d.deadline_slots},{d.offset_slots + 1},{d.probability}" for d in devices
    ]
    table.write_text("\n".join(["name,period_ms,deadline_ms,offset_ms,probability", *rows]))
    overrides = [*SMALL, f"start_model={stored / 'seqdqn-model-1'}"]
    assert "teacher" not in train(str(table), tmp_path / "run", steps=1, overrides=overrides)["best"]
    assert compute_scores(table, export_model(tmp_path / "run").directory)[0] > 0
    with pytest.raises(UserError, match="has no device 'dev01'"):
        train("dense-4", tmp_path / "other", steps=1, overrides=overrides)


@pytest.mark.parametrize(
    ("algorithm", "stage"),
    [("seqdqn", "searching"), ("seqdqn", "imitating"), ("seqdqn", "EP"), ("idqn", "all"), ("qmix", "all")],
)
def test_every_stage_resumes(tmp_path, algorithm, stage):
    table, run, shown = write_csv(tmp_path / "crowd.csv", OVERLOADED), tmp_path / "run", []

    def interrupt(_done, description):
        shown.append(stage in description)
        if sum(shown) == 3:
            signal.raise_signal(signal.SIGINT)

    overrides = [*SMALL, "search_updates=3", "search_share=0.2", "imitation_share=0.65"]
    stopped = train(table, run, algorithm=algorithm, steps=60, overrides=overrides, show=interrupt)
    assert not stopped["finished"]
    assert 0 < stopped["steps_taken"] < 60
    progress = []
    resumed = train(table, run, resume=True, show=lambda done, _: progress.append(done))
    assert (resumed["finished"], resumed["steps_taken"]) == (True, 60)
    assert min(progress) == stopped["steps_taken"] / 60
    assert len(export_model(run).manifest.files) == 6


def test_a_table_without_traffic_ends(tmp_path):
    table = write_csv(tmp_path / "quiet.csv", create_scenario((10, 3, 0, 0)))
    assert train(table, tmp_path / "run", steps=10, overrides=[*SMALL, "imitate=false"])["steps_taken"] == 0


def test_imitation_needs_stateful_observations(tmp_path, tight):
    with pytest.raises(UserError, match="history_slots=0"):
        train(tight, tmp_path / "run", recipe="paper", steps=1, overrides=["imitate=true"])


@pytest.mark.parametrize(("offset", "expected"), [(1500, 11 / 19), (50_000, 6 / 10)])
def test_validation_reaches_late_deadlines(tmp_path, offset, expected):
    """Three devices need the same slot, so they deliver one packet in three. Another loses none."""
    table = write_csv(tmp_path / "late.csv", create_scenario((500, 1, 0, 1), *[(500, 1, offset + 7, 1)] * 3))
    best = train(table, tmp_path / "run", steps=1, overrides=[*SMALL, "search_share=0"])["best"]
    assert best["urllc_score"] == pytest.approx(expected)

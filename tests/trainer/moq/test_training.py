"""`train` and `export` with MOQ, from end to end."""

import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.scenario.load import load_scenario
from slotwise_trainer.common.run_directory import CHECKPOINT, RunDirectory
from slotwise_trainer.common.training import Training
from slotwise_trainer.export import export
from slotwise_trainer.train import train

# Small rounds, so that a few thousand steps pass through all three stages.
SMALL = ["population=8", "generation_devices=3", "parallel_cells=4", "long_episode_share=0"]
STAGES = [*SMALL, "warm_start_share=0.25", "polish_share=0.25"]


def read_curves(run):
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    return {
        tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def test_evolution_strategies_beat_round_robin_and_their_initial_rule(tmp_path):
    overrides = ["generation_devices=20", "population=32", "polish_share=1", "initial_scorer=rule"]
    train("cell:5:3", tmp_path / "run", steps=20_000, overrides=overrides)
    assert export(tmp_path / "run", tmp_path / "model")["difference"] < 1e-5
    model, rule = evaluate(load_scenario("cell:5:3"), [str(tmp_path / "model"), "round-robin"], [1.0])
    assert model.figures["throughput_mbps"] > 1.03 * rule.figures["throughput_mbps"]
    utility = read_curves(tmp_path / "run")["validation/utility"]
    assert utility[-1][1] > utility[0][1]


def test_the_papers_recipe_learns_and_fits_only_its_cell(tmp_path):
    faster = ["discount=0.5", "hidden_units=32", "learning_rate=0.003"]
    record = train("cell-3", tmp_path / "run", recipe="paper", steps=8000, overrides=faster)
    assert export(tmp_path / "run", tmp_path / "model")["difference"] < 1e-5
    model, rule = evaluate(load_scenario("cell-3"), [str(tmp_path / "model"), "random"], [1.0], episodes=20)
    assert record["best"]["stage"] == "Q-learning"
    assert model.figures["throughput_mbps"] > rule.figures["throughput_mbps"]
    with pytest.raises(UserError, match="number of devices is 3"):
        evaluate(load_scenario("moq-paper"), [str(tmp_path / "model")])


def test_q_learning_alone_beats_round_robin_from_random_weights(tmp_path):
    overrides = ["polish_share=0", "parallel_cells=8", "preference_samples=2", "steps_per_update=24"]
    train("cell:5:3", tmp_path / "run", steps=8000, overrides=overrides)
    export(tmp_path / "run", tmp_path / "model")
    model, rule = evaluate(
        load_scenario("cell:5:3"), [str(tmp_path / "model"), "round-robin"], [1.0], episodes=20
    )
    untrained, trained = read_curves(tmp_path / "run")["validation/throughput_mbps_at_w1"]
    assert untrained[1] < rule.figures["throughput_mbps"] < min(trained[1], model.figures["throughput_mbps"])


def test_a_diverging_run_stops_with_a_message_and_keeps_its_best_model(tmp_path):
    overrides = [
        "layer_norm=false",
        "learning_rate=1",
        "target_step=1",
        "hidden_units=256",
        "parallel_cells=1",
        "steps_per_update=4",
    ]
    with pytest.raises(UserError, match=r"diverged after 500 steps.*layer_norm=true"):
        train("cell-3", tmp_path / "run", recipe="paper", steps=1000, overrides=overrides)
    assert export(tmp_path / "run", tmp_path / "model")["difference"] < 1e-5


def test_training_continues_from_an_initial_model(tmp_path):
    train(
        "cell-3",
        tmp_path / "run",
        steps=1,
        overrides=["initial_model=moq", "polish_share=1", "search_rate=1e-12"],
    )
    export(tmp_path / "run", tmp_path / "model")
    copy, shipped = evaluate(
        load_scenario("cell-3"), [str(tmp_path / "model"), "moq"], [0.5], episodes=1, slots=50
    )
    assert copy.figures == shipped.figures


def test_an_nr_cell_trains_the_qos_scorer(tmp_path):
    record = train("nr-mixed:4", tmp_path / "run", steps=800, overrides=["population=4"])
    assert record["settings"]["network"] == "qos"
    assert export(tmp_path / "run", tmp_path / "model")["difference"] < 1e-5
    (result,) = evaluate(load_scenario("nr-mixed:4"), [str(tmp_path / "model")], episodes=1, slots=400)
    assert result.figures["best_effort_mbps"] > 0


def test_the_same_seed_and_steps_give_the_same_model(tmp_path):
    def train_and_export(name, seed):
        train("cell-3", tmp_path / name, steps=2000, seed=seed, overrides=STAGES)
        export(tmp_path / name, tmp_path / name / "model")
        return (tmp_path / name / "model/scheduler.onnx").read_bytes(), read_curves(tmp_path / name)

    first, again, other = (
        train_and_export("first", 1),
        train_and_export("again", 1),
        train_and_export("other", 2),
    )
    assert first == again
    assert first[0] != other[0]
    assert [step for step, _ in first[1]["validation/utility"]] == [0, 500, 1500, 2000]


@pytest.mark.parametrize(
    ("scenario", "budget"), [("random-cells", {"steps": 1}), ("cell:1", {"minutes": 1e-4})]
)
def test_the_smallest_budgets_still_export(tmp_path, scenario, budget):
    assert train(scenario, tmp_path / "run", **budget)["finished"]
    export(tmp_path / "run", tmp_path / "model")
    assert json.loads((tmp_path / "model/manifest.json").read_text())["training"]["scenario"] == scenario


@pytest.mark.parametrize(("steps", "stage"), [(500, "warm start"), (1500, "Q-learning"), (2000, "polish")])
def test_resumes_in_every_stage(tmp_path, monkeypatch, steps, stage):
    save_checkpoint = Training.save_checkpoint_if_due

    def stop(training, state):
        training.stop_requested = training.budget.steps_taken >= steps
        save_checkpoint(training, state)

    with monkeypatch.context() as patch:
        patch.setattr(Training, "save_checkpoint_if_due", stop)
        assert not train("cell-3", tmp_path, steps=2000, overrides=STAGES)["finished"]
    assert RunDirectory(tmp_path).load(CHECKPOINT)["state"]["stage"] == stage
    record = train("cell-3", tmp_path, resume=True)
    assert record["finished"]
    assert record["steps_taken"] == 2000
    assert sorted(step for step, _ in read_curves(tmp_path)["validation/utility"]) == [0, 500, 1500, 2000]


@pytest.mark.parametrize(
    ("scenario", "options", "cause"),
    [
        ("random-cells", {"recipe": "paper"}, "fits one cell"),
        ("cell-3", {"recipe": "paper", "overrides": ["polish_share=0.5"]}, "network=per-device"),
        ("nr-mixed-16", {"recipe": "paper"}, "needs the paper's radio"),
        ("random-qos-cells", {"overrides": ["polish_share=0.5"]}, "must add up to 1"),
        ("cell-3", {"overrides": ["warm_start_share=0.9"]}, "over 1"),
        ("cell-3", {"overrides": ["initial_model=moq", "hidden_units=8"]}, "no scorer that fits"),
    ],
)
def test_incompatible_settings_write_nothing(tmp_path, scenario, options, cause):
    with pytest.raises(UserError, match=cause):
        train(scenario, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()

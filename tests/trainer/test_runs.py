"""What all algorithms share: budgets, `--set`, the run's directory, and `export`."""

import dataclasses
import json
import os
import shutil
import signal

import pytest
import torch

from slotwise_runtime.errors import UserError
from slotwise_trainer.common import budget, training
from slotwise_trainer.common.settings import apply_overrides
from slotwise_trainer.export import export
from slotwise_trainer.moq import algorithm
from slotwise_trainer.moq.settings import RECIPES
from slotwise_trainer.train import train

FAST_SETTINGS = [
    "population=4",
    "generation_devices=3",
    "long_episode_share=0",
    "warm_start_share=0",
    "polish_share=1",
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs") / "run"
    train("cell-3", directory, steps=1500, seed=4, overrides=FAST_SETTINGS)
    return directory


def test_a_budget_of_minutes_counts_the_time_before_a_resume(monkeypatch):
    monkeypatch.setattr(budget.time, "monotonic", lambda: 1000.0)
    minutes = budget.Budget(2, None)
    minutes.resume(7, 30.0)
    monkeypatch.setattr(budget.time, "monotonic", lambda: 1060.0)
    assert minutes.done == 0.75


def test_set_converts_values():
    settings = apply_overrides(
        RECIPES["paper"], ["discount = 0.9", "standardize_rewards=false", "batch_size=8"]
    )
    assert (settings.discount, settings.standardize_rewards, settings.batch_size) == (0.9, False, 8)


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("discont=0.9", "discount"),
        ("discount", "KEY=VALUE"),
        ("discount=1.5", "< 1"),
        ("batch_size=many", "int"),
    ],
)
def test_invalid_override_is_refused_with_its_cause(assignment, cause):
    with pytest.raises(UserError, match=cause):
        apply_overrides(RECIPES["paper"], [assignment])


def test_manifest_records_the_training(run, tmp_path):
    export(run, tmp_path / "model")
    history = json.loads((tmp_path / "model/manifest.json").read_text())["training"]
    assert "--steps 1500 --seed 4 --set population=4" in history["command"]
    assert history["settings"]["population"] == 4
    assert set(history["versions"]) == {"slotwise", "torch", "numpy"}


def test_existing_directories_are_refused(run, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(UserError, match="other files"):
        train("cell-3", tmp_path, steps=1, overwrite=True)
    with pytest.raises(UserError, match="other files"):
        export(run, tmp_path, overwrite=True)
    with pytest.raises(UserError, match="--resume"):
        train("cell-3", run, steps=1)
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_resume_refuses_other_options(run):
    with pytest.raises(UserError, match="seed 4, not 5"):
        train("cell-3", run, seed=5, resume=True)
    with pytest.raises(UserError, match="begun on cell-3"):
        train("moq-paper", run, resume=True)


def test_a_model_that_differs_from_torch_is_not_written(run, tmp_path, monkeypatch):
    def from_other_weights(scenario, settings, best):
        weights = best["weights"] | {"scorer": best["weights"]["scorer"] + 0.1}
        return algorithm.export(scenario, settings, best | {"weights": weights})

    monkeypatch.setattr(algorithm, "MOQ", dataclasses.replace(algorithm.MOQ, export=from_other_weights))
    with pytest.raises(UserError, match="differs from torch"):
        export(run, tmp_path / "model")
    assert not any(tmp_path.iterdir())


def test_truncated_model_file_is_refused(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "best.pt").write_bytes((run / "best.pt").read_bytes()[:200])
    with pytest.raises(UserError, match=r"best\.pt is damaged"):
        export(copy, tmp_path / "model")


@pytest.mark.parametrize("end", ["interrupt", "kill"])
def test_a_resumed_run_ends_with_the_same_model(run, tmp_path, monkeypatch, end):
    def show(done, _stage):
        if done > 0.5 and end == "interrupt":
            os.kill(os.getpid(), signal.SIGINT)
        elif done > 0.5 and not (tmp_path / "kill").exists():
            # The directory as it is at this moment is all that a kill would leave.
            shutil.copytree(tmp_path / "interrupt", tmp_path / "kill")

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0.0)
    train("cell-3", tmp_path / "interrupt", steps=1500, seed=4, overrides=FAST_SETTINGS, show=show)
    assert not json.loads((tmp_path / end / "run.json").read_text())["finished"]
    train("cell-3", tmp_path / end, resume=True)
    assert (tmp_path / end / "best.pt").read_bytes() == (run / "best.pt").read_bytes()


@pytest.mark.parametrize(("accelerator", "cause"), [("cuda", "finds no GPU"), ("gpu", "accelerator")])
def test_an_unusable_accelerator_is_refused_before_anything_is_written(
    tmp_path, monkeypatch, accelerator, cause
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match=cause):
        train("cell-3", tmp_path / "run", steps=1, accelerator=accelerator)
    assert not (tmp_path / "run").exists()

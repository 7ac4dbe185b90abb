"""The grid, the directory and the dispatcher, without other processes."""

import json
import shutil
import socket
from concurrent.futures import Future
from pathlib import Path

import msgspec
import pytest

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import Radio
from slotwise_trainer.common.run_directory import RunDirectory
from slotwise_trainer.experiments.sweep.command import sweep
from slotwise_trainer.experiments.sweep.directory import open_sweep
from slotwise_trainer.experiments.sweep.dispatch import dispatch_jobs
from slotwise_trainer.experiments.sweep.execution import execute_job
from slotwise_trainer.experiments.sweep.grid import expand_grid
from slotwise_trainer.experiments.sweep.job import EvaluationConfig, create_baselines_job

EVALUATION = EvaluationConfig(2)
STORED_SWEEP = Path(__file__).parents[3] / "stored/sweep-1"
OUTPUTS = ["results.csv"]


def create_jobs(*sizes):
    return [create_baselines_job(load_scenario(f"cell:{size}"), EVALUATION) for size in sizes]


def test_each_algorithm_trains_only_on_its_link():
    jobs = expand_grid(
        ["cell-3", "dense:4"],
        ["moq", "qmix"],
        ["tuned"],
        [0, 1, 1],
        ["discount=0.5,0.9"],
        EVALUATION,
        steps=9,
    )
    assert [job.record for job in jobs[:2]] == [None, None]
    assert [
        (r.seed, r.scenario, r.algorithm, r.settings["discount"]) for r in (j.record for j in jobs[2:])
    ] == [
        (seed, scenario, algorithm, discount)
        for seed in (0, 1)
        for scenario, algorithm in (("cell-3", "moq"), ("dense:4", "qmix"))
        for discount in (0.5, 0.9)
    ]


def test_a_changed_trace_is_another_job(trace_scenario):
    def get_names():
        return {job.name for job in expand_grid([str(trace_scenario)], [], ["tuned"], [0], [], EVALUATION)}

    before = get_names()
    assert get_names() == before
    trace_scenario.with_name("drive.csv").write_text("snr\n10\n20\n16\n")
    assert not get_names() & before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": ["discont=0.5"]}, "did you mean 'discount'"),
        ({"overrides": ["discount=0.5,2"]}, "discount=2"),
        ({"overrides": ["discount"]}, "KEY=VALUE"),
        ({"algorithms": ["moq", "qmix"]}, "no scenario is on the uplink"),
        ({"recipes": ["papre"]}, "did you mean 'paper'"),
        ({"minutes": 1, "steps": 1}, "not both"),
    ],
)
def test_invalid_options_are_refused_before_any_write(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        sweep(["cell-3"], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_an_address_with_no_cluster_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    pytest.importorskip("ray")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="cannot join a Ray cluster"):
            sweep(["cell-3"], tmp_path / "out", ray_address=f"127.0.0.1:{unused.getsockname()[1]}")


def test_a_users_files_are_never_replaced(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(UserError, match="other files"), open_sweep(tmp_path, [], OUTPUTS, overwrite=True):
        pass
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_grid_may_grow_and_another_needs_overwrite(tmp_path):
    small, large = create_jobs(2, 3)
    with open_sweep(tmp_path, [small], OUTPUTS, overwrite=False) as directory:
        directory.save_job(small, execute_job(small))
        directory.write_output("results.csv", "old")
        with (
            pytest.raises(UserError, match="another slotwise process"),
            open_sweep(tmp_path, [small], OUTPUTS, overwrite=False),
        ):
            pass
    with open_sweep(tmp_path, [small, large], OUTPUTS, overwrite=False) as directory:
        assert (directory.read_result(small).scenario, directory.read_result(large)) == ("cell:2", None)
    with (
        pytest.raises(UserError, match="--overwrite"),
        open_sweep(tmp_path, [large], OUTPUTS, overwrite=False),
    ):
        pass
    (tmp_path / "notes.txt").write_text("mine")
    with open_sweep(tmp_path, [large], OUTPUTS, overwrite=True):
        assert sorted(file.name for file in tmp_path.rglob("*")) == ["notes.txt", "sweep.json"]


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "sweep.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match="format 2"), open_sweep(tmp_path, [], OUTPUTS, overwrite=False):
        pass


def test_failed_jobs_do_not_abort_the_others(tmp_path):
    crashing, failing, passing = jobs = create_jobs(2, 3, 4)
    submitted = []

    class FaultyWorkers:
        count = 1

        def submit(self, job):
            submitted.append(job)
            future = Future()
            if job is crashing:
                future.set_exception(MemoryError("killed"))
            else:
                future.set_result("disk full" if job is failing else execute_job(job))
            return future

    with open_sweep(tmp_path, jobs, OUTPUTS, overwrite=False) as directory:
        outcome = dispatch_jobs(jobs, directory, FaultyWorkers(), lambda *_: None)
    assert submitted == [crashing, crashing, crashing, failing, passing]
    assert outcome.failures == {
        crashing.name: "its worker was lost 3 times: killed",
        failing.name: "disk full",
    }
    assert [result.job for result in outcome.results] == [passing.name]


def test_new_field_renames_a_job_only_where_it_is_set():
    scenario = load_scenario("cell-3")
    extended_radio = msgspec.defstruct("Radio", [("antenna_count", int, 1)], bases=(Radio,), frozen=True)

    def get_name(**fields):
        radio = extended_radio(**msgspec.structs.asdict(scenario.radio), **fields)
        return create_baselines_job(
            msgspec.structs.replace(scenario, radio=radio, notes=("a",)), EVALUATION
        ).name

    assert get_name() == create_baselines_job(scenario, EVALUATION).name
    assert get_name(antenna_count=2) != get_name()


def test_initial_buffer_is_part_of_the_job_name():
    scenarios = [
        msgspec.structs.replace(load_scenario("cell-3"), initial_buffer=x) for x in ("empty", "full")
    ]
    assert len({create_baselines_job(scenario, EVALUATION).name for scenario in scenarios}) == 2


def test_index_of_another_tool_is_refused(tmp_path):
    (tmp_path / "sweep.json").write_text('{"format": 1, "method": "bayes"}')
    with pytest.raises(UserError, match="not a sweep"), open_sweep(tmp_path, [], OUTPUTS, overwrite=True):
        pass
    assert "bayes" in (tmp_path / "sweep.json").read_text()


def test_overwrite_preserves_user_files_inside_jobs(tmp_path):
    out = shutil.copytree(STORED_SWEEP, tmp_path / "sweep")
    notes = next(out.glob("jobs/*/model")) / "notes.txt"
    notes.write_text("mine")
    with open_sweep(out, [], OUTPUTS, overwrite=True):
        assert {file for file in out.rglob("*") if file.is_file()} == {notes, out / "sweep.json"}


def test_edited_or_foreign_output_is_refused_before_any_deletion(tmp_path):
    with open_sweep(tmp_path, [], OUTPUTS, overwrite=False) as directory:
        directory.write_output("results.csv", "1").write_text("edited")
    with (
        pytest.raises(UserError, match="not an unedited"),
        open_sweep(tmp_path, [], OUTPUTS, overwrite=False),
    ):
        pass
    (tmp_path / "summary.md").write_text("mine")
    with pytest.raises(UserError, match="summary"), open_sweep(tmp_path, [], ["summary.md"], overwrite=True):
        pass
    assert (tmp_path / "results.csv").read_text() == "edited"


def test_refusal_names_the_scenario_change(tmp_path):
    out = shutil.copytree(STORED_SWEEP, tmp_path / "sweep")
    stored = RunDirectory(next(out.glob("jobs/*/run"))).read_scenario()
    jobs = [create_baselines_job(msgspec.structs.replace(stored, episode_slots=7), EVALUATION)]
    with pytest.raises(UserError, match="episode_slots was"), open_sweep(out, jobs, OUTPUTS, overwrite=False):
        pass

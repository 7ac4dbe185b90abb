"""Reports from synthetic results with known verdicts, and one real reproduction."""

import csv
import math
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from scipy import stats

from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.scenario.load import load_scenario
from slotwise_trainer.experiments.reproduce import command
from slotwise_trainer.experiments.reproduce.moq import grid as moq
from slotwise_trainer.experiments.reproduce.plan import GridSize
from slotwise_trainer.experiments.reproduce.report import COMMON_FILES, build_report
from slotwise_trainer.experiments.reproduce.seqdqn import grid as seqdqn
from slotwise_trainer.experiments.reproduce.verdicts import FAILS, HOLDS, UNTESTED
from slotwise_trainer.experiments.sweep.execution import execute_job
from slotwise_trainer.experiments.sweep.job import Result

BASELINE_METRICS = {
    "max-weight": (14.4, 0.90),
    "proportional-fair": (12.6, 0.945),
    "expb": (13.6, 0.969),
    "round-robin": (13.3, 0.938),
    "random": (12.7, 0.945),
}


def create_result(job, metrics, steps, **extra_fields):
    record = job.record and msgspec.structs.replace(job.record, steps_taken=steps)
    job_fields = {"job": job.name, "scenario": job.scenario.name, "episodes": job.evaluation.episodes}
    return Result(format=1, record=record, seconds=1, metrics=metrics, **job_fields, **extra_fields)


def create_downlink_row(policy, preference, seed, mbps, fairness):
    metrics = {"throughput_mbps": mbps + seed / 100, "fairness": fairness, "drop_ratio": 1 - mbps / 17}
    intervals = {f"{name}_ci95": 0.02 for name in metrics}
    return {"evaluation_seed": seed, "policy": policy, "preference": preference, **metrics, **intervals}


def generate_moq_results(steps):
    """Yield results in which the tuned recipe has a good front and the paper recipe ignores W."""
    for job, _ in GridSize(1, "", moq.build_lazy_plan(3, 100)).build_plan():
        if not job.record:
            rows = [
                create_downlink_row(baseline, None, s, *BASELINE_METRICS[baseline])
                for s in job.evaluation.seeds
                for baseline in BASELINE_METRICS
            ]
            yield create_result(job, rows, 0)
            continue

        def create_row(w, record=job.record):
            point = (14 + 0.7 * w, 0.99 - 0.07 * w) if record.recipe == "tuned" else (2.2, 0.125)
            return create_downlink_row("moq", w, record.seed, *point)

        validations = [{"steps": n, "throughput_mbps_at_w1": 14.0, "fairness_at_w0": 0.9} for n in (0, steps)]
        if job.record.overrides:
            job.record.divergence = "its loss is 1e5"
            yield create_result(
                job, [create_downlink_row("moq", 0.0, 0, 7.5, 0.5)], 9, validations=validations
            )
            continue
        run = [create_row(w) | {"slot": 2000 * n} for n, w in enumerate(moq.SWITCHES, 1)]
        yield create_result(
            job, [*map(create_row, moq.PREFERENCES)], steps, response=run, validations=validations
        )


def generate_seqdqn_results():
    """Yield results in which SeqDQN is best under the tuned recipe and worst under the paper recipe."""
    scores = {"seqdqn": 0.9, "qmix": 0.8, "idqn": 0.5, "grant-free": 0.6, "round-robin": 0.7}
    for job, _ in GridSize(
        1, "", seqdqn.build_lazy_plan(seqdqn.GridSpec(((12,), (4, 12, 28)), (2, 2), 3))
    ).build_plan():
        record = job.record
        job_scores = scores | ({"seqdqn": 0.1} if record and record.recipe == "paper" else {})
        rows = [
            {
                "evaluation_seed": seed,
                "policy": name,
                "preference": None,
                "urllc_score": job_scores[name] + seed / 100,
            }
            for seed in job.evaluation.seeds
            for name in ([record.algorithm] if record else ["grant-free", "round-robin"])
        ]
        yield create_result(job, rows, 10**6, curve=[(0, 0.0), (100, rows[0]["urllc_score"]), (200, 0.9)])


def get_verdicts(report, recipe):
    return [row[f"{recipe}_recipe"] for row in report.verdicts]


def parse_csv(text):
    return [*csv.DictReader(text.splitlines())]


def test_moq_verdicts_match_the_metrics():
    report = build_report(
        command.MOQ, [*generate_moq_results(moq.PAPER_SLOTS)], "A budget.", is_smoke_test=False
    )
    assert get_verdicts(report, "tuned") == [HOLDS] * 9
    assert get_verdicts(report, "paper") == [FAILS] * 5 + [HOLDS, FAILS, HOLDS, HOLDS]
    assert set(report.files) == {*COMMON_FILES, *command.MOQ.csv_names}
    assert len(parse_csv(report.files["trade-offs.csv"])) == 2 * 101 + 5
    published, measured = parse_csv(report.files["table-2.csv"])[:2]
    assert published["throughput_mbps"] == "14.4"
    assert float(measured["throughput_mbps"]) == pytest.approx(14.41)
    assert float(measured["Mbit/s_sd"]) == pytest.approx(0.02 * math.sqrt(100) / stats.t.ppf(0.975, 99))
    assert "| moq | 1.000 | tuned recipe | 14.71 ±0.02 |" in report.files["summary.md"]
    assert "| 9 | diverged | 0.000 | 7.50 |" in report.files["summary.md"]
    assert len(parse_csv(report.files["learning-curves.csv"])) == 2 * 7


def test_a_short_training_cannot_refute_the_paper():
    report = build_report(
        command.MOQ, [*generate_moq_results(moq.PAPER_SLOTS // 10)], "", is_smoke_test=False
    )
    assert get_verdicts(report, "paper")[:7] == [UNTESTED] * 7
    assert get_verdicts(report, "tuned") == [HOLDS] * 9
    assert "10.0% of the paper's length" in report.evidence[0]["evidence"]


def test_seqdqn_verdicts_match_the_metrics():
    report = build_report(command.SEQDQN, [*generate_seqdqn_results()], "", is_smoke_test=False)
    tuned, paper = get_verdicts(report, "tuned"), get_verdicts(report, "paper")
    assert [tuned[n - 1] for n in (1, 2, 4, 5, 6, 7, 8)] == [HOLDS] * 4 + [FAILS, HOLDS, HOLDS]
    assert [paper[n - 1] for n in (1, 2, 4, 5, 7, 8)] == [FAILS, FAILS, HOLDS, FAILS, FAILS, UNTESTED]
    # Two seeds say nothing of a spread, and round robin was made to win in sparse traffic too.
    assert tuned[9:] == [UNTESTED, UNTESTED, FAILS]
    assert (
        "| sparse | 28 | 2 | 0.9050 ±0.0635 | 0.5050 ±0.0635 | 0.8050 ±0.0635 |" in report.files["summary.md"]
    )


@pytest.mark.parametrize(("loss_by_size", "expected"), [({28: 0.3}, HOLDS), ({4: 0.4, 28: 0.3}, FAILS)])
def test_the_gru_claim_needs_a_loss_that_grows_with_the_devices(loss_by_size, expected):
    results = []
    for job, _ in seqdqn.VERDICT_GRID.build_plan():
        if (record := job.record) and record.algorithm == "idqn":
            loss = loss_by_size.get(len(job.scenario.devices), 0) if record.overrides else 0
            row = {"evaluation_seed": record.seed, "policy": "idqn", "urllc_score": 0.9 - loss}
            results.append(create_result(job, [row], record.steps))
    assert command.SEQDQN.build_claims(results, "paper")[-1].verdict == expected


@pytest.mark.parametrize(
    ("paper", "results"), [("moq", lambda: generate_moq_results(1)), ("seqdqn", generate_seqdqn_results)]
)
def test_one_finished_training_is_enough_for_a_report(paper, results):
    last = [*results()][-1:]
    report = build_report(command.PAPERS[paper], last, "", is_smoke_test=False)
    assert {row["verdict"] for row in report.evidence} == {UNTESTED}


def test_quick_reproduction_writes_a_labelled_report(tmp_path, monkeypatch):
    def submit(job):
        future = Future()
        future.set_result(execute_job(job.with_minutes(0.005) if job.record else job))
        return future

    lazy_plan = seqdqn.build_lazy_plan(seqdqn.GridSpec(((12,), (12,)), (1, 1), 1, ("dense",), 4))
    # The baselines, then tuned SeqDQN and iDQN.
    tiny = [lazy_plan[0], *lazy_plan[4:6]]
    monkeypatch.setitem(
        command.PAPERS, "seqdqn", replace(command.SEQDQN, grid_sizes=[GridSize(1, "tiny.", tiny)])
    )
    monkeypatch.setattr(
        command, "open_workers", lambda *_: nullcontext(SimpleNamespace(count=1, submit=submit))
    )
    outcome = command.reproduce("seqdqn", tmp_path, quick=True)

    assert (outcome["finished"], outcome["failed"]) == (3, {})
    assert {row["verdict"] for row in outcome["evidence"]} == {UNTESTED}
    assert {file.name for file in tmp_path.iterdir()} == {
        "jobs",
        "sweep.json",
        *COMMON_FILES,
        *command.SEQDQN.csv_names,
    }
    page = Path(outcome["report"]).read_text()
    assert page.count("<svg") == 2
    assert page.count("<figcaption>") == page.count("<figcaption>Smoke test.")
    (row,) = [row for row in parse_csv((tmp_path / "devices.csv").read_text()) if row["policy"] == "seqdqn"]
    (model,) = tmp_path.glob("jobs/*seqdqn*/model")
    (expected,) = evaluate(load_scenario("dense-12"), [str(model)], episodes=4)
    assert (float(row["urllc_score"]), row["budget"]) == (expected.figures["urllc_score"], "smoke test")
    assert {row["policy"] for row in parse_csv((tmp_path / "convergence.csv").read_text())} == {
        "seqdqn",
        "idqn",
    }
    assert command.reproduce("seqdqn", tmp_path, quick=True)["kept"] == 3

"""The execution of a job in a worker: train, export, evaluate, and return every file."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from slotwise_runtime.errors import UserError, describe_error
from slotwise_runtime.evaluation import runner
from slotwise_runtime.policies import registry
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.storage import encode_json, open_directory
from slotwise_trainer.common.run_directory import RUN_DIRECTORY, RunDirectory, RunRecord, encode_run_files
from slotwise_trainer.experiments.sweep.directory import FORMAT, MODEL, RESULT, RUN, JobFiles
from slotwise_trainer.experiments.sweep.job import Job, Result, Row
from slotwise_trainer.experiments.sweep.response import measure_response
from slotwise_trainer.export import export
from slotwise_trainer.train import DISTRIBUTIONS, execute_run

_CURVE_NAME = "validation/urllc_score"


def execute_job(job: Job) -> JobFiles | str:
    """Return the files of `job`, or the cause of its failure. An exception means that the worker was lost."""
    try:
        with tempfile.TemporaryDirectory(prefix="slotwise-job-") as directory_name:
            directory = Path(directory_name)
            result = encode_json(_compute_result(job, directory))
            files = [file for file in directory.rglob("*") if file.is_file()]
            return {RESULT: result} | {
                file.relative_to(directory).as_posix(): file.read_bytes() for file in files
            }
    except InterruptedError:
        raise
    except (UserError, OSError) as error:
        return describe_error(error)
    except Exception as error:  # A bug in one job must not abort the others.
        return repr(error)


def _compute_result(job: Job, directory: Path) -> Result:
    start_time = time.monotonic()
    scenario, config = job.scenario, job.evaluation
    record, response_rows = None, []
    curves: dict[str, dict[int, float]] = {}
    if job.record is None:
        metrics = _evaluate_policies(job, [*runner.resolve_baselines(scenario)[0].values()])
    else:
        record, curves = _train_model(job, job.record, RunDirectory(directory / RUN))
        export(directory / RUN, directory / MODEL)
        model = registry.resolve_policy(str(directory / MODEL), scenario)
        metrics = [row | {"policy": record.algorithm} for row in _evaluate_policies(job, [model])]
        if isinstance(scenario, DownlinkScenario) and config.switches:
            response_rows = measure_response(
                scenario, model, config.switches, config.seeds[0], config.episodes
            )
    return Result(
        format=FORMAT,
        job=job.name,
        scenario=record.scenario if record else scenario.name,
        record=record,
        seconds=time.monotonic() - start_time,
        episodes=config.episodes,
        metrics=metrics,
        curve=sorted(curves.get(_CURVE_NAME, {}).items()),
        validations=_list_validations(curves) if isinstance(scenario, DownlinkScenario) else [],
        response=response_rows,
    )


def _train_model(
    job: Job, initial_record: RunRecord, run: RunDirectory
) -> tuple[RunRecord, dict[str, dict[int, float]]]:
    """Train into `run`, and return the final record and the validation curves."""
    scenario = None if initial_record.scenario in DISTRIBUTIONS else job.scenario
    with open_directory(run.path, RUN_DIRECTORY) as output:
        output.replace_files(encode_run_files(initial_record, scenario))
        record = run.read_record()
        training = execute_run(run, record, lambda _done, _stage: None)
    if not record.finished:
        raise InterruptedError("the worker received a stop signal")
    return record, training.validation_curves


def _list_validations(curves: dict[str, dict[int, float]]) -> list[Row]:
    return [
        {"steps": step} | {name.removeprefix("validation/"): curve[step] for name, curve in curves.items()}
        for step in sorted(curves.get("validation/utility", {}))
    ]


def _evaluate_policies(job: Job, policies: Sequence[registry.PolicySource]) -> list[Row]:
    config = job.evaluation
    return [
        {"evaluation_seed": seed, **result.row()}
        for seed in config.seeds
        for result in runner.evaluate(
            job.scenario, policies, config.preferences, episodes=config.episodes, seed=seed
        )
    ]

"""`slotwise export`: write a run's best model as a model directory, if it agrees with torch."""

import hashlib
import shlex
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import onnx
import torch

from slotwise_runtime.errors import UserError
from slotwise_runtime.models.manifest import FORMAT, MANIFEST, MODEL_DIRECTORY, Manifest, Model
from slotwise_runtime.scenario.schema import Link, UplinkScenario
from slotwise_runtime.storage import check_directory, encode_json, open_directory, report_write_errors
from slotwise_trainer.algorithms import load_algorithm, load_online_model
from slotwise_trainer.common.run_directory import BEST, RunDirectory, RunRecord
from slotwise_trainer.common.training import Exported

TOLERANCE = 1e-3
"""The largest accepted relative difference between the outputs of ONNX Runtime and torch."""


def export(run: Path, out: Path, *, overwrite: bool = False) -> dict[str, Any]:
    """Write the best model of the run directory `run` to the model directory `out`, and return a summary."""
    directory = RunDirectory(run)
    record, scenario = directory.read_record(), directory.read_scenario()
    if record.online and isinstance(scenario, UplinkScenario):
        best = load_online_model(record.algorithm, run, scenario.devices)
    elif (stored_best := directory.load(BEST)) is not None:
        best = stored_best
    else:
        raise UserError(f"{run} has no model yet: continue it with `slotwise train ... --resume`")
    check_directory(out, MODEL_DIRECTORY, overwrite=overwrite)
    torch.set_num_threads(1)
    algorithm = load_algorithm(record.algorithm)
    settings = algorithm.restore_settings(record)
    try:
        exported = algorithm.export(scenario, settings, best)
    except (LookupError, ValueError, RuntimeError) as error:
        # A file of release 0.1.0 does not identify its run, so only its structure can show the mismatch.
        raise UserError(f"{run / BEST} is not a {record.algorithm} model for this run: {error!r}") from error
    compare = partial(algorithm.compare, scenario, settings, best)
    return write_checked_model(
        out,
        algorithm.link,
        record.algorithm,
        exported,
        _describe_training(record),
        compare,
        overwrite=overwrite,
    )


def write_checked_model(
    out: Path,
    link: Link,
    algorithm_name: str,
    exported: Exported,
    training: dict[str, Any],
    compare: Callable[[Model], float],
    *,
    overwrite: bool,
) -> dict[str, Any]:
    """Write the model directory `out` if `compare` finds it within `TOLERANCE`, and return a summary."""
    inputs, networks = exported
    for content in networks.values():
        onnx.checker.check_model(content)
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in networks.items()}
    manifest = Manifest(FORMAT, link, algorithm_name, msgspec.to_builtins(inputs), hashes, training)
    files = networks | {MANIFEST: encode_json(manifest)}

    with report_write_errors(out), tempfile.TemporaryDirectory(prefix="slotwise-export-") as draft:
        for name, content in files.items():
            Path(draft, name).write_bytes(content)
        difference = compare(Model.open(Path(draft)))
    if not difference <= TOLERANCE:
        raise UserError(f"the ONNX model differs from torch by {difference:.2g}, so it was not written")
    with open_directory(out, MODEL_DIRECTORY, overwrite=overwrite) as output:
        output.replace_files(files)
    return {
        "model": str(out),
        "link": link,
        "files": len(networks),
        "bytes": sum(map(len, files.values())),
        "difference": difference,
    }


def _describe_training(record: RunRecord) -> dict[str, Any]:
    """Return the manifest's `training` entry. Models are shared, so it omits the scenario's directory."""
    scenario = Path(record.scenario).name
    if record.online:
        subcommand, options = "run", "--learn"
    else:
        budget = f"--steps {record.steps}" if record.steps else f"--minutes {record.minutes:g}"
        subcommand, options = "train", f"--algorithm {record.algorithm} --recipe {record.recipe} {budget}"
    command = f"slotwise {subcommand} {shlex.quote(scenario)} --out RUN {options} --seed {record.seed}"
    command += "".join(f" --set {shlex.quote(override)}" for override in record.overrides)
    fields: dict[str, Any] = msgspec.to_builtins(record)
    del fields["format"], fields["overrides"]
    return fields | {"scenario": scenario, "command": command}

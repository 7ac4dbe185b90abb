"""Input past a stated limit is refused under a cap on memory and processor time, and so is a full disk."""

import os
import resource
import shutil
from pathlib import Path

import pytest

from slotwise_runtime.models.manifest import SHIPPED

HUGE = 40 * 2**30
STORED = Path(__file__).parents[1] / "stored"


def limit_resources():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (15, 15))


@pytest.mark.parametrize(
    ("line", "huge", "cause"),
    [
        ("run cell:1025", None, "from 1 to 1024"),
        ("run table.csv", "table.csv", "16 M"),
        ("run cell.toml", "cell.toml", "2 M"),
        ("run cell.toml", "trace.csv", "512 M"),
        ("run cell-3 --policy model", "model/scheduler.onnx", "256 M"),
        ("run cell-3 --policy model", "model/manifest.json", "64 M"),
        ("replay table.csv", "table.csv", "not a recording"),
    ],
)
def test_what_is_too_large_is_refused(terminal, line, huge, cause):
    trace = 'trace = { file = "trace.csv", unit = "cqi", sample_ms = 1 }'
    (terminal.directory / "cell.toml").write_text(f'link = "downlink"\n[[device]]\nname = "a"\n{trace}\n')
    shutil.copytree(SHIPPED / "moq", terminal.directory / "model")
    if huge:
        (terminal.directory / huge).touch()
        os.truncate(terminal.directory / huge, HUGE)
    done = terminal.run(line, preexec_fn=limit_resources)
    assert done.returncode == 2, done.stderr
    assert cause in done.stderr


def test_a_full_disk_leaves_the_run_and_the_old_model_readable(terminal):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    shutil.copytree(STORED / "moq-model-1", terminal.directory / "model")
    for line in (f"export {STORED}/moq-run-1 --out model --overwrite", "train cell-3 --out run --steps 2"):
        done = terminal.run(
            line, preexec_fn=limit_file_size, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        )
        assert done.returncode == 2, done.stderr
        assert "File too large" in done.stderr
        assert "Traceback" not in done.stderr
    assert terminal.run_json("evaluate cell-3 --policy model --episodes 1")["results"][0]["policy"] == "model"
    assert terminal.run_json("train cell-3 --out run --resume")["finished"]

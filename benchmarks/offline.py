"""`evaluate`, `train`, `export` and the readers of users' files."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from commands import measure_seconds, run_python, run_slotwise

from slotwise_runtime.evaluation import runner as evaluation
from slotwise_runtime.policies import registry
from slotwise_runtime.scenario.load import load_scenario

Rows = Iterator[dict[str, object]]


def measure_evaluate() -> Rows:
    """Thousands of slots a second over 300 episodes, and the gain over simulating them one at a time."""
    evaluation.evaluate(load_scenario("cell-3"), ["moq"], episodes=2)
    for names in (("cell:4:5", "cell:32:5", "cell:128:5"), ("dense-12", "dense-20", "dense-28")):
        scenarios = [load_scenario(name) for name in names]
        link = scenarios[0].link
        for name in (registry.LEARNED[link], *registry.BASELINES[link]):
            row: dict[str, object] = {
                "policy": name,
                "devices": " / ".join(str(len(c.devices)) for c in scenarios),
            }
            for size, scenario in zip(("small", "medium", "large"), scenarios, strict=True):
                run_evaluation = partial(
                    evaluation.evaluate, scenario, [registry.resolve_policy(name, scenario)]
                )
                run_evaluation(episodes=1)  # Loads the policy's kernels.
                batched_s, single_s = (
                    measure_seconds(partial(run_evaluation, episodes=300)),
                    measure_seconds(partial(run_evaluation, episodes=1), 3),
                )
                row[size] = (
                    f"{0.3 * scenario.episode_slots / batched_s:,.0f} ({300 * single_s / batched_s:.0f}x)"
                )
            yield row


def measure_episode_length() -> Rows:
    """Microseconds a slot in one long episode. They should not grow with its length."""
    for name in ("moq-paper", "dense-12"):
        scenario = load_scenario(name)
        run_evaluation = partial(
            evaluation.evaluate, scenario, [registry.resolve_policy(None, scenario)], episodes=1
        )
        run_evaluation(slots=100)
        lengths = (1000, 10_000, 50_000)
        yield {"scenario": name} | {
            f"{n:,} slots": round(1e6 * measure_seconds(partial(run_evaluation, slots=n)) / n)
            for n in lengths
        }


def measure_train() -> Rows:
    """Steps a second in 6 s of training, by recipe, and the export's time beside a bare `import torch`."""
    import_s = measure_seconds(lambda: run_python("import torch"), 3)
    for scenario in ("cell:4:5", "cell:64:5", "dense:4:5", "dense:28:5"):
        with tempfile.TemporaryDirectory() as directory:
            row: dict[str, object] = {"scenario": scenario}
            for recipe in ("tuned", "paper"):
                line = f"train {scenario} --out {directory}/{recipe} --recipe {recipe} --minutes 0.1 --json"
                record = json.loads(run_slotwise(line))
                row[f"{recipe}, steps/s"] = f"{record['steps_taken'] / record['seconds']:,.0f}"
            export_s = measure_seconds(
                partial(run_slotwise, f"export {directory}/tuned --out {directory}/model")
            )
            yield row | {"export, s": export_s, "over import torch": f"{export_s / import_s:.1f}x"}


def measure_files() -> Rows:
    """Loading a scenario, with all its checks, beside `pandas.read_csv` on the same file."""
    import pandas as pd

    generator = np.random.default_rng(5)
    with tempfile.TemporaryDirectory() as directory:
        data, toml = Path(directory, "data.csv"), Path(directory, "cell.toml")
        trace = 'trace = { file = "data.csv", column = "CQI", unit = "cqi", sample_ms = 1 }'
        toml.write_text(f'link = "downlink"\n[[device]]\nname = "car"\n{trace}\n')
        for kind, rows in (
            ("table", 12),
            ("table", 1024),
            ("trace", 1000),
            ("trace", 10**5),
            ("trace", 10**6),
        ):
            numbers = generator.integers(1, 16, rows)
            if kind == "table":
                columns = {"name": [f"d{row}" for row in range(rows)], "period_ms": numbers}
            else:
                columns = {"time": np.arange(rows), "speed": generator.random(rows).round(3), "CQI": numbers}
            pd.DataFrame(columns).to_csv(data, index=False)
            load_s = measure_seconds(partial(load_scenario, data if kind == "table" else toml), 3)
            bare_s = measure_seconds(partial(pd.read_csv, data), 3)
            yield {
                "file": f"{kind}, {rows:,} rows",
                "ms": round(1e3 * load_s),
                "over read_csv": f"{load_s / bare_s:.1f}x",
            }


PARTS = (measure_evaluate, measure_episode_length, measure_train, measure_files)

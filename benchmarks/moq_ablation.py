"""Train on `moq-paper` in several ways, and print a row of each model's front.

Each training gets `--minutes` of processor time, so that other work on the machine does not shorten it.
"""

import argparse
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from moq_front import TABLE_II, evaluate_model

from slotwise_runtime.errors import UserError
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_trainer.common import budget
from slotwise_trainer.common.run_directory import RunDirectory
from slotwise_trainer.export import export
from slotwise_trainer.train import train

SCENARIO = "moq-paper"
FAIRNESS = (0, *(fairness for _, fairness in TABLE_II), 0.99)
_OPEN_CHOICES = (
    "",
    "parallel_cells=1 steps_per_update=1",
    "replay_size=1000000 last_epsilon=0.5",
    "max_gradient_norm=1",
)
TABLES: dict[str, list[tuple[str, int, str]]] = {
    "default": [("tuned", 0, "")],
    "q-learning": [("tuned", seed, "polish_share=0") for seed in (1, 2, 3)],
    "parts": [
        ("tuned", 1, overrides)
        for overrides in (
            "polish_share=0 compared_actions=1",
            "polish_share=0.5",
            "polish_share=0.85",
            "polish_share=1",
        )
    ],
    "paper": [("paper", 0, "")],
    "as-written": [("paper", 0, f"layer_norm=false {overrides}") for overrides in _OPEN_CHOICES],
}
"""The recipe, the seed and the overrides of each row."""


def print_row(recipe: str, seed: int, overrides: str, options: dict[str, Any], episodes: int) -> None:
    scenario = load_scenario(SCENARIO)
    assert isinstance(scenario, DownlinkScenario)
    with tempfile.TemporaryDirectory() as directory:
        run, model = Path(directory, "run"), Path(directory, "model")
        clock = SimpleNamespace(monotonic=time.process_time)
        with mock.patch.object(budget, "time", clock), suppress(UserError):  # A row reports a divergence.
            train(SCENARIO, run, recipe=recipe, seed=seed, overrides=overrides.split(), **options)
        record = RunDirectory(run).read_record()
        export(run, model)
        front = evaluate_model(str(model), scenario, Seed(0), episodes, scenario.episode_slots)
    ends = (f"{front.mbps[index].mean():.2f} ({front.fairness[index].mean():.3f})" for index in (-1, 0))
    outcome = "diverged" if record.divergence else "finished"
    cost = (f"{record.steps_taken:,}", f"{record.seconds:.0f}", outcome)
    columns = (f"{recipe} {overrides}", str(seed), *cost, *ends, *map(front.format_at, FAIRNESS))
    print(f"| {' | '.join(columns)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--minutes", type=float, default=0.5)
    parser.add_argument("--steps", type=int, help="in place of --minutes")
    parser.add_argument("--episodes", type=int, default=300)
    arguments = parser.parse_args()
    options = {"steps": arguments.steps} if arguments.steps else {"minutes": arguments.minutes}
    floors = " | ".join(f"At {fairness}" for fairness in FAIRNESS[1:])
    print(f"| Run | Seed | Steps | Processor seconds | Outcome | W = 1 | W = 0 | Fastest | {floors} |")
    print("|---" * (7 + len(FAIRNESS)) + "|")
    for row in TABLES[arguments.table]:
        print_row(*row, options, arguments.episodes)


if __name__ == "__main__":
    main()

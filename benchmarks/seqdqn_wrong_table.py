"""Exploration phases (EPs) where the declared table is wrong, against the teacher that was tuned for it.

python benchmarks/seqdqn_wrong_table.py
python benchmarks/seqdqn_wrong_table.py jitter --steps 20000 --seed 1
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from slotwise_runtime.models.manifest import Model
from slotwise_runtime.policies import registry
from slotwise_runtime.policies.uplink.base import create_seat
from slotwise_runtime.policies.uplink.feedback_loss import create_table_sender
from slotwise_runtime.policies.uplink.rollout import simulate
from slotwise_runtime.policies.uplink.seqdqn import LearnedSender
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_trainer.export import export
from slotwise_trainer.train import train

# Period, deadline, offset and probability: eight devices that need more slots than there are.
DEVICES = [
    (6, 3, 0, 0.6), (6, 4, 1, 0.4), (6, 3, 2, 0.6), (6, 5, 3, 0.4),
    (6, 3, 4, 0.4), (6, 6, 0, 0.6), (6, 4, 5, 0.4), (6, 6, 2, 0.6),
]  # fmt: skip
ERRORS = {
    "none": {},
    "probability": {"probability_error": 0.2},
    "jitter": {"jitter_ms": 1},
    "feedback": {"feedback_loss": 0.05},
}
TEACHER_ONLY = ["search_share=1", "imitation_share=0"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("errors", nargs="*", default=[*ERRORS], help=", ".join(ERRORS))
    parser.add_argument("--search-steps", type=int, default=150)
    parser.add_argument("--steps", type=int, default=6000, help="updates of the EPs")
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print("| Error | Teacher | After the EPs | Fewer lost packets | `beliefnet`, told the truth |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as temporary:
        declared = write_scenario(Path(temporary, "declared.toml"))
        teacher = train_model(declared, arguments.search_steps, arguments.seed, TEACHER_ONLY)
        for error in arguments.errors:
            actual = write_scenario(Path(temporary, f"{error}.toml"), **ERRORS[error])
            adapted = train_model(actual, arguments.steps, arguments.seed, [f"start_model={teacher}"])
            scenario = load_scenario(actual)
            senders = [partial(LearnedSender, model=Model.open(model)) for model in (teacher, adapted)]
            informed = registry.load_policy(registry.resolve_policy("beliefnet", scenario), "uplink")
            (before, after, _), scores = zip(
                *(
                    measure_losses(scenario, each, arguments.episodes)
                    for each in (*senders, informed.create_sender)
                ),
                strict=True,
            )
            gain = (before - after) / before.mean()
            interval = 1.96 * gain.std(ddof=1) / np.sqrt(len(gain))
            print(
                f"| {error} | {scores[0]} | {scores[1]} | {gain.mean():.0%} ± {interval:.0%} | {scores[2]} |",
                flush=True,
            )


def write_scenario(path: Path, probability_error=0.0, jitter_ms=0, feedback_loss=0.0) -> Path:
    """Write `DEVICES`. `probability_error` raises every second probability, and lowers the others."""
    lines = ['link = "uplink"', f"feedback_loss = {feedback_loss}"]
    for index, (period, deadline, offset, probability) in enumerate(DEVICES):
        lines += [
            f'[[device]]\nname = "d{index + 1}"\nperiod_ms = {period}\ndeadline_ms = {deadline}',
            f"offset_ms = {offset}\njitter_ms = {jitter_ms}",
            f"probability = {probability + probability_error * (-1) ** (index + 1):.2f}",
        ]
    path.write_text("\n".join(lines))
    return path


def train_model(scenario: Path, steps: int, seed: int, overrides: list[str]) -> Path:
    run, model = scenario.with_suffix(".run"), scenario.with_suffix(".model")
    train(str(scenario), run, steps=steps, seed=seed, overrides=["validation_episodes=256", *overrides])
    export(run, model)
    return model


def measure_losses(scenario, create_sender, episodes: int):
    """Return each episode's expired packets, and the pooled and the worst device's score as text."""
    seat = create_seat(scenario, range(len(scenario.devices)), Seed(0), episodes)
    counts = simulate(create_table_sender(seat, create_sender), 200)
    delivered, packets = counts.delivered.sum(0), (counts.delivered + counts.expired).sum(0)
    return counts.expired.sum(1), f"{delivered.sum() / packets.sum():.3f} / {(delivered / packets).min():.3f}"


if __name__ == "__main__":
    main()

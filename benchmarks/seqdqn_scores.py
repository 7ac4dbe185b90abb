"""SeqDQN against `beliefnet` and `tdma`, as pooled score / worst device: the tables of docs/seqdqn.md.

python benchmarks/seqdqn_scores.py                                     the shipped models
python benchmarks/seqdqn_scores.py --minutes 2 dense:24:4 factory      train on each table first
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from slotwise_runtime.evaluation.runner import Result, evaluate
from slotwise_runtime.policies import registry
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.rollout import iter_outcomes
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario

SHIPPED = ["dense-12", "dense-20", "dense-28", "sparse-20", "periodic-8"]
COLUMNS = (
    "Table", "Model", "`beliefnet`", "`tdma`", "Model, long run", "`beliefnet`, long run", "Wake-ups",
    "Advised",
)  # fmt: skip

# Period, deadline, offset and probability, for two tables unlike the paper's draws.
CUSTOM_TABLES = {
    "factory": "4,2,0,1 4,4,1,.5 8,4,2,1 8,8,0,.6 10,5,3,.5 10,10,0,.4 16,8,5,1 20,10,7,.3 25,10,0,.8 "
    "50,20,10,1 50,50,0,.5 100,30,40,1 100,100,0,.9 250,50,100,1 500,100,20,1 1000,200,300,.5",
    "coprime": "5,3,4,.3 7,4,0,.6 7,5,3,.9 9,8,3,.3 11,9,0,.6 11,8,9,.3 13,13,7,.6 13,13,3,.9 17,5,10,.3 "
    "19,2,0,.9 23,19,0,.6 29,23,6,.6",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "tables", nargs="*", default=SHIPPED, help=f"scenarios, or {' or '.join(CUSTOM_TABLES)}"
    )
    parser.add_argument("--minutes", type=float, help="train a model for this long, with seed 0")
    parser.add_argument("--episodes", type=int, default=3000)
    arguments = parser.parse_args()
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for name in arguments.tables:
        with tempfile.TemporaryDirectory() as temporary:
            table = write_table(name, Path(temporary)) if name in CUSTOM_TABLES else name
            model = train_model(table, arguments.minutes, Path(temporary)) if arguments.minutes else "seqdqn"
            print(
                "|",
                " | ".join([f"`{name}`", *measure_model(table, model, arguments.episodes)]),
                "|",
                flush=True,
            )


def write_table(name: str, directory: Path) -> str:
    rows = [f"m{number},{row}" for number, row in enumerate(CUSTOM_TABLES[name].split(), 1)]
    path = directory / f"{name}.csv"
    path.write_text("\n".join(["name,period_ms,deadline_ms,offset_ms,probability", *rows]))
    return str(path)


def train_model(table: str, minutes: float, directory: Path) -> str:
    from slotwise_trainer.export import export
    from slotwise_trainer.train import train

    train(table, directory / "run", minutes=minutes)
    export(directory / "run", directory / "model")
    return str(directory / "model")


def measure_model(table: str, model: str, episodes: int) -> list[str]:
    scenario = load_scenario(table)
    policy = registry.resolve_policy(model, scenario)
    short_runs = evaluate(scenario, [policy, "beliefnet", "tdma"], episodes=episodes)
    long_runs = evaluate(scenario, [policy, "beliefnet"], episodes=16, slots=20_000)
    loaded = registry.load_policy(policy, "uplink")
    return [
        *map(format_scores, [*short_runs, *long_runs]),
        f"{count_wakeups(loaded, scenario.devices):.2f}",
        "yes" if loaded.model.manifest.training["best"]["advised"] else "no",
    ]


def count_wakeups(policy, table, slot_count=1000) -> float:
    """Return the mean number of agents that a slot wakes because they hold a packet and might send it."""
    agents = [policy.create_sender(Seat(table, [index], Seed(0))) for index in range(len(table))]
    wakeup_count = 0
    feedback = np.zeros((0, 1), np.int8)
    for slot, outcome in enumerate(
        iter_outcomes(policy.create_sender(Seat(table, range(len(table)), Seed(0))), slot_count)
    ):
        for agent, holds, slots_left in zip(agents, outcome.holding[0], outcome.slots_left.flat, strict=True):
            if holds and agent.get_next_transmit_slot(slot, int(slots_left)) == slot:
                agent.hear(feedback[agent.slot :])
                wakeup_count += 1
        feedback = np.concatenate([feedback, outcome.feedback[None]])
    return wakeup_count / slot_count


def format_scores(result: Result) -> str:
    return "{urllc_score:.4f} ± {urllc_score_ci95:.4f} / {worst_device_score:.3f}".format(**result.figures)


if __name__ == "__main__":
    main()

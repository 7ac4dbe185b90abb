"""`beliefnet` against the fixed rules, on shared draws: the tables of docs/beliefnet.md.

python benchmarks/beliefnet_scores.py                     the built-in tables
python benchmarks/beliefnet_scores.py --draws 30          fresh tables of every kind, and their summary
"""

import argparse
import math
import statistics
from itertools import cycle, islice
from typing import NamedTuple

from msgspec.structs import replace

from slotwise_runtime.evaluation.runner import Result, evaluate, resolve_baselines
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.defaults import SLOT_MS, compute_uplink_episode_slots
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import UplinkScenario

TABLES = ["dense-20", "dense-28", "sparse-20", "sparse-28", "periodic-12", "alarm-3", "line-4", "factory-14"]
COLUMNS = ("Table", "Pooled", "Worst device", "Best rule, pooled", "Best rule, worst device", "Unmet")
MAX_DRAW_SLOTS = 1000


class Score(NamedTuple):
    value: float
    ci95: float
    policy: str

    def format(self, *, named: bool = False) -> str:
        return f"`{self.policy}` " * named + f"{self.value:.4f} ± {self.ci95:.4f}"


class Comparison(NamedTuple):
    pooled: Score
    worst: Score
    rule_pooled: Score
    rule_worst: Score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--draws", type=int, help="this many random tables, in place of the named ones")
    parser.add_argument("--policy", default="beliefnet")
    parser.add_argument("--episodes", type=int, default=3000)
    parser.add_argument("--feedback-loss", type=float, default=0.0)
    arguments = parser.parse_args()
    scenarios = draw_scenarios(arguments.draws) if arguments.draws else map(load_scenario, arguments.tables)
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    comparisons = [
        compare_policies(
            replace(scenario, feedback_loss=arguments.feedback_loss), arguments.policy, arguments.episodes
        )
        for scenario in scenarios
    ]
    if arguments.draws:
        print_summary(comparisons)


def draw_scenarios(count: int) -> list[UplinkScenario]:
    """Return tables from the evaluation realm, which training never sees, with each kind in turn."""
    from slotwise_trainer.beliefnet.random_tables import KINDS, draw_table

    scenarios = []
    for index, kind in enumerate(islice(cycle(KINDS), count)):
        table = draw_table(Seed(0, batch=index), kind)
        slot_count = min(compute_uplink_episode_slots(table), MAX_DRAW_SLOTS)
        scenarios.append(UplinkScenario(f"{index} {kind} {len(table)}", SLOT_MS, slot_count, table))
    return scenarios


def compare_policies(scenario: UplinkScenario, policy: str, episode_count: int) -> Comparison:
    """Print the table's row, and return its scores. Each figure has its own best rule."""
    rules, _ = resolve_baselines(scenario, without=["edf"])
    learned, *results = evaluate(scenario, [policy, *rules.values()], episodes=episode_count)
    pooled, worst = get_scores(learned)
    comparison = Comparison(pooled, worst, *map(max, zip(*map(get_scores, results), strict=True)))
    cells = [score.format(named=index > 1) for index, score in enumerate(comparison)]
    unmet = ", ".join(learned.figures["unmet_devices"])
    print("|", " | ".join([f"`{scenario.name}`", *cells, unmet]), "|", flush=True)
    return comparison


def get_scores(result: Result) -> tuple[Score, Score]:
    """Return the pooled score and the worst device's."""
    pooled, *devices = (
        Score(metrics["urllc_score"], metrics["urllc_score_ci95"] or 0, result.policy)
        for metrics in (result.figures, *result.devices.values())
        if metrics["urllc_score"] is not None
    )
    return pooled, min(devices)


def print_summary(comparisons: list[Comparison]) -> None:
    shortfalls = [each.rule_worst.value - each.worst.value for each in comparisons]
    clear_count = sum(
        shortfall > math.hypot(each.worst.ci95, each.rule_worst.ci95)
        for shortfall, each in zip(shortfalls, comparisons, strict=True)
    )
    pooled_shortfalls = [each.rule_pooled.value - each.pooled.value for each in comparisons]
    ratios = [
        (1 - each.worst.value) / (1 - each.rule_worst.value)
        for each in comparisons
        if each.rule_worst.value < 1
    ]
    print(
        f"\nWorst device below the best rule's: {sum(value > 0 for value in shortfalls)} tables, "
        f"{clear_count} beyond the intervals, by at most {max(shortfalls):.4f}\n"
        f"Pooled score over 0.02 below the best rule's: {sum(value > 0.02 for value in pooled_shortfalls)} "
        f"tables; largest shortfall {max(pooled_shortfalls):.4f}\n"
        f"Worst device's loss over the best rule's, median of {len(ratios)} tables with losses: "
        f"{statistics.median(ratios):.2f}"
    )


if __name__ == "__main__":
    main()

"""SeqDQN, iDQN and QMIX with the same inputs, network and budget. None has a teacher: all start from silence.

python benchmarks/seqdqn_algorithms.py dense-12 --minutes 0.5 --seeds 3
python benchmarks/seqdqn_algorithms.py dense-12 --steps 6000 --recipe paper
"""

import argparse
import tempfile
from pathlib import Path

from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.scenario.load import load_scenario
from slotwise_trainer.export import export
from slotwise_trainer.train import train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table")
    budget = parser.add_mutually_exclusive_group(required=True)
    budget.add_argument("--minutes", type=float)
    budget.add_argument("--steps", type=int)
    parser.add_argument("--recipe", default="tuned")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--episodes", type=int, default=1000)
    arguments = parser.parse_args()
    options = {key: getattr(arguments, key) for key in ("minutes", "steps", "recipe")}
    print("| Algorithm | Seed | Score | Updates | Seconds |\n|---|---|---|---|---|")
    for seed in range(arguments.seeds):
        for algorithm in ("seqdqn", "idqn", "qmix"):
            with tempfile.TemporaryDirectory() as temporary:
                run, model = Path(temporary, "run"), Path(temporary, "model")
                record = train(
                    arguments.table,
                    run,
                    algorithm=algorithm,
                    seed=seed,
                    overrides=["imitate=false"],
                    **options,
                )
                export(run, model)
                (result,) = evaluate(
                    load_scenario(arguments.table), [str(model)], episodes=arguments.episodes
                )
            score = "{urllc_score:.3f} ± {urllc_score_ci95:.3f}".format(**result.figures)
            cost = f"{record['steps_taken']:,} | {record['seconds']:.0f}"
            print(f"| `{algorithm}` | {seed} | {score} | {cost} |", flush=True)


if __name__ == "__main__":
    main()

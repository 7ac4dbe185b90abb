"""The claims of the SeqDQN paper, paraphrased, and the comparisons that test each one."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from slotwise_trainer.experiments.reproduce.seqdqn.grid import (
    CURVE_TABLE,
    LEARNERS,
    NO_GRU,
    SIZES,
    TRAFFIC,
    TableKey,
)
from slotwise_trainer.experiments.reproduce.seqdqn.measurements import Measurements, sample_curve
from slotwise_trainer.experiments.reproduce.verdicts import Claim, Comparison
from slotwise_trainer.experiments.sweep.job import Result

_OTHER_LEARNERS = LEARNERS[1:]
_PAPER_BASELINES = ("grant-free", "round-robin")
_MIN_SEEDS_FOR_SPREAD = 3
"""Two seeds are equidistant from their mean, which would give their spread an interval of zero."""


def build_claims(results: Sequence[Result], recipe: str) -> list[Claim]:
    """Return the claims about trained models, with comparisons from the `results` of `recipe`."""
    measurements = Measurements(results, recipe)
    largest = [(traffic, SIZES[-1]) for traffic in TRAFFIC]
    return [
        Claim(
            "SeqDQN ends highest on 12 dense devices",
            "After training, its score is above iDQN's and QMIX's.",
            [
                _compare_scores(measurements, "seqdqn", other, [CURVE_TABLE], "12 dense devices")
                for other in _OTHER_LEARNERS
            ],
        ),
        Claim(
            "SeqDQN learns in the fewest updates",
            "On 12 dense devices, its mean validation score is the higher over the gradient updates "
            "that both it and a rival reached.",
            [_compare_curves(measurements, "seqdqn", other) for other in _OTHER_LEARNERS],
        ),
        Claim(
            "SeqDQN's training is rougher than QMIX's",
            "On 12 dense devices, its validation score falls back more from point to point, on average.",
            [
                Comparison(
                    "mean fall, seqdqn minus qmix",
                    [
                        _subtract_by_seed(
                            _compute_mean_decreases(measurements, "seqdqn"),
                            _compute_mean_decreases(measurements, "qmix"),
                        )
                    ],
                )
            ],
        ),
        Claim(
            "QMIX beats iDQN",
            "On 12 dense devices, it ends higher and learns in fewer updates.",
            [
                _compare_scores(measurements, "qmix", "idqn", [CURVE_TABLE], "12 dense devices"),
                _compare_curves(measurements, "qmix", "idqn"),
            ],
        ),
        Claim(
            "SeqDQN beats grant-free and round robin",
            "For each kind of traffic, its score is the higher on average over the sizes that were run.",
            _compare_by_traffic(measurements, ["seqdqn"], _PAPER_BASELINES),
        ),
        Claim(
            "iDQN and QMIX beat grant-free and round robin",
            "For each kind of traffic, their scores are the higher on average over the sizes that were run.",
            _compare_by_traffic(measurements, _OTHER_LEARNERS, _PAPER_BASELINES),
        ),
        Claim(
            "SeqDQN beats iDQN and QMIX in all traffic",
            "For each kind of traffic, its score is the higher on average over the sizes that were run.",
            _compare_by_traffic(measurements, ["seqdqn"], _OTHER_LEARNERS),
        ),
        Claim(
            "SeqDQN copes better with many devices",
            f"With {SIZES[-1]} devices it is ahead of both rivals, on average over the kinds of traffic.",
            [
                _compare_scores(measurements, "seqdqn", other, largest, f"{SIZES[-1]} devices")
                for other in _OTHER_LEARNERS
            ],
        ),
        Claim(
            "SeqDQN depends least on the seed",
            "For each kind of traffic, its scores lie closer to their mean than a rival's do, "
            f"on the tables with {_MIN_SEEDS_FOR_SPREAD} seeds or more.",
            [
                _compare_deviations(measurements, other, traffic)
                for traffic in TRAFFIC
                for other in _OTHER_LEARNERS
            ],
        ),
        Claim(
            "iDQN depends more on the seed as devices are added",
            f"Its scores lie further from their mean with {SIZES[-1]} devices than with {SIZES[0]}.",
            [
                Comparison(
                    f"iDQN's distance from its mean, {SIZES[-1]} devices minus {SIZES[0]}",
                    [
                        _subtract_by_seed(
                            *(
                                _compute_deviations(measurements, (traffic, n), "idqn")
                                for n in (SIZES[-1], SIZES[0])
                            )
                        )
                        for traffic in TRAFFIC
                    ],
                )
            ],
        ),
        Claim(
            "iDQN needs its GRU",
            f"Without a recurrent layer it scores less with {SIZES[-1]} devices, and loses more there "
            f"than with {SIZES[0]}, on average over the kinds of traffic.",
            [
                _compare_scores(measurements, "idqn", NO_GRU, largest, f"{SIZES[-1]} devices"),
                Comparison(
                    f"the GRU's gain, {SIZES[-1]} devices minus {SIZES[0]}",
                    [
                        _subtract_by_seed(
                            *(_compute_gru_gains(measurements, (traffic, n)) for n in (SIZES[-1], SIZES[0]))
                        )
                        for traffic in TRAFFIC
                    ],
                ),
            ],
        ),
    ]


def build_baseline_claims(results: Sequence[Result]) -> list[Claim]:
    """Return the claims about baselines, with comparisons from `results`."""
    measurements = Measurements(results, None)
    winners = {
        "dense": _PAPER_BASELINES[::-1],
        "periodic": _PAPER_BASELINES[::-1],
        "sparse": _PAPER_BASELINES,
    }
    return [
        Claim(
            "Round robin suits heavy traffic, grant-free sparse",
            "On average over the sizes that were run, round robin is ahead in dense and in deterministic "
            "traffic, and grant-free in sparse traffic.",
            [
                _compare_scores(
                    measurements,
                    first,
                    second,
                    measurements.list_tables(traffic),
                    f"{TRAFFIC[traffic]} traffic",
                )
                for traffic, (first, second) in winners.items()
            ],
        )
    ]


def _subtract_by_seed(first: Mapping[int, float], second: Mapping[int, float]) -> list[float]:
    return [first[seed] - second[seed] for seed in first if seed in second]


def _compare_scores(
    measurements: Measurements, first: str, second: str, tables: Sequence[TableKey], scope: str
) -> Comparison:
    differences = [
        _subtract_by_seed(measurements.get_scores(table, first), measurements.get_scores(table, second))
        for table in tables
    ]
    return Comparison(f"score, {first} minus {second}, {scope}", differences)


def _compare_by_traffic(
    measurements: Measurements, first_policies: Sequence[str], second_policies: Sequence[str]
) -> list[Comparison]:
    return [
        _compare_scores(
            measurements, first, second, measurements.list_tables(traffic), f"{traffic_label} traffic"
        )
        for traffic, traffic_label in TRAFFIC.items()
        for first in first_policies
        for second in second_policies
    ]


def _compare_curves(measurements: Measurements, first: str, second: str) -> Comparison:
    first_curves, second_curves = measurements.curves.get(first, {}), measurements.curves.get(second, {})
    differences = []
    for seed in sorted(first_curves.keys() & second_curves.keys()):
        updates = np.linspace(0, min(first_curves[seed][-1][0], second_curves[seed][-1][0]), 200)
        differences.append(
            float(
                np.mean(
                    sample_curve(first_curves[seed], updates) - sample_curve(second_curves[seed], updates)
                )
            )
        )
    return Comparison(f"mean score over the same updates, {first} minus {second}", [differences])


def _compute_gru_gains(measurements: Measurements, table: TableKey) -> dict[int, float]:
    with_gru, without = (measurements.get_scores(table, learner) for learner in ("idqn", NO_GRU))
    return {seed: score - without[seed] for seed, score in with_gru.items() if seed in without}


def _compute_mean_decreases(measurements: Measurements, learner: str) -> dict[int, float]:
    return {
        seed: float(np.maximum(-np.diff([score for _, score in curve]), 0).mean())
        for seed, curve in measurements.curves.get(learner, {}).items()
        if len(curve) > 1
    }


def _compute_deviations(measurements: Measurements, table: TableKey, learner: str) -> dict[int, float]:
    """Return each seed's absolute deviation from the mean score, as in Levene's test."""
    scores = measurements.get_scores(table, learner)
    if len(scores) < _MIN_SEEDS_FOR_SPREAD:
        return {}
    return {seed: abs(score - fmean(scores.values())) for seed, score in scores.items()}


def _compare_deviations(measurements: Measurements, other: str, traffic: str) -> Comparison:
    return Comparison(
        f"distance from the mean, {other} minus seqdqn, {TRAFFIC[traffic]} traffic",
        [
            _subtract_by_seed(
                _compute_deviations(measurements, table, other),
                _compute_deviations(measurements, table, "seqdqn"),
            )
            for table in measurements.list_tables(traffic)
        ],
    )

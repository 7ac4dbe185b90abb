"""The claims of the MOQ paper, paraphrased, and the comparisons that test each one."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from scipy.stats import rankdata

from slotwise_runtime.policies.downlink.baselines import BASELINES
from slotwise_trainer.experiments.reproduce.moq.grid import PREFERENCES, SWITCHES
from slotwise_trainer.experiments.reproduce.moq.measurements import METRICS, Measurements, SchedulerKey
from slotwise_trainer.experiments.reproduce.verdicts import Claim, Comparison
from slotwise_trainer.experiments.sweep.job import Result
from slotwise_trainer.experiments.sweep.response import HOLD_SLOTS

_LABELS = {"throughput_mbps": "Mbit/s", "fairness": "fairness", "drop_ratio": "drop ratio"}
_MAX_WEIGHT, _EXPB, _PF = ("max-weight", None), ("expb", None), ("proportional-fair", None)

# Numeric bounds for the paper's "similar", "gradually" and "strong".
_SIMILAR_MBPS, _SIMILAR_DROPS, _SIMILAR_SPREAD = 0.1, 0.01, 1.5
_GRADUAL, _STRONG = 0.8, 0.9


def build_claims(results: Sequence[Result], recipe: str) -> list[Claim]:
    """Return the claims about trained models, with comparisons from the `results` of `recipe`."""
    measurements = Measurements(results)
    fairness_end, throughput_end = (recipe, 0.0), (recipe, 1.0)
    throughput, fairness, drops = (_get_front_values(measurements, recipe, metric) for metric in METRICS)
    return [
        Claim(
            "One network trades throughput for fairness",
            "As W grows, throughput rises and fairness falls, step by step: "
            f"rank correlations beyond {_GRADUAL} over the preferences.",
            [
                _compare_metric(measurements, throughput_end, fairness_end, "throughput_mbps"),
                _compare_metric(measurements, fairness_end, throughput_end, "fairness"),
                Comparison(
                    "rank correlation of throughput with W",
                    [_compute_rank_correlations(throughput, 1)],
                    _GRADUAL,
                ),
                Comparison(
                    "rank correlation of fairness with 1 - W",
                    [_compute_rank_correlations(fairness, -1)],
                    _GRADUAL,
                ),
            ],
        ),
        Claim(
            "At W = 1 it matches max-weight and is fairer",
            f"It loses under {_SIMILAR_MBPS} Mbit/s and {_SIMILAR_DROPS} in drop ratio, and gains fairness.",
            [
                _compare_metric(measurements, throughput_end, _MAX_WEIGHT, "throughput_mbps", -_SIMILAR_MBPS),
                _compare_metric(measurements, throughput_end, _MAX_WEIGHT, "fairness"),
                _compare_metric(measurements, throughput_end, _MAX_WEIGHT, "drop_ratio", -_SIMILAR_DROPS),
            ],
        ),
        Claim(
            "At W = 0 it beats EXPB and proportional-fair",
            "It is ahead of both in throughput, fairness and drops.",
            [
                _compare_metric(measurements, fairness_end, baseline, metric)
                for baseline in (_EXPB, _PF)
                for metric in METRICS
            ],
        ),
        Claim(
            "Its front dominates every baseline",
            "For each baseline, some W gives more throughput and more fairness at once. "
            "The W for each seed is chosen on the other seeds.",
            [
                comparison
                for baseline in BASELINES
                for comparison in _compare_best_preference(measurements, recipe, baseline)
            ],
        ),
        Claim(
            "Drops fall as throughput rises",
            f"Along the front, throughput and the share of packets kept have a correlation over {_STRONG}.",
            [
                Comparison(
                    "correlation of throughput with 1 - drop ratio",
                    [[-_compute_correlation(*pair) for pair in zip(throughput, drops, strict=True)]],
                    _STRONG,
                )
            ],
        ),
        Claim(
            "It is as steady as the baselines",
            f"From episode to episode, its figures spread less than {_SIMILAR_SPREAD} times as much as "
            "max-weight's at W = 1, and as EXPB's at W = 0.",
            [
                Comparison(
                    f"spread of {_LABELS[metric]}, {_format_scheduler(baseline)} "
                    f"over {_format_scheduler(end)}",
                    [[*measurements.compute_ratios(baseline, end, f"{metric}_ci95").values()]],
                    round(1 / _SIMILAR_SPREAD, 3),
                )
                for end, baseline in ((throughput_end, _MAX_WEIGHT), (fairness_end, _EXPB))
                for metric in METRICS
            ],
        ),
        Claim(
            "It follows a preference that changes during a run",
            "With no new training, fairness rises when W goes from 1 to 0, and throughput when it goes back.",
            [
                _compare_after_switch(measurements, recipe, 1, "fairness"),
                _compare_after_switch(measurements, recipe, 2, "throughput_mbps"),
            ],
        ),
    ]


def build_baseline_claims(results: Sequence[Result]) -> list[Claim]:
    """Return the claims about baselines, with comparisons from `results`."""
    measurements = Measurements(results)
    others = [(baseline, None) for baseline in BASELINES if baseline != _MAX_WEIGHT[0]]
    return [
        Claim(
            "Max-weight drops least and is least fair",
            "Among the baselines, it has the lowest drop ratio and the lowest fairness.",
            [_compare_metric(measurements, _MAX_WEIGHT, baseline, "drop_ratio") for baseline in others]
            + [_compare_metric(measurements, baseline, _MAX_WEIGHT, "fairness") for baseline in others],
        ),
        Claim(
            "EXPB improves on proportional-fair",
            "By looking at the buffers, it serves more and drops less.",
            [
                _compare_metric(measurements, _EXPB, _PF, metric)
                for metric in ("throughput_mbps", "drop_ratio")
            ],
        ),
    ]


def _format_scheduler(scheduler: SchedulerKey) -> str:
    name, preference = scheduler
    return name if preference is None else f"MOQ at W = {preference:g}"


def _compare_metric(
    measurements: Measurements,
    first: SchedulerKey,
    second: SchedulerKey,
    metric: str,
    lower_bound: float = 0.0,
) -> Comparison:
    """Return the advantage of `first` over `second` in `metric`. A lower drop ratio is an advantage."""
    if metric == "drop_ratio":
        first, second = second, first
    quantity = f"{_LABELS[metric]}, {_format_scheduler(first)} minus {_format_scheduler(second)}"
    return Comparison(
        quantity, [[*measurements.compute_differences(first, second, metric).values()]], lower_bound
    )


def _compare_best_preference(measurements: Measurements, recipe: str, baseline: str) -> list[Comparison]:
    """Compare MOQ with `baseline`, selecting W for each seed on the other seeds to avoid selection bias."""
    metrics = METRICS[:2]
    ratios = {
        w: [measurements.compute_ratios((recipe, w), (baseline, None), metric) for metric in metrics]
        for w in PREFERENCES
    }
    seeds = [*ratios[0][0]]

    def select_preference(seed: int) -> float:
        others = [other for other in seeds if other != seed] or seeds
        return max(ratios, key=lambda w: min(fmean(ratio[other] for other in others) for ratio in ratios[w]))

    chosen = {seed: select_preference(seed) for seed in seeds}
    return [
        Comparison(
            f"{_LABELS[metric]}, MOQ at its best W minus {baseline}",
            [
                [
                    measurements.compute_differences((recipe, w), (baseline, None), metric)[seed]
                    for seed, w in chosen.items()
                ]
            ],
        )
        for metric in metrics
    ]


def _get_front_values(measurements: Measurements, recipe: str, metric: str) -> list[list[float]]:
    """Return `metric` at every preference, for each seed."""
    points = [measurements.get_values((recipe, w), metric) for w in PREFERENCES]
    return [[point[seed] for point in points] for seed in points[0]]


def _compute_rank_correlations(fronts: Sequence[Sequence[float]], sign: int) -> list[float]:
    return [sign * _compute_correlation(PREFERENCES, rankdata(front)) for front in fronts]


def _compute_correlation(first: Sequence[float], second: Sequence[float]) -> float:
    """Return Pearson's correlation, or 0 if a series is constant, as for a network that ignores W."""
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def _compare_after_switch(
    measurements: Measurements, recipe: str, switch_index: int, metric: str
) -> Comparison:
    """Compare `metric` in the last window after switch `switch_index` with the last window before it."""
    runs = [{row["slot"]: row[metric] for row in run} for run in measurements.responses.get(recipe, [])]
    return Comparison(
        f"gain in {_LABELS[metric]} "
        f"when W goes from {SWITCHES[switch_index - 1]:g} to {SWITCHES[switch_index]:g}",
        [[run[(switch_index + 1) * HOLD_SLOTS] - run[switch_index * HOLD_SLOTS] for run in runs]],
    )

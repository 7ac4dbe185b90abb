"""Results as DataFrames: a row for each episode, and paired differences between policies."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.evaluation.runner import Result
from slotwise_runtime.evaluation.statistics import RunningMoments

if TYPE_CHECKING:
    import pandas as pd

_DIFFERENCE_COLUMNS = (
    "policy", "preference", "baseline", "metric", "difference", "ci95", "low", "high", "episodes",
)  # fmt: skip


def tabulate_episodes(results: Sequence[Result]) -> "pd.DataFrame":
    """Return a row for each result and episode: `policy`, `preference`, `episode` and the cell's metrics."""
    import pandas as pd

    frames = [
        pd.DataFrame(
            {"policy": each.policy, "preference": each.preference, "episode": range(count), **metrics}
        )
        for each, metrics, count in zip(
            results, (each.episodes for each in results), _count_episodes(results), strict=True
        )
    ]
    return pd.concat([frame.astype({"preference": float}) for frame in frames], ignore_index=True)


def compare_results(results: Sequence[Result], baseline: str | Result) -> "pd.DataFrame":
    """Return a row for each other result and metric: its difference from `baseline`, episode by episode.

    `baseline` is a result, or the name of a policy among `results`. Of a policy with a result for each
    preference, that of the same preference is taken. `ci95` is the half-width of the 95% interval from `low`
    to `high`, by Student's t over the `episodes` in which the metric is defined for both.
    """
    import pandas as pd

    _count_episodes(results)
    baselines = [baseline] if isinstance(baseline, Result) else [r for r in results if r.policy == baseline]
    if not baselines:
        raise UserError(format_unknown_name("policy", str(baseline), {r.policy: None for r in results}))
    rows = []
    for result in results:
        if all(result is not each for each in baselines):
            matching = [each for each in baselines if each.preference == result.preference]
            for reference in matching or baselines:
                rows += _compare_pair(result, reference)
    frame = pd.DataFrame(rows, columns=_DIFFERENCE_COLUMNS)
    return frame.astype({"preference": float})


def _count_episodes(results: Sequence[Result]) -> list[int]:
    if isinstance(results, Result) or not results or not all(getattr(r, "episodes", None) for r in results):
        raise UserError("give the results as the list that api.evaluate returned")
    return [len(next(iter(result.episodes.values()))) for result in results]


def _compare_pair(result: Result, baseline: Result) -> list[tuple[Any, ...]]:
    counts = _count_episodes([result, baseline])
    if counts[0] != counts[1] or result.episodes.keys() != baseline.episodes.keys():
        raise UserError(
            f"{result.policy} has {counts[0]:,} episodes of {', '.join(result.episodes)}, and "
            f"{baseline.policy} has {counts[1]:,} of {', '.join(baseline.episodes)}: they cannot be paired"
        )
    preference = baseline.preference if result.preference is None else result.preference
    own, other = _linearize_scores(result.episodes), _linearize_scores(baseline.episodes)
    rows = []
    for metric in own:
        moments = RunningMoments()
        moments.add(own[metric] - other[metric])
        mean, half_width = float(moments.compute_mean()), float(moments.compute_ci95())
        interval = (half_width, mean - half_width, mean + half_width)
        rows.append((result.policy, preference, baseline.policy, metric, mean, *interval, int(moments.count)))
    return rows


def _linearize_scores(episodes: Mapping[str, Floats | Ints]) -> dict[str, Floats]:
    """Return `episodes`, with `urllc_score` replaced by samples whose mean is the pooled score.

    With s the pooled score, d an episode's packets delivered and n those delivered or expired, the delta
    method gives s + (d - s n) / mean(n).
    """
    samples: dict[str, Floats] = {name: values.astype(np.float64) for name, values in episodes.items()}
    if "urllc_score" in samples:
        delivered, ended = samples["delivered"], samples["delivered"] + samples["expired"]
        with np.errstate(invalid="ignore"):
            score = delivered.sum() / ended.sum()
            samples["urllc_score"] = score + (delivered - score * ended) / ended.mean()
    return samples

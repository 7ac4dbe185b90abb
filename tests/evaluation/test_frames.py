"""Per-episode results and paired differences, against scipy and the bootstrap."""

import numpy as np
import pytest
from scipy import stats

from slotwise_runtime import api
from slotwise_runtime.evaluation import runner


def test_episodes_average_to_the_result_across_batches(monkeypatch):
    monkeypatch.setattr(runner, "_BATCH_SIZE", 12)
    results = api.evaluate("cell-3", ["moq", "random"], [0, 1], episodes=10, slots=50)
    frame = api.tabulate_episodes(results)
    assert frame["episode"].tolist() == [*range(10)] * 3
    means = frame.groupby(["policy", "preference"], dropna=False, sort=False)["fairness"].mean()
    assert means.tolist() == pytest.approx([result.figures["fairness"] for result in results])


def test_a_paired_difference_has_the_interval_of_a_paired_t_test():
    results = api.evaluate("cell-3", ["moq", "round-robin"], [0, 1], episodes=10, slots=50)
    rows = api.compare_results(results, "moq").query("metric == 'throughput_mbps'")
    assert rows[["policy", "preference"]].to_numpy().tolist() == [["round-robin", 0], ["round-robin", 1]]
    test = stats.ttest_rel(*(results[index].episodes["throughput_mbps"] for index in (2, 1)))
    assert rows.iloc[1][["low", "high"]].tolist() == pytest.approx([*test.confidence_interval()])


def test_the_difference_of_pooled_scores_has_the_interval_of_the_bootstrap():
    first, second = api.evaluate("dense-12", ["grant-free", "round-robin"], episodes=400, slots=30)
    row = api.compare_results([first], second).set_index("metric").loc["urllc_score"]
    assert row["difference"] == pytest.approx(first.figures["urllc_score"] - second.figures["urllc_score"])
    resamples = np.random.default_rng(0).integers(400, size=(2000, 400))
    counts = [
        [each.episodes[key][resamples].sum(1) for key in ("delivered", "expired")] for each in (first, second)
    ]
    scores = [delivered / (delivered + expired) for delivered, expired in counts]
    assert row["ci95"] == pytest.approx(1.96 * np.std(scores[0] - scores[1]), rel=0.06)


def test_results_that_cannot_be_paired_are_refused():
    results = [api.evaluate("cell-3", ["random"], episodes=count, slots=5)[0] for count in (2, 3)]
    with pytest.raises(api.UserError, match="cannot be paired"):
        api.compare_results(results, results[0])
    with pytest.raises(api.UserError, match="did you mean 'random'"):
        api.compare_results(results, "randon")

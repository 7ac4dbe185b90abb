"""Intervals against scipy's, and the rule that turns them into verdicts."""

import pytest
from scipy import stats

from slotwise_trainer.experiments.reproduce.verdicts import (
    FAILS,
    HOLDS,
    UNTESTED,
    Claim,
    Comparison,
    estimate_mean,
)

POSITIVE, NEGATIVE, INCONCLUSIVE = (
    Comparison("x", [samples]) for samples in ([1, 1.1, 0.9], [-1, -1.1, -0.9], [1, -1, 0.5])
)


def test_one_scenario_has_students_interval():
    low, high = stats.ttest_1samp([0.1, 0.4, 0.3], 0).confidence_interval()
    assert estimate_mean([[0.1, 0.4, 0.3]]) == pytest.approx(((high + low) / 2, (high - low) / 2))


def test_two_scenarios_have_welchs_interval():
    first, second = [0.1, 0.4, 0.3], [5.0, 5.5]
    low, high = stats.ttest_ind(first, [-x for x in second], equal_var=False).confidence_interval()
    assert estimate_mean([first, second]) == pytest.approx(((high + low) / 4, (high - low) / 4))


@pytest.mark.parametrize(
    ("comparisons", "verdict"),
    [
        ([POSITIVE, POSITIVE], HOLDS),
        ([POSITIVE, INCONCLUSIVE], UNTESTED),
        ([POSITIVE, INCONCLUSIVE, NEGATIVE], FAILS),
        ([Comparison("a tie", [[0, 0]])], FAILS),
        ([Comparison("one seed", [[9], [9, 9]])], UNTESTED),
        ([Comparison("within a margin", [[-1, -1.1, -0.9]], lower_bound=-2)], HOLDS),
        ([POSITIVE, Comparison("not run", [[]])], UNTESTED),
        ([], UNTESTED),
    ],
)
def test_verdict(comparisons, verdict):
    assert Claim("", "", comparisons).verdict == verdict


def test_disqualified_claim_is_untested_and_lists_its_comparisons():
    claim = Claim("", "", [NEGATIVE], "Too short")
    assert claim.verdict == UNTESTED
    assert claim.evidence == "Too short; as they stand, the figures contradict it. x: -1.0000 ±0.2484."

import numpy as np
import pytest

from slotwise_runtime.daemon.waiting import SpinSelector
from slotwise_runtime.mac.events import Timing
from slotwise_runtime.metrics.counters import OutcomeCounter


def simulate_choices(*phases, spins_by_default=False):
    """Return the choices in phases of 20,000 slots. A phase has the late rates asleep and spinning."""
    rng, selector, timing, choices = (
        np.random.default_rng(0),
        SpinSelector(spins_by_default=spins_by_default),
        OutcomeCounter(),
        [],
    )
    for slot, late_rates in enumerate(np.repeat(phases, 20_000, axis=0)):
        choices.append(selector.select(slot, timing))
        timing.add(Timing.LATE_REPLY if rng.random() < late_rates[int(choices[-1])] else Timing.ON_TIME)
    return np.reshape(choices, (len(phases), -1))


@pytest.mark.parametrize("spins_by_default", [False, True])
def test_a_cell_that_is_nearly_on_time_keeps_its_default(spins_by_default):
    assert (simulate_choices((0.01, 0.01), spins_by_default=spins_by_default) == spins_by_default).all()


@pytest.mark.parametrize(("better", "worse"), [(0, 0.3), (0.05, 0.4), (0.5, 0.9)])
def test_the_better_way_is_followed_as_the_load_changes(better, worse):
    first, second, third = simulate_choices((worse, better), (better, worse), (worse, better)).mean(axis=1)
    assert first > 0.8 > 0.2 > second
    assert third > 0.8

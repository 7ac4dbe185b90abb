"""The shipped model, through the scheduler that the base station calls."""

import copy
from pathlib import Path

import numpy as np
import pytest

from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.metrics.downlink import compute_jain_index
from slotwise_runtime.models.manifest import SHIPPED, Model
from slotwise_runtime.models.network import ModelError
from slotwise_runtime.policies.downlink.moq import MoqScheduler
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs
from slotwise_runtime.traffic.queues import NO_DEVICE, SERVED, Queues
from support.downlink import create_queues
from support.models import create_failing_moq

BASELINES = ["max-weight", "proportional-fair", "expb", "round-robin", "random"]


@pytest.fixture(scope="module")
def scenario():
    return load_scenario("moq-paper")


@pytest.fixture(scope="module")
def scheduler(scenario):
    return MoqScheduler(Model.open(SHIPPED / "moq"), scenario)


def create_extreme_queues(devices):
    """Empty and overfull buffers, zero rates, and devices that were never served."""
    rng = np.random.default_rng(devices)
    backlog = rng.choice(np.array([0, 0, 1, 100, 1e6], np.float32), (50, devices))
    rate, *means = rng.choice(np.array([0, 0, 1e-30, 0.5, 30, 1e7], np.float32), (4, 50, devices))
    return create_queues(100, backlog, rate, means)


@pytest.mark.parametrize("devices", [1, 2, 8, 1024])
@pytest.mark.parametrize("preference", [0.0, 0.5, 1.0])
def test_never_picks_an_empty_buffer_while_another_has_data(scheduler, devices, preference):
    queues = create_extreme_queues(devices)
    with np.errstate(over="raise", divide="raise", invalid="raise"):
        choice = scheduler(queues, preference)
    assert np.array_equal(queues.backlog[np.arange(50), choice] > 0, queues.backlog.any(-1))


def test_scores_follow_the_devices_and_not_their_order_or_earlier_calls(scheduler):
    queues, order = create_extreme_queues(8), np.random.default_rng(0).permutation(8)
    scores = scheduler.compute_scores(queues, 0.3)
    permuted = Queues(100, queues.state[..., order].copy(), queues.shape)
    assert scheduler.compute_scores(permuted, 0.3) == pytest.approx(scores[:, order], rel=1e-3, abs=1e-2)
    assert np.array_equal(scheduler.compute_scores(queues, 0.3), scores)


def test_the_preference_still_acts_long_after_an_episode(scenario, scheduler):
    simulator = DownlinkSimulator(SampledInputs(scenario, Seed(0), 1))

    def measure_steady_state(preference):
        for slot in range(4000):
            if slot == 3000:
                simulator.totals[:] = 0
            simulator.step(scheduler(simulator.queues, preference))
        served = simulator.totals[SERVED, 0]
        return served.sum() * scenario.packet_bits / 1e6, compute_jain_index(served)

    (_, before), (slow, fair), (fast, _) = map(measure_steady_state, (1.0, 0.0, 1.0))
    assert fair > max(before + 0.02, 0.965)
    assert fast > slow + 0.05


@pytest.mark.parametrize("name", ["moq-paper", "cell-24", "cell:5:7"])
def test_matches_every_baseline_and_trades_in_one_direction(name):
    results = evaluate(
        load_scenario(name), [*BASELINES, "moq"], np.linspace(0, 1, 41), episodes=12, slots=500
    )
    mbps, fairness = np.array([(r.figures["throughput_mbps"], r.figures["fairness"]) for r in results]).T
    for baseline in range(5):
        assert mbps[5:][fairness[5:] >= fairness[baseline] - 0.002].max() >= 0.998 * mbps[baseline]
    assert np.diff(fairness[5:]).max() < 0.005


def test_a_model_with_other_features_is_refused(scenario):
    manifest = Model.open(SHIPPED / "moq").manifest
    manifest.inputs["names"][0] = "something else"
    with pytest.raises(UserError, match="other features"):
        MoqScheduler(Model(Path("old"), manifest), scenario)


def test_an_ineligible_device_is_equivalent_to_an_absent_one(scheduler):
    queues = create_extreme_queues(8)
    subset = np.array([1, 4, 5])
    expected = subset[scheduler(Queues(100, queues.state[..., subset].copy(), (50, 3)), 0.3)]
    queues.eligible = np.isin(np.arange(8), subset)
    assert scheduler(queues, 0.3).tolist() == expected.tolist()
    queues.eligible = 0
    assert set(scheduler(queues, 0.3)) == {NO_DEVICE}


def test_a_deep_copy_has_its_own_arrays(scheduler):
    queues = create_extreme_queues(2)
    expected = scheduler.compute_scores(queues, 0.0)
    scheduler(queues, 1.0)
    assert np.array_equal(copy.deepcopy(scheduler).compute_scores(queues, 0.0), expected)


def test_nan_raises_model_error_and_the_scheduler_stays_usable(scenario, tmp_path):
    scheduler = MoqScheduler(Model.open(Path(create_failing_moq(tmp_path / "model"))), scenario)
    queues = Queues.full(100, np.float32([[1, 9]]))
    for _ in range(2):  # The first call binds the arrays, and the second reuses them.
        with pytest.raises(ModelError, match="NaN"):
            scheduler(queues, 1.0)
        assert scheduler(queues, 0.5).tolist() == [1]

"""Path loss, fading and traces, against independently written formulas."""

import math

import numpy as np
import pytest
from scipy import special, stats

from slotwise_runtime.phy.fading import Channel
from slotwise_runtime.rng import BLOCK_SLOTS, Seed
from slotwise_runtime.scenario.link_budget import compute_mean_snr_db, compute_path_loss_db
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig
from support.downlink import create_scenario, create_trace_device


def sample_rates_mbps(device, episodes, blocks=1, **radio):
    channel = Channel(create_scenario(device, **radio), [device], Seed(1), episodes)
    return np.concatenate([channel.sample_block(n * BLOCK_SLOTS) for n in range(blocks)])[..., 0].astype(
        float
    )


@pytest.mark.parametrize(
    ("distance_m", "loss_db"), [(10, 72.9380), (100, 86.2362), (1000, 109.7252), (5000, 137.6794)]
)
def test_path_loss_has_the_values_of_ns3s_tests(distance_m, loss_db):
    assert compute_path_loss_db(distance_m, 5) == pytest.approx(loss_db, abs=1e-3)


def test_path_loss_is_continuous_at_the_breakpoint():
    breakpoint_m = 4 * 24 * 0.5 * 2e9 / 3e8
    assert compute_path_loss_db(breakpoint_m + 1e-6, 2) == pytest.approx(
        compute_path_loss_db(breakpoint_m, 2), abs=1e-6
    )


def test_the_papers_cell_has_the_reference_snrs():
    scenario = load_scenario("moq-paper")
    snrs = [compute_mean_snr_db(device, scenario.radio) for device in scenario.devices]
    assert snrs == pytest.approx([27.8, 60.1, 47.0, 41.9, 28.9, 48.3, 61.1, 41.9], abs=0.06)


def test_fading_power_is_exponential_from_the_first_slot_on():
    gains = (2 ** sample_rates_mbps(DownlinkDeviceConfig("a", 0, snr_db=10), 4000, blocks=2) - 1) / 10
    for slot in (0, 1, BLOCK_SLOTS, -1):
        assert stats.kstest(gains[slot], "expon").pvalue > 0.01


@pytest.mark.parametrize("correlation", [0, 0.5, 0.95, 1])
def test_fading_power_has_the_gauss_markov_memory_across_blocks(correlation):
    gains = (
        2
        ** sample_rates_mbps(DownlinkDeviceConfig("a", 0, snr_db=0), 6000, 2, fading_correlation=correlation)
        - 1
    )
    for first, lag in ((0, 1), (100, 10), (BLOCK_SLOTS - 1, 1), (BLOCK_SLOTS - 3, 8)):
        measured = np.corrcoef(gains[first], gains[first + lag])[0, 1]
        assert measured == pytest.approx(correlation ** (2 * lag), abs=0.04)


@pytest.mark.parametrize("snr_db", [-5, 10, 40])
def test_the_mean_rate_is_the_ergodic_capacity(snr_db):
    inverse = 10 ** (-snr_db / 10)
    capacity = 5 * math.exp(inverse) * special.exp1(inverse) / math.log(2)
    rates = sample_rates_mbps(
        DownlinkDeviceConfig("a", 0, snr_db=snr_db), 1000, bandwidth_mhz=5, fading_correlation=0
    )
    assert rates.mean() == pytest.approx(capacity, rel=0.005)


@pytest.mark.parametrize(
    ("unit", "value", "mbps"),
    [
        ("snr_db", 10 * math.log10(15), 40),
        ("mbps", 123.5, 123.5),
        ("mbps", 5000, 5000),
        ("cqi", 0, 0),
        ("cqi", 1, 1.523),
        ("cqi", 15, 55.547),
        ("cqi", 7.5, (14.766 + 19.141) / 2),
        ("cqi256", 15, 74.063),
    ],
)
def test_a_trace_without_fading_gives_its_own_rate(unit, value, mbps):
    assert sample_rates_mbps(
        create_trace_device([value], unit), 2, bandwidth_mhz=10, fading="none"
    ) == pytest.approx(mbps, 1e-5)


def test_fading_goes_on_top_of_a_trace_as_on_any_mean():
    plain = sample_rates_mbps(DownlinkDeviceConfig("a", 0, snr_db=10 * math.log10(7)), 4)
    assert sample_rates_mbps(create_trace_device([3], "mbps"), 4) == pytest.approx(plain, abs=1e-5)


def test_a_trace_starts_anywhere_keeps_its_sample_period_and_repeats():
    rates = sample_rates_mbps(
        create_trace_device(range(7), "mbps", sample_ms=10), 200, blocks=2, fading="none"
    )[1:]
    assert set(rates[0]) == set(range(7))
    assert (rates == (rates[0] + np.arange(len(rates))[:, None] // 10) % 7).all()

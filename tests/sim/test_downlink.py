"""The downlink simulator and its sampled inputs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from slotwise_runtime.policies.downlink.baselines import BASELINES
from slotwise_runtime.policies.downlink.rollout import simulate
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs
from support.downlink import create_scenario, create_trace_device


def test_arrivals_are_poisson():
    inputs = SampledInputs(create_scenario(DownlinkDeviceConfig("a", 2500, snr_db=0)), Seed(0), 400)
    arrivals = np.array([inputs.read_slot(slot)[0] for slot in range(500)])
    shares = [(arrivals == count).mean() for count in range(8)]
    assert shares == pytest.approx(stats.poisson.pmf(range(8), 2.5), abs=0.003)


def test_a_devices_draws_depend_on_its_name_and_not_on_the_others():
    a, b = (DownlinkDeviceConfig(name, 3000, snr_db=20) for name in "ab")
    inputs = [SampledInputs(create_scenario(*devices), Seed(3), 2) for devices in ([a], [b, a])]
    alone, shared = (np.array([*map(each.read_slot, range(300))]) for each in inputs)
    assert (alone[..., 0] == shared[..., 1]).all()
    assert (shared[..., 0] != shared[..., 1]).mean() > 0.8


def test_a_rate_of_exactly_n_packets_carries_n():
    for packets in range(1, 60):
        scenario = create_scenario(create_trace_device([packets], "mbps"), bandwidth_mhz=7, fading="none")
        (counts,) = simulate(SampledInputs(scenario, Seed(0), 1), [(BASELINES["round-robin"](Seed(0)), 0)], 1)
        assert counts.served.item() == packets


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    devices=st.lists(st.tuples(st.floats(0, 20_000), st.floats(-20, 60)), min_size=1, max_size=6),
    buffer=st.integers(1, 300),
    rule=st.sampled_from(list(BASELINES)),
    seed=st.integers(0, 1000),
)
def test_packets_are_conserved(devices, buffer, rule, seed):
    rows = [DownlinkDeviceConfig(f"d{k}", load, snr_db=snr) for k, (load, snr) in enumerate(devices)]
    simulator = DownlinkSimulator(SampledInputs(create_scenario(*rows, buffer_packets=buffer), Seed(seed), 3))
    queues, scheduler = simulator.queues, BASELINES[rule](Seed(seed))
    balance = np.full(queues.shape, float(buffer))
    for _ in range(60):
        simulator.step(scheduler(queues, 0))
        served, dropped, arrivals = simulator.outcome
        balance += arrivals - served - dropped
        assert (balance == queues.backlog).all()
        assert 0 <= balance.min() <= balance.max() <= buffer
        assert (served <= queues.rate).all()
        assert (served % 1 == 0).all()
        assert ((served > 0).sum(-1) <= 1).all()
        assert (balance[dropped > 0] == buffer).all()

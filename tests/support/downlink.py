"""Small downlink scenarios and queue states."""

import numpy as np

from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, DownlinkScenario, Radio, Trace
from slotwise_runtime.traffic.queues import Queues


def create_scenario(*devices, buffer_packets=100, **radio):
    """Return a scenario with 1 ms slots and 1,000-bit packets, so that 1 Mbit/s is one packet a slot."""
    return DownlinkScenario("test", 1.0, 500, Radio(**radio), 1000, buffer_packets, devices)


def create_trace_device(values, unit, sample_ms=1.0, packets_per_s=1000, name="a"):
    samples = np.array(values, "<f4").tobytes()
    return DownlinkDeviceConfig(name, packets_per_s, trace=Trace("log.csv", unit, sample_ms, samples, 0.0))


def create_queues(capacity, backlog, rate, means):
    """`means` holds the mean served, the mean arrivals and the mean rate."""
    queues = Queues.create(capacity, rate, backlog)
    queues.mean_served, queues.mean_arrivals, queues.mean_rate = means
    return queues

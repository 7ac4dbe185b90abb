"""The public interface of `Queues`."""

import numpy as np
import pytest

from slotwise_runtime.traffic.queues import Queues


def test_a_slot_sends_on_the_current_channel_and_then_admits_arrivals():
    queues = Queues.full(10, np.float32([[9.0, 9.0]]))
    served, dropped = queues.serve(np.array([0]), np.float32([[5, 2]]), np.float32([[3.9, 7.0]]))
    assert (served.tolist(), dropped.tolist(), queues.backlog.tolist()) == ([[3, 0]], [[2, 2]], [[10, 10]])
    assert queues.rate == pytest.approx(np.array([[3.9, 7.0]]))


def test_the_mean_served_is_an_average_for_1000_slots_and_then_a_moving_average():
    queues = Queues.full(100, np.float32([[0]]))
    for slot in range(3000):
        served = np.float32([[4 * (slot < 500)]])
        queues.advance(served, served, served)
        if slot == 999:
            assert queues.mean_served.item() == pytest.approx(2, rel=1e-4)
    assert queues.mean_served.item() == pytest.approx(2 * 0.999**2000, rel=1e-3)

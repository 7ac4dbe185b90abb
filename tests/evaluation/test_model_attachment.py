"""Users' arrival and error models, against counts that follow from their definitions."""

from itertools import cycle, repeat

import numpy as np
import pytest

from slotwise_runtime import api

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

UPLINK = {"devices": [{"name": "a", "period_ms": 1}, {"name": "b", "period_ms": 5, "probability": 0}]}
DOWNLINK = {"devices": [{"name": "a", "snr_db": 40, "packets_per_s": 0}], "radio": {"fading": "none"}}
NR = {"devices": [{"name": "a", "snr_db": 20, "traffic": "full-buffer"}], "radio": {"model": "nr"}}


def evaluate_devices(scenario, policy, **models):
    options = {"episodes": 3, "slots": 600}
    return api.evaluate(api.attach_models(scenario, **models), [policy], **options)[0].devices


def test_uplink_packets_arrive_and_fail_in_the_slots_of_their_models():
    device = evaluate_devices(
        UPLINK,
        "edf",
        arrivals={"a": lambda _: cycle([3, 0, 0, 1, 0, 1])},
        errors={"a": lambda _: cycle([0, 1, 1, 1, 1, 0])},
    )["a"]
    assert (device["delivered"], device["expired"]) == (200, 300)


def test_a_finite_model_is_followed_by_zeros():
    assert evaluate_devices(UPLINK, "edf", arrivals={"a": lambda _: np.ones(7)})["a"]["delivered"] == 7


def test_devices_share_draws_only_within_a_tuple():
    def generate_events(rng):
        return rng.random(600) < 0.1

    def count_packets(arrivals):
        return [
            d["delivered"] + d["expired"] for d in evaluate_devices(UPLINK, "edf", arrivals=arrivals).values()
        ]

    shared, separate = count_packets({("a", "b"): generate_events}), count_packets(generate_events)
    assert shared[0] == shared[1] == pytest.approx(60, rel=0.25)
    assert separate[0] != separate[1]
    assert separate == count_packets(generate_events)


def test_downlink_packets_arrive_and_wait_for_the_slots_of_their_models():
    def evaluate_device(errors):
        return evaluate_devices(
            DOWNLINK, "round-robin", arrivals=lambda _: cycle([2, 0, 0, 0, 0]), errors=errors
        )["a"]

    prompt, delayed = evaluate_device(None), evaluate_device(lambda _: cycle([1, 1, 1, 0, 1]))
    assert prompt["throughput_mbps"] == delayed["throughput_mbps"] == pytest.approx(0.4 * 700 / 1e3)
    assert delayed["delay_ms_p99"] == prompt["delay_ms_p99"] + 2


def test_nr_blocks_fail_by_either_model():
    def measure_mbps(**models):
        return evaluate_devices(NR, "round-robin", **models)["a"]["throughput_mbps"]

    assert measure_mbps(block_errors=lambda sinr_db, mcs, block_bits: np.zeros(len(mcs))) > measure_mbps() > 0
    assert measure_mbps(block_errors=lambda *_: 1) == measure_mbps(errors=lambda _: repeat(1)) == 0
    with pytest.raises(api.UserError, match="must return probabilities"):
        measure_mbps(block_errors=lambda sinr_db, *_: sinr_db)


@pytest.mark.parametrize(
    ("models", "cause"),
    [
        ({"arrivals": {"c": list}}, "unknown device 'c'"),
        ({"arrivals": [1, 0]}, "must be a function"),
        ({"arrivals": lambda _: 3}, "must yield a value for each slot"),
        ({"arrivals": lambda _: [[1, 2]]}, "must yield one number"),
        ({"arrivals": lambda _: [0, 0.5]}, "gives 0.5 in slot 1: expected a whole number"),
        ({"arrivals": lambda _: [17]}, "from 0 to 16"),
        ({"arrivals": lambda _: repeat(2)}, "averages 2 packets"),
        ({"errors": lambda _: [None]}, "expected a probability"),
        ({"errors": {"a": list, ("a", "b"): list}}, "has two error models"),
        ({"block_errors": max}, 'model = "nr"'),
    ],
)
def test_a_wrong_model_is_refused(models, cause):
    with pytest.raises(api.UserError, match=cause):
        api.attach_models(UPLINK, **models)


def test_a_live_cell_refuses_a_model():
    with pytest.raises(api.UserError, match="a live cell needs a scenario without one"):
        api.Cell(api.attach_models(UPLINK, errors=lambda _: [1]))

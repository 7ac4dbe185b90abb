"""Users' own policies are isolated from the simulator and from each other, and are validated."""

import numpy as np
import pytest
from msgspec.structs import replace

from slotwise_runtime import api
from slotwise_runtime.policies.registry import create_policy
from slotwise_runtime.policies.uplink.base import create_seat
from slotwise_runtime.rng import Seed

SHORT = {"episodes": 4, "slots": 100, "seed": 2}


class RoundRobin:
    device_index = -1

    def __call__(self, queues, preference):
        self.device_index += 1
        return np.full(len(queues.backlog), self.device_index % 3)


def test_a_custom_max_weight_equals_the_baseline():
    def schedule_max_weight(queues, preference):
        return (queues.backlog * queues.rate).argmax(-1)

    custom, built_in = api.evaluate("moq-paper", [schedule_max_weight, "max-weight"], [0.3], **SHORT)
    assert (custom.policy, custom.preference, built_in.preference) == ("schedule_max_weight", 0.3, None)
    assert (custom.figures, custom.devices) == (built_in.figures, built_in.devices)


@pytest.mark.parametrize("scheduler", [RoundRobin, RoundRobin(), RoundRobin().__call__])
@pytest.mark.parametrize("with_report", [False, True])
def test_runs_share_no_scheduler_state(scheduler, with_report, tmp_path):
    report = tmp_path / "report.html" if with_report else None
    first, second, built_in = api.evaluate(
        "cell-3", [("turns", scheduler), "round-robin"], [0, 1], **SHORT, report=report
    )
    assert first.policy == "turns"
    assert first.figures == second.figures == built_in.figures


def test_a_policy_that_writes_to_the_queues_changes_no_metric():
    def schedule_with_mutation(queues, preference):
        queues.rate *= queues.backlog
        queues.backlog[:] = 0
        return queues.rate.argmax(-1)

    custom, built_in = api.evaluate("cell-3", [schedule_with_mutation, "max-weight"], **SHORT)
    assert custom.figures == built_in.figures == api.evaluate("cell-3", ["max-weight"], **SHORT)[0].figures


def test_a_custom_sender_equals_the_baseline():
    class Oracle(api.Sender):
        def decide(self, holding, slots_left):
            return np.where(holding, slots_left, 99).argmin(-1)[:, None] == np.arange(holding.shape[-1])

    custom, built_in = api.evaluate("dense-28", [Oracle, "edf"], **SHORT)
    assert (custom.policy, custom.devices) == ("Oracle", built_in.devices)


def test_a_loaded_model_decides_as_in_evaluate():
    custom, built_in = api.evaluate("cell-3", [api.load_scheduler("moq", "cell-3"), "moq"], [0.2], **SHORT)
    assert custom.figures == built_in.figures


def create_sender_class(decide):
    return type("Custom", (api.Sender,), {"decide": decide})


def test_a_sender_that_writes_to_its_arguments_changes_no_metric():
    def decide_with_mutation(self, holding, slots_left):
        slots_left -= 1
        holding &= slots_left == 0
        return holding

    senders = map(
        create_sender_class, (decide_with_mutation, lambda self, holding, left: holding & (left == 1))
    )
    result, expected = api.evaluate("dense-28", [*senders], **SHORT)
    assert result == expected
    assert result.figures["urllc_score"] < 0.6


def test_a_sender_needs_no_call_to_super():
    class TimeDivision(api.Sender):
        def decide(self, holding, slots_left):
            return np.arange(len(self.seat.table)) == self.slot % len(self.seat.table)

    class WithoutSuper(TimeDivision):
        def __init__(self, seat):
            pass

        def hear(self, feedback):
            feedback[:] = 0

    result, expected = api.evaluate("dense-4", [WithoutSuper, TimeDivision], **SHORT)
    assert result.devices == expected.devices


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ([0, 2, 0, 0], "must return booleans"),
        (None, "must return booleans"),
        ([True] * 3, "broadcasts"),
        ([[1], [1, 0]], "must return an array"),
    ],
)
def test_an_invalid_sender_action_raises_user_error(action, cause):
    with pytest.raises(api.UserError, match=cause):
        api.evaluate("dense-4", [create_sender_class(lambda *_: action)], **SHORT)


def test_an_instance_that_cannot_be_copied_raises_user_error():
    scheduler = RoundRobin()
    scheduler.indices = (index for index in range(3))
    with pytest.raises(api.UserError, match="pass its class"):
        api.evaluate("cell-3", [scheduler], **SHORT)


def test_a_sender_that_sleeps_gets_the_calls_of_an_offline_simulation():
    scenario, calls = api.load_scenario("dense-4"), []

    class Recorder(api.Sender):
        def decide(self, holding, slots_left):
            calls.append((self.slot, slots_left.item(), self.draw_uniforms().item()))
            return False

        def hear(self, feedback):
            calls.append(feedback.tolist())

    policy = create_policy(Recorder, scenario)
    alone = replace(scenario, devices=scenario.devices[2:3])
    api.evaluate(alone, [Recorder], episodes=1, slots=30)
    expected, calls[:] = [*calls], []
    policy.create_sender(create_seat(scenario, [2], Seed(0))).hear(np.zeros((30, 1), np.int8))
    assert calls == expected
    assert len(expected) == 60

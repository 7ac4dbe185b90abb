"""A transmit mask saves network calls, and changes almost no decision."""

import pytest
from msgspec.structs import replace

from slotwise_runtime.models.manifest import SHIPPED, Model
from slotwise_runtime.policies.uplink.base import Seat
from slotwise_runtime.policies.uplink.rollout import iter_outcomes
from slotwise_runtime.policies.uplink.seqdqn import LearnedSender
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario


@pytest.mark.parametrize("name", ["dense-12", "dense-28", "sparse-20"])
def test_masks_change_under_one_in_ten_thousand_decisions_on_new_draws(name):
    table, model = load_scenario(name).devices, Model.open(SHIPPED / f"seqdqn-{name}")
    inputs = model.manifest.inputs
    devices = {device: spec | {"chances": None} for device, spec in inputs["devices"].items()}
    assert devices != inputs["devices"]
    unmasked = Model(model.directory, replace(model.manifest, inputs=inputs | {"devices": devices}))
    seat = Seat(table, range(len(table)), Seed(5), 100)
    masked_sender = LearnedSender(seat, model)
    difference_count = transmission_count = 0
    for outcome in iter_outcomes(LearnedSender(seat, unmasked), 200):
        sent = masked_sender.decide(outcome.holding, outcome.slots_left) & outcome.holding
        masked_sender.hear(outcome.feedback[None])
        difference_count += (sent != outcome.sent).sum()
        transmission_count += outcome.sent.sum()
    assert difference_count < 1e-4 * transmission_count


def test_an_agent_opens_no_session_that_it_does_not_run():
    seat = Seat(load_scenario("dense-12").devices, [0], Seed(0))
    sender = LearnedSender(seat, Model.open(SHIPPED / "seqdqn-dense-12"), open_network=None)
    assert [slots_left for slots_left in range(1, 16) if sender.decide_packet(slots_left)] == [15]

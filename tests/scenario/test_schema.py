"""The fingerprint of an uplink scenario."""

import pytest
from msgspec.structs import replace

from slotwise_runtime.scenario.load import load_scenario


@pytest.mark.parametrize(
    "keys", [{"reliability": 0.99}, {"events_per_slot": 0.01}, {"jitter_slots": 1}, {"error_rate": 0.1}]
)
def test_a_device_key_off_its_default_changes_the_table_hash(keys):
    scenario = load_scenario("dense-12")
    changed = replace(scenario, devices=(replace(scenario.devices[0], **keys), *scenario.devices[1:]))
    assert changed.compute_fingerprint()["device table"] != scenario.compute_fingerprint()["device table"]


def test_feedback_loss_is_fingerprinted_only_where_it_is_set():
    scenario = load_scenario("dense-12")
    assert "feedback_loss" not in scenario.compute_fingerprint()
    assert replace(scenario, feedback_loss=0.05).compute_fingerprint()["feedback_loss"] == "0.05"

"""`check` gives a verdict only on devices that it measured."""

import pytest

from slotwise_runtime.capacity import uplink
from slotwise_runtime.capacity.uplink_summary import describe_uplink_plan
from support.uplink import create_scenario


def test_a_device_without_packets_is_named_and_blocks_the_verdict():
    plan = uplink.check(
        create_scenario((10, 5, 0, 1), (20_000, 5, 0, 0.3)), policy_name="round-robin", timeout_s=0.01
    )
    text = "\n".join(part for part in describe_uplink_plan(plan) if isinstance(part, str))
    assert plan.unmeasured == ["dev2"]
    assert "too few packets" in text
    assert "It fits" not in text
    assert plan.next.startswith("slotwise evaluate")


def test_episodes_reach_a_late_deadline():
    plan = uplink.check(create_scenario((100, 10, 0, 1), *[(5000, 1, 4550, 1)] * 2), policy_name="tdma")
    assert plan.unmeasured == []
    assert sum(device["urllc_score"] for device in plan.devices[1:]) == pytest.approx(1)

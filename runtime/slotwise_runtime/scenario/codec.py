"""A scenario as the content of a message."""

import msgspec

from slotwise_protocol.codec import PeerError
from slotwise_runtime.scenario.schema import Scenario, UplinkScenario
from slotwise_runtime.scenario.user_models import check_no_models


def encode_scenario(scenario: Scenario) -> bytes:
    check_no_models(scenario, "a live cell")
    return msgspec.msgpack.encode(scenario)


def decode_scenario(content: bytes) -> Scenario:
    try:
        scenario: Scenario = msgspec.msgpack.decode(content, type=Scenario)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise PeerError(f"`scenario` is not a scenario: {error}") from None
    return scenario


def decode_uplink_scenario(content: bytes) -> UplinkScenario:
    scenario = decode_scenario(content)
    if not isinstance(scenario, UplinkScenario):
        raise PeerError(f"`scenario` is {scenario.name!r}, which is not on the uplink")
    return scenario

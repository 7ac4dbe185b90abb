"""The client of a cell's control socket. It imports little, so that the commands start quickly."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from slotwise_protocol import control
from slotwise_protocol.codec import PeerError, decode_response, encode
from slotwise_protocol.messages import VERSION
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.transport.dealer import open_dealer
from slotwise_runtime.transport.endpoints import Address, get_socket_path, is_listening

if TYPE_CHECKING:
    from slotwise_runtime.scenario.load import ScenarioSource
    from slotwise_runtime.scenario.schema import Scenario

_POLL_INTERVAL_S = 0.25
_TIMEOUT_S = 5.0
_SWAP_TIMEOUT_S = 120.0


class CellUnavailableError(UserError):
    """Nothing runs at the address, or it does not respond."""


class Operator:
    """One connection to a cell's control socket, open within a `with`. A refusal raises `UserError`."""

    def __init__(self, cell: str = "default", endpoint: str | None = None, key: Path | None = None) -> None:
        self._address = Address(cell, endpoint, key)
        self._path = get_socket_path(self._address.get_endpoint("control"))
        self._stack = ExitStack()

    def __enter__(self) -> "Operator":
        self._check_alive()
        self._dealer = self._stack.enter_context(open_dealer(self._address, "control", _POLL_INTERVAL_S))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def status(self) -> dict[str, Any]:
        return self._send_request(control.Status(VERSION))

    def set_preference(self, preference: float) -> dict[str, Any]:
        return self._send_request(control.Preference(VERSION, preference))

    def set_fairness(self, target: float) -> dict[str, Any]:
        return self._send_request(control.Fairness(VERSION, target))

    def swap(self, name: str | Path) -> dict[str, Any]:
        """The policy is tuned and checked here, where that costs the cell no slot."""
        scenario, _, allowed_code = self._describe_cell()
        spec = _resolve_policy(str(name), scenario, allowed_code)
        return self._send_request(control.Swap(VERSION, spec), _SWAP_TIMEOUT_S)

    def reconfigure(self, scenario: "ScenarioSource", policy: str | None = None) -> dict[str, Any]:
        """Replace an uplink's device table. The cell keeps its policy, unless that is for the old table."""
        from slotwise_runtime.policies import registry, user_code
        from slotwise_runtime.scenario.codec import encode_scenario
        from slotwise_runtime.scenario.load import load_scenario

        new, (old, running, allowed_code) = load_scenario(scenario), self._describe_cell()
        if new.link != old.link == "uplink":
            raise UserError(f"{new.name} is on the downlink, and this cell is on the uplink")
        spec = None
        if policy is None:
            with suppress(UserError):
                spec = running if user_code.is_code_spec(running) else registry.resolve_again(running, new)
        spec = spec or _resolve_policy(policy, new, allowed_code)
        request = control.Reconfigure(VERSION, encode_scenario(new), spec, registry.resolve_fallback(new))
        old_rows, new_rows = ({row.name: row for row in each.devices} for each in (old, new))
        return self._send_request(request, _SWAP_TIMEOUT_S) | {
            "previous_policy": running.name,
            "added": [name for name in new_rows if name not in old_rows],
            "removed": [name for name in old_rows if name not in new_rows],
            "edited": [name for name, row in new_rows.items() if old_rows.get(name, row) != row],
        }

    def stop(self) -> dict[str, Any]:
        """Returns once a local cell's name is free again."""
        status = self._send_request(control.Stop(VERSION))
        deadline = time.monotonic() + _TIMEOUT_S
        while self._path and self._path.exists() and time.monotonic() < deadline:
            time.sleep(0.005)
        return status

    def _describe_cell(self) -> "tuple[Scenario, PolicySpec, list[PolicySpec]]":
        from slotwise_runtime.scenario.codec import decode_scenario

        result = self._send_request(control.Describe(VERSION))
        running, *allowed_code = msgspec.convert(
            [result["policy"], *result.get("allowed_code", ())], list[PolicySpec]
        )
        return decode_scenario(result["scenario"]), running, allowed_code

    def _check_alive(self) -> None:
        if self._path and not is_listening(self._path):
            raise CellUnavailableError(
                f"no cell {self._address} is running. `slotwise run` and `slotwise bs` start one"
            )

    def _send_request(self, request: control.AnyRequest, timeout_s: float = _TIMEOUT_S) -> dict[str, Any]:
        deadline, is_sent = time.monotonic() + timeout_s, False
        while time.monotonic() < deadline:
            if not is_sent and (is_sent := self._dealer.is_connected(_POLL_INTERVAL_S)):
                self._dealer.send(encode([request]))
            if is_sent and (frame := self._dealer.receive()) is not None:
                return _decode_result(frame)
            self._check_alive()
        cause = "it is stalled, and may still act on this" if is_sent else "check that it runs, and the key"
        raise CellUnavailableError(f"the cell {self._address} did not answer in {timeout_s:g} s: {cause}")


def _resolve_policy(name: str | None, scenario: "Scenario", allowed_code: list[PolicySpec]) -> PolicySpec:
    """Code is not imported here. The cell has checked its `allowed_code`, and accepts no other."""
    from slotwise_runtime.policies import registry, user_code

    if name and user_code.is_code_reference(name):
        return user_code.select_allowed_spec(name, allowed_code)
    return registry.resolve_policy(name, scenario, live=True)


def _decode_result(frame: bytes) -> dict[str, Any]:
    try:
        response = decode_response(frame)[0]
    except PeerError as error:
        raise UserError(f"the response is not that of a base station's control socket: {error}") from None
    if response.error is not None:
        raise UserError(response.error)
    return response.result

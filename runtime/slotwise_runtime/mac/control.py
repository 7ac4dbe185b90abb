"""The operator's requests and their responses, whatever transport the cell's devices use."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from slotwise_protocol import control
from slotwise_protocol.codec import PeerError, VersionError, check_version, decode_request, encode
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError, describe_error
from slotwise_runtime.mac.cell import Cell
from slotwise_runtime.mac.config import shorten_traces
from slotwise_runtime.mac.events import CommandReceived
from slotwise_runtime.mac.link import Activation
from slotwise_runtime.mac.session import Outbox
from slotwise_runtime.metrics.status import CellStatus
from slotwise_runtime.policies.user_code import describe_refusal, is_code_spec
from slotwise_runtime.scenario.codec import encode_scenario
from slotwise_runtime.scenario.schema import DownlinkScenario, UplinkScenario


class ControlTarget(Protocol):
    """A base station or a bridge. `dropped` counts the messages that were not acted on, by cause."""

    @property
    def cell(self) -> Cell[Any]: ...

    @property
    def dropped(self) -> Counter[str]: ...

    @property
    def is_running(self) -> bool:
        """Whether slots are advancing."""

    def get_status(self, *, final: bool = False) -> CellStatus: ...

    def begin_swap(self, spec: PolicySpec) -> Future[Activation]: ...

    def begin_reconfiguration(self, request: control.Reconfigure) -> Future[Activation]: ...


class OperatorSettings(msgspec.Struct, frozen=True):
    """What the operator last set. Neither the fairness controller nor a fallback changes it."""

    policy: PolicySpec
    preference: float
    fairness_target: float | None
    scenario: UplinkScenario | None = None
    """The table that replaced the one with `original_fingerprint`."""
    original_fingerprint: dict[str, str] | None = None


@dataclass
class _Swap:
    route: bytes
    loading: Future[Activation]
    effective_slot: int | None = None


class ControlHandler:
    """Pass each frame to `handle_request`, call `advance_swap` between slots, and send the `responses`."""

    def __init__(self, target: ControlTarget, downlink: DownlinkScenario | None = None) -> None:
        """`downlink` is the scenario with the traces that the cell lacks. An operator tunes rules on it."""
        self._target, self._cell = target, target.cell
        self._downlink = downlink and shorten_traces(downlink)
        config = self._cell.config
        self.settings = OperatorSettings(config.policy, config.preference, config.fairness_target)
        self.responses: Outbox = []
        self.stop_requested = False
        self.annotate_status: Callable[[CellStatus], None] = lambda _: None
        """Adds to a status what only the daemon knows."""
        self._swap: _Swap | None = None

    def get_status(self, *, final: bool = False) -> dict[str, Any]:
        status = self._target.get_status(final=final)
        status.dropped_messages = dict(self._target.dropped)
        self.annotate_status(status)
        return status.to_dict()

    def handle_request(self, route: bytes, frame: bytes) -> None:
        try:
            request = decode_request(frame)[0]
            check_version(request.version)
            result = self._dispatch_request(route, request)
        except (PeerError, UserError) as error:
            if isinstance(error, PeerError):
                self._target.dropped["version" if isinstance(error, VersionError) else "malformed"] += 1
            self._send_response(route, control.Response(error=str(error)))
        else:
            if result is not None:
                self._send_response(route, control.Response(result))

    def advance_swap(self) -> None:
        """Activate a policy that has finished loading, and respond once it has decided a slot."""
        swap, cell = self._swap, self._cell
        if not swap or not swap.loading.done():
            return
        if swap.effective_slot is None:
            try:
                swap.effective_slot = swap.loading.result()()
            except (UserError, OSError) as error:
                self._swap = None
                self._send_response(
                    swap.route, control.Response(error=f"nothing was changed: {describe_error(error)}")
                )
                return
            config = cell.config
            self.settings = OperatorSettings(
                cell.policy_spec, self.settings.preference, cell.fairness_target,
                config.scenario if config.original_fingerprint else None, config.original_fingerprint,
            )  # fmt: skip
        if cell.slot > swap.effective_slot or not self._target.is_running:
            self._swap = None
            result = {"policy": cell.policy_spec.name, "effective_slot": swap.effective_slot}
            self._send_response(swap.route, control.Response(result, cell.failure))

    def _dispatch_request(self, route: bytes, request: control.AnyRequest) -> dict[str, Any] | None:
        """Return the result, or `None` if the response follows later."""
        cell = self._cell
        result: dict[str, Any] | None = None
        match request:
            case control.Status():
                return self.get_status()
            case control.Describe():
                return {
                    "scenario": encode_scenario(self._downlink or cell.config.scenario),
                    "policy": self.settings.policy,
                    "allowed_code": cell.config.allowed_code,
                }
            case control.Preference(preference=preference):
                result = cell.set_preference(preference)
                self.settings = replace(self.settings, preference=preference, fairness_target=None)
            case control.Fairness(target=target):
                result = cell.set_fairness_target(target)
                self.settings = replace(self.settings, fairness_target=target)
            case control.Swap() | control.Reconfigure() if self._swap:
                raise UserError("another swap or reconfiguration is under way")
            case control.Swap(policy=spec):
                self._check_code(spec)
                self._swap = _Swap(route, self._target.begin_swap(spec))
            case control.Reconfigure():
                self._check_code(request.policy)
                self._check_code(request.fallback)
                self._swap = _Swap(route, self._target.begin_reconfiguration(request))
            case control.Stop():
                self.stop_requested = True
                result = self.get_status(final=True)
        if cell.journal:
            cell.journal(CommandReceived(cell.slot, request))
        return result

    def _check_code(self, spec: PolicySpec) -> None:
        allowed = self._cell.config.allowed_code
        if is_code_spec(spec) and spec not in allowed:
            raise UserError(describe_refusal(spec.name, (each.name for each in allowed)))

    def _send_response(self, route: bytes, response: control.Response) -> None:
        self.responses.append((route, encode([response])))

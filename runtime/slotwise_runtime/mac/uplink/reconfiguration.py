"""A change of a running uplink cell's device table, from the operator's request to the switch."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from slotwise_protocol import control
from slotwise_protocol.limits import MAX_DEVICES
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.link import Activation, LinkHandler
from slotwise_runtime.mac.session_manager import TICK_S, SessionManager
from slotwise_runtime.mac.uplink.handler import UplinkHandler
from slotwise_runtime.scenario.addresses import check_loopback, check_no_loop
from slotwise_runtime.scenario.codec import decode_uplink_scenario
from slotwise_runtime.scenario.schema import UplinkScenario
from slotwise_runtime.scenario.validation import validate_scenario

_LAUNCH_TIMEOUT_S = 30.0
"""The wait for added devices in a cell with no grace period, whose launcher starts them."""


class TableNotice(NamedTuple):
    """Tells a launcher which agents to run: for a table in preparation, or for the one that `is_active`."""

    scenario: UplinkScenario
    is_active: bool


class Reconfiguration:
    """The connected devices load the new table, the added ones say hello, and then all switch in one slot.

    Call `handle_tick` until `result` is done. `check_table` raises `UserError` if the daemon cannot serve it.
    """

    def __init__(
        self,
        request: control.Reconfigure,
        link: LinkHandler,
        manager: SessionManager,
        notify: Callable[[TableNotice], None],
        check_table: Callable[[UplinkScenario], None],
    ) -> None:
        if not isinstance(link, UplinkHandler):
            raise UserError("this cell is on the downlink, where devices join and leave by themselves")
        self.scenario = validate_scenario(decode_uplink_scenario(request.scenario))
        self._cell, self._manager, self._fallback = link.cell, manager, request.fallback
        self._check_scenario()
        check_table(self.scenario)
        self._preparation = link.begin_swap(request.policy, self.scenario)
        manager.expect_devices(self.scenario, request.policy)
        grace_s = self._cell.config.grace_s
        self._remaining_s = _LAUNCH_TIMEOUT_S if grace_s is None else grace_s
        self.result: Future[Activation] = Future()
        self._notify = notify
        notify(TableNotice(self.scenario, is_active=False))

    def handle_tick(self) -> None:
        if not self._preparation.done():
            return
        self._remaining_s -= TICK_S
        if error := self._preparation.exception():
            self._manager.cancel_expected_devices()
            self._notify(TableNotice(self._cell.config.scenario, is_active=True))
            self.result.set_exception(error)
        elif self._manager.has_expected_devices or self._remaining_s <= 0:
            self.result.set_result(self._activate)

    def _check_scenario(self) -> None:
        cell, current = self._cell, self._cell.config.scenario
        if not cell.slot:
            raise UserError("the cell is still waiting for its devices: start it with the new table instead")
        for key in ("slot_ms", "feedback_loss"):
            if (requested := getattr(self.scenario, key)) != getattr(current, key):
                raise UserError(
                    f"{key} is {getattr(current, key):g} in the cell and {requested:g} in "
                    f"{self.scenario.name}. Only devices can change: give a TOML file with the cell's {key}"
                )
        if not cell.config.allow_remote:
            check_loopback(self.scenario.devices)
        if cell.config.grace_s is None:  # Its launcher runs every device on this host.
            check_no_loop(self.scenario.devices)
        if len({*cell.device_indices, *(device.name for device in self.scenario.devices)}) > MAX_DEVICES:
            raise UserError(
                f"a cell accounts for {MAX_DEVICES:,} device names at most, removed ones included"
            )

    def _activate(self) -> int:
        self._cell.replace_table(self.scenario, self._fallback)
        self._manager.apply_table()
        self._notify(TableNotice(self.scenario, is_active=True))
        return self._preparation.result()()

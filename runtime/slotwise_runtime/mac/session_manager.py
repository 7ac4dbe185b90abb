"""Admission and liveness: hellos, goodbyes and timeouts."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from slotwise_protocol import messages
from slotwise_protocol.codec import VersionError, check_version
from slotwise_protocol.limits import MAX_REASON_CHARACTERS
from slotwise_protocol.messages import Hello, Message
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.link import LinkHandler
from slotwise_runtime.mac.session import Session, SessionEvent, SessionState, SessionTable
from slotwise_runtime.scenario.schema import Scenario

log = logging.getLogger(__name__)

TICK_S = 0.05


def check_identity(message: Hello | messages.Fetch, certified_name: str | None) -> None:
    """`certified_name` is the name on the sender's key, where the transport has keys."""
    check_version(message.version)
    if certified_name is not None and certified_name != message.name:
        raise UserError(f"this key is that of {certified_name!r}, not of {message.name!r}")


@dataclass
class _ExpectedDevices:
    """The devices that a new table adds. Their hellos are held, with their routes, until it is active."""

    names: set[str]
    scenario: Scenario
    fingerprint: dict[str, str]
    policy: PolicySpec
    hellos: dict[str, tuple[bytes, Hello]] = field(default_factory=dict)


class SessionManager:
    """Keeps the session table and the cell's device list consistent. `instance` identifies this process."""

    def __init__(self, table: SessionTable, link: LinkHandler, instance: int, dropped: Counter[str]) -> None:
        self._table, self._link, self._cell = table, link, link.cell
        self.instance = instance
        self._dropped = dropped
        self._fingerprint = self._cell.config.scenario.compute_fingerprint()
        self._tick = self._last_join_tick = 0
        self._expected: _ExpectedDevices | None = None

    @property
    def is_ready(self) -> bool:
        """Whether slot 0 may begin: the scenario's devices are connected, or the grace period is over."""
        config = self._cell.config
        if all(device.is_connected for device in self._cell.devices[: len(config.scenario.devices)]):
            return True
        waited_s = (self._tick - self._last_join_tick) * TICK_S
        return config.grace_s is not None and bool(self._table.connected) and waited_s >= config.grace_s

    @property
    def has_expected_devices(self) -> bool:
        """Whether every device that `expect_devices` added is ready to join."""
        return not self._expected or len(self._expected.hellos) == len(self._expected.names)

    def get_scenario(self, name: str) -> Scenario:
        """Return the scenario with which the device `name` must join."""
        expected = self._expected
        return expected.scenario if expected and name in expected.names else self._cell.config.scenario

    def expect_devices(self, scenario: Scenario, policy: PolicySpec) -> None:
        """Let the devices that `scenario` adds load `policy`. They join in `apply_table`."""
        names = {row.name for row in scenario.devices} - {
            row.name for row in self._cell.config.scenario.devices
        }
        self._expected = _ExpectedDevices(names, scenario, scenario.compute_fingerprint(), policy)

    def cancel_expected_devices(self) -> None:
        self._expected = None

    def apply_table(self) -> None:
        """End the sessions of the devices that left the cell's table, and open those of the expected ones."""
        expected = self._expected
        assert expected
        self._expected, self._fingerprint = None, expected.fingerprint
        for session in [*self._table.by_index.values()]:
            if not self._cell.devices[session.device_index].is_listed:
                self._table.send(session.route, [messages.Goodbye(self._cell.slot)])
                self.disconnect(session, SessionEvent.GOODBYE)
        for route, hello in expected.hellos.values():
            if route not in self._table.by_route:
                self._open_session(route, hello)

    def repeat_welcomes(self) -> None:
        """Restart every device's hello timer, so that no hello falls into the slots before its first poll."""
        for session in self._table.connected:
            self._send_welcome(session)

    def handle_hello(self, route: bytes, hello: Hello, certified_name: str | None) -> None:
        seed, spec, expected = self._cell.config.seed, self._cell.policy_spec, self._expected
        holder = self._table.by_index.get(self._cell.device_indices.get(hello.name, -1))
        is_repeated = holder and holder.hello.instance == hello.instance
        expected = expected if expected and hello.name in expected.names else None
        try:
            check_identity(hello, certified_name)
            spec, keys = (expected.policy, expected.fingerprint) if expected else (spec, self._fingerprint)
            # A device with a session learns of a new table in its next poll.
            if expected or not is_repeated:
                source = hello.downloaded_from
                if source is not None and (source != self.instance or hello.scenario != keys):
                    return self._table.send(route, [messages.Outdated()])
                self._check_terms(hello, self.get_scenario(hello.name), keys, spec)
            if self._table.by_route.get(route, holder) is not holder:
                raise UserError("one connection serves one device")
            if holder and is_repeated:
                self._table.set_route(holder, route)
                if hello.entry:
                    holder.hello = hello
                self.mark_alive(holder, hello)
                self._send_welcome(holder)
            elif holder and holder.state is SessionState.CONNECTED:
                # The holder may have died a moment ago. A frame to it either fails or gets a reply.
                holder.challenger_route = route
                self._send_welcome(holder)
            elif (hello.seed, hello.policy) != (seed, spec.fingerprint):
                self._table.send(route, [messages.Offer(seed, spec)])
            elif expected:
                expected.hellos[hello.name] = route, hello
            else:
                self._open_session(route, hello)
        except (UserError, VersionError) as error:
            self.send_refusal(route, hello.name, str(error))
        return None

    def mark_alive(self, session: Session, message: Message) -> None:
        """Reset the inactivity timer of `session`, and reconnect it if it timed out.

        A `Hello` that arrives while a reply is outstanding does not reset the timer, because that would let
        a device block a lockstep slot indefinitely.
        """
        if session.state is SessionState.SILENT:
            self._link.connect_device(session.hello)
            self._table.apply(session, SessionEvent.MESSAGE)
            session.consecutive_misses = 0
            self._log_event(logging.INFO, session, "back", "is back")
        elif isinstance(message, Hello) and session.replied_slot < session.polled_slot:
            return
        session.last_message_tick = self._tick
        if session.challenger_route:
            reason = f"a live device is already named {session.name!r}"
            self.send_refusal(session.challenger_route, session.name, reason)
            session.challenger_route = None

    def disconnect(self, session: Session, event: SessionEvent) -> None:
        self._table.apply(session, event)
        session.challenger_route = None
        self._link.disconnect_device(session, is_permanent=event is SessionEvent.GOODBYE)
        if event is SessionEvent.GOODBYE:
            self._log_event(logging.INFO, session, "left", "left")
        else:
            self._log_event(logging.WARNING, session, "silent", "is silent")

    def handle_tick(self) -> None:
        """Call this every `TICK_S` seconds: it disconnects the devices that have timed out."""
        self._tick += 1
        get_timeout_s = self._link.get_inactivity_timeout_s
        for session in self._table.connected:
            inactive_s = (self._tick - session.last_message_tick) * TICK_S
            if inactive_s > 1 and inactive_s > get_timeout_s(session):
                self.disconnect(session, SessionEvent.TIMEOUT)

    def send_refusal(self, route: bytes, name: str, reason: str) -> None:
        self._dropped["refused"] += 1
        self._table.send(route, [messages.Refusal(reason[:MAX_REASON_CHARACTERS])])
        log.warning(f"refused {name}: {reason}", extra={"event": "refused", "device": name})

    def _check_terms(self, hello: Hello, scenario: Scenario, keys: dict[str, str], spec: PolicySpec) -> None:
        """`keys` is the fingerprint of `scenario`."""
        config, fingerprint = self._cell.config, spec.fingerprint
        for key, value in keys.items():
            if hello.scenario.get(key) != value:
                raise UserError(
                    f"the scenario differs: its {key} is {value} at the base station "
                    f"({scenario.name}), and {hello.scenario.get(key)} at the device"
                )
        if not hello.adopts and hello.seed not in (None, config.seed):
            raise UserError(f"the seed is {config.seed} at the base station, and {hello.seed} at the device")
        if not hello.adopts and hello.policy not in (None, fingerprint):
            raise UserError(
                f"the policy differs: its model or rule is {fingerprint} at the base station, "
                f"and {hello.policy} at the device. Leave --policy out to take the cell's"
            )

    def _open_session(self, route: bytes, hello: Hello) -> None:
        session = Session(hello, route, self._link.connect_device(hello), last_message_tick=self._tick)
        if previous := self._table.by_index.get(session.device_index):
            self._table.apply(previous, SessionEvent.REPLACED)
        self._table.add(session)
        self._table.apply(session, SessionEvent.MESSAGE)
        self._link.start_session(session)
        self._last_join_tick = self._tick
        self._send_welcome(session)
        if self._cell.slot:
            self._log_event(logging.INFO, session, "joined", "joined")

    def _send_welcome(self, session: Session) -> None:
        cell = self._cell
        terms = (cell.config.seed, self._fingerprint, cell.policy_spec.fingerprint)
        self._table.send(
            session.route, [messages.Welcome(messages.VERSION, self.instance, cell.slot, *terms)]
        )

    def _log_event(self, level: int, session: Session, event: str, description: str) -> None:
        extra = {"event": event, "device": session.name, "slot": self._cell.slot}
        log.log(level, f"{session.name} {description}, in slot {self._cell.slot}", extra=extra)

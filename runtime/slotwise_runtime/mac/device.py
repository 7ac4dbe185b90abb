"""A device's side of the protocol, for either link: join, reply to each poll once, and join again."""

import logging
from abc import ABC, abstractmethod
from typing import NamedTuple

from slotwise_protocol import messages
from slotwise_protocol.codec import PeerError, decode_at_device, encode
from slotwise_protocol.messages import Message
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.datagrams import DatagramBatch
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, Scenario, UplinkDeviceConfig

log = logging.getLogger(__name__)

WARMUP_POLLS = 40


class DeviceConfig(NamedTuple):
    """`seed` and `policy` are loaded before the first hello, and are required unless the device `adopts`.

    Where they are `None`, they are taken from the base station. `instance` identifies the process, and
    `downloaded_from` the base station that sent the scenario, if one did.
    """

    name: str
    instance: int
    pid: int | None = None
    seed: int | None = None
    policy: PolicySpec | None = None
    adopts: bool = False
    downloaded_from: int | None = None
    allow_remote: bool = False


class DeviceRadio(ABC):
    """The part of a device that differs between the downlink and the uplink."""

    policy_spec: PolicySpec | None = None
    new_fingerprint: dict[str, str] | None = None
    """That of the scenario with which the base station replaced the device's own."""
    new_row: UplinkDeviceConfig | None = None
    """The device's row of that scenario."""

    @abstractmethod
    def reset(self, seed: int, spec: PolicySpec) -> None:
        """Load the policy `spec`, and forget every slot."""

    @abstractmethod
    def handle_poll(self, slot: int, poll: list[messages.ToDevice]) -> list[Message]:
        """Return the frame that replies to `slot`. `poll` holds the messages that came before `Slot`."""

    @abstractmethod
    def run_deferred_work(self, slot: int) -> Message | None:
        """Do the work that can wait until the reply to `slot` is sent, and return a message if it has one."""

    @abstractmethod
    def warm_up(self) -> None:
        """Reply to made-up polls after `reset`, and forget them.

        A forked process's first polls cause page faults, which would make their slots late.
        """

    def get_first_wake_slot(self) -> int:
        return 0

    def build_entry(self, slot: int) -> messages.Entry | None:
        """Return the `entry` of a hello that follows `slot`, which is -1 before the first poll."""
        return None

    def add_datagrams(self, batch: DatagramBatch) -> Message | None:
        """Queue the datagrams of an uplink device's ingress, and return an announcement that cannot wait."""
        return None

    def handle_notification(self, message: messages.ToDevice) -> None:
        raise PeerError(f"a frame cannot end with {type(message).__name__}")


class Device:
    """Send `build_hello()` first and after each timeout, and whatever the other methods return."""

    def __init__(self, scenario: Scenario, config: DeviceConfig, radio: DeviceRadio) -> None:
        self.config = config
        self.radio = radio
        self.delivered: list[tuple[str, bytes]] = []
        """The downlink's payloads that wait for the egress, each with the device's name."""
        self._next_datagram = 0
        self.has_ended = False
        self.is_outdated = False
        """Whether its downloaded scenario is no longer the cell's."""
        self.reply_count = 0
        self.dropped_count = 0
        self.slot = -1
        """The latest slot that it has replied to."""
        self.link = scenario.link
        self._row = next(row for row in scenario.devices if row.name == config.name)
        self._fingerprint = scenario.compute_fingerprint()
        self._seed, self._adopts = config.seed, config.adopts
        self._station_instance: int | None = None
        self._reply: bytes | None = None
        if config.seed is not None and config.policy is not None:
            radio.reset(config.seed, config.policy)
            radio.warm_up()

    @property
    def row(self) -> DownlinkDeviceConfig | UplinkDeviceConfig:
        """The device's entry in the cell's present scenario."""
        return self.radio.new_row or self._row

    def add_datagrams(self, batch: DatagramBatch) -> bytes | None:
        """Return the frame to send, if any."""
        message = self.radio.add_datagrams(batch)
        return encode([message]) if message and self._station_instance is not None else None

    def build_hello(self) -> bytes:
        config = self.config
        spec = self.radio.policy_spec or config.policy
        hello = messages.Hello(
            messages.VERSION, config.name, config.instance, self.radio.new_fingerprint or self._fingerprint,
            seed=self._seed, policy=spec.fingerprint if spec else None, adopts=self._adopts, pid=config.pid,
            downloaded_from=config.downloaded_from,
        )  # fmt: skip
        if self.radio.policy_spec:
            hello.entry = self.radio.build_entry(self.slot)
            hello.wake_slot = self.radio.get_first_wake_slot() if self.slot < 0 else 0
        return encode([hello])

    def build_goodbye(self) -> bytes:
        return encode([messages.Goodbye(max(self.slot, 0))])

    def receive(self, frame: bytes) -> bytes | None:
        """Return the frame to send back, if any. Raises `UserError` if the base station refuses it."""
        try:
            poll = decode_at_device(frame)
            last = poll.pop()
            if not isinstance(last, messages.Slot):
                return self._handle_message(last)
            if self._station_instance is None:
                return self.build_hello()
            if last.slot > self.slot:
                self._reply = encode(self.radio.handle_poll(last.slot, poll))
                self.slot = last.slot
                self.reply_count += 1
            elif last.slot < self.slot:
                raise PeerError(f"the poll of slot {last.slot} arrived after that of slot {self.slot}")
        except PeerError:
            self.dropped_count += 1
            return None
        return self._reply

    def run_deferred_work(self) -> bytes | None:
        """Call this after sending a reply, and after each timeout."""
        message = self.radio.run_deferred_work(max(self.slot, 0)) if self.radio.policy_spec else None
        return encode([message]) if message else None

    def _handle_message(self, message: messages.ToDevice) -> bytes | None:
        spec = self.radio.policy_spec
        match message:
            case messages.Offer():
                self._reset(message.seed, message.policy)
                self._adopts, self._station_instance = True, None
                return self.build_hello()
            case messages.Welcome(instance=instance) if self._seed is not None and spec is not None:
                if instance != self._station_instance:
                    self._reset(self._seed, spec)
                    self._adopts, self._station_instance, self._next_datagram = True, instance, 0
                    log.info(f"{self.config.name} joined in slot {message.slot}", extra={"event": "joined"})
            case messages.Datagrams(packet=packet, payloads=payloads) if self.link == "downlink":
                new_payloads = payloads[max(self._next_datagram - packet, 0) :]
                self.delivered += [(self.config.name, payload) for payload in new_payloads]
                self._next_datagram = max(self._next_datagram, packet + len(payloads))
            case messages.Refusal(reason=reason):
                raise UserError(f"the base station refused {self.config.name}: {reason}")
            case messages.Goodbye():
                self.has_ended = True
            case messages.Outdated() if self.config.downloaded_from is not None:
                self.is_outdated = True
            case _:
                self.radio.handle_notification(message)
        return None

    def _reset(self, seed: int, spec: PolicySpec) -> None:
        loaded = self.radio.policy_spec
        if self.slot >= 0 or seed != self._seed or loaded is None or loaded.fingerprint != spec.fingerprint:
            self.radio.reset(seed, spec)
            self.radio.warm_up()
        self._seed, self.slot, self._reply = seed, -1, None

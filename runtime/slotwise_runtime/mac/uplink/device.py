"""An uplink device: its own traffic, its own policy, and of the other devices only the public feedback."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass

import numpy as np

from slotwise_protocol import messages
from slotwise_protocol.codec import PeerError, decode_at_device, encode
from slotwise_protocol.limits import MAX_REASON_CHARACTERS, MAX_SLEEP_SLOTS
from slotwise_protocol.messages import Message
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.datagrams import DatagramBatch
from slotwise_runtime.mac.device import WARMUP_POLLS, DeviceConfig, DeviceRadio
from slotwise_runtime.mac.download import Downloader
from slotwise_runtime.mac.uplink.datagram_queue import DatagramQueue
from slotwise_runtime.policies import registry
from slotwise_runtime.policies.base import Policy
from slotwise_runtime.policies.uplink.base import Seat, Sender, create_seat
from slotwise_runtime.policies.uplink.exploration import SilentSender
from slotwise_runtime.policies.uplink.feedback_loss import FeedbackReceiver
from slotwise_runtime.policies.uplink.own_packets import create_live_sender
from slotwise_runtime.policies.user_code import is_code_spec
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.addresses import check_loopback
from slotwise_runtime.scenario.codec import decode_uplink_scenario
from slotwise_runtime.scenario.schema import UplinkScenario
from slotwise_runtime.traffic.arrivals import NO_PACKET
from slotwise_runtime.traffic.lookahead import PacketLookahead, PacketWindow

# A load holds the interpreter for some slots. It begins in a sleep this long, or after this many requests.
_LOAD_SLOTS, _LOAD_REQUESTS = 8, 4


@dataclass
class _PendingPolicy:
    spec: PolicySpec
    scenario: UplinkScenario
    sender: Future[Sender] | None = None
    request_count: int = 0
    is_requested: bool = False


class UplinkRadio(DeviceRadio):
    """`executor` loads the next policy beside the running one. `get_time` is a monotonic clock in seconds."""

    def __init__(
        self,
        scenario: UplinkScenario,
        config: DeviceConfig,
        downloader: Downloader,
        executor: Executor,
        get_time: Callable[[], float],
    ) -> None:
        self._scenario, self._own_spec, self._executor = scenario, config.policy, executor
        self._name, self._downloader = config.name, downloader
        self._allow_remote = config.allow_remote
        self._datagrams = DatagramQueue(get_time)
        self._pending: _PendingPolicy | None = None
        self.delivered_packet = NO_PACKET
        self.fault: messages.Fault | None = None

    def reset(self, seed: int, spec: PolicySpec) -> None:
        self._load_seat(Seed(seed))
        self.switch_slot: int | None = None
        self.sender = self.load_sender(spec, self.seat)
        self.policy_spec = spec
        self._pending, self._sender_table = None, self.seat.table
        self._datagrams.restart()
        self._rewind()

    def warm_up(self) -> None:
        sender, slot, self._has_ingress = self.sender, 0, False
        if self.policy_spec and is_code_spec(self.policy_spec):
            # A user's code may keep state outside its instance, so it gets no made-up slot.
            self.sender = SilentSender(self.seat)
        for _ in range(WARMUP_POLLS):
            feedback = messages.Feedback(self.sender.slot, bytes(slot - self.sender.slot))
            encode(self.handle_poll(slot, decode_at_device(encode([feedback, messages.Slot(slot)]))))
            self.run_deferred_work(slot)
            slot = self._wake_slot
        self.sender = sender
        self._rewind()

    def get_first_wake_slot(self) -> int:
        return 0 if self._has_ingress else self._find_wake_slot(NO_PACKET, -1)

    def add_datagrams(self, batch: DatagramBatch) -> Message | None:
        return self._datagrams.build_arrivals() if self._datagrams.add_batch(batch) else None

    def load_policy(self, spec: PolicySpec) -> Policy:
        """Only the device's own configuration names a directory. Any other model is downloaded."""
        if self._own_spec and self._own_spec.fingerprint == spec.fingerprint:
            return registry.load_policy(self._own_spec, "uplink")
        model = None if spec.model is None else self._downloader.download_model(spec)
        return registry.load_policy(spec, "uplink", model)

    def load_sender(self, spec: PolicySpec, seat: Seat) -> Sender:
        if spec == registry.UNTRAINED:
            raise UserError("this cell learns over the air: start the device with --learn --out RUN")
        if not self._allow_remote:
            check_loopback([seat.table[seat.devices[0]]], ["ingress"])
        try:
            return create_live_sender(self.load_policy(spec), seat)
        except ModuleNotFoundError as error:
            raise UserError(
                f"{spec.name} needs {error.name}, which this device's install lacks: run `pip install "
                f"{error.name}` there, or give the cell a policy that needs none, such as tdma"
            ) from None

    def restart_sender(self, slot: int) -> None:
        self.sender.start(slot)
        self._since_slot = slot

    def handle_notification(self, message: messages.ToDevice) -> None:
        if not isinstance(message, messages.Prepare):
            return super().handle_notification(message)
        scenario = decode_uplink_scenario(message.scenario) if message.scenario else self._scenario
        if not self._pending or (self._pending.spec, self._pending.scenario) != (message.policy, scenario):
            self._pending = _PendingPolicy(message.policy, scenario)
        self._pending.request_count += 1
        self._pending.is_requested = True
        return None

    def handle_poll(self, slot: int, poll: list[messages.ToDevice]) -> list[Message]:
        for message in poll:
            if isinstance(message, messages.Ack) and message.packet > self.delivered_packet:
                self.delivered_packet = message.packet
            elif (
                isinstance(message, messages.Switch) and message.scenario and message.slot != self.switch_slot
            ):
                self._switch_table(decode_uplink_scenario(message.scenario), message.traffic_slot)
        held = self._find_held_packet(slot, poll)
        try:
            self.observe_poll(slot, poll)
            transmits = self.decide(held.end_slot - slot if held else 0)
        except (UserError, OSError) as error:
            assert self.policy_spec
            self.fault = messages.Fault(
                slot, self.policy_spec.fingerprint, str(error)[:MAX_REASON_CHARACTERS]
            )
            self.sender, transmits = SilentSender(self.seat), False
            self.restart_sender(slot)
        frame = (self._build_own_reply if self._has_ingress else self._build_reply)(slot, held, transmits)
        if self.fault:
            frame.insert(0, self.fault)
        if poll and isinstance(poll[-1], messages.Assignment):
            return [*self.build_results(poll[-1]), *frame]
        return frame

    def observe_poll(self, slot: int, poll: list[messages.ToDevice]) -> None:
        """Bring the sender up to `slot`, through any switch of policy and the feedback that it missed."""
        for message in poll:
            if isinstance(message, messages.Feedback) and message.slot + len(message.heard) == slot:
                if message.slot > self.sender.slot:
                    self.restart_sender(message.slot)
                if unseen := message.heard[self.sender.slot - message.slot :]:
                    self._receiver.forward_feedback(
                        self.sender, np.ndarray((len(unseen), 1), np.int8, unseen)
                    )
            elif isinstance(message, messages.Switch) and message.slot != self.switch_slot:
                self._switch_policy(message)
        if self.sender.slot != slot:
            self.restart_sender(slot)

    def decide(self, slots_left: int) -> bool:
        """Return whether to transmit. `slots_left` is 0 if the buffer is empty."""
        return slots_left > 0 and self.sender.decide_packet(slots_left)

    def build_results(self, assignment: messages.Assignment) -> list[Message]:
        """A device that does not learn declines its exploration phase."""
        return [messages.Result(assignment.slot, assignment.phase)]

    def run_deferred_work(self, slot: int) -> Message | None:
        if not self._has_ingress:
            self._packets.prefetch(slot)
        pending = self._pending
        if not pending or not pending.is_requested:
            return None
        if not pending.sender and (
            self._wake_slot - slot >= _LOAD_SLOTS or pending.request_count >= _LOAD_REQUESTS
        ):
            seat = self._create_seat(pending.scenario, self.seat.seed)
            pending.sender = self._executor.submit(self.load_sender, pending.spec, seat)
        if not pending.sender or not pending.sender.done():
            return None
        pending.is_requested = False
        try:
            pending.sender.result()
        except (UserError, OSError, PeerError) as error:
            self._pending = None
            return messages.Prepared(slot, pending.spec.fingerprint, str(error)[:MAX_REASON_CHARACTERS])
        return messages.Prepared(slot, pending.spec.fingerprint)

    def _find_held_packet(self, slot: int, poll: list[messages.ToDevice]) -> PacketWindow | None:
        if self._has_ingress:
            state = next((each for each in poll if isinstance(each, messages.Queue)), None)
            return self._datagrams.apply_state(state) if state else None
        window = self._packets.get_next_window(self.delivered_packet, slot)
        return window if window and window.first_slot <= slot else None

    def _build_reply(self, slot: int, held: PacketWindow | None, transmits: bool) -> list[Message]:
        self._wake_slot = self._find_wake_slot(self.delivered_packet, slot)
        if not (held and transmits):
            return [messages.Wait(slot, self._wake_slot, self._since_slot)]
        wake_slot = self._find_wake_slot(held.packet, slot)
        return [messages.Transmit(slot, held.packet, wake_slot, self._since_slot, self._wake_slot)]

    def _build_own_reply(self, slot: int, held: PacketWindow | None, transmits: bool) -> list[Message]:
        """Only a poll tells the device that a packet has left, so it asks for one as soon as that can be."""
        wake_slot = slot + 1
        if not self._datagrams:
            wake_slot = slot + self.sender.max_sleep_slots
        elif held and not transmits and wake_slot < held.end_slot:
            transmit_slot = self.sender.get_next_transmit_slot(wake_slot, held.end_slot - wake_slot)
            wake_slot = min(transmit_slot, held.end_slot, slot + self.sender.max_sleep_slots)
        self._wake_slot = wake_slot
        reply: Message = messages.Wait(slot, wake_slot, self._since_slot)
        if held and transmits:
            payload = self._datagrams.get_payload_to_transmit()
            reply = messages.Transmit(slot, held.packet, wake_slot, self._since_slot, wake_slot, payload)
        arrivals = self._datagrams.build_arrivals()
        return [arrivals, reply] if arrivals else [reply]

    def _create_seat(self, scenario: UplinkScenario, seed: Seed) -> Seat:
        names = [device.name for device in scenario.devices]
        if self._name not in names:
            raise PeerError(f"the table {scenario.name!r} has no device {self._name!r}")
        return create_seat(scenario, [names.index(self._name)], seed)

    def _load_seat(self, seed: Seed) -> None:
        self.seat = self._create_seat(self._scenario, seed)
        self._receiver = FeedbackReceiver(self.seat)

    def _restart_traffic(self, first_slot: int) -> None:
        row = self.seat.table[self.seat.devices[0]]
        self._packets = PacketLookahead(row, self.seat.seed, MAX_SLEEP_SLOTS, first_slot)
        self._traffic_slot, self.delivered_packet = first_slot, NO_PACKET
        self._has_ingress = row.ingress is not None
        if not self._has_ingress:
            self._datagrams.clear()

    def _switch_table(self, scenario: UplinkScenario, traffic_slot: int) -> None:
        if scenario.devices != self.seat.table:
            self._scenario, self.new_fingerprint = scenario, scenario.compute_fingerprint()
            self._load_seat(self.seat.seed)
            self.new_row = scenario.devices[self.seat.devices[0]]
        if traffic_slot != self._traffic_slot:
            self._restart_traffic(traffic_slot)

    def _rewind(self) -> None:
        self.fault = None
        self._restart_traffic(0)
        self._packets.prefetch(0)
        self._wake_slot = MAX_SLEEP_SLOTS
        self.restart_sender(0)

    def _find_wake_slot(self, after_packet: int, slot: int) -> int:
        """Return the first slot after `slot` in which the device might send a packet after `after_packet`."""
        sender = self.sender
        latest_slot = min(slot + sender.max_sleep_slots, self._packets.horizon_slot)
        for packet, first_slot, end_slot in self._packets.iter_windows():
            if first_slot >= latest_slot:
                break
            first_slot = max(first_slot, slot + 1)
            if packet > after_packet and first_slot < end_slot:
                transmit_slot = sender.get_next_transmit_slot(first_slot, end_slot - first_slot)
                if transmit_slot < end_slot:
                    return min(transmit_slot, latest_slot)
        return latest_slot

    def _switch_policy(self, switch: messages.Switch) -> None:
        """A device that was absent during a swap, or is told to fall back, loads the policy only now."""
        running, pending = self.policy_spec, self._pending
        is_running = running and running.fingerprint == switch.policy.fingerprint and not self.fault
        table, previous = self.seat.table, (running, self.switch_slot, self.fault)
        self.policy_spec, self.switch_slot, self._pending, self.fault = switch.policy, switch.slot, None, None
        try:
            if (
                pending
                and pending.sender
                and (pending.spec, pending.scenario.devices) == (switch.policy, table)
            ):
                self.sender = pending.sender.result()
            elif not is_running or self._sender_table != table:
                self.sender = self.load_sender(switch.policy, self.seat)
        except PeerError:
            # The download was interrupted. The poll gets no reply, so the next one repeats the switch.
            self.policy_spec, self.switch_slot, self.fault = previous
            raise
        self._sender_table = table
        self.restart_sender(switch.slot)

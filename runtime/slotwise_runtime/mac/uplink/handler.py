"""The uplink at the base station: it collects the transmissions, and sends each device what it missed."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from slotwise_protocol import messages
from slotwise_protocol.codec import PeerError
from slotwise_protocol.limits import MAX_FEEDBACK_SLOTS
from slotwise_protocol.messages import Message
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.config import CellConfig, Clock
from slotwise_runtime.mac.events import Journal, SenderRestarted, Timing
from slotwise_runtime.mac.link import Activation, LinkHandler
from slotwise_runtime.mac.session import Session, SessionTable
from slotwise_runtime.mac.session_manager import TICK_S
from slotwise_runtime.mac.uplink.announcements import Announcements
from slotwise_runtime.mac.uplink.cell import UplinkCell
from slotwise_runtime.phy.collision_channel import ACK
from slotwise_runtime.scenario.codec import encode_scenario
from slotwise_runtime.scenario.schema import UplinkScenario

_LOAD_TIMEOUT_TICKS = 10 / TICK_S
_WAKEUPS_PER_SLOT = 2


@dataclass
class _Preparation:
    """The first half of a swap. Devices load the policy in turn, so that the cell keeps its clock."""

    spec: PolicySpec
    table: bytes | None
    """The encoded scenario, if the table changes too."""
    removed: set[str]
    result: Future[Activation] = field(default_factory=Future)
    prepared: set[Session] = field(default_factory=set)
    waited_ticks: int = 0
    loading_name: str | None = None


class UplinkHandler(LinkHandler):
    """A slot polls the devices that asked to be woken in it."""

    cell: UplinkCell

    def __init__(
        self, config: CellConfig[UplinkScenario], sessions: SessionTable, journal: Journal | None
    ) -> None:
        self.cell = UplinkCell(config, journal)
        self.sessions = sessions
        self.delivered: list[tuple[str, bytes]] = []
        """The payloads that wait for their egress, each with its device's name."""
        self._announcements = Announcements(self.cell)
        self._open_slot = -1
        """The latest slot in which a device was polled."""
        self._replied: list[int] = []
        self._transmissions: list[tuple[Session, messages.Transmit]] = []
        self._acks: dict[int, messages.Ack] = {}
        self._since_slots: dict[int, int] = {}
        self._preparation: _Preparation | None = None
        self._failure: str | None = None
        self._table: bytes | None = None
        self._pending_policy: PolicySpec | None = None

    @property
    def pending_policy(self) -> PolicySpec | None:
        return self._pending_policy

    def connect_device(self, hello: messages.Hello) -> int:
        return self.cell.connect_device(hello.name, hello.pid)

    def start_session(self, session: Session) -> None:
        self._since_slots.pop(session.device_index, None)
        self._announcements.start_session(session)
        session.sleep(0, session.hello.wake_slot)

    def has_work(self) -> bool:
        is_due = any(session.wake_slot <= self.cell.slot for session in self.sessions.connected)
        return is_due or bool(self._announcements.changed)

    def prepare_slot(self) -> None:
        """The devices decide for themselves."""
        if self._announcements.changed and self._open_slot < self.cell.slot:
            self._announcements.apply_pending()

    def build_poll(self, session: Session) -> list[Message]:
        """Return everything since the device's last reply, so that the next poll makes up for a lost one."""
        cell = self.cell
        self._open_slot = cell.slot
        poll: list[Message] = []
        first_slot = max(session.replied_slot, cell.slot - MAX_FEEDBACK_SLOTS, 0)
        if cell.switch_slot is not None and session.replied_slot < cell.switch_slot:
            switch = messages.Switch(cell.switch_slot, cell.policy_spec)
            if cell.table_slot and session.replied_slot < cell.table_slot:
                switch.scenario = self._table
                switch.traffic_slot = cell.traffic_slots.get(session.device_index, 0)
            poll.append(switch)
            first_slot = max(first_slot, cell.switch_slot)
        poll.append(messages.Feedback(first_slot, cell.get_feedback(first_slot)))
        ack = self._acks.get(session.device_index)
        if ack and ack.slot >= session.replied_slot:
            poll.append(ack)
        if session.device_index in cell.own_indices:
            poll.append(self._announcements.build_queue(session.device_index))
        return poll

    def schedule_wakeup(self, session: Session, reply: messages.Reply) -> None:
        if not isinstance(reply, (messages.Wait, messages.Transmit)):
            raise PeerError(f"an uplink device replies with Wait or Transmit, not {type(reply).__name__}")
        session.sleep(reply.slot, reply.wake_slot if isinstance(reply, messages.Wait) else reply.retry_slot)

    def accept_reply(self, session: Session, reply: messages.Reply) -> None:
        assert isinstance(reply, (messages.Wait, messages.Transmit))
        index = session.device_index
        if reply.since_slot > reply.slot:
            raise PeerError(f"since_slot={reply.since_slot} lies after the reply's slot {reply.slot}")
        if isinstance(reply, messages.Transmit):
            is_own = index in self.cell.own_indices
            if reply.packet != (held_packet := self.cell.get_held_packet(index)):
                expected = "no packet" if held_packet is None else f"packet {held_packet}"
                source = "its announcements" if is_own else "the table and the seed"
                raise PeerError(
                    f"Transmit.packet={reply.packet} in slot {reply.slot} is not in the device's buffer: by "
                    f"{source} it holds {expected}"
                )
            if is_own:
                self._announcements.check_payload(index, reply)
            self._transmissions.append((session, reply))
        self._replied.append(index)
        if self.cell.journal and reply.since_slot != self._since_slots.get(index):
            self._since_slots[index] = reply.since_slot
            self.cell.journal(SenderRestarted(reply.slot, index, reply.since_slot))

    def end_slot(self, timing: Timing) -> None:
        replied, transmissions = self._replied, self._transmissions
        self._replied, self._transmissions = [], []
        if self.cell.end_slot(timing, replied, [session.device_index for session, _ in transmissions]) == ACK:
            session, transmit = transmissions[0]
            self._acks[session.device_index] = messages.Ack(transmit.slot, transmit.packet)
            session.sleep(transmit.slot, transmit.wake_slot)
            if session.device_index in self.cell.own_indices:
                self.delivered.append((session.name, transmit.payload))
        if self._failure:
            self._switch_policy(self.cell.config.fallback, self._failure)

    def handle_notification(self, session: Session, message: Message) -> None:
        spec, preparation = self.cell.policy_spec, self._preparation
        if isinstance(message, messages.Arrivals):
            self._announcements.handle_arrivals(session, message, max(self.cell.slot, self._open_slot + 1))
        elif isinstance(message, messages.Fault):
            if message.policy == spec.fingerprint != self.cell.config.fallback.fingerprint:
                self._failure = f"{session.name} reports {message.reason!r}"
        elif not isinstance(message, messages.Prepared):
            super().handle_notification(session, message)
        elif (
            preparation
            and message.policy == preparation.spec.fingerprint
            and session not in preparation.prepared
        ):
            if message.error is None:
                preparation.prepared.add(session)
                preparation.waited_ticks = 0
                self._request_next_load(preparation)
            else:
                self._abort_swap(preparation, f"{session.name} cannot load it: {message.error!r}")

    def begin_swap(self, spec: PolicySpec, scenario: UplinkScenario | None = None) -> Future[Activation]:
        """With a `scenario`, the caller gives it to the cell just before the activation."""
        removed = {*self.cell.device_indices} - {row.name for row in scenario.devices} if scenario else set()
        table = encode_scenario(scenario) if scenario else None
        preparation = self._preparation = _Preparation(spec, table, removed)
        self._pending_policy = spec
        self._request_next_load(preparation)
        return preparation.result

    def handle_download_progress(self, name: str) -> None:
        if self._preparation and self._preparation.loading_name == name:
            self._preparation.waited_ticks = 0

    def handle_tick(self) -> None:
        if self._preparation:
            self._preparation.waited_ticks += 1
            self._request_next_load(self._preparation)

    def _request_next_load(self, preparation: _Preparation) -> None:
        remaining = (each for each in self.sessions.connected if each.name not in preparation.removed)
        session = next((each for each in remaining if each not in preparation.prepared), None)
        if session is None:
            self._preparation = None
            preparation.result.set_result(lambda: self._activate(preparation))
        elif preparation.waited_ticks > _LOAD_TIMEOUT_TICKS:
            self._abort_swap(preparation, f"{session.name} did not load it in time")
        else:
            preparation.loading_name = session.name
            prepare = messages.Prepare(self.cell.slot, preparation.spec, preparation.table)
            self.sessions.send(session.route, [prepare])

    def _activate(self, preparation: _Preparation) -> int:
        if preparation.table:
            self._table = preparation.table
            # An edited row numbers its packets anew.
            traffic_slots = self.cell.traffic_slots
            self._acks = {i: ack for i, ack in self._acks.items() if ack.slot >= traffic_slots.get(i, 0)}
        return self._switch_policy(preparation.spec)

    def _abort_swap(self, preparation: _Preparation, reason: str) -> None:
        self._preparation = self._pending_policy = None
        preparation.result.set_exception(UserError(reason))

    def _switch_policy(self, spec: PolicySpec, failure: str | None = None) -> int:
        self._failure = None
        # The wake slots were chosen under the old policy. Waking all devices at once would make a slot late.
        is_staggered = self.cell.config.clock is Clock.REALTIME
        for position, session in enumerate(self.sessions.connected):
            delay_slots = position // _WAKEUPS_PER_SLOT if is_staggered else 0
            session.wake_slot = min(session.wake_slot, self.cell.slot + delay_slots)
        return self.cell.activate_policy(spec, failure)

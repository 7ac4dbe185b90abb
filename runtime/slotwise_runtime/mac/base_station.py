"""The base station's slot loop, on either clock: poll the devices that are due, collect replies, step."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from enum import Enum, auto
from typing import Any

from slotwise_protocol import messages
from slotwise_protocol.codec import PeerError, VersionError, decode_at_station
from slotwise_protocol.control import Reconfigure
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.mac.clock import SlotClock
from slotwise_runtime.mac.config import CellConfig, remove_traces
from slotwise_runtime.mac.control import ControlHandler
from slotwise_runtime.mac.datagrams import DatagramBatch
from slotwise_runtime.mac.diagnosis import diagnose_lateness
from slotwise_runtime.mac.downlink.handler import DownlinkHandler
from slotwise_runtime.mac.events import Journal, Timing
from slotwise_runtime.mac.file_server import FileServer
from slotwise_runtime.mac.link import Activation, LinkHandler
from slotwise_runtime.mac.session import Session, SessionEvent, SessionState, SessionTable
from slotwise_runtime.mac.session_manager import TICK_S, SessionManager
from slotwise_runtime.mac.uplink.handler import UplinkHandler
from slotwise_runtime.mac.uplink.online_training import OnlineTrainingHandler
from slotwise_runtime.mac.uplink.reconfiguration import Reconfiguration, TableNotice
from slotwise_runtime.metrics.latency import SlotLatencies
from slotwise_runtime.metrics.status import CellStatus
from slotwise_runtime.scenario.schema import UplinkScenario

log = logging.getLogger(__name__)

_REPOLL_SLOTS, _MAX_REPOLL_SLOTS = 4, 64
"""An unanswered poll is repeated after this many slots, with backoff, so that polls do not queue up."""
_REPOLL_S = 0.5
"""The same within one slot, which in lockstep lasts until the reply arrives."""

_REPLY_TIMEOUT_S = 0.2
_CHUNK_S = 0.0002
"""A chunk is sent only if the next slot cannot open for this long."""
_MAX_SKIPS_PER_STEP = 16
_WARNING_INTERVAL_S = 60.0
_SLOTS_BEFORE_WARNING = 500


class SlotState(Enum):
    WAITING_FOR_DEVICES = auto()
    STARTING = auto()
    """One tick, in which the hellos that were repeated during the start drain."""
    BETWEEN_SLOTS = auto()
    COLLECTING_REPLIES = auto()


class BaseStation:
    """Pass each frame to `receive`, call `step` when it asks, and send what is in `outbox` and `delivered`.

    `instance` identifies this process to the devices, and `executor` loads policies off the slot's path.
    Times are seconds on a monotonic clock.
    """

    def __init__(
        self, config: CellConfig[Any], instance: int, executor: Executor, journal: Journal | None = None
    ) -> None:
        self.dropped: Counter[str] = Counter()
        self.sessions = SessionTable()
        self.outbox = self.sessions.outbox
        self.link = _create_link_handler(remove_traces(config), self.sessions, executor, journal)
        self.cell = self.link.cell
        self.clock = SlotClock(config)
        self.session_manager = SessionManager(self.sessions, self.link, instance, self.dropped)
        self.files = FileServer(config.scenario, self.sessions, self.session_manager, self.link, executor)
        self.control = ControlHandler(self, config.scenario if config.scenario.link == "downlink" else None)
        self.delivered = self.link.delivered if isinstance(self.link, UplinkHandler) else []
        self.read_ingresses: Callable[[], Iterable[tuple[str, DatagramBatch]]] | None = None
        """Returns a downlink's waiting datagrams, by device name. It is called just before a decision."""
        self.latencies = SlotLatencies()
        self.state = SlotState.WAITING_FOR_DEVICES
        self.notify_table: Callable[[TableNotice], None] = lambda _: None
        self.check_table: Callable[[UplinkScenario], None] = lambda _: None
        self._reconfiguration: Reconfiguration | None = None
        self._due: dict[Session, None] = {}
        self._max_misses = max(_REPLY_TIMEOUT_S / self.clock.period_s, 3)
        self._chunk_slack_s = self.clock.period_s * config.lead + _CHUNK_S
        self._completed_at = self._ended_at = 0.0
        self._measured_slot = 0
        self._next_tick = self._next_warning = -math.inf

    @property
    def has_started(self) -> bool:
        return self.clock.start_time < math.inf

    @property
    def is_collecting(self) -> bool:
        return self.state is SlotState.COLLECTING_REPLIES

    @property
    def is_running(self) -> bool:
        return self.has_started and (self.clock.is_realtime or bool(self.sessions.connected))

    @property
    def is_finished(self) -> bool:
        return self.control.stop_requested or self.cell.slot >= (self.link.last_slot or math.inf)

    def get_slack_s(self, now: float) -> float:
        """Return how long other work may take from `now` on without delaying a slot."""
        if not (self.clock.is_realtime and self.has_started):
            return math.inf
        if self.state is SlotState.COLLECTING_REPLIES:
            return 0.0
        return self.clock.get_nominal_start(self.cell.slot) - now

    def step(self, now: float) -> float:
        """Do the next thing that is due, and return the time at which to be called again."""
        clock = self.clock
        if self.files.transfers and self.get_slack_s(now) > self._chunk_slack_s and self.files.send_chunk():
            return now
        if self.state is SlotState.COLLECTING_REPLIES:
            if not self._due or now >= clock.deadline:
                self._end_slot(now)
                return now
            if clock.is_realtime and clock.period_s < TICK_S:
                return clock.deadline
            if now < self._next_tick:
                return min(clock.deadline, self._next_tick)
        if self._measured_slot != self.cell.slot:
            self._measured_slot = self.cell.slot
            self.latencies.decide.add(now - self._ended_at)
        if now >= self._next_tick:
            self._handle_tick(now)
            return now
        self.control.advance_swap()
        if self.state is SlotState.WAITING_FOR_DEVICES and self.session_manager.is_ready:
            self.session_manager.repeat_welcomes()
            self.state, self._next_tick = SlotState.STARTING, now + TICK_S
        if not self.is_running:
            return self._next_tick
        earliest = clock.get_earliest_open(self.cell.slot)
        if now < earliest:
            return min(earliest, self._next_tick)
        if self._skip_slots(now):
            return now
        if clock.is_realtime:
            self.latencies.wake.add(now - earliest)
        self._open_slot(now)
        return min(clock.deadline, self._next_tick) if self._due else now

    def receive(self, route: bytes, frame: bytes, now: float, certified_name: str | None = None) -> None:
        """`certified_name` is the name on the sender's key, where the transport has keys."""
        session = self.sessions.by_route.get(route)
        if session and certified_name is not None and certified_name != session.name:
            session = None
        cause = "malformed"
        try:
            frame_messages = decode_at_station(frame)
            cause = "rejected"
            for message in frame_messages:
                if isinstance(message, messages.Hello):
                    return self.session_manager.handle_hello(route, message, certified_name)
                if isinstance(message, messages.Fetch):
                    return self.files.handle_fetch(route, message, certified_name)
                if session is None:
                    self.dropped["stranger"] += 1
                    return None
                if isinstance(message, messages.Goodbye):
                    return self._disconnect(session, SessionEvent.GOODBYE)
                self.session_manager.mark_alive(session, message)
                if isinstance(message, messages.Reply):
                    self._handle_reply(session, message, now)
                else:
                    self.link.handle_notification(session, message)
        except VersionError as error:
            self.session_manager.send_refusal(route, "a device", str(error))
        except PeerError as error:
            self.dropped[cause] += 1
            if session:
                self.cell.report_rejection(session.device_index, repr(str(error))[1:-1][:300])
        return None

    def handle_unreachable(self, route: bytes) -> None:
        """Disconnect the device at `route`, which the transport no longer has."""
        session = self.sessions.by_route.get(route)
        if session and session.state is SessionState.CONNECTED:
            self._disconnect(session, SessionEvent.TIMEOUT)

    def send_goodbyes(self) -> None:
        for route in self.sessions.by_route:
            self.sessions.send(route, [messages.Goodbye(self.cell.slot)])

    def begin_swap(self, spec: PolicySpec) -> Future[Activation]:
        return self.link.begin_swap(spec)

    def begin_reconfiguration(self, request: Reconfigure) -> Future[Activation]:
        self._reconfiguration = Reconfiguration(
            request, self.link, self.session_manager, self.notify_table, self.check_table
        )
        return self._reconfiguration.result

    def get_status(self, *, final: bool = False) -> CellStatus:
        status = self.link.get_status(final=final)
        status.wall_s = max(self._ended_at - self.clock.start_time, 0.0)
        if final:
            status.latency_us = self.latencies.compute_percentiles_us()
        return status

    def _skip_slots(self, now: float) -> bool:
        """End the slots that cannot complete in time, with no poll. Returns whether there were any."""
        slot = self.cell.slot
        if self.clock.can_complete(slot, now):
            return False
        skip_count = self.clock.count_expired_slots(slot, now)
        if not skip_count and not self.link.has_work():
            return False
        remaining_count = (self.link.last_slot or math.inf) - slot
        for _ in range(int(min(skip_count or 1, _MAX_SKIPS_PER_STEP, remaining_count))):
            self.link.end_slot(Timing.SKIPPED)
        self._ended_at, self._measured_slot = now, self.cell.slot
        return True

    def _open_slot(self, now: float) -> None:
        slot = self.cell.slot
        self.link.prepare_slot()
        self.clock.open_slot(slot, now)
        self.state, self._completed_at = SlotState.COLLECTING_REPLIES, now
        self._due = {session: None for session in self.sessions.connected if session.wake_slot <= slot}
        for session in self._due:
            if slot - session.polled_slot >= session.repoll_slots:
                self._poll_device(session, now)

    def _poll_device(self, session: Session, now: float) -> None:
        slot = session.polled_slot = self.cell.slot
        session.polled_at = now
        session.repoll_slots = min(2 * session.repoll_slots or _REPOLL_SLOTS, _MAX_REPOLL_SLOTS)
        self.sessions.send(session.route, [*self.link.build_poll(session), messages.Slot(slot)])

    def _handle_reply(self, session: Session, reply: messages.Reply, now: float) -> None:
        if not session.replied_slot < reply.slot <= session.polled_slot:
            self.dropped["repeated" if reply.slot <= session.replied_slot else "unasked"] += 1
            return None
        # Even a late reply says when its device next has work. A poll before then would only add lateness.
        self.link.schedule_wakeup(session, reply)
        session.replied_slot, session.consecutive_misses = reply.slot, 0
        is_latest_poll = reply.slot == session.polled_slot
        if is_latest_poll:
            session.repoll_slots = 0
            self.latencies.reply.add(now - session.polled_at)
            self.clock.observe_reply(now - session.polled_at)
        is_awaited = is_latest_poll and session in self._due and now < self.clock.deadline
        if reply.slot != self.cell.slot or not is_awaited:
            self.dropped["late"] += 1
            if not is_awaited:
                return None
            self.link.prepare_slot()
            if session.wake_slot <= self.cell.slot:
                return self._poll_device(session, now)
        del self._due[session]
        self._completed_at = now
        if reply.slot == self.cell.slot:
            self.link.accept_reply(session, reply)
        return None

    def _end_slot(self, now: float) -> None:
        missing, self._due = self._due, {}
        timing = self.clock.classify_slot(None if missing else self._completed_at, now)
        self.latencies.round.add((now if missing else self._completed_at) - self.clock.opened_at)
        self.state, self._ended_at = SlotState.BETWEEN_SLOTS, now
        if missing:
            self.cell.count_missed_replies([session.device_index for session in missing])
        self.link.end_slot(timing)
        for session in missing:
            session.consecutive_misses += 1
            if session.consecutive_misses >= self._max_misses:
                self._disconnect(session, SessionEvent.TIMEOUT)
        self.control.advance_swap()
        self._queue_datagrams()
        # A cell that is behind decides as it opens a slot, so that it spends no decision on a skipped one.
        if not self.is_finished and not self.clock.is_behind(self.cell.slot, now):
            self.link.prepare_slot()

    def _queue_datagrams(self) -> None:
        if self.read_ingresses and isinstance(self.link, DownlinkHandler):
            for name, batch in self.read_ingresses():
                self.link.datagrams.add_batch(name, batch)

    def _disconnect(self, session: Session, event: SessionEvent) -> None:
        self.session_manager.disconnect(session, event)
        self._due.pop(session, None)

    def _handle_tick(self, now: float) -> None:
        self._next_tick = now + TICK_S
        if self.state is SlotState.STARTING:
            self.clock.start(now)
            self.state = SlotState.BETWEEN_SLOTS
        self.session_manager.handle_tick()
        self.link.handle_tick()
        if not self.is_running:
            self._queue_datagrams()
        self.files.handle_tick()
        # A download advances even in a cell that has no slack.
        self.files.send_chunk()
        if self._reconfiguration and not self._reconfiguration.result.done():
            self._reconfiguration.handle_tick()
        self._due = {session: None for session in self._due if session.state is SessionState.CONNECTED}
        for session in self._due:
            if now - session.polled_at > _REPOLL_S:
                self._poll_device(session, now)
        cell = self.cell
        if now >= self._next_warning and cell.slot >= _SLOTS_BEFORE_WARNING:
            lateness = diagnose_lateness(cell.config, cell.devices, cell.timing, recent=True)
            self._next_warning = now + (_WARNING_INTERVAL_S if lateness else _REPOLL_S)
            if lateness:
                log.warning(lateness, extra={"event": "late", "slot": cell.slot})


def _create_link_handler(
    config: CellConfig[Any], sessions: SessionTable, executor: Executor, journal: Journal | None
) -> LinkHandler:
    if config.scenario.link == "downlink":
        return DownlinkHandler(config, sessions, executor, journal)
    return (OnlineTrainingHandler if config.learning else UplinkHandler)(config, sessions, journal)

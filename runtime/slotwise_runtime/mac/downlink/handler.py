"""The downlink at the base station: grants out, reports in."""

import math
from concurrent.futures import Executor, Future

from slotwise_protocol import messages
from slotwise_protocol.codec import PeerError
from slotwise_protocol.messages import Message
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.jit import compile_package_kernels
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.mac.downlink.arrivals import ArrivalBuffer
from slotwise_runtime.mac.downlink.cell import DownlinkCell
from slotwise_runtime.mac.downlink.datagram_queues import DatagramQueues
from slotwise_runtime.mac.downlink.entries import read_flow
from slotwise_runtime.mac.downlink.exchange import RadioExchange
from slotwise_runtime.mac.downlink.nr_exchange import NrExchange
from slotwise_runtime.mac.downlink.shannon_exchange import ShannonExchange
from slotwise_runtime.mac.events import Journal, Timing
from slotwise_runtime.mac.link import Activation, LinkHandler
from slotwise_runtime.mac.session import Session, SessionTable
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.traffic.downlink_arrivals import create_arrival_model


class DownlinkHandler(LinkHandler):
    """A slot polls the granted devices, and any device whose reports have run out."""

    cell: DownlinkCell

    def __init__(
        self,
        config: CellConfig[DownlinkScenario],
        sessions: SessionTable,
        executor: Executor,
        journal: Journal | None,
    ) -> None:
        self.cell = cell = DownlinkCell(config, journal)
        self._sessions, self._executor = sessions, executor
        self._exchange: RadioExchange = (NrExchange if cell.simulator.link else ShannonExchange)(cell)
        self._arrivals = ArrivalBuffer(len(cell.devices), config.scenario.packet_bits)
        self.datagrams = DatagramQueues(cell, sessions)
        self._acknowledgements: dict[int, int] = {}
        self._suspended_until: dict[Session, float] = {}
        compile_package_kernels(__package__)

    def connect_device(self, hello: messages.Hello) -> int:
        cell, entry, device_count = self.cell, hello.entry, len(self.cell.devices)
        if entry is None:
            raise UserError("a downlink device's hello must have an entry")
        try:
            cqi = self._exchange.read_first_report(entry)
        except PeerError as error:
            raise UserError(f"the entry of the hello is invalid: {error}") from None
        flow = read_flow(cell.config.scenario, entry)
        has_ingress = any(row.ingress for row in cell.config.scenario.devices if row.name == hello.name)
        if has_ingress != (flow.traffic == "datagrams"):
            owner = "the base station's" if has_ingress else "the device's"
            raise UserError(f"the scenario differs: only {owner} gives {hello.name!r} an ingress")
        index = cell.connect_device(hello.name, hello.pid, flow, entry.rate_mbps, cqi)
        if index == device_count:
            self._exchange.add_device()
            self._arrivals.add_device()
        return index

    def start_session(self, session: Session) -> None:
        cell, entry, index = self.cell, session.hello.entry, session.device_index
        assert entry
        source = create_arrival_model(
            session.name, cell.flows[index], cell.config.scenario.slot_ms, Seed(cell.config.seed), 1
        )
        self._arrivals.set_source(index, source, cell.slot)
        session.sleep(0, self._exchange.store_entry(index, entry))

    def disconnect_device(self, session: Session, *, is_permanent: bool) -> None:
        super().disconnect_device(session, is_permanent=is_permanent)
        self._suspended_until.pop(session, None)
        if is_permanent:
            self._arrivals.remove_source(session.device_index)
            self._acknowledgements.pop(session.device_index, None)

    def has_work(self) -> bool:
        return bool(self._sessions.connected)

    def prepare_slot(self) -> None:
        cell, sessions = self.cell, self._sessions
        if cell.granted is None:
            cell.decide(self._list_eligible() if self._suspended_until else sessions.connected_indices)
        for index in cell.granted or ():
            if index not in self._acknowledgements and (session := sessions.by_index.get(index)):
                session.wake_slot = 0

    def build_poll(self, session: Session) -> list[Message]:
        is_granted = session.device_index in (self.cell.granted or ())
        return [self._exchange.build_grant(session.device_index)] if is_granted else []

    def schedule_wakeup(self, session: Session, reply: messages.Reply) -> None:
        session.sleep(reply.slot, self._exchange.store_report(session.device_index, reply))

    def accept_reply(self, session: Session, reply: messages.Reply) -> None:
        if (acknowledgement := self._exchange.accept_reply(session.device_index, reply)) is not None:
            self._acknowledgements[session.device_index] = acknowledgement

    def end_slot(self, timing: Timing) -> None:
        cell, acknowledgements, self._acknowledgements = self.cell, self._acknowledgements, {}
        if cell.granted and len(acknowledgements) < len(cell.granted) and timing is not Timing.SKIPPED:
            for index in cell.granted.keys() - acknowledgements:
                self._suspend(self._sessions.by_index.get(index))
        self._exchange.end_slot(timing, acknowledgements, *self._arrivals.read_slot(cell.slot))
        self.datagrams.send_delivered()

    def begin_swap(self, spec: PolicySpec) -> Future[Activation]:
        return self._executor.submit(self.cell.prepare_policy, spec)

    def _suspend(self, session: Session | None) -> None:
        """A lost grant makes its device look underserved, so the policy would choose it again.

        It is left out for one round of the devices, which limits the waste to its equal share, or for a
        quarter of its delay budget if that is shorter.
        """
        if session:
            budget_slots = self.cell.flows[session.device_index].budget_slots or math.inf
            self._suspended_until[session] = self.cell.slot + min(
                len(self._sessions.connected), budget_slots / 4
            )

    def _list_eligible(self) -> list[int]:
        slot, sessions = self.cell.slot, self._sessions
        self._suspended_until = {
            session: until_slot
            for session, until_slot in self._suspended_until.items()
            if slot < until_slot or session.consecutive_misses
        }
        eligible = [
            session.device_index for session in sessions.connected if session not in self._suspended_until
        ]
        return eligible or sessions.connected_indices

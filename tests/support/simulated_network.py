"""A whole cell in one process, on a simulated clock and a simulated network: no socket and no sleep."""

import heapq
import itertools
import random
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from msgspec.structs import replace

from slotwise_protocol import control
from slotwise_protocol.codec import PeerError, decode_response, encode
from slotwise_protocol.limits import HELLO_INTERVAL_S
from slotwise_protocol.messages import VERSION
from slotwise_runtime.daemon.agent import create_device
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac.base_station import BaseStation
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.mac.datagrams import Datagram, DatagramBatch
from slotwise_runtime.mac.device import Device, DeviceConfig
from slotwise_runtime.mac.download import Downloader
from slotwise_runtime.policies import registry
from slotwise_runtime.scenario.load import load_scenario


class InlineExecutor(Executor):
    def submit(self, function, /, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except (UserError, OSError, PeerError) as error:
            future.set_exception(error)
        return future


def create_config(scenario, policy=None, **fields):
    scenario = load_scenario(scenario) if isinstance(scenario, str) else scenario
    spec = registry.resolve_policy(policy, scenario, live=True)
    return CellConfig(scenario, spec, registry.resolve_fallback(scenario), **fields)


@dataclass
class FaultRates:
    """The probability that a frame meets each fault."""

    lost: float = 0.0
    duplicated: float = 0.0
    delayed: float = 0.0
    truncated: float = 0.0


@dataclass
class Peer:
    device: Device
    route: bytes
    last_frame_at: float
    frozen_until: float = 0.0
    refusal: str | None = None


class SimulatedNetwork:
    """`on_event` sees each of the cell's events before it takes effect.

    `on_frame(peer, poll, reply)` sees each frame that a device sends in response. `step_s` is the processor
    time that the base station needs to decide a slot.
    """

    def __init__(self, config, seed=0, on_event=None, join=True):
        self.config, self.random, self.on_event = config, random.Random(seed), on_event
        self.now = self.stalled_until = self.step_s = 0.0
        self.delay_s, self.fault_rates = 50e-6, FaultRates()
        self.peers, self.on_frame = {}, None
        self._queue, self._counter = [], itertools.count(1)
        self.restart_station()
        for device in config.scenario.devices if join else ():
            self.start_device(device.name)

    @property
    def cell(self):
        return self.station.cell

    def restart_station(self, **changes):
        self.config = replace(self.config, **changes)
        self.station = BaseStation(self.config, next(self._counter), InlineExecutor(), self.on_event)
        self._wake_time = self.now

    def start_device(self, name, scenario=None, **fields):
        number = next(self._counter)
        config = DeviceConfig(name, number, number, **fields)
        peer = Peer(
            create_device(
                scenario or self.config.scenario,
                config,
                self.create_downloader(name),
                None,
                InlineExecutor(),
                lambda: self.now,
            ),
            b"%d" % number,
            self.now,
        )
        self.peers[peer.route] = peer
        self.send(peer.route, peer.device.build_hello())
        self.schedule(self.now + HELLO_INTERVAL_S, self._repeat_hello, peer.route, None)
        return peer

    def create_downloader(self, name):
        """Its downloads take no time and meet no fault."""

        def transfer_item(download):
            while not download.is_complete:
                self.station.receive(b"download", download.build_request(), self.now)
                while self.station.files.send_chunk():
                    pass
                download.receive(self.station.outbox.pop()[1])

        return Downloader(name, transfer_item)

    def schedule_datagram(self, time, name, payload):
        """Make `payload` reach the ingress of the uplink device `name` at `time`."""
        self.schedule(time, self._deliver_datagram, name, payload)

    def _deliver_datagram(self, name, payload):
        for peer in self.peers.values():
            if peer.device.config.name == name and (
                frame := peer.device.add_datagrams(DatagramBatch([Datagram(payload)]))
            ):
                self.send(peer.route, frame)

    def get_peer(self, name):
        return next(peer for peer in self.peers.values() if peer.device.config.name == name)

    def kill(self, peer):
        del self.peers[peer.route]

    def send_goodbye(self, peer):
        self.send(peer.route, peer.device.build_goodbye())
        self.kill(peer)

    def send(self, route, frame):
        self._transmit(self.deliver_to_station, route, frame)

    def send_request(self, kind, *arguments):
        self.station.control.handle_request(
            b"operator", encode([getattr(control, kind)(VERSION, *arguments)])
        )

    def request(self, kind, *arguments):
        """Send a control request, and run until its response."""
        self.send_request(kind, *arguments)
        responses = self.station.control.responses
        self.run(until=lambda: responses)
        return decode_response(responses.pop()[1])[0]

    def get_status(self, final=False):
        return self.station.control.get_status(final=final)

    def run(self, slots=None, seconds=None, until=None):
        last_slot, end_time = (
            self.cell.slot + (slots or 1e18),
            self.now + (seconds or 1e9 * bool(slots) or 60),
        )
        while not (self.station.is_finished or self.cell.slot >= last_slot or (until and until())):
            self._flush_outbox()
            wake_time = max(self._wake_time, self.stalled_until)
            if self._queue and self._queue[0][0] <= wake_time:
                self.now, _, action, route, frame = heapq.heappop(self._queue)
                action(route, frame)
            else:
                self.now, was_collecting = max(wake_time, self.now) + 1e-9, self.station.is_collecting
                self._wake_time = self.station.step(self.now)
                if was_collecting and not self.station.is_collecting and self.step_s:
                    self.stalled_until = self.now + self.step_s
            if self.now > end_time:
                assert seconds, "the cell did not reach the condition"
                break
        return self.get_status()

    def schedule(self, time, action, route, frame):
        heapq.heappush(self._queue, (time, next(self._counter), action, route, frame))

    def deliver_to_station(self, route, frame):
        if self.now < self.stalled_until:
            self.schedule(self.stalled_until, self.deliver_to_station, route, frame)
        else:
            self.station.receive(route, frame, self.now)
            self._wake_time = self.now

    def _transmit(self, action, route, frame):
        sample, rates = self.random.random, self.fault_rates
        for _ in range((sample() >= rates.lost) + (sample() < rates.duplicated)):
            delay_s = self.random.expovariate(400) if sample() < rates.delayed else self.delay_s
            content = frame[: self.random.randrange(len(frame))] if sample() < rates.truncated else frame
            self.schedule(self.now + delay_s, action, route, content)

    def _flush_outbox(self):
        while self.station.outbox:
            route, frame = self.station.outbox.pop(0)
            if route in self.peers:
                self._transmit(self._deliver_to_device, route, frame)
            else:
                self.station.handle_unreachable(route)

    def _deliver_to_device(self, route, frame):
        peer = self.peers.get(route)
        if peer and self.now < peer.frozen_until:
            self.schedule(peer.frozen_until, self._deliver_to_device, route, frame)
        elif peer:
            peer.last_frame_at = self.now
            try:
                replies = [peer.device.receive(frame), peer.device.run_deferred_work()]
            except UserError as error:
                peer.refusal = str(error)
                self.kill(peer)
                return
            for reply in filter(None, replies):
                if self.on_frame:
                    self.on_frame(peer, frame, reply)
                self.send(route, reply)

    def _repeat_hello(self, route, _frame):
        if peer := self.peers.get(route):
            if self.now >= max(peer.last_frame_at + HELLO_INTERVAL_S, peer.frozen_until):
                peer.last_frame_at = self.now
                self.send(route, peer.device.build_hello())
            next_time = max(peer.last_frame_at + HELLO_INTERVAL_S, peer.frozen_until)
            self.schedule(next_time, self._repeat_hello, route, None)

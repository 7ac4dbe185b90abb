"""The base station's side of a download: a device's scenario, its trace and the files of a model."""

import hashlib
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from slotwise_protocol import messages
from slotwise_protocol.limits import CHUNK_BYTES, MAX_REASON_CHARACTERS
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError, describe_error, format_unknown_name
from slotwise_runtime.mac.link import LinkHandler
from slotwise_runtime.mac.session import SessionTable
from slotwise_runtime.mac.session_manager import TICK_S, SessionManager, check_identity
from slotwise_runtime.models.manifest import MANIFEST, SHIPPED, Model
from slotwise_runtime.scenario.codec import encode_scenario
from slotwise_runtime.scenario.schema import DownlinkScenario, Scenario

_IDLE_TIMEOUT_TICKS = 5 / TICK_S


class _Content(NamedTuple):
    data: bytes
    sha256: str


@dataclass
class _Transfer:
    """`route` is set while `request` waits for its chunk."""

    request: messages.Fetch
    content: Future[_Content]
    route: bytes | None = None
    idle_ticks: int = 0


class FileServer:
    """Holds one transfer for each device name. `executor` reads and hashes, off the slot's path.

    `scenario` is that of the command line, which alone has the traces.
    """

    def __init__(
        self,
        scenario: Scenario,
        sessions: SessionTable,
        manager: SessionManager,
        link: LinkHandler,
        executor: Executor,
    ) -> None:
        self._sessions, self._manager, self._link, self._executor = sessions, manager, link, executor
        devices = scenario.devices if isinstance(scenario, DownlinkScenario) else ()
        self._traces = {device.name: device.trace for device in devices if device.trace}
        self.transfers: dict[str, _Transfer] = {}

    def handle_fetch(self, route: bytes, request: messages.Fetch, certified_name: str | None) -> None:
        """Queue `request` for `send_chunk`. `certified_name` is the name on the sender's key, if any."""
        try:
            check_identity(request, certified_name)
            scenario = self._manager.get_scenario(request.name)
            if request.name not in (names := [device.name for device in scenario.devices]):
                raise UserError(f"{scenario.name}: {format_unknown_name('device', request.name, names)}")
        except UserError as error:
            return self._manager.send_refusal(route, request.name, str(error))
        specs = (self._link.cell.policy_spec, self._link.pending_policy)
        spec = next((each for each in specs if each and each.fingerprint == request.policy), None)
        if request.item == "model" and spec is None:
            return self._sessions.send(route, [messages.Outdated()])
        # Inserting it anew puts the transfer last, so that the devices take turns.
        transfer = self.transfers.pop(request.name, None)
        if transfer and replace(transfer.request, offset=request.offset) == request:
            content = transfer.content
        else:
            if transfer:
                transfer.content.cancel()
            content = self._executor.submit(self._load_content, request, scenario, spec)
        self.transfers[request.name] = _Transfer(request, content, route)
        return None

    def send_chunk(self) -> bool:
        """Respond to the oldest request whose content is loaded. Returns whether there was one."""
        transfer = next(
            (each for each in self.transfers.values() if each.route and each.content.done()), None
        )
        if transfer is None or transfer.route is None:
            return False
        name, offset = transfer.request.name, transfer.request.offset
        route, transfer.route = transfer.route, None
        response: messages.Message
        try:
            data, sha256 = transfer.content.result()
        except (UserError, OSError) as error:
            data, response = b"", messages.Refusal(describe_error(error)[:MAX_REASON_CHARACTERS])
        else:
            chunk = data[offset : offset + CHUNK_BYTES]
            response = messages.Chunk(self._manager.instance, offset, len(data), sha256, chunk)
            self._link.handle_download_progress(name)
        if offset + CHUNK_BYTES >= len(data):
            del self.transfers[name]
        self._sessions.send(route, [response])
        return True

    def handle_tick(self) -> None:
        """Call this every `TICK_S` seconds: it frees the content of abandoned transfers."""
        for name, transfer in [*self.transfers.items()]:
            transfer.idle_ticks += transfer.route is None
            if transfer.idle_ticks > _IDLE_TIMEOUT_TICKS:
                del self.transfers[name]

    def _load_content(self, request: messages.Fetch, scenario: Scenario, spec: PolicySpec | None) -> _Content:
        trace = self._traces.get(request.name)
        if request.item == "trace":
            data = trace.samples if trace else b""
        elif request.item == "model":
            data = _read_model_file(spec, request.file)
        elif isinstance(scenario, DownlinkScenario):
            # The samples are an item of their own: encoding them would hold the interpreter for many slots.
            device = next(device for device in scenario.devices if device.name == request.name)
            device = replace(device, trace=trace and replace(trace, samples=b""))
            data = encode_scenario(replace(scenario, devices=(device,), notes=()))
        else:
            data = encode_scenario(replace(scenario, notes=()))
        return _Content(data, hashlib.sha256(data).hexdigest())


def _read_model_file(spec: PolicySpec | None, file: str) -> bytes:
    """`Model.read` opens only a file that the manifest lists."""
    if spec is None or spec.model is None:
        raise UserError("the cell's policy has no model")
    model = Model.open(SHIPPED / spec.model)
    model.check_fingerprint(spec)
    return msgspec.json.encode(model.manifest) if file == MANIFEST else model.read(file)

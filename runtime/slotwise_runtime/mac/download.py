"""A device's side of a download. What it receives is data, stays in memory, and names no path."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from slotwise_protocol import messages
from slotwise_protocol.codec import PeerError, decode_at_device, encode
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.models.manifest import FORMAT, MANIFEST, Manifest, Model
from slotwise_runtime.scenario.codec import decode_scenario
from slotwise_runtime.scenario.schema import DownlinkScenario, Scenario
from slotwise_runtime.scenario.validation import validate_scenario


class DownloadInterruptedError(PeerError):
    """The base station restarted, changed its policy or stopped responding. A new attempt may succeed."""


class Download:
    """One item. Send `build_request()` first, after each timeout, and whenever `receive` returns true."""

    def __init__(self, request: messages.Fetch) -> None:
        self._request = request
        self._first_chunk: messages.Chunk | None = None
        self.content = bytearray()
        self.station_instance = 0
        self.is_complete = False

    def build_request(self) -> bytes:
        return encode([replace(self._request, offset=len(self.content))])

    def receive(self, frame: bytes) -> bool:
        """Return whether `frame` was the next chunk. Raises `UserError` if the base station refuses."""
        try:
            chunk = decode_at_device(frame)[-1]
        except PeerError:
            return False
        if isinstance(chunk, messages.Refusal):
            raise UserError(f"the base station refused {self._request.name}: {chunk.reason}")
        if isinstance(chunk, messages.Outdated):
            raise DownloadInterruptedError("the cell's policy changed during the download")
        if not isinstance(chunk, messages.Chunk) or chunk.offset != len(self.content):
            return False
        first = self._first_chunk = self._first_chunk or chunk
        if (chunk.instance, chunk.sha256) != (first.instance, first.sha256):
            raise DownloadInterruptedError("the content changed during the download")
        self.content += chunk.data
        if len(self.content) >= first.size or not chunk.data:
            if hashlib.sha256(self.content).hexdigest() != first.sha256:
                raise UserError(
                    f"the downloaded {self._request.file or self._request.item} fails its SHA-256"
                )
            self.is_complete, self.station_instance = True, first.instance
        return True


@dataclass(frozen=True)
class _RemoteModel(Model):
    """Downloads each network at its first use. `directory` only labels error messages."""

    download_file: Callable[[str], bytes]
    contents: dict[str, bytes] = field(default_factory=dict)

    def _read_content(self, file: str) -> bytes:
        if file not in self.contents:
            self.contents[file] = self.download_file(file)
        return self.contents[file]


class Downloader:
    """Downloads for the device `name`. `transfer` blocks until an item is complete."""

    def __init__(self, name: str, transfer: Callable[[Download], None]) -> None:
        self._name, self._transfer = name, transfer
        self._latest_model: Model | None = None

    def download_scenario(self) -> tuple[Scenario, int]:
        """Return the scenario, on the downlink without the other devices, and the base station's instance."""
        download = self._download(messages.Fetch(messages.VERSION, self._name, "scenario"))
        try:
            scenario = decode_scenario(bytes(download.content))
        except PeerError as error:
            raise UserError(f"the base station's scenario is not valid: {error}") from None
        if [device.name for device in scenario.devices].count(self._name) != 1:
            raise UserError(f"the base station's scenario has no device {self._name!r}")
        if isinstance(scenario, DownlinkScenario) and (trace := scenario.devices[0].trace):
            samples = self._download(messages.Fetch(messages.VERSION, self._name, "trace"))
            if samples.station_instance != download.station_instance:
                raise DownloadInterruptedError("the base station restarted during the download")
            device = replace(scenario.devices[0], trace=replace(trace, samples=bytes(samples.content)))
            scenario = replace(scenario, devices=(device,))
        return validate_scenario(scenario), download.station_instance

    def download_model(self, spec: PolicySpec) -> Model:
        """Return the model with the fingerprint of `spec`, which covers the hash of each of its files."""
        if self._latest_model and self._latest_model.fingerprint == spec.fingerprint:
            return self._latest_model

        def download_file(file: str) -> bytes:
            request = messages.Fetch(messages.VERSION, self._name, "model", spec.fingerprint, file)
            return bytes(self._download(request).content)

        try:
            manifest = msgspec.json.decode(download_file(MANIFEST), type=Manifest)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise UserError(f"the base station's {MANIFEST} of {spec.name} is not valid: {error}") from None
        if manifest.format != FORMAT:
            raise UserError(f"{spec.name} has format {manifest.format}, not {FORMAT}: upgrade this device")
        self._latest_model = _RemoteModel(Path(spec.name), manifest, download_file)
        return self._latest_model

    def _download(self, request: messages.Fetch) -> Download:
        download = Download(request)
        self._transfer(download)
        return download

"""A model directory: ONNX files, and a manifest with their input layout, hashes and provenance."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.schema import Link
from slotwise_runtime.storage import DirectoryKind, read_versioned_json

MANIFEST = "manifest.json"
FORMAT = 1
MAX_NETWORK_BYTES = 256 * 2**20
SHIPPED = Path(__file__).parent / "shipped"

Layout = TypeVar("Layout")


class Manifest(msgspec.Struct, frozen=True):
    """`inputs` is the link's input layout, with its normalisation. `files` maps each file to its SHA-256."""

    format: int
    link: Link
    algorithm: str
    inputs: dict[str, Any]
    files: dict[str, str]
    training: dict[str, Any]


@dataclass(frozen=True)
class Model:
    """A model directory whose manifest has been read. Networks are read on demand."""

    directory: Path
    manifest: Manifest

    @classmethod
    def open(cls, directory: Path) -> "Model":
        """Read only the manifest in `directory`, so that a device process loads just its own network."""
        if not (directory / MANIFEST).is_file():
            is_run = (directory / "run.json").is_file()
            hint = (
                f": it is a training run, so run `slotwise export {directory} --out MODEL` first"
                if is_run
                else ""
            )
            raise UserError(f"{directory} is not a model directory, as it has no {MANIFEST}{hint}")
        return cls(directory, read_versioned_json(directory / MANIFEST, Manifest, FORMAT))

    @property
    def fingerprint(self) -> str:
        """A hash of the link, input layout and network hashes. It does not depend on `directory`."""
        hashed_values = (self.manifest.link, self.manifest.inputs, self.manifest.files)
        return hashlib.sha256(msgspec.json.encode(hashed_values, order="sorted")).hexdigest()[:16]

    def check_fingerprint(self, spec: PolicySpec) -> None:
        if self.fingerprint != spec.fingerprint:
            raise UserError(f"{self.directory} holds another model than the cell's {spec.name}")

    def parse_layout(self, kind: type[Layout]) -> Layout:
        """Return the manifest's `inputs` as `kind`, or raise `UserError` if they do not validate."""
        try:
            return msgspec.convert(self.manifest.inputs, kind)
        except msgspec.ValidationError as error:
            raise UserError(f"{self.directory / MANIFEST}: its inputs are not valid: {error}") from None

    def read(self, file: str) -> bytes:
        """Return the content of the network `file`, after verifying its hash against the manifest."""
        if file not in self.manifest.files or Path(file).name != file:
            raise UserError(f"{self.directory / MANIFEST} does not list the network {file!r}")
        content = self._read_content(file)
        if hashlib.sha256(content).hexdigest() != self.manifest.files[file]:
            path = self.directory / file
            raise UserError(f"{path} is damaged or was changed: its hash is not the one in {MANIFEST}")
        return content

    def _read_content(self, file: str) -> bytes:
        path = self.directory / file
        if not path.is_file():
            raise UserError(f"the model {self.directory} is incomplete: {file} is missing")
        if path.stat().st_size > MAX_NETWORK_BYTES:
            raise UserError(f"{path} is larger than the limit of {MAX_NETWORK_BYTES >> 20} MB for a network")
        return path.read_bytes()


MODEL_DIRECTORY = DirectoryKind(
    "a model", MANIFEST, lambda directory: [directory / name for name in Model.open(directory).manifest.files]
)

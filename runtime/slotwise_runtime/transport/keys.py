"""CURVE keys: one file for the base station, one for the operator, and one for each device."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

import msgspec
import zmq

from slotwise_runtime.errors import UserError
from slotwise_runtime.storage import encode_json, lock_directory, read_versioned_json, write_atomically

FORMAT = 1
STATION, OPERATOR = "station.key", "operator.key"

_PERMISSIONS = 0o600
_MAX_FILE_NAME_BYTES = 255

Holder = Literal["station", "operator", "device"]
Z85 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}\Z")]


class Key(msgspec.Struct, omit_defaults=True):
    """A key pair and the base station's public key. The station's file also lists the authorized keys."""

    format: int
    holder: Holder
    public: Z85
    secret: Z85
    station: Z85
    devices: dict[str, Z85] = {}
    operators: dict[str, Z85] = {}


def read_key(path: Path, holder: Holder) -> Key:
    """Read the key file `path`. Raise `UserError` if it is world-accessible or is not that of `holder`."""
    if path.is_dir():
        raise UserError(f"{path} is a directory: --key takes the {holder}'s own file")
    if path.stat().st_mode & 0o007:
        raise UserError(f"any user of this host can open {path}: run `chmod 600` on it")
    key = read_versioned_json(path, Key, FORMAT)
    if key.holder != holder:
        raise UserError(f"{path} is the {key.holder}'s key, and this command needs the {holder}'s")
    return key


def make_keys(directory: Path, devices: Iterable[str]) -> list[Path]:
    """Write the keys that `directory` lacks, and return their files. An existing key is never replaced."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    station_file = directory / STATION
    written_files: list[Path] = []
    with lock_directory(directory, wait=True):
        if station_file.exists():
            station = read_key(station_file, "station")
        else:
            public, secret = _generate_key_pair()
            station = Key(FORMAT, "station", public, secret, public)
            write_atomically(station_file, encode_json(station), _PERMISSIONS)
            written_files.append(station_file)
        clients: list[tuple[Holder, str, str, dict[str, str]]] = [
            ("operator", "operator", OPERATOR, station.operators),
            *(("device", name, _format_device_file_name(name), station.devices) for name in devices),
        ]
        for holder, name, file_name, authorized_keys in clients:
            if name in authorized_keys:
                continue
            file = directory / file_name
            if file.exists():
                raise UserError(f"{file} exists, and {STATION} does not admit it: remove it first")
            authorized_keys[name], secret = _generate_key_pair()
            key = Key(FORMAT, holder, authorized_keys[name], secret, station.public)
            write_atomically(file, encode_json(key), _PERMISSIONS)
            # A running base station reads this file at each handshake, so it is replaced atomically too.
            write_atomically(station_file, encode_json(station), _PERMISSIONS)
            written_files.append(file)
    return written_files


def _format_device_file_name(name: str) -> str:
    """Percent-encode `name`. If the file name would be too long, truncate it and append a hash of `name`."""
    file_name = f"device-{quote(name, safe='')}.key"
    if len(file_name) <= _MAX_FILE_NAME_BYTES:
        return file_name
    # `quote` never leaves a "+", so this cannot equal the file name of a shorter name.
    return f"{file_name[:200]}+{hashlib.sha256(name.encode()).hexdigest()[:16]}.key"


def _generate_key_pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()

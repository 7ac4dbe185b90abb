"""Torch state files: written atomically, and verified when they are loaded."""

import io
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from slotwise_runtime.errors import UserError
from slotwise_runtime.storage import write_atomically

State = dict[str, Any]
"""Tensors and plain Python values only, so that loading runs no code."""


def load_state(path: Path) -> State | None:
    """Return the state in `path`, on the CPU, or `None` if it is missing. Raise `UserError` if damaged."""
    if not path.is_file():
        return None
    content = path.read_bytes()
    try:
        # torch stores a CRC-32 for each member of its zip archive, but does not verify it.
        if member := zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise UserError(f"{path} is damaged: {member} does not match its checksum")
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, RuntimeError, EOFError, ValueError):
        raise UserError(f"{path} is damaged: it is not a complete torch archive of plain values") from None
    if not isinstance(state, dict):
        raise UserError(f"{path} is damaged: it holds a {type(state).__name__}, not a dictionary")
    return state


def save_state(path: Path, state: State) -> None:
    """Replace `path` with `state`."""
    content = io.BytesIO()
    torch.save(state, content)
    write_atomically(path, content.getvalue())

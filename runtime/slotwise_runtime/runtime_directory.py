"""The private directory that holds a user's sockets."""

import os
import stat
import tempfile
from pathlib import Path

from slotwise_runtime.errors import UserError


def get_runtime_directory() -> Path:
    """Return the directory, creating it if needed. Its permissions are all that guards a local cell."""
    xdg_directory = os.environ.get("XDG_RUNTIME_DIR")
    if xdg_directory and os.access(xdg_directory, os.W_OK):
        default = f"{xdg_directory}/slotwise"
    else:
        default = f"{tempfile.gettempdir()}/slotwise-{os.getuid()}"
    directory = Path(os.environ.get("SLOTWISE_RUNTIME_DIR") or default).absolute()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    metadata = directory.lstat()
    if not stat.S_ISDIR(metadata.st_mode) or metadata.st_uid != os.getuid() or metadata.st_mode & 0o077:
        raise UserError(f"{directory} must be a directory that you own and nobody else can open (chmod 700)")
    return directory

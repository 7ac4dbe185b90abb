"""Users' code named as FILE.py:NAME or MODULE:NAME.

A process imports only what it passed to `allow_code`, which takes command-line arguments and those of the
Python API. A name in a message, a recording or saved settings can select among those, and never adds one.
"""

import hashlib
import importlib
import logging
import os
import re
import sys
import traceback
import types
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.files import read_bytes

log = logging.getLogger(__name__)

_REFERENCE = re.compile(r"(.+\.py|[^\W\d][\w.]*):([^\W\d][\w.]*)")
_MAX_SOURCE_BYTES = 64 * 2**20
_PACKAGE_DIRECTORY = str(Path(__file__).parents[1]) + os.sep


@dataclass(frozen=True)
class UserCode:
    """`content` is the source of a file as it was when the process started, or `None` for a module."""

    reference: str
    location: str
    attribute: str
    content: bytes | None

    @cached_property
    def spec(self) -> PolicySpec:
        content = self.content
        if content is None:
            file = getattr(self._module, "__file__", None)
            content = Path(file).read_bytes() if file and Path(file).is_file() else self.location.encode()
        return PolicySpec(self.reference, _compute_fingerprint(content, self.attribute))

    def import_object(self) -> Any:
        """Return the object that the reference names. The file or module runs once in a process."""
        try:
            return attrgetter(self.attribute)(self._module)
        except AttributeError:
            names = [
                name
                for name, value in vars(self._module).items()
                if callable(value) and getattr(value, "__module__", None) == self._module.__name__
            ]
            raise UserError(
                f"{self.reference} does not exist: the functions and classes there are "
                f"{', '.join(names) or 'none'}"
            ) from None

    @cached_property
    def _module(self) -> types.ModuleType:
        # Appended, so that a file beside the user's cannot shadow a library that slotwise imports later.
        directory = Path.cwd() if self.content is None else Path(self.location).parent
        if str(directory) not in sys.path:
            sys.path.append(str(directory))
        try:
            if self.content is None:
                return importlib.import_module(self.location)
            return _execute_source(self.location, self.content)
        except (Exception, SystemExit) as error:
            raise UserError(f"{self.reference} does not import: {describe_exception(error)}") from error


_allowed_code: dict[str, UserCode] = {}


def is_code_reference(name: str) -> bool:
    """Return whether the POLICY argument `name` has the form FILE.py:NAME or MODULE:NAME."""
    return bool(_REFERENCE.fullmatch(name)) and not os.path.isdir(name)  # noqa: PTH112 (any length)


def is_code_spec(spec: PolicySpec) -> bool:
    return spec.model is None and bool(_REFERENCE.fullmatch(spec.name))


def allow_code(policies: Iterable[object]) -> None:
    """Let this process and its forks import each of `policies` that is a code reference."""
    for name in (os.fspath(each) for each in policies if isinstance(each, str | os.PathLike)):
        if is_code_reference(name):
            _allowed_code[name] = _read_code(name)


def check_code_references(names: Iterable[str], option: str) -> None:
    """Raise `UserError` unless each of `names`, the values of `option`, is a code reference."""
    for name in names:
        if not is_code_reference(name):
            raise UserError(f"{option} takes your own code, as FILE.py:NAME or MODULE:NAME, not {name!r}")


def list_allowed_code() -> list[UserCode]:
    return [*_allowed_code.values()]


def import_allowed_code() -> None:
    """Import all allowed code now. An import during a swap would hold the interpreter for many slots."""
    for code in _allowed_code.values():
        code.import_object()


def get_allowed_code(name: str, fingerprint: str | None = None) -> UserCode:
    """Return the allowed code with `fingerprint`, under any name. Without one, return that named `name`."""
    for code in _allowed_code.values():
        if code.spec.fingerprint == fingerprint if fingerprint else code.reference == name:
            return code
    if name in _allowed_code:
        raise UserError(f"{name} differs from the code that the cell runs: give every process the same file")
    raise UserError(
        f"{name} is code that this process's command line does not name: start it with --allow-code {name}"
    )


def select_allowed_spec(name: str, allowed_specs: Iterable[PolicySpec]) -> PolicySpec:
    """Return the one of a cell's `allowed_specs` that the code reference `name` means. Imports nothing.

    A file is identified by its content. A module, or a file that only the cell's host has, by `name`.
    """
    by_name = {spec.name: spec for spec in allowed_specs}
    location = name.rpartition(":")[0]
    if location.endswith(".py") and Path(location).is_file():
        fingerprint = _read_code(name).spec.fingerprint
        if spec := next((each for each in by_name.values() if each.fingerprint == fingerprint), None):
            return spec
        if name in by_name:
            raise UserError(f"{location} differs from the file that the cell read at its start: restart it")
    if name not in by_name:
        raise UserError(describe_refusal(name, by_name))
    return by_name[name]


def describe_refusal(name: str, allowed_names: Iterable[str]) -> str:
    return (
        f"the cell's command line did not allow the code {name}: start the cell with --allow-code {name}. "
        f"It allows {', '.join(allowed_names) or 'none'}"
    )


def describe_exception(error: BaseException) -> str:
    """Return the type and the message of `error` in one line, with the innermost line of the user's code."""
    summary = " ".join(f"{type(error).__name__}: {error}".removesuffix(": ").split())
    frames = _list_user_frames(error)
    own_frames = [frame for frame in frames if frame.filename == frames[0].filename]
    return f"{summary} ({own_frames[-1].filename}, line {own_frames[-1].lineno})" if frames else summary


def log_exception(name: str, error: BaseException) -> None:
    """Log the traceback of `error`, which the policy `name` raised."""
    text = "".join(traceback.format_exception(error)).rstrip()
    log.error(f"{name} raised an exception\n{text}", extra={"event": "exception"})


def _list_user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    internal = (_PACKAGE_DIRECTORY, "<frozen", importlib.__file__)
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith(internal)]


def _read_code(reference: str) -> UserCode:
    location, _, attribute = reference.rpartition(":")
    if not location.endswith(".py"):
        return UserCode(reference, location, attribute, None)
    path = Path(location).expanduser()
    return UserCode(reference, str(path.resolve()), attribute, read_bytes(path, _MAX_SOURCE_BYTES))


def _compute_fingerprint(content: bytes, attribute: str) -> str:
    return hashlib.sha256(attribute.encode() + b"\0" + content).hexdigest()[:16]


@cache
def _execute_source(file: str, content: bytes) -> types.ModuleType:
    """Run `content` and not the file, which may have been edited before a restarted agent imports it."""
    module = types.ModuleType(f"slotwise_user_{_compute_fingerprint(content, file)}")
    module.__file__ = file
    # dataclasses, pickle and numba look a class's or a function's module up by its name.
    sys.modules[module.__name__] = module
    exec(compile(content, file, "exec", dont_inherit=True), vars(module))
    return module

"""Apply `--set KEY=VALUE` to an algorithm's dataclass of hyperparameters."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from slotwise_runtime.errors import UserError, format_unknown_name

Settings = TypeVar("Settings")


def apply_overrides(settings: Settings, assignments: Sequence[str]) -> Settings:
    """Return a copy of `settings` with `assignments` applied. Types and `msgspec.Meta` ranges are checked."""
    values: dict[str, Any] = msgspec.to_builtins(settings)
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, not {assignment!r}")
        if key not in values:
            raise UserError(format_unknown_name("setting", key, values))
        values[key] = value
        try:
            settings = msgspec.convert(values, type(settings), strict=False)
        except msgspec.ValidationError as error:
            raise UserError(f"--set {assignment}: {str(error).partition(' - at ')[0]}") from None
        assert dataclasses.is_dataclass(settings)
        if isinstance(number := getattr(settings, key), float) and not math.isfinite(number):
            raise UserError(f"--set {assignment}: expected a finite number")
    return settings

"""The range of the preference W. The command line imports this module, so it imports no numpy."""

from typing import TypeVar

from slotwise_runtime.errors import UserError

OptionalPreference = TypeVar("OptionalPreference", float, None)


def check_preference(preference: OptionalPreference) -> OptionalPreference:
    """Return `preference`. Raise `UserError` unless it is `None` or a number from 0 to 1."""
    if preference is not None and not 0 <= preference <= 1:
        raise UserError(f"the preference is the weight of throughput, from 0 to 1, and {preference:g} is not")
    return preference

"""The first difference between a stored scenario and the one that its file describes now."""

from collections.abc import Collection, Iterator

import msgspec

from slotwise_runtime.scenario.schema import INFORMATIVE_KEYS, Scenario

# Input notes and a trace's path do not affect the simulation.
_IRRELEVANT_KEYS = (*INFORMATIVE_KEYS, "file")


def describe_difference(
    stored: Scenario, current: Scenario, ignored_keys: Collection[str] = ()
) -> str | None:
    """Describe the first value of `current` that differs from `stored`, or return `None` if none does."""
    if stored.link != current.link:
        return f"link was {stored.link!r} and is now {current.link!r}"
    return next(_iter_differences("", stored, current, {*_IRRELEVANT_KEYS, *ignored_keys}), None)


def _iter_differences(path: str, stored: object, current: object, ignored_keys: set[str]) -> Iterator[str]:
    if isinstance(stored, msgspec.Struct) and type(stored) is type(current):
        for key in stored.__struct_fields__:
            if key not in ignored_keys:
                key_path = f"{path}.{key}" if path else key
                yield from _iter_differences(
                    key_path, getattr(stored, key), getattr(current, key), ignored_keys
                )
    elif isinstance(stored, tuple) and isinstance(current, tuple):
        if len(stored) != len(current):
            yield f"{path} had {len(stored)} entries and now has {len(current)}"
        for index, (old, new) in enumerate(zip(stored, current, strict=False)):
            yield from _iter_differences(f"{path}[{getattr(old, 'name', index)!r}]", old, new, ignored_keys)
    elif stored != current:
        is_printable = all(isinstance(value, str | int | float | None) for value in (stored, current))
        yield f"{path} was {stored!r} and is now {current!r}" if is_printable else f"{path} has changed"

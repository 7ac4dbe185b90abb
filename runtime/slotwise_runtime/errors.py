"""The error for invalid user input, and the parts of its messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MAX_NAMES = 5


class UserError(Exception):
    """A mistake in a user's input. The command prints its message, alone, and exits with status 2."""


def describe_error(error: UserError | OSError) -> str:
    """Return the message, which for a file is its name and the system's reason."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def format_unknown_name(kind: str, word: str, known: Iterable[str]) -> str:
    """Return a message that `word` is no known `kind`, with the closest match."""
    choices = list(known)
    nearest = get_close_matches(word, choices, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return f"unknown {kind} {word!r}: {hint}"


def format_names(names: Sequence[str]) -> str:
    """Return the first few `names`, and the number of the others."""
    remainder = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + remainder

"""The wire form of a policy: everything that a process needs to load it, with the tuning already done."""

import msgspec


class PolicySpec(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A baseline with its tuned `parameters`, or a `model`: a shipped model's name or an absolute directory.

    `name` is as the user typed it. Two policies with one `fingerprint` decide alike.
    """

    name: str
    fingerprint: str
    model: str | None = None
    parameters: tuple[float, ...] = ()

"""How often the gNB serves the chosen device, and the warnings when the policy does not decide its slots."""

from collections.abc import Iterator
from enum import IntEnum

from slotwise_runtime.metrics.counters import RECENT_SLOTS, OutcomeCounter

_MIN_OBEYED_RATIO = 0.6
_MIN_DISOBEYED_SLOTS = 20
_MIN_ON_TIME_RATIO = 0.8
_MAX_SHARED_RATIO = 0.2
_MIN_SLOTS = 100


class Compliance(IntEnum):
    """In a `SHARED` slot, the answer left the gNB free to serve another device with data."""

    UNKNOWN = 0
    OBEYED = 1
    DISOBEYED = 2
    SHARED = 3


def compute_obeyed_ratio(compliance: OutcomeCounter, *, recent: bool) -> float | None:
    obeyed_count = compliance.count(Compliance.OBEYED, recent=recent)
    known_count = obeyed_count + compliance.count(Compliance.DISOBEYED, recent=recent)
    return obeyed_count / known_count if known_count else None


def iter_warnings(compliance: OutcomeCounter, on_time_ratio: float, slot_count: int) -> Iterator[str]:
    """None names the gNB's settings: wrong ones leave blocks unused, and never serve a blocked device."""
    obeyed_ratio = compute_obeyed_ratio(compliance, recent=True) or 0
    disobeyed_count = compliance.count(Compliance.DISOBEYED, recent=True)
    if slot_count >= _MIN_SLOTS and on_time_ratio < _MIN_ON_TIME_RATIO:
        yield (
            f"only {on_time_ratio:.0%} of the latest slots got an answer in time, so the policy did not "
            "decide the rest. Free a core for the bridge, or try --priority"
        )
    elif obeyed_ratio < _MIN_OBEYED_RATIO and disobeyed_count > _MIN_DISOBEYED_SLOTS:
        yield (
            f"the gNB served the chosen device in only {obeyed_ratio:.0%} of the latest slots, so the "
            "answers reach it late or not at all. Check that it can open --weights, and that its own slots "
            "are on time"
        )
    shared_ratio = compliance.count(Compliance.SHARED, recent=True) / RECENT_SLOTS
    if shared_ratio > _MAX_SHARED_RATIO:
        yield (
            f"in {shared_ratio:.0%} of the latest slots the gNB was free to serve another device, because a "
            "weight of 0 would have cost that device its uplink. --no-idle-weights steers regardless"
        )

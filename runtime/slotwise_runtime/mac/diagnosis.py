"""The warnings of a cell: absent devices, rejected messages and late slots, each with its cause."""

from collections.abc import Sequence
from typing import Any

from slotwise_runtime.errors import format_names
from slotwise_runtime.mac.config import CellConfig, Clock
from slotwise_runtime.mac.device_entry import DeviceEntry
from slotwise_runtime.mac.events import Timing
from slotwise_runtime.metrics.counters import RECENT_SLOTS, OutcomeCounter

MAX_LATE_RATIO = 0.05
"""Above this share of late slots, lateness shows in the metrics."""

_MAX_REJECTION_WARNINGS = 5


def list_warnings(
    config: CellConfig[Any], devices: Sequence[DeviceEntry], timing: OutcomeCounter, slot: int, *, final: bool
) -> list[str]:
    """Return the warnings of a cell that has reached `slot`: about all slots if `final`, else the latest."""
    rejected = [d for d in devices if d.rejection and (final or slot - d.rejection_slot <= RECENT_SLOTS)]
    warnings = [
        f"messages of {device.name!r} were dropped: {device.rejection}"
        for device in rejected[:_MAX_REJECTION_WARNINGS]
    ]
    lateness = diagnose_lateness(config, devices, timing, recent=not final)
    return [*filter(None, (lateness, _describe_absence(config, devices, slot))), *warnings]


def diagnose_lateness(
    config: CellConfig[Any], devices: Sequence[DeviceEntry], timing: OutcomeCounter, *, recent: bool
) -> str | None:
    """Return why more than `MAX_LATE_RATIO` of the slots were late, with the remedy."""
    counts = {outcome: timing.count(outcome, recent=recent) for outcome in Timing}
    slot_count = sum(counts.values())
    late_count = slot_count - counts[Timing.ON_TIME]
    if config.clock is Clock.LOCKSTEP or config.bridged or late_count <= MAX_LATE_RATIO * slot_count:
        return None
    joined = [device for device in devices if device.has_joined]
    slowest = max(joined, key=lambda device: device.missed_replies, default=DeviceEntry(""))
    is_dominant = slowest.missed_replies > sum(device.missed_replies for device in joined) / 2
    remedies = "set a longer slot_ms (`slotwise bench` finds the shortest), or use --clock lockstep"
    if counts[Timing.LATE_REPLY] < late_count / 2:
        cause = (
            "The base station did not get the processor in time: this machine is busy or it stalled, or the "
            f"slot is too short for it. Free its cores, try --priority, {remedies}"
        )
    elif is_dominant and slowest.rejection:
        cause = f"Most missing replies are those of {slowest.name!r}, whose messages are not valid"
    elif is_dominant and len(joined) > 1:
        cause = f"Most late replies are those of {slowest.name!r}. Check its host and network, {remedies}"
    else:
        cause = (
            f"The replies of {len(joined)} devices take longer than a slot of {config.period_ms:g} ms. "
            f"Spread the devices over more hosts, {remedies}"
        )
    late_slots = f"{late_count / slot_count:.0%} of {'the latest' if recent else 'all'} slots"
    return f"{late_slots} were late, so the metrics understate the policy. {cause}"


def _describe_absence(config: CellConfig[Any], devices: Sequence[DeviceEntry], slot: int) -> str | None:
    expected_names = {device.name for device in config.scenario.devices}
    expected_count = len(expected_names)
    absent = [
        device.name
        for device in devices
        if not device.is_connected and (device.is_listed or device.name in expected_names)
    ]
    if not absent or config.bridged:
        return None
    names = format_names([*map(repr, absent)])
    if not slot:
        return f"slot 0 is waiting for {len(absent)} of {expected_count} devices: {names}"
    consequence = (
        "Their packets count as expired"
        if config.scenario.link == "uplink"
        else "They get no grant, and the metrics leave out a device that never joined"
    )
    listed_count = max(sum(device.is_listed for device in devices), expected_count)
    return f"absent devices ({len(absent)} of {listed_count}): {names}. {consequence}"

"""The configuration of a live cell."""

import math
from enum import StrEnum
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.scenario.schema import DownlinkScenario, Trace, UplinkScenario

LinkScenario = TypeVar("LinkScenario", DownlinkScenario, UplinkScenario)

_MAX_DESCRIBED_SAMPLES = 2**16


class Clock(StrEnum):
    REALTIME = "realtime"
    LOCKSTEP = "lockstep"


class CellConfig(msgspec.Struct, Generic[LinkScenario], frozen=True):
    """A recording's header stores these field names. `fallback` takes over if `policy` fails."""

    scenario: LinkScenario
    policy: PolicySpec
    fallback: PolicySpec
    seed: int = 0
    preference: float = 0.5
    clock: Clock = Clock.REALTIME
    slots: int | None = None
    lead: bool = True
    """Whether a real-time slot's exchange may begin in the slot before, once that one has its replies."""
    grace_s: float | None = None
    """How long after the latest hello slot 0 stops waiting for the other devices. `None` waits for all."""
    learning: tuple[int, int] | None = None
    """Rounds and cycles, for a cell that learns over the air."""
    bridged: bool = False
    """Whether a real base station holds the buffers, and so does not report its drops."""
    pace_ms: float | None = None
    """The clock's period, where it differs from the scenario's slot: `bench` searches for the shortest."""
    fairness_target: float | None = None
    original_fingerprint: dict[str, str] | None = None
    """That of the command line's scenario, once the operator has replaced its table."""
    allowed_code: tuple[PolicySpec, ...] = ()
    """The users' code that the command line names. A swap accepts no other."""
    allow_remote: bool = False
    """Whether an ingress or egress may be off loopback."""

    @property
    def period_ms(self) -> float:
        return self.pace_ms or self.scenario.slot_ms


def remove_traces(config: CellConfig[Any]) -> CellConfig[Any]:
    """A cell knows a device's channel only from its reports."""
    if not isinstance(config.scenario, DownlinkScenario):
        return config
    devices = tuple(replace(device, trace=None) for device in config.scenario.devices)
    return replace(config, scenario=replace(config.scenario, devices=devices))


def shorten_traces(scenario: DownlinkScenario) -> DownlinkScenario:
    """Return `scenario` with every nth sample of its long traces, so that it is quick to send for tuning."""
    max_samples = _MAX_DESCRIBED_SAMPLES // max(sum(bool(device.trace) for device in scenario.devices), 1)

    def shorten_trace(trace: Trace) -> Trace:
        samples = memoryview(trace.samples).cast("f")
        stride = math.ceil(len(samples) / max_samples)
        return replace(trace, samples=samples[::stride].tobytes(), sample_ms=trace.sample_ms * stride)

    devices = (
        replace(device, trace=device.trace and shorten_trace(device.trace)) for device in scenario.devices
    )
    return replace(scenario, devices=tuple(devices))

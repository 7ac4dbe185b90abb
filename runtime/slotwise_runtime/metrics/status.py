"""The status of a cell, as docs/commands.md lists it. A field that is `UNSET` is left out of the JSON."""

from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

Gauge = float | UnsetType | None
Count = int | UnsetType


def _describe(description: str, *, is_counter: bool = False) -> Meta:
    """Mark a field as a metric, which Prometheus exports with this description."""
    return Meta(description=description, extra={"kind": "counter" if is_counter else "gauge"})


DroppedDatagrams = Annotated[dict[str, int], _describe("Datagrams refused at an ingress", is_counter=True)]


class Metrics(msgspec.Struct, kw_only=True):
    """The metrics of a cell or a device over a span of slots. `None` stands for undefined."""

    throughput_mbps: Annotated[Gauge, _describe("Throughput in Mbit/s")] = UNSET
    fairness: Annotated[Gauge, _describe("Jain's index")] = UNSET
    drop_ratio: Annotated[Gauge, _describe("Share of arrivals dropped")] = UNSET
    late_ratio: Annotated[Gauge, _describe("Share of packets that miss their delay budget")] = UNSET
    best_effort_mbps: Annotated[Gauge, _describe("Capacity left for best-effort devices in Mbit/s")] = UNSET
    share: Annotated[Gauge, _describe("Share of the packets served")] = UNSET
    worst_device_score: Annotated[Gauge, _describe("The lowest share of packets delivered of any device")] = (
        UNSET
    )
    unmet_devices: Annotated[list[str] | UnsetType, _describe("Devices that miss their target")] = UNSET
    urllc_score: Annotated[Gauge, _describe("Share of packets delivered")] = UNSET
    delivered: Annotated[Count, _describe("Packets delivered", is_counter=True)] = UNSET
    expired: Annotated[Count, _describe("Packets that missed their deadline", is_counter=True)] = UNSET
    collisions: Annotated[Count, _describe("Slots with a collision", is_counter=True)] = UNSET
    delay_ms_p50: Annotated[Gauge, _describe("Median delay of delivered packets in ms")] = UNSET
    delay_ms_p99: Annotated[Gauge, _describe("99th percentile of the delay in ms")] = UNSET
    on_time_ratio: Annotated[Gauge, _describe("Share of slots on time")] = UNSET
    obeyed_ratio: Annotated[Gauge, _describe("Share of slots in which the gNB served the chosen device")] = (
        UNSET
    )


class DeviceStatus(Metrics, kw_only=True):
    name: str
    pid: int | None
    connected: Annotated[bool, _describe("Whether the device is connected")]
    dropped_datagrams: DroppedDatagrams
    recent: Metrics


class ExplorationPhase(msgspec.Struct):
    device: str
    round: int
    cycle: int


class ExplorationProgress(msgspec.Struct):
    done: int
    total: int
    forfeited: int


class CellStatus(Metrics, kw_only=True):
    """The inherited metrics cover all slots, and `recent` the latest 1,000."""

    link: str
    scenario: str
    clock: str
    slot_ms: float
    seed: int
    policy: str
    slots: Annotated[int, _describe("Slots elapsed, skipped ones too", is_counter=True)]
    late_slots: Annotated[dict[str, int], _describe("Slots that were not on time", is_counter=True)]
    recent: Metrics
    devices: list[DeviceStatus]
    warnings: list[str]
    dropped_datagrams: DroppedDatagrams

    preference: Annotated[float | None, _describe("The weight of throughput")] = None
    fairness_target: Annotated[Gauge, _describe("The fairness that the controller holds")] = UNSET
    fairness_target_state: str | UnsetType | None = UNSET
    exploration_phase: ExplorationPhase | UnsetType | None = UNSET
    exploration_phases: ExplorationProgress | UnsetType = UNSET

    # Only a daemon sets these.
    cell: str | UnsetType = UNSET
    pid: int | UnsetType = UNSET
    wall_s: float | UnsetType = UNSET
    restored: str | UnsetType | None = UNSET
    dropped_messages: Annotated[
        dict[str, int] | UnsetType, _describe("Messages not acted on", is_counter=True)
    ] = UNSET
    latency_us: dict[str, dict[str, float | None]] | UnsetType = UNSET

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields

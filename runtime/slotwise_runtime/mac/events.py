"""Everything that changes a cell, as a recording stores it: an array of the tag and the fields, in order.

`device_index` indexes the cell's arrays. Binary fields are little-endian float32, one for each device.
"""

from collections.abc import Callable
from enum import IntEnum

import msgspec

from slotwise_protocol.control import Command
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.scenario.flows import Flow
from slotwise_runtime.scenario.schema import UplinkScenario


class Timing(IntEnum):
    """Whether a slot was on time, and if not, why."""

    ON_TIME = 0
    SKIPPED = 1
    LATE_START = 2
    LATE_REPLY = 3


class _Event(msgspec.Struct, array_like=True, gc=False):
    slot: int


class DeviceJoined(_Event, tag="joined"):
    name: str
    pid: int | None
    packets_per_s: float = 0.0
    rate_mbps: float = 0.0
    flow: Flow | None = None
    """`None` stands for Poisson traffic of the cell's packet size, with no QoS."""
    cqi: bytes = b""


class DeviceLeft(_Event, tag="left"):
    device_index: int
    is_permanent: bool


class CommandReceived(_Event, tag="commanded"):
    command: Command


class PolicyActivated(_Event, tag="adopted"):
    """The policy from `slot` on. A recording adds its model's `files`, so that it replays anywhere."""

    policy: PolicySpec
    failure: str | None = None
    files: dict[str, bytes] = {}


class MessageRejected(_Event, tag="rejected"):
    device_index: int
    reason: str


class RepliesMissed(_Event, tag="unanswered"):
    """The devices whose replies were due in `slot` and did not arrive in time."""

    device_indices: list[int]


class GrantDecided(_Event, tag="decided"):
    """Downlink: the device index that was chosen among the `eligible` ones.

    On NR it is the first of those in `subbands`, which maps each granted device to its mask of sub-bands.
    """

    preference: float
    eligible: list[int]
    chosen: int
    subbands: dict[int, int] = {}


class DownlinkSlotEnded(_Event, tag="served"):
    """`backlog` is given where a real base station holds the buffers.

    `packet_bits`, as int32, is given where some arrivals are not of the cell's size.
    """

    timing: Timing
    served: bytes
    arrivals: bytes
    rate_mbps: bytes
    backlog: bytes | None
    packet_bits: bytes | None = None


class NrSlotEnded(_Event, tag="harq"):
    """`acks` is 1 or 0 for each granted device that replied. `cqi` is given where a report is released."""

    timing: Timing
    acks: dict[int, int]
    arrivals: bytes
    packet_bits: bytes | None
    cqi: bytes | None


class SlotsSkipped(_Event, tag="missed"):
    """A gap in a real base station's frames."""

    slot_count: int


class SenderRestarted(_Event, tag="restarted"):
    """Uplink: a device's policy has observed the slots from `since_slot` on, and none before."""

    device_index: int
    since_slot: int


class TableReplaced(_Event, tag="reconfigured"):
    """Uplink: the device table from `slot` on. Added devices get the next indices, and none is reused."""

    scenario: UplinkScenario
    fallback: PolicySpec


class TrafficRestarted(_Event, tag="traffic"):
    """Uplink: a device has a new process, without the old one's own packets. The flag is its hello's."""

    device_index: int
    has_own_packets: bool


class PacketsArrived(_Event, tag="arrived"):
    """Uplink: a device's own packets, by number, slot and size in bytes. No payload is ever recorded."""

    device_index: int
    packets: list[int]
    arrival_slots: list[int]
    sizes: list[int]


class DatagramsArrived(_Event, tag="entered"):
    """Downlink: the sizes in bytes of the datagrams that were offered to a device's buffer in `slot`."""

    device_index: int
    sizes: list[int]


class DatagramsDropped(_Event, tag="dropped"):
    device_index: int
    cause: str
    count: int


class UplinkSlotEnded(_Event, tag="heard"):
    """`replied` lists the devices that replied in time, and `sent` those of them that transmitted."""

    timing: Timing
    replied: list[int]
    sent: list[int]


Event = (
    DeviceJoined
    | DeviceLeft
    | CommandReceived
    | PolicyActivated
    | MessageRejected
    | RepliesMissed
    | GrantDecided
    | DownlinkSlotEnded
    | NrSlotEnded
    | SlotsSkipped
    | SenderRestarted
    | TableReplaced
    | TrafficRestarted
    | PacketsArrived
    | DatagramsArrived
    | DatagramsDropped
    | UplinkSlotEnded
)
Journal = Callable[[Event], None]

"""The messages between a base station and its devices. docs/protocol.md is the specification."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from slotwise_protocol import limits
from slotwise_protocol.policy import PolicySpec

VERSION = 1

Count = Annotated[int, Meta(ge=0, le=2**53)]
Seed = Annotated[int, Meta(ge=0, le=limits.MAX_SEED)]
Mbps = Annotated[float, Meta(ge=0, le=limits.MAX_RATE_MBPS)]
Identifier = Annotated[
    str, Meta(max_length=limits.MAX_NAME_CHARACTERS, pattern=r"\A[^\x00-\x1f\x7f-\x9f]+\Z")
]
Payload = Annotated[bytes, Meta(max_length=limits.MAX_DATAGRAM_BYTES)]
DropCause = Literal["oversize", "overflow"]
Reason = Annotated[str, Meta(max_length=limits.MAX_REASON_CHARACTERS)]
RateBlock = Annotated[bytes, Meta(max_length=4 * limits.MAX_SLEEP_SLOTS)]
"""Little-endian float32, in Mbit/s, one for each of consecutive slots."""
CqiBlock = Annotated[bytes, Meta(max_length=limits.MAX_CQI_BYTES)]
"""Consecutive reports, each of one byte for each sub-band."""


class Message(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """On the wire, a map whose `type` is the subclass's literal tag."""


# Joining and leaving


class Entry(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A downlink device's traffic and first channel report. `next_rates_mbps` begins with slot 0.

    An NR device gives `cqi`, from report 0 on, in place of the rates. `None` stands for the cell's default.
    """

    packets_per_s: Annotated[float, Meta(ge=0, le=limits.MAX_PACKETS_PER_S)]
    rate_mbps: Mbps = 0.0
    next_rates_mbps: RateBlock = b""
    cqi: CqiBlock = b""
    traffic: Literal["poisson", "periodic", "video", "full-buffer", "datagrams"] | None = None
    packet_bits: Annotated[int, Meta(ge=1, le=limits.MAX_PACKET_BITS)] | None = None
    budget_slots: Annotated[int, Meta(ge=0, le=10**9)] | None = None
    guaranteed_mbps: Mbps | None = None
    priority_level: Annotated[int, Meta(ge=1, le=127)] | None = None


class Hello(Message, tag="hello"):
    """Asks to join the cell, and is repeated whenever the base station is quiet.

    `instance` distinguishes this process from another of the same name. `seed` and `policy`, a fingerprint,
    are what the device has loaded. If they differ from the cell's, a device that `adopts` gets an offer, and
    any other a refusal. `wake_slot` is the first slot in which an uplink device has work. `downloaded_from`
    is the instance of the base station that sent the device its scenario. An uplink device with
    `own_packets` announces its traffic in `Arrivals`.
    """

    version: int
    name: Identifier
    instance: Count
    scenario: Annotated[dict[Identifier, Identifier], Meta(max_length=32)]
    seed: Seed | None = None
    policy: Identifier | None = None
    adopts: bool = False
    pid: Count | None = None
    entry: Entry | None = None
    wake_slot: Count = 0
    downloaded_from: Count | None = None
    own_packets: bool = False


class Offer(Message, tag="offer"):
    """The cell's seed and policy, to be loaded before the next hello."""

    seed: Seed
    policy: PolicySpec


class Welcome(Message, tag="welcome"):
    """The device is admitted. A new `instance` is a new base station, whose slots count from 0 again."""

    version: int
    instance: Count
    slot: Count
    seed: Seed
    scenario: dict[str, str]
    policy: str


class Refusal(Message, tag="refusal"):
    reason: Reason


class Goodbye(Message, tag="goodbye"):
    """From a device, it leaves. From the base station, the cell has ended."""

    slot: Count


# Downloads


class Fetch(Message, tag="fetch"):
    """Asks for the chunk at `offset` of an item. For a `model`, `policy` is its fingerprint."""

    version: int
    name: Identifier
    item: Literal["scenario", "trace", "model"]
    policy: Identifier | None = None
    file: Annotated[str, Meta(max_length=255)] = ""
    offset: Count = 0


class Chunk(Message, tag="chunk"):
    """`size` and `sha256` are those of the whole item, and `instance` is the base station's."""

    instance: Count
    offset: Count
    size: Annotated[int, Meta(ge=0, le=limits.MAX_DOWNLOAD_BYTES)]
    sha256: Identifier
    data: Annotated[bytes, Meta(max_length=limits.CHUNK_BYTES)]


class Outdated(Message, tag="outdated"):
    """The scenario of a hello, or the policy of a fetch, is no longer the cell's."""


# One slot


class Slot(Message, tag="slot"):
    """Polls a device, which must send one reply that names this slot. It is the last message of its frame."""

    slot: Count


class Grant(Message, tag="grant"):
    """Downlink: the slot is this device's, and `packets` wait for it. A segmented flow counts bits."""

    slot: Count
    packets: Count


class Report(Message, tag="report"):
    """Downlink reply: the slot's rate, the granted packets that it carried, and the following slots' rates.

    Unless it is granted, the device is polled again in the first slot that `next_rates_mbps` does not cover.
    """

    slot: Count
    rate_mbps: Mbps
    acknowledged: Count = 0
    next_rates_mbps: RateBlock = b""


class Block(Message, tag="block"):
    """NR: a transport block of `bits` on the mask `subbands`. `csi` asks for the device's next reports.

    It is a retransmission if the block of this HARQ `process` that was received last has this `first_slot`.
    """

    slot: Count
    process: Annotated[int, Meta(ge=0, le=15)]
    first_slot: Count
    subbands: Annotated[int, Meta(ge=1)]
    mcs: Count
    bits: Count
    csi: bool = False


class Harq(Message, tag="harq"):
    """NR reply: whether the slot's block was decoded, and reports from the one that the next slot sees."""

    slot: Count
    ack: bool | None = None
    cqi: CqiBlock = b""


class Feedback(Message, tag="feedback"):
    """Uplink: one signed byte for each slot from `slot` on. +1 is ACK, 0 idle and -1 NACK."""

    slot: Count
    heard: Annotated[bytes, Meta(max_length=limits.MAX_FEEDBACK_SLOTS)]

    def __post_init__(self) -> None:
        if self.heard.translate(None, b"\x00\x01\xff"):
            raise ValueError("feedback is +1, 0 or -1")


class Ack(Message, tag="ack"):
    """Uplink: this device's own `packet` was delivered in `slot`."""

    slot: Count
    packet: Count


class Wait(Message, tag="wait"):
    """Uplink reply: nothing is sent. The policy has observed every slot from `since_slot` on."""

    slot: Count
    wake_slot: Count
    since_slot: Count = 0


class Transmit(Message, tag="transmit"):
    """Uplink reply: `packet` is sent. The device sleeps until `wake_slot`, or after a NACK `retry_slot`."""

    slot: Count
    packet: Count
    wake_slot: Count
    since_slot: Count = 0
    retry_slot: Count = 0
    payload: Payload = b""


# A device's own packets


class Datagrams(Message, tag="datagrams"):
    """Downlink: delivered datagrams, with consecutive numbers from `packet` on."""

    packet: Count
    payloads: Annotated[list[Payload], Meta(max_length=limits.MAX_DATAGRAMS_PER_MESSAGE)]


class Arrivals(Message, tag="arrivals"):
    """Uplink: packets with consecutive numbers from `packet` on have reached the device, `ages_ms` ago.

    `dropped` counts all the datagrams that this device process has refused.
    """

    packet: Count
    sizes: Annotated[list[Count], Meta(max_length=limits.MAX_OWN_PACKETS)]
    ages_ms: list[Annotated[float, Meta(ge=0, le=1e12)]] = []
    dropped: dict[DropCause, Count] = {}

    def __post_init__(self) -> None:
        if self.ages_ms and len(self.ages_ms) != len(self.sizes):
            raise ValueError("ages_ms needs one entry for each of sizes")


class Queue(Message, tag="queue"):
    """Uplink: the packets below `next_packet` are known, and those below `packet` have left the queue.

    If `slots_left` is above 0, `packet` can be sent in that many slots from `slot` on.
    """

    slot: Count
    packet: Count
    next_packet: Count
    slots_left: Count = 0


# Changing the uplink's policy and table


class Prepare(Message, tag="prepare"):
    """Load this policy beside the running one: for the table in `scenario`, if there is one."""

    slot: Count
    policy: PolicySpec
    scenario: bytes | None = None


class Prepared(Message, tag="prepared"):
    """The policy with this fingerprint is loaded, unless there is an `error`."""

    slot: Count
    policy: Identifier
    error: Reason | None = None


class Switch(Message, tag="switch"):
    """From `slot` on, the cell runs this policy, on the table in `scenario` if there is one.

    The receiver's row of that table gives the packets that arrive from `traffic_slot` on. If that slot is
    new to it, its earlier packets are discarded.
    """

    slot: Count
    policy: PolicySpec
    scenario: bytes | None = None
    traffic_slot: Count = 0


class Fault(Message, tag="fault"):
    """The model with this fingerprint failed in `slot`."""

    slot: Count
    policy: Identifier
    reason: Reason


# Learning over the air


class Assignment(Message, tag="assignment"):
    """Exploration phase number `phase` is this device's, until it sends a result."""

    slot: Count
    phase: Count
    round: Count


class Result(Message, tag="result"):
    """The phase is over, with this mean reward a slot. Without one, the device cannot learn."""

    slot: Count
    phase: Count
    reward: Annotated[float, Meta(ge=-1e9, le=1e9)] | None = None


Reply = Report | Harq | Wait | Transmit
ToStation = Hello | Goodbye | Fetch | Arrivals | Reply | Prepared | Fault | Result
ToDevice = (
    Offer
    | Welcome
    | Refusal
    | Goodbye
    | Chunk
    | Outdated
    | Slot
    | Grant
    | Block
    | Feedback
    | Ack
    | Queue
    | Datagrams
    | Prepare
    | Switch
    | Assignment
)

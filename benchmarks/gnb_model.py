"""A stand-in for the scheduler of an srsRAN gNB with the EdgeRIC hooks, with no sockets and no clock.

It has the two policies, the two stages of allocation, the queue of answers and the uplink. It has no HARQ, no
link adaptation and no signalling, so all of its resource blocks carry data.
"""

import math
from collections import deque
from dataclasses import dataclass, field

from slotwise_runtime.edgeric import wire
from slotwise_runtime.phy.link_adaptation import CQI_EFFICIENCY

SATURATED_BYTES = 10_000_000

Metrics = wire.build_message_classes(
    {
        "Mac": [
            (1, "cqi", "uint32"), (2, "uplink_snr_db", "float"), (3, "backlog_bytes", "uint32"),
            (4, "uplink_backlog_bytes", "uint32"), (5, "scheduled_bytes", "uint32"),
            (6, "uplink_bytes", "uint32"), (13, "scheduled_prbs", "uint32"), (22, "acked_bytes", "uint32"),
        ],
        "Bearer": [(1, "lcid", "uint32"), (2, "admitted_sdus", "uint64"), (6, "dropped_sdus", "uint64")],
        "Device": [(1, "rnti", "uint32"), (2, "mac", "Mac"), (4, "bearers", "[Bearer]")],
        "Metrics": [(1, "slot", "uint32"), (2, "unix_us", "uint64"), (3, "devices", "[Device]")],
    }
)["Metrics"]  # fmt: skip

_PRB_COUNT, _ELEMENTS_PER_PRB, _UPLINK_BYTES_PER_PRB = 52, 126, 81
_MAX_WEIGHT_AGE_SLOTS = 2
_CONTROL_GRANTS = 8
"""The downlink and the uplink share the control channel, and the downlink is first."""
_AVERAGING_STEP = 0.01


@dataclass
class Link:
    """One direction of a device. `sdu_bytes` arrive every `period_slots`, unless the buffer is full."""

    backlog_bytes: int = 0
    sdu_bytes: int = 0
    period_slots: int = 1
    is_saturated: bool = False
    buffer_bytes: int = 300_000
    admitted_sdus: int = 0
    dropped_sdus: int = 0
    total_bytes: int = 0
    mean_bytes: float = 0.0
    scheduled_bytes: int = 0
    scheduled_prbs: int = 0

    def begin_slot(self, slot: int) -> None:
        self.scheduled_bytes = self.scheduled_prbs = 0
        if self.is_saturated:
            self.backlog_bytes = SATURATED_BYTES
        elif self.sdu_bytes and not slot % self.period_slots:
            is_admitted = self.backlog_bytes + self.sdu_bytes <= self.buffer_bytes
            self.backlog_bytes += self.sdu_bytes * is_admitted
            self.admitted_sdus += is_admitted
            self.dropped_sdus += not is_admitted

    def transmit(self, prb_count: int, bytes_per_prb: float) -> None:
        self.scheduled_prbs, self.scheduled_bytes = prb_count, int(prb_count * bytes_per_prb)
        sent_bytes = min(self.scheduled_bytes, self.backlog_bytes)
        self.backlog_bytes -= sent_bytes
        self.total_bytes += sent_bytes
        self.mean_bytes += _AVERAGING_STEP * self.scheduled_bytes


@dataclass
class Device:
    """A device that `has_departed` stays in the frames with its last backlog, and is never scheduled."""

    cqi: int = 12
    downlink: Link = field(default_factory=lambda: Link(is_saturated=True))
    uplink: Link = field(default_factory=Link)
    has_departed: bool = False


class Gnb:
    """Append answers to `answers`, and call `run_slot`. The defaults are the settings that the bridge needs.

    The real defaults are `policy="qos_sched"` and `max_pdschs=35`. The uplink is granted in downlink slots.
    """

    def __init__(
        self,
        devices: list[Device],
        policy: str = "pf_sched",
        max_pdschs: int = 1,
        tdd_pattern: str = "D",
        cqi_table: str = "cqi256",
    ) -> None:
        self.devices = dict(enumerate(devices, 0x4601))
        self.policy, self.max_pdschs, self.tdd_pattern = policy, max_pdschs, tdd_pattern
        self.slot = self.used_prbs = 0
        self.answers: deque[bytes] = deque()
        self.weights: dict[int, float] = {}
        self.weights_slot = -_MAX_WEIGHT_AGE_SLOTS
        self._bytes_per_prb = [efficiency * _ELEMENTS_PER_PRB / 8 for efficiency in CQI_EFFICIENCY[cqi_table]]

    @property
    def usage(self) -> float:
        """The share of the downlink slots' resource blocks that were used."""
        downlink_share = 1 - self.tdd_pattern.count("U") / len(self.tdd_pattern)
        return self.used_prbs / (self.slot * downlink_share * _PRB_COUNT)

    def run_slot(self) -> None:
        """Take one answer, if any is queued. Without one, the previous weights hold until they expire."""
        self.slot += 1
        if self.answers:
            answer = wire.Weights.FromString(self.answers.popleft())
            self.weights_slot = answer.slot
            self.weights = {entry.rnti: entry.weight for entry in answer.weights}
        if not 0 <= self.slot - self.weights_slot <= _MAX_WEIGHT_AGE_SLOTS:
            self.weights = {}
        for rnti, device in self.devices.items():
            for link in (device.downlink, device.uplink):
                if device.has_departed:
                    link.scheduled_bytes = link.scheduled_prbs = 0
                else:
                    link.begin_slot(self.slot + rnti)
        if self.tdd_pattern[self.slot % len(self.tdd_pattern)] != "U":
            downlink_grants = self._schedule_link("downlink", min(self.max_pdschs, _CONTROL_GRANTS))
            self._schedule_link("uplink", _CONTROL_GRANTS - downlink_grants)

    def encode_metrics(self, unix_us: int = 0) -> bytes:
        frame = Metrics(slot=self.slot, unix_us=unix_us)
        for rnti, device in self.devices.items():
            entry, downlink, uplink = frame.devices.add(rnti=rnti), device.downlink, device.uplink
            mac = entry.mac
            mac.cqi, mac.uplink_snr_db, mac.backlog_bytes = device.cqi, 30, downlink.backlog_bytes
            mac.scheduled_bytes, mac.scheduled_prbs = downlink.scheduled_bytes, downlink.scheduled_prbs
            mac.uplink_backlog_bytes, mac.uplink_bytes = uplink.backlog_bytes, uplink.scheduled_bytes
            entry.bearers.add(
                lcid=4, admitted_sdus=downlink.admitted_sdus, dropped_sdus=downlink.dropped_sdus
            )
        return frame.SerializeToString()

    def _schedule_link(self, direction: str, max_grants: int) -> int:
        """Select devices until their estimated needs fill the slot, then divide it. Returns their number."""
        is_downlink, candidates = direction == "downlink", []
        for rnti, device in self.devices.items():
            link = getattr(device, direction)
            if link.backlog_bytes and not device.has_departed and (device.cqi or not is_downlink):
                link.mean_bytes *= 1 - _AVERAGING_STEP
                bytes_per_prb = self._bytes_per_prb[device.cqi] if is_downlink else _UPLINK_BYTES_PER_PRB
                weight = self.weights.get(rnti, 1)
                # A weight never changes the order, but for 0 under pf_sched, on both links.
                numerator = link.backlog_bytes * (weight > 0) if self.policy == "pf_sched" else bytes_per_prb
                priority = numerator / max(link.mean_bytes, 1) ** 2
                candidates.append((priority, link, bytes_per_prb, weight if is_downlink else 1))
        if not candidates or not max_grants:
            return 0
        candidates.sort(key=lambda candidate: -candidate[0])
        share_prbs = _PRB_COUNT // min(max(len(candidates) // 4, 1), max_grants)
        grants, reserved_prbs = [], 0
        for _, link, bytes_per_prb, weight in candidates[:max_grants]:
            needed_prbs = math.ceil(link.backlog_bytes / bytes_per_prb)
            allowed_prbs = min(max(int(weight * _PRB_COUNT), weight > 0), needed_prbs)
            grants.append((link, bytes_per_prb, allowed_prbs))
            # A blocked device reserves its full share, and then leaves it unused.
            reserved_prbs += min(allowed_prbs or needed_prbs, share_prbs)
            if reserved_prbs >= _PRB_COUNT:
                break
        share_prbs, used_prbs, spare_prbs = _PRB_COUNT // len(grants), 0, 0
        for number, (link, bytes_per_prb, allowed_prbs) in enumerate(grants, 1):
            max_prbs = _PRB_COUNT - used_prbs if number == len(grants) else share_prbs + spare_prbs
            if prb_count := min(allowed_prbs, max_prbs):
                link.transmit(prb_count, bytes_per_prb)
                used_prbs, spare_prbs = used_prbs + prb_count, max_prbs - prb_count
        self.used_prbs += used_prbs * is_downlink
        return len(grants)

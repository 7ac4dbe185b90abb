"""Scenarios after reading: validated, frozen, and complete without the files that they came from."""

import hashlib
from typing import ClassVar, Literal

import msgspec

Link = Literal["downlink", "uplink"]
TraceUnit = Literal["snr_db", "cqi", "cqi256", "mbps"]
TrafficKind = Literal["poisson", "periodic", "video", "full-buffer"]

INFORMATIVE_KEYS = ("notes", "default_episode_slots")
"""The keys that describe a scenario's source, and not its cell."""

# The fingerprinted keys of format 1, in wire order. A later key joins only where it is not at its default.
_DOWNLINK_KEYS = ("slot_ms", "packet_bits", "buffer_packets")
_RADIO_KEYS = (
    "bandwidth_mhz", "tx_power_dbm", "noise_dbm_per_hz", "carrier_ghz", "fading_correlation", "fading",
)  # fmt: skip
NR_KEYS = (
    "subcarrier_spacing_khz", "mcs_table", "subbands", "csi_period_ms", "csi_delay_ms", "harq_rtt_slots",
    "bler_target", "tdd_pattern",
)  # fmt: skip
_UPLINK_DEVICE_KEYS = ("name", "period_slots", "deadline_slots", "offset_slots", "probability")
_LATER_UPLINK_DEVICE_KEYS = (
    "reliability",
    "events_per_slot",
    "jitter_slots",
    "error_rate",
    "ingress",
    "egress",
)


class Radio(msgspec.Struct, frozen=True):
    """The cell's radio. The defaults are the MOQ paper's. `NR_KEYS` apply to the model "nr" only."""

    bandwidth_mhz: float = 1.0
    tx_power_dbm: float = 20.0
    noise_dbm_per_hz: float = -174.0
    carrier_ghz: float = 2.0
    fading_correlation: float = 0.95
    fading: Literal["rayleigh", "none"] = "rayleigh"
    model: Literal["shannon", "nr"] = "shannon"
    path_loss: Literal["uma-los", "inf-los", "inf-sh", "inf-dh"] = "uma-los"
    subcarrier_spacing_khz: int = 15
    mcs_table: Literal["qam64", "qam256"] = "qam256"
    subbands: int = 13
    csi_period_ms: float = 5.0
    csi_delay_ms: float = 2.0
    harq_rtt_slots: int = 4
    bler_target: float = 0.1
    tdd_pattern: str = "D"


class Trace(msgspec.Struct, frozen=True):
    """A measured mean channel. `samples` holds little-endian float32 in `unit`, with gaps filled."""

    file: str
    unit: TraceUnit
    sample_ms: float
    samples: bytes
    missing_ratio: float


class DownlinkDeviceConfig(msgspec.Struct, frozen=True):
    """Exactly one of `distance_m`, `snr_db` and `trace` is set. `resolve_flow` reads the other keys."""

    name: str
    packets_per_s: float
    distance_m: float | None = None
    shadowing_db: float = 0.0
    snr_db: float | None = None
    trace: Trace | None = None
    traffic: TrafficKind = "poisson"
    packet_bits: int | None = None
    video_mbps: float | None = None
    frames_per_s: float | None = None
    delay_budget_ms: float | None = None
    guaranteed_mbps: float | None = None
    five_qi: int | None = None
    ingress: str | None = None
    egress: str | None = None
    """UDP HOST:PORT. In a live cell, real datagrams between these two replace the modelled traffic."""


class _ScenarioBase(msgspec.Struct, frozen=True, kw_only=True):
    """Equality and hashing ignore the `INFORMATIVE_KEYS`."""

    default_episode_slots: int | None = None
    """Equal to `episode_slots` where that is a default, which then follows the devices when they change."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._get_compared_values() == other._get_compared_values()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._get_compared_values())

    def _get_compared_values(self) -> tuple[object, ...]:
        return tuple(getattr(self, key) for key in self.__struct_fields__ if key not in INFORMATIVE_KEYS)


class DownlinkScenario(_ScenarioBase, frozen=True, tag="downlink", tag_field="link"):
    link: ClassVar[Link] = "downlink"

    name: str
    slot_ms: float
    episode_slots: int
    radio: Radio
    packet_bits: int
    buffer_packets: int
    devices: tuple[DownlinkDeviceConfig, ...]
    initial_buffer: Literal["empty", "full"] = "full"
    """Stored runs and recordings without this key started full. A scenario file defaults to "empty"."""
    notes: tuple[str, ...] = ()
    """Remarks on the input files, such as unused columns. Never compared or fingerprinted."""

    @property
    def channel_count(self) -> int:
        """The number of fading processes in an episode: one for each device and sub-band."""
        return len(self.devices) * (self.radio.subbands if self.radio.model == "nr" else 1)

    def compute_fingerprint(self) -> dict[str, str]:
        """Return the cell-wide keys on which a device and its base station must agree."""
        keys = _select_keys(self, _DOWNLINK_KEYS) | _select_keys(self.radio, _RADIO_KEYS)
        later_keys = _select_keys(self.radio, ("model", "path_loss", *NR_KEYS))
        keys |= {key: value for key, value in later_keys.items() if value != getattr(Radio(), key)}
        return _format_values({"link": self.link} | keys)


class UplinkDeviceConfig(msgspec.Struct, frozen=True, order=True):
    """One row of a device table. A packet may be sent for `deadline_slots` slots from its arrival.

    Packet m arrives with `probability`, in slot offset + m x period + a uniform draw from 0 to
    `jitter_slots`. A device with `events_per_slot` > 0 has Poisson arrivals from its offset on instead. It
    has no period: `period_slots` is 1 because a packet can arrive in every slot, `probability` is 1 and
    `jitter_slots` is 0.
    """

    name: str
    period_slots: int
    deadline_slots: int
    offset_slots: int = 0
    probability: float = 1.0
    reliability: float | None = None
    """The share of its packets that must meet their deadline, or `None` for no target."""
    events_per_slot: float = 0.0
    jitter_slots: int = 0
    error_rate: float = 0.0
    """The probability that a lone transmission fails, with the feedback NACK."""
    ingress: str | None = None
    egress: str | None = None
    """UDP HOST:PORT. In a live cell, real datagrams between these two replace the arrivals above."""

    @property
    def packets_per_slot(self) -> float:
        """The mean arrival rate."""
        return self.events_per_slot or self.probability / self.period_slots

    def has_same_packets(self, other: "UplinkDeviceConfig") -> bool:
        """Return whether both rows give the same arrivals and deadlines on the same seed."""
        return self == msgspec.structs.replace(
            other, reliability=self.reliability, error_rate=self.error_rate
        )

    @property
    def has_fixed_windows(self) -> bool:
        """Whether the slot number alone gives a packet's deadline: no events, no jitter and no queue."""
        return not (self.events_per_slot or self.jitter_slots) and self.deadline_slots <= self.period_slots


DeviceTable = tuple[UplinkDeviceConfig, ...]


def has_fixed_windows(table: DeviceTable) -> bool:
    """Return whether every device has fixed windows, so that `slots_left` is the same in all episodes."""
    return all(device.has_fixed_windows for device in table)


class UplinkScenario(_ScenarioBase, frozen=True, tag="uplink", tag_field="link"):
    link: ClassVar[Link] = "uplink"

    name: str
    slot_ms: float
    episode_slots: int
    devices: DeviceTable
    notes: tuple[str, ...] = ()
    """Remarks on the input files, such as unused columns. Never compared or fingerprinted."""
    feedback_loss: float = 0.0
    """The probability that a device misses a slot's broadcast, independently of other devices and slots."""

    def compute_fingerprint(self) -> dict[str, str]:
        """Return the cell-wide keys and the table's hash, on which a device and its base station agree."""
        rows = [
            _select_keys(device, _UPLINK_DEVICE_KEYS) | _select_set_keys(device, _LATER_UPLINK_DEVICE_KEYS)
            for device in self.devices
        ]
        table = hashlib.sha256(msgspec.json.encode(rows)).hexdigest()[:16]
        keys = {"link": self.link, "slot_ms": self.slot_ms, "device table": table}
        return _format_values(keys | _select_set_keys(self, ("feedback_loss",)))


Scenario = DownlinkScenario | UplinkScenario


def _select_keys(config: msgspec.Struct, keys: tuple[str, ...]) -> dict[str, object]:
    return {key: getattr(config, key) for key in keys}


def _select_set_keys(config: msgspec.Struct, keys: tuple[str, ...]) -> dict[str, object]:
    """Return those of `keys` that are not at their default, which must be 0 or `None`."""
    return {key: value for key, value in _select_keys(config, keys).items() if value}


def _format_values(keys: dict[str, object]) -> dict[str, str]:
    return {key: value if isinstance(value, str) else f"{value:.12g}" for key, value in keys.items()}

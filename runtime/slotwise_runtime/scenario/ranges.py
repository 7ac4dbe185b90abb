"""The ranges of scenario values. Each limit is far above real use, and catches a wrong unit or file."""

from typing import NamedTuple

from slotwise_protocol.limits import MAX_BUFFER_PACKETS, MAX_PACKET_BITS, MAX_PACKETS_PER_S
from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.schema import TraceUnit

MAX_TOML_BYTES = 2 * 2**20
MAX_TABLE_BYTES = 16 * 2**20
MAX_TRACE_BYTES = 512 * 2**20
MAX_ROWS = 10_000_000
MAX_COLUMNS = 16_384
MAX_TIME_SLOTS = 1_000_000
"""The longest period, deadline or offset."""
MAX_TDD_SLOTS = 40
MAX_BITS_PER_S_PER_HZ = 50
"""The Shannon efficiency at the highest SNR of `SNR_DB`, rounded up."""


class Range(NamedTuple):
    """A closed interval."""

    low: float
    high: float

    def check(self, value: float, context: str) -> None:
        """Raise `UserError`, prefixed with `context`, if `value` is out of range or NaN."""
        if not self.low <= value <= self.high:
            raise UserError(f"{context} is out of range: it must be {self}")

    def __str__(self) -> str:
        return f"from {self.low:.12g} to {self.high:.12g}"


PROBABILITY = Range(0, 1)
SNR_DB = Range(-100, 150)

KEY_RANGES = {
    "slot_ms": Range(0.001, 10_000),
    "episode_slots": Range(1, 10_000_000),
    "bandwidth_mhz": Range(0.001, 10_000),
    "tx_power_dbm": Range(-100, 100),
    "noise_dbm_per_hz": Range(-250, -50),
    "carrier_ghz": Range(0.01, 300),
    "fading_correlation": Range(0, 1),
    "packet_bits": Range(1, MAX_PACKET_BITS),
    "buffer_packets": Range(1, MAX_BUFFER_PACKETS),
    "packets_per_s": Range(0, MAX_PACKETS_PER_S),
    "video_mbps": Range(0.001, 100_000),
    "frames_per_s": Range(0.01, 10_000),
    "delay_budget_ms": Range(0.001, 1_000_000),
    "guaranteed_mbps": Range(0, 100_000),
    # A set of sub-bands is a 64-bit mask.
    "subbands": Range(1, 60),
    "csi_period_ms": Range(0.25, 640),
    "csi_delay_ms": Range(0, 100),
    "harq_rtt_slots": Range(1, 100),
    "bler_target": Range(0.00001, 0.5),
    "distance_m": Range(1, 100_000),
    "shadowing_db": Range(-100, 100),
    "snr_db": SNR_DB,
    "sample_ms": Range(0.001, 86_400_000),
    "period_slots": Range(1, MAX_TIME_SLOTS),
    "deadline_slots": Range(1, MAX_TIME_SLOTS),
    "offset_slots": Range(0, MAX_TIME_SLOTS),
    "jitter_slots": Range(0, MAX_TIME_SLOTS),
    # The channel carries one packet per slot.
    "events_per_slot": Range(0, 1),
    "probability": PROBABILITY,
    "reliability": PROBABILITY,
    "error_rate": PROBABILITY,
    "feedback_loss": PROBABILITY,
    "missing_ratio": PROBABILITY,
    "column": Range(1, MAX_COLUMNS),
}

SAMPLE_RANGES: dict[TraceUnit, Range] = {
    "snr_db": SNR_DB,
    # Loggers average the CQI, so fractions are allowed: the channel interpolates them.
    "cqi": Range(0, 15),
    "cqi256": Range(0, 15),
    "mbps": Range(0, 100_000),
}

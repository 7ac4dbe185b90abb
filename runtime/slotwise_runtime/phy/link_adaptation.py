"""From a channel's quality to the packets that one slot carries."""

import math

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.jit import kernel

# Bit/s/Hz of CQI 0 to 15: 3GPP TS 38.214, tables 5.2.2.1-2 and 5.2.2.1-3. CQI 0 is out of range.
CQI_EFFICIENCY = {
    "cqi": (0, 0.1523, 0.2344, 0.3770, 0.6016, 0.8770, 1.1758, 1.4766,
            1.9141, 2.4063, 2.7305, 3.3223, 3.9023, 4.5234, 5.1152, 5.5547),
    "cqi256": (0, 0.1523, 0.3770, 0.8770, 1.4766, 1.9141, 2.4063, 2.7305,
               3.3223, 3.9023, 4.5234, 5.1152, 5.5547, 6.2266, 6.9141, 7.4063),
}  # fmt: skip


def compute_cqi_efficiency(cqi: Floats, table: str) -> Floats:
    """Return the bit/s/Hz of each CQI. A fractional CQI, as in an averaged log, is interpolated."""
    return np.interp(cqi, range(16), CQI_EFFICIENCY[table])


def compute_packets_per_mbps(slot_ms: float, packet_bits: int) -> np.float32:
    """Return the factor that converts a rate in Mbit/s to packets per slot.

    The extra millionth keeps a rate of exactly n packets from rounding down to n - 1 in float32.
    """
    return np.float32(1e3 * slot_ms / packet_bits * (1 + 1e-6))


@kernel("f4(f4, f4)")
def compute_served_packets(rate: float, backlog: float) -> float:
    """Return the packets that a granted device receives: min(backlog, floor(rate)), with `rate` per slot."""
    return min(backlog, math.floor(rate))


@kernel("i8(f4, f8, b1)", allocates=False)
def compute_carried_bits(rate: float, packet_bits: float, is_segmented: bool) -> int:
    """Return the bits that a slot carries at `rate` packets per slot: whole ones, unless `is_segmented`."""
    return int(rate * packet_bits) if is_segmented else int(math.floor(rate) * packet_bits)


def compute_decoded_count(
    rate_mbps: float, packets_per_mbps: np.float32, backlog: int, segmented_bits: int = 0
) -> int:
    """Return how much of `backlog` a slot carries, with the simulator's float32 rounding and no numba.

    It counts packets or, given the cell's packet size as `segmented_bits`, bits.
    """
    rate = float(packets_per_mbps * rate_mbps)
    return min(backlog, compute_carried_bits.function(rate, segmented_bits or 1, segmented_bits > 0))

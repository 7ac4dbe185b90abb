"""The size of a transport block, its code blocks, and its probability of error.

No kernel here calls another, so that a device process can run `function` without numba.
"""

import math
from collections.abc import Sequence
from typing import Protocol

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.phy.mcs import FIT_BITS

# 3GPP TS 38.214, table 5.1.3.2-1.
_SMALL_BLOCK_BITS = (
    24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128, 136, 144, 152, 160, 168, 176, 184, 192, 208,
    224, 240, 256, 272, 288, 304, 320, 336, 352, 368, 384, 408, 432, 456, 480, 504, 528, 552, 576, 608, 640,
    672, 704, 736, 768, 808, 848, 888, 928, 984, 1032, 1064, 1128, 1160, 1192, 1224, 1256, 1288, 1320, 1352,
    1416, 1480, 1544, 1608, 1672, 1736, 1800, 1864, 1928, 2024, 2088, 2152, 2216, 2280, 2408, 2472, 2536,
    2600, 2664, 2728, 2792, 2856, 2976, 3104, 3240, 3368, 3496, 3624, 3752, 3824,
)  # fmt: skip
_MAX_ELEMENTS_PER_PRB = 156


class ErrorModel(Protocol):
    """Replaces the built-in block error rates of an NR cell."""

    def __call__(self, sinr_db: Floats, mcs: Ints, block_bits: Ints) -> Floats:
        """Return the probability that each of a slot's N transport blocks fails. All shapes are (N,).

        `sinr_db` is the effective SINR, with that of a block's earlier transmissions added.
        """


def compute_block_bits(
    bits_per_symbol: int, rate_x1024: float, prb_count: int, elements_per_prb: int, layer_count: int = 1
) -> int:
    """Return the transport block size of 3GPP TS 38.214, 5.1.3.2. It is 0 without a resource element."""
    element_count = min(elements_per_prb, _MAX_ELEMENTS_PER_PRB) * prb_count
    information = element_count * rate_x1024 / 1024 * bits_per_symbol * layer_count
    if not information:
        return 0
    if information <= _SMALL_BLOCK_BITS[-1]:
        step = 2 ** max(3, math.floor(math.log2(information)) - 6)
        return next(bits for bits in _SMALL_BLOCK_BITS if bits >= information // step * step)
    step = 2 ** (math.floor(math.log2(information - 24)) - 5)
    bits_with_crc = max(3840, step * math.floor((information - 24) / step + 0.5)) + 24
    if rate_x1024 <= 256:
        code_block_count = math.ceil(bits_with_crc / 3816)
    else:
        code_block_count = math.ceil(bits_with_crc / 8424) if bits_with_crc > 8448 else 1
    return int(8 * code_block_count * math.ceil(bits_with_crc / (8 * code_block_count)) - 24)


@kernel("UniTuple(i8, 2)(i8, f8)", allocates=False)
def segment_block(block_bits: int, rate_x1024: float) -> tuple[int, int]:
    """Return the number of code blocks and the bits of each, with CRCs: 3GPP TS 38.212, 5.2.2 and 7.2."""
    bits = block_bits + (24 if block_bits > 3824 else 16)
    uses_graph_2 = block_bits <= 292 or rate_x1024 <= 256 or (block_bits <= 3824 and rate_x1024 <= 686)
    max_bits = 3840 if uses_graph_2 else 8448
    if bits <= max_bits:
        return 1, bits
    count = (bits + max_bits - 25) // (max_bits - 24)
    return count, bits // count + 24


@kernel("f8(f4[::1], i8, f8)", allocates=False)
def compute_effective_sinr(sinr: Sequence[float], subband_mask: int, beta: float) -> float:
    """Return -beta ln(mean(exp(-sinr / beta))) over the sub-bands of the mask, in linear units (EESM)."""
    lowest, count = math.inf, 0
    for subband in range(len(sinr)):
        if subband_mask >> subband & 1:
            lowest, count = min(lowest, sinr[subband]), count + 1
    if count == 1:
        return lowest
    total = 0.0
    for subband in range(len(sinr)):
        if subband_mask >> subband & 1:
            # Relative to the lowest SINR, the sum cannot underflow.
            total += math.exp((lowest - sinr[subband]) / beta)
    return lowest - beta * math.log(total / count)


@kernel("f8(f8, f8, f8, i8, i8)", allocates=False)
def compute_block_error_rate(
    sinr: float, median_sinr_db: float, sigma_db: float, code_block_count: int, code_block_bits: int
) -> float:
    """Return the probability that any code block fails at the linear `sinr`.

    Each fails with Q((SINR - median) / (sigma sqrt(500 / bits))), in dB.
    """
    margin_db = 10 * math.log10(sinr + 1e-30) - median_sinr_db
    code_block_error_rate = math.erfc(margin_db / sigma_db * math.sqrt(code_block_bits / FIT_BITS / 2)) / 2
    return 1 - math.pow(1 - code_block_error_rate, code_block_count)

"""Histograms of packet delays, in slots.

Each delay below `EXACT_SLOTS` has a bin of its own. Above it, a bin is less than 0.8% wide.
"""

import numpy as np

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.jit import kernel

EXACT_SLOTS = 256
_BINS_PER_OCTAVE = EXACT_SLOTS // 2


@kernel("i8(i8)")
def get_delay_bin(delay_slots: int) -> int:
    """Return the index of the bin that counts `delay_slots`."""
    octave = 0
    while delay_slots >> octave >= EXACT_SLOTS:
        octave += 1
    return octave * _BINS_PER_OCTAVE + (delay_slots >> octave)


def add_histograms(first: Ints, second: Ints) -> Ints:
    """Return the sum of two arrays of shape (N, bins), of which one may have fewer rows or bins."""
    total = np.zeros(np.maximum(first.shape, second.shape), np.int64)
    for histograms in (first, second):
        total[: len(histograms), : histograms.shape[1]] += histograms
    return total


def compute_delay_quantiles(
    histograms: Ints, quantiles: tuple[float, ...], earlier: Ints | None = None
) -> Floats:
    """Return the lowest delay of the bin that reaches each of the ascending `quantiles`, or NaN.

    `histograms`, (N, bins), count without `earlier`, which may be smaller. The result has shape (Q, N + 1):
    its last column is that of all rows together.
    """
    delays = np.full((len(quantiles), len(histograms) + 1), np.nan)
    _fill_quantiles.compiled(
        np.ascontiguousarray(histograms, np.int64),
        np.zeros((0, 0), np.int64) if earlier is None else earlier,
        np.array(quantiles, np.float64),
        np.zeros((2, histograms.shape[1]), np.int64),
        delays,
    )
    return delays


@kernel("void(i8[:, ::1], i8[:, ::1], f8[::1], i8[:, ::1], f8[:, ::1])", allocates=False)
def _fill_quantiles(
    histograms: Ints, earlier: Ints, quantiles: Floats, scratch: Ints, delays: Floats
) -> None:
    counts, pooled = scratch[0], scratch[1]
    for row in range(len(histograms) + 1):
        source = histograms[row] if row < len(histograms) else pooled
        for index in range(len(counts)):
            counts[index] = source[index]
        for index in range(earlier.shape[1] if row < len(earlier) else 0):
            counts[index] -= earlier[row, index]
        total = cumulative = 0
        for index in range(len(counts)):
            total += counts[index]
            pooled[index] += counts[index]
        index = -1
        for column in range(len(quantiles) if total else 0):
            while index < 0 or cumulative < quantiles[column] * total - 1e-6:
                index += 1
                cumulative += counts[index]
            octave = max(index // _BINS_PER_OCTAVE - 1, 0)
            delays[column, row] = (index - octave * _BINS_PER_OCTAVE) << octave

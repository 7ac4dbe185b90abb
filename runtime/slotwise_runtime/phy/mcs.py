"""The modulation and coding schemes (MCS) of the NR downlink, and the SINR that each one needs."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.scenario.link_budget import compute_shannon_snr_db


class Mcs(NamedTuple):
    """A row of 3GPP TS 38.214 table 5.1.3.1-1 or -2, with its error curve.

    `median_sinr_db` and `sigma_db` are a fit to the block error rates of Sionna SYS 2.2 for code blocks of
    `FIT_BITS`. Below a code rate of 0.24 it has none, and the median is 0.9 dB above Shannon's SNR, as at
    that rate. The median of qam256's MCS 3 is 0.36 dB below its fit, where Sionna's own lookup has it.
    `beta` is the EESM parameter, from Sionna SYS too.
    """

    bits_per_symbol: int
    rate_x1024: float
    median_sinr_db: float
    sigma_db: float
    beta: float

    @property
    def efficiency(self) -> float:
        """Information bits per resource element."""
        return self.bits_per_symbol * self.rate_x1024 / 1024


FIT_BITS = 500

_ROWS = {
    "qam64": (
        (2, 120, -6.64, 0.25, 1.6), (2, 157, -5.36, 0.25, 1.61), (2, 193, -4.35, 0.25, 1.63),
        (2, 251, -3.03, 0.25, 1.65), (2, 308, -1.74, 0.23, 1.67), (2, 379, -0.73, 0.37, 1.7),
        (2, 449, 0.24, 0.26, 1.73), (2, 526, 1.2, 0.36, 1.76), (2, 602, 2.1, 0.26, 1.79),
        (2, 679, 2.99, 0.41, 1.82), (4, 340, 3.24, 0.4, 3.97), (4, 378, 3.91, 0.25, 4.27),
        (4, 434, 4.93, 0.4, 4.71), (4, 490, 5.74, 0.5, 5.16), (4, 553, 6.75, 0.42, 5.66),
        (4, 616, 7.75, 0.45, 6.16), (4, 658, 8.4, 0.44, 6.5), (6, 438, 8.84, 0.45, 9.95),
        (6, 466, 9.41, 0.55, 10.97), (6, 517, 10.43, 0.44, 12.92), (6, 567, 11.43, 0.54, 14.96),
        (6, 616, 12.39, 0.45, 17.06), (6, 666, 13.34, 0.53, 19.33), (6, 719, 14.17, 0.56, 21.85),
        (6, 772, 15.23, 0.56, 24.51), (6, 822, 16.29, 0.25, 27.14), (6, 873, 17.29, 0.53, 29.94),
        (6, 910, 18.04, 0.51, 32.05), (6, 948, 19.01, 0.63, 34.28),
    ),
    "qam256": (
        (2, 120, -6.64, 0.25, 1.6), (2, 193, -4.35, 0.25, 1.63), (2, 308, -1.88, 0.23, 1.67),
        (2, 449, -0.13, 0.39, 1.73), (2, 602, 2.09, 0.37, 1.79), (4, 378, 3.91, 0.41, 4.27),
        (4, 434, 4.84, 0.41, 4.71), (4, 490, 5.89, 0.22, 5.16), (4, 553, 6.76, 0.42, 5.66),
        (4, 616, 7.74, 0.47, 6.16), (4, 658, 8.43, 0.44, 6.5), (6, 466, 9.4, 0.5, 10.97),
        (6, 517, 10.39, 0.48, 12.92), (6, 567, 11.39, 0.49, 14.96), (6, 616, 12.33, 0.54, 17.06),
        (6, 666, 13.34, 0.5, 19.33), (6, 719, 14.24, 0.59, 21.85), (6, 772, 15.2, 0.47, 24.51),
        (6, 822, 16.2, 0.53, 27.14), (6, 873, 17.19, 0.57, 29.94), (8, 682.5, 18.28, 0.52, 56.48),
        (8, 711, 18.63, 0.61, 65), (8, 754, 19.77, 0.54, 78.58), (8, 797, 20.71, 0.62, 92.48),
        (8, 841, 21.69, 0.56, 106.27), (8, 885, 22.83, 0.6, 118.74), (8, 916.5, 23.72, 0.69, 126.36),
        (8, 948, 24.63, 0.6, 132.54),
    ),
}  # fmt: skip
MCS_TABLES = {name: tuple(Mcs(*row) for row in rows) for name, rows in _ROWS.items()}

_THRESHOLD_BITS = 1000
"""The code block size at which thresholds are taken. The outer loop corrects for the real sizes."""
_CQI_BLER = 0.1


def compute_thresholds_db(table: str, bler_target: float) -> Floats:
    """Return the SINR at which each MCS of `table` has `bler_target`, in ascending order."""
    deviations = NormalDist().inv_cdf(1 - bler_target) * math.sqrt(FIT_BITS / _THRESHOLD_BITS)
    thresholds = [mcs.median_sinr_db + deviations * mcs.sigma_db for mcs in MCS_TABLES[table]]
    return np.maximum.accumulate(thresholds)


def compute_required_sinr_db(efficiency: Floats, table: str) -> Floats:
    """Return the SINR at which `efficiency` bits per resource element have the 10% BLER that defines a CQI.

    It is Shannon's SNR plus a gap, which is interpolated between the rows of `table`.
    """
    efficiencies = np.maximum.accumulate([mcs.efficiency for mcs in MCS_TABLES[table]])
    efficiencies, indices = np.unique(efficiencies, return_index=True)
    gaps_db = compute_thresholds_db(table, _CQI_BLER)[indices] - compute_shannon_snr_db(efficiencies)
    return compute_shannon_snr_db(efficiency) + np.interp(efficiency, efficiencies, gaps_db)

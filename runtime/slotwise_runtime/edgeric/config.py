"""What a gNB's frames leave out, and the scenario that follows from it."""

import math
from typing import NamedTuple

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.phy.link_adaptation import CQI_EFFICIENCY
from slotwise_runtime.phy.mcs import MCS_TABLES
from slotwise_runtime.phy.transport_block import compute_block_bits
from slotwise_runtime.scenario.nr_grid import DATA_ELEMENTS, PRB_COUNTS
from slotwise_runtime.scenario.schema import DownlinkScenario, Radio

_MCS_TABLE_NAMES = {"cqi": "qam64", "cqi256": "qam256"}
_EFFICIENCY_TOLERANCE = 1e-3
"""The CQI tables are rounded to four decimals."""
_PACKETS_PER_SLOT_AT_ONE_BIT_PER_ELEMENT = 4
"""The gNB counts bytes, and a policy packets. This size is in the range that `moq` was trained on."""


class GnbConfig(NamedTuple):
    bandwidth_mhz: float
    slot_ms: float = 1.0
    cqi_table: str = "cqi256"
    buffer_bytes: int = 300_000
    idle_weights: bool = True
    """If false, every device but the chosen one gets a weight of 0, whatever its uplink needs."""

    @property
    def subcarrier_spacing_khz(self) -> int:
        """A slot length that NR does not have is that of a 15 kHz cell with a slowed clock."""
        return next((spacing for spacing in PRB_COUNTS if 15 / spacing == self.slot_ms), 15)

    @property
    def prb_count(self) -> int:
        """A bandwidth that NR does not have gets the PRBs per MHz of the nearest one."""
        prb_counts = PRB_COUNTS[self.subcarrier_spacing_khz]
        nearest_mhz = min(prb_counts, key=lambda bandwidth_mhz: abs(bandwidth_mhz - self.bandwidth_mhz))
        return max(round(prb_counts[nearest_mhz] * self.bandwidth_mhz / nearest_mhz), 1)

    def compute_cqi_rates_mbps(self) -> Floats:
        """Return, for CQI 0 to 15, the rate of one transport block over all PRBs in every slot."""
        block_bits = [0]
        for efficiency in CQI_EFFICIENCY[self.cqi_table][1:]:
            table = MCS_TABLES[_MCS_TABLE_NAMES[self.cqi_table]]
            supported = [mcs for mcs in table if mcs.efficiency <= efficiency + _EFFICIENCY_TOLERANCE]
            mcs = (supported or table[:1])[-1]
            block_bits.append(
                compute_block_bits(mcs.bits_per_symbol, mcs.rate_x1024, self.prb_count, DATA_ELEMENTS["D"])
            )
        return np.array([bits / (self.slot_ms * 1e3) for bits in block_bits])

    def create_scenario(self) -> DownlinkScenario:
        """The gNB reports one CQI for the band, and takes one choice a slot, as the paper's radio does."""
        packet_bits = self.prb_count * DATA_ELEMENTS["D"] // _PACKETS_PER_SLOT_AT_ONE_BIT_PER_ELEMENT
        buffer_packets = math.ceil(8 * self.buffer_bytes / packet_bits)
        return DownlinkScenario(
            "the gNB", self.slot_ms, 1000, Radio(self.bandwidth_mhz), packet_bits, buffer_packets, ()
        )

"""The NR channel: the SINR of each sub-band, and the CQI reports that the base station gets of it.

Device processes run this code, so it uses numpy on blocks of slots and no kernel.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slotwise_runtime.arrays import Floats
from slotwise_runtime.phy.fading import Fading, MeanChannel
from slotwise_runtime.phy.link_adaptation import CQI_EFFICIENCY, compute_cqi_efficiency
from slotwise_runtime.phy.mcs import compute_required_sinr_db
from slotwise_runtime.rng import BLOCK_SLOTS, Seed, create_rng
from slotwise_runtime.scenario import nr_grid
from slotwise_runtime.scenario.link_budget import compute_mean_snr_db
from slotwise_runtime.scenario.ranges import SNR_DB
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, DownlinkScenario, Radio

Cqis = NDArray[np.uint8]

_CQI_TABLES = {"qam64": "cqi", "qam256": "cqi256"}
_ROUNDING_MARGIN_DB = 0.01
"""Keeps a trace's CQI from rounding down to the one below."""


class ReportSchedule:
    """Report n describes sample n x `period_slots`. Sample 0 precedes slot 0, so slot t has t + 1."""

    def __init__(self, scenario: DownlinkScenario) -> None:
        self.period_slots = max(round(scenario.radio.csi_period_ms / scenario.slot_ms), 1)
        self.delay_slots = max(round(scenario.radio.csi_delay_ms / scenario.slot_ms), 1)

    def get_visible_report(self, slot: int) -> int:
        """Return the number of the latest report that the decision of `slot` may see."""
        return max((slot + 1 - self.delay_slots) // self.period_slots, 0)

    def get_first_slot(self, report: int) -> int:
        """Return the first slot whose decision sees `report`, which is 1 or more."""
        return report * self.period_slots + self.delay_slots - 1


class ChannelBlock(NamedTuple):
    """`BLOCK_SLOTS` samples of S sub-bands."""

    sinr: Floats
    """Linear, float32 of shape (T, E, K, S)."""
    decoding_draws: Floats
    """Uniform float32 of shape (T, E, K). A block fails if its draw is below its error rate."""
    first_report: int
    cqi: Cqis
    """The reports on these samples, numbered from `first_report`, shape (R, E, K, S)."""


class NrChannel:
    """The channels of K `devices` over a batch of episodes. Each sub-band fades independently."""

    def __init__(
        self,
        scenario: DownlinkScenario,
        devices: Sequence[DownlinkDeviceConfig],
        seed: Seed,
        episode_count: int,
    ) -> None:
        radio = scenario.radio
        self._shape = (BLOCK_SLOTS, episode_count, len(devices), radio.subbands)
        self._period_slots = ReportSchedule(scenario).period_slots
        self._means = [
            MeanChannel(compute_mean_sinr(device, radio), scenario, device, seed, episode_count)
            for device in devices
        ]
        self._fading = Fading(radio, devices, seed, episode_count * radio.subbands)
        self._is_faded = radio.fading == "rayleigh"
        self._decoding_rngs = [create_rng(seed, device.name, "decoding") for device in devices]
        thresholds_db = compute_required_sinr_db(get_cqi_efficiencies(radio)[1:], radio.mcs_table)
        self._thresholds = (10 ** (thresholds_db / 10)).astype(np.float32)

    def sample_block(self, first_sample: int) -> ChannelBlock:
        """Return the next block, whose samples are numbered from `first_sample`."""
        sinr, draws = np.empty(self._shape, np.float32), np.empty(self._shape[:-1], np.float32)
        for index, (mean, rng) in enumerate(zip(self._means, self._decoding_rngs, strict=True)):
            gains = self._fading.sample_gains(slice(index, index + 1)) if self._is_faded else None
            mean_sinr = mean.get_block(first_sample)[..., None]
            sinr[:, :, index] = mean_sinr if gains is None else mean_sinr * gains.reshape(sinr[:, :, 0].shape)
            draws[:, :, index] = rng.random(self._shape[:2], np.float32)
        first_report = -(-first_sample // self._period_slots)
        measured = sinr[first_report * self._period_slots - first_sample :: self._period_slots].copy()
        cqi = np.zeros(measured.shape, np.uint8)
        for threshold in self._thresholds:
            cqi += (measured >= threshold).view(np.uint8)
        return ChannelBlock(sinr, draws, first_report, cqi)


def get_cqi_efficiencies(radio: Radio) -> Floats:
    """Return the bits per resource element of CQI 0 to 15, from the CQI table of the radio's `mcs_table`."""
    return np.array(CQI_EFFICIENCY[_CQI_TABLES[radio.mcs_table]])


def compute_cqi_rates(scenario: DownlinkScenario) -> Floats:
    """Return what each sub-band carries in a D slot at each CQI, in packets: float32 of shape (S, 16)."""
    elements = np.array(nr_grid.list_subband_prbs(scenario.radio)) * nr_grid.DATA_ELEMENTS["D"]
    return np.outer(elements / scenario.packet_bits, get_cqi_efficiencies(scenario.radio)).astype(np.float32)


def compute_mean_sinr(device: DownlinkDeviceConfig, radio: Radio) -> Floats:
    """Return the linear SINR before fading: one value for each sample of a trace, or one for all time.

    A trace's CQI or rate gives the SINR at which this radio has that efficiency with 10% of errors.
    """
    if (trace := device.trace) is None:
        sinr_db = np.array([compute_mean_snr_db(device, radio)])
    else:
        sinr_db = samples = np.frombuffer(trace.samples, "<f4").astype(np.float64)
        if trace.unit != "snr_db":
            efficiency = (
                samples / nr_grid.compute_mbps_per_efficiency(radio)
                if trace.unit == "mbps"
                else compute_cqi_efficiency(samples, trace.unit)
            )
            sinr_db = compute_required_sinr_db(efficiency, radio.mcs_table) + _ROUNDING_MARGIN_DB
    sinr: Floats = 10 ** (sinr_db.clip(*SNR_DB) / 10)
    return sinr

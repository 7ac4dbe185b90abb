"""The downlink channel: a mean from path loss, an SNR or a trace, with Gauss-Markov fading on top.

Device processes run this code, so it uses numpy on blocks of slots and no kernel.
"""

import math
from collections.abc import Sequence

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.phy.link_adaptation import compute_cqi_efficiency
from slotwise_runtime.rng import BLOCK_SLOTS, Seed, create_rng
from slotwise_runtime.scenario.link_budget import compute_mean_snr_db, compute_shannon_efficiency
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, DownlinkScenario, Radio

# Above this, log2(1 + SNR) equals log2(SNR) to the last bit, and the SNR itself would soon overflow.
_MAX_FADED_EFFICIENCY = 60.0


def compute_mean_efficiency(device: DownlinkDeviceConfig, radio: Radio) -> Floats:
    """Return the bit/s/Hz before fading: one value for each sample of a trace, or one for all time."""
    trace = device.trace
    if trace is None:
        return compute_shannon_efficiency(np.array([compute_mean_snr_db(device, radio)]))
    samples = np.frombuffer(trace.samples, "<f4").astype(np.float64)
    if trace.unit == "snr_db":
        return compute_shannon_efficiency(samples)
    if trace.unit == "mbps":
        return samples / radio.bandwidth_mhz
    return compute_cqi_efficiency(samples, trace.unit)


class Channel:
    """The paper's radio: R = bandwidth x log2(1 + mean SNR x |h|^2), for K `devices` in a batch of episodes.

    Sample 0 is what a device reports before slot 0, so slot t has sample t + 1. A device's samples do not
    depend on which other devices are drawn with it.
    """

    def __init__(
        self,
        scenario: DownlinkScenario,
        devices: Sequence[DownlinkDeviceConfig],
        seed: Seed,
        episode_count: int,
    ) -> None:
        self._radio = scenario.radio
        self._episode_count = episode_count
        self._means = [
            MeanChannel(compute_mean_efficiency(device, self._radio), scenario, device, seed, episode_count)
            for device in devices
        ]
        self._fading = Fading(self._radio, devices, seed, episode_count)
        # Many episodes fill the processor's cache with one device; a single one needs many to hide numpy's
        # cost per call.
        self._group_size = max(64 // episode_count, 1)

    def sample_block(self, first_sample: int) -> Floats:
        """Return the next `BLOCK_SLOTS` samples, numbered from `first_sample`: Mbit/s of shape (T, E, K)."""
        rates_mbps = np.empty((len(self._means), BLOCK_SLOTS, self._episode_count), np.float32)
        for first_device in range(0, len(rates_mbps), self._group_size):
            group = slice(first_device, first_device + self._group_size)
            means = [mean.get_block(first_sample) for mean in self._means[group]]
            efficiency = np.array(np.broadcast_arrays(*means))
            if self._radio.fading == "rayleigh":
                capped = np.minimum(efficiency, _MAX_FADED_EFFICIENCY)
                faded = np.log2(1 + (np.exp2(capped) - 1) * self._fading.sample_gains(group))
                efficiency = faded + (efficiency - capped)
            rates_mbps[group] = efficiency * self._radio.bandwidth_mhz
        return np.ascontiguousarray(rates_mbps.transpose(1, 2, 0))


class Fading:
    """`process_count` independent processes for each of `devices`, started from their stationary law.

    h[t] = a h[t-1] + sqrt(1 - a^2) z[t], with z ~ CN(0, 1) and a the radio's `fading_correlation`.
    """

    def __init__(
        self, radio: Radio, devices: Sequence[DownlinkDeviceConfig], seed: Seed, process_count: int
    ) -> None:
        self._correlation = radio.fading_correlation
        self._process_count = process_count
        self._rngs = [create_rng(seed, device.name, "fading") for device in devices]
        self._latest = self._sample_noise(slice(None), 1)[:, 0]

    def sample_gains(self, group: slice) -> Floats:
        """Return the next `BLOCK_SLOTS` values of |h|^2 of a group of devices, shape (K, T, processes)."""
        a = self._correlation
        h = self._sample_noise(group, BLOCK_SLOTS) * math.sqrt(1 - a * a)
        h[:, 0] += a * self._latest[group]
        # The recursion as a prefix scan: log2(T) array operations in place of T.
        lag = 1
        while lag < BLOCK_SLOTS and a**lag > 1e-9:
            h[:, lag:] += a**lag * h[:, :-lag]
            lag *= 2
        self._latest[group] = h[:, -1]
        gains: Floats = h[:, :, 0] ** 2 + h[:, :, 1] ** 2
        return gains

    def _sample_noise(self, group: slice, slot_count: int) -> Floats:
        """Return CN(0, 1) as real and imaginary parts, shape (K, T, 2, processes)."""
        rngs = self._rngs[group]
        noise = np.empty((len(rngs), slot_count, 2, self._process_count), np.float32)
        for rng, device_noise in zip(rngs, noise, strict=True):
            rng.standard_normal(dtype=np.float32, out=device_noise)
        noise *= math.sqrt(0.5)
        return noise


class MeanChannel:
    """One device's `values` before fading: one, or one for each sample of its trace.

    Each episode enters a trace at a seeded position.
    """

    def __init__(
        self,
        values: Floats,
        scenario: DownlinkScenario,
        device: DownlinkDeviceConfig,
        seed: Seed,
        episode_count: int,
    ) -> None:
        self._values = values.astype(np.float32)
        self._samples_per_slot = scenario.slot_ms / device.trace.sample_ms if device.trace else 0.0
        if device.trace:
            self._start = create_rng(seed, device.name, "trace").integers(len(values), size=episode_count)

    def get_block(self, first_sample: int) -> Floats:
        """Return the values of a block, in a shape that broadcasts to (T, E)."""
        if not self._samples_per_slot:
            return self._values[None]
        slots = np.arange(first_sample - 1, first_sample - 1 + BLOCK_SLOTS).clip(0)
        # The small term keeps a trace row's first slot from rounding down into the row before.
        rows = ((slots + 1e-6) * self._samples_per_slot).astype(np.int64)
        values: Floats = self._values[(self._start + rows[:, None]) % len(self._values)]
        return values

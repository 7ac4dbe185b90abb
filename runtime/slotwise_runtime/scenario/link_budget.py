"""The link budget: a configured device's path loss, mean SNR and Shannon efficiency."""

import math

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, Radio

STATION_HEIGHT_M = 25.0
DEVICE_HEIGHT_M = 1.5
LIGHT_M_PER_S = 3e8

# (a, b, c) of a + b log d + c log f: 3GPP TR 38.901, table 7.4.1-1.
_FACTORY_COEFFICIENTS = {"inf-los": (31.84, 21.5, 19), "inf-sh": (32.4, 23, 20), "inf-dh": (33.63, 21.9, 20)}


def compute_path_loss_db(distance_m: float, carrier_ghz: float) -> float:
    """UMa-LOS (3GPP TR 38.901) at `distance_m` along the ground; d is the direct distance, f in GHz.

    Up to the breakpoint D = 4 (h_BS - 1)(h_UT - 1) f / c:  28 + 22 log d + 20 log f.
    Beyond it:  28 + 40 log d + 20 log f - 9 log(D^2 + (h_BS - h_UT)^2).
    """
    rise_m = STATION_HEIGHT_M - DEVICE_HEIGHT_M
    log_direct = math.log10(math.hypot(distance_m, rise_m))
    breakpoint_m = 4 * (STATION_HEIGHT_M - 1) * (DEVICE_HEIGHT_M - 1) * carrier_ghz * 1e9 / LIGHT_M_PER_S
    loss_db = 28 + 20 * math.log10(carrier_ghz)
    if distance_m <= breakpoint_m:
        return loss_db + 22 * log_direct
    return loss_db + 40 * log_direct - 9 * math.log10(breakpoint_m**2 + rise_m**2)


def compute_factory_path_loss_db(distance_m: float, carrier_ghz: float, model: str) -> float:
    """Indoor factory (3GPP TR 38.901) at the direct `distance_m`. No `model` loses less than `inf-los`."""
    return max(
        a + b * math.log10(distance_m) + c * math.log10(carrier_ghz)
        for a, b, c in (_FACTORY_COEFFICIENTS["inf-los"], _FACTORY_COEFFICIENTS[model])
    )


def compute_mean_snr_db(device: DownlinkDeviceConfig, radio: Radio) -> float:
    """P - path loss - shadowing - N0 - 10 log(bandwidth): the SNR before fading, where no trace gives it."""
    if device.snr_db is not None:
        return device.snr_db
    assert device.distance_m is not None
    noise_dbm = radio.noise_dbm_per_hz + 10 * math.log10(radio.bandwidth_mhz * 1e6)
    if radio.path_loss == "uma-los":
        loss_db = compute_path_loss_db(device.distance_m, radio.carrier_ghz)
    else:
        loss_db = compute_factory_path_loss_db(device.distance_m, radio.carrier_ghz, radio.path_loss)
    return radio.tx_power_dbm - (loss_db + device.shadowing_db) - noise_dbm


def compute_shannon_efficiency(snr_db: Floats) -> Floats:
    """log2(1 + SNR), in bit/s/Hz."""
    efficiency: Floats = np.logaddexp2(0.0, snr_db * (math.log2(10) / 10))
    return efficiency


def compute_shannon_snr_db(efficiency: Floats) -> Floats:
    """10 log(2^efficiency - 1), the inverse of `compute_shannon_efficiency`. It is -inf at 0."""
    with np.errstate(divide="ignore"):
        snr_db: Floats = 10 * np.log10(np.exp2(efficiency) - 1)
    return snr_db

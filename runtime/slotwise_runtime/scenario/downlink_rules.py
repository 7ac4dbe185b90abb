"""Rules that span several keys of a downlink's radio or of a device's traffic."""

import math
import re
from typing import Any

from msgspec.structs import asdict, replace

from slotwise_protocol.limits import MAX_PACKET_BITS
from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario import nr_grid
from slotwise_runtime.scenario.flows import FIVE_QI, FRAMES_PER_S
from slotwise_runtime.scenario.keys import convert_struct, format_key
from slotwise_runtime.scenario.ranges import MAX_TDD_SLOTS
from slotwise_runtime.scenario.schema import NR_KEYS, DownlinkDeviceConfig, Radio

NR_BANDWIDTH_MHZ = 10.0

_UNUSED_KEYS = {
    "poisson": ("video_mbps", "frames_per_s"),
    "periodic": ("video_mbps", "frames_per_s"),
    "video": ("packets_per_s", "packet_bits"),
    "full-buffer": ("packets_per_s", "video_mbps", "frames_per_s", "delay_budget_ms"),
}


def apply_nr_defaults(keys: dict[str, Any], location: str) -> dict[str, Any]:
    """Return a scenario's top-level `keys` with the defaults that follow from the model "nr"."""
    given = keys.get("radio", {})
    radio = convert_struct(given, Radio, f"{location}, [radio]")
    if radio.model != "nr":
        return keys
    given = asdict(given) if isinstance(given, Radio) else given
    radio = replace(radio, tdd_pattern=radio.tdd_pattern.strip().upper())
    if "bandwidth_mhz" not in given:
        radio = replace(radio, bandwidth_mhz=NR_BANDWIDTH_MHZ)
    _check_grid(radio, f"{location}, [radio]")
    if "subbands" not in given:
        radio = replace(radio, subbands=min(radio.subbands, nr_grid.get_prb_count(radio)))
    return {"slot_ms": nr_grid.compute_slot_ms(radio)} | keys | {"radio": radio}


def check_radio(radio: Radio, slot_ms: float, source: str) -> None:
    """Raise `UserError`, prefixed with `source`, unless the keys of `radio` fit each other and `slot_ms`."""
    location = f"{source}, [radio]"
    if radio.model != "nr":
        for key in NR_KEYS:
            if (value := getattr(radio, key)) != getattr(Radio(), key):
                raise UserError(f'{format_key(key, value, location)} is for NR: add model = "nr"')
        return
    _check_grid(radio, location)
    if radio.subbands > (prb_count := nr_grid.get_prb_count(radio)):
        raise UserError(
            f"{location}: subbands = {radio.subbands} is more than the {prb_count} resource blocks of "
            f"{radio.bandwidth_mhz:g} MHz"
        )
    if not re.fullmatch(f"[DSU]{{1,{MAX_TDD_SLOTS}}}", radio.tdd_pattern) or not radio.tdd_pattern.strip("U"):
        raise UserError(
            f"{format_key('tdd_pattern', radio.tdd_pattern, location)} must be 1 to {MAX_TDD_SLOTS} of the "
            'letters D, S and U, with at least one D or S, such as "DDDSU"'
        )
    if not math.isclose(slot_ms, nr_grid.compute_slot_ms(radio)):
        raise UserError(
            f"{source}: slot_ms = {slot_ms:g} is not the {nr_grid.compute_slot_ms(radio):g} ms of "
            f"subcarrier_spacing_khz = {radio.subcarrier_spacing_khz}: remove slot_ms, or change the spacing"
        )


def check_traffic(device: DownlinkDeviceConfig, slot_ms: float, location: str) -> None:
    """Raise `UserError`, prefixed with `location`, unless the traffic keys of `device` fit each other."""
    for key in _UNUSED_KEYS[device.traffic]:
        if value := getattr(device, key):
            remedy = 'set traffic = "video"' if key in _UNUSED_KEYS["poisson"] else "change `traffic`"
            raise UserError(
                f'{format_key(key, value, location)} does not apply to traffic = "{device.traffic}": '
                f"remove it, or {remedy}"
            )
    if device.traffic == "video":
        if device.video_mbps is None:
            raise UserError(f"{location}: traffic = \"video\" needs the key 'video_mbps'")
        if device.video_mbps * 1e6 / (device.frames_per_s or FRAMES_PER_S) > MAX_PACKET_BITS:
            raise UserError(
                f"{location}: video_mbps / frames_per_s exceeds the limit of {MAX_PACKET_BITS:,} bits"
            )
    if device.five_qi is not None and device.five_qi not in FIVE_QI:
        raise UserError(
            f"{location}: five_qi = {device.five_qi} is none of {', '.join(map(str, FIVE_QI))}. "
            "For another class, give delay_budget_ms"
        )
    if device.delay_budget_ms is not None and device.delay_budget_ms < slot_ms:
        raise UserError(
            f"{location}: delay_budget_ms = {device.delay_budget_ms:g} is less than one slot "
            f"({slot_ms:g} ms), so no packet could meet it"
        )


def _check_grid(radio: Radio, location: str) -> None:
    spacing_khz, bandwidth_mhz = radio.subcarrier_spacing_khz, radio.bandwidth_mhz
    if spacing_khz not in nr_grid.PRB_COUNTS:
        raise UserError(f"{location}: subcarrier_spacing_khz = {spacing_khz} is not 15, 30 or 60")
    if bandwidth_mhz not in (bandwidths := nr_grid.PRB_COUNTS[spacing_khz]):
        spacings = [each for each, counts in nr_grid.PRB_COUNTS.items() if bandwidth_mhz in counts]
        raise UserError(
            f"{location}: bandwidth_mhz = {bandwidth_mhz:g} is no NR channel at {spacing_khz} kHz: "
            f"choose from {', '.join(map(str, bandwidths))}"
            + (f", or set subcarrier_spacing_khz = {spacings[0]}" if spacings else "")
        )

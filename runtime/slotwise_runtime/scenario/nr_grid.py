"""The NR resource grid: slot length, resource blocks (PRBs), sub-bands and TDD slots."""

from slotwise_runtime.scenario.schema import Radio

# Bandwidth in MHz to PRBs, by subcarrier spacing in kHz: 3GPP TS 38.101-1 and -2, table 5.3.2-1.
PRB_COUNTS: dict[int, dict[float, int]] = {
    15: {3: 15, 5: 25, 10: 52, 15: 79, 20: 106, 25: 133, 30: 160, 35: 188, 40: 216, 45: 242, 50: 270},
    30: {5: 11, 10: 24, 15: 38, 20: 51, 25: 65, 30: 78, 35: 92, 40: 106, 45: 119, 50: 133,
         60: 162, 70: 189, 80: 217, 90: 245, 100: 273},
    60: {10: 11, 15: 18, 20: 24, 25: 31, 30: 38, 35: 44, 40: 51, 45: 58, 50: 65,
         60: 79, 70: 93, 80: 107, 90: 121, 100: 135, 200: 264},
}  # fmt: skip

DATA_ELEMENTS = {"U": 0, "S": 84, "D": 132}
"""Data resource elements of a PRB in each type of slot. Of its 14 symbols, a D slot has 12 for downlink data
and an S slot 8, and the reference signals take 12 elements."""


def compute_slot_ms(radio: Radio) -> float:
    return 15 / radio.subcarrier_spacing_khz


def get_prb_count(radio: Radio) -> int:
    return PRB_COUNTS[radio.subcarrier_spacing_khz][radio.bandwidth_mhz]


def list_subband_prbs(radio: Radio) -> list[int]:
    """Return the PRBs of each sub-band. Where they do not divide evenly, the first ones have one more."""
    size, remainder = divmod(get_prb_count(radio), radio.subbands)
    return [size + (index < remainder) for index in range(radio.subbands)]


def compute_mbps_per_efficiency(radio: Radio) -> float:
    """Return the Mbit/s of the whole band at one bit per data resource element, over the TDD pattern."""
    elements = sum(DATA_ELEMENTS[slot_type] for slot_type in radio.tdd_pattern) / len(radio.tdd_pattern)
    return get_prb_count(radio) * elements / compute_slot_ms(radio) / 1e3

"""Format rows of metrics for a terminal or a page."""

from collections.abc import Mapping, Sequence
from typing import Any

_HEADINGS = {
    "throughput_mbps": "Mbit/s",
    "drop_ratio": "drops",
    "late_ratio": "late",
    "best_effort_mbps": "best effort Mbit/s",
    "urllc_score": "URLLC score",
    "preference": "W",
    "worst_device_score": "worst device",
    "unmet_devices": "unmet",
    "delay_ms_p50": "p50 ms",
    "delay_ms_p99": "p99 ms",
}
_DECIMALS = {
    "throughput_mbps": 2,
    "best_effort_mbps": 2,
    "delivered": 1,
    "expired": 1,
    "collisions": 1,
    "preference": 3,
    "delay_ms_p50": 2,
    "delay_ms_p99": 2,
}
_LEADING_METRICS = ("worst_device_score", "unmet_devices")


def format_heading(key: str) -> str:
    return _HEADINGS.get(key, key.replace("_", " "))


def format_value(row: Mapping[str, Any], key: str) -> str:
    """Format `row[key]`, with its interval if `row` has one."""
    value = row.get(key)
    if isinstance(value, list):
        return ", ".join(value) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return "-" if value is None else str(value)
    decimals = _DECIMALS.get(key, 4)
    interval = row.get(f"{key}_ci95")
    return f"{value:.{decimals}f}" + ("" if interval is None else f" ±{interval:.{decimals}f}")


def select_columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the keys that have a value in any row. An interval shares its metric's column."""
    keys = [
        key for key in rows[0] if not key.endswith("_ci95") and any(row.get(key) is not None for row in rows)
    ]
    if "urllc_score" not in keys:
        return keys
    labels = keys[: keys.index("urllc_score")]
    return [*dict.fromkeys([*labels, *(key for key in _LEADING_METRICS if key in keys), *keys])]

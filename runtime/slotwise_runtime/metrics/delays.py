"""The delay percentiles of both links."""

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.traffic.delay_bins import compute_delay_quantiles

_QUANTILES = {"delay_ms_p50": 0.5, "delay_ms_p99": 0.99}


def compute_delay_metrics(
    delays: Ints, slot_ms: float, earlier: Ints | None = None
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Return the cell's percentiles and the devices', (N,), of the histograms `delays` less `earlier`."""
    delays_ms = compute_delay_quantiles(delays, (*_QUANTILES.values(),), earlier) * slot_ms
    return (
        dict(zip(_QUANTILES, delays_ms[:, -1], strict=True)),
        dict(zip(_QUANTILES, delays_ms[:, :-1], strict=True)),
    )

"""`status` and `watch` in a terminal of 80 columns and 24 lines."""

from collections import deque

import pytest
from rich.console import Console

from slotwise_runtime.cli import output, status_view, watch

SHARED_METRICS = {"delay_ms_p50": 123.0, "delay_ms_p99": 1234.0, "on_time_ratio": 0.9912}
LINK_METRICS = {
    "downlink": {
        "throughput_mbps": 412.34, "fairness": 0.7312, "drop_ratio": 0.0123, "late_ratio": 0.0234,
        "best_effort_mbps": 210.26,
    },
    "uplink": {
        "urllc_score": 0.9876, "delivered": 123456789, "expired": 1234567, "collisions": 7654321,
        "worst_device_score": 0.8765,
    },
}  # fmt: skip


def create_status(link):
    names = [f"robot-arm-{index:02}" for index in range(40)]
    own = {key: value for key, value in LINK_METRICS[link].items() if key[:4] not in ("fair", "best", "wors")}
    own |= {"delay_ms_p50": 123.0, "delay_ms_p99": 1234.0} | ({"share": 0.025} if link == "downlink" else {})
    metrics = LINK_METRICS[link] | {"unmet_devices": names[-7:]} | SHARED_METRICS
    return metrics | {
        "link": link, "scenario": "hall", "policy": "moq", "preference": None, "clock": "realtime",
        "slots": 10**8, "late_slots": {"skipped": 3}, "warnings": [], "recent": metrics,
        "devices": [{"name": name, "pid": 1234567, "connected": True, "recent": own} | own for name in names],
    }  # fmt: skip


@pytest.mark.parametrize(
    ("link", "expected_row"),
    [
        ("downlink", "all 412.34 0.7312 0.0123 0.0234 210.26 7 123.00 1234.00 0.9912"),
        ("uplink", "all 0.8765 7 0.9876 123456789 1234567 7654321 123.00 1234.00 0.9912"),
    ],
)
def test_every_metric_fits_whole(link, expected_row, monkeypatch, capsys):
    status, console = create_status(link), Console(width=80, markup=False)
    monkeypatch.setattr(output, "create_console", lambda: console)
    status_view.print_status(status, as_json=False)
    printed = capsys.readouterr().out
    console.print(watch.render_screen(status, deque([0.01]), 80, 24))
    screen = capsys.readouterr().out
    for text in (printed, screen):
        assert expected_row in [" ".join(line.split()) for line in text.splitlines()]
        assert "…" not in text
        assert "robot-arm-33, robot-arm-34" in text
    assert len(screen.splitlines()) <= 24
    assert "robot-arm-39" in screen
    assert "1234 ms" in screen

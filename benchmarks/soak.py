"""Run a cell for a long time, and print its memory and lateness as it goes: `soak.py SCENARIO MINUTES`."""

import os
import sys
import time

import psutil
from commands import start_daemon

REPORT_COUNT = 6


def main() -> None:
    scenario, minutes = sys.argv[1], float(sys.argv[2])
    print("| minute | on time since the last row | base station, MB | largest agent, MB | steal time |")
    print("|---" * 5 + "|")
    with start_daemon(f"run {scenario}", f"soak-{os.getpid()}") as operator:
        slot_count = late_count = 0
        psutil.cpu_times_percent()
        for _ in range(REPORT_COUNT):
            time.sleep(60 * minutes / REPORT_COUNT)
            status = operator.status()
            station_mb, *agents_mb = (
                psutil.Process(each["pid"]).memory_info().rss / 1e6 for each in (status, *status["devices"])
            )
            total_late = sum(status["late_slots"].values())
            on_time_ratio = 1 - (total_late - late_count) / (status["slots"] - slot_count)
            slot_count, late_count = status["slots"], total_late
            print(
                f"| {status['wall_s'] / 60:.0f} | {on_time_ratio:.3%} | {station_mb:.1f} "
                f"| {max(agents_mb):.1f} | {psutil.cpu_times_percent().steal}% |",
                flush=True,
            )


if __name__ == "__main__":
    main()

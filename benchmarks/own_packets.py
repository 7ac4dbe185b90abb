"""Send real traffic through live cells with iperf 2 and socat, on loopback, and compare it with `status`.

`python benchmarks/own_packets.py [PART]...` needs both programs, and idle cores or `--priority`.
"""

import argparse
import os
import random
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from commands import start_daemon

RADIO_MODELS = ("shannon", "nr")
DOWNLINK = """link = "downlink"
[radio]
model = "{model}"
bandwidth_mhz = 10
[traffic]
packet_bits = 12000
packets_per_s = 5000
[[device]]
name = "near"
snr_db = 22
[[device]]
name = "own"
snr_db = 8
ingress = "127.0.0.1:{ingress}"
egress = "127.0.0.1:{egress}"
"""
UPLINK = """name,period_ms,deadline_ms,probability,ingress,egress
servo,4,2,1,,
pump,8,8,0.5,,
own,20,20,1,127.0.0.1:{ingress},127.0.0.1:{egress}
"""


def find_free_port() -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def start_program(line: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(line.split(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            time.sleep(0.3)
            yield process
        finally:
            process.kill()


@contextmanager
def start_cell(file_name: str, template: str, options: str, **keys: str) -> Iterator[tuple[Any, int, int]]:
    """Yield the cell's operator, and the ports of the ingress and the egress."""
    ingress, egress = find_free_port(), find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, file_name)
        path.write_text(template.format(ingress=ingress, egress=egress, **keys))
        with start_daemon(f"run {path} {options}", f"packets-{os.getpid()}") as operator:
            yield operator, ingress, egress


def read_served_megabits(operator: Any) -> float:
    status = operator.status()
    return status["devices"][-1]["throughput_mbps"] * status["slots"] * status["slot_ms"] / 1e3


def measure_goodput(model: str, seconds: float, options: str) -> None:
    with start_cell("cell.toml", DOWNLINK, options, model=model) as (operator, ingress, egress):
        for preference in (0.0, 0.5, 1.0):
            operator.set_preference(preference)
            with start_program(f"iperf -s -u -B 127.0.0.1 -p {egress} -w 4M -y C") as server:
                start_megabits = read_served_megabits(operator)
                client = f"iperf -c 127.0.0.1 -p {ingress} -u -b 40M -t {seconds} --no-udp-fin"
                subprocess.run(client.split(), capture_output=True, check=True)
                # Both counts include the datagrams that are still queued when the client ends.
                while operator.status()["devices"][-1]["recent"]["throughput_mbps"]:
                    time.sleep(0.2)
                server.terminate()
                report = server.stdout.readline().decode().split(",")
                status_mbps = (read_served_megabits(operator) - start_megabits) / seconds
            iperf_mbps = int(report[7]) * 8e-6 / seconds
            print(
                f"| {model} | {preference} | {iperf_mbps:.2f} | {status_mbps:.2f} "
                f"| {iperf_mbps / status_mbps:.4f} | {operator.status()['on_time_ratio']:.2%} |"
            )


def measure_delay(policy: str, seconds: float, options: str) -> None:
    delays_ms: list[float] = []
    with (
        start_cell("plant.csv", UPLINK, f"--policy {policy} {options}") as (operator, ingress, egress),
        start_program(f"socat -u UDP-RECV:{egress},bind=127.0.0.1 STDOUT") as receiver,
        start_program(f"socat -u STDIN UDP-SENDTO:127.0.0.1:{ingress}") as sender,
    ):

        def read_timestamps() -> None:
            while chunk := receiver.stdout.read(4096):
                delays_ms.extend(1e3 * (time.monotonic() - float(line)) for line in chunk.split())

        threading.Thread(target=read_timestamps, daemon=True).start()
        generator, sent_count = random.Random(0), round(50 * seconds)
        for _ in range(sent_count):
            sender.stdin.write(b"%.6f\n" % time.monotonic())
            time.sleep(generator.uniform(0.005, 0.035))
        time.sleep(0.1)
        status = operator.status()
    own, (median_ms, p99_ms) = (
        status["devices"][-1],
        np.percentile(delays_ms, [50, 99], method="inverted_cdf"),
    )
    print(
        f"| {policy} | {len(delays_ms)} of {sent_count} | {median_ms:.2f} | {own['delay_ms_p50']:g} "
        f"| {p99_ms:.2f} | {own['delay_ms_p99']:g} | {status['on_time_ratio']:.2%} |"
    )


def measure_flood(variant: str, seconds: float, options: str) -> None:
    """`variant` is a downlink's radio model, or an uplink's policy."""
    is_downlink = variant in RADIO_MODELS
    cell = (
        start_cell("cell.toml", DOWNLINK, options, model=variant)
        if is_downlink
        else start_cell("plant.csv", UPLINK, f"--policy {variant} {options}")
    )
    columns = []
    with cell as (operator, ingress, _):
        for line in ("sleep", f"iperf -c 127.0.0.1 -p {ingress} -u -l 100 -b 100000pps --no-udp-fin -t"):
            before = operator.status()
            subprocess.run([*line.split(), str(seconds)], capture_output=True, check=True)
            after = operator.status()
            late_count = sum(after["late_slots"].values()) - sum(before["late_slots"].values())
            columns.append(f"{1 - late_count / (after['slots'] - before['slots']):.2%}")
            columns.append("" if is_downlink else f"{compute_others_score(before, after):.4f}")
    print(f"| {variant} | {' | '.join(columns)} | {after['dropped_datagrams']['overflow']:,} |")


def compute_others_score(before: dict[str, Any], after: dict[str, Any]) -> float:
    """Return the pooled score, between two statuses, of all devices but the last."""
    pairs = [*zip(before["devices"], after["devices"], strict=True)][:-1]
    delivered, expired = (sum(new[key] - old[key] for old, new in pairs) for key in ("delivered", "expired"))
    return delivered / (delivered + expired)


PARTS = {
    "goodput": (measure_goodput, RADIO_MODELS, "radio | W | iperf, Mbit/s | status | ratio | on time"),
    "delay": (
        measure_delay, ("beliefnet", "tdma"),
        "policy | received | socat, p50 ms | status | socat, p99 ms | status | on time",
    ),
    "flood": (
        measure_flood, ("beliefnet", "tdma", *RADIO_MODELS),
        "cell | quiet: on time | others' score | flooded: on time | others' score | overflow",
    ),
}  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seconds", type=float, default=10.0, help="The length of each measurement.")
    parser.add_argument(
        "--priority", action="store_const", const="--priority", default="", help="For the cells."
    )
    arguments = parser.parse_args()
    for name in arguments.parts or PARTS:
        measure, variants, headings = PARTS[name]
        print(f"\n| {headings} |\n{'|---' * (headings.count('|') + 1)}|", flush=True)
        for variant in variants:
            measure(variant, arguments.seconds, arguments.priority)


if __name__ == "__main__":
    main()

"""A MOQ model against the best tuned rule on NR cells: best-effort capacity, with no more late packets.

The best rule has the most `best_effort_mbps` among those that meet the guarantees and the target for
`late_ratio`, or else among those that come closest. A model is on time if its `late_ratio` is within the
target, or no higher than that rule's. `other` cells share no code with `random-qos-cells`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from slotwise_runtime import api
from slotwise_runtime.policies.downlink.qos_rules import QOS_RULES
from slotwise_runtime.policies.downlink.tuning import LATE_TARGET
from slotwise_runtime.rng import Seed, create_rng
from slotwise_runtime.scenario.flows import resolve_flows
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import DownlinkScenario, Scenario

RULE_LATE_LIMIT = 1.5 * LATE_TARGET
"""A rule is tuned to the target on other draws, so it may exceed it a little and still count."""
OTHER_CELLS = (
    # Devices, MHz, subcarrier spacing in kHz, TDD pattern, QoS load, and whether some have a guarantee.
    (4, 5, 15, "D", 0.3, False),
    (6, 10, 15, "D", 0.7, False),
    (8, 20, 30, "DDDSU", 0.5, False),
    (8, 20, 15, "D", 0.0, False),
    (12, 10, 15, "D", 1.3, False),
    (16, 40, 30, "DDDSU", 0.1, False),
    (20, 20, 15, "D", 0.5, True),
    (24, 50, 15, "D", 1.0, False),
    (32, 100, 30, "DDDDDDDSUU", 0.6, False),
    (48, 40, 30, "D", 0.4, True),
    (64, 100, 30, "DDDSU", 0.7, False),
)


def sample_mixed_cells(seed: int) -> Iterator[tuple[str, Scenario]]:
    for index, device_count in enumerate(np.linspace(10, 32, 15).round()):
        name = f"nr-mixed:{device_count:.0f}:{100 * seed + index}"
        yield name, load_scenario(name)


def sample_other_cells(seed: int) -> Iterator[tuple[str, Scenario]]:
    for index, (device_count, mhz, spacing_khz, pattern, load, has_guarantees) in enumerate(OTHER_CELLS):
        rng = create_rng(Seed(seed), str(index), "other nr cell")
        qos_count = device_count // 2 if load else 0
        downlink_share = (pattern.count("D") + 0.6 * pattern.count("S")) / len(pattern)
        devices = []
        for number in range(device_count):
            snr_db = rng.uniform(6, 26)
            capacity_mbps = 0.72 * mhz * downlink_share * np.log2(1 + 10 ** ((snr_db - 5) / 10))
            mbps = float(capacity_mbps * load / max(qos_count, 1))
            traffic: dict[str, Any] = {"traffic": "full-buffer"}
            if number >= qos_count:
                if number % 4 == 3:
                    traffic = {
                        "packet_bits": 12000,
                        "packets_per_s": float(40 * capacity_mbps / device_count),
                    }
            elif number % 2:
                packet_bits = min(round(0.3 * mbps * 1e6 / 200), 8000)
                traffic = {"traffic": "periodic", "packets_per_s": 200, "packet_bits": packet_bits}
                traffic["delay_budget_ms"] = int(rng.choice((8, 10, 15)))
            elif has_guarantees and number % 4:
                traffic["guaranteed_mbps"] = 1.7 * mbps
            else:
                traffic = {"traffic": "video", "video_mbps": 1.7 * mbps}
                traffic["delay_budget_ms"] = int(rng.choice((20, 30, 50)))
            devices.append({"name": f"ue{number}", "snr_db": snr_db, **traffic})
        radio = {"model": "nr", "bandwidth_mhz": mhz, "subcarrier_spacing_khz": spacing_khz}
        radio |= {"tdd_pattern": pattern, "fading_correlation": float(rng.choice((0.95, 0.99, 0.997)))}
        name = f"{device_count} devices, {mhz} MHz, {pattern}, load {load}{', guarantees' * has_guarantees}"
        yield (
            name,
            load_scenario({"link": "downlink", "episode_slots": 2000, "radio": radio, "device": devices}),
        )


def get_late_ratio(result: api.Result) -> float:
    return float(result.figures.get("late_ratio") or 0)


def count_missed_guarantees(result: api.Result, scenario: DownlinkScenario) -> int:
    devices = zip(scenario.devices, resolve_flows(scenario), strict=True)
    return sum(
        flow.guaranteed_mbps > 0 and device.name in result.figures["unmet_devices"]
        for device, flow in devices
    )


def select_best_rule(rules: list[api.Result], scenario: DownlinkScenario) -> api.Result:
    fewest_missed = min(count_missed_guarantees(rule, scenario) for rule in rules)
    rules = [rule for rule in rules if count_missed_guarantees(rule, scenario) == fewest_missed]
    late_limit = max(RULE_LATE_LIMIT, 1.02 * min(map(get_late_ratio, rules)))
    candidates = [rule for rule in rules if get_late_ratio(rule) <= late_limit]
    return max(candidates, key=lambda rule: rule.figures["best_effort_mbps"])


def format_result(result: api.Result) -> str:
    mbps, interval = result.figures["best_effort_mbps"], result.figures["best_effort_mbps_ci95"]
    return f"{mbps:.2f} ±{interval:.2f} | {get_late_ratio(result):.2%}"


def print_comparisons(cells: list[tuple[str, Scenario]], model: str, episodes: int, seed: int) -> None:
    print(
        "| Cell | Best rule | Mbit/s | Late | Model: Mbit/s | Late | Ratio | Meets the QoS |\n"
        + "|---" * 8
        + "|"
    )
    ratios, met_count = [], 0
    for name, scenario in cells:
        assert isinstance(scenario, DownlinkScenario)
        learned, *rules = api.evaluate(scenario, [model, *QOS_RULES], [0.5], episodes=episodes, seed=seed)
        rule = select_best_rule(rules, scenario)
        ratios.append(learned.figures["best_effort_mbps"] / max(rule.figures["best_effort_mbps"], 1e-9))
        is_met = get_late_ratio(learned) <= max(LATE_TARGET, get_late_ratio(rule))
        is_met &= count_missed_guarantees(learned, scenario) <= count_missed_guarantees(rule, scenario)
        met_count += is_met
        columns = (f"`{rule.policy}`", format_result(rule), format_result(learned), f"{ratios[-1]:.3f}")
        print(f"| {name} | {' | '.join(columns)} | {'yes' if is_met else '**no**'} |", flush=True)
    print(f"\nMedian {median(ratios):.3f}, lowest {min(ratios):.3f}. QoS met in {met_count} of {len(cells)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", choices=("nr-mixed-16", "mixed", "other"))
    parser.add_argument("scenarios", nargs="*", help="scenarios to evaluate besides those")
    parser.add_argument("--model", default="moq")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    samplers = {"mixed": sample_mixed_cells, "other": sample_other_cells}
    cells = [*samplers[arguments.cells](arguments.seed)] if arguments.cells in samplers else []
    names = [*([] if cells else [arguments.cells]), *arguments.scenarios]
    cells += [(Path(name).stem, load_scenario(name)) for name in names]
    print_comparisons(cells, arguments.model, arguments.episodes, arguments.seed)


if __name__ == "__main__":
    main()

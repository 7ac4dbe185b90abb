"""A MOQ model against every baseline, on cells that training never saw.

The cells are drawn here in hertz, bits and metres, and share no code with `random-cells`. A baseline is
matched if some preference has its fairness less 0.002 and its throughput less 0.2%.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from moq_front import PREFERENCES, Points, evaluate_model, evaluate_rules

from slotwise_runtime.arrays import Floats
from slotwise_runtime.phy.fading import compute_mean_efficiency
from slotwise_runtime.policies.downlink.baselines import BASELINES
from slotwise_runtime.rng import Seed, create_rng
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, DownlinkScenario, Radio

FAIRNESS_TIE = 0.002
THROUGHPUT_TIE = 0.002
WIDE_RANGE = 0.05
DEVICES = (2, 3, 5, 7, 10, 14, 20, 32, 48, 64)
LOADS = (0.3, 0.6, 0.9, 1.2, 1.6, 2.5, 4.0)
"""Offered bits over the devices' mean Shannon rate before fading."""


def sample_scenarios(seed: Seed, count: int) -> Iterator[DownlinkScenario]:
    """Sizes and loads take turns. Half of the cells have unequal arrival rates."""
    for index in range(count):
        rng = create_rng(seed, str(index), "unseen cell")
        size, load = DEVICES[index % len(DEVICES)], LOADS[index % len(LOADS)]
        mhz, correlation = rng.choice((1, 5, 10, 20, 50, 100)), rng.choice((0, 0.6, 0.9, 0.95, 0.99, 0.999))
        radio = Radio(float(mhz), float(rng.choice((20, 30))), fading_correlation=float(correlation))
        devices = [
            DownlinkDeviceConfig(f"ue{k}", 0, math.sqrt(rng.uniform(35**2, 1000**2)), rng.normal(0, 7))
            for k in range(size)
        ]
        bits_per_s = 1e6 * mhz * np.mean([compute_mean_efficiency(device, radio) for device in devices])
        packet_bits = int(
            rng.choice([bits for bits in (256, 700, 4000, 12000) if 2 < bits_per_s / 1e3 / bits < 400])
        )
        packets = bits_per_s / 1e3 / packet_bits
        buffer = int(rng.choice([size for size in (20, 50, 100, 300, 1000) if size > packets / 2]))
        unequal = rng.random() < 0.5
        demand = np.exp(rng.uniform(0, math.log(10), size)) if unequal else np.ones(size)
        devices = [
            msgspec.structs.replace(device, packets_per_s=float(1e3 * packets * load * share))
            for device, share in zip(devices, demand / demand.sum(), strict=True)
        ]
        name = (
            f"{index}: {size} devices, {mhz} MHz, load {load}{' unequal' * unequal}, "
            f"{packets:.0f} packets a slot, buffer {buffer}, correlation {correlation}"
        )
        yield DownlinkScenario(name, 1.0, 500, radio, packet_bits, buffer, tuple(devices))


class Comparison(NamedTuple):
    margins: Floats
    """For each baseline, the model's gain in throughput at its fairness: -1 if that is out of reach."""
    margins_between: Floats
    """The same, with straight lines between neighbouring preferences. It shows what the grid of 41 costs."""
    fairness: Floats
    """At each preference."""

    @property
    def rise(self) -> float:
        """The most that fairness rises from one preference to any higher one."""
        return float((self.fairness - np.minimum.accumulate(self.fairness)).max())


def compare_with_baselines(
    model: str, scenario: DownlinkScenario, seed: Seed, episodes: int, slots: int
) -> Comparison:
    front = evaluate_model(model, scenario, seed, episodes, slots)
    baselines = evaluate_rules(
        [create_scheduler(seed) for create_scheduler in BASELINES.values()], scenario, seed, episodes, slots
    )
    floors = baselines.fairness.mean(1) - FAIRNESS_TIE
    fine, grid = np.linspace(0, 1, 100 * (len(PREFERENCES) - 1) + 1), PREFERENCES
    lines = Points(*(np.interp(fine, grid, metric.mean(1))[:, None] for metric in front))
    margins = (
        np.array([points.get_mbps_at(floor) for floor in floors]) / baselines.mbps.mean(1) - 1
        for points in (front, lines)
    )
    return Comparison(*margins, front.fairness.mean(1))


def print_row(name: str, comparison: Comparison) -> None:
    margins = [
        f"{gain:+.1%}" if gain >= -THROUGHPUT_TIE else f"**{gain:+.1%}**" for gain in comparison.margins
    ]
    spread = " ".join(f"{value:.3f}" for value in comparison.fairness[::10])
    print(f"| {name} | {' | '.join(margins)} | {spread} | {comparison.rise:.4f} |", flush=True)


def print_summary(comparisons: list[Comparison]) -> None:
    margins = np.array([comparison.margins for comparison in comparisons])
    matched = margins >= -THROUGHPUT_TIE
    between = np.array([comparison.margins_between for comparison in comparisons]) >= -THROUGHPUT_TIE
    print(
        "\n| Baseline | Cells matched | With lines between preferences | Median gain | Worst |\n"
        + "|---" * 5
        + "|"
    )
    for name, gains, hits, lines in zip(BASELINES, margins.T, matched.T, between.T, strict=True):
        print(f"| `{name}` | {hits.sum()} | {lines.sum()} | {np.median(gains):+.1%} | {gains.min():+.1%} |")
    print(
        f"| All five | {matched.all(1).sum()} | {between.all(1).sum()} | | |\n\nOf {len(comparisons)} cells."
    )
    print(f"Fairness rises with W by {max(comparison.rise for comparison in comparisons):.4f} at most.")
    falls = np.array([-np.diff(comparison.fairness[::10]) for comparison in comparisons])
    if len(wide := falls[falls.sum(1) > WIDE_RANGE]):
        shares = wide / wide.sum(1, keepdims=True)
        print(
            f"In the {len(wide)} cells where W moves fairness by over {WIDE_RANGE}, its four quarters hold "
            f"{', '.join(f'{share:.0%}' for share in shares.mean(0))} of that on average. "
            f"One quarter holds over 75% in {(shares.max(1) > 0.75).sum()} of them."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help="scenarios to evaluate besides the drawn ones")
    parser.add_argument("--model", default="moq")
    parser.add_argument("--cells", type=int, default=40)
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--slots", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--realm", choices=("evaluation", "validation"), default="evaluation")
    arguments = parser.parse_args()
    seed = Seed(arguments.seed, arguments.realm)
    scenarios = [*sample_scenarios(seed, arguments.cells)]
    for name in arguments.scenarios:
        scenario = load_scenario(name)
        assert isinstance(scenario, DownlinkScenario)
        scenarios.append(msgspec.structs.replace(scenario, name=Path(name).name))
    print(f"| Cell | {' | '.join(BASELINES)} | Fairness at W = 0, 0.25 .. 1 | Largest rise |")
    print("|---" * (len(BASELINES) + 3) + "|")
    comparisons = []
    for scenario in scenarios:
        comparisons.append(
            compare_with_baselines(arguments.model, scenario, seed, arguments.episodes, arguments.slots)
        )
        print_row(scenario.name, comparisons[-1])
    print_summary(comparisons)


if __name__ == "__main__":
    main()

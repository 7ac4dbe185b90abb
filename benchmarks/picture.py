"""Draw the README's picture, docs/results.png, from the shipped models."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from slotwise_runtime import api
from slotwise_runtime.policies.downlink.baselines import BASELINES
from slotwise_runtime.policies.downlink.heuristic import tune_heuristic_front
from slotwise_runtime.policies.downlink.qos_rules import QOS_RULES

OURS, RULE, OTHER = "#1565c0", "#ef6c00", "#757575"
TABLES = ("dense-20", "dense-28", "sparse-20")


def get_points(results: list[api.Result]) -> np.ndarray:
    return np.array([(r.figures["fairness"], r.figures["throughput_mbps"]) for r in results]).T


def main() -> None:
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    nr_axes, downlink_axes, uplink_axes = figure.subplots(1, 3)

    results = api.evaluate("nr-mixed-16", [*QOS_RULES[:0:-1], "moq"], [0.5], episodes=100, seed=1)
    bars = nr_axes.bar(
        [result.policy for result in results],
        [result.figures["best_effort_mbps"] for result in results],
        color=[OTHER, RULE, RULE, OURS],
    )
    labels = [f"{r.figures['best_effort_mbps']:.1f}\n{r.figures['late_ratio']:.2%} late" for r in results]
    nr_axes.bar_label(bars, labels, fontsize=8)
    nr_axes.set(title="5G NR downlink: nr-mixed-16", ylabel="Left for best effort, Mbit/s", ylim=(0, 14))

    scenario = api.load_scenario("moq-paper")
    rules = [(f"b = {b}", scheduler) for b, scheduler in tune_heuristic_front(scenario)]
    downlink_axes.plot(
        *get_points(api.evaluate(scenario, ["moq"], np.linspace(0, 1, 21), episodes=300)),
        "o-",
        c=OURS,
        ms=4,
        label="moq",
    )
    downlink_axes.plot(
        *get_points(api.evaluate(scenario, rules, episodes=300)), ".--", c=RULE, label="best hand rule"
    )
    for name, point in zip(
        [*BASELINES],
        get_points(api.evaluate(scenario, [*BASELINES], episodes=300)).T,
        strict=True,
    ):
        downlink_axes.plot(*point, "s", c=OTHER)
        downlink_axes.annotate(
            name,
            point,
            (6, -7 if name == "proportional-fair" else 0),
            textcoords="offset points",
            color=OTHER,
        )
    downlink_axes.set(
        title="Downlink: moq-paper",
        xlabel="Fairness",
        ylabel="Throughput, Mbit/s",
        xlim=(0.89, 1.003),
        ylim=(12.3, 14.9),
    )
    downlink_axes.legend(loc="center left", frameon=False, fontsize=9)

    colors = {"grant-free": "#bdbdbd", "tdma": OTHER, "belief": RULE, "seqdqn": OURS}
    lost = [
        [100 - 100 * r.figures["urllc_score"] for r in api.evaluate(table, [*colors], episodes=1000)]
        for table in TABLES
    ]
    for index, (name, color) in enumerate(colors.items()):
        bars = uplink_axes.bar(
            np.arange(len(TABLES)) + 0.2 * (index - 1.5),
            np.array(lost)[:, index],
            0.2,
            color=color,
            label=name,
        )
        uplink_axes.bar_label(bars, fmt="%.1f", fontsize=8)
    uplink_axes.set(
        title="Uplink: lower is better",
        ylabel="Packets lost, %",
        xticks=range(len(TABLES)),
        xticklabels=TABLES,
        ylim=(0, 90),
    )
    uplink_axes.legend(frameon=False, ncols=2, loc="upper left", fontsize=9)

    for axes in (nr_axes, downlink_axes, uplink_axes):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parents[1] / "docs/results.png", dpi=110)


if __name__ == "__main__":
    main()

"""The uplink report: scores by policy and by device, delay against deadline, and who sent in which slot."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from slotwise_runtime.arrays import Ints
from slotwise_runtime.evaluation import runner
from slotwise_runtime.evaluation.runner import ProgressCallback, Result, to_finite_or_none
from slotwise_runtime.policies.base import Policy
from slotwise_runtime.policies.uplink.rollout import iter_outcomes
from slotwise_runtime.reports import charts
from slotwise_runtime.reports.delays import STEPS, Delays
from slotwise_runtime.reports.page import Chart, Plot, Section, Table
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import UplinkScenario

TIMELINE_SLOTS = 120
PLOT_NAMES = ("scores", "losses", "delay-distribution", "delay-by-device", "timeline-[0-9]*")
"""Patterns for `fnmatch`."""
STATES = {
    "empty": "#ffffff",
    "waiting": "#dfe4ea",
    "delivered": "#0072b2",
    "collided": "#e69f00",
    "expired unsent": "#000000",
    "collided and expired": "#b2182b",
}

Styles = Mapping[str, charts.SeriesStyle]


def build_sections(
    scenario: UplinkScenario,
    policies: Sequence[Policy],
    episodes: int,
    slots: int,
    seed: int,
    progress: ProgressCallback,
    keep_episodes: bool,
) -> tuple[list[Result], list[Section]]:
    results = runner.evaluate(
        scenario,
        policies,
        episodes=episodes,
        slots=slots,
        seed=seed,
        progress=lambda done: progress(done / 2),
        keep_episodes=keep_episodes,
    )
    delays = {policy.name: Delays(scenario.devices) for policy in policies}
    for batch in runner.iter_batches(
        seed, episodes, len(scenario.devices), lambda done: progress(0.5 + done / 2)
    ):
        for policy in policies:
            delays[policy.name].add(iter_outcomes(runner.create_sender(policy, scenario, *batch), slots))

    styles = charts.assign_styles(list(delays))
    names = [device.name for device in scenario.devices]
    device_rows = [
        row for result in results for row in _build_device_rows(scenario, result, delays[result.policy])
    ]
    timelines = [
        _render_timeline(
            number,
            names,
            policy.name,
            simulate_slot_states(policy, scenario, seed, min(slots, TIMELINE_SLOTS)),
        )
        for number, policy in enumerate(policies, start=1)
    ]
    return results, [
        Section(
            "Score by policy",
            [
                _render_scores(results, styles),
                Table(
                    [result.row() for result in results],
                    "The score pools all episodes. Counts are means per episode.",
                ),
            ],
        ),
        Section(
            "Loss by device",
            [
                _render_losses(scenario, results, styles),
                Table(device_rows, "Each device's metrics and delays", folded=True),
            ],
        ),
        Section("Delay against deadline", [_render_delays(scenario, delays, styles)]),
        Section("Who sent in which slot", timelines),
    ]


def simulate_slot_states(policy: Policy, scenario: UplinkScenario, seed: int, slots: int) -> Ints:
    """Return each device's index into `STATES` in the episode of `--episodes 1`, shape (N, T)."""
    states = [
        np.select(
            [
                outcome.sent & outcome.expired,
                outcome.expired,
                outcome.delivered,
                outcome.sent,
                outcome.holding,
            ],
            [5, 4, 2, 3, 1],
        )[0]
        for outcome in iter_outcomes(runner.create_sender(policy, scenario, Seed(seed), 1), slots)
    ]
    return np.transpose(states)


def _build_device_rows(scenario: UplinkScenario, result: Result, delays: Delays) -> list[dict[str, object]]:
    spans = zip(scenario.devices, delays.compute_mean_slots(), delays.get_max_slots(), strict=True)
    return [
        row
        | {
            "mean delay (ms)": to_finite_or_none(mean * scenario.slot_ms),
            "longest (ms)": "-" if np.isnan(longest) else f"{longest * scenario.slot_ms:.12g}",
            "deadline (ms)": f"{device.deadline_slots * scenario.slot_ms:.12g}",
        }
        for row, (device, mean, longest) in zip(result.device_rows(), spans, strict=True)
    ]


def _render_scores(results: Sequence[Result], styles: Styles) -> Chart:
    def draw_figure(figure: Figure) -> None:
        rows, colors = [result.row() for result in results], [styles[each.policy].color for each in results]
        panels = (("worst_device_score", "worst device's URLLC score"), ("urllc_score", "pooled URLLC score"))
        for axes, (key, label) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
            charts.plot_bars(axes, rows, key, colors)
            charts.set_row_labels(axes, [result.policy for result in results])
            axes.set(
                xlim=(0, 1), xlabel=label.replace(" URLLC", "\nURLLC") if charts.is_narrow(figure) else label
            )

    caption = "Delivered / (delivered + expired). edf sees every buffer, which no device can: it is a bound."
    plot = Plot("scores", draw_figure, 0.2 + charts.compute_plot_height(len(results)))
    return charts.render_chart(draw_figure, 0.8 + 0.25 * len(results), caption, [plot])


def _render_losses(scenario: UplinkScenario, results: Sequence[Result], styles: Styles) -> Chart:
    names = [device.name for device in scenario.devices]
    losses = 1 - np.array([charts.extract_column(result.device_rows(), "urllc_score") for result in results])
    allowed = 1 - np.array([device.reliability or np.nan for device in scenario.devices])
    drawn = np.concatenate([losses.ravel(), allowed])
    lowest_exponent = math.floor(math.log10(drawn[drawn > 0].min(initial=0.01)))
    # A logarithmic axis has no zero, so no loss is drawn one decade below the rest.
    ticks = 10.0 ** np.arange(lowest_exponent - 1, 1)

    def draw_figure(figure: Figure) -> None:
        axes = figure.subplots()
        scale = charts.get_marker_scale(axes)
        for index, (result, loss) in enumerate(zip(results, losses, strict=True)):
            color, marker = styles[result.policy]
            rows = np.arange(len(names)) + 0.5 * (index + 0.5) / len(results) - 0.25
            axes.plot(
                np.maximum(loss, ticks[0]),
                rows,
                marker,
                color=color,
                ms=5 * scale,
                mew=scale,
                fillstyle="none",
            )
        axes.plot(np.maximum(allowed, ticks[0]), range(len(names)), "|", color="black", ms=12 * scale, mew=2)
        axes.set(xscale="log", xlim=(ticks[0] / 1.5, 1.5), xlabel="share of packets lost")
        axes.set_xticks(ticks, ["none", *(f"{100 * tick:g}%" for tick in ticks[1:])])
        axes.minorticks_off()
        axes.grid(True)
        charts.set_row_labels(axes, names)
        charts.add_legend(figure, styles)

    caption = "Further left is better. A black bar is the loss that the device's reliability allows."
    plot = Plot("losses", draw_figure, 1.3 * charts.compute_plot_height(len(names)))
    return charts.render_chart(draw_figure, 1.3 * charts.compute_rows_height(len(names)), caption, [plot])


def _render_delays(scenario: UplinkScenario, delays: Mapping[str, Delays], styles: Styles) -> Chart:
    deadlines_ms = np.array([device.deadline_slots for device in scenario.devices]) * scenario.slot_ms
    order = deadlines_ms.argsort(kind="stable")

    def draw_distribution(axes: Axes) -> None:
        for name, policy_delays in reversed(list(delays.items())):
            cdf = policy_delays.compute_cdf()
            axes.step(np.linspace(0, 1, STEPS + 1), cdf, where="post", color=styles[name].color)
        axes.set(xlabel="delay / deadline", ylabel="share of packets delivered", ylim=(0, 1.02))
        axes.grid(True)

    def draw_device_means(axes: Axes) -> None:
        scale = charts.get_marker_scale(axes)
        for name, policy_delays in reversed(list(delays.items())):
            color, marker = styles[name]
            mean_ms = policy_delays.compute_mean_slots()[order] * scenario.slot_ms
            axes.plot(mean_ms, marker, color=color, ms=5 * scale, mew=scale, fillstyle="none")
        axes.stairs(deadlines_ms[order], np.arange(len(order) + 1) - 0.5, fill=True, color="#eef1f4")
        axes.set(xlabel="devices, in order of deadline", ylabel="mean delay and deadline (ms)", xticks=[])
        axes.grid(True)

    def draw_figure(figure: Figure) -> None:
        left, right = figure.subplots(1, 2)
        draw_distribution(left)
        draw_device_means(right)
        charts.add_legend(figure, styles)

    caption = (
        "Left: the packets delivered within each part of their deadline; a line ends at its policy's score. "
        "Right: each device's mean delay, within its shaded deadline. A delay includes the sending slot."
    )
    plots = [
        charts.create_axes_plot("delay-distribution", draw_distribution, styles),
        charts.create_axes_plot("delay-by-device", draw_device_means, styles),
    ]
    return charts.render_chart(draw_figure, 3.8, caption, plots)


def _render_timeline(number: int, names: Sequence[str], policy: str, states: Ints) -> Chart:
    def draw_figure(figure: Figure) -> None:
        axes = figure.subplots()
        colors = ListedColormap(list(STATES.values()))
        axes.imshow(states, colors, aspect="auto", interpolation="none", vmin=0, vmax=len(STATES) - 1)
        charts.set_row_labels(axes, names)
        axes.set_title(charts.shorten_label(policy), loc="left", fontweight="bold")
        axes.set_xlabel("slot")
        labels = [state for state in STATES if state != "empty"]
        charts.add_legend_keys(figure, [Patch(color=STATES[state]) for state in labels], labels)

    caption = f"{policy}: the first {states.shape[1]} slots of one episode."
    stem = re.sub(r"[^A-Za-z0-9]+", "-", policy)[-40:].strip("-")
    plot = Plot(f"timeline-{number}-{stem}", draw_figure, charts.compute_plot_height(len(names)))
    return charts.render_chart(draw_figure, charts.compute_rows_height(len(names)), caption, [plot])

"""The downlink report's charts of delays, and of best-effort capacity against late packets."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from slotwise_runtime.arrays import Floats
from slotwise_runtime.evaluation.runner import Result
from slotwise_runtime.evaluation.statistics import DelayCounts
from slotwise_runtime.reports import charts
from slotwise_runtime.reports.page import Chart
from slotwise_runtime.scenario.flows import resolve_flows
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_runtime.traffic.delay_bins import compute_delay_quantiles

PLOT_NAMES = ("late-packets", "delay-distribution-[0-9]*")
"""Patterns for `fnmatch`."""

_MIN_RATIO = 1e-4
_QUANTILES = (*np.linspace(1e-5, 0.9, 91), *(1 - np.logspace(-1, -5, 161)), 1.0)
_MAX_BUDGET_PANELS = 3

Styles = Mapping[str, charts.SeriesStyle]


def render_late_packets(results: Sequence[Result], styles: Styles) -> Chart:
    """`results` has one for each policy."""
    has_best_effort = any(result.figures["best_effort_mbps"] for result in results)
    y = "best_effort_mbps" if has_best_effort else "throughput_mbps"

    def draw_axes(axes: Axes) -> None:
        for result in reversed(results):
            charts.plot_curve(axes, [result.figures], "late_ratio", y, styles[result.policy])
        axes.set_xscale("symlog", linthresh=_MIN_RATIO, linscale=0.5)
        axes.set(xlim=(-_MIN_RATIO / 4, 1.3), xlabel="share of packets that are late")
        axes.set_xticks([0, 1e-4, 1e-3, 1e-2, 0.1, 1], ["0", "0.01%", "0.1%", "1%", "10%", "100%"])
        axes.set_ylabel(f"{'best effort' if has_best_effort else 'throughput'} (Mbit/s)")
        axes.set_ylim(bottom=0)

    def draw_figure(figure: Figure) -> None:
        draw_axes(figure.subplots())
        charts.add_legend(figure, styles)

    caption = (
        "Up and to the left is better. The late share is the mean over the devices with a delay budget. Best "
        "effort is n times the geometric mean throughput of the n devices with no budget or guarantee."
    ) + _describe_preference(results)
    return charts.render_chart(
        draw_figure, 3.8, caption, [charts.create_axes_plot(PLOT_NAMES[0], draw_axes, styles)]
    )


def render_delays(scenario: DownlinkScenario, results: Sequence[Result], styles: Styles) -> Chart | None:
    """`results` has one for each policy. Returns `None` if all buffers are full, and so have no delays."""
    groups = _group_devices(scenario)
    if not groups:
        return None
    styles = {result.policy: styles[result.policy] for result in results}

    def draw_axes(title: str, axes: Axes) -> None:
        curves = {
            result.policy: compute_delay_tail(result.delays, groups[title])
            for result in reversed(results)
            if result.delays
        }
        longest_slots = max(np.nan_to_num(delay_slots[-1], nan=1) for delay_slots, _ in curves.values())
        for number, (name, (delay_slots, shares)) in enumerate(curves.items()):
            color, marker = styles[name]
            axes.plot(
                np.r_[0, np.nan_to_num(delay_slots), 1.05 * longest_slots] * scenario.slot_ms,
                np.r_[1, shares, shares[-1]].clip(min=_MIN_RATIO / 10),
                drawstyle="steps-post", color=color, lw=1.2, marker=marker,
                ms=5 * charts.get_marker_scale(axes), markevery=(0.3 * (number + 1) / len(curves), 0.3),
            )  # fmt: skip
        axes.set(title=title, xlabel="delay (ms)", ylabel="share of packets not yet delivered", yscale="log")
        axes.set(xlim=(0, 1.05 * longest_slots * scenario.slot_ms), ylim=(_MIN_RATIO, 1.3))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.grid(True)

    def draw_figure(figure: Figure) -> None:
        for title, axes in zip(groups, figure.subplots(1, len(groups), squeeze=False).flat, strict=True):
            draw_axes(title, axes)
            axes.set_ylabel(axes.get_ylabel() * (axes is figure.axes[0]))
        charts.add_legend(figure, styles)

    caption = (
        "Lower is better. A packet that is dropped or late is never delivered, so a curve levels off at "
        "their share. Full buffers, and packets still queued at the end, are left out."
    ) + _describe_preference(results)
    plots = [
        charts.create_axes_plot(f"delay-distribution-{number}", partial(draw_axes, title), styles)
        for number, title in enumerate(groups, start=1)
    ]
    return charts.render_chart(draw_figure, 3.8, caption, plots)


def compute_delay_tail(delays: DelayCounts, indices: list[int]) -> tuple[Floats, Floats]:
    """Return ascending delays in slots, and the share of packets that take longer or are lost."""
    histogram, lost_count = delays.histograms[indices].sum(0), delays.lost[indices].sum()
    delivered_ratio = histogram.sum() / max(histogram.sum() + lost_count, 1)
    delay_slots = compute_delay_quantiles(histogram[None], _QUANTILES)[:, 0]
    return delay_slots, 1 - delivered_ratio * np.array(_QUANTILES)


def _describe_preference(results: Sequence[Result]) -> str:
    preferences = [result.preference for result in results if result.preference is not None]
    return f" Models run at W = {preferences[0]:g}." if preferences else ""


def _group_devices(scenario: DownlinkScenario) -> dict[str, list[int]]:
    """Return the indices of the devices that have delays, under a title for each range of budgets."""
    budgets_ms = {
        index: flow.budget_slots * scenario.slot_ms
        for index, flow in enumerate(resolve_flows(scenario))
        if flow.packets_per_s
    }
    distinct_ms, groups = sorted({*budgets_ms.values()} - {0}), {}
    for part in filter(len, np.array_split(distinct_ms, _MAX_BUDGET_PANELS)):
        span = f"{part[0]:g}" if len(part) == 1 else f"{part[0]:g} to {part[-1]:g}"
        groups[f"devices with a budget of {span} ms"] = [i for i, ms in budgets_ms.items() if ms in part]
    if others := [index for index, ms in budgets_ms.items() if not ms]:
        groups["devices with no budget" if groups else "all devices"] = others
    return groups

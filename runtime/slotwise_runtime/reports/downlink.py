"""The downlink report: the fronts against the baselines, the delays, and each device's share."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slotwise_runtime.evaluation.runner import ProgressCallback, Result, evaluate
from slotwise_runtime.policies.base import Capabilities, Policy
from slotwise_runtime.policies.downlink.base import Scheduler
from slotwise_runtime.policies.downlink.heuristic import tune_heuristic_front
from slotwise_runtime.reports import charts, downlink_qos
from slotwise_runtime.reports.page import Chart, Section, Table
from slotwise_runtime.scenario.flows import resolve_flows
from slotwise_runtime.scenario.schema import DownlinkScenario

SWEEP = tuple(tenths / 10 for tenths in range(11))
"""The preferences of a front, besides those requested."""

HEURISTIC_NAME = "hand rule"
_HEURISTIC_CAPTION = (
    "The hand rule serves the highest min(x, r) (served / mean served)^-b (h + x / B)^g, with x the backlog, "
    "r the rate and B the buffer. h and g are searched for this cell, on other draws."
)

_AXES = {"throughput_mbps": "throughput (Mbit/s)", "fairness": "fairness (Jain)", "drop_ratio": "drop ratio"}
_CLOSE_UP = "front-close-up"
_VIEWS = {
    "front": ("fairness", "throughput_mbps"),
    _CLOSE_UP: ("fairness", "throughput_mbps"),
    "drops-by-fairness": ("fairness", "drop_ratio"),
    "drops-by-throughput": ("throughput_mbps", "drop_ratio"),
}
PLOT_NAMES = (*_VIEWS, *downlink_qos.PLOT_NAMES, "share")
"""Patterns for `fnmatch`."""

Series = Mapping[str, Sequence[Mapping[str, Any]]]


def build_sections(
    scenario: DownlinkScenario,
    policies: Sequence[Policy],
    preferences: Sequence[float],
    episodes: int,
    slots: int,
    seed: int,
    progress: ProgressCallback,
    keep_episodes: bool,
) -> tuple[list[Result], list[Section]]:
    """Evaluate `policies` at `SWEEP` and `preferences`, with the heuristic. Return results and sections."""
    flows = resolve_flows(scenario)
    # The heuristic knows no sub-bands, budgets or guarantees, so with those it is no reference.
    has_heuristic = scenario.radio.model != "nr" and all(flow.is_best_effort for flow in flows)
    heuristic_front = tune_heuristic_front(scenario) if has_heuristic else []
    rules = [_wrap_heuristic(scheduler) for _, scheduler in heuristic_front]
    sweep = sorted({*SWEEP, *preferences})
    all_results = evaluate(
        scenario,
        [*policies, *rules],
        sweep,
        episodes=episodes,
        slots=slots,
        seed=seed,
        progress=progress,
        keep_episodes=keep_episodes,
    )
    results = all_results[: len(all_results) - len(rules)]
    heuristic_rows = [
        {"b": f"{b:.3g}", **result.figures}
        for (b, _), result in zip(heuristic_front, all_results[len(results) :], strict=True)
    ]

    series: dict[str, list[dict[str, Any]]] = {}
    for result in results:
        series.setdefault(result.policy, []).append(result.row())
    tables = [
        Table([result.row() for result in results], "Means over episodes. W is the weight of throughput.")
    ]
    if heuristic_rows:
        series[f"{HEURISTIC_NAME} (slotwise)" if HEURISTIC_NAME in series else HEURISTIC_NAME] = (
            heuristic_rows
        )
        tables.append(Table(heuristic_rows, _HEURISTIC_CAPTION))
    styles = charts.assign_styles(list(series))
    first_results = [result for result in results if result.preference in (None, preferences[0])]
    sections = []
    if any(flow.budget_slots for flow in flows):
        sections.append(
            Section(
                "Capacity against late packets", [downlink_qos.render_late_packets(first_results, styles)]
            )
        )
    sections.append(Section("Throughput, fairness and drops", [plot_front(series, styles)]))
    if delays := downlink_qos.render_delays(scenario, first_results, styles):
        sections.append(Section("Delay", [delays]))
    # A single preference is shown with both ends of the range, for comparison.
    shown_preferences = {None, *preferences, *((0.0, 1.0) if len(preferences) == 1 else ())}
    shares = _render_shares(scenario, [r for r in results if r.preference in shown_preferences], styles)
    return results, [*sections, Section("Each device's share", shares), Section("Metrics", tables)]


def plot_front(series: Series, styles: Mapping[str, charts.SeriesStyle]) -> Chart:
    """Render the three trade-offs. Each of `series` is one row of metrics, or the rows along a front."""
    fronts = {name: rows for name, rows in series.items() if len(rows) > 1}

    def draw_view(name: str, axes: Axes) -> None:
        x, y = _VIEWS[name]
        _plot_curves(axes, fronts, x, y, styles)
        axes.margins(0.1)
        if name == _CLOSE_UP and fronts:
            # A poor baseline can squeeze the fronts into a corner, so here they alone set the axes.
            axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim(), title="close-up of the fronts")
            _label_preferences(axes, fronts, styles)
        _plot_curves(axes, {name: rows for name, rows in series.items() if name not in fronts}, x, y, styles)
        axes.set(xlabel=_AXES[x], ylabel=_AXES[y])

    def draw_figure(figure: Figure) -> None:
        for name, axes in zip(_VIEWS, figure.subplots(2, 2).flat, strict=True):
            draw_view(name, axes)
        charts.add_legend(figure, styles)

    caption = (
        "In the upper plots, up and to the right is better. A model's line runs over the preference W"
        + ", and the hand rule's over its exponent b" * any(HEURISTIC_NAME in name for name in series)
        + ". The axes do not start at zero."
    )
    plots = [charts.create_axes_plot(name, partial(draw_view, name), styles) for name in _VIEWS]
    return charts.render_chart(draw_figure, 7.0, caption, plots)


def _label_preferences(axes: Axes, fronts: Series, styles: Mapping[str, charts.SeriesStyle]) -> None:
    for name, rows in fronts.items():
        for row, y_offset in ((rows[0], -12), (rows[-1], 7)):
            if row.get("preference") is not None:
                point = (row["fairness"], row["throughput_mbps"])
                text, color = _format_preference(row["preference"]), styles[name].color
                offset = (0, y_offset * charts.get_marker_scale(axes))
                axes.annotate(text, point, offset, textcoords="offset points", color=color, ha="center")


def _plot_curves(
    axes: Axes, series: Series, x: str, y: str, styles: Mapping[str, charts.SeriesStyle]
) -> None:
    # The first series is drawn last, on top.
    for name in reversed(list(series)):
        charts.plot_curve(axes, series[name], x, y, styles[name])


def _wrap_heuristic(scheduler: Scheduler) -> Policy:
    return Policy(HEURISTIC_NAME, Capabilities(), lambda _scenario, _seed: scheduler, scheduler)


def _render_shares(
    scenario: DownlinkScenario, results: Sequence[Result], styles: Mapping[str, charts.SeriesStyle]
) -> list[Chart | Table]:
    panels = [
        charts.Panel(
            result.policy,
            styles[result.policy].color,
            result.device_rows(),
            _format_preference(result.preference),
        )
        for result in results
    ]
    names = [device.name for device in scenario.devices]
    caption = f"Equal shares would be {1 / len(names):.3g} each."
    return [
        charts.render_panels(names, panels, "share", "share of the packets served", caption),
        Table([row for panel in panels for row in panel.rows], "Each device's metrics", folded=True),
    ]


def _format_preference(preference: float | None) -> str:
    return "" if preference is None else f"W = {preference:g}"

"""The MOQ paper's Figure 2 and Table II, and the response to a changing preference."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from statistics import fmean

from matplotlib.figure import Figure
from scipy.special import stdtrit

from slotwise_runtime.policies.downlink.baselines import BASELINES
from slotwise_runtime.reports import charts
from slotwise_runtime.reports.downlink import plot_front
from slotwise_runtime.reports.page import Chart, Section, Table
from slotwise_trainer.common.run_directory import RunRecord
from slotwise_trainer.experiments.reproduce.moq.grid import SWITCHES
from slotwise_trainer.experiments.reproduce.moq.measurements import METRICS, Measurements, SchedulerKey
from slotwise_trainer.experiments.reproduce.paper import Figures
from slotwise_trainer.experiments.reproduce.plan import RECIPES
from slotwise_trainer.experiments.reproduce.verdicts import summarize_samples
from slotwise_trainer.experiments.sweep.job import Result, Row
from slotwise_trainer.experiments.sweep.response import HOLD_SLOTS, WINDOW_SLOTS

_PUBLISHED: dict[SchedulerKey, tuple[tuple[float, float], ...]] = {
    ("max-weight", None): ((14.4, 0.09), (0.90, 0.009), (0.137, 0.006)),
    ("moq", 1.0): ((14.45, 0.1), (0.92, 0.01), (0.14, 0.007)),
    ("expb", None): ((13.62, 0.1), (0.97, 0.003), (0.20, 0.008)),
    ("moq", 0.0): ((13.84, 0.1), (0.976, 0.003), (0.173, 0.008)),
}
"""Table II of Toure et al.: the mean and the standard deviation of each of `METRICS`."""

_DEVIATIONS = ("Mbit/s_sd", "fairness_sd", "drops_sd")


def build_figures(results: Sequence[Result]) -> Figures:
    """Return the report sections, CSV rows and summary tables for `results`."""
    measurements = Measurements(results)
    styles = charts.assign_styles([*map(_format_label, RECIPES[::-1]), *BASELINES])
    series: dict[str, list[Row]] = {}
    for (name, preference), by_seed in measurements.rows.items():
        row = {"policy": _format_label(name), "preference": preference, **_average_seeds([*by_seed.values()])}
        series.setdefault(_format_label(name), []).append(row)
    series = {name: series[name] for name in styles if name in series}
    responses = [
        {
            "policy": _format_label(recipe),
            "slot": rows[0]["slot"],
            "preference": rows[0]["preference"],
            **_average_seeds(rows),
        }
        for recipe, runs in measurements.responses.items()
        for rows in zip(*runs, strict=True)
    ]
    table = Table(
        _build_table_rows(measurements, results[0].episodes),
        "Table II of Toure et al. beside ours. ± is a 95% interval over seeds, and sd the deviation over "
        "episodes. The published drops do not fit the published throughput with full buffers at the start: "
        "compare throughput and fairness.",
    )
    tuned = {name: rows for name, rows in series.items() if name != _format_label("paper")}
    curves = [
        {"policy": _format_run_label(result.record), "seed": result.record.seed, **row}
        for result in results
        if result.record
        for row in result.validations
    ]
    as_written = Table(
        [
            row
            for result in results
            if result.record and result.record.overrides
            for row in _describe_outcome(result)
        ],
        "The paper as written, with no LayerNorm, on one seed. The figures are those of its best model on "
        "the validation episodes.",
    )
    tables = [table, as_written] if as_written.rows else [table]
    sections = [
        Section("Trade-offs (the paper's Figure 2)", [_plot_captioned_front(series, styles, "Both recipes")]),
        Section("Both ends of the preference (the paper's Table II)", [*tables]),
        Section("Learning curves", [_plot_learning_curves(curves)]),
        Section("A preference that changes during a run", [_plot_response(responses, styles)]),
    ]
    if _format_label("tuned") in tuned:
        sections.insert(
            1, Section("The tuned recipe alone", [_plot_captioned_front(tuned, styles, "On its own scale")])
        )
    files = {
        "trade-offs.csv": [row for rows in series.values() for row in rows],
        "table-2.csv": [*map(dict, table.rows)],
        "response.csv": responses,
        "learning-curves.csv": curves,
    }
    return Figures(sections, files, tables)


def _format_label(name: str) -> str:
    return f"MOQ, {name} recipe" if name in RECIPES else name


def _format_run_label(record: RunRecord) -> str:
    return "MOQ, as written" if record.overrides else _format_label(record.recipe)


def _describe_outcome(result: Result) -> list[Row]:
    assert result.record
    outcome = {
        "steps": result.record.steps_taken,
        "outcome": "diverged" if result.record.divergence else "finished",
    }
    return [outcome | {key: row[key] for key in ("preference", *METRICS)} for row in result.metrics]


def _plot_learning_curves(rows: Sequence[Row]) -> Chart:
    styles = charts.assign_styles([*map(_format_label, RECIPES[::-1]), "MOQ, as written"])
    panels = {"throughput_mbps_at_w1": "throughput at W = 1 (Mbit/s)", "fairness_at_w0": "fairness at W = 0"}

    def draw(canvas: Figure) -> None:
        for axes, (key, axis_label) in zip(canvas.subplots(1, len(panels)), panels.items(), strict=True):
            for (policy, _), run in groupby(rows, itemgetter("policy", "seed")):
                charts.plot_curve(axes, [*run], "steps", key, styles[policy]._replace(marker=""))
            axes.set(xlabel="steps", ylabel=axis_label)
        charts.add_legend(canvas, {row["policy"]: styles[row["policy"]] for row in rows} or styles)

    caption = "On the validation episodes, with a line for each seed. Data: learning-curves.csv."
    return charts.render_chart(draw, 3.5, caption)


def _average_seeds(seeds: Sequence[Row]) -> Row:
    means: Row = {"seeds": len(seeds)}
    for name in METRICS:
        means |= summarize_samples(name, [row[name] for row in seeds])
    return means


def _plot_captioned_front(
    series: Mapping[str, list[Row]], styles: Mapping[str, charts.SeriesStyle], caption_prefix: str
) -> Chart:
    svg = plot_front(series, {name: styles[name] for name in series}).svg
    return Chart(
        svg,
        f"{caption_prefix}: means over seeds, with a point for each preference W. In the upper plots, "
        "up and to the right is better. The axes do not start at zero. "
        "Data, with intervals: trade-offs.csv.",
    )


def _build_table_rows(measurements: Measurements, episodes: int) -> list[Row]:
    # An evaluation reports its mean's interval, which is the standard deviation times this factor.
    ci95_per_sd = float(stdtrit(episodes - 1, 0.975)) / math.sqrt(episodes)
    rows = []
    for (policy, preference), published in _PUBLISHED.items():
        row: Row = {"scheduler": policy, "preference": preference, "source": "published"}
        for name, deviation, (mean, sd) in zip(METRICS, _DEVIATIONS, published, strict=True):
            row |= {name: mean, f"{name}_ci95": None, deviation: sd}
        rows.append(row)
        for source in [policy] if preference is None else RECIPES:
            if seeds := [*measurements.rows.get((source, preference), {}).values()]:
                measured_row = row | {"source": "measured" if preference is None else f"{source} recipe"}
                for name, deviation in zip(METRICS, _DEVIATIONS, strict=True):
                    measured_row |= summarize_samples(name, [seed_row[name] for seed_row in seeds])
                    measured_row[deviation] = (
                        fmean(seed_row[f"{name}_ci95"] for seed_row in seeds) / ci95_per_sd
                    )
                rows.append(measured_row)
    return rows


def _plot_response(rows: Sequence[Row], styles: Mapping[str, charts.SeriesStyle]) -> Chart:
    def draw(canvas: Figure) -> None:
        grid = canvas.subplots(2, len(RECIPES), sharex=True)
        for column, name in zip(grid.T, map(_format_label, RECIPES), strict=True):
            policy_rows = [row for row in rows if row["policy"] == name]
            for axes, key, axis_label in zip(
                column, METRICS, ("throughput (Mbit/s)", "fairness"), strict=False
            ):
                charts.plot_curve(axes, policy_rows, "slot", key, styles[name]._replace(marker=""))
                axes.set_ylabel(axis_label)
                for switch in range(1, len(SWITCHES)):
                    axes.axvline(switch * HOLD_SLOTS, color="grey", linestyle=":")
            column[0].set_title(name)
            column[1].set_xlabel("slot")

    order = ", then ".join(f"{w:g}" for w in SWITCHES)
    return charts.render_chart(
        draw,
        4.5,
        f"W is {order}, and changes at the dotted lines. A point covers the last {WINDOW_SLOTS} slots, "
        "as a mean over episodes and seeds. Fairness can dip after a change to 0, while devices that fell "
        "behind are paid back. Each plot has its own scale. Data, with intervals: response.csv.",
    )

"""The SeqDQN paper's Figures 2 and 3, with a column for each recipe."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from slotwise_runtime.policies.registry import BASELINES
from slotwise_runtime.reports import charts
from slotwise_runtime.reports.page import Chart, Section, Table
from slotwise_trainer.experiments.reproduce.paper import Figures
from slotwise_trainer.experiments.reproduce.plan import RECIPES
from slotwise_trainer.experiments.reproduce.seqdqn.grid import LEARNERS, NO_GRU, TRAFFIC
from slotwise_trainer.experiments.reproduce.seqdqn.measurements import Measurements
from slotwise_trainer.experiments.reproduce.verdicts import summarize_samples
from slotwise_trainer.experiments.sweep.job import Result, Row

_TRAINED = (*LEARNERS, NO_GRU)
_POLICIES = (*_TRAINED, *BASELINES["uplink"])
_STYLES = charts.assign_styles(_POLICIES)
_SCORE_RANGE = (-0.03, 1.03)


def build_figures(results: Sequence[Result]) -> Figures:
    """Return the report sections, CSV rows and summary tables for `results`."""
    by_recipe = {recipe: Measurements(results, recipe) for recipe in RECIPES}
    curves = [
        {"recipe": recipe, "policy": learner, "seed": seed, "updates": updates, "urllc_score": score}
        for recipe, measurements in by_recipe.items()
        for learner, by_seed in measurements.curves.items()
        for seed, curve in by_seed.items()
        for updates, score in curve
    ]
    scores = [
        {
            "recipe": recipe,
            "traffic": traffic_label,
            "devices": table[1],
            "policy": policy,
            "seeds": len(by_seed),
        }
        | summarize_samples("urllc_score", [*by_seed.values()])
        for recipe, measurements in by_recipe.items()
        for traffic, traffic_label in TRAFFIC.items()
        for table in measurements.list_tables(traffic)
        for policy in _POLICIES
        if (by_seed := measurements.get_scores(table, policy))
    ]
    note = "± is a 95% interval over seeds; a single seed has none."
    tables = [
        Table(rows, f"URLLC score, {subject}. {note}")
        for subject, rows in (
            *((f"{recipe} recipe", _pivot_scores(scores, recipe, _TRAINED)) for recipe in RECIPES),
            ("baselines", _pivot_scores(scores, RECIPES[0], BASELINES["uplink"])),
        )
        if rows
    ]
    sections = [
        Section("Score against gradient updates (the paper's Figure 2)", [_plot_convergence(curves)]),
        Section(
            "Score against the number of devices (the paper's Figure 3)", [_plot_scaling(scores), *tables]
        ),
    ]
    return Figures(sections, {"convergence.csv": curves, "devices.csv": scores}, tables)


def _filter_rows(rows: Sequence[Row], **expected: object) -> list[Row]:
    return [row for row in rows if expected.items() <= row.items()]


def _pivot_scores(scores: Sequence[Row], recipe: str, policies: Sequence[str]) -> list[Row]:
    """Return the `scores` of `recipe` with a row for each table and a column for each of `policies`."""
    rows: dict[tuple[str, int], Row] = {}
    for score in _filter_rows(scores, recipe=recipe):
        if (policy := score["policy"]) in policies:
            empty_row = {key: score[key] for key in ("traffic", "devices", "seeds")} | dict.fromkeys(policies)
            row = rows.setdefault((score["traffic"], score["devices"]), empty_row)
            row |= {policy: score["urllc_score"], f"{policy}_ci95": score["urllc_score_ci95"]}
    return [*rows.values()]


def _plot_convergence(curves: Sequence[Row]) -> Chart:
    def draw(canvas: Figure) -> None:
        for axes, recipe in zip(canvas.subplots(1, len(RECIPES)), RECIPES, strict=True):
            for learner in reversed(_TRAINED):
                learner_rows = _filter_rows(curves, recipe=recipe, policy=learner)
                for seed in sorted({row["seed"] for row in learner_rows}):
                    charts.plot_curve(
                        axes,
                        _filter_rows(learner_rows, seed=seed),
                        "updates",
                        "urllc_score",
                        _STYLES[learner],
                    )
            axes.set(
                title=f"{recipe} recipe", xlabel="gradient updates", ylabel="URLLC score", ylim=_SCORE_RANGE
            )
        charts.add_legend(canvas, {learner: _STYLES[learner] for learner in _TRAINED})

    caption = (
        "12 dense devices: the score on the validation episodes, with a line for each seed. A step of QMIX "
        "counts one update for each device. Tuned SeqDQN starts from its teacher. Data: convergence.csv."
    )
    return charts.render_chart(draw, 3.8, caption)


def _plot_scaling(scores: Sequence[Row]) -> Chart:
    kinds = [
        traffic_label for traffic_label in TRAFFIC.values() if _filter_rows(scores, traffic=traffic_label)
    ]

    plotted_keys = ("devices", "urllc_score", "urllc_score_ci95")

    def draw(canvas: Figure) -> None:
        for axes_row, traffic in zip(
            canvas.subplots(len(kinds), len(RECIPES), squeeze=False), kinds, strict=True
        ):
            for axes, recipe in zip(axes_row, RECIPES, strict=True):
                for policy in reversed(_POLICIES):
                    rows = _filter_rows(scores, recipe=recipe, traffic=traffic, policy=policy)
                    learned, (color, marker) = policy in _TRAINED, _STYLES[policy]
                    axes.errorbar(
                        *(charts.extract_column(rows, key) for key in plotted_keys),
                        color=color, marker=marker, ms=6 if learned else 3, lw=2 if learned else 1,
                        ls="-" if learned else "--", elinewidth=0.7, capsize=2,
                    )  # fmt: skip
                axes.set(title=f"{traffic} traffic, {recipe} recipe", xlabel="devices", ylabel="URLLC score")
                axes.set(ylim=_SCORE_RANGE, xticks=sorted({row["devices"] for row in scores}))
                axes.grid(True)
        charts.add_legend(canvas, _STYLES)

    caption = (
        "Means over seeds, with 95% intervals. Baselines are dashed: the paper's are grant-free and "
        "round-robin, and edf sees every buffer, so no device can run it. Data: devices.csv."
    )
    return charts.render_chart(draw, 3.0 * len(kinds), caption)

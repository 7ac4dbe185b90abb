"""A reproduction's files: the report, its CSV files and the summary."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from slotwise_runtime.reports import page
from slotwise_runtime.reports.formatting import format_heading, format_value, select_columns
from slotwise_runtime.reports.page import Chart, Section, Table
from slotwise_trainer.experiments.reproduce.paper import Paper
from slotwise_trainer.experiments.reproduce.plan import RECIPES
from slotwise_trainer.experiments.reproduce.verdicts import Claim
from slotwise_trainer.experiments.sweep.job import Result, Row
from slotwise_trainer.experiments.sweep.results import RESULTS_CSV, flatten_results, render_csv

REPORT, SUMMARY = "report.html", "summary.md"
_VERDICTS_CSV, _COMPARISONS_CSV = "verdicts.csv", "comparisons.csv"
COMMON_FILES = (REPORT, SUMMARY, RESULTS_CSV, _VERDICTS_CSV, _COMPARISONS_CSV)
MIN_TRAINING_FRACTION = 0.5
"""The fraction of the paper's training length below which the paper recipe gets no verdict."""

_ANY_RECIPE = "no training"
_METHOD = (
    "A claim holds if the 95% interval of each of its comparisons lies on its side, and does not hold if one "
    "lies wholly on the other. Otherwise it is not tested at this budget. Intervals are over seeds: training "
    "seed s is evaluated on evaluation seed s, whose draws all policies share and no training sees."
)

ClaimsByRecipe = list[dict[str, Claim]]
"""Each claim, by recipe."""


class Report(NamedTuple):
    """The text of each output file by name, and the rows of the JSON keys `verdicts` and `evidence`."""

    files: dict[str, str]
    verdicts: list[Row]
    evidence: list[Row]


def build_report(paper: Paper, results: Sequence[Result], budget_text: str, *, is_smoke_test: bool) -> Report:
    """Render `results`. `budget_text` describes the grid. A smoke test is labelled and gives no verdict."""
    figures, claims = paper.build_figures(results), _build_claims(paper, results, is_smoke_test=is_smoke_test)
    title = f"Reproducing {paper.name}" + (": smoke test" if is_smoke_test else "")
    verdicts = Table(
        [
            {"claim": f"{number}. {_get_any_claim(claim).title}"}
            | {f"{recipe}_recipe": claim.get(recipe, _get_any_claim(claim)).verdict for recipe in RECIPES}
            for number, claim in enumerate(claims, 1)
        ],
        paper.caveat,
    )
    trainings = Table(
        _summarize_trainings(paper, results), f"Each training's length. A step is {paper.step_name}."
    )
    sections = [
        Section("Verdicts", [verdicts, _METHOD]),
        *figures.sections,
        Section(
            "Evidence",
            [text for number, claim in enumerate(claims, 1) for text in _describe_claim(number, claim)],
        ),
        Section("Budget", [budget_text, trainings]),
    ]
    if is_smoke_test:
        sections = [
            replace(section, blocks=[*map(_label_as_smoke_test, section.blocks)]) for section in sections
        ]
    claim_rows = [
        ({"claim": number, "title": claim.title, "recipe": recipe, "verdict": claim.verdict}, claim)
        for number, by_recipe in enumerate(claims, 1)
        for recipe, claim in by_recipe.items()
    ]
    evidence = [columns | {"statement": c.statement, "evidence": c.evidence} for columns, c in claim_rows]
    tables = figures.files | {
        RESULTS_CSV: flatten_results(results),
        _VERDICTS_CSV: evidence,
        _COMPARISONS_CSV: [
            columns | item.to_row() for columns, claim in claim_rows for item in claim.comparisons
        ],
    }
    label = {"budget": "smoke test"} if is_smoke_test else {}
    files = {name: render_csv([row | label for row in rows]) for name, rows in tables.items()}
    files[REPORT] = page.render(title, f"{paper.citation} {budget_text}", sections)
    parts = [f"### {title}", budget_text, *map(_render_markdown, [trainings, *figures.main_tables, verdicts])]
    files[SUMMARY] = "\n\n".join(parts) + "\n"
    return Report(files, [*map(dict, verdicts.rows)], evidence)


def _build_claims(paper: Paper, results: Sequence[Result], *, is_smoke_test: bool) -> ClaimsByRecipe:
    disqualifications = dict.fromkeys(
        (*RECIPES, _ANY_RECIPE), "This is a smoke test" if is_smoke_test else ""
    )
    fractions = _compute_training_fractions(paper, results)
    if not is_smoke_test and fractions and median(fractions) < MIN_TRAINING_FRACTION:
        disqualifications["paper"] = f"The median training had {median(fractions):.1%} of the paper's length"
    claims_of_recipes = zip(*(paper.build_claims(results, recipe) for recipe in RECIPES), strict=True)
    claims = [dict(zip(RECIPES, variant, strict=True)) for variant in claims_of_recipes]
    claims += [{_ANY_RECIPE: claim} for claim in paper.build_baseline_claims(results)]
    return [
        {
            recipe: replace(claim, disqualification=disqualifications[recipe])
            for recipe, claim in by_recipe.items()
        }
        for by_recipe in claims
    ]


def _compute_training_fractions(paper: Paper, results: Sequence[Result]) -> list[float]:
    """Return the fraction of the paper's training length that each run of the paper recipe reached."""
    return [
        result.record.steps_taken / paper.count_paper_steps(result)
        for result in results
        if result.record and result.record.recipe == "paper"
    ]


def _summarize_trainings(paper: Paper, results: Sequence[Result]) -> list[Row]:
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if result.record:
            groups.setdefault((result.record.recipe, result.record.algorithm), []).append(result)
    rows = []
    for (recipe, algorithm), group in sorted(groups.items()):
        records = [result.record for result in group if result.record]
        rows.append(
            {
                "recipe": recipe,
                "algorithm": algorithm,
                "trainings": len(records),
                "seconds": _format_range([record.seconds for record in records], ",.0f"),
                "steps": _format_range([record.steps_taken for record in records], ",d"),
                "of_the_paper's_steps": _format_range(_compute_training_fractions(paper, group), ".2%"),
            }
        )
    return rows


def _format_range(values: Sequence[float], format_spec: str) -> str:
    if not values:
        return "-"
    return " to ".join(dict.fromkeys(format(end, format_spec) for end in (min(values), max(values))))


def _get_any_claim(claim: dict[str, Claim]) -> Claim:
    return next(iter(claim.values()))


def _describe_claim(number: int, claim: dict[str, Claim]) -> list[str | Table]:
    """Return the statement of `claim`, then the verdict and the evidence for each recipe."""
    paragraphs = [f"{number}. {_get_any_claim(claim).title}. {_get_any_claim(claim).statement}"] + [
        f"→ {'Baselines alone' if recipe == _ANY_RECIPE else f'{recipe.title()} recipe'}: "
        f"{variant.verdict}. {variant.evidence}"
        for recipe, variant in claim.items()
    ]
    rows = [
        {"recipe": recipe, **comparison.to_row()}
        for recipe, variant in claim.items()
        for comparison in variant.comparisons
    ]
    return [*paragraphs, *([Table(rows, f"All comparisons of claim {number}", folded=True)] if rows else [])]


def _label_as_smoke_test(block: str | Chart | Table) -> str | Chart | Table:
    return block if isinstance(block, str) else replace(block, caption=f"Smoke test. {block.caption}")


def _render_markdown(table: Table) -> str:
    keys = select_columns(table.rows)
    lines = [[format_heading(key) for key in keys], ["---"] * len(keys)]
    lines += [[format_value(row, key) for key in keys] for row in table.rows]
    return f"{table.caption}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)

"""`evaluate`'s report: the requested policies, compared with the link's baselines."""

from collections.abc import Sequence
from typing import NamedTuple

from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation.diagnosis import diagnose_results
from slotwise_runtime.evaluation.runner import (
    ProgressCallback,
    Result,
    resolve_baselines,
)
from slotwise_runtime.policies.registry import PolicySource, create_policy
from slotwise_runtime.reports import downlink, page, uplink
from slotwise_runtime.scenario.schema import DownlinkScenario, Scenario


class Report(NamedTuple):
    html: str
    plots: list[page.Plot]


def evaluate_with_report(
    scenario: Scenario,
    policies: Sequence[PolicySource],
    preferences: Sequence[float],
    *,
    episodes: int,
    slots: int,
    seed: int,
    progress: ProgressCallback = lambda _: None,
    keep_episodes: bool = False,
) -> tuple[list[Result], Report]:
    """Return the results that `runner.evaluate` gives for the same arguments, and the report."""
    requested = [create_policy(source, scenario) for source in policies]
    policy_by_name = {policy.name: policy for policy in requested}
    for policy in requested:
        if policy != policy_by_name[policy.name]:
            raise UserError(f"two policies are named {policy.name!r}: a report needs distinct names")
    baselines, errors = resolve_baselines(scenario, without=policy_by_name)
    compared = [*policy_by_name.values(), *(create_policy(spec, scenario) for spec in baselines.values())]
    if isinstance(scenario, DownlinkScenario):
        results, sections = downlink.build_sections(
            scenario, compared, preferences, episodes, slots, seed, progress, keep_episodes
        )
    else:
        results, sections = uplink.build_sections(
            scenario, compared, episodes, slots, seed, progress, keep_episodes
        )
    if errors:
        sections.append(page.Section("Left out", [f"{error}." for error in errors.values()]))

    result_by_run = {(result.policy, result.preference): result for result in results}
    requested_results = [
        result_by_run[policy.name, preference]
        for policy in requested
        for preference in (preferences if policy.capabilities.uses_preference else [None])
    ]
    if warnings := diagnose_results(scenario, requested_results):
        sections.insert(0, page.Section("Warnings", warnings))
    lead = (
        f"Devices: {len(scenario.devices):,}. Episodes: {episodes:,} of {slots:,} slots, seed {seed}. "
        "Every policy runs on the same random draws, and ± gives a 95% interval."
    )
    charts = [block for section in sections for block in section.blocks if isinstance(block, page.Chart)]
    html = page.render(f"{scenario.name}: {scenario.link}", lead, sections)
    return requested_results, Report(html, [plot for chart in charts for plot in chart.plots])

"""An evaluation with its optional charts, for the command and for the API. Only charts import matplotlib."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slotwise_runtime.errors import UserError
from slotwise_runtime.evaluation import runner
from slotwise_runtime.policies.registry import PolicySource
from slotwise_runtime.reports import destination
from slotwise_runtime.scenario.schema import Link, Scenario


@dataclass(frozen=True)
class ChartOutputs:
    """`report` is an HTML file, and `plot_directory` gets each of its charts as a PDF and an SVG file."""

    report: Path | None
    plot_directory: Path | None
    overwrite: bool

    def check_plots(self, link: Link) -> None:
        """Raise `UserError` unless the plots can be written. Call this before the evaluation."""
        if (directory := self.plot_directory) is None:
            return
        from slotwise_runtime.reports import downlink, uplink

        existing = next(each for each in (directory, *directory.parents) if os.path.lexists(each))
        if not existing.is_dir():
            raise UserError(f"the plots go into a directory, and {existing} is not one")
        if not os.access(existing, os.W_OK):
            raise UserError(f"the plots cannot be written to {directory}: permission denied")
        for name in (downlink if link == "downlink" else uplink).PLOT_NAMES:
            for file in (*directory.glob(f"{name}.pdf"), *directory.glob(f"{name}.svg")):
                destination.check({"the plot": file}, overwrite=self.overwrite)

    def evaluate(
        self,
        scenario: Scenario,
        policies: Sequence[PolicySource],
        preferences: Sequence[float],
        **options: Any,
    ) -> list[runner.Result]:
        """Return what `runner.evaluate` does for the same arguments, and write the charts."""
        if self.report is None and self.plot_directory is None:
            return runner.evaluate(scenario, policies, preferences, **options)
        from slotwise_runtime.reports.charts import render_plot_files
        from slotwise_runtime.reports.comparison import evaluate_with_report

        results, report = evaluate_with_report(scenario, policies, preferences, **options)
        if self.report:
            destination.write(self.report, report.html, overwrite=self.overwrite)
        if self.plot_directory:
            self.plot_directory.mkdir(parents=True, exist_ok=True)
            for plot in report.plots:
                for name, content in render_plot_files(plot).items():
                    destination.write(self.plot_directory / name, content, overwrite=self.overwrite)
        return results

"""`--plots`: each chart as a PDF and an SVG file at column width."""

import shutil
from fnmatch import fnmatch

import pytest

from slotwise_runtime import api
from slotwise_runtime.reports import uplink
from slotwise_runtime.reports.charts import render_plot_files
from slotwise_runtime.reports.outputs import ChartOutputs
from slotwise_runtime.reports.page import Plot


def test_each_chart_is_written_at_column_width(tmp_path, monkeypatch):
    monkeypatch.setattr("slotwise_runtime.reports.comparison.resolve_baselines", lambda *_, **__: ({}, {}))
    directory = tmp_path / "paper/figures"
    (result,) = api.evaluate("dense-4", ["round-robin"], episodes=2, slots=40, plots=directory)
    assert len(api.tabulate_episodes([result])) == 2
    files = sorted(directory.iterdir())
    assert len(files) == 2 * len(uplink.PLOT_NAMES)
    for file in files:
        content = file.read_bytes()
        assert any(fnmatch(file.stem, name) for name in uplink.PLOT_NAMES)
        assert (b"/MediaBox [ 0 0 252 " if file.suffix == ".pdf" else b'width="252pt"') in content
        assert b"/Type3" not in content


def test_only_an_unedited_plot_is_replaced_without_overwrite(tmp_path):
    outputs = ChartOutputs(None, tmp_path, overwrite=False)
    files = render_plot_files(Plot("scores", lambda figure: None, 1))
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    shutil.copy(__file__, tmp_path / "other.svg")
    outputs.check_plots("uplink")
    (tmp_path / "scores.svg").write_bytes(files["scores.svg"].replace(b"#ffffff", b"#ff0000"))
    with pytest.raises(api.UserError, match=r"scores\.svg"):
        outputs.check_plots("uplink")
    with pytest.raises(api.UserError, match="is not one"):
        ChartOutputs(None, tmp_path / "scores.svg/more", overwrite=True).check_plots("uplink")

"""Charts as inline SVG or as files for a paper, and the kinds of plot that reports share."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from slotwise_runtime.reports.destination import PLOT_CREATOR, embed_checksum
from slotwise_runtime.reports.page import Chart, Plot

WIDTH_INCHES = 11.0
COLUMN_WIDTH_INCHES = 3.5
"""The column of a two-column IEEE paper."""
MAX_LABELS = 64
"""Beyond this many rows, only some are labelled."""

# Okabe and Ito's colors, then some of Tol's, which readers with a color deficiency can tell apart.
_COLORS = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31",
    "#882255", "#888888", "#332288", "#999933",
)  # fmt: skip
_MARKERS = "os^DvPX<>*h"
_LABEL_CHARACTERS = 32
_MAX_PANEL_COLUMNS, _MAX_NARROW_PANEL_COLUMNS = 8, 3
_LEGEND_CHARACTERS_PER_ROW, _LEGEND_KEY_CHARACTERS = 60, 4
_LEGEND_ROW_INCHES = 0.15
_RC_PARAMS = {
    # Names are the user's text: `$x$` is no formula, and the browser's fonts draw any script.
    "text.parse_math": False,
    "svg.fonttype": "none",
    # The same data give the same file.
    "svg.hashsalt": "slotwise",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#e6e9ee",
    "legend.frameon": False,
}
_COLUMN_RC_PARAMS = {
    # Publishers refuse Type 3 fonts, and an SVG file must not depend on its reader's fonts.
    "pdf.fonttype": 42,
    "svg.fonttype": "path",
    "font.size": 7,
    "axes.labelsize": 8,
    "axes.titlesize": 7,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.0,
    "legend.columnspacing": 0.8,
    "legend.handlelength": 1.0,
    "legend.handletextpad": 0.4,
}
_FILE_METADATA = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class SeriesStyle(NamedTuple):
    color: str
    marker: str


class Panel(NamedTuple):
    title: str
    color: str
    rows: Sequence[Mapping[str, Any]]
    subtitle: str = ""


def assign_styles(names: Sequence[str]) -> dict[str, SeriesStyle]:
    """Assign each of `names` a color and a marker, for all charts of a page."""
    return dict(zip(dict.fromkeys(names), map(SeriesStyle, cycle(_COLORS), cycle(_MARKERS)), strict=False))


def render_chart(
    draw_figure: Callable[[Figure], None], height_inches: float, caption: str, plots: Sequence[Plot] = ()
) -> Chart:
    """Render what `draw_figure` draws, at the page's width. `plots` show the same at column width."""
    svg = io.StringIO()
    with _open_figure(WIDTH_INCHES, height_inches, {}) as figure:
        draw_figure(figure)
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Chart("<svg" + svg.getvalue().partition("<svg")[2], caption, plots)


def render_plot_files(plot: Plot) -> dict[str, bytes]:
    """Return `plot` at column width, as the content of a PDF and an SVG file by name."""
    files = {}
    with _open_figure(COLUMN_WIDTH_INCHES, plot.height_inches, _COLUMN_RC_PARAMS) as figure:
        plot.draw_figure(figure)
        for file_format, metadata in _FILE_METADATA.items():
            figure.savefig(
                content := io.BytesIO(), format=file_format, metadata=metadata | {"Creator": PLOT_CREATOR}
            )
            files[f"{plot.name}.{file_format}"] = embed_checksum(content.getvalue())
            figure.set_layout_engine("none")
    return files


def create_axes_plot(name: str, draw_axes: Callable[[Axes], None], styles: Mapping[str, SeriesStyle]) -> Plot:
    """Return one panel of a chart as a plot with a legend of its own."""

    def draw_figure(figure: Figure) -> None:
        draw_axes(figure.subplots())
        add_legend(figure, styles)

    return Plot(name, draw_figure, 2.3)


def is_narrow(figure: Figure) -> bool:
    """Return whether `figure` has the width of a column, and not that of the page."""
    return figure.get_figwidth() < WIDTH_INCHES


def get_marker_scale(axes: Axes) -> float:
    figure = axes.get_figure(root=True)
    return 0.65 if figure and is_narrow(figure) else 1.0


@contextmanager
def _open_figure(width_inches: float, height_inches: float, rc_params: dict[str, Any]) -> Iterator[Figure]:
    """The user's matplotlibrc is ignored."""
    with matplotlib.style.context(["default", _RC_PARAMS, rc_params]), warnings.catch_warnings():
        # On a page, matplotlib's font only measures the text.
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        yield Figure((width_inches, height_inches), layout="constrained")


def shorten_label(name: str) -> str:
    """Elide the middle of a long `name`, since paths and numbered names differ at their ends."""
    half = _LABEL_CHARACTERS // 2
    return name if len(name) <= _LABEL_CHARACTERS else f"{name[: half - 1]}…{name[-half:]}"


def add_legend(figure: Figure, series: Mapping[str, SeriesStyle]) -> None:
    keys = [Line2D([], [], color=style.color, marker=style.marker, linestyle="") for style in series.values()]
    add_legend_keys(figure, keys, [shorten_label(name) for name in series])


def add_legend_keys(figure: Figure, keys: Sequence[Artist], labels: Sequence[str]) -> None:
    """Add a legend at the right of a page's chart, or above a plot, which grows by the legend's height."""
    if not is_narrow(figure):
        figure.legend(keys, labels, loc="outside right upper")
        return
    lengths = np.array([len(label) + _LEGEND_KEY_CHARACTERS for label in labels])
    column_count = max(
        count
        for count in range(1, len(labels) + 1)
        if sum(column.max() for column in np.array_split(lengths, count)) <= _LEGEND_CHARACTERS_PER_ROW
    )
    figure.set_figheight(figure.get_figheight() + _LEGEND_ROW_INCHES * math.ceil(len(labels) / column_count))
    figure.legend(keys, labels, loc="outside upper center", ncols=column_count, markerscale=0.7)


def extract_column(rows: Sequence[Mapping[str, Any]], key: str) -> list[float]:
    """Return each row's value of `key`. An undefined value becomes NaN, which is not drawn."""
    return [math.nan if row.get(key) is None else row[key] for row in rows]


def plot_curve(axes: Axes, rows: Sequence[Mapping[str, Any]], x: str, y: str, style: SeriesStyle) -> None:
    """Plot metric `y` against metric `x`: a line through several rows, or one larger point."""
    size, layer = (4, 3) if len(rows) > 1 else (8, 2)
    axes.plot(
        extract_column(rows, x),
        extract_column(rows, y),
        color=style.color,
        marker=style.marker,
        ms=size * get_marker_scale(axes),
        zorder=layer,
    )
    axes.locator_params(nbins=6)
    axes.grid(True)


def compute_rows_height(rows: int) -> float:
    """Return the height in inches of a chart with `rows` labelled rows."""
    return 1.0 + 0.17 * min(max(rows, 5), MAX_LABELS)


def compute_plot_height(rows: int) -> float:
    """Return the same for a plot at column width."""
    return 0.6 + 0.12 * min(max(rows, 3), MAX_LABELS)


def set_row_labels(axes: Axes, names: Sequence[str]) -> None:
    """Row i, from the top, is at y = i."""
    step = math.ceil(len(names) / MAX_LABELS)
    axes.set_yticks(range(0, len(names), step), [shorten_label(name) for name in names[::step]])
    axes.set_ylim(len(names) - 0.5, -0.5)


def plot_bars(axes: Axes, rows: Sequence[Mapping[str, Any]], key: str, color: str | Sequence[str]) -> None:
    """Plot a bar for each row's metric `key`, with its interval."""
    intervals = np.nan_to_num(extract_column(rows, f"{key}_ci95")) if len(rows) <= MAX_LABELS else None
    axes.barh(
        range(len(rows)), extract_column(rows, key), 0.7, xerr=intervals, color=color, error_kw={"lw": 0.8}
    )
    axes.grid(True, axis="x")


def render_panels(
    names: Sequence[str],
    series: Sequence[Panel],
    key: str,
    axis_label: str,
    caption: str,
    x_limit: float | None = None,
) -> Chart:
    """Render bars of metric `key` on one scale: a panel for each of `series`, a row for each name."""
    row_counts = [math.ceil(len(series) / limit) for limit in (_MAX_PANEL_COLUMNS, _MAX_NARROW_PANEL_COLUMNS)]

    def draw_figure(row_count: int, line_length: int, figure: Figure) -> None:
        column_count = math.ceil(len(series) / row_count)
        grid = figure.subplots(row_count, column_count, sharex=True, squeeze=False)
        for index, axes in enumerate(grid.flat):
            if index >= len(series):
                axes.set_axis_off()
                continue
            title, color, rows, subtitle = series[index]
            plot_bars(axes, rows, key, color)
            set_row_labels(axes, names)
            if index % column_count:
                axes.set_yticks([])
            axes.set_title(
                f"{textwrap.fill(shorten_label(title), line_length // column_count)}\n{subtitle}".rstrip()
            )
            axes.tick_params(labelbottom=True)
        highest = np.nan_to_num([extract_column(panel.rows, key) for panel in series]).max()
        grid[0, 0].set_xlim(0, x_limit or highest * 1.08 or 1)
        figure.supxlabel(axis_label, fontsize=8 if is_narrow(figure) else 9)

    page_rows, plot_rows = row_counts
    plot = Plot(key, partial(draw_figure, plot_rows, 48), plot_rows * compute_plot_height(len(names)))
    height_inches = page_rows * compute_rows_height(len(names))
    return render_chart(partial(draw_figure, page_rows, 110), height_inches, caption, [plot])

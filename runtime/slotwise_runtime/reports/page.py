"""One self-contained HTML page: no script, and nothing to fetch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from slotwise_runtime.reports.formatting import format_heading, format_value, select_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Plot(NamedTuple):
    """A chart, or one of its panels, laid out for a paper's column. `name` is the stem of its files."""

    name: str
    draw_figure: Callable[["Figure"], None]
    height_inches: float


@dataclass(frozen=True)
class Chart:
    """`svg` goes into the page as it is, so it must come from `charts.render_chart`."""

    svg: str
    caption: str
    plots: Sequence[Plot] = field(default=(), compare=False)


@dataclass(frozen=True)
class Table:
    """Rows with the same keys, shown as in the terminal. A `folded` table opens on a click."""

    rows: Sequence[Mapping[str, Any]]
    caption: str
    folded: bool = False


@dataclass(frozen=True)
class Section:
    """A string among the `blocks` is a paragraph."""

    title: str
    blocks: Sequence[str | Chart | Table]


def render(title: str, lead: str, sections: Sequence[Section]) -> str:
    environment = Environment(
        loader=PackageLoader("slotwise_runtime", "reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        version=version("slotwise"), heading=format_heading, cell_text=format_value, columns=select_columns
    )
    return environment.get_template("page.html").render(title=title, lead=lead, sections=sections)

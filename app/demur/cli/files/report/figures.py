"""Draws the reports' plots in one look, each as SVG and as PNG.

A plot is as narrow as a phone, with panels one above another, so its text is never scaled down. The SVG keeps
text as text, which the reader's browser sets in its own fonts, in any script.
"""

import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import matplotlib
from cycler import cycler
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from demur.cli.files.report.wording import plot_label

COLOURS = ["#0b6e4f", "#d35400", "#2b6cb0", "#8e44ad", "#b7950b", "#c0392b", "#566573", "#17a2a2"]
GREY = "#7b8794"

# Sizes are in points, each of which is about a pixel on a phone.
WIDTH = 340
PANEL_HEIGHT = 230
LINE_HEIGHT = 18  # of a legend
_BAR_HEIGHT = 34  # with its name
_POINTS_PER_INCH = 72
_DPI = 180
_STYLE: Any = {
    "text.parse_math": False,  # a label with two dollar signs is text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "demur",  # the same plot gives the same file
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 12,
    "axes.titlesize": 12,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "legend.handlelength": 1.5,
    "legend.columnspacing": 1,
    "legend.labelspacing": 0.3,
}


class Drawing(NamedTuple):
    """One plot in both of its formats."""

    svg: str  # the svg element alone, which may stand in a page or in a file
    png: bytes


def render(draw: Callable[[Figure], None]) -> Drawing:
    """Hand `draw` an empty figure, and return what it drew."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has other fonts
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        figure = Figure(layout="constrained")
        set_height(figure, PANEL_HEIGHT)
        draw(figure)
        svg = io.StringIO()
        no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(svg, format="svg", dpi=_DPI, metadata=no_metadata)

        figure.set_layout_engine(None)  # laying out is half of the time, and is done
        _spell_out_missing_glyphs(figure)
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=_DPI)
    _prologue, opening, rest = svg.getvalue().partition("<svg")
    return Drawing(opening + rest, png.getvalue())


def _spell_out_missing_glyphs(figure: Figure) -> None:
    """Replace each character that a PNG would show as a box by its code, such as \\u732b."""
    glyphs = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()

    def spelt(character: str) -> str:
        return character if ord(character) in glyphs else ascii(character)[1:-1]

    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            text.set_text("".join(map(spelt, text.get_text())))


def set_height(figure: Figure, points: float) -> None:
    figure.set_size_inches(WIDTH / _POINTS_PER_INCH, points / _POINTS_PER_INCH)


def stacked_panels(figure: Figure, count: int, height: float = PANEL_HEIGHT, **options: Any) -> list[Axes]:
    """Make the figure tall enough for so many panels, and return them from the top."""
    set_height(figure, count * height)
    return list(figure.subplots(count, squeeze=False, **options)[:, 0])


def legend_below(figure: Figure, handles: Sequence[Any], labels: Sequence[str], columns: int = 1) -> None:
    """Add a legend under the panels, and the height that it takes."""
    n_lines = -(-len(labels) // columns)
    set_height(figure, figure.get_figheight() * _POINTS_PER_INCH + n_lines * LINE_HEIGHT)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def show_as_percent(axes: Axes, x: bool = False, y: bool = True) -> None:
    """Write an axis's shares as percentages."""
    if x:
        axes.xaxis.set_major_formatter(_percent_tick)
    if y:
        axes.yaxis.set_major_formatter(_percent_tick)


def _percent_tick(share: float, place: float) -> str:
    return f"{round(100 * share, 8) + 0:.8g}%"  # adding 0 drops the sign of -0.0


def bar_panels(figure: Figure, count: int, n_bars: int) -> list[Axes]:
    """Return so many panels, each tall enough for a title and `n_bars` named bars."""
    return stacked_panels(figure, count, _BAR_HEIGHT * (n_bars + 1))


def name_rows(axes: Axes, names: Iterable[object]) -> None:
    """Write a name above each of the rows at 0, 1, 2 and so on, where it has the panel's whole width."""
    labels = list(map(plot_label, names))
    for place, label in enumerate(labels):
        axes.text(0.005, place - 0.28, label, transform=axes.get_yaxis_transform(), in_layout=False)
    axes.set(yticks=[], ylim=(max(len(labels), 1) - 0.6, -0.7))
    axes.spines["left"].set_visible(False)


def named_bars(
    axes: Axes,
    names: Iterable[object],
    values: Iterable[float],
    write: Callable[[float], str],
    colours: Sequence[str] | None = None,
) -> None:
    """Draw a bar under each name, with its value at its end as `write` puts it."""
    lengths = list(values)
    bars = axes.barh(range(len(lengths)), lengths, 0.36, color=colours)
    axes.bar_label(bars, list(map(write, lengths)), padding=4)
    room_for_values = 1.25
    axes.set_xlim(0, room_for_values * max(lengths) or 1)
    name_rows(axes, names)
    axes.set_axis_off()

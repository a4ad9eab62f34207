"""The look that the reports' plots share."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

COLOURS = ["#0b6e4f", "#d35400", "#2b6cb0", "#8e44ad", "#b7950b", "#c0392b", "#566573", "#17a2a2"]
_STYLE: Any = {
    "text.parse_math": False,  # a label with two dollar signs is text
    "text.usetex": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "font.size": 10,
}


def label_shares(axes: Axes, xlabel: str, ylabel: str, x_too: bool = False) -> None:
    axes.set(xlabel=xlabel, ylabel=ylabel)
    for axis in (axes.xaxis, axes.yaxis) if x_too else (axes.yaxis,):
        axis.set_major_formatter(PercentFormatter(1))


def as_png(draw: Callable[..., None], *data: object) -> bytes:
    """`draw` is given an empty figure, and then the data."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables beside it have the text
        figure, png = Figure(figsize=(8.4, 3.6), dpi=130, layout="constrained"), io.BytesIO()
        draw(figure, *data)
        figure.savefig(png, format="png")
    return png.getvalue()

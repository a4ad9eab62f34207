"""Lays out a plot as shapes and labels, which the macro `drawn` in `templates/parts.html` writes as SVG.

The pages draw their own plots because matplotlib takes 110 ms for one, inside a worker that is serving. A
shape's *style* is its class in `templates/style.css`, and its *meaning* is its entry in the legend.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from demur.store.pacing import rest_if_due
from demur_core.arrays import Floats

_MOST_STEPS = 5  # between the ticks of an axis
_WIDTH = 408  # of the whole picture, in the units of its viewBox
_HALF_A_CHARACTER = 3.4  # half the width of a label's character, in the same units


class Scale(NamedTuple):
    """The range of values that one axis shows."""

    low: float
    high: float
    is_log: bool = False

    def share(self, values: ArrayLike) -> Floats:
        """Place values from 0, at `low`, to 1, at `high`. What lies beyond is put at the end."""
        clipped = np.clip(np.asarray(values, np.float64), self.low, self.high)
        low = self._evenly_spaced(self.low)
        high = self._evenly_spaced(self.high)
        return np.asarray((self._evenly_spaced(clipped) - low) / (high - low), np.float64)

    def _evenly_spaced(self, values: float | Floats) -> Floats:
        """Map values so that equal steps are equal lengths on the axis."""
        if self.is_log:
            return np.asarray(np.log(values))
        return np.asarray(values / 2)  # so that the widest range of floats does not overflow

    def at(self, shares: Floats) -> Floats:
        """Return the values at those places. It is the inverse of `share`."""
        if self.is_log:
            return np.exp(math.log(self.low) * (1 - shares) + math.log(self.high) * shares)
        return self.low * (1 - shares) + self.high * shares

    def ticks(self, least_step: float = 0.0) -> list[float]:
        """Choose up to six round values on the axis."""
        if self.is_log:
            lowest_power = math.ceil(math.log10(self.low))
            highest_power = math.floor(math.log10(self.high))
            stride = math.ceil((highest_power - lowest_power + 1) / _MOST_STEPS)
            return sorted(10.0**power for power in range(highest_power, lowest_power - 1, -stride))
        rough_step = max(self.high / _MOST_STEPS - self.low / _MOST_STEPS, least_step)
        unit = 10.0 ** math.floor(math.log10(rough_step))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough_step * 0.999)
        first = math.ceil(self.low / step)
        last = math.floor(self.high / step + 1e-9)
        return [step * n for n in range(first, last + 1)]


class Shape(NamedTuple):
    """An SVG path."""

    style: str
    path: str


class Label(NamedTuple):
    """A piece of text on a plot."""

    x: float
    y: float
    text: str
    anchor: str = "middle"


@dataclass
class Plot:
    """Collects the shapes and labels of one plot. Its methods take values in the units of its two scales."""

    # The edges of the area between the axes. In SVG, y grows downward.
    left: ClassVar = 46
    right: ClassVar = 388
    top: ClassVar = 24
    bottom: ClassVar = 176

    description: str  # for a screen reader
    x: Scale
    y: Scale
    shapes: list[Shape] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)  # each style's meaning

    def _across(self, values: ArrayLike) -> list[float]:
        """Turn values on the x axis into the picture's coordinates."""
        places = self.left + (self.right - self.left) * self.x.share(values)
        return list(np.atleast_1d(places).round(1).tolist())

    def _down(self, values: ArrayLike) -> list[float]:
        """Turn values on the y axis into the picture's coordinates."""
        places = self.bottom - (self.bottom - self.top) * self.y.share(values)
        return list(np.atleast_1d(places).round(1).tolist())

    def _draw(self, style: str, path: str, meaning: str | None = None) -> None:
        """Add a shape and its entry in the legend, unless its path is empty."""
        rest_if_due()
        if not path:
            return
        self.shapes.append(Shape(style, path))
        if meaning:
            self.legend[style] = meaning

    def x_axis(self, title: str, write: Callable[[float], str], ticks: Sequence[float] = ()) -> None:
        """Draw the x axis, with those ticks or else with round ones."""
        ticks = ticks or self.x.ticks()
        for tick, x in zip(ticks, self._across(ticks), strict=True):
            text = write(tick)
            self._draw("axis", f"M{x} {self.bottom}v4")
            self.labels.append(Label(x, self.bottom + 17, text, _anchor_that_fits(text, x)))
        self._draw("axis", f"M{self.left} {self.bottom}H{self.right}")
        self.labels.append(Label((self.left + self.right) / 2, self.bottom + 36, title))

    def y_axis(self, title: str, write: Callable[[float], str], least_step: float = 0.0) -> None:
        """Draw the y axis, as a faint rule at each round value."""
        ticks = self.y.ticks(least_step)
        for tick, y in zip(ticks, self._down(ticks), strict=True):
            self._draw("rule", f"M{self.left} {y}H{self.right}")
            text = write(tick)
            # A long number reaches into the plot, and not out of the picture.
            end = max(self.left - 6, round(2 * _HALF_A_CHARACTER * (len(text) + 1)))
            self.labels.append(Label(end, y + 4, text, "end"))
        self.labels.append(Label(0, 11, title, "start"))

    def bars(self, style: str, meaning: str, edges: Floats, bases: Floats, tops: Floats) -> None:
        """Draw a bar between each two edges, from its base to its top."""
        xs = self._across(edges)
        pieces = []
        for bar, (base, top) in enumerate(zip(self._down(bases), self._down(tops), strict=True)):
            if tops[bar] == bases[bar] or xs[bar + 1] <= xs[bar]:
                continue
            length = max(abs(top - base), 1)  # so that one item shows
            height = math.copysign(length, bases[bar] - tops[bar])
            pieces.append(f"M{xs[bar] + 0.4:.1f} {base}v{height:.1f}H{xs[bar + 1] - 0.4:.1f}V{base}z")
        self._draw(style, "".join(pieces), meaning)

    def line(self, style: str, meaning: str, xs: ArrayLike, ys: ArrayLike) -> None:
        """Join the points. A height of NaN leaves a gap."""
        points = zip(self._across(xs), self._down(ys), strict=True)
        pieces = []
        for is_gap, run in groupby(points, lambda point: math.isnan(point[1])):
            if not is_gap:
                pieces.append("M" + "L".join(f"{x} {y}" for x, y in run) + "h0")
        self._draw(style, "".join(pieces), meaning)

    def dots(self, style: str, meaning: str, xs: ArrayLike, ys: ArrayLike) -> None:
        """Draw a dot at each point, as a line of no length with round ends."""
        points = zip(self._across(xs), self._down(ys), strict=True)
        self._draw(style, "".join(f"M{x} {y}h0" for x, y in points), meaning)

    def uprights(self, style: str, meaning: str, xs: ArrayLike) -> None:
        """Draw a vertical line at each of those values."""
        self._draw(style, "".join(f"M{x} {self.top}V{self.bottom}" for x in set(self._across(xs))), meaning)

    def level(self, style: str, meaning: str, y: float) -> None:
        """Draw a horizontal line at that value."""
        self._draw(style, f"M{self.left} {self._down(y)[0]}H{self.right}", meaning)


class Figure(NamedTuple):
    """A card on a page: a plot with its title and a note."""

    title: str
    plot: Plot | None  # None where there is nothing to draw, and the note says why
    note: str = ""


def _anchor_that_fits(text: str, x: float) -> str:
    """Centre a text on `x`, unless that would take it out of the picture."""
    reach = _HALF_A_CHARACTER * len(text)
    if x + reach > _WIDTH:
        return "end"
    if x < reach:
        return "start"
    return "middle"


def percent_tick(value: float) -> str:
    """Write a round share for an axis. Bars that hang below the axis have negative heights."""
    return f"{abs(100 * value):g}%"


def loss_scale(highest_loss: float, higher_is_better: bool = False) -> Scale:
    """Return a scale from no loss to a little past the highest. For recall or coverage it ends at 100%."""
    extent = min(1.0, max(1.15 * highest_loss, 1e-4))
    if higher_is_better:
        return Scale(1 - extent, 1)
    return Scale(0, extent)

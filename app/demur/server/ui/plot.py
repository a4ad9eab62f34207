"""A plot as shapes at their places. The template writes them as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from demur.store.pacing import rest_if_due
from demur_core.arrays import Floats


class Scale(NamedTuple):
    low: float
    high: float
    is_log: bool = False

    def share(self, values: ArrayLike) -> Floats:
        """From 0 at `low` to 1 at `high`. What lies beyond is put at the end."""
        given = np.clip(np.asarray(values, np.float64), self.low, self.high)
        # Halved, so that the widest range of floats does not overflow.
        low, high, at = (np.log(each) if self.is_log else each / 2 for each in (self.low, self.high, given))
        return np.asarray((at - low) / (high - low), np.float64)

    def at(self, shares: Floats) -> Floats:
        if self.is_log:
            return np.exp(math.log(self.low) * (1 - shares) + math.log(self.high) * shares)
        return self.low * (1 - shares) + self.high * shares

    def ticks(self, least_step: float = 0.0) -> list[float]:
        """Up to six round values."""
        if self.is_log:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            return [10.0**power for power in reversed(powers[:: -math.ceil(len(powers) / 5)])]
        rough = max(self.high / 5 - self.low / 5, least_step)
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough * 0.999)
        return [step * n for n in range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)]


class Shape(NamedTuple):
    style: str
    path: str


class Label(NamedTuple):
    x: float
    y: float
    text: str
    anchor: str = "middle"
    style: str = ""


@dataclass
class Plot:
    left: ClassVar = 46
    right: ClassVar = 388
    top: ClassVar = 24
    bottom: ClassVar = 176

    description: str  # for a screen reader
    x: Scale
    y: Scale
    shapes: list[Shape] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)  # a style, and what it stands for

    def _across(self, values: ArrayLike) -> list[float]:
        places = self.left + (self.right - self.left) * self.x.share(values)
        return list(np.atleast_1d(places).round(1).tolist())

    def _down(self, values: ArrayLike) -> list[float]:
        places = self.bottom - (self.bottom - self.top) * self.y.share(values)
        return list(np.atleast_1d(places).round(1).tolist())

    def _draw(self, style: str, path: str, meaning: str | None = None) -> None:
        rest_if_due()
        if path:
            self.shapes.append(Shape(style, path))
            self.legend |= {style: meaning} if meaning else {}

    def x_axis(self, title: str, written: Callable[[float], str], ticks: Sequence[float] = ()) -> None:
        for tick, x in zip(ticks := ticks or self.x.ticks(), self._across(ticks), strict=True):
            text = written(tick)
            reach = 3.4 * len(text)
            anchor = "end" if x + reach > 408 else "start" if x < reach else "middle"
            self._draw("axis", f"M{x} {self.bottom}v4")
            self.labels.append(Label(x, self.bottom + 17, text, anchor))
        self._draw("axis", f"M{self.left} {self.bottom}H{self.right}")
        self.labels.append(Label((self.left + self.right) / 2, self.bottom + 36, title))

    def y_axis(self, title: str, written: Callable[[float], str], least_step: float = 0.0) -> None:
        for tick, y in zip(ticks := self.y.ticks(least_step), self._down(ticks), strict=True):
            self._draw("rule", f"M{self.left} {y}H{self.right}")
            self.labels.append(Label(self.left - 6, y + 4, written(tick), "end"))
        self.labels.append(Label(0, 11, title, "start"))

    def bars(self, style: str, meaning: str, edges: Floats, bases: Floats, tops: Floats) -> None:
        xs, parts = self._across(edges), []
        for n, (base, top) in enumerate(zip(self._down(bases), self._down(tops), strict=True)):
            if tops[n] != bases[n] and xs[n + 1] > xs[n]:
                height = math.copysign(max(abs(top - base), 1), bases[n] - tops[n])  # so that one item shows
                parts.append(f"M{xs[n] + 0.4:.1f} {base}v{height:.1f}H{xs[n + 1] - 0.4:.1f}V{base}z")
        self._draw(style, "".join(parts), meaning)

    def line(self, style: str, meaning: str, xs: ArrayLike, ys: ArrayLike) -> None:
        """Join the points. A height of NaN leaves a gap."""
        points, pieces = zip(self._across(xs), self._down(ys), strict=True), []
        for is_gap, run in groupby(points, lambda point: math.isnan(point[1])):
            if not is_gap:
                pieces.append("M" + "L".join(f"{x} {y}" for x, y in run) + "h0")
        self._draw(style, "".join(pieces), meaning)

    def dots(self, style: str, meaning: str, xs: ArrayLike, ys: ArrayLike) -> None:
        """Each is a line of no length, with round ends."""
        points = zip(self._across(xs), self._down(ys), strict=True)
        self._draw(style, "".join(f"M{x} {y}h0" for x, y in points), meaning)

    def uprights(self, style: str, meaning: str, xs: ArrayLike) -> None:
        self._draw(style, "".join(f"M{x} {self.top}V{self.bottom}" for x in set(self._across(xs))), meaning)

    def level(self, style: str, meaning: str, y: float) -> None:
        self._draw(style, f"M{self.left} {self._down(y)[0]}H{self.right}", meaning)


class Figure(NamedTuple):
    title: str
    plot: Plot | None  # None where there is nothing to draw, and the note says why
    note: str = ""


def percent_tick(value: float) -> str:
    return f"{abs(100 * value):.3g}%"


def from_zero(highest: float) -> Scale:
    """For a share, with room over the highest."""
    return Scale(0, min(1.0, max(1.15 * highest, 1e-4)))

"""Plots how an adaptive gate has moved over its labels: its threshold, answer rate, losses and balance.

The *balance* is `alpha` for each label that counts, less the losses. Under the *floor* the gate closes. The
*allowance* is the most by which the losses can exceed `alpha` of those labels.
"""

from collections.abc import Sequence

import numpy as np

from demur.deciding.calibration.definition import Definition
from demur.deciding.guarantees.base import percent
from demur.server.ui.plot import Figure, Plot, Scale, loss_scale, percent_tick
from demur.server.ui.terms import Terms
from demur.server.ui.thresholds import quantity_of
from demur.server.ui.words import count, number, share, short
from demur_core.arrays import Floats
from demur_core.calibration.adaptive import MOST_BALANCE, Position

# A recent rate is over a twentieth of all the labels, and over no fewer than 50.
_STRETCHES = 20
_LEAST_LABELS = 50


def adaptive_figures(definition: Definition, history: Sequence[Position]) -> list[Figure]:
    """Plot the positions of a gate, or of one segment, which come oldest first."""
    if not history or history[-1].n_labelled == 0:
        return []
    return [
        _threshold_figure(definition, history),
        _answer_rate_figure(history),
        _loss_figure(definition, history),
        _balance_figure(definition.guarantee.alpha, history),
    ]


def _series(history: Sequence[Position], field: str) -> Floats:
    """Return one field of each position, with NaN for None."""
    return np.array([getattr(position, field) for position in history], np.float64)


def _plot_over_labels(description: str, history: Sequence[Position], heights: Scale) -> Plot:
    """Begin a plot whose x axis counts the labels."""
    plot = Plot(description, Scale(0, history[-1].n_labelled), heights)
    plot.x_axis("labels", short, plot.x.ticks(least_step=1))
    return plot


def _ratio(parts: Floats, wholes: Floats) -> Floats:
    """Divide, and give NaN, which is not drawn, where there is nothing to divide by."""
    return parts / np.where(wholes > 0, wholes, np.nan)


def _recent_rate(answers: Floats, labels: Floats) -> Floats:
    """Turn running counts into the answer rate over the latest stretch before each moment."""
    stretch = max(labels[-1] / _STRETCHES, _LEAST_LABELS)
    starts = (np.searchsorted(labels, labels - stretch, "right") - 1).clip(0)
    return _ratio(answers - answers[starts], labels - labels[starts])


def _scale_of_thresholds(thresholds: Floats) -> Scale:
    """Return a scale that takes in zero, unless the thresholds span several powers of ten."""
    low, high = float(thresholds.min()), float(thresholds.max())
    if 1e-300 < low < high / 1000 and high < 1e300:
        return Scale(low / 1.5, high * 1.5, is_log=True)
    low, high = min(low, 0), max(high, 0)
    if high / 2 - low / 2 < 1e-300:
        return Scale(-1, 1)
    return Scale(low, high)


def _threshold_figure(definition: Definition, history: Sequence[Position]) -> Figure:
    """Plot the threshold's course, with a mark wherever the gate was closed."""
    labels = _series(history, "n_labelled")
    thresholds = _series(history, "threshold")
    is_closed = np.isnan(thresholds)
    if is_closed.all():
        return Figure("Threshold", None, "It has been closed so far.")

    heights = _scale_of_thresholds(thresholds[~is_closed])
    plot = _plot_over_labels("The threshold over the labels", history, heights)
    plot.y_axis("threshold (log scale)" if heights.is_log else "threshold", short)
    meaning = "threshold"
    if history[-1].threshold is not None:
        meaning += f", now {number(history[-1].threshold)}"
    plot.line("curve", meaning, labels, thresholds)
    plot.dots("over", "closed", labels[is_closed], np.full(is_closed.sum(), heights.low))

    if definition.guarantee.name == "error":
        effect = "answers more"
    elif definition.kind == "regression":
        effect = "gives wider intervals"
    else:
        effect = "gives larger sets"
    return Figure("Threshold", plot, f"It is on {quantity_of(definition)}. A higher threshold {effect}.")


def _answer_rate_figure(history: Sequence[Position]) -> Figure:
    """Plot the share of the labelled items that were answered: lately, and so far."""
    labels = _series(history, "n_labelled")
    answers = _series(history, "n_answered")
    so_far = _ratio(answers, labels)
    plot = _plot_over_labels("The answer rate over the labels", history, Scale(0, 1))
    plot.y_axis("answered", percent_tick)
    plot.line("recent", "recent", labels, _recent_rate(answers, labels))
    plot.line("curve", f"all so far: {share(so_far[-1])}", labels, so_far)
    return Figure("Answer rate", plot, "Of the labelled items, as they were served.")


def _loss_figure(definition: Definition, history: Sequence[Position]) -> Figure:
    """Plot the running error or coverage against the promise, with and without the allowance."""
    terms = Terms.of(definition.guarantee)
    alpha = terms.alpha
    today = history[-1]
    title = f"Running {definition.guarantee.name} against the promise"
    if today.n_counted == 0:
        return Figure(title, None, "It answered none of its labelled items.")

    labels = _series(history, "n_labelled")
    counted = _series(history, "n_counted")
    so_far = _ratio(_series(history, "n_lost"), counted)
    allowances = np.array([position.allowance(alpha) for position in history])
    limits = alpha + _ratio(allowances, counted)
    # The first few labels' rate is noise, and should not set the scale.
    is_settled = counted >= min(_LEAST_LABELS, today.n_counted)
    highest = max(2 * alpha, so_far[is_settled].max())
    if limits[-1] < 1:
        highest = max(highest, limits[-1])

    heights = loss_scale(highest, terms.higher_is_better)
    plot = _plot_over_labels(title, history, heights)
    plot.y_axis(terms.measure, percent_tick)
    plot.line("curve", f"all so far: {terms.rate(so_far[-1])}", labels, terms.measured(so_far))
    plot.level("promise", f"promised: {terms.level}", terms.measured(alpha))
    limits_in_view = np.where(limits <= heights.high - heights.low, limits, np.nan)
    plot.line(
        "limit", f"with the allowance: {terms.rate(limits[-1])}", labels, terms.measured(limits_in_view)
    )

    lost = "answers were wrong" if definition.guarantee.name == "error" else "items were missed"
    note = (
        f"{count(today.n_lost)} of {count(today.n_counted)} labelled {lost}. "
        f"The promise is at most {percent(alpha)} of them, plus {count(today.allowance(alpha))}."
    )
    if limits[-1] >= 1:
        note += " With so few labels, that bounds nothing yet."
    return Figure(title, plot, note)


def _balance_figure(alpha: float, history: Sequence[Position]) -> Figure:
    """Plot how near the balance has come to the floor."""
    labels = _series(history, "n_labelled")
    balances = _series(history, "balance")
    floors = np.array([position.floor(alpha) for position in history])
    heights = Scale(1.1 * min(floors.min(), balances.min()), 1.5 * MOST_BALANCE)
    plot = _plot_over_labels("The balance against the floor", history, heights)
    plot.y_axis("balance", short)
    plot.line("curve", f"balance, now {balances[-1]:.1f}", labels, balances)
    plot.line("limit", f"floor: {floors[-1]:.1f}", labels, floors)
    note = (
        f"Each label that counts adds {alpha:g}, and each loss takes 1. "
        "The lower the balance, the more careful the gate. Under the floor it abstains."
    )
    return Figure("Balance against the floor", plot, note)

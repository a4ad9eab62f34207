"""How an adaptive gate has moved over its labels: its threshold, answers, error and balance."""

from collections.abc import Sequence

import numpy as np

from demur.deciding.calibration.definition import Definition
from demur.deciding.guarantees.base import percent
from demur.server.ui.plot import Figure, Plot, Scale, from_zero, percent_tick
from demur.server.ui.time_plots import loss_title
from demur.server.ui.words import count, number, share, short
from demur_core.arrays import Floats
from demur_core.calibration.adaptive import MOST_BALANCE, Position

# A recent rate is over a twentieth of all the labels, and over no fewer than 50.
_PARTS, _LEAST_LABELS = 20, 50


def adaptive_figures(definition: Definition, history: Sequence[Position]) -> list[Figure]:
    """Plot the positions of a gate, or of one segment, which come oldest first."""
    if not history or history[-1].n_labelled == 0:
        return []
    return [
        _threshold(definition, history),
        _answer_rate(history),
        _running_error(definition, history),
        _balance(definition.guarantee.alpha, history),
    ]


def _series(history: Sequence[Position], field: str) -> Floats:
    """Give one field of each position, with NaN for None."""
    return np.array([getattr(position, field) for position in history], np.float64)


def _over_labels(description: str, history: Sequence[Position], heights: Scale) -> Plot:
    plot = Plot(description, Scale(0, history[-1].n_labelled), heights)
    plot.x_axis("labels", short, plot.x.ticks(least_step=1))
    return plot


def _ratio(parts: Floats, wholes: Floats) -> Floats:
    """Divide, and give NaN, which is not drawn, where there is nothing to divide by."""
    return parts / np.where(wholes > 0, wholes, np.nan)


def _recent_rate(answers: Floats, labels: Floats) -> Floats:
    """Turn running counts into the answer rate over the latest stretch before each moment."""
    stretch = max(labels[-1] / _PARTS, _LEAST_LABELS)
    starts = (np.searchsorted(labels, labels - stretch, "right") - 1).clip(0)
    return _ratio(answers - answers[starts], labels - labels[starts])


def _scale_of_thresholds(thresholds: Floats) -> Scale:
    """Start from zero, unless some are negative or they span several powers of ten."""
    low, high = float(thresholds.min()), float(thresholds.max())
    if 1e-300 < low < high / 1000 and high < 1e300:
        return Scale(low / 1.5, high * 1.5, is_log=True)
    low, high = min(low, 0), max(high, 0)
    if high / 2 - low / 2 < 1e-300:
        return Scale(-1, 1)
    return Scale(low, high)


def _threshold(definition: Definition, history: Sequence[Position]) -> Figure:
    labels, thresholds = _series(history, "n_labelled"), _series(history, "threshold")
    is_closed = np.isnan(thresholds)
    if is_closed.all():
        return Figure("Threshold", None, "It has been closed so far.")
    plot = _over_labels(
        "The threshold over the labels", history, _scale_of_thresholds(thresholds[~is_closed])
    )
    if definition.guarantee.name == "error":
        title, note = definition.scores[0], "A higher threshold answers more."
    else:
        title, note = "threshold", f"A higher threshold gives {_larger(definition)}."
    plot.y_axis(title + " (log scale)" * plot.y.is_log, short)
    today = history[-1].threshold
    plot.line(
        "curve", "threshold" if today is None else f"threshold, now {number(today)}", labels, thresholds
    )
    plot.dots("over", "closed", labels[is_closed], np.full(is_closed.sum(), plot.y.low))
    return Figure("Threshold", plot, note)


def _larger(definition: Definition) -> str:
    return "wider intervals" if definition.kind == "regression" else "larger sets"


def _answer_rate(history: Sequence[Position]) -> Figure:
    labels, answers = _series(history, "n_labelled"), _series(history, "n_answered")
    so_far = _ratio(answers, labels)
    plot = _over_labels("The answer rate over the labels", history, Scale(0, 1))
    plot.y_axis("answered", percent_tick)
    plot.line("recent", "recent", labels, _recent_rate(answers, labels))
    plot.line("curve", f"all so far: {share(so_far[-1])}", labels, so_far)
    return Figure("Answer rate", plot, "Of the labelled items, as they were served.")


def _running_error(definition: Definition, history: Sequence[Position]) -> Figure:
    title, alpha, today = "Running error against the promise", definition.guarantee.alpha, history[-1]
    if today.n_counted == 0:
        return Figure(title, None, "It answered none of its labelled items.")
    labels, counted, lost = (_series(history, field) for field in ("n_labelled", "n_counted", "n_lost"))
    so_far = _ratio(lost, counted)
    limits = alpha + _ratio(np.array([position.allowance(alpha) for position in history]), counted)
    # The first few labels' rate is noise, and should not set the scale.
    is_settled = counted >= min(_LEAST_LABELS, today.n_counted)
    highest = max(2 * alpha, so_far[is_settled].max())
    if limits[-1] < 1:
        highest = max(highest, limits[-1])
    plot = _over_labels("The running error against the promise", history, from_zero(highest))
    plot.y_axis(loss_title(definition), percent_tick)
    plot.line("curve", f"all so far: {share(so_far[-1])}", labels, so_far)
    plot.level("promise", f"promised: {percent(alpha)}", alpha)
    shown_limits = np.where(limits <= plot.y.high, limits, np.nan)
    plot.line("limit", f"with the allowance: {share(limits[-1])}", labels, shown_limits)

    losses = "wrong" if definition.guarantee.name == "error" else "missed"
    things = "answers" if definition.guarantee.name == "error" else "items"
    note = (
        f"{count(today.n_lost)} of {count(today.n_counted)} labelled {things} were {losses}. "
        f"The promise is at most {percent(alpha)} of them, plus {count(today.allowance(alpha))}."
    )
    if limits[-1] >= 1:
        note += " With so few labels, that bounds nothing yet."
    return Figure(title, plot, note)


def _balance(alpha: float, history: Sequence[Position]) -> Figure:
    labels, balances = _series(history, "n_labelled"), _series(history, "balance")
    floors = np.array([position.floor(alpha) for position in history])
    heights = Scale(1.1 * min(floors.min(), balances.min()), 1.5 * MOST_BALANCE)
    plot = _over_labels("The balance against the floor", history, heights)
    plot.y_axis("balance", short)
    plot.line("curve", f"balance, now {balances[-1]:.1f}", labels, balances)
    plot.line("limit", f"floor: {floors[-1]:.1f}", labels, floors)
    note = (
        f"Each label that counts adds {alpha:g}, and each loss takes 1. "
        "The lower the balance, the more careful the gate. Under the floor it abstains."
    )
    return Figure("Balance against the floor", plot, note)

"""Plots what has happened since a version was made: its live decisions, and the feedback on it."""

import numpy as np

from demur.deciding.calibration.definition import Definition
from demur.server.live.counts import SLOT_SECONDS, SLOTS, Snapshot, Usage
from demur.server.ui.plot import Plot, Scale, loss_scale, percent_tick
from demur.server.ui.terms import Terms
from demur.server.ui.words import moment, short
from demur.store.overview import FeedbackSeen


def decisions_plot(live: Snapshot, usage: Usage) -> Plot | None:
    """Plot the last hour's answers and abstentions, or return None if there were none."""
    answers = usage.slots[:, 0].astype(np.float64)
    totals = usage.slots.sum(axis=1).astype(np.float64)
    if not totals.any():
        return None
    edges = live.first_slot_at + SLOT_SECONDS * np.arange(SLOTS + 1.0)
    plot = Plot("Decisions over the last hour", Scale(edges[0], edges[-1]), Scale(0, 1.1 * totals.max()))
    plot.y_axis(f"decisions in {SLOT_SECONDS // 60} minutes", short, least_step=1)
    plot.x_axis("UTC", lambda tick: moment(tick, "%H:%M"), edges[::3].tolist())
    plot.bars("right", "answered", edges, np.zeros(SLOTS), answers)
    plot.bars("held", "abstained", edges, answers, totals)
    return plot


def feedback_plot(definition: Definition, feedback: FeedbackSeen) -> Plot | None:
    """Plot each batch of feedback against the promise, or return None if there has been none.

    Batches are spaced evenly, since many may come in one second and none for a month.
    """
    history = feedback.history
    if not history:
        return None
    terms = Terms.of(definition.guarantee)
    sizes = np.array([period.n for period in history], np.float64)
    losses = np.array([period.total_loss for period in history])
    rates = losses / sizes
    rates_so_far = losses.cumsum() / sizes.cumsum()
    places = np.arange(len(history))
    last = len(history) - 1

    heights = loss_scale(max(rates.max(), 1.5 * terms.alpha), terms.higher_is_better)
    plot = Plot("The feedback's rate against the promise", Scale(-0.5, last + 0.5), heights)
    plot.y_axis(terms.measure, percent_tick)
    ticks = {0, last}
    if last > 3:
        ticks.add(last // 2)
    plot.x_axis(
        "batches, in order (UTC)",
        lambda place: moment(history[int(place)].until, "%b %d %H:%M"),
        sorted(ticks),
    )
    plot.level("promise", f"promised: {terms.level}", terms.measured(terms.alpha))
    plot.line("curve", f"all so far: {terms.rate(rates_so_far[-1])}", places, terms.measured(rates_so_far))
    is_worse = rates > terms.alpha
    plot.dots("batch", "a batch", places[~is_worse], terms.measured(rates[~is_worse]))
    plot.dots("over", "a batch worse than promised", places[is_worse], terms.measured(rates[is_worse]))
    return plot

"""What has happened since a version was made: its live decisions, and the feedback on it."""

import numpy as np

from demur.deciding.calibration.definition import Definition
from demur.deciding.guarantees.base import percent
from demur.server.live.counts import SLOT_SECONDS, SLOTS, Snapshot, Usage
from demur.server.ui.plot import Plot, Scale, from_zero, percent_tick
from demur.server.ui.words import moment, share, short
from demur.store.overview import FeedbackSeen

_LOSSES = {"coverage": "truth missed", "false_alarm": "false alarms", "recall": "missed"}


def decisions_plot(live: Snapshot, usage: Usage) -> Plot | None:
    answers, totals = usage.slots[:, 0].astype(np.float64), usage.slots.sum(axis=1).astype(np.float64)
    if not totals.any():
        return None
    edges = live.first_slot_at + SLOT_SECONDS * np.arange(SLOTS + 1.0)
    plot = Plot("Decisions over the last hour", Scale(edges[0], edges[-1]), Scale(0, 1.1 * totals.max()))
    plot.y_axis(f"decisions in {SLOT_SECONDS // 60} minutes", short, least_step=1)
    plot.x_axis("UTC", lambda tick: moment(tick, "%H:%M"), edges[::3].tolist())
    plot.bars("right", "answered", edges, np.zeros(SLOTS), answers)
    plot.bars("held", "abstained", edges, answers, totals)
    return plot


def loss_title(definition: Definition) -> str:
    """Name the rate that the promise bounds."""
    return _LOSSES.get(definition.guarantee.name, "wrong, of the answers")


def feedback_plot(definition: Definition, watch: FeedbackSeen) -> Plot | None:
    """Batches stand in order and evenly, since many may come in one second and none for a month."""
    if not (history := watch.history):
        return None
    sizes, losses = np.array([(period.n, period.total_loss) for period in history]).T
    rates, so_far, places = losses / sizes, losses.cumsum() / sizes.cumsum(), np.arange(len(history))
    alpha, last = definition.guarantee.alpha, len(history) - 1
    plot = Plot(
        "The feedback's rate against the promise",
        Scale(-0.5, last + 0.5),
        from_zero(max(rates.max(), 1.5 * alpha)),
    )
    plot.y_axis(loss_title(definition), percent_tick)
    plot.x_axis(
        "batches, in order (UTC)",
        lambda place: moment(history[int(place)].until, "%b %d %H:%M"),
        sorted({0, last // 2 if last > 3 else 0, last}),
    )
    plot.level("promise", f"promised: {percent(alpha)}", alpha)
    plot.line("curve", f"all so far: {share(so_far[-1])}", places, so_far)
    for style, meaning, chosen in (
        ("batch", "a batch", rates <= alpha),
        ("over", "a batch over the promise", rates > alpha),
    ):
        plot.dots(style, meaning, places[chosen], rates[chosen])
    return plot

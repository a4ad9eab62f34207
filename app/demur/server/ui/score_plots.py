"""The calibration items' scores with the threshold, and what another threshold would trade."""

import math
from typing import NamedTuple

import numpy as np

from demur.deciding.calibration.definition import Definition, unpack
from demur.deciding.guarantees.base import percent
from demur.server.ui.plot import Figure, Plot, Scale, from_zero, percent_tick
from demur.server.ui.words import count, number, share
from demur.store.pacing import with_rests
from demur_core.arrays import Flags, Floats

_BINS, _CUTS, _MOST_SCORES, _MOST_LINES = 36, 150, 4, 12
_NEARLY_ALL_KEPT = 900_000
_SCORES, _TRADE = "Scores", "Answers against errors"
_RESULTS = {"pixels": "a mask", "regression": "an interval", "detections": "an outer box"}


class _Scores(NamedTuple):
    """Sorted, so nulls come last."""

    name: str
    right: Floats
    wrong: Floats
    finite: Floats  # of both
    thresholds: Floats  # those that are on this score
    is_judged: bool  # if not, all count as right

    @classmethod
    def of(cls, definition: Definition, name: str, values: Floats, correct: Flags) -> "_Scores":
        # An interval has no verdict of right or wrong, and an alarm may have been given no failures.
        guarantee = definition.guarantee
        is_interval = guarantee.needs == "values" and definition.kind == "regression"
        is_judged = not (is_interval or guarantee.is_per_pixel) and not (
            guarantee.needs == "nothing" and correct.all()
        )
        correct = correct | (not is_judged)
        parts = values[correct], values[~correct], values[np.isfinite(values)]
        right, wrong, finite = map(np.sort, parts)
        return cls(name, right, wrong, finite, _thresholds_on(definition, name), is_judged)

    def cuts(self) -> Floats:
        places = np.linspace(0, len(self.finite) - 1, _CUTS).round().astype(int)
        return np.unique([*self.finite[places], *self.thresholds[:1]])


def _thresholds_on(definition: Definition, score: str) -> Floats:
    """A set's or an interval's threshold is on something else, and such a gate reads no score."""
    whole, found = definition.gate, []
    gates = map(whole.for_segment, definition.segments or ()) if whole.description.segments else [whole]
    for gate in with_rests(gates):
        if gate is not None and score in (reads := gate.description.scores):
            shown = gate.description.shown_threshold
            limits = shown if isinstance(shown, list) else [shown]
            found += limits if len(reads) == 1 else [limits[reads.index(score)]]
    return np.unique([limit for limit in found if limit is not None and math.isfinite(limit)])


def score_figures(definition: Definition, packed: bytes) -> list[Figure]:
    try:
        kept = unpack(packed)
        rows, correct = dict(zip(definition.scores, kept["scores"], strict=True)), kept["correct"]
    except (ValueError, KeyError):
        return [Figure(_SCORES, None, "Its stored scores are damaged.")]
    figures = []
    for name in definition.scores[:_MOST_SCORES]:
        scores = _Scores.of(definition, name, rows[name], correct)
        if len(scores.finite) == 0:
            note = f"No calibration item had a finite {name}. {_how_it_decides(definition, scores)}"
            figures.append(Figure(_SCORES, None, note))
        else:
            figures += [_histogram(definition, scores), _trade(definition, scores)]
    if others := definition.scores[_MOST_SCORES:]:
        figures.append(Figure("Further scores", None, f"The gate also reads {', '.join(others)}."))
    return figures


def _scale_for(scores: _Scores) -> Scale:
    """It leaves out the far tails, and is logarithmic where most scores would crowd into the first bar."""
    finite, limits = scores.finite, scores.thresholds.tolist()
    tail = len(finite) // 200
    low, high = min([float(finite[tail]), *limits]), max([float(finite[-1 - tail]), *limits])
    positive = finite[np.searchsorted(finite, 0, "right") :]
    if low >= 0 and 2 * len(positive) > len(finite) and positive[len(positive) // 2] < high / 20:
        least = max(float(positive[len(positive) // 50]), high / 1e12)
        if (least := min([least, *limits])) > 1e-300 and high < 1e300:
            return Scale(least / 1.5, high * 1.2, is_log=True)
    room = high / 50 - low / 50
    if room <= max(1e-12 * abs(high), 1e-300):
        room = abs(high) / 2 if abs(high) > 1e-300 else 1
    return Scale(max(low - room, -1.7e308), min(high + room, 1.7e308))


def _histogram(definition: Definition, scores: _Scores) -> Figure:
    scale, limits = _scale_for(scores), scores.thresholds
    # A lone threshold is a bar's right edge, so that a score which equals it is drawn on the answered side.
    place = float(scale.share(limits[0])) * _BINS if len(limits) == 1 else 0
    edges = scale.at(np.clip((np.arange(-1, _BINS + 1) + place % 1) / _BINS, 0, 1))
    if len(limits) == 1:
        edges[int(place) + 1] = limits[0]
    edges = np.unique(edges)

    def shares(values: Floats) -> Floats:
        below = np.searchsorted(values, [*edges[1:-1], np.inf], "right")
        return np.diff(below, prepend=0) / max(len(values), 1)

    up, down, zeros = shares(scores.right), shares(scores.wrong), np.zeros(len(edges) - 1)
    height = Scale(-1.1 * float(down.max()), max(1.1 * float(up.max()), 0.01))
    plot = Plot(f"A histogram of {scores.name} on the calibration items", scale, height)
    plot.y_axis("share of each group" if len(scores.wrong) else "share of the items", percent_tick)
    digits = 4 if scale.is_log or scale.high / 2 - scale.low / 2 > abs(scale.high) / 200 else 9
    plot.x_axis(f"{scores.name}{' (log scale)' * scale.is_log}", lambda tick: f"{tick:.{digits}g}")
    good, bad = ("successes", "failures") if definition.kind == "rollouts" else ("right", "wrong")
    plot.bars(
        "right", f"{count(len(scores.right))} {good if scores.is_judged else 'items'}", edges, zeros, up
    )
    plot.bars("wrong", f"{count(len(scores.wrong))} {bad}", edges, zeros, -down)
    today = " today" * definition.is_adaptive
    if len(limits) == 1:
        plot.uprights("threshold", f"threshold{today} {number(limits[0])}", limits)
    elif 1 < len(limits) <= _MOST_LINES:
        plot.uprights("threshold", f"thresholds{today}", limits)
    elif len(limits):
        plot.uprights("threshold", f"lowest and highest threshold{today}", limits[[0, -1]])

    note = _how_it_decides(definition, scores)
    if nulls := sum(int(np.isnan(values).sum()) for values in (scores.right, scores.wrong)):
        note += f" Not drawn: {count(nulls)} with no score."
    if len(scores.right) + len(scores.wrong) - nulls > len(scores.finite) or not (
        scale.low <= scores.finite[0] and scores.finite[-1] <= scale.high
    ):
        note += " The end bars hold all that lies beyond them."
    if (len(scores.right) + len(scores.wrong)) * len(definition.scores) > _NEARLY_ALL_KEPT:
        note += " Of more than a million scores, a random million are kept."
    return Figure(_SCORES, plot, note)


def _how_it_decides(definition: Definition, scores: _Scores) -> str:
    gate, guarantee = definition.gate, definition.guarantee
    if scores.name not in gate.description.scores:
        result = _RESULTS.get(definition.kind, "a set of classes")
        return f"The gate decides by {result}, so its threshold is not on this score."
    if definition.is_adaptive and len(scores.thresholds) == 0:
        return "Higher is less sure. The gate is closed, so no threshold is drawn."
    owners = ["segment"] * bool(len(gate.description.segments)) + ["class"] * getattr(
        guarantee, "per_class", False
    )
    limit = f"its own {' and '.join(owners)}'s threshold" if owners else "the threshold"
    return f"Higher is less sure. An item over {limit} is not answered."


def _trade(definition: Definition, scores: _Scores) -> Figure:
    if definition.guarantee.is_per_pixel:
        figures = definition.figures
        held = f"Its masks held {share(figures.pixel_share or 0)} of the labelled calibration pixels"
        return Figure(_TRADE, None, f"{held}, and its error was {share(figures.observed_error)}.")
    if not scores.is_judged:
        why = (
            "It was calibrated with no failures, so what the alarm catches is not known."
            if definition.guarantee.needs == "nothing"
            else "An interval is not right or wrong by a threshold on this score."
        )
        figures = definition.figures
        when = "At the start, it" if definition.is_adaptive else "It"
        did = f"{when} answered {share(figures.answer_rate)} of its calibration items"
        return Figure(_TRADE, None, f"{why} {did}, and its error was {share(figures.observed_error)}.")
    is_alarm = definition.guarantee.needs == "nothing"
    plot = (_alarm_curve if is_alarm else _error_curve)(definition, scores)
    note = f"On the calibration items, for each single threshold on {scores.name}."
    if definition.is_adaptive:
        note += " The promise is about the labels since then, and not about these items."
    elif not is_alarm and definition.guarantee.needs != "verdicts":
        note += " The promise is not about this error."
    elif definition.figures.pooled_error is not None:
        note += " This counts all items together, and the promise does not."
    if definition.learned and definition.learned.novelty:
        note += " The gate also stops novel items, and the curve does not."
    if definition.learned and definition.learned.episodes and is_alarm:
        note += " The score was fitted on these failures, so the curve flatters it."
    if definition.kind == "detections":
        note += " An object on a crowd counts as wrong in the curve."
    return Figure("False alarms against failures caught" if is_alarm else _TRADE, plot, note)


def _error_curve(definition: Definition, scores: _Scores) -> Plot:
    guarantee, figures = definition.guarantee, definition.figures
    right, wrong = (
        np.searchsorted(values, scores.cuts(), "right") for values in (scores.right, scores.wrong)
    )
    given = right + wrong
    answered, errors = (
        given[given > 0] / (len(scores.right) + len(scores.wrong)),
        (wrong / given.clip(1))[given > 0],
    )
    is_promised = guarantee.needs == "verdicts"
    own = figures.observed_error if figures.pooled_error is None else figures.pooled_error
    # The first few answers' rate is noise, and should not set the scale.
    highest = max(
        errors[answered >= min(0.05, answered[-1])].max(), *([own, guarantee.alpha] * is_promised), 0.01
    )
    plot = Plot("The share of wrong answers against the share answered", Scale(0, 1), from_zero(highest))
    plot.y_axis("wrong, of the answers", percent_tick)
    plot.x_axis("answered", percent_tick)
    shown = errors <= plot.y.high
    meaning = "other thresholds" if is_promised and not definition.is_adaptive else "any threshold"
    plot.line("curve", meaning, answered[shown], errors[shown])
    if is_promised and figures.pooled_error is None:
        what = "promised" if guarantee.promises else "aimed at"
        plot.level("promise", f"{what}: {percent(guarantee.alpha)}", guarantee.alpha)
    if definition.is_adaptive:
        _mark_adaptive_gate(plot, definition, scores)
    elif is_promised:
        plot.dots(
            "gate", f"this gate: {share(own)} wrong at {share(figures.answer_rate)}", figures.answer_rate, own
        )
    else:
        plot.uprights("threshold", f"this gate answers {share(figures.answer_rate)}", [figures.answer_rate])
    return plot


def _mark_adaptive_gate(plot: Plot, definition: Definition, scores: _Scores) -> None:
    """Mark what today's threshold would do on the calibration items, if the score has just one."""
    if definition.gate.description.segments or len(scores.thresholds) != 1:
        return
    (threshold,) = scores.thresholds
    n_right, n_wrong = (int((values <= threshold).sum()) for values in (scores.right, scores.wrong))
    answered = (n_right + n_wrong) / (len(scores.right) + len(scores.wrong))
    error = n_wrong / max(n_right + n_wrong, 1)
    plot.dots("gate", f"today's threshold: {share(error)} wrong at {share(answered)}", answered, error)


def _alarm_curve(definition: Definition, scores: _Scores) -> Plot:
    alpha, figures, cuts = definition.guarantee.alpha, definition.figures, [-np.inf, *scores.cuts()]
    stopped, caught = (
        1 - np.searchsorted(values, cuts, "right") / len(values) for values in (scores.right, scores.wrong)
    )
    plot = Plot("The failures caught against the false alarms", Scale(0, 1), Scale(0, 1))
    plot.y_axis("failures caught", percent_tick)
    plot.x_axis("false alarms", percent_tick)
    plot.line("curve", "other thresholds", stopped, caught)
    if figures.pooled_error is None:
        plot.uprights("promise", f"promised: {percent(alpha)}", [alpha])
    if figures.caught is not None:
        own = figures.observed_error if figures.pooled_error is None else figures.pooled_error
        plot.dots("gate", f"this gate: {share(figures.caught)} caught at {share(own)}", own, figures.caught)
    return plot

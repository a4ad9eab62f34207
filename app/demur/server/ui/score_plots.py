"""Plots the scores of the items that a version was calibrated on, for the calibration's page.

Each score gets two figures: a histogram with the gate's thresholds, and the *trade*, a curve of what any
other threshold would have done. Where a curve would mean nothing, the figure has only a note.

A guarantee's `needs` says what its labels must tell: "verdicts" (right or wrong) for a bound on the error,
"values" (the truth) for coverage or recall, and "nothing" for an alarm.
"""

import math
from typing import NamedTuple

import numpy as np

from demur.deciding.calibration.definition import Definition, unpack
from demur.deciding.guarantees.base import percent
from demur.errors import excerpt
from demur.server.ui.plot import Figure, Plot, Scale, loss_scale, percent_tick
from demur.server.ui.terms import Terms
from demur.server.ui.thresholds import quantity_of, thresholds_of
from demur.server.ui.words import count, number, share
from demur.store.pacing import with_rests
from demur_core.arrays import Flags, Floats

_BINS = 36
_POINTS_ON_A_CURVE = 150
_MOST_SCORES = 4
_MOST_LINES = 12  # for thresholds; of more, only the lowest and the highest are drawn
_LONGEST_OWNER = 50
_LONGEST_TITLE = 40
_NEARLY_ALL_KEPT = 900_000  # of the million scores that a version stores at most

# Between these, sums and logarithms of floats stay finite.
_TINY = 1e-300
_HUGE = 1e300
_LARGEST = 1.7e308

_SCORES_TITLE = "Scores"
_TRADE_TITLE = "Answers against errors"
_RESULTS = {"pixels": "a mask", "regression": "an interval", "detections": "an outer box"}


class _Scores(NamedTuple):
    """Holds one score's values on the calibration items. Each array is sorted, so nulls come last."""

    name: str
    right: Floats  # or all of them, if the items were not judged
    wrong: Floats
    finite: Floats  # of both
    is_judged: bool  # whether it is known which items were right
    thresholds: Floats  # the distinct ones that are on this score
    owners: dict[float, list[str]]  # the segments or classes that have each threshold

    @classmethod
    def of(cls, definition: Definition, name: str, values: Floats, correct: Flags | None) -> "_Scores":
        """Sort a score's values. `correct` is None where the version did not store it."""
        is_judged = correct is not None and _has_verdicts(definition, correct)
        if correct is None or not is_judged:
            correct = np.ones(len(values), np.bool_)
        owners = _owners_of_thresholds(definition, name)
        return cls(
            name,
            right=np.sort(values[correct]),
            wrong=np.sort(values[~correct]),
            finite=np.sort(values[np.isfinite(values)]),
            is_judged=is_judged,
            thresholds=np.array(sorted(owners), np.float64),
            owners=owners,
        )

    @property
    def n_items(self) -> int:
        """The number of items, with those that have no score."""
        return len(self.right) + len(self.wrong)

    def cuts(self) -> Floats:
        """Choose the thresholds that a curve passes through: evenly spread ones, and the gate's own."""
        places = np.linspace(0, len(self.finite) - 1, _POINTS_ON_A_CURVE).round().astype(int)
        return np.unique([*self.finite[places], *self.thresholds[:1]])


def score_figures(definition: Definition, packed: bytes) -> list[Figure]:
    """Return the figures of each score that a version stores. `packed` is its stored arrays."""
    try:
        arrays = unpack(packed)
        values_by_score = dict(zip(definition.scores, arrays["scores"], strict=True))
    except (ValueError, KeyError):
        return [Figure(_SCORES_TITLE, None, "Its stored scores are damaged.")]
    correct = arrays.get("correct")  # early releases did not store it under `coverage`

    figures = []
    for name in definition.scores[:_MOST_SCORES]:
        scores = _Scores.of(definition, name, values_by_score[name], correct)
        if len(scores.finite) == 0:
            note = f"No calibration item had a finite {name}. {_how_it_decides(definition, scores)}"
            figures.append(Figure(_SCORES_TITLE, None, note))
        else:
            figures += [_histogram(definition, scores), _trade(definition, scores)]
    if others := definition.scores[_MOST_SCORES:]:
        figures.append(Figure("Further scores", None, f"The gate also reads {', '.join(others)}."))
    return figures


def _has_verdicts(definition: Definition, correct: Flags) -> bool:
    """Tell whether the stored flags say which items were right.

    Neither an interval nor a mask is right or wrong, and an alarm may have been given no failures.
    """
    guarantee = definition.guarantee
    is_interval = guarantee.needs == "values" and definition.kind == "regression"
    lacks_failures = guarantee.needs == "nothing" and correct.all()
    return not (is_interval or guarantee.is_per_pixel or lacks_failures)


def _owners_of_thresholds(definition: Definition, score: str) -> dict[float, list[str]]:
    """Find the thresholds that are on a score, each with the segments or classes whose it is."""
    whole = definition.gate
    owners: dict[float, list[str]] = {}
    if score not in whole.description.scores:
        return owners
    gates = whole.description.segments or {"": whole}
    for segment, gate in with_rests(gates.items()):
        for threshold in thresholds_of(definition, gate):
            if threshold.on != score or threshold.value is None or not math.isfinite(threshold.value):
                continue
            names = owners.setdefault(threshold.value, [])
            if owner := ", ".join(filter(None, [segment, threshold.of_class])):
                names.append(owner)
    return owners


def _scale_for(scores: _Scores) -> Scale:
    """Choose the histogram's scale, which takes in the thresholds and leaves out the far tails.

    It is logarithmic where most scores would crowd into the first bar.
    """
    finite = scores.finite
    thresholds = scores.thresholds.tolist()
    n_in_a_tail = len(finite) // 200
    low = min([float(finite[n_in_a_tail]), *thresholds])
    high = max([float(finite[-1 - n_in_a_tail]), *thresholds])

    positive = finite[np.searchsorted(finite, 0, "right") :]
    is_mostly_positive = low >= 0 and 2 * len(positive) > len(finite)
    if is_mostly_positive and positive[len(positive) // 2] < high / 20:
        lowest_score = max(float(positive[len(positive) // 50]), high / 1e12)
        lowest = min([lowest_score, *thresholds])
        if lowest > _TINY and high < _HUGE:
            return Scale(lowest / 1.5, high * 1.2, is_log=True)

    margin = high / 50 - low / 50
    if margin <= max(1e-12 * abs(high), _TINY):  # all the scores are as good as equal
        margin = abs(high) / 2 if abs(high) > _TINY else 1
    return Scale(max(low - margin, -_LARGEST), min(high + margin, _LARGEST))


def _bin_edges(scale: Scale, thresholds: Floats) -> Floats:
    """Cut a scale into bins.

    A lone threshold is a bin's right edge, so that a score which equals it is drawn on the answered side.
    """
    steps = np.arange(-1.0, _BINS + 1)
    if len(thresholds) != 1:
        return np.unique(scale.at(np.clip(steps / _BINS, 0, 1)))
    whole_bins, offset = divmod(float(scale.share(thresholds[0])) * _BINS, 1)
    edges = scale.at(np.clip((steps + offset) / _BINS, 0, 1))
    edges[int(whole_bins) + 1] = thresholds[0]  # exactly, whatever the rounding
    return np.unique(edges)


def _shares_in_bins(values: Floats, edges: Floats) -> Floats:
    """Return the share of sorted values in each bin. The end bins take all that lies beyond them."""
    n_up_to_each_edge = np.searchsorted(values, [*edges[1:-1], np.inf], "right")
    return np.diff(n_up_to_each_edge, prepend=0) / max(len(values), 1)


def _histogram(definition: Definition, scores: _Scores) -> Figure:
    """Plot the right items' scores above the axis, and the wrong ones' below it."""
    scale = _scale_for(scores)
    edges = _bin_edges(scale, scores.thresholds)
    right_shares = _shares_in_bins(scores.right, edges)
    wrong_shares = _shares_in_bins(scores.wrong, edges)
    heights = Scale(-1.1 * float(wrong_shares.max()), max(1.1 * float(right_shares.max()), 0.01))

    plot = Plot(f"A histogram of {scores.name} on the calibration items", scale, heights)
    plot.y_axis("share of each group" if len(scores.wrong) else "share of the items", percent_tick)
    is_narrow = not scale.is_log and scale.high / 2 - scale.low / 2 <= abs(scale.high) / 200
    digits = 9 if is_narrow else 4
    title = excerpt(scores.name, _LONGEST_TITLE)
    if scale.is_log:
        title += " (log scale)"
    plot.x_axis(title, lambda tick: f"{tick:.{digits}g}")

    if not scores.is_judged:
        right_name, wrong_name = "items", ""
    elif definition.kind == "rollouts":
        right_name, wrong_name = "successes", "failures"
    else:
        right_name, wrong_name = "right", "wrong"
    zeros = np.zeros(len(edges) - 1)
    plot.bars("right", f"{count(len(scores.right))} {right_name}", edges, zeros, right_shares)
    plot.bars("wrong", f"{count(len(scores.wrong))} {wrong_name}", edges, zeros, -wrong_shares)
    _draw_thresholds(plot, definition, scores)
    return Figure(_SCORES_TITLE, plot, _histogram_note(definition, scores, scale))


def _draw_thresholds(plot: Plot, definition: Definition, scores: _Scores) -> None:
    """Draw the thresholds on a histogram, and say in its legend whose each one is."""
    thresholds = scores.thresholds
    if len(thresholds) > _MOST_LINES:
        thresholds = thresholds[[0, -1]]
        noun = "lowest and highest threshold"
    elif len(thresholds) > 1:
        noun = "thresholds"
    else:
        noun = "threshold"
    if definition.is_adaptive:
        noun += " today"

    entries = []
    for threshold in thresholds.tolist():
        entry = number(threshold)
        if owners := scores.owners[threshold]:
            entry += f" ({excerpt('; '.join(owners), _LONGEST_OWNER)})"
        entries.append(entry)
    plot.uprights("threshold", f"{noun} {', '.join(entries)}", thresholds)


def _histogram_note(definition: Definition, scores: _Scores, scale: Scale) -> str:
    """Say how to read a histogram, and what it leaves out."""
    sentences = [_how_it_decides(definition, scores)]
    n_null = int(np.isnan(scores.right).sum() + np.isnan(scores.wrong).sum())
    if n_null:
        sentences.append(f"Not drawn: {count(n_null)} with no score.")
    has_infinite = scores.n_items - n_null > len(scores.finite)
    if has_infinite or scores.finite[0] < scale.low or scores.finite[-1] > scale.high:
        sentences.append("The end bars hold all that lies beyond them.")
    if scores.n_items * len(definition.scores) > _NEARLY_ALL_KEPT:
        sentences.append("Of more than a million scores, a random million are kept.")
    return " ".join(sentences)


def _how_it_decides(definition: Definition, scores: _Scores) -> str:
    """Say what part a score has in the gate's decisions."""
    gate = definition.gate
    if not gate.description.scores:
        result = _RESULTS.get(definition.kind, "a set of classes")
        quantity = quantity_of(definition)
        return f"The gate decides by {result}, so its threshold is on {quantity}, and not on {scores.name}."
    if scores.name not in gate.description.scores:
        return f"The gate has no threshold on {scores.name}."
    if definition.is_adaptive and len(scores.thresholds) == 0:
        return "Higher is less sure. The gate is closed, so no threshold is drawn."
    owners = []
    if gate.description.segments:
        owners.append("segment")
    if getattr(definition.guarantee, "per_class", False):
        owners.append("class")
    limit = f"its own {' and '.join(owners)}'s threshold" if owners else "the threshold"
    return f"Higher is less sure. An item over {limit} is not answered."


def _trade(definition: Definition, scores: _Scores) -> Figure:
    """Plot what each other threshold on a score would have done on the calibration items."""
    if not scores.is_judged:
        return Figure(_TRADE_TITLE, None, _why_there_is_no_curve(definition))
    guarantee = definition.guarantee
    is_alarm = guarantee.needs == "nothing"
    note = f"On the calibration items, for each single threshold on {scores.name}."
    if definition.is_adaptive:
        note += " The promise is about the labels since then, and not about these items."
    elif guarantee.needs == "values":
        note += f" The promise is about {guarantee.name}, and not about this error."
    elif definition.figures.pooled_error is not None:
        note += " This counts all items together, and the promise does not."
    if definition.learned and definition.learned.novelty:
        note += " The gate also stops novel items, and the curve does not."
    if definition.learned and definition.learned.episodes and is_alarm:
        note += " The score was fitted on these failures, so the curve flatters it."
    if definition.kind == "detections":
        note += " An object on a crowd counts as wrong in the curve."
    if is_alarm:
        return Figure("False alarms against failures caught", _alarm_curve(definition, scores), note)
    return Figure(_TRADE_TITLE, _error_curve(definition, scores), note)


def _why_there_is_no_curve(definition: Definition) -> str:
    """Say how a gate did on calibration items that have no verdicts, and why no more can be said."""
    guarantee = definition.guarantee
    figures = definition.figures
    terms = Terms.of(guarantee)
    outcome = f"with {terms.rate(figures.observed_error)} {terms.measure}"
    if guarantee.is_per_pixel:
        held = share(figures.pixel_share or 0)
        return f"Its masks held {held} of the labelled calibration pixels, {outcome}."
    if guarantee.needs == "nothing":
        why = "It was calibrated with no failures, so what the alarm catches is not known."
    elif definition.kind == "regression":
        why = "An interval is not right or wrong by a threshold on this score."
    else:
        why = "The release that made it did not store which predictions were right."
    subject = "At the start, it" if definition.is_adaptive else "It"
    return f"{why} {subject} answered {share(figures.answer_rate)} of its calibration items, {outcome}."


def _error_over_all_items(definition: Definition) -> float:
    """Return the gate's own error as a curve counts it: over all items, not averaged by subject or image."""
    figures = definition.figures
    return figures.observed_error if figures.pooled_error is None else figures.pooled_error


def _error_curve(definition: Definition, scores: _Scores) -> Plot:
    """Plot the share of the answers that are wrong against the share of the items that are answered."""
    guarantee = definition.guarantee
    figures = definition.figures
    cuts = scores.cuts()
    n_wrong = np.searchsorted(scores.wrong, cuts, "right")
    n_answers = np.searchsorted(scores.right, cuts, "right") + n_wrong
    has_answers = n_answers > 0
    answered = n_answers[has_answers] / scores.n_items
    errors = n_wrong[has_answers] / n_answers[has_answers]

    bounds_this_error = guarantee.needs == "verdicts"
    gate_error = _error_over_all_items(definition)
    # The first few answers' rate is noise, and should not set the scale.
    is_settled = answered >= min(0.05, answered[-1])
    highest = max(errors[is_settled].max(), 0.01)
    if bounds_this_error:
        highest = max(highest, gate_error, guarantee.alpha)

    plot = Plot("The share of wrong answers against the share answered", Scale(0, 1), loss_scale(highest))
    plot.y_axis("wrong, of the answers", percent_tick)
    plot.x_axis("answered", percent_tick)
    in_view = errors <= plot.y.high
    meaning = "other thresholds" if bounds_this_error and not definition.is_adaptive else "any threshold"
    plot.line("curve", meaning, answered[in_view], errors[in_view])
    if bounds_this_error and figures.pooled_error is None:
        verb = "promised" if guarantee.promises else "aimed at"
        plot.level("promise", f"{verb}: {percent(guarantee.alpha)}", guarantee.alpha)

    answer_rate = figures.answer_rate
    if definition.is_adaptive:
        _mark_adaptive_gate(plot, definition, scores)
    elif bounds_this_error:
        meaning = f"this gate: {share(gate_error)} wrong at {share(answer_rate)}"
        plot.dots("gate", meaning, answer_rate, gate_error)
    else:
        plot.uprights("threshold", f"this gate answers {share(answer_rate)}", [answer_rate])
    return plot


def _mark_adaptive_gate(plot: Plot, definition: Definition, scores: _Scores) -> None:
    """Mark what today's threshold would do on the calibration items, if the score has just one."""
    if definition.gate.description.segments or len(scores.thresholds) != 1:
        return
    (threshold,) = scores.thresholds
    n_wrong = int((scores.wrong <= threshold).sum())
    n_answers = int((scores.right <= threshold).sum()) + n_wrong
    answered = n_answers / scores.n_items
    error = n_wrong / max(n_answers, 1)
    plot.dots("gate", f"today's threshold: {share(error)} wrong at {share(answered)}", answered, error)


def _alarm_curve(definition: Definition, scores: _Scores) -> Plot:
    """Plot the share of the failures that are caught against the share of false alarms."""
    alpha = definition.guarantee.alpha
    figures = definition.figures
    cuts = [-np.inf, *scores.cuts()]
    false_alarms = 1 - np.searchsorted(scores.right, cuts, "right") / len(scores.right)
    caught = 1 - np.searchsorted(scores.wrong, cuts, "right") / len(scores.wrong)

    plot = Plot("The failures caught against the false alarms", Scale(0, 1), Scale(0, 1))
    plot.y_axis("failures caught", percent_tick)
    plot.x_axis("false alarms", percent_tick)
    plot.line("curve", "other thresholds", false_alarms, caught)
    if figures.pooled_error is None:
        plot.uprights("promise", f"promised: {percent(alpha)}", [alpha])
    if figures.caught is not None:
        gate_error = _error_over_all_items(definition)
        meaning = f"this gate: {share(figures.caught)} caught at {share(gate_error)}"
        plot.dots("gate", meaning, gate_error, figures.caught)
    return plot

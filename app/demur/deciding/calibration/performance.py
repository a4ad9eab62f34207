"""How a gate does on labelled items: on the whole, by segment, and in the groups that its promise hides."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from demur.deciding.calibration.definition import Figures, SegmentFigures
from demur.deciding.calibration.learning import Learning, generator_for, shuffled_draws
from demur.deciding.gates.base import Gate
from demur.deciding.guarantees.base import CalibrationSet, Guarantee, Subgroups
from demur.deciding.learned.episode_score import Lesson
from demur.errors import Message, Option, excerpt
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.items.episodes import Episodes
from demur.scoring.items.scored import LEARNED
from demur.scoring.items.views import Groups
from demur_core.arrays import Floats
from demur_core.errors import NotEnoughEvidenceError

_WELL_OVER, _BY_CHANCE, _MOST_NAMED = 1.5, 0.05, 3
_PER_SEGMENT = Option("per_segment", True)


def losses_of(guarantee: Guarantee, judged: DecisionsWithTruth) -> Floats:
    served = judged.in_service()
    return np.empty(0) if served is None else guarantee.losses(*served).values


def mean_of(values: Floats) -> float | None:
    return float(values.mean()) if len(values) else None


def further_figures(guarantee: Guarantee, judged: DecisionsWithTruth) -> dict[str, float | None]:
    served = judged.in_service()
    if served is None:
        return {}
    found: dict[str, float | None] = {}
    if served.items.subjects is not None:
        found["pooled_error"] = mean_of(losses_of(guarantee, served.without_subjects()))
    return found | guarantee.figures(*served) | served.truth.figures(served.decisions.answered)


def figures(guarantee: Guarantee, judged: DecisionsWithTruth) -> Figures:
    return Figures(
        answer_rate=float(judged.decisions.answered.mean()),
        observed_error=mean_of(losses_of(guarantee, judged)) or 0.0,
        **further_figures(guarantee, judged),
    )


def figures_by_segment(
    guarantee: Guarantee, gate: Gate, judged: DecisionsWithTruth
) -> dict[str, SegmentFigures]:
    found = {}
    for name, part in judged.by_segment():
        own = gate.for_segment(name) if gate.description.segments else None
        found[name] = SegmentFigures(
            n=part.items.draws.size if own is None else own.n,
            answer_rate=mean_of(part.decisions.answered.astype(np.float64)),
            observed_error=mean_of(losses_of(guarantee, part)),
        )
    return found


def hidden_failures(
    guarantee: Guarantee, gate: Gate, judged: DecisionsWithTruth, is_adaptive: bool
) -> Iterator[str]:
    """A warning for each way of grouping the items under which some group fares far worse than promised."""
    if (served := judged.in_service()) is None:
        return
    groupings = list(guarantee.subgroups(*served))
    if served.items.segments and not gate.description.segments:
        losses = {name: losses_of(guarantee, part) for name, part in served.by_segment()}
        segments = Groups(list(losses), np.repeat(np.arange(len(losses)), list(map(len, losses.values()))))
        values = np.concatenate(list(losses.values()))
        groupings.insert(0, Subgroups(segments, values, "Alpha is exceeded in the segment", _PER_SEGMENT))
    for each in groupings:
        if worst := _far_over(each, guarantee.alpha):
            # An adaptive gate takes segments, and refuses every other remedy.
            use = "Use a fixed gate and " if is_adaptive and each.remedy != _PER_SEGMENT else "Use "
            yield Message(f"{each.what} {worst}, which this promise does not bound. ", use, each.remedy, ".")


def _far_over(subgroups: Subgroups, alpha: float) -> str:
    groups = subgroups.groups
    sizes, totals = np.bincount(groups.of), np.bincount(groups.of, subgroups.losses)
    rates, chance = totals / np.maximum(sizes, 1), special.bdtrc(np.floor(totals) - 1, sizes, alpha)
    well_over = min(_WELL_OVER * alpha, (1 + alpha) / 2)
    over = np.flatnonzero((rates >= well_over) & (chance * np.count_nonzero(sizes) < _BY_CHANCE))
    named = [
        f"{excerpt(repr(groups.names[place]))} ({rates[place]:.0%} of {sizes[place]})"
        for place in over[np.argsort(chance[over], kind="stable")][:_MOST_NAMED]
    ]
    return ", ".join(named) + (f" and {len(over) - len(named)} more" if len(over) > len(named) else "")


FitGate = Callable[[CalibrationSet], Gate]

_FOLDS = 3


def judge(rows: CalibrationSet, gate: Gate, learning: Learning | None, fit: FitGate) -> DecisionsWithTruth:
    judged = DecisionsWithTruth(rows.items, gate.decide(rows.items), rows.truth)
    if learning is None:
        return judged
    if learning.lesson is None:
        return judged.take(learning.certifying)
    _cross_fit(judged, rows, learning, learning.lesson, fit)
    return judged.take(np.union1d(learning.certifying, np.flatnonzero(rows.truth.wrong)))


def _cross_fit(
    judged: DecisionsWithTruth, rows: CalibrationSet, learning: Learning, lesson: Lesson, fit: FitGate
) -> None:
    """Decide each failure by a score that never saw it. Such scores and their thresholds are then dropped."""
    draws, order = shuffled_draws(rows.items, generator_for(rows.items, rows.truth))
    taught_failures = lesson.numbers[rows.truth.wrong[lesson.numbers]]
    failing_draws = order[np.isin(order, draws.of_bundle[taught_failures])]
    n_folds = min(_FOLDS, len(failing_draws))
    for fold_draws in np.array_split(failing_draws, n_folds) if n_folds > 1 else ():
        left_out = draws.bundles_of(fold_draws)
        if not np.any(rows.truth.correct[np.setdiff1d(lesson.numbers, left_out)]):
            left_out = left_out[rows.truth.wrong[left_out]]  # there would be no success to learn from
        fold = np.intersect1d(left_out, taught_failures)
        score, ranked, unseen = (
            lesson.score(without=left_out),
            rows.take(learning.certifying),
            rows.items.take(fold),
        )
        for episodes in (ranked.items, unseen):
            assert isinstance(episodes, Episodes)
            episodes.track(LEARNED, score.follow(episodes))
        judged.decisions.put(fold, fit(ranked).decide(unseen))


def beside_the_clock(
    figures: Figures, judged: DecisionsWithTruth, rows: CalibrationSet, fit: FitGate
) -> Figures:
    """With the steps that the gate spares of failed episodes, and those that a time limit would."""
    served = judged.in_service()
    if served is None or not isinstance(episodes := served.items, Episodes) or not served.truth.wrong.any():
        return figures
    found: dict[str, float | None] = {"steps_spared": episodes.steps_spared(served.decisions, served.truth)}
    try:
        time_limit = fit(CalibrationSet(rows.items, rows.truth, ["clock"]))
    except NotEnoughEvidenceError:
        found |= {"caught_by_clock": None, "steps_spared_by_clock": None}
    else:
        found |= episodes.clock_figures(time_limit.decide(episodes), served.truth)
    return figures.model_copy(update=found)


def in_the_whole_mix(
    figures: Figures,
    by_segment: dict[str, SegmentFigures],
    judged: DecisionsWithTruth,
    rows: CalibrationSet,
    gate: Gate,
) -> tuple[Figures, dict[str, SegmentFigures]]:
    """Where only some items were judged: every segment, and answer rates at the true share of failures."""
    whole = DecisionsWithTruth(rows.items, gate.decide(rows.items), rows.truth)
    parts, segments = dict(judged.by_segment()), {}
    for name, own in whole.by_segment():
        known = by_segment.get(name, SegmentFigures(n=0, answer_rate=None, observed_error=None))
        segments[name] = known.model_copy(
            update={
                "n": known.n
                if gate.description.segments and gate.for_segment(name)
                else own.items.draws.size,
                "answer_rate": _answer_rate(parts[name], own) if name in parts else None,
            }
        )
    return figures.model_copy(update={"answer_rate": _answer_rate(judged, whole)}), segments


def _answer_rate(judged: DecisionsWithTruth, whole: DecisionsWithTruth) -> float | None:
    answered, correct = judged.decisions.answered, judged.truth.correct
    if len(answered) == 0:
        return None
    if not isinstance(judged.items, Episodes) or correct.all() or not correct.any():
        return float(answered.mean())
    share = whole.truth.correct.mean()
    return float(share * answered[correct].mean() + (1 - share) * answered[~correct].mean())

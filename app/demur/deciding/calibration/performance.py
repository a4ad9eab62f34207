"""How a gate does on labelled items: on the whole, by segment, and in the groups that its promise hides.

These are the figures and remarks of a calibration's reply, and of an evaluation. A learned score flatters the
items that it was learned from, so a new gate is measured on *held-out* items, which nothing was learned from.

A *draw* is an independent part of the sample: a subject, or else an image, a response or a single item. Its
*loss* is its part in the rate that alpha bounds.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from demur.deciding.calibration.definition import Figures, SegmentFigures
from demur.deciding.calibration.learning import Training, generator_for, shuffled_draws
from demur.deciding.gates.base import Gate
from demur.deciding.guarantees.base import CalibrationSet, Guarantee, Subgroups
from demur.deciding.learned.episode_score import TrainingSet
from demur.errors import Message, Option, excerpt
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.items.episodes import Episodes
from demur.scoring.items.scored import LEARNED
from demur.scoring.items.views import Groups
from demur_core.arrays import Floats, Integers
from demur_core.errors import NotEnoughEvidenceError

FitGate = Callable[[CalibrationSet], Gate]

_FOLDS = 3  # of the failures, in cross-fitting

# A group is named if its rate is so many times alpha, and chance would hardly make any group's so high.
_WELL_OVER = 1.5
_BY_CHANCE = 0.05
_MOST_NAMED = 3
_PER_SEGMENT = Option("per_segment", True)


def losses_of(guarantee: Guarantee, decided: DecisionsWithTruth) -> Floats:
    """Return the loss of each draw that a gate decided, and that bears on the promise."""
    served = decided.in_service()
    return np.empty(0) if served is None else guarantee.losses(*served).values


def mean_of(values: Floats) -> float | None:
    return float(values.mean()) if len(values) else None


def further_figures(guarantee: Guarantee, decided: DecisionsWithTruth) -> dict[str, float | None]:
    """Return the figures that only some guarantees or kinds have, named as the fields of `Figures` are."""
    served = decided.in_service()
    if served is None:
        return {}
    figures: dict[str, float | None] = {}
    if served.items.subjects is not None:
        figures["pooled_error"] = mean_of(losses_of(guarantee, served.without_subjects()))
    return figures | guarantee.figures(*served) | served.truth.figures(served.decisions.answered)


def figures(guarantee: Guarantee, decided: DecisionsWithTruth) -> Figures:
    """Work out how a gate did as a whole."""
    return Figures(
        answer_rate=float(decided.decisions.answered.mean()),
        observed_error=mean_of(losses_of(guarantee, decided)) or 0.0,
        **further_figures(guarantee, decided),
    )


def figures_by_segment(
    guarantee: Guarantee, gate: Gate, decided: DecisionsWithTruth
) -> dict[str, SegmentFigures]:
    """Work out how a gate did in each segment."""
    gates = gate.description.segments
    by_segment = {}
    for name, part in decided.by_segment():
        by_segment[name] = SegmentFigures(
            n=gates[name].n if name in gates else part.items.draws.size,
            answer_rate=mean_of(part.decisions.answered.astype(np.float64)),
            observed_error=mean_of(losses_of(guarantee, part)),
        )
    return by_segment


def hidden_failures(
    guarantee: Guarantee, gate: Gate, decided: DecisionsWithTruth, is_adaptive: bool
) -> Iterator[str]:
    """Warn of each way to group the items under which some group fares far worse than alpha."""
    served = decided.in_service()
    if served is None:
        return
    groupings = list(guarantee.subgroups(*served))
    if served.items.segments and not gate.description.segments:
        groupings.insert(0, _segments_as_subgroups(guarantee, served))
    for subgroups in groupings:
        worst = _name_the_worst(subgroups, guarantee.alpha)
        if not worst:
            continue
        # An adaptive gate takes segments, and refuses every other remedy.
        use = "Use a fixed gate and " if is_adaptive and subgroups.remedy != _PER_SEGMENT else "Use "
        yield Message(
            f"{subgroups.what} {worst}, which this promise does not bound. ", use, subgroups.remedy, "."
        )


def _segments_as_subgroups(guarantee: Guarantee, served: DecisionsWithTruth) -> Subgroups:
    """Group the losses by segment, for a gate whose promise is on their mix."""
    losses = {name: losses_of(guarantee, part) for name, part in served.by_segment()}
    sizes = [len(of_segment) for of_segment in losses.values()]
    segments = Groups(list(losses), np.repeat(np.arange(len(losses)), sizes))
    values = np.concatenate(list(losses.values()))
    return Subgroups(segments, values, "Alpha is exceeded in the segment", _PER_SEGMENT)


def _name_the_worst(subgroups: Subgroups, alpha: float) -> str:
    """List in words the groups whose rate is clearly far over alpha, the clearest first."""
    groups = subgroups.groups
    sizes = np.bincount(groups.of)
    totals = np.bincount(groups.of, subgroups.losses)
    rates = totals / np.maximum(sizes, 1)
    p_values = special.bdtrc(np.floor(totals) - 1, sizes, alpha)  # of so many losses, at a rate of alpha
    is_high = rates >= min(_WELL_OVER * alpha, (1 + alpha) / 2)
    is_clear = p_values * np.count_nonzero(sizes) < _BY_CHANCE
    over = np.flatnonzero(is_high & is_clear)
    clearest = over[np.argsort(p_values[over], kind="stable")][:_MOST_NAMED]
    listed = ", ".join(
        f"{excerpt(repr(groups.names[place]))} ({rates[place]:.0%} of {sizes[place]})" for place in clearest
    )
    if len(over) > len(clearest):
        listed += f" and {len(over) - len(clearest)} more"
    return listed


def decide_held_out(
    every_item: CalibrationSet, gate: Gate, training: Training | None, fit: FitGate
) -> DecisionsWithTruth:
    """Decide the calibration items that nothing was learned from, and any failures by cross-fitting."""
    decided = DecisionsWithTruth(every_item.items, gate.decide(every_item.items), every_item.truth)
    if training is None:
        return decided
    if training.training_set is None:
        return decided.take(training.certifying)
    _cross_fit(decided, every_item, training.certifying, training.training_set, fit)
    return decided.take(np.union1d(training.certifying, np.flatnonzero(every_item.truth.wrong)))


def _cross_fit(
    decided: DecisionsWithTruth,
    every_item: CalibrationSet,
    certifying: Integers,
    training_set: TrainingSet,
    fit: FitGate,
) -> None:
    """Replace the decision on each failure with that of a score which never saw it.

    For each fold of the failures, a score is trained without them and given a threshold. Both are then
    dropped.
    """
    truth = every_item.truth
    draws, order = shuffled_draws(every_item.items, generator_for(every_item.items, truth))
    taught_failures = training_set.numbers[truth.wrong[training_set.numbers]]
    failing_draws = order[np.isin(order, draws.of_bundle[taught_failures])]
    n_folds = min(_FOLDS, len(failing_draws))
    if n_folds < 2:
        return
    for fold_draws in np.array_split(failing_draws, n_folds):
        left_out = draws.bundles_of(fold_draws)
        if not np.any(truth.correct[np.setdiff1d(training_set.numbers, left_out)]):
            left_out = left_out[truth.wrong[left_out]]  # there would be no success to learn from
        score = training_set.train(without=left_out)
        fold = np.intersect1d(left_out, taught_failures)
        for_threshold = every_item.take(certifying)
        unseen = every_item.items.take(fold)
        for episodes in (for_threshold.items, unseen):
            assert isinstance(episodes, Episodes)
            episodes.track(LEARNED, score.follow(episodes))
        decided.decisions.put(fold, fit(for_threshold).decide(unseen))


def with_episode_figures(
    figures: Figures, held_out: DecisionsWithTruth, every_item: CalibrationSet, fit: FitGate
) -> Figures:
    """Add the share of steps that the gate spares of failed episodes, and how a time limit would do."""
    served = held_out.in_service()
    if served is None or not isinstance(served.items, Episodes) or not served.truth.wrong.any():
        return figures
    episodes = served.items
    added: dict[str, float | None] = {"steps_spared": episodes.steps_spared(served.decisions, served.truth)}
    try:
        time_limit = fit(CalibrationSet(every_item.items, every_item.truth, ["clock"]))
    except NotEnoughEvidenceError:
        added |= {"caught_by_clock": None, "steps_spared_by_clock": None}
    else:
        added |= episodes.clock_figures(time_limit.decide(episodes), served.truth)
    return figures.model_copy(update=added)


def for_all_items(
    figures: Figures,
    by_segment: dict[str, SegmentFigures],
    held_out: DecisionsWithTruth,
    every_item: CalibrationSet,
    gate: Gate,
) -> tuple[Figures, dict[str, SegmentFigures]]:
    """Make figures from held-out items speak for all the items.

    Every segment gets an entry, and the answer rates are taken at the true share of failures.
    """
    whole = DecisionsWithTruth(every_item.items, gate.decide(every_item.items), every_item.truth)
    held_out_parts = dict(held_out.by_segment())
    segments = {}
    for name, part in whole.by_segment():
        known = by_segment.get(name, SegmentFigures(n=0, answer_rate=None, observed_error=None))
        n = known.n if name in gate.description.segments else part.items.draws.size
        answer_rate = _answer_rate(held_out_parts[name], part) if name in held_out_parts else None
        segments[name] = known.model_copy(update={"n": n, "answer_rate": answer_rate})
    return figures.model_copy(update={"answer_rate": _answer_rate(held_out, whole)}), segments


def _answer_rate(held_out: DecisionsWithTruth, whole: DecisionsWithTruth) -> float | None:
    """Estimate the share of `whole` that is answered. Held-out episodes may have too many failures."""
    answered = held_out.decisions.answered
    correct = held_out.truth.correct
    if len(answered) == 0:
        return None
    if not isinstance(held_out.items, Episodes) or correct.all() or not correct.any():
        return float(answered.mean())
    success_rate = whole.truth.correct.mean()
    return float(success_rate * answered[correct].mean() + (1 - success_rate) * answered[~correct].mean())

"""Splitting a calibration's draws into those that teach and those that certify, and learning from the first.

No draw does both, and nothing is fitted again afterwards: either would void the promise.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.deciding.calibration.pipeline import InputsWithTruth
from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.guarantees.base import Guarantee
from demur.deciding.learned import episode_score
from demur.deciding.learned.episode_score import Lesson
from demur.deciding.learned.fitted import Learned
from demur.deciding.learned.item_score import ItemScore, most_fitting_rows
from demur.deciding.learned.novelty import Reference, most_reference_rows
from demur.deciding.learned.timing import find_rhythm, usual_inputs
from demur.errors import excerpt
from demur.scoring.items.draws import Draws
from demur.scoring.items.episodes import Episodes
from demur.scoring.items.scored import LEARNED, Items
from demur.scoring.items.truth import Truth
from demur.scoring.kinds.base import ScoreRequest
from demur_core.arrays import Integers
from demur_core.calibration.conformal import as_written, items_needed
from demur_core.calibration.seeding import seed_from
from demur_core.errors import InputError, NotEnoughEvidenceError
from demur_core.rollouts.episode import FEATURES

LEAST_EPISODES = 3  # of each outcome, to fit on
ENOUGH_FAILURES = 15  # for a learned score to be the best choice

_ITEM_SHARE = 0.2


class Learning(NamedTuple):
    learned: Learned
    certifying: Integers  # the bundles of the draws that taught nothing
    lesson: Lesson | None  # where every failure was fitted on, so that only cross-fitting can judge it
    remarks: list[str]


def check(asked: CalibrateRequest, guarantee: Guarantee, items: Items, scores: Sequence[str]) -> None:
    drops_by_score = guarantee.answer_keeps_the_object and items.object_classes is not None
    if LEARNED in scores and guarantee.needs == "values" and not drops_by_score:
        raise InputError(("score",), f"cannot be learned under {guarantee.name}, whose gate reads no score")
    if LEARNED in scores and asked.labels is None and asked.correct is None:
        raise InputError(("correct",), "is required: a learned score needs failures to learn from")
    if asked.novelty is None:
        return
    if guarantee.name == "recall":
        raise InputError(("novelty",), "cannot go with recall, where to abstain is to miss; leave it out")
    if guarantee.ranks_good_items and asked.novelty >= guarantee.alpha:
        raise InputError(("novelty",), f"is taken out of alpha, so it must be below {guarantee.alpha}")


def _named_scores(asked: CalibrateRequest, request: ScoreRequest) -> Sequence[str | None]:
    return asked.score if isinstance(asked.score, list) else [asked.score or request.score]


def fits_a_regression(asked: CalibrateRequest, request: ScoreRequest) -> bool:
    """Say whether calibrating will import scikit-learn, which a worker should not keep."""
    return request.kind_name != "rollouts" and LEARNED in _named_scores(asked, request)


def seconds(asked: CalibrateRequest, request: ScoreRequest) -> float:
    """What learning takes at most, from the shapes alone."""
    named = _named_scores(asked, request)
    if request.kind_name == "rollouts":
        return 2.0 if asked.novelty or LEARNED in named or "auto" in named else 0.0
    rows, width = request.extent()[1], request.n_features()
    fitting = 0.05 + rows * (1e-5 + 2e-7 * width) if LEARNED in named else 0
    return fitting + (1e-7 * rows * (width + 20) if asked.novelty else 0)


def is_best(asked: CalibrateRequest, guarantee: Guarantee, episodes: Episodes, truth: Truth) -> bool:
    """Whether there are failures to learn from, and successes to spare in each segment that certifies."""
    if not guarantee.ranks_good_items:
        return False
    teaching = _teaching_episodes(asked, guarantee, episodes, truth, 1)
    n_good = np.count_nonzero(truth.correct[teaching])
    return bool(min(n_good, len(teaching) - n_good) >= ENOUGH_FAILURES)


def learn(asked: CalibrateRequest, guarantee: Guarantee, labelled: InputsWithTruth) -> Learning | None:
    items = labelled.measured.items
    if LEARNED not in labelled.scores and asked.novelty is None:
        return None
    if LEARNED in labelled.scores and not labelled.truth.wrong.any():
        raise NotEnoughEvidenceError("A learned score needs failures to learn from, and there are none.")
    width = labelled.request.n_features()
    if asked.novelty is not None and width < 2:
        raise InputError(
            ("novelty",), "needs features of two columns or more in the inputs, such as embeddings"
        )
    if isinstance(items, Episodes):
        return _from_episodes(asked, guarantee, labelled, items)
    return _from_items(asked, guarantee, labelled)


def _from_items(asked: CalibrateRequest, guarantee: Guarantee, labelled: InputsWithTruth) -> Learning:
    request, measured, scores, truth, _ = labelled
    items, width, remarks = measured.items, request.n_features(), []
    per_bundle = (
        items.bundles is not None
        and request.features is not None
        and len(request.features) == items.n_bundles
    )
    learned = Learned(width, per_bundle)
    features, used = learned.features_of(request, items), 0
    draws, order = shuffled_draws(items, generator_for(items, truth, request.features))

    def first(share: float, most_rows: int) -> int:
        return max(1, min(int(share * len(order)), most_rows * len(order) // len(items)))

    if LEARNED in scores:
        used, usual = first(_ITEM_SHARE, most_fitting_rows(width)), request.usable_score(measured, None)
        score = ItemScore.fit(items, truth, features, draws.bundles_of(order[:used]), usual)
        learned = replace(learned, score=score)
        if not score.parts.is_fitted:
            remarks.append(
                f"Nothing was learned that clearly beats {usual}, so that is the score. Naming it in place "
                "of learned would certify on all the rows."
            )
    if asked.novelty is not None:
        most = most_reference_rows(width)
        used = max(used, first(0.5, most))
        rows = items.rows_of(draws.bundles_of(order[:used]))
        rows = rows[truth.correct[rows]] if guarantee.ranks_good_items else rows
        learned = replace(learned, reference=Reference.of(features[rows[:most]], asked.novelty))
    return Learning(learned, np.sort(draws.bundles_of(order[used:])), None, remarks)


def _from_episodes(
    asked: CalibrateRequest, guarantee: Guarantee, labelled: InputsWithTruth, episodes: Episodes
) -> Learning:
    correct, learns, remarks = labelled.truth.correct, LEARNED in labelled.scores, []
    if guarantee.ranks_good_items:
        set_aside = _teaching_episodes(asked, guarantee, episodes, labelled.truth, len(labelled.scores))
        usual = set_aside[correct[set_aside]]
        teaching = set_aside if learns else usual
    else:
        draws, order = shuffled_draws(episodes, generator_for(episodes, labelled.truth))
        usual = teaching = np.sort(draws.bundles_of(order[: len(order) // 2]))
    n_good, n_failed = int(correct[teaching].sum()), int((~correct[teaching]).sum())
    if min(n_good, n_failed if learns else n_good) < LEAST_EPISODES:
        those = episodes.countings[-1].called("episodes")
        raise NotEnoughEvidenceError(
            f"Learning needs {LEAST_EPISODES} successful episodes{' and as many failures' * learns} beyond "
            f"the {those} that set the threshold, and "
            f"has {n_good}{f' and {n_failed}' * learns}. Send more, or "
            f"raise alpha{' or novelty' * bool(asked.novelty)}."
        )
    learned, lesson = Learned(0), None
    if learns:
        lesson = episode_score.prepare(episodes, correct, teaching, as_written(guarantee.alpha))
        learned = Learned(len(lesson.inputs.feature_centre), score=lesson.score())
        if lesson.left_out:
            names = excerpt(", ".join(name or "features" for name in lesson.left_out), 200)
            remarks.append(
                f"Most episodes have no value of these, so the learned score leaves them out: {names}."
            )
        if n_failed < ENOUGH_FAILURES:
            remarks.append(f"Only {n_failed} failures were learned from, so a plain score may do better.")
    if asked.novelty is not None:
        lengths, width = (
            [episodes.updates[n].progress.lengths() for n in usual],
            labelled.request.n_features(),
        )
        if FEATURES not in (inputs := usual_inputs(lengths)):
            raise InputError(("novelty",), "needs features in every episode")
        rows = episodes.sample_features(usual, most_reference_rows(width))
        reference = Reference.of(rows, asked.novelty, find_rhythm(episodes, lengths, inputs))
        learned = replace(learned, n_features=width, reference=reference)
    certifying = np.setdiff1d(np.arange(len(episodes)), teaching)
    return Learning(learned, certifying, lesson if guarantee.ranks_good_items else None, remarks)


def _teaching_episodes(
    asked: CalibrateRequest, guarantee: Guarantee, episodes: Episodes, truth: Truth, n_scores: int
) -> Integers:
    """Choose the episodes that an alarm may learn from, in whole draws.

    Draws with no success set no threshold, so all of them teach. Of the others a random half does, or fewer
    where the rest of a segment could then set no threshold.
    """
    draws, order = shuffled_draws(episodes, generator_for(episodes, truth))
    segments_of_draw = _segments_with_a_success(asked, episodes, truth, draws)
    sizes = Counter(segment for segments in segments_of_draw.values() for segment in segments)
    needed = _draws_needed(asked, guarantee, n_scores)
    to_spare = {
        segment: min(size // 2, size - needed) if size >= needed else size // 2
        for segment, size in sizes.items()
    }
    has_success = np.bincount(draws.of_bundle, truth.correct) > 0
    teaching = np.flatnonzero(~has_success).tolist()
    for draw in order.tolist():
        segments = segments_of_draw.get(draw, set())
        if segments and all(to_spare[segment] > 0 for segment in segments):
            teaching.append(draw)
            to_spare |= {segment: to_spare[segment] - 1 for segment in segments}
    return np.sort(draws.bundles_of(np.array(teaching, np.int64)))


def _segments_with_a_success(
    asked: CalibrateRequest, episodes: Episodes, truth: Truth, draws: Draws
) -> dict[int, set[int]]:
    """Give, for each draw that has a whole successful episode, the segments whose thresholds it bears on."""
    segment_of = np.zeros(len(episodes), np.int64)
    if asked.per_segment and episodes.segments is not None:
        segment_of = episodes.segments.of
    bearing = truth.correct if episodes.partial is None else truth.correct & ~episodes.partial
    found: dict[int, set[int]] = {}
    for draw, segment in zip(draws.of_bundle[bearing].tolist(), segment_of[bearing].tolist(), strict=True):
        found.setdefault(draw, set()).add(segment)
    return found


def _draws_needed(asked: CalibrateRequest, guarantee: Guarantee, n_scores: int) -> int:
    novelty = as_written(asked.novelty or 0)
    level_of_each_score = (as_written(guarantee.alpha) - novelty) / n_scores
    return max(items_needed(level) for level in (level_of_each_score, novelty) if level)


_SEEDING_COLUMNS = 4
_POPULAR = 2  # times the usual number of copies


def generator_for(items: Items, truth: Truth, features: NDArray[Any] | None = None) -> np.random.Generator:
    """Make a random generator that the data themselves seed."""
    known = [
        *items.scores.values(),
        truth.correct,
        truth.classes,
        truth.targets,
        None if features is None else features[:, :_SEEDING_COLUMNS],
    ]
    return np.random.default_rng(seed_from(*(each for each in known if each is not None)))


def shuffled_draws(items: Items, generator: np.random.Generator) -> tuple[Draws, Integers]:
    """Give the draws that a split must keep whole, and a random order in which to set them aside.

    Popular inputs come last. Set aside, one that is wrong would be hidden from the promise.
    """
    draws = items.countings[-1]
    order = generator.permutation(draws.size)
    if items.copies is None:
        return draws, order
    first_bundles = np.unique(items.draws.of_bundle, return_index=True)[1]
    n_copies = np.bincount(draws.of_bundle[first_bundles])
    is_popular = n_copies > _POPULAR * np.median(n_copies)
    return draws, order[np.argsort(is_popular[order], kind="stable")]

"""Splitting a calibration's draws into those that teach and those that certify, and learning from the first.

A learned score, and the reference for novelty, are fitted on the *teaching* draws. The gate's threshold is
then set on the *certifying* ones. No draw does both, and nothing is fitted again afterwards: either would
void the promise. A *draw* is an independent part of the sample, so every split here keeps a subject, and a
set of exact copies, whole.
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
from demur.deciding.learned.episode_score import TrainingSet
from demur.deciding.learned.fitted import LearnedModels
from demur.deciding.learned.item_score import ItemScore, most_fitting_rows
from demur.deciding.learned.novelty import NoveltyReference, most_reference_rows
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

# The most of the draws that are set aside, where the items are not episodes.
_SHARE_FOR_A_SCORE = 0.2
_SHARE_FOR_NOVELTY = 0.5

_SEEDING_COLUMNS = 4  # of the features, which go into the seed of a split
_POPULAR = 2  # an input is popular if it has over so many times the median number of copies


class Training(NamedTuple):
    """What was learned, and which of the calibration's bundles are left to fit the gate on."""

    learned: LearnedModels
    certifying: Integers  # the bundles of the draws that taught nothing
    # Kept where every failure taught the score. Measuring it then takes training again without some of them.
    training_set: TrainingSet | None
    remarks: list[str]


def check(body: CalibrateRequest, guarantee: Guarantee, items: Items, scores: Sequence[str]) -> None:
    """Refuse a learned score, or novelty, that the guarantee or the labels leave no room for."""
    drops_objects_by_score = guarantee.answer_keeps_the_object and items.object_classes is not None
    reads_a_score = guarantee.needs != "values" or drops_objects_by_score
    if LEARNED in scores and not reads_a_score:
        raise InputError(("score",), f"cannot be learned under {guarantee.name}, whose gate reads no score")
    if LEARNED in scores and body.labels is None and body.correct is None:
        raise InputError(("correct",), "is required: a learned score needs failures to learn from")
    if body.novelty is None:
        return
    if guarantee.name == "recall":
        raise InputError(("novelty",), "cannot go with recall, where to abstain is to miss; leave it out")
    if guarantee.ranks_good_items and body.novelty >= guarantee.alpha:
        raise InputError(("novelty",), f"is taken out of alpha, so it must be below {guarantee.alpha}")


def _named_scores(body: CalibrateRequest, request: ScoreRequest) -> Sequence[str | None]:
    return body.named_scores or [request.score]


def fits_a_regression(body: CalibrateRequest, request: ScoreRequest) -> bool:
    """Say whether calibrating will import scikit-learn, which a worker should not keep."""
    return request.kind_name != "rollouts" and LEARNED in _named_scores(body, request)


def seconds(body: CalibrateRequest, request: ScoreRequest) -> float:
    """Estimate the most that learning takes, from the shapes alone. The factors are seconds."""
    named = _named_scores(body, request)
    if request.kind_name == "rollouts":
        may_learn = body.novelty or LEARNED in named or "auto" in named
        return 2.0 if may_learn else 0.0
    _, n_rows = request.extent()
    width = request.n_features()
    total = 0.0
    if LEARNED in named:
        total += 0.05 + n_rows * (1e-5 + 2e-7 * width)
    if body.novelty:
        total += 1e-7 * n_rows * (width + 20)
    return total


def is_best(body: CalibrateRequest, guarantee: Guarantee, episodes: Episodes, truth: Truth) -> bool:
    """Say whether `auto` should learn a score: there must be enough failures, and successes to spare."""
    if not guarantee.ranks_good_items:
        return False
    teaching = _teaching_episodes(body, guarantee, episodes, truth, 1)
    n_good = np.count_nonzero(truth.correct[teaching])
    return bool(min(n_good, len(teaching) - n_good) >= ENOUGH_FAILURES)


def learn(body: CalibrateRequest, guarantee: Guarantee, inputs: InputsWithTruth) -> Training | None:
    """Fit what the body asks to have learned, or return None if it asks for nothing."""
    items = inputs.measured.items
    if LEARNED not in inputs.scores and body.novelty is None:
        return None
    if LEARNED in inputs.scores and not inputs.truth.wrong.any():
        raise NotEnoughEvidenceError("A learned score needs failures to learn from, and there are none.")
    width = inputs.request.n_features()
    if body.novelty is not None and width < 2:
        raise InputError(
            ("novelty",), "needs features of two columns or more in the inputs, such as embeddings"
        )
    if isinstance(items, Episodes):
        return _from_episodes(body, guarantee, inputs, items)
    return _from_items(body, guarantee, inputs)


def _from_items(body: CalibrateRequest, guarantee: Guarantee, inputs: InputsWithTruth) -> Training:
    """Learn from the first draws of a random order. A score and a reference may use the same ones."""
    request, measured, scores, truth, _ = inputs
    items = measured.items
    width = request.n_features()
    features_per_bundle = (
        items.bundles is not None
        and request.features is not None
        and len(request.features) == items.n_bundles
    )
    learned = LearnedModels(width, features_per_bundle)
    features = learned.features_of(request, items)
    draws, order = shuffled_draws(items, generator_for(items, truth, request.features))

    def n_draws_for(share: float, most_rows: int) -> int:
        with_most_rows = most_rows * len(order) // len(items)
        return max(1, min(int(share * len(order)), with_most_rows))

    n_teaching = 0
    remarks = []
    if LEARNED in scores:
        n_teaching = n_draws_for(_SHARE_FOR_A_SCORE, most_fitting_rows(width))
        usual = request.usable_score(measured, None)
        score = ItemScore.fit(items, truth, features, draws.bundles_of(order[:n_teaching]), usual)
        learned = replace(learned, score=score)
        if not score.parts.is_fitted:
            remarks.append(
                f"Nothing was learned that clearly beats {usual}, so that is the score. Naming it in place "
                "of learned would certify on all the rows."
            )
    if body.novelty is not None:
        most_rows = most_reference_rows(width)
        n_teaching = max(n_teaching, n_draws_for(_SHARE_FOR_NOVELTY, most_rows))
        rows = items.rows_of(draws.bundles_of(order[:n_teaching]))
        if guarantee.ranks_good_items:
            rows = rows[truth.correct[rows]]
        learned = replace(learned, reference=NoveltyReference.of(features[rows[:most_rows]], body.novelty))
    certifying = np.sort(draws.bundles_of(order[n_teaching:]))
    return Training(learned, certifying, None, remarks)


def _from_episodes(
    body: CalibrateRequest, guarantee: Guarantee, inputs: InputsWithTruth, episodes: Episodes
) -> Training:
    """Learn from about half of the episodes or, under `false_alarm`, of the successes and every failure."""
    correct = inputs.truth.correct
    learns_a_score = LEARNED in inputs.scores
    # `usual` are the episodes from which a reference for novelty is made.
    if guarantee.ranks_good_items:
        set_aside = _teaching_episodes(body, guarantee, episodes, inputs.truth, len(inputs.scores))
        usual = set_aside[correct[set_aside]]
        teaching = set_aside if learns_a_score else usual
    else:
        draws, order = shuffled_draws(episodes, generator_for(episodes, inputs.truth))
        teaching = np.sort(draws.bundles_of(order[: len(order) // 2]))
        usual = teaching
    n_good = int(correct[teaching].sum())
    n_failed = len(teaching) - n_good
    _require_enough_episodes(body, episodes, n_good, n_failed if learns_a_score else None)

    learned = LearnedModels(0)
    training_set = None
    remarks = []
    if learns_a_score:
        training_set = episode_score.prepare(episodes, correct, teaching, as_written(guarantee.alpha))
        learned = LearnedModels(len(training_set.tick_maker.feature_centre), score=training_set.train())
        if training_set.left_out:
            names = excerpt(", ".join(name or "features" for name in training_set.left_out), 200)
            remarks.append(
                f"Most episodes have no value of these, so the learned score leaves them out: {names}."
            )
        if n_failed < ENOUGH_FAILURES:
            remarks.append(f"Only {n_failed} failures were learned from, so a plain score may do better.")
    if body.novelty is not None:
        width = inputs.request.n_features()
        reference = _reference_of_episodes(episodes, usual, width, body.novelty)
        learned = replace(learned, n_features=width, reference=reference)
    certifying = np.setdiff1d(np.arange(len(episodes)), teaching)
    return Training(learned, certifying, training_set if guarantee.ranks_good_items else None, remarks)


def _require_enough_episodes(
    body: CalibrateRequest, episodes: Episodes, n_good: int, n_failed: int | None
) -> None:
    """Refuse to learn from too few teaching episodes. `n_failed` is None where no failures are needed."""
    if n_good >= LEAST_EPISODES and (n_failed is None or n_failed >= LEAST_EPISODES):
        return
    needed = f"{LEAST_EPISODES} successful episodes"
    at_hand = str(n_good)
    if n_failed is not None:
        needed += " and as many failures"
        at_hand += f" and {n_failed}"
    draws = episodes.countings[-1].called("episodes")
    to_raise = "alpha or novelty" if body.novelty else "alpha"
    raise NotEnoughEvidenceError(
        f"Learning needs {needed} beyond the {draws} that set the threshold, and has {at_hand}. "
        f"Send more, or raise {to_raise}."
    )


def _reference_of_episodes(
    episodes: Episodes, usual: Integers, n_features: int, share: float
) -> NoveltyReference:
    """Make a reference for novelty from the features of some episodes."""
    lengths = [episodes.updates[number].progress.lengths() for number in usual]
    names = usual_inputs(lengths)
    if FEATURES not in names:
        raise InputError(("novelty",), "needs features in every episode")
    rows = episodes.sample_features(usual, most_reference_rows(n_features))
    return NoveltyReference.of(rows, share, find_rhythm(episodes, lengths, names))


def _teaching_episodes(
    body: CalibrateRequest, guarantee: Guarantee, episodes: Episodes, truth: Truth, n_scores: int
) -> Integers:
    """Choose the episodes that an alarm may learn from, in whole draws.

    Draws with no success set no threshold, so all of them teach. Of the others a random half does, or fewer
    where the rest of a segment could then set no threshold.
    """
    draws, order = shuffled_draws(episodes, generator_for(episodes, truth))
    segments_of_draw = _segments_with_a_success(body, episodes, truth, draws)
    sizes = Counter(segment for segments in segments_of_draw.values() for segment in segments)
    needed = _draws_needed(body, guarantee, n_scores)
    to_spare = {}
    for segment, size in sizes.items():
        to_spare[segment] = size // 2
        if size >= needed:
            to_spare[segment] = min(size // 2, size - needed)
    has_success = np.bincount(draws.of_bundle, truth.correct) > 0
    teaching = np.flatnonzero(~has_success).tolist()
    for draw in order.tolist():
        segments = segments_of_draw.get(draw, set())
        if segments and all(to_spare[segment] > 0 for segment in segments):
            teaching.append(draw)
            for segment in segments:
                to_spare[segment] -= 1
    return np.sort(draws.bundles_of(np.array(teaching, np.int64)))


def _segments_with_a_success(
    body: CalibrateRequest, episodes: Episodes, truth: Truth, draws: Draws
) -> dict[int, set[int]]:
    """Give, for each draw that has a whole successful episode, the segments whose thresholds it bears on."""
    segment_of = np.zeros(len(episodes), np.int64)
    if body.per_segment and episodes.segments is not None:
        segment_of = episodes.segments.of
    bearing = truth.correct if episodes.partial is None else truth.correct & ~episodes.partial
    segments_of_draw: dict[int, set[int]] = {}
    for draw, segment in zip(draws.of_bundle[bearing].tolist(), segment_of[bearing].tolist(), strict=True):
        segments_of_draw.setdefault(draw, set()).add(segment)
    return segments_of_draw


def _draws_needed(body: CalibrateRequest, guarantee: Guarantee, n_scores: int) -> int:
    """Count the successful draws that it takes to set a threshold for each score, and for novelty."""
    novelty = as_written(body.novelty or 0)
    level_of_each_score = (as_written(guarantee.alpha) - novelty) / n_scores
    return max(items_needed(level) for level in (level_of_each_score, novelty) if level)


def generator_for(items: Items, truth: Truth, features: NDArray[Any] | None = None) -> np.random.Generator:
    """Make a random generator that the data themselves seed, so that the same data give the same split."""
    known = [
        *items.scores.values(),
        truth.correct,
        truth.classes,
        truth.targets,
        None if features is None else features[:, :_SEEDING_COLUMNS],
    ]
    return np.random.default_rng(seed_from(*(array for array in known if array is not None)))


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

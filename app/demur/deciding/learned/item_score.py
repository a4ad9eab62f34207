"""The learned score of items that come all at once: rows, prompts, objects and claims.

It is a logistic regression on the kind's own scores, the features and the segment, which gives the chance
that an item is wrong. Where that does not clearly beat the kind's usual score, the usual score stands in for
it.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item. A
*draw* is a group of bundles that a split must keep whole, such as a subject's.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from demur.deciding.learned.segments import commonest_segments, segment_places
from demur.deciding.learned.stored import ArrayReader, ItemScoreParts
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur_core.arrays import Floats, Integers
from demur_core.checks import MAX_MAGNITUDE
from demur_core.learned import logistic
from demur_core.learned.columns import N_KNOTS
from demur_core.learned.logistic import Logistic
from demur_core.rounding import rounded

_LEAST_OF_EACH = 5  # of right items and of wrong ones, to fit on


def most_fitting_rows(n_features: int) -> int:
    """Return the most rows to fit on.

    More would teach a linear model little, and the time grows as the cube of the rows or the features,
    whichever are fewer.
    """
    return 10_000 if n_features <= 1024 else 2_500


@dataclass(frozen=True)
class ItemScore:
    """A fitted regression, or with no `model` the kind's usual score under the name `learned`."""

    parts: ItemScoreParts
    model: Logistic | None

    @classmethod
    def fit(cls, items: Items, truth: Truth, features: NDArray[Any], bundles: Integers, usual: str) -> Self:
        """Fit on some bundles, in which those of each draw must lie together.

        The model is kept only if, in cross-validation, it ranks them better than the score named `usual`.
        """
        rows = items.rows_of(bundles)
        rows = rows[truth.counted[rows] & ~np.isnan(items.scores[usual][rows])]
        rows = rows[: most_fitting_rows(features.shape[1])]
        wrong = truth.wrong[rows]
        unfitted = cls(ItemScoreParts(inputs=[usual], segments=[], is_fitted=False), None)
        if min(wrong.sum(), (~wrong).sum()) < _LEAST_OF_EACH:
            return unfitted

        inputs = [name for name, values in items.scores.items() if not np.isnan(values[rows]).any()]
        segment_names = commonest_segments(items, bundles)
        places = {name: place for place, name in enumerate(segment_names)}
        segments = _of_items(items, segment_places(items, places))
        model, out_of_fold = logistic.fit(
            _table(items, inputs)[rows],
            features[rows].astype(np.float64),
            segments[rows],
            len(segment_names),
            wrong,
            _folds(items, bundles)[rows],
        )
        if not logistic.ranks_better(out_of_fold, items.scores[usual][rows], wrong):
            return unfitted
        return cls(ItemScoreParts(inputs=inputs, segments=segment_names, is_fitted=True), model)

    @classmethod
    def read(cls, parts: ItemScoreParts, n_features: int, arrays: ArrayReader) -> Self:
        """Rebuild a stored score. Raise ValueError if its arrays do not fit its parts."""
        if not parts.is_fitted:
            return cls(parts, None)
        n_inputs = len(parts.inputs)
        model = Logistic(
            knots=arrays.take("knots", n_inputs, N_KNOTS),
            score_centre=arrays.take("score_centre", n_inputs),
            score_scale=arrays.take("score_scale", n_inputs),
            score_weights=arrays.take("score_weights", 2 * n_inputs, 1),
            feature_centre=arrays.take("feature_centre", n_features),
            feature_weights=arrays.take("feature_weights", n_features, 1),
            intercepts=arrays.take("intercepts", len(parts.segments) + 1),
        )
        return cls(parts, model)

    def arrays(self) -> dict[str, Floats]:
        return {} if self.model is None else self.model._asdict()

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.parts.segments)}

    def scores(self, items: Items, features: NDArray[Any]) -> Floats:
        """Return each item's learned score, given a row of features for each."""
        if self.model is None:
            return items.scores.get(self.parts.inputs[0], np.full(len(items), np.nan))
        segments = _of_items(items, segment_places(items, self._places))
        return rounded(self.model.chances(_table(items, self.parts.inputs), features, segments))


def _folds(items: Items, bundles: Integers) -> Integers:
    """Give each item its fold for cross-validation, by dealing out whole draws in turn."""
    draw_of = items.countings[-1].of_bundle[bundles]
    begins_a_draw = np.diff(draw_of, prepend=draw_of[0]) != 0
    folds = np.zeros(items.n_bundles, np.int64)
    folds[bundles] = np.cumsum(begins_a_draw) % logistic.FOLDS
    return _of_items(items, folds)


def _table(items: Items, names: list[str]) -> Floats:
    """Stack the named scores as columns. One that the items lack is null."""
    columns = [items.scores[name] if name in items.scores else np.full(len(items), np.nan) for name in names]
    return np.stack(columns, axis=1).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)


def _of_items(items: Items, of_bundles: Integers) -> Integers:
    """Give each item the value of its bundle."""
    return of_bundles if items.bundles is None else of_bundles[items.bundles.of_item]

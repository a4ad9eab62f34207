"""The learned score of items that come all at once: rows, prompts, objects and claims."""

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

_LEAST_OF_EACH = 5  # right and wrong items


def most_fitting_rows(n_features: int) -> int:
    """More would teach a linear model little, and the time grows as the cube of the lesser number."""
    return 10_000 if n_features <= 1024 else 2_500


@dataclass(frozen=True)
class ItemScore:
    parts: ItemScoreParts
    model: Logistic | None

    @classmethod
    def fit(cls, items: Items, truth: Truth, features: NDArray[Any], bundles: Integers, usual: str) -> Self:
        """On those bundles, which also choose between the model and the kind's `usual` score."""
        rows = items.rows_of(bundles)
        rows = rows[truth.counted[rows] & ~np.isnan(items.scores[usual][rows])]
        rows = rows[: most_fitting_rows(features.shape[1])]
        wrong, unfitted = (
            truth.wrong[rows],
            cls(ItemScoreParts(inputs=[usual], segments=[], is_fitted=False), None),
        )
        if min(wrong.sum(), (~wrong).sum()) < _LEAST_OF_EACH:
            return unfitted
        inputs = [name for name, values in items.scores.items() if not np.isnan(values[rows]).any()]
        names = commonest_segments(items, bundles)
        segments = _of_items(items, segment_places(items, {name: n for n, name in enumerate(names)}))
        draw_of = items.countings[-1].of_bundle[bundles]  # which come draw by draw
        folds = np.zeros(items.n_bundles, np.int64)
        folds[bundles] = np.cumsum(np.diff(draw_of, prepend=draw_of[0]) != 0) % logistic.FOLDS
        model, out_of_fold = logistic.fit(
            _table(items, inputs)[rows],
            features[rows].astype(np.float64),
            segments[rows],
            len(names),
            wrong,
            _of_items(items, folds)[rows],
        )
        if not logistic.ranks_better(out_of_fold, items.scores[usual][rows], wrong):
            return unfitted
        return cls(ItemScoreParts(inputs=inputs, segments=names, is_fitted=True), model)

    @classmethod
    def read(cls, parts: ItemScoreParts, n_features: int, arrays: ArrayReader) -> Self:
        n = len(parts.inputs)
        shapes = (
            (n, N_KNOTS),
            (n,),
            (n,),
            (2 * n, 1),
            (n_features,),
            (n_features, 1),
            (len(parts.segments) + 1,),
        )
        taken = (arrays.take(name, *shape) for name, shape in zip(Logistic._fields, shapes, strict=True))
        return cls(parts, Logistic(*taken) if parts.is_fitted else None)

    def arrays(self) -> dict[str, Floats]:
        return {} if self.model is None else self.model._asdict()

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.parts.segments)}

    def scores(self, items: Items, features: NDArray[Any]) -> Floats:
        if self.model is None:
            return items.scores.get(self.parts.inputs[0], np.full(len(items), np.nan))
        segments = _of_items(items, segment_places(items, self._places))
        return rounded(self.model.chances(_table(items, self.parts.inputs), features, segments))


def _table(items: Items, names: list[str]) -> Floats:
    columns = [items.scores[name] if name in items.scores else np.full(len(items), np.nan) for name in names]
    return np.stack(columns, axis=1).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)


def _of_items(items: Items, of_bundles: Integers) -> Integers:
    return of_bundles if items.bundles is None else of_bundles[items.bundles.of_item]

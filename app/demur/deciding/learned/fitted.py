"""All that one version has learned, and applying it to a request's items.

`calibration/learning.py` fits a learned score, a reference for novelty, or both. Before a gate decides, they
add the scores `learned` and `novelty` to those that the kind measured.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from demur.deciding.learned.episode_score import EpisodeScore
from demur.deciding.learned.item_score import ItemScore
from demur.deciding.learned.novelty import NoveltyReference
from demur.deciding.learned.stored import ArrayReader, LearnedParts
from demur.scoring.items.episodes import Episodes
from demur.scoring.items.scored import LEARNED, NOVELTY, Items
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.features import check_rows
from demur.scoring.kinds.measurement import Measurement
from demur_core.arrays import Floats
from demur_core.learned import detector, loops


@dataclass(frozen=True)
class LearnedModels:
    """Holds a version's learned score and its reference for novelty. Either may be absent."""

    n_features: int  # the columns of features that they read
    features_per_bundle: bool = False  # a row for each image or response, and not for each of its items
    score: ItemScore | EpisodeScore | None = None
    reference: NoveltyReference | None = None

    @classmethod
    def read(cls, parts: LearnedParts, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Rebuild what was stored, and load its compiled loops, so that no request waits for them.

        Raise ValueError unless the arrays are just those that the parts call for.
        """
        reader = ArrayReader(arrays)
        score: ItemScore | EpisodeScore | None = None
        if parts.items:
            score = ItemScore.read(parts.items, parts.n_features, reader)
            loops.load_for_items()
        elif parts.episodes:
            score = EpisodeScore.read(parts.episodes, parts.n_features, reader)
            loops.load_for_episodes()
        reference = None
        if parts.novelty:
            reference = NoveltyReference.read(parts.novelty, parts.n_features, reader)
            loops.load_for_novelty()
        reader.finish()
        return cls(parts.n_features, parts.features_per_bundle, score, reference)

    def for_scores(self, scores: Sequence[str]) -> Self | None:
        """Drop the learned score unless the gate reads it. Return None if nothing is left."""
        if LEARNED in scores:
            return self
        if self.reference is None:
            return None
        return replace(self, score=None)

    def parts(self) -> LearnedParts:
        """Return what is stored in the version's definition."""
        score = self.score
        return LearnedParts(
            n_features=self.n_features,
            features_per_bundle=self.features_per_bundle,
            items=score.parts if isinstance(score, ItemScore) else None,
            episodes=score.parts if isinstance(score, EpisodeScore) else None,
            novelty=self.reference.parts if self.reference else None,
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return what is stored beside the definition, by name."""
        arrays: dict[str, NDArray[Any]] = {}
        for model in (self.score, self.reference):
            if model is not None:
                arrays |= model.arrays()
        return arrays

    @cached_property
    def inputs(self) -> list[str]:
        """The kind's scores that the learned score is made of. A request must share their traits."""
        if isinstance(self.score, EpisodeScore):
            return [f"max_{signal}" for signal in self.score.parts.warm_ups]
        return self.score.parts.inputs if self.score else []

    @property
    def reads_segments(self) -> bool:
        return bool(self.score and self.score.parts.segments)

    def apply(self, request: ScoreRequest, measured: Measurement) -> None:
        """Add `learned` and `novelty` to the items' scores."""
        items = measured.items
        if isinstance(items, Episodes):
            if isinstance(self.score, EpisodeScore):
                items.track(LEARNED, self.score.follow(items))
            if self.reference is not None:
                items.track(NOVELTY, self.reference.follow(items))
            return
        features = self.features_of(request, items)
        added: dict[str, Floats] = {}
        if isinstance(self.score, ItemScore):
            added[LEARNED] = self.score.scores(items, features)
        if self.reference is not None:
            added[NOVELTY] = self.reference.scores(features)
        items.scores = {**items.scores, **added}
        if measured.shown_scores:
            measured.shown_scores = {**measured.shown_scores, **added}

    def features_of(self, request: ScoreRequest, items: Items) -> NDArray[Any]:
        """Return a row of the request's features for each item. It has no columns if none are read."""
        if request.features is None or not self.n_features:
            return np.empty((len(items), self.n_features))
        check_rows(request.features, items, self.features_per_bundle)
        if self.features_per_bundle and items.bundles:
            return request.features[items.bundles.of_item]
        return request.features

    def seconds(self, request: ScoreRequest) -> float:
        """Estimate how long `apply` takes, from the shapes alone. The factors are seconds, as measured."""
        n_bundles, n_rows = request.extent()
        per_row = 0.0
        per_call = 0.0
        if self.reference is not None:
            per_row += 4e-11 * self.reference.rows.size + 5e-9 * self.n_features
            per_call += 2e-10 * self.reference.rows.size * min(n_rows, 8)
        if isinstance(self.score, EpisodeScore):
            n_terms = detector.n_terms(len(self.score.parts.warm_ups), self.score.parts.n_components)
            per_row += 5e-8 * n_terms + 1e-8 * self.n_features
            per_row += 4e-5 * n_bundles / max(n_rows, 1)
        elif self.score is not None:
            per_row += 1e-7 * len(self.inputs) + 3e-9 * self.n_features
        return n_rows * per_row + per_call

"""All that one version has learned, and applying it to a request's items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from demur.deciding.learned.episode_score import EpisodeScore
from demur.deciding.learned.item_score import ItemScore
from demur.deciding.learned.novelty import Reference
from demur.deciding.learned.stored import ArrayReader, Parts
from demur.scoring.items.episodes import Episodes
from demur.scoring.items.scored import LEARNED, NOVELTY, Items
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.features import check_rows
from demur.scoring.kinds.measurement import Measurement
from demur_core.arrays import Floats
from demur_core.learned import detector, loops


@dataclass(frozen=True)
class Learned:
    n_features: int
    features_per_bundle: bool = False
    score: ItemScore | EpisodeScore | None = None
    reference: Reference | None = None

    @classmethod
    def read(cls, parts: Parts, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Raises ValueError unless the arrays are just those that the parts call for."""
        reader, width = ArrayReader(arrays), parts.n_features
        score: ItemScore | EpisodeScore | None = None
        if parts.items:
            score = ItemScore.read(parts.items, width, reader)
            loops.load_for_items()
        elif parts.episodes:
            score = EpisodeScore.read(parts.episodes, width, reader)
            loops.load_for_episodes()
        reference = Reference.read(parts.novelty, width, reader) if parts.novelty else None
        if reference is not None:
            loops.load_for_novelty()
        reader.finish()
        return cls(width, parts.features_per_bundle, score, reference)

    def for_scores(self, scores: Sequence[str]) -> Self | None:
        """Without a learned score that the gate, given a choice, has not chosen."""
        if LEARNED in scores:
            return self
        return replace(self, score=None) if self.reference else None

    def parts(self) -> Parts:
        score = self.score
        return Parts(
            n_features=self.n_features,
            features_per_bundle=self.features_per_bundle,
            items=score.parts if isinstance(score, ItemScore) else None,
            episodes=score.parts if isinstance(score, EpisodeScore) else None,
            novelty=self.reference.parts if self.reference else None,
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {
            name: array
            for part in (self.score, self.reference)
            if part
            for name, array in part.arrays().items()
        }

    @cached_property
    def inputs(self) -> list[str]:
        """The kind's scores, whose traits a request must share."""
        if isinstance(self.score, EpisodeScore):
            return [f"max_{signal}" for signal in self.score.parts.warm_ups]
        return self.score.parts.inputs if self.score else []

    @property
    def reads_segments(self) -> bool:
        return bool(self.score and self.score.parts.segments)

    def apply(self, request: ScoreRequest, measured: Measurement) -> None:
        """Add `learned` and `novelty` to the items' scores."""
        items, added = measured.items, dict[str, Floats]()
        if isinstance(items, Episodes):
            for name, part in ((LEARNED, self.score), (NOVELTY, self.reference)):
                if part is not None and not isinstance(part, ItemScore):
                    items.track(name, part.follow(items))
            return
        features = self.features_of(request, items)
        if isinstance(self.score, ItemScore):
            added[LEARNED] = self.score.scores(items, features)
        if self.reference is not None:
            added[NOVELTY] = self.reference.scores(features)
        items.scores = {**items.scores, **added}
        measured.shown_scores = measured.shown_scores and {**measured.shown_scores, **added}

    def features_of(self, request: ScoreRequest, items: Items) -> NDArray[Any]:
        """A row for each item."""
        if request.features is None or not self.n_features:
            return np.empty((len(items), self.n_features))
        check_rows(request.features, items, self.features_per_bundle)
        return (
            request.features[items.bundles.of_item]
            if self.features_per_bundle and items.bundles
            else request.features
        )

    def seconds(self, request: ScoreRequest) -> float:
        """What applying it takes."""
        bundles, rows = request.extent()
        per_row = 0.0 if self.reference is None else 4e-11 * self.reference.rows.size + 5e-9 * self.n_features
        if isinstance(self.score, EpisodeScore):
            parts = self.score.parts
            per_row += (
                5e-8 * detector.n_terms(len(parts.warm_ups), parts.n_components) + 1e-8 * self.n_features
            )
            per_row += 4e-5 * bundles / max(rows, 1)
        elif self.score is not None:
            per_row += 1e-7 * len(self.inputs) + 3e-9 * self.n_features
        return rows * per_row + (2e-10 * self.reference.rows.size * min(rows, 8) if self.reference else 0)

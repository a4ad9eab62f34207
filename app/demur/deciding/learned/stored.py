"""The stored format of what a version has learned.

The *parts* here are small, and lie in the version's definition. They fix the names and shapes of its arrays,
which lie in an npz file beside it. A *tick* is a step of an episode's slowest stream.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from demur.reading.wire.fields import Stored

Count = Annotated[int, Field(ge=0)]


class Rhythm(Stored):
    """How an episode's inputs keep time with each other."""

    periods: dict[str, Annotated[float, Field(ge=1)]] = Field(min_length=1)  # each one's steps to a tick
    lag: Count  # the ticks by which one may be behind
    control_steps: float = Field(ge=1)  # the robot's own steps to a tick


class ItemScoreParts(Stored):
    """What a definition holds of a learned score of items."""

    inputs: list[str] = Field(min_length=1)  # the kind's scores
    segments: list[str]  # those that it tells apart
    is_fitted: bool  # if not, the score is its one input


class EpisodeScoreParts(Stored):
    """What a definition holds of a learned score of episodes."""

    warm_ups: dict[str, Count]  # the steps that each signal it reads may take to give its first value
    segments: list[str]  # those that it tells apart
    n_components: Count  # of the features
    rhythm: Rhythm


class NoveltyParts(Stored):
    """What a definition holds of a reference for novelty."""

    share: float  # of usual items that are stopped as novel
    n_rows: int = Field(ge=1)
    rhythm: Rhythm | None  # for episodes


class LearnedParts(Stored):
    """What a definition holds of all that its version has learned."""

    n_features: Count
    features_per_bundle: bool  # a row for each image or response, and not for each of its items
    items: ItemScoreParts | None = None
    episodes: EpisodeScoreParts | None = None
    novelty: NoveltyParts | None = None

    @model_validator(mode="after")
    def _has_one_score_at_most(self) -> Self:
        if self.items and self.episodes:
            raise ValueError("it has two learned scores")
        return self


class ArrayReader:
    """Hands out each array once, so that one which nothing reads is noticed. It raises ValueError."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._left = dict(arrays)

    def take(self, name: str, *shape: int, dtype: type = np.float64) -> NDArray[Any]:
        """Hand out a named array, if it is there with that shape and type, and is finite."""
        array = self._left.pop(name, None)
        if array is None or array.shape != shape or array.dtype != dtype or not np.isfinite(array).all():
            raise ValueError(f"its array {name} is missing or damaged")
        return np.array(array, order="C")

    def finish(self) -> None:
        """Refuse any arrays that were not taken."""
        if self._left:
            raise ValueError("it has fitted arrays that nothing reads")

"""What some kinds know of their items beyond the scores: classes, targets, and how the items are grouped.

`Items` holds these *views*, and gates that give sets or intervals read them. Below, B counts the items, C the
classes, and D a regressor's outputs.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur_core.arrays import Flags, Floats, Integers, rows_by_value
from demur_core.caching import computed_once
from demur_core.calibration import sets
from demur_core.calibration.quick_sets import EstimatedProbs
from demur_core.collector import without_collections

_NULL = np.float64(np.nan).tobytes()  # the one number behind every entry of `unknown_probs`
SORTED_COLUMNS = "columns"  # the trait that a calibration keeps where Demur chose its classes' order


@lru_cache(maxsize=256)
def unknown_probs(n_items: int, n_classes: int) -> Floats:
    """Give `[B, C]` probabilities that take no room, and are all NaN."""
    return np.ndarray((n_items, n_classes), np.float64, _NULL, strides=(0, 0))


class ClassView(NamedTuple):
    """A classifier's items, as prediction sets need them."""

    probs: Floats  # [B, C]; a row of NaN cannot be scored
    predicted: NDArray[Any]  # [B] column numbers; for multi-label items, [B, C] flags
    names: Sequence[str | int] | None
    order_is_guessed: bool = False  # Demur sorted the names, so a column's place means nothing to the user
    estimate: EstimatedProbs | None = None  # stands for `probs`, which are then unknown, in making sets

    @property
    def unscorable(self) -> Flags:
        """Flags for the items that have no probabilities."""
        if self.estimate is not None:
            return np.zeros(len(self.predicted), np.bool_)
        return np.isnan(self.probs[:, 0])

    def members(self, method: sets.SetMethod, thresholds: Floats) -> Flags:
        """Flag the classes whose nonconformity is at most the threshold, or their own of `[C]`.

        Multi-label items take only `lac`, and a threshold for each class.
        """
        if self.estimate is not None:
            return self.estimate.members(method, thresholds)
        if self.predicted.ndim == 2:
            return sets.likely_labels(self.probs, thresholds)
        return sets.members(self.probs, method, thresholds)

    def count_predicted_among(self, flags: Flags) -> Integers:
        """Count, for each item, the flagged classes that it is predicted to have."""
        if self.predicted.ndim == 2:  # multi-label
            return sets.sizes_of(flags & self.predicted)
        row_starts = np.arange(0, flags.size, flags.shape[1])
        return np.asarray(flags.take(row_starts + self.predicted), np.int64)

    def most_probable_first(self, flags: Flags) -> Integers:
        """List the flagged classes item by item, each item's from the most probable down."""
        if self.estimate is not None:
            return self.estimate.most_probable_first(flags)
        return sets.most_probable_first(self.probs, flags)

    def named(self, columns: Integers) -> list[Any]:
        """Return the names of some columns, or their numbers if the classes have no names."""
        numbers: list[int] = columns.tolist()
        return numbers if self.names is None else [self.names[number] for number in numbers]

    @classmethod
    def without_probs(
        cls, predicted: NDArray[Any], n_classes: int, names: Sequence[str | int] | None
    ) -> "ClassView":
        """Make a view whose probabilities have their shape, take no room, and are all unknown."""
        return cls(unknown_probs(len(predicted), n_classes), predicted, names)

    @property
    def predictions(self) -> Sequence[Any] | NDArray[Any]:
        """Each item's class, or a multi-label item's list of them, by name where there are names."""
        if self.predicted.ndim == 2:
            return _LabelLists(self)
        if self.names is None:
            return self.predicted
        if len(self.predicted) <= len(self.names):
            return self.named(self.predicted)
        # With more items than classes, it pays to look the names up in an array.
        if set(map(type, self.names)) == {int}:
            numbers: Integers = np.array(self.names, np.int64)[self.predicted]
            return numbers
        return list(np.array(self.names, object)[self.predicted].tolist())

    def take(self, rows: Integers) -> "ClassView":
        """Return the view of some rows."""
        if self.probs.strides == (0, 0):  # they are unknown, and must go on taking no room
            taken = self.without_probs(self.predicted[rows], self.probs.shape[1], self.names)
            return taken._replace(estimate=self.estimate and self.estimate.take(rows))
        return self._replace(probs=self.probs[rows], predicted=self.predicted[rows])

    @property
    def all_names(self) -> list[Any]:
        return self.named(np.arange(self.probs.shape[1]))

    def columns_of(self, names: Iterable[str | int]) -> list[int | None]:
        """Find the column of each name, or None for a name that is no class.

        Of two classes with no names, False means the first and True the second. They also mean the classes
        that are named "false" and "true".
        """
        columns = {name: column for column, name in enumerate(self.all_names)}
        words = [str(name).lower() for name in columns]
        columns_of_flags = {}
        if sorted(words) == ["false", "true"]:
            columns_of_flags = {False: words.index("false"), True: words.index("true")}
        elif self.names is None and len(columns) == 2:
            columns_of_flags = {False: 0, True: 1}
        return [columns_of_flags.get(name) if isinstance(name, bool) else columns.get(name) for name in names]


class _LabelLists(Sequence[list[Any]]):
    """The classes that each multi-label item is predicted to have. They are listed only when read."""

    def __init__(self, view: ClassView) -> None:
        self._view = view

    @computed_once
    @without_collections
    def _lists(self) -> list[list[Any]]:
        flags = self._view.predicted
        names = self._view.named(np.flatnonzero(flags) % flags.shape[1])
        ends = sets.sizes_of(np.ascontiguousarray(flags)).cumsum().tolist()
        return [names[start:end] for start, end in pairwise([0, *ends])]

    def __iter__(self) -> Iterator[list[Any]]:
        return iter(self._lists)

    def __len__(self) -> int:
        return len(self._view.predicted)

    def __getitem__(self, place: Any) -> Any:
        return self._lists[place]


class TargetView(NamedTuple):
    """A regressor's items, as prediction intervals need them. In a reply, they may lie on a GPU."""

    mean: Floats  # [B] or [B, D]
    std: Floats | None  # [B, D]
    quantiles: Floats | None = None  # [B, D, 2]: a quantile regressor's lower and upper outputs

    @property
    def outputs(self) -> Floats:
        """The means as `[B, D]`, even where there is one output."""
        return self.mean.reshape(len(self.mean), -1)

    def take(self, rows: Integers) -> "TargetView":
        """Return the view of some rows."""
        std = None if self.std is None else self.std[rows]
        quantiles = None if self.quantiles is None else self.quantiles[rows]
        return TargetView(self.mean[rows], std, quantiles)


@dataclass(frozen=True)
class Bundles:
    """The images that objects come in, or the responses that claims do. Any other item is its own bundle."""

    name: str  # what to call one, such as "image"
    items: str  # what to call its items, such as "objects"
    sizes: list[int]  # the number of items in each; items come bundle by bundle

    @cached_property
    def of_item(self) -> Integers:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def _starts(self) -> Integers:
        return np.cumsum([0, *self.sizes])

    def rows_of(self, bundles: Integers) -> Integers:
        """Return the numbers of the items in some bundles, bundle by bundle."""
        starts = self._starts[bundles]
        sizes = self._starts[bundles + 1] - starts
        starts_in_result = sizes.cumsum() - sizes
        shifts = np.repeat(starts - starts_in_result, sizes)
        return np.asarray(np.arange(sizes.sum()) + shifts)

    def take(self, bundles: Integers) -> "Bundles":
        return replace(self, sizes=[self.sizes[bundle] for bundle in bundles.tolist()])


class Groups(NamedTuple):
    """Named groups, such as segments, and who is in which."""

    names: Sequence[Any]
    of: Integers  # each member's group, as its place in `names`

    @classmethod
    def named(cls, members: Iterable[Hashable]) -> "Groups":
        """Make the groups from the name of each member's group. They are numbered as they first come."""
        places: dict[Hashable, int] = {}
        of = np.array([places.setdefault(name, len(places)) for name in members], np.int64)
        return cls(list(places), of)

    def take(self, members: Integers) -> "Groups":
        return Groups(self.names, self.of[members])

    def members(self) -> dict[Any, Integers]:
        """Return the members of each group that has any, by its name."""
        if len(self.names) == 1 and len(self.of):
            return {self.names[0]: np.arange(len(self.of))}
        return {self.names[place]: rows for place, rows in rows_by_value(self.of).items()}

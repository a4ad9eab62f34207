"""What a kind's `measure` gives: the items for the gate, and the rest of the reply.

It also names the keys of a reply, from which a request's `fields` may choose. The moments are the keys that
hold a mean or a variance for each item, which can be as large as the input.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from demur.scoring.items.decisions import Decisions
from demur.scoring.items.pixel_maps import PixelMaps
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import GateDependencies, Traits
from demur_core.arrays import Array, Flags, Floats
from demur_core.rounding import round_in_place

MOMENTS = ("mean", "epistemic_var", "aleatoric_var", "total_var", "probs", "probs_var")
# The keys of a reply. The first two always come.
FieldName = Literal[
    "kind",
    "metadata",
    "prediction",
    "mean",
    "epistemic_var",
    "aleatoric_var",
    "total_var",
    "probs",
    "probs_var",
    "uncertainty",
    "scores",
    "details",
    "decisions",
    "chance_wrong",
    "mask",
    "pixel_uncertainty",
]
# Those that a request with no `fields` gets.
ALL_FIELDS: frozenset[str] = frozenset(get_args(FieldName)) - {"chance_wrong", "pixel_uncertainty"}
BULKY_FIELDS = frozenset((*MOMENTS, "details"))


class GateNeeds(NamedTuple):
    """What a gate needs of a kind that can score in a quicker way than the one that it was calibrated on."""

    # Sorted, by score. An item that lies near one must have the very score that the slower way gives it.
    thresholds: Mapping[str, Floats] = {}
    probs: bool = False  # of every class
    exact_scores: bool = False  # of every item, as a learned score does

    @property
    def every_field(self) -> bool:
        """Whether `fields` can spare no work, so that a request costs what it would without them."""
        return self.probs or self.exact_scores


class GateDecisions(NamedTuple):
    """Holds a gate's decisions on a request's items, and the version that made them."""

    calibration: str | None  # name@version; None under a name that has only an audit
    decisions: Decisions


# Made only for a reply, and only once the decisions are known.
Details = Callable[[GateDecisions | None], dict[str, Any]]


@dataclass(slots=True)
class Measurement:
    """Holds a request's scored items, and all else that its kind has worked out of them.

    Only `items` and `default_score` are needed. Each of the rest adds something to a reply, or to a
    calibration.
    """

    items: Items
    default_score: str | None  # None where the caller must choose
    prediction: Sequence[Any] | NDArray[Any] | None = None  # the model's answer for each item
    moments: dict[str, Any] = field(default_factory=dict)  # by their names in a UQResult
    details: Details | None = None
    counts: dict[str, int] = field(default_factory=dict)  # for the reply's metadata, such as `n_passes`
    warnings: list[str] = field(default_factory=list)
    device: str = "cpu"  # that did the scoring
    shown_scores: Mapping[str, Floats] | None = None  # where they differ from those that a gate reads
    unknown: Flags | None = None  # the items with no prediction and no probabilities, if there are any
    # Pairs: the very array or mapping of scores that is on the host, and a GPU's own copy of it.
    on_device: Sequence[tuple[object, Array]] = ()
    pixels: PixelMaps | None = None  # of segmented images
    traits: Callable[[GateDependencies], Traits] | None = None  # those that only scoring shows
    is_quick: bool = False  # it has less, or less exactly, than `measure` gives
    # For each bundle, as plain values: what else labels, traits and warnings need. `restore` reads them.
    particulars: Callable[[], Sequence[Any]] | None = None


def rounded_scores(names: Iterable[str], table: Floats) -> dict[str, Floats]:
    """Round a table of scores, which has a row for each name, and return its rows by name.

    The table is changed in place.
    """
    return dict(zip(names, round_in_place(np.ascontiguousarray(table)), strict=True))


def score_table(names: Sequence[str], rows: Sequence[Mapping[str, float]]) -> dict[str, Floats]:
    """Turn a mapping of scores for each item into an array for each score. A missing score is NaN."""
    table = np.array([[row.get(name, np.nan) for row in rows] for name in names], dtype=np.float64)
    return rounded_scores(names, table)

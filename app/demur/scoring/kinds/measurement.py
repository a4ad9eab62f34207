"""What a kind's scorer gives: the items for the gate, and the rest of the reply."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from demur.scoring.items.decisions import Decisions
from demur.scoring.items.pixel_maps import PixelMaps
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import Reads, Traits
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
    calibration: str | None  # name@version; None under a name that has only an audit
    decisions: Decisions


# Made only for a reply, and only once the decisions are known.
Details = Callable[[GateDecisions | None], dict[str, Any]]


@dataclass(slots=True)
class Measurement:
    items: Items
    default_score: str | None  # None where the caller must choose
    prediction: Sequence[Any] | NDArray[Any] | None = None
    moments: dict[str, Any] = field(default_factory=dict)  # by their names in a UQResult
    details: Details | None = None
    counts: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    device: str = "cpu"
    shown_scores: Mapping[str, Floats] | None = None  # where they differ from those that a gate reads
    unknown: Flags | None = None  # the items with no prediction and no probabilities, if there are any
    # Pairs: the very array or mapping of scores that is on the host, and a GPU's own copy of it.
    on_device: Sequence[tuple[object, Array]] = ()
    pixels: PixelMaps | None = None  # of segmented images
    traits: Callable[[Reads], Traits] | None = None  # those that only scoring shows
    is_quick: bool = False  # it has less, or less exactly, than `measure` gives
    # For each bundle, as plain values: what else labels, traits and warnings need. `restore` reads them.
    particulars: Callable[[], Sequence[Any]] | None = None


def rounded_scores(names: Iterable[str], table: Floats) -> dict[str, Floats]:
    """It takes over `table`, a row per name."""
    return dict(zip(names, round_in_place(np.ascontiguousarray(table)), strict=True))


def score_table(names: Sequence[str], rows: Sequence[Mapping[str, float]]) -> dict[str, Floats]:
    """From each item's scores to each score's items. One that an item lacks is undefined."""
    table = np.array([[row.get(name, np.nan) for row in rows] for name in names], dtype=np.float64)
    return rounded_scores(names, table)

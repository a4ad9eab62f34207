"""What a kind's scorer gives: the items for the gate, and the rest of the reply."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.items.decisions import Decisions
from demur.items.scored import Items
from demur.items.traits import Reads, Traits
from demur_core.arrays import Floats
from demur_core.rounding import round_in_place


class Decided(NamedTuple):
    calibration: str  # name@version
    decisions: Decisions


# Made only for a reply, and only once the decisions are known.
Details = Callable[[Decided | None], dict[str, Any]]


@dataclass(slots=True)
class Measured:
    items: Items
    default_score: str | None  # None where the caller must choose
    prediction: Sequence[Any] | NDArray[Any] | None = None
    moments: dict[str, Any] = field(default_factory=dict)  # by their names in a UQResult
    details: Details | None = None
    counts: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    device: str = "cpu"
    shown_scores: Mapping[str, Floats] | None = None  # where they differ from those that a gate reads
    boxes: Floats | None = None  # of detected objects
    traits: Callable[[Reads], Traits] | None = None  # those that only scoring shows


def rounded_scores(names: Iterable[str], table: Floats) -> dict[str, Floats]:
    """It takes over `table`, a row per name."""
    return dict(zip(names, round_in_place(np.ascontiguousarray(table)), strict=True))


def score_table(names: Sequence[str], rows: Sequence[Mapping[str, float]]) -> dict[str, Floats]:
    """From each item's scores to each score's items. One that an item lacks is undefined."""
    table = np.array([[row.get(name, np.nan) for row in rows] for name in names], dtype=np.float64)
    return rounded_scores(names, table)

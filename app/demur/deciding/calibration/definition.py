"""The stored format: everything that is fixed when a version of a calibration is made.

`calibrate.py` writes a `Definition`, the store keeps it as JSON, and `version.py` reads it back. Beside it
lie npz files, which `pack` writes: the calibration items' scores and outcomes, and whatever was learned. A
*draw* is an independent part of the sample: a subject, or else an image, a response or a single item. Its
*loss* is its part in the rate that alpha bounds.
"""

import io
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, InstanceOf, JsonValue, model_validator

from demur.deciding.gates.base import Gate
from demur.deciding.gates.table import AnyGate
from demur.deciding.guarantees.table import AnyGuarantee
from demur.deciding.learned.stored import LearnedParts
from demur.reading.wire.fields import Stored
from demur.scoring.items.traits import is_readable
from demur.scoring.kinds.table import KINDS
from demur_core.calibration.monitoring import UNLUCKY

Arrays = Mapping[str, NDArray[Any]]

_AT_MOST_CHANCE = 0.1  # that a gate's own rate is over its `at_most`
_MOST_TRIES = 20  # to read an npz file

_Warning = InstanceOf[str]  # validated as a plain str, a Message would lose its parts


class Figures(Stored):
    """How the gate did on the calibration items."""

    answer_rate: float = Field(description="The share of the calibration items that would be answered.")
    observed_error: float = Field(description="Their own rate of what alpha bounds.")
    pooled_error: float | None = Field(
        default=None, description="That rate over all rows, objects, claims or labels, and not on average."
    )
    caught: float | None = Field(default=None, description="`false_alarm`: the share of failures stopped.")
    caught_by_clock: float | None = Field(
        default=None, description="For rollouts: the share that a bare time limit at this alpha would stop."
    )
    steps_spared: float | None = Field(
        default=None,
        description="For rollouts: the mean share of a failure's steps that come after its alarm.",
    )
    steps_spared_by_clock: float | None = Field(default=None, description="Likewise under a bare time limit.")
    recall: float | None = Field(default=None, description="Detections: the true boxes that get an answer.")
    mean_iou: float | None = Field(default=None, description="Of the right answers with their true boxes.")
    pixel_share: float | None = Field(
        default=None, description="Pixels: the share of the labelled ones that the mask holds."
    )


class SegmentFigures(Stored):
    """How the gate did on one segment's calibration items, and how many draws it had there."""

    n: int
    answer_rate: float | None
    observed_error: float | None


class Classes(Stored):
    """A classifier's classes, by which sets and labels can be read with no inputs beside them."""

    count: int
    names: list[bool | int | str] | None
    is_multi_label: bool


class Definition(Stored):
    """All that is fixed when a version is made.

    It is read strictly. A field may be added with a default, and any other change takes a new `format`.
    """

    format: Literal[3]
    kind: str
    scoring_revision: int
    options: dict[str, JsonValue]  # the kind's, which later requests are scored with
    traits: dict[str, JsonValue]  # what its inputs were like
    context: str | None
    tolerance: float | None
    guarantee: AnyGuarantee
    scores: list[str] = Field(min_length=1)
    gate: AnyGate
    figures: Figures
    statement: str
    warnings: list[_Warning]  # repeated in every reply that it decides
    on_violation: Literal["suspend", "report"]
    by_subject: bool = False  # its draws were subjects
    segments: dict[str, SegmentFigures] | None = None
    classes: Classes | None = None
    true_classes: list[bool | int | str] | None = None  # for detections: those of its true boxes
    remarks: list[_Warning] = Field(default_factory=list)  # warnings for the calibration's own reply alone
    learned: LearnedParts | None = None
    longest: dict[str, int] | None = None  # for episodes: the most steps that each input had

    @model_validator(mode="after")
    def _is_scored_as_this_release_would(self) -> Self:
        if self.kind not in KINDS or self.scoring_revision > KINDS[self.kind].scoring_revision:
            raise ValueError("its kind, or the way that it is scored, is unknown")
        if not all(map(is_readable, self.traits.values())):
            raise ValueError("it holds requests to a trait of a form that is unknown")
        return self

    @property
    def is_adaptive(self) -> bool:
        return self.gate.description.is_adaptive

    @property
    def shown_score(self) -> str | list[str]:
        """The gated score's name as replies show it: a list only where there are several."""
        return self.scores[0] if len(self.scores) == 1 else self.scores

    @property
    def loses_shares(self) -> bool:
        """Whether a draw's loss may lie between 0 and 1, and not be all or nothing."""
        if self.by_subject or self.guarantee.is_per_pixel:
            return True
        if KINDS[self.kind].bundles_of_items is not None and self.guarantee.needs == "values":
            return True  # an image loses a share of its objects
        has_one_label = self.classes is not None and not self.classes.is_multi_label
        return self.guarantee.loses_shares_of_labels and not has_one_label

    @property
    def unlucky(self) -> float:
        """The chance allowed that one of its promises is over the rate that feedback bets against."""
        return UNLUCKY / max(len(self.gate.description.segments), 1)

    def at_most(self, gate: Gate) -> float | None:
        """Bound a gate's true rate at 90% confidence. None unless alpha is an average over calibrations."""
        return self.guarantee.own_rate(gate, _AT_MOST_CHANCE, self.loses_shares)

    def tested_rate(self, gate: Gate) -> float:
        """Give the rate that feedback on its gate, or on a segment's, bets against."""
        return self.guarantee.tested_rate(gate, self.unlucky, self.loses_shares)


def pack(arrays: Arrays) -> bytes:
    """Write named arrays as the bytes of an npz file, which hold numbers and never a pickle."""
    packed = io.BytesIO()
    # np.savez takes allow_pickle only from NumPy 2.2 on. Before that, it stores it as one more array.
    with zipfile.ZipFile(packed, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)
    return packed.getvalue()


def unpack(packed: bytes) -> Arrays:
    """Read back what `pack` wrote. Raise ValueError if it is damaged."""
    try:
        for _ in range(_MOST_TRIES - 1):
            # NumPy reads headers with `ast`, which in Python 3.11 can fail when two threads use it at once.
            with suppress(SystemError):
                return _load(packed)
        return _load(packed)
    except Exception as error:  # zipfile and NumPy each have several of their own
        raise ValueError("its arrays are damaged") from error


def _load(packed: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(packed), allow_pickle=False))

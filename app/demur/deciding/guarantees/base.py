"""What every guarantee has: its options, `fit`, `losses` and `statement`.

A *guarantee* is a promise that some rate is at most `alpha`, with the way to fit a gate that keeps it. The
rate is the mean *loss* of the *draws*, which are the independent parts of a sample: subjects, or else images,
responses or single items. `fit` makes the gate from labelled items. `losses` then measures the rate, both on
those items and on later feedback.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from demur.deciding.gates.base import Gate
from demur.errors import Option
from demur.reading.wire.fields import Schema
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.draws import Draws, mean_of_each
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import Outlier
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import Groups
from demur_core.arrays import Flags, Floats, Integers
from demur_core.calibration.conformal import as_written

Level = Annotated[float, Field(ge=1e-9, lt=1)]
# What the labels must tell of each item: whether it is right, its true value, or nothing.
TruthNeeded = Literal["verdicts", "values", "nothing"]
LIKE_THESE = "for new inputs like the calibration ones"


class CalibrationSet(NamedTuple):
    """The labelled items that a gate is fitted on."""

    items: Items
    truth: Truth
    scores: Sequence[str]  # the names of those that the gate may read
    # Some options are read off the items, such as which action column is a gripper's. These are the items
    # without any one of which those would have come out otherwise. A new one like them is stopped.
    decisive: Flags | bool = False
    # For each episode, any trait in which it is far from the others. A new one like it is stopped too.
    outliers: Sequence[Outlier | None] = ()

    @property
    def stopped_if_new(self) -> Flags | bool:
        """Flags for the items that a calibration on the others alone would stop, whatever their score."""
        if not self.outliers:
            return self.decisive
        is_outlier: Flags = np.array([outlier is not None for outlier in self.outliers])
        return is_outlier | self.decisive

    def take(self, bundles: Integers) -> "CalibrationSet":
        """Return some whole bundles, by their numbers."""
        rows = self.items.rows_of(bundles)
        return CalibrationSet(
            items=self.items.take(bundles),
            truth=self.truth.take(rows, bundles),
            scores=self.scores,
            decisive=self.decisive if isinstance(self.decisive, bool) else self.decisive[rows],
            outliers=[self.outliers[number] for number in bundles] if self.outliers else (),
        )


class Losses(NamedTuple):
    """Holds a loss from 0 to 1 for each draw that bears on the promise. Alpha bounds their mean."""

    values: Floats
    classes: Integers | None = None  # each loss's class, where the promise is made for each
    are_independent: bool = True  # false where one draw has a loss in each of several classes
    names: Sequence[object] | None = None  # where `classes` are places in these, and not columns

    @classmethod
    def by_class(cls, draws: Draws, rows: Integers, classes: Groups, lost: Flags) -> "Losses":
        """Give each draw a loss in each class: the share of its `rows` of that class that are lost."""
        n_classes = max(len(classes.names), 1)
        draw_and_class = draws.of_item[rows] * n_classes + classes.of[rows]
        pairs, pair_of_row = np.unique(draw_and_class, return_inverse=True)
        return cls(
            values=mean_of_each(pair_of_row, lost[rows]),
            classes=pairs % n_classes,
            are_independent=draws.name is None,
            names=classes.names,
        )


class Subgroups(NamedTuple):
    """Groups that a promise on the whole says nothing of, with each member's loss."""

    groups: Groups
    losses: Floats
    what: str  # what goes wrong, in words that a group's name can follow
    remedy: str | Option  # the option that makes a promise for each


class PerClassOption(Schema):
    """Holds the option that `error` and `coverage` share, so that `/calibrate` lists it once."""

    per_class: bool = Field(
        default=False, description="`error` for every predicted class, or `coverage` within every true one."
    )


class Guarantee(Schema):
    """A promise, with the way to fit a gate that keeps it.

    A subclass's fields are its options, and are stored with each version. Its class variables tell the rest
    of Demur how to treat it.
    """

    needs: ClassVar[TruthNeeded] = "verdicts"
    promises: ClassVar[bool] = True  # false for `empirical`
    # Whether only the good items set its threshold, so that failures are free to learn from.
    ranks_good_items: ClassVar[bool] = False
    # Whether more abstentions can only help the promise, so that a suspect item may simply be refused.
    may_abstain_freely: ClassVar[bool] = False
    # Whether to abstain on a detected object is to drop it, which a gate that is out of service must not do.
    answer_keeps_the_object: ClassVar[bool] = False
    # Whether an item with several true labels or objects loses a share of them, and not all or nothing.
    loses_shares_of_labels: ClassVar[bool] = False
    # Whether it is about an image's pixels, so that no image is right or wrong as a whole.
    is_per_pixel: ClassVar[bool] = False

    name: str
    alpha: Level

    @property
    def is_per_class(self) -> bool:
        """Whether it has the option `per_class`, and that is set."""
        return bool(getattr(self, "per_class", False))

    def check(self, items: Items, scores: Sequence[str]) -> None:
        """Refuse items, or options, that it does not apply to."""

    def check_labels(self, truth: Truth) -> None:
        """Refuse labels that do not fit its options."""

    @abstractmethod
    def fit(self, calibration_set: CalibrationSet) -> Gate:
        """Fit a gate that keeps the promise.

        If there is none, raise NotEnoughEvidenceError and say what would do.
        """

    @abstractmethod
    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        """Work out each draw's loss under some decisions.

        On the calibration items their mean is `observed_error`. On later items, feedback bets against it.
        """

    @abstractmethod
    def statement(self, items: Items, tolerance: float | None) -> str:
        """Put the promise in plain words."""

    def own_rate(self, gate: Gate, chance: float, in_shares: bool) -> float | None:
        """Return the rate that this very gate exceeds only with that chance.

        It is None unless alpha is just an average over calibration sets. `in_shares` says that a draw's loss
        may lie between 0 and 1.
        """
        return None

    def tested_rate(self, gate: Gate, chance: float, in_shares: bool) -> float:
        """Give the rate that feedback bets against, which a healthy gate exceeds only with that chance."""
        return self.alpha

    def loss_bounds(self, gate: Gate, losses: Losses, chance: float, in_shares: bool) -> Floats:
        """Give the mean that each loss has at most while the promise holds; NaN where none was promised."""
        return np.full(len(losses.values), self.tested_rate(gate, chance, in_shares))

    def n_promises(self, gate: Gate) -> int:
        """Count the classes that have a promise of their own, where `losses` gives classes."""
        return 0

    def figures(self, items: Items, decisions: Decisions, truth: Truth) -> dict[str, float]:
        """Return further figures for a calibration's reply, named as the fields of `Figures` are."""
        return {}

    def less(self, novelty: float) -> Self:
        """Return the guarantee with `novelty` taken out of its alpha, where to be novel is a loss too."""
        return self.model_copy(update={"alpha": float(as_written(self.alpha) - as_written(novelty))})

    def subgroups(self, items: Items, decisions: Decisions, truth: Truth) -> Iterable[Subgroups]:
        """Give ways to group the items in which the promise may hide a group that fares badly."""
        return ()

    def warnings(self, gate: Gate, items: Items) -> list[str]:
        """Return what a user should know of a gate that it has fitted."""
        return []


def percent(share: float, complement: bool = False) -> str:
    """Write a share, or 1 less it, as an exact percentage, so that 0.9999 is never shown as 100%."""
    exact = Decimal(str(share))
    if complement:
        exact = 1 - exact
    return f"{(exact * 100).normalize():f}%"


def for_the_average_subject(items: Items) -> str:
    """Give the sentence that says what a promise on subjects is about, or nothing if there are none."""
    if items.subjects is None:
        return ""
    return " That is for the average subject, each counting once however many rows it has."

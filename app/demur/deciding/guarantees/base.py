"""What every guarantee has: its options, `fit`, `losses` and `statement`."""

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
# What must be told of each item: whether it is right, its true value, or nothing.
Needs = Literal["verdicts", "values", "nothing"]
LIKE_THESE = "for new inputs like the calibration ones"


class CalibrationSet(NamedTuple):
    items: Items
    truth: Truth
    scores: Sequence[str]  # the candidates
    # The items without which the kind would have been given other options. A new one like them is stopped.
    decisive: Flags | bool = False
    # For each episode, any trait in which it is far from the others. A new one like it is stopped too.
    outliers: Sequence[Outlier | None] = ()

    @property
    def stopped_if_new(self) -> Flags | bool:
        if not self.outliers:
            return self.decisive
        is_outlier: Flags = np.array([each is not None for each in self.outliers])
        return is_outlier | self.decisive

    def take(self, bundles: Integers) -> "CalibrationSet":
        rows = self.items.rows_of(bundles)
        decisive = self.decisive if isinstance(self.decisive, bool) else self.decisive[rows]
        outliers = [self.outliers[number] for number in bundles] if self.outliers else ()
        items, truth = self.items.take(bundles), self.truth.take(rows, bundles)
        return CalibrationSet(items, truth, self.scores, decisive, outliers)


class Losses(NamedTuple):
    """For each draw that bears on the promise, its part in what alpha bounds, from 0 to 1."""

    values: Floats
    classes: Integers | None = None  # where the promise is made for each class
    are_independent: bool = True  # false where one draw has a loss in each of several classes
    names: Sequence[object] | None = None  # where `classes` are places in these, and not columns

    @classmethod
    def by_class(cls, draws: Draws, rows: Integers, classes: Groups, lost: Flags) -> "Losses":
        """Give each draw a loss in each class: the share of its `rows` of that class that are lost."""
        n_classes = max(len(classes.names), 1)
        pairs, pair_of = np.unique(draws.of_item[rows] * n_classes + classes.of[rows], return_inverse=True)
        return cls(mean_of_each(pair_of, lost[rows]), pairs % n_classes, draws.name is None, classes.names)


class Subgroups(NamedTuple):
    """Groups that a promise on the whole says nothing of, with each member's loss."""

    groups: Groups
    losses: Floats
    what: str  # goes wrong, in words that a group's name can follow
    remedy: str | Option  # the option that makes a promise for each


class PerClassOption(Schema):
    per_class: bool = Field(
        default=False, description="`error` for every predicted class, or `coverage` within every true one."
    )


class Guarantee(Schema):
    """A subclass's fields are its options, and are stored with each version."""

    needs: ClassVar[Needs] = "verdicts"
    promises: ClassVar[bool] = True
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

    def check(self, items: Items, scores: Sequence[str]) -> None:
        """Refuse items, or options, that it does not apply to."""

    def check_labels(self, truth: Truth) -> None:
        """Likewise, once the labels are read."""

    @abstractmethod
    def fit(self, labelled: CalibrationSet) -> Gate:
        """Raises NotEnoughEvidenceError, with what would do, if no gate keeps the promise."""

    @abstractmethod
    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        """Their mean on the calibration items is `observed_error`, and feedback bets against it."""

    @abstractmethod
    def statement(self, items: Items, tolerance: float | None) -> str:
        """The promise in plain words."""

    def own_rate(self, gate: Gate, chance: float, in_shares: bool) -> float | None:
        """Give the rate that this very gate exceeds only with that chance, where alpha is just an average.

        `in_shares` says that a draw's loss may lie between 0 and 1.
        """
        return None

    def tested_rate(self, gate: Gate, chance: float, in_shares: bool) -> float:
        """Give the rate that feedback bets against, which a healthy gate exceeds only with that chance."""
        return self.alpha

    def loss_bounds(self, gate: Gate, losses: Losses, chance: float, in_shares: bool) -> Floats:
        """Give the mean that each loss has at most while the promise holds; NaN where none was promised."""
        return np.full(len(losses.values), self.tested_rate(gate, chance, in_shares))

    def n_promises(self, gate: Gate) -> int:
        """Where `losses` gives classes: how many of them have a promise."""
        return 0

    def figures(self, items: Items, decisions: Decisions, truth: Truth) -> dict[str, float]:
        """What else a calibration's reply should show."""
        return {}

    def less(self, novelty: float) -> Self:
        """What is left for the scores, where to stop an item as novel is a loss too."""
        return self.model_copy(update={"alpha": float(as_written(self.alpha) - as_written(novelty))})

    def subgroups(self, items: Items, decisions: Decisions, truth: Truth) -> Iterable[Subgroups]:
        return ()

    def warnings(self, gate: Gate, items: Items) -> list[str]:
        return []


def percent(share: float, complement: bool = False) -> str:
    """Exact, so that 0.9999 is never shown as 100%."""
    exact = 1 - Decimal(str(share)) if complement else Decimal(str(share))
    return f"{(exact * 100).normalize():f}%"


def for_the_average_subject(items: Items) -> str:
    """Give the sentence that says what a promise on subjects is about, or nothing if there are none."""
    if items.subjects is None:
        return ""
    return " That is for the average subject, each counting once however many rows it has."

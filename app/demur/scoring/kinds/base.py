"""What every kind of request has in common."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, JsonValue, create_model

from demur.errors import excerpt
from demur.reading.cost import Cost
from demur.reading.wire.columns import column_names, may_have_names, reordered
from demur.reading.wire.fields import REFERENCE_PATTERN, Schema, at_path
from demur.reading.wire.tensors import decode_tensor, is_encoded
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import Kept, Reads, Traits
from demur.scoring.items.truth import Truth
from demur.scoring.kinds import columns
from demur.scoring.kinds.features import Features
from demur.scoring.kinds.forms import FixedTraits, Form
from demur.scoring.kinds.measurement import ALL_FIELDS, BULKY_FIELDS, FieldName, GateNeeds, Measurement
from demur.scoring.kinds.memberships import SegmentsField, SubjectsField
from demur.scoring.kinds.notes import NotesField
from demur.scoring.runtime import Runtime
from demur_core.arrays import Flags, Integers
from demur_core.caching import computed_once
from demur_core.errors import InputError, TooLargeError
from demur_core.row_scores import Unit

MAX_REPLY_NUMBERS = 40_000_000
_MORE_WITHOUT_A_REPLY = 7  # numbers that stay in arrays take less memory than their text
_NUMBERS_PER_DECISION = 12  # it takes as much memory as these

_SECONDS_PER_REPLY_NUMBER = 2e-7  # writing one takes less, but holds the GIL

ScoreName = Annotated[str, Field(min_length=1, max_length=200)]


class ScoreRequest(Schema):
    """A subclass is one kind: its fields are the request body, its methods score and judge it."""

    kind_name: ClassVar[str]
    # The fields that hold the data, by which /score recognises the kind.
    data_fields: ClassVar[tuple[str, ...]]
    # The options that a calibration keeps, and that scoring with it then uses.
    kept_options: ClassVar[tuple[str, ...]] = ("unit",)
    options_change_cost: ClassVar[bool] = True
    # Scores where higher is surer. They cannot be the uncertainty.
    confidences: ClassVar[frozenset[str]] = frozenset()
    default_guarantee: ClassVar[str] = "error"
    takes_tolerance: ClassVar[bool] = False
    # Where items come in bundles: what to call a bundle, and its items.
    bundles_of_items: ClassVar[tuple[str, str] | None] = None
    # What to send when a score is null for every item.
    scores_need: ClassVar[str] = "more inputs"
    # The fields that may come as a table, whose named columns must be the calibration's.
    table_fields: ClassVar[tuple[str, ...]] = ()
    # Stored with each calibration, and raised when a fault forces a change in what a score means.
    scoring_revision: ClassVar[int] = 1
    is_audited: ClassVar[bool] = True
    # Whether a calibration looks for exact copies among its items.
    merges_copies: ClassVar[bool] = True
    example: ClassVar[dict[str, Any]]

    kind: str | None = Field(default=None, description="The kind of the body; needed by no route.")
    calibration: str | None = Field(
        default=None,
        pattern=REFERENCE_PATTERN,
        description="`name` for its active version, or `name@3`. Without it there are no decisions.",
    )
    score: ScoreName | None = Field(default=None, description="Which of `scores` becomes `uncertainty`.")
    unit: Unit = Field(default="bits", description="Of every entropy.")
    context: str | None = Field(
        default=None,
        max_length=4096,
        description="Free text, such as the model's version. It must equal the calibration's.",
    )
    segments: SegmentsField | None = Field(
        default=None,
        description="The customer, task or source of each item (image, response, episode), or one for all.",
    )
    subjects: SubjectsField | None = Field(
        default=None,
        description="The patient, clip, conversation or question that each item (image, response, episode) "
        "comes from. A subject's items count as one draw. Serving does not need it.",
    )
    features: Features | None = Field(
        default=None,
        description="`[B,F]`, for a learned score or novelty: an embedding, hidden states or signals.",
    )
    notes: NotesField | None = Field(
        default=None,
        description="Text for whoever labels each item (image, response), or one for all. It is stored only "
        "for those that an audit picks.",
    )
    fields: list[FieldName] | None = Field(
        default=None,
        fail_fast=True,
        description="The keys of the reply to fill. The others are null, and cost nothing.",
    )

    def wanted_fields(self) -> frozenset[str]:
        return ALL_FIELDS if self.fields is None else frozenset(self.fields)

    @abstractmethod
    def measure(self, runtime: Runtime) -> Measurement:
        """Score every item, and keep all that labels or a reply could need."""

    def measure_for_reply(self, runtime: Runtime, needs: GateNeeds) -> Measurement:
        """Score every item, and spare the work that neither the wanted fields nor the gate need.

        The decisions must be those that `measure` leads to.
        """
        return self.measure(runtime)

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        """Whether each item's prediction is right, and its true value where the labels give one."""
        raise InputError(
            ("labels",),
            f"cannot judge {self.kind_name} items; send correct: for each, whether the model was right",
        )

    @abstractmethod
    def measuring_cost(self) -> Cost:
        """From the shapes alone, and quickly."""

    def cost(self) -> Cost:
        cost = self.measuring_cost()
        more = _SECONDS_PER_REPLY_NUMBER * self.reply_numbers(self.wanted_fields())
        more += self.segments.seconds() if self.segments else 0
        more += 5e-6 * len(self.subjects.groups.of) if self.subjects else 0
        more += 0 if self.features is None else 2e-9 * self.features.size
        return Cost(cost.seconds + more, *cost[1:])

    def n_features(self) -> int:
        return 0 if self.features is None else self.features.shape[1]

    def extent(self) -> tuple[int, int]:
        """About how many bundles it has, and how many rows a learned score would be applied to."""
        rows = self.reply_numbers(ALL_FIELDS) // 10 if self.features is None else len(self.features)
        return rows, rows

    def reply_numbers(self, fields: frozenset[str]) -> int:
        """Estimate the numbers in a reply with those fields, where they can far outnumber the request's."""
        return 0

    def item_numbers(self, fields: frozenset[str], scores: int, moments: int = 0, classes: int = 0) -> int:
        """Count one item's part of `reply_numbers`. Its moments stand for its details too."""
        count = 2 + scores * ("scores" in fields)
        if not fields.isdisjoint(BULKY_FIELDS):
            count += moments
        if self.calibration is not None and "decisions" in fields:
            count += _NUMBERS_PER_DECISION + classes  # its set may list every class
        return count

    def computed_fields(self) -> frozenset[str]:
        """Name the fields that `measure_for_reply` works out, whether or not they are wanted."""
        return ALL_FIELDS

    def with_all_fields(self) -> Self:
        return self if self.fields is None else self.model_copy(update={"fields": None})

    def check_size(self, replying: bool) -> None:
        """Refuse a request whose reply, or whose working arrays, would hold too many numbers.

        A few bytes of one narrow type can ask for many times their size in float64 and in JSON.
        """
        computed = self.reply_numbers(self.computed_fields())
        if computed <= MAX_REPLY_NUMBERS:
            return
        most = MAX_REPLY_NUMBERS * _MORE_WITHOUT_A_REPLY
        if replying and self.reply_numbers(self.wanted_fields()) > MAX_REPLY_NUMBERS:
            most = MAX_REPLY_NUMBERS
        if computed > most:
            raise TooLargeError((), f"would make over {most} numbers; send fewer items at a time")

    def traits(self, reads: Reads, runtime: Runtime) -> Traits:
        """Report what its fields show of this request, as far as it bears on a gate that reads those things.

        What only scoring shows is reported by `Measurement.traits`.
        """
        if not self.column_names and not reads.features:
            return columns.traits_without_names(self.table_fields).copy()
        traits: Traits = {}
        for field in (*self.table_fields, "features") if reads.features else self.table_fields:
            traits[columns.trait_name(field)] = columns.trait_of(self.column_names.get(field))
        if reads.features:
            return {"features of width": self.n_features() or None} | traits
        return traits

    def forms(self, runtime: Runtime) -> Sequence[Form]:
        """Say what each bundle is like, or give one form for all of them.

        A kind whose traits depend on the gate, or differ between bundles, makes them from its forms alone.
        """
        return [FixedTraits.of(self.traits(Reads(), runtime))]

    def data_of(self, bundles: Integers) -> dict[str, Any]:
        """Give the fields that hold the data, with only those bundles in them."""
        (field,) = self.data_fields
        records = getattr(self, field)
        return {field: [records[bundle] for bundle in bundles.tolist()]}

    def row_axis(self) -> int | None:
        """Return the axis of the rows, if `data_of` copies all the data, as NumPy arrays. Else return None.

        The audit can then join rows of several requests along it, and measure them behind the requests.
        """
        return None

    def take(self, bundles: Integers) -> Self:
        """Give a request that measures only those bundles."""
        taken = self.model_copy(update=self.data_of(bundles))
        for cached in taken.__dict__.keys() - type(self).model_fields.keys() - {"column_names"}:
            del taken.__dict__[cached]
        return taken

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        """Give what `measure` did, from what an audit kept of it. The request has forms, and no data."""
        raise NotImplementedError

    @classmethod
    def parse(cls, document: Any) -> Self:
        request = super().parse(document)
        request.__dict__["column_names"] = cls._column_names_in(document)
        return request

    @computed_once
    def column_names(self) -> Mapping[Any, list[str]]:
        """Of the fields that came as tables. Validation leaves only their numbers, so `parse` notes these."""
        return {}

    @classmethod
    def _column_names_in(cls, document: Mapping[str, Any]) -> dict[Any, list[str]]:
        found: dict[Any, list[str]] = {}
        for field in (*cls.table_fields, "features"):
            if field in document and may_have_names(document[field]):
                with at_path(field):
                    names = column_names(document[field], may_be_a_row=field in ("logits", "probs"))
                found |= {field: names} if names else {}
        return found

    def in_order_of(self, options: Mapping[str, Any], kept: Kept) -> Self:
        """Put named columns in the order of a calibration with those options and traits, or of `classes`."""
        if not self.column_names:
            return self
        classes = getattr(self, "classes", None) or options.get("classes")
        tensors, orders = {}, {}
        for field, names in self.column_names.items():
            if field in ("logits", "probs"):
                names = columns.as_calibrated(names, field, kept, classes)
            order = columns.wanted_order(names, field, kept, classes if field != "features" else None)
            if order is not None:
                tensors[field], orders[field] = reordered(getattr(self, field), names, order), order
        ordered = self.model_copy(update=tensors)
        ordered.__dict__["column_names"] = orders
        return ordered

    def output_orders(self, kept: Kept) -> list[Sequence[object] | None]:
        """List the names that its outputs' columns go by, for labels that come as a table."""
        own = map(self.column_names.get, self.table_fields)
        return [getattr(self, "classes", None), *own, *columns.calibrated_orders(self.table_fields, kept)]

    def reference(self) -> str | None:
        """The calibration that this request is to be decided by."""
        return self.calibration

    @classmethod
    def read_options(cls, stored: Mapping[str, JsonValue]) -> dict[str, Any]:
        """A calibration's options that differ from the defaults.

        One that is unknown or invalid is refused.
        """
        options = _options_schema(cls).parse(stored)
        return {name: value for name, value in options if value != cls.model_fields[name].default}

    @classmethod
    def load_loops(cls) -> None:
        """Called as a calibration is read, for a kind whose first call has a deadline."""

    @classmethod
    def is_outdated(cls, revision: int, options: Mapping[str, JsonValue], scores: Sequence[str]) -> bool:
        """Whether a calibration made under an earlier `scoring_revision` has lost its promise."""
        return False

    def fitted_to(self, typical: Flags, scores: Sequence[str]) -> tuple[Self, Flags]:
        """With the options that a calibration reads off its typical items, and the decisive items."""
        return self, np.zeros_like(typical)

    def fingerprints(self) -> Sequence[Hashable] | None:
        """For each bundle, something that its exact copies share. None where copies are natural."""
        return None

    def mismatch(self, measured: Measurement, labels: Any, truth: Truth) -> str:
        """What to look at when hardly any prediction matches its label."""
        item, listed = int(truth.wrong.argmax()), decode_tensor(labels) if is_encoded(labels) else labels
        if measured.prediction is None or isinstance(listed, Truth) or len(listed) != len(measured.items):
            return "Check that the labels are in the inputs' order, and name things as the predictions do."
        predicted, label = (excerpt(repr(_listed(side[item]))) for side in (measured.prediction, listed))
        return f"Item {item} predicts {predicted}, and its label is {label}."

    def auto_score(self, measured: Measurement) -> str | None:
        """The score that does best on inputs like these. It sees no labels, so choosing it costs nothing."""
        return measured.default_score

    def usable_score(self, measured: Measurement, name: str | None) -> str:
        """`name`, or the default, refused unless it can be the uncertainty."""
        name, scores = name or measured.default_score, measured.items.scores
        if name is not None and name in scores and name not in self.confidences:
            return name
        why = (
            "is a confidence (higher is surer)"
            if name in self.confidences
            else f"is no score of this input, or needs {self.scores_need}"
        )
        usable = excerpt(", ".join(score for score in scores if score not in self.confidences), 600)
        raise InputError(("score",), f"{why if name else 'is required here'}; use one of {usable}")


@cache
def _options_schema(kind: type[ScoreRequest]) -> type[Schema]:
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in kind.model_fields.items()
        if name in kind.kept_options
    }
    return create_model(f"{kind.__name__}Options", __base__=Schema, **fields)


def _listed(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

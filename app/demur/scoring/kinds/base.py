"""`ScoreRequest`, the base class of every kind of model output, such as logits or a robot's episodes.

An item is what gets one decision. A bundle is what is sent as one, such as an image with its objects; most
items are their own bundle. A trait is something about a request, such as its number of classes, that a
calibration keeps and holds later requests to.
"""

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
from demur.scoring.items.traits import GateDependencies, KeptTraits, Traits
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
_MORE_WITHOUT_A_REPLY = 7  # times that limit: numbers that stay in arrays take less memory than their text
_NUMBERS_PER_DECISION = 12  # a decision takes as much memory as so many numbers

_NUMBERS_PER_ROW = 10  # roughly, in a reply with every field

_SECONDS_PER_REPLY_NUMBER = 2e-7  # writing one takes less, but holds the GIL
_SECONDS_PER_SUBJECT = 5e-6  # for each bundle that names one
_SECONDS_PER_FEATURE = 2e-9

_CLASS_FIELDS = ("logits", "probs")  # their columns are classes, and they may be one row

ScoreName = Annotated[str, Field(min_length=1, max_length=200)]


class ScoreRequest(Schema):
    """The base of every kind. A subclass's fields are the request's body, and its methods score and judge it.

    A request is parsed, costed, measured, held to its calibration's traits, and decided on by the gate. When
    it comes with labels, to calibrate or as feedback, it is judged too. To add a kind:

    1. Copy `custom.py`, which is the smallest. Its class's docstring describes it in the API.
    2. Set `kind_name`, `data_fields` and `example`, and declare the fields.
    3. Write `measure` and `measuring_cost`, and `reply_numbers` if a reply can be larger than its request.
    4. Write `judge`, or users must say which items are `correct` themselves.
    5. Report in `traits` whatever would make a threshold mean something else, such as the number of passes.
    6. For the audit, write `restore`, and `data_of` unless the data is one list. Or turn `is_audited` off.
    7. List the class in `table.py`.

    Every other method has a default that suits a simple kind. A request is frozen, so a method that changes
    it returns a copy. Bad input is refused with an `InputError`, whose path starts at the field.
    """

    # The name in its route, /score/NAME, and in replies and stored calibrations.
    kind_name: ClassVar[str]
    # The fields that hold the data, by which /score recognises the kind.
    data_fields: ClassVar[tuple[str, ...]]
    # The options that a calibration keeps, and that scoring with it then uses.
    kept_options: ClassVar[tuple[str, ...]] = ("unit",)
    # Whether those options must be applied to a request before its cost is estimated.
    options_change_cost: ClassVar[bool] = True
    # Scores where higher is surer. They cannot be the uncertainty.
    confidences: ClassVar[frozenset[str]] = frozenset()
    # The guarantee of a calibration that names none.
    default_guarantee: ClassVar[str] = "error"
    # Whether `judge` reads a `tolerance`, within which a prediction is right.
    takes_tolerance: ClassVar[bool] = False
    # A sentence for the promise, where it is not plain what the tolerance is on.
    tolerance_note: ClassVar[str] = ""
    # Whether labels can be read only beside the inputs, and not beside decisions or the audit's records.
    labels_need_inputs: ClassVar[bool] = False
    # Where items come in bundles: what to call a bundle, and its items.
    bundles_of_items: ClassVar[tuple[str, str] | None] = None
    # What to send when a score is null for every item.
    scores_need: ClassVar[str] = "more inputs"
    # The fields that may come as a table, whose named columns must be the calibration's.
    table_fields: ClassVar[tuple[str, ...]] = ()
    # Stored with each calibration, and raised when a fault forces a change in what a score means.
    scoring_revision: ClassVar[int] = 1
    # Whether an audit may pick its bundles for labelling.
    is_audited: ClassVar[bool] = True
    # Whether a calibration looks for exact copies among its items.
    merges_copies: ClassVar[bool] = True
    # A small valid body. The API's description shows it, and warming up scores it.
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
        """Name the keys of the reply that are to be filled."""
        return ALL_FIELDS if self.fields is None else frozenset(self.fields)

    @abstractmethod
    def measure(self, runtime: Runtime) -> Measurement:
        """Score every item, and keep all that labels or a reply could need.

        An item's scores must not depend on the rest of its batch. Higher is less sure, and a score that is
        undefined is NaN, which no gate answers. `runtime` has the device to compute on, and the text models.
        """

    def measure_for_reply(self, runtime: Runtime, needs: GateNeeds) -> Measurement:
        """Score every item, and spare the work that neither the wanted fields nor the gate need.

        The decisions must be those that `measure` leads to.
        """
        return self.measure(runtime)

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        """Say whether each item's prediction is right, and give its true value where the labels have one.

        `measured` is what `measure` or `restore` gave, so the request's own data must not be read. `labels`
        is as the user sent it, and has not been checked.
        """
        raise InputError(
            ("labels",),
            f"cannot judge {self.kind_name} items; send correct: for each, whether the model was right",
        )

    @abstractmethod
    def measuring_cost(self) -> Cost:
        """Estimate the time that `measure` takes, from the shapes alone and quickly.

        A server chooses by it where the request runs. It need only be right to within a few times.
        """

    def cost(self) -> Cost:
        """Estimate the whole request: measuring, the fields that every kind has, and writing the reply."""
        cost = self.measuring_cost()
        more_seconds = _SECONDS_PER_REPLY_NUMBER * self.reply_numbers(self.wanted_fields())
        if self.segments is not None:
            more_seconds += self.segments.seconds()
        if self.subjects is not None:
            more_seconds += _SECONDS_PER_SUBJECT * len(self.subjects.groups.of)
        if self.features is not None:
            more_seconds += _SECONDS_PER_FEATURE * self.features.size
        return Cost(cost.seconds + more_seconds, *cost[1:])

    def n_features(self) -> int:
        """Return the width of the features, or 0 if there are none."""
        return 0 if self.features is None else self.features.shape[1]

    def extent(self) -> tuple[int, int]:
        """Estimate the number of bundles, and the number of rows that a learned score would be applied to."""
        if self.features is not None:
            return len(self.features), len(self.features)
        rows = self.reply_numbers(ALL_FIELDS) // _NUMBERS_PER_ROW
        return rows, rows

    def reply_numbers(self, fields: frozenset[str]) -> int:
        """Estimate the numbers in a reply with those fields, where they can far outnumber the request's."""
        return 0

    def item_numbers(self, fields: frozenset[str], scores: int, moments: int = 0, classes: int = 0) -> int:
        """Count one item's part of `reply_numbers`.

        The item has so many `scores`, so many numbers in its `moments` and details, and so many `classes`.
        """
        count = 2  # its prediction and its uncertainty
        if "scores" in fields:
            count += scores
        if not fields.isdisjoint(BULKY_FIELDS):
            count += moments
        if self.calibration is not None and "decisions" in fields:
            count += _NUMBERS_PER_DECISION + classes  # its set may list every class
        return count

    def computed_fields(self) -> frozenset[str]:
        """Name the fields that `measure_for_reply` works out, whether or not they are wanted."""
        return ALL_FIELDS

    def with_all_fields(self) -> Self:
        """Return the request as it would be without `fields`."""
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

    def traits(self, reads: GateDependencies, runtime: Runtime) -> Traits:
        """Report, by name, what this request must share with its calibration, such as `{"n_classes": 3}`.

        `reads` says what the gate depends on, so that a trait that cannot matter may be left out. An override
        adds its own to these, which are the tables' column names and the features' width. What only scoring
        shows is reported by `Measurement.traits`.
        """
        if not self.column_names and not reads.features:
            return columns.traits_without_names(self.table_fields).copy()
        traits: Traits = {}
        tables = self.table_fields
        if reads.features:
            traits["features of width"] = self.n_features() or None
            tables = (*tables, "features")
        for field in tables:
            traits[columns.trait_name(field)] = columns.trait_of(self.column_names.get(field))
        return traits

    def forms(self, runtime: Runtime) -> Sequence[Form]:
        """Give a form for each bundle, or one for all: what it was like, without its content.

        The audit keeps the forms and drops the input. So a kind whose traits depend on the gate, or differ
        between bundles, makes them from its forms alone. By default the one form is the traits themselves.
        """
        return [FixedTraits.of(self.traits(GateDependencies(), runtime))]

    def data_of(self, bundles: Integers) -> dict[str, Any]:
        """Give the fields that hold the data, by name, with only the bundles of those numbers in them."""
        (field,) = self.data_fields
        records = getattr(self, field)
        return {field: [records[bundle] for bundle in bundles.tolist()]}

    def row_axis(self) -> int | None:
        """Return the axis of the rows, if `data_of` copies all the data, as NumPy arrays. Else return None.

        The audit can then join rows of several requests along it, and measure them later, in one batch.
        """
        return None

    def take(self, bundles: Integers) -> Self:
        """Give a request that measures only those bundles."""
        taken = self.model_copy(update=self.data_of(bundles))
        # What was cached of the whole request is stale, but for the names of its columns.
        stale = taken.__dict__.keys() - type(self).model_fields.keys() - {"column_names"}
        for name in stale:
            del taken.__dict__[name]
        return taken

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        """Rebuild the measurement from what an audit kept, so that it can be judged and calibrated on.

        The request then has its options and its forms, and no data. `prediction` has an entry for each item,
        and `particulars` has what `Measurement.particulars` gave for each bundle.
        """
        raise NotImplementedError

    @classmethod
    def parse(cls, document: Any) -> Self:
        """Validate a body, and note the column names of its tables."""
        request = super().parse(document)
        request.__dict__["column_names"] = cls._column_names_in(document)
        return request

    @computed_once
    def column_names(self) -> Mapping[Any, list[str]]:
        """The column names of each field that came as a table.

        Validation leaves only a table's numbers, so `parse` puts these in place.
        """
        return {}

    @classmethod
    def _column_names_in(cls, document: Mapping[str, Any]) -> dict[Any, list[str]]:
        """Find the column names in a body as it was sent, for `column_names`."""
        names_by_field: dict[Any, list[str]] = {}
        for field in (*cls.table_fields, "features"):
            if field in document and may_have_names(document[field]):
                with at_path(field):
                    names = column_names(document[field], may_be_a_row=field in _CLASS_FIELDS)
                if names:
                    names_by_field[field] = names
        return names_by_field

    def in_order_of(self, options: Mapping[str, Any], kept: KeptTraits) -> Self:
        """Put named columns in the order of a calibration with those options and traits, or of `classes`."""
        if not self.column_names:
            return self
        classes = getattr(self, "classes", None) or options.get("classes")
        tensors, orders = {}, {}
        for field, names in self.column_names.items():
            if field in _CLASS_FIELDS:
                names = columns.as_calibrated(names, field, kept, classes)
            by_option = None if field == "features" else classes
            order = columns.wanted_order(names, field, kept, by_option)
            if order is not None:
                tensors[field] = reordered(getattr(self, field), names, order)
                orders[field] = order
        ordered = self.model_copy(update=tensors)
        ordered.__dict__["column_names"] = orders
        return ordered

    def output_orders(self, kept: KeptTraits) -> list[Sequence[object] | None]:
        """List the names that its outputs' columns go by, for labels that come as a table."""
        classes = getattr(self, "classes", None)
        as_sent = map(self.column_names.get, self.table_fields)
        as_calibrated = columns.calibrated_orders(self.table_fields, kept)
        return [classes, *as_sent, *as_calibrated]

    def reference(self) -> str | None:
        """Name the calibration that is to decide on this request, as `name` or `name@3`, if there is one."""
        return self.calibration

    @classmethod
    def read_options(cls, stored: Mapping[str, JsonValue]) -> dict[str, Any]:
        """Validate a calibration's stored options, and return those that differ from the defaults.

        One that is unknown or invalid is refused.
        """
        options = _options_schema(cls).parse(stored)
        return {name: value for name, value in options if value != cls.model_fields[name].default}

    @classmethod
    def load_loops(cls) -> None:
        """Load the kind's compiled code as a calibration is read, if its first call has a deadline."""

    @classmethod
    def is_outdated(cls, revision: int, options: Mapping[str, JsonValue], scores: Sequence[str]) -> bool:
        """Say whether a calibration made under an earlier `scoring_revision` has lost its promise."""
        return False

    def fitted_to(self, typical: Flags, scores: Sequence[str]) -> tuple[Self, Flags]:
        """Return the request with any options that a calibration reads off its `typical` (right) items.

        Also flag the decisive items: each one without which those options would have come out otherwise.
        """
        return self, np.zeros_like(typical)

    def fingerprints(self) -> Sequence[Hashable] | None:
        """Give each bundle a value that its exact copies share, as `copies.py` makes.

        Return None if the kind cannot tell copies from inputs that recur naturally.
        """
        return None

    def mismatch(self, measured: Measurement, labels: Any, truth: Truth) -> str:
        """Advise the user what to look at, when hardly any prediction matches its label."""
        if is_encoded(labels):
            labels = decode_tensor(labels)
        if measured.prediction is None or isinstance(labels, Truth) or len(labels) != len(measured.items):
            return "Check that the labels are in the inputs' order, and name things as the predictions do."
        item = int(truth.wrong.argmax())
        predicted = _quoted(measured.prediction[item])
        return f"Item {item} predicts {predicted}, and its label is {_quoted(labels[item])}."

    def auto_score(self, measured: Measurement) -> str | None:
        """Name the score that `auto` stands for: the one that does best on inputs like these.

        It sees no labels, so the choice takes nothing from the promise.
        """
        return measured.default_score

    def usable_score(self, measured: Measurement, name: str | None) -> str:
        """Return the score's name, or the default for None. Refuse one that cannot be the uncertainty."""
        name = name or measured.default_score
        scores = measured.items.scores
        if name is None:
            problem = "is required here"
        elif name in self.confidences:
            problem = "is a confidence (higher is surer)"
        elif name in scores:
            return name
        else:
            problem = f"is no score of this input, or needs {self.scores_need}"
        usable = excerpt(", ".join(score for score in scores if score not in self.confidences), 600)
        raise InputError(("score",), f"{problem}; use one of {usable}")


@cache
def _options_schema(kind: type[ScoreRequest]) -> type[Schema]:
    """Make a schema that has only the kind's kept options."""
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in kind.model_fields.items()
        if name in kind.kept_options
    }
    return create_model(f"{kind.__name__}Options", __base__=Schema, **fields)


def _quoted(value: object) -> str:
    """Write a prediction or a label for a message, as plain Python would show it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return excerpt(repr(value))

"""The `logits` kind: how a classifier's outputs are read, held to a calibration, costed and judged.

The outputs are logits or probabilities, of a softmax or of sigmoids, as a tensor or as a transformers
pipeline's rows of `{label, score}`. `classifier.py` does the measuring.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, model_validator

from demur.reading.cost import Cost
from demur.reading.formats.pipeline_rows import PipelineRows, are_pipeline_rows, read_pipeline_rows
from demur.reading.wire.fields import DeviceTensor, JsonNumpyTensor, OpenInferenceTensor, one_of
from demur.reading.wire.tensors import decode_where_it_lies
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import Choice, GateDependencies, KeptTraits, Traits
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import SORTED_COLUMNS
from demur.scoring.kinds import columns
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.classifier import ClassifierOutputs, restore_classifier
from demur.scoring.kinds.copies import row_fingerprints
from demur.scoring.kinds.labels import (
    ClassNames,
    check_class_count,
    class_name_room,
    judge_classes,
    judge_label_sets,
)
from demur.scoring.kinds.measurement import MOMENTS, GateNeeds, Measurement
from demur.scoring.runtime import Runtime
from demur_core import classification, sigmoid
from demur_core.arrays import Array, Integers
from demur_core.caching import computed_once
from demur_core.errors import InputError

_MOMENTS = frozenset(MOMENTS)
_FEW_OUTPUTS = 64
_TINY_COST = Cost(1e-4)

_IN_ORDER = "calibrate again with classes in the model's order"
# The three values of the trait that says how far the columns' order is known. A calibration keeps only the
# first: Demur sorted its labels, so it must refuse a bare tensor, whose columns may be in another order.
_SORTED_ROWS = Choice(["rows whose labels were sorted"], _IN_ORDER, are_phrases=True)
_BARE_COLUMNS = Choice(["a tensor with no classes"], _IN_ORDER, binds=False, are_phrases=True)
_NAMED_COLUMNS = Choice([], _IN_ORDER, binds=False, are_phrases=True)


def _read_probs(value: Any) -> Array | PipelineRows:
    if are_pipeline_rows(value):
        return read_pipeline_rows(value)
    return decode_where_it_lies(value)


_Probs = Annotated[
    Any, PlainValidator(_read_probs, json_schema_input_type=list[Any] | OpenInferenceTensor | JsonNumpyTensor)
]


class LogitsRequest(ScoreRequest):
    """A classifier's outputs, from one pass or several (MC dropout, an ensemble). An item is a row."""

    kind_name = "logits"
    data_fields = ("logits", "probs")
    kept_options = ("unit", "classes", "activation")
    confidences = frozenset({"max_prob", "margin"})
    table_fields = data_fields
    example: ClassVar = {"logits": [[4.0, 0.5, -1.0], [0.9, 1.0, 0.2]], "classes": ["cat", "dog", "fox"]}

    logits: DeviceTensor | None = Field(
        default=None, description="`[C]`, `[B,C]` or `[S,B,C]`; -inf masks a class."
    )
    probs: _Probs | None = Field(
        default=None,
        description="The same shapes; rows sum to 1 within 0.02. Or a pipeline's rows of `{label, score}`.",
    )
    classes: ClassNames = None
    activation: Literal["softmax", "sigmoid"] = Field(
        default="softmax",
        description="With `sigmoid`, `[B]` or `[B,1]` is two classes, and `[B,C]` is multi-label.",
    )

    @model_validator(mode="after")
    def _rows_name_the_classes(self) -> Self:
        """Take a pipeline's labels as `classes`, which a calibration keeps and holds requests to."""
        rows = self.probs
        if not isinstance(rows, PipelineRows) or len(rows.labels) == 1:
            return self
        if self.classes is not None:
            rows = rows.in_order(self.classes)
        return self.model_copy(update={"probs": rows, "classes": rows.labels})

    @computed_once
    def _field(self) -> str:
        """The name of the field that holds the outputs."""
        if self.probs is None and self.logits is not None:  # the usual case, and quicker to tell
            return "logits"
        return one_of(self, *self.data_fields)

    @property
    def _outputs(self) -> Array:
        """The outputs as an array. It is not cached, as a calibration may yet reorder a pipeline's rows."""
        if self.probs is None and self.logits is not None:
            return self.logits
        given: Array | PipelineRows = getattr(self, self._field)
        return given.scores if isinstance(given, PipelineRows) else given

    def _shape(self) -> tuple[int, int, int]:
        """Check the outputs' shape, and return the numbers of passes, of rows and of outputs in a row."""
        if self.activation == "sigmoid":
            return sigmoid.passes_rows_outputs(self._outputs, self._field)
        return self._softmax_shape

    @computed_once
    def _softmax_shape(self) -> tuple[int, int, int]:
        """What `_shape` gives for a softmax. It is cached, since a pipeline's rows are summed to check it."""
        if isinstance(self.probs, PipelineRows):
            self.probs.require_whole_distributions()
        return classification.passes_rows_classes(self._outputs, self._field)

    def _rough_shape(self) -> tuple[int, int, int]:
        """Return what `_shape` would, but refuse nothing: the calibration may yet supply the activation."""
        outputs = self._outputs
        if self.activation == "sigmoid" and outputs.ndim == 1:
            return 1, len(outputs), 2
        passes, rows, width = (1, 1, 1, *outputs.shape)[-3:]
        return passes, rows, width

    def traits(self, reads: GateDependencies, runtime: Runtime) -> Traits:
        """Report the outputs' shape, whether they are logits or probabilities, and their columns' order."""
        passes, _, width = self._shape()
        field = self._field
        is_softmax = self.activation == "softmax"
        width_name = "n_classes" if is_softmax else "n_outputs"
        # Stored probabilities are often rounded or tempered, so a threshold on them is not one on logits.
        traits: Traits = {width_name: width, "n_passes": passes, "input": field}
        if width == 1:  # a lone sigmoid output must stay that of the same class
            names = self.probs.labels if isinstance(self.probs, PipelineRows) else self.classes
            traits["label"] = names[-1] if names else None
        traits[SORTED_COLUMNS] = self._column_order()
        traits |= super().traits(reads, runtime)
        if not is_softmax and self._outputs.ndim == 1:  # a Series' index then names its items
            traits[columns.trait_name(field)] = columns.trait_of(None)
        return traits

    @property
    def _order_is_guessed(self) -> bool:
        return isinstance(self.probs, PipelineRows) and self.probs.may_be_out_of_order

    def _column_order(self) -> Choice:
        """Say how the columns got their order, since a tensor's may not be that of sorted labels."""
        if isinstance(self.probs, PipelineRows):
            return _SORTED_ROWS if self._order_is_guessed else _NAMED_COLUMNS
        if self.classes is not None and self._names_its_columns():
            return _NAMED_COLUMNS
        return _BARE_COLUMNS

    def _names_its_columns(self) -> bool:
        """Say whether this request named its columns.

        Classes from a calibration say nothing of its tensor.
        """
        is_table_of_classes = self.column_names.get(self._field) == list(map(str, self.classes or ()))
        return "classes" in self.model_fields_set or is_table_of_classes

    def in_order_of(self, options: Mapping[str, Any], kept: KeptTraits) -> Self:
        """Put a table's columns, or a pipeline's sorted rows, in the order of the calibration's classes."""
        rows = self.probs
        if rows is None and not self.column_names:
            return self
        ordered = super().in_order_of(options, kept)
        if not isinstance(rows, PipelineRows) or not rows.is_sorted or SORTED_COLUMNS in kept:
            return ordered
        classes = options.get("classes") or ()
        if set(classes) != set(rows.labels):
            return ordered
        return ordered.model_copy(update={"probs": rows.in_order(classes), "classes": classes})

    def reply_numbers(self, fields: frozenset[str]) -> int:
        """Count each row's scores, its moments for every class, and the names in its prediction and set."""
        passes, rows, width = self._rough_shape()
        is_sigmoid = self.activation == "sigmoid"
        n_moments = 2 if passes == 1 else 5  # one pass has no variances
        # Under a gate that gives sets, a request is costed as if it wanted every field.
        lists_classes = is_sigmoid or not fields.isdisjoint(_MOMENTS)
        may_give_sets = is_sigmoid or (lists_classes and self.calibration is not None)
        per_row = self.item_numbers(
            fields - {"details"}, scores=10, moments=n_moments * max(width, 2), classes=width * lists_classes
        )
        return rows * per_row + class_name_room(self.classes, rows, may_give_sets)

    @property
    def _is_tiny(self) -> bool:
        """Whether it is one short row, for which estimating the cost and the size is not worth the time."""
        shape = self._outputs.shape
        has_extras = self.features is not None or self.subjects is not None or self.segments is not None
        is_one_row = shape[:-1] in ((), (1,))
        return is_one_row and math.prod(shape) <= _FEW_OUTPUTS and not has_extras

    def cost(self) -> Cost:
        return _TINY_COST if self._is_tiny else super().cost()

    def check_size(self, replying: bool) -> None:
        if not self._is_tiny:
            super().check_size(replying)

    def computed_fields(self) -> frozenset[str]:
        """Name what is wanted, and the scores. Only a softmax's other fields can be spared."""
        if self.activation == "sigmoid":
            return super().computed_fields()
        return self.wanted_fields() | {"scores"}

    def measuring_cost(self) -> Cost:
        """Estimate the time by the number of outputs. It is ten times longer if probabilities are shown."""
        passes, rows, width = self._rough_shape()
        if self.activation == "sigmoid":
            # The quick loops take a thirtieth of the higher figure, but rows may have to be scored again.
            per_number = 1e-7 if self._shows_probs() else 1e-8
            return Cost(per_number * passes * rows * width)
        # The quick loops take a tenth of this, but every row may have to be scored again.
        per_number = 4e-8 if self._shows_probs() else 4e-9
        return Cost(per_number * passes * rows * (width + 3))

    def measure(self, runtime: Runtime) -> Measurement:
        return self._placed_outputs(runtime).measure_exactly()

    def measure_for_reply(self, runtime: Runtime, needs: GateNeeds) -> Measurement:
        return self._placed_outputs(runtime).measure_quickly(needs, self.wanted_fields())

    def _shows_probs(self) -> bool:
        return self.fields is None or not _MOMENTS.isdisjoint(self.fields)

    def _placed_outputs(self, runtime: Runtime) -> ClassifierOutputs:
        """Check the outputs against the classes, and put them on the device that is to score them."""
        shape = self._shape()
        if self.classes is not None:
            self._check_classes(self.classes, shape[2])
        return ClassifierOutputs(
            runtime.place(self._outputs),
            shape,
            are_probs=self._field == "probs",
            is_sigmoid=self.activation == "sigmoid",
            unit=self.unit,
            classes=self.classes,
            order_is_guessed=self._order_is_guessed,
        )

    def _check_classes(self, classes: Sequence[str | int], width: int) -> None:
        """Refuse `classes` unless they name each column, or both sides of a lone sigmoid output."""
        if width == 1 and len(classes) != 2:
            raise InputError(
                ("classes",),
                "must be two names for one sigmoid output, the positive one last. "
                "One item's several outputs are [1,C]",
            )
        if width == 1 and isinstance(self.probs, PipelineRows):
            self.probs.require_label(classes[1])
        check_class_count(classes, max(width, 2))

    def data_of(self, bundles: Integers) -> dict[str, Any]:
        """Give those rows of every pass, in the field and the form that they came in."""
        outputs = self._outputs
        if outputs.ndim == 1 and self.activation == "softmax":  # a lone row
            outputs = outputs[None]
        rows = outputs[:, bundles] if outputs.ndim == 3 else outputs[bundles]
        if isinstance(self.probs, PipelineRows):
            return {"probs": self.probs._replace(scores=rows)}
        return {self._field: rows}

    def row_axis(self) -> int | None:
        outputs = self.logits if self.probs is None else self.probs
        if not isinstance(outputs, np.ndarray):
            return None
        return 1 if outputs.ndim == 3 else 0

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        """Rebuild the measurement, as `restore_classifier` does."""
        are_probs = self.traits(GateDependencies(), runtime)["input"] == "probs"
        return restore_classifier(items, particulars, are_probs, self.activation == "sigmoid")

    def auto_score(self, measured: Measurement) -> str:
        return "margin_inv"

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        """Judge each row's class or, for multi-label outputs, its set of classes."""
        view = measured.items.multi_label
        if view is None:
            return judge_classes(measured.items, labels)
        return judge_label_sets(view, labels)

    def fingerprints(self) -> Sequence[Hashable]:
        first_pass = self._outputs.reshape(self._shape())[0]
        return row_fingerprints(first_pass)

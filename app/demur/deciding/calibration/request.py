"""The bodies that bring labelled items, and the guarantee that a `/calibrate` body asks for.

These classes' docstrings and descriptions are part of the API's schema. Their `inputs` are parsed later, as a
request of some kind, and that kind reads the labels.
"""

from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    InstanceOf,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from demur.deciding.guarantees.base import Guarantee, Level
from demur.deciding.guarantees.pixels import PixelError, PixelRecall
from demur.deciding.guarantees.table import GuaranteeName, GuaranteeOptions
from demur.reading.wire.fields import (
    NAME_PATTERN,
    JsonNumpyTensor,
    OpenInferenceTensor,
    Schema,
    at_path,
    one_message,
)
from demur.reading.wire.objects import LazyDocuments
from demur.scoring.kinds.base import ScoreName, ScoreRequest
from demur.scoring.kinds.pixels import PixelsRequest
from demur.scoring.kinds.table import KINDS, parse_request
from demur_core.errors import InputError

MAX_SCORES = 32

# The kind reads these, once it knows how many items there are.
_Encoded = OpenInferenceTensor | JsonNumpyTensor
_Labels = Annotated[
    Any, PlainValidator(lambda value: value, json_schema_input_type=list[Any] | _Encoded | None)
]
_Flags = Annotated[
    Any,
    PlainValidator(
        lambda value: value, json_schema_input_type=list[bool | None] | list[list[bool]] | _Encoded | None
    ),
]
_DATETIME = TypeAdapter(datetime)


def read_moment(value: object) -> datetime:
    """Read a time in ISO 8601, or in seconds since 1970. One with no zone is taken as UTC."""
    try:
        moment = _DATETIME.validate_python(value)
    except ValidationError:
        raise InputError((), "must be a time, such as 2027-01-31 or 2027-01-31T09:30:00Z") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


_Moment = Annotated[datetime, PlainValidator(read_moment, json_schema_input_type=str | float)]


class LabelledInputs(Schema):
    """Model outputs, with their labels or with whether each was right."""

    inputs: dict[str, Any] = Field(fail_fast=True, description="The body that `/score/<kind>` takes.")
    labels: _Labels = Field(default=None, description="The truth for each item.")
    correct: _Flags = Field(default=None, description="Or, for any kind: whether each item was right.")

    @model_validator(mode="before")
    @classmethod
    def _options_belong_in_inputs(cls, document: Any) -> Any:
        """Refuse a kind's option that was put beside `inputs`, or move it in if it is about labels too."""
        for name in ("match_iou", "ignore_label"):
            if name in document and isinstance(document.get("inputs"), dict):
                document = dict(document)
                moved = document.pop(name)
                document["inputs"] = {name: moved} | document["inputs"]
                if document["inputs"][name] != moved:
                    raise InputError((name,), "differs from that in inputs; give only that one")
        options = {name for kind in KINDS.values() for name in kind.model_fields} - cls.model_fields.keys()
        misplaced = options.intersection(document) - {"calibration"}
        if misplaced:
            raise InputError((min(misplaced),), "belongs inside inputs")
        return document

    def seconds(self) -> float:
        """Estimate how long reading the labels takes, where they may be far more than the items."""
        lists = self.labels if isinstance(self.labels, list) else ()
        return 2e-3 + 2e-5 * sum(len(entry) for entry in lists if isinstance(entry, list | dict))

    def parse_inputs(self, kind: str | None, takes_calibration: bool = False) -> ScoreRequest:
        """Parse `inputs` as a request of that kind or, for None, of the kind that its data show."""
        with at_path("inputs"):
            request = parse_request(self.inputs, kind)
        if request.calibration is not None and not takes_calibration:
            raise InputError(("inputs", "calibration"), "has no meaning here; leave it out")
        return request.with_all_fields()


class KindAndLabels(LabelledInputs):
    """Labelled inputs, with what it takes to read them where no calibration says so."""

    kind: str | None = Field(
        default=None, description="By default, that of the data.", json_schema_extra={"examples": list(KINDS)}
    )
    tolerance: float | None = Field(
        default=None, ge=0, description="How far from its label a regression is still right."
    )

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str | None) -> str | None:
        if kind is not None and kind not in KINDS:
            raise InputError((), f"must be one of {', '.join(KINDS)}")
        return kind


class CalibrateRequest(GuaranteeOptions, KindAndLabels):
    """Labelled model outputs that the model was not trained on, and the promise to make from them."""

    example: ClassVar = {
        "name": "example",
        "kind": "logits",
        "inputs": {"probs": [[0.97, 0.03], [0.05, 0.95]] * 20 + [[0.55, 0.45], [0.4, 0.6]] * 3},
        "labels": [0, 1] * 20 + [1, 0] * 3,
        "alpha": 0.1,
    }

    name: str = Field(pattern=NAME_PATTERN, description="Using a name again adds a version.")
    inputs: dict[str, Any] | None = Field(  # type: ignore[assignment]
        default=None, fail_fast=True, description="The body that `/score/<kind>` takes."
    )
    from_audit: bool = Field(
        default=False, description="In place of inputs and truth: the labelled items of the name's audit."
    )
    batches: SkipJsonSchema[InstanceOf[LazyDocuments] | None] = None  # only an engine takes them
    since: _Moment | None = Field(
        default=None,
        description="With `from_audit`: only items decided after this time, in ISO 8601 (UTC unless it says "
        "otherwise) or seconds since 1970. By default, that of the name's last violation.",
    )
    guarantee: GuaranteeName | None = Field(default=None, description="The default depends on the kind.")
    alpha: Level = Field(default=0.1, description="The rate that the promise bounds.")
    score: (
        ScoreName
        | Annotated[list[ScoreName], Field(min_length=1, max_length=MAX_SCORES, fail_fast=True)]
        | None
    ) = Field(
        default=None,
        description="A name, `learned`, or `auto` for the one that does best on such inputs. `error` keeps "
        "the best of a list; under `false_alarm` any of them alarms.",
    )
    per_segment: bool = Field(
        default=True, description="With `segments`: a promise for each, or if false one for their mix."
    )
    novelty: Level | None = Field(
        default=None,
        description="Also abstain on `features` further from the calibration's than all but this share of "
        "usual items. Under `false_alarm` it is taken out of `alpha`.",
    )
    adaptive: bool = Field(
        default=False,
        description="`error` and `coverage`: the threshold follows the labels of the name's audit.",
    )
    dry_run: bool = Field(default=False, description="Reply as usual, with no version, and store nothing.")
    activate: bool = Field(default=True, description="If false, the version is served only as `name@n`.")
    on_violation: Literal["suspend", "report"] = Field(
        default="suspend", description="Once feedback refutes the promise: abstain, or only warn."
    )

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        """Require the items to come from just one of `inputs`, `batches` and the audit."""
        if not self.from_audit and self.batches is None and self.inputs is None:
            raise InputError(("inputs",), "is required")
        if not self.from_audit and self.since is not None:
            raise InputError(("since",), "applies only with from_audit; leave it out")
        if not self.from_audit and self.batches is None:
            return self
        source = "from_audit" if self.from_audit else "batches"
        for field in ("inputs", "labels", "correct", "batches"):
            if field != source and getattr(self, field) is not None:
                raise InputError((field,), f"does not go with {source}, which has its own; leave it out")
        return self

    @property
    def named_scores(self) -> list[str]:
        """The names in `score`, each once."""
        if isinstance(self.score, str):
            return [self.score]
        return list(dict.fromkeys(self.score or ()))

    _check_batches = one_message("batches", "is only for Engine.calibrate; send inputs and labels")
    _check_score = one_message("score", f"must be a score's name, or a list of 1 to {MAX_SCORES} names")


def choose_guarantee(body: CalibrateRequest, request: ScoreRequest) -> tuple[Guarantee, ScoreRequest]:
    """Give the guarantee, and the request with any option that it takes from it."""
    name = body.guarantee or request.default_guarantee
    if isinstance(request, PixelsRequest):
        return _guarantee_for_segmentation(body, request, name)
    return body.for_guarantee(name, body.alpha), request


def _guarantee_for_segmentation(
    body: CalibrateRequest, request: PixelsRequest, name: str
) -> tuple[Guarantee, ScoreRequest]:
    """Choose between a promise on pixels and one on whole images.

    `recall` is on pixels, and so is `error` with labels and no tolerance. Scoring for `recall` needs the
    positive classes, which may be named in the body or in its inputs.
    """
    if body.from_audit:  # its items may have been scored for a recall gate, whose option no score reads
        request = request.model_copy(update={"positive": None})
    if body.positive is None:
        body = body.model_copy(update={"positive": request.positive})
    elif request.positive not in (None, body.positive):
        raise InputError(("inputs", "positive"), "differs from positive; give only that one")
    guarantee = body.for_guarantee(name, body.alpha)
    if name == "recall":
        _check_a_gate_on_pixels(body)
        if body.positive is None:
            raise InputError(("positive",), "is required: the class that must not be missed")
        return PixelRecall(**dict(guarantee)), request.model_copy(update={"positive": body.positive})
    if name == "error" and body.labels is not None and body.tolerance is None:
        _check_a_gate_on_pixels(body)
        return PixelError(**dict(guarantee)), request
    return guarantee, request


def _check_a_gate_on_pixels(body: CalibrateRequest) -> None:
    """Refuse the options that a promise on pixels cannot take."""
    for option in ("tolerance", "novelty", "adaptive", "from_audit"):
        if getattr(body, option) is not CalibrateRequest.model_fields[option].default:
            raise InputError((option,), "goes only with a gate on whole images, and this one is on pixels")

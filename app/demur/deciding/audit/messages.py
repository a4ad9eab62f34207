"""The bodies and replies of the audit's routes.

An *audit* keeps a random share of a calibration's live items, so that someone can label them. A picked item
*waits* until it has a label, and is stored as a *record*. The docstrings and descriptions here are part of
the API's schema.
"""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, Field, PlainValidator, model_validator

from demur.deciding.calibration.version import State
from demur.reading.wire.fields import Schema
from demur_core.errors import InputError

MAX_LABELS = 100_000  # in one call
N_SHOWN = 100  # of the waiting items, in one reply
USUAL_KEEP_DAYS = 30

# What a label must look like depends on the kind of model output, which only the item's record tells. So it
# passes unchecked here, and is read once that record has been found.
_AsGiven = Annotated[Any, PlainValidator(lambda value: value, json_schema_input_type=Any)]


class AuditRequest(Schema):
    """How many live items to keep for labelling, and for how long."""

    example: ClassVar = {"share": 0.05}

    share: float = Field(gt=0, le=1, description="The chance that each item is picked.")
    keep_days: float | None = Field(
        default=None,
        gt=0,
        le=3650,
        description=f"An item is erased when it is this old. By default as it was, or {USUAL_KEEP_DAYS}.",
    )


class LabelledItem(Schema):
    id: str = Field(max_length=200, description="A decision's `audit_id`.")
    correct: _AsGiven = Field(
        default=None, description="Whether it was right; for an image or a response, a flag for each item."
    )
    label: _AsGiven = Field(
        default=None, description="Or the truth, as one entry of `/calibrate`'s `labels`."
    )

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if (self.correct is None) == (self.label is None):
            raise InputError((), "must have either correct or label")
        return self


class LabelsRequest(Schema):
    """Labels for items that the audit has picked. All of them are stored, or none."""

    example: ClassVar = {"items": [{"id": "a64a1f0c2b3d4e9f3c7b1d05e8a264", "correct": True}]}

    items: list[LabelledItem] = Field(min_length=1, max_length=MAX_LABELS, fail_fast=True)


class LabelsReply(BaseModel):
    n_labelled: int = Field(description="All that the audit now holds.")
    n_waiting: int
    state: State | Literal["uncalibrated"] = Field(description="Of the active version, if there is one.")
    warnings: list[str]


class WaitingItem(BaseModel):
    id: str
    at: str = Field(description="When it was decided.")
    kind: str  # of model output, such as logits
    note: str | None  # the caller's text for whoever labels it
    segment: str | None
    prediction: Any = Field(
        description="For an image a list of `{box, label}`, and for a response its claims."
    )
    decision: dict[str, Any] = Field(description="As it was served.")
    decisions: list[dict[str, Any]] | None = Field(
        description="Of an image's objects, or a response's claims."
    )


class AuditReply(BaseModel):
    name: str
    share: float
    keep_days: float
    started_at: str
    last_label_at: str | None
    n_waiting: int
    n_labelled: int
    items: list[WaitingItem] = Field(description=f"Up to {N_SHOWN} of the waiting ones, drawn at random.")

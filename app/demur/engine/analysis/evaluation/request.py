"""Declares the body and the reply of POST /evaluate.

It is apart from `analyse.py` so that the routes can be described without loading pandas.
"""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from demur.deciding.calibration.request import CalibrateRequest, KindAndLabels
from demur.reading.wire.fields import AlsoAsLongTensor, Schema

MAX_BINS = 1000
MAX_LEVELS = 1000  # the distinct values of noise, or of split
_Column = Annotated[list[Any], AlsoAsLongTensor] | None


class Columns(Schema):
    """Each holds one value per item: all numbers or all text, with null where there is none."""

    id: _Column = Field(default=None, description="Shown with the most uncertain items.")
    uncertainty: _Column = Field(default=None, description="The model's own, to judge beside Demur's score.")
    rating: _Column = Field(default=None, description="An expert's rating.")
    subject: _Column = Field(default=None, description="Whose item it is, where `inputs` have no `subjects`.")
    time: _Column = Field(default=None, description="Numbers, or dates as text. It needs subjects.")
    noise: _Column = Field(default=None, description="The noise level.")
    split: _Column = None


class EvaluateRequest(KindAndLabels):
    """Labelled model outputs. Nothing is stored."""

    example: ClassVar = {name: CalibrateRequest.example[name] for name in ("kind", "inputs", "labels")}

    bins: int = Field(default=10, ge=1, le=MAX_BINS, description="Of the reliability tables.")
    columns: Columns | None = None


class Rates(BaseModel):
    n: int = Field(description="The items.")
    answer_rate: float | None
    observed_error: float | None = Field(description="Their rate of what the calibration's alpha bounds.")


class BackTest(Rates):
    """Also holds the further figures of a calibration's reply, such as `caught` or `pooled_error`."""

    model_config = ConfigDict(extra="allow")

    name: str
    version: int
    alpha: float
    segments: dict[str, Rates] | None


class Evaluation(BaseModel):
    gate: BackTest | None = Field(description="How the calibration that `inputs` name does on them.")
    metrics: dict[str, int | float | None]
    tables: dict[str, list[dict[str, Any]]]
    score: str = Field(description="The score that was judged as the uncertainty.")
    warnings: list[str]

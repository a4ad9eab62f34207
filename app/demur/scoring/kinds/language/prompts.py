"""Defines one prompt of a `samples` request: the answer that will be served, other samples, or both.

Whatever form they are sent in, parsing turns the answer and each sample into a `Generation`.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, model_validator

from demur.reading.formats.completions.generation import Generation
from demur.reading.formats.completions.replies import read_completions
from demur.reading.formats.completions.samples import read_answer, read_sample
from demur.reading.wire.fields import Identifiers, Schema, one_of
from demur_core.errors import InputError, TooLargeError

MAX_SAMPLES = 10_000

Sample = Annotated[
    Generation, PlainValidator(read_sample, json_schema_input_type=str | dict[str, Any] | None)
]
Samples = Annotated[list[Sample], Field(min_length=1, fail_fast=True)]
AllowTruncated = Annotated[bool, Field(description="Keep samples that were cut off at the length limit.")]

_Replies = dict[str, Any] | list[dict[str, Any] | list[dict[str, Any]] | None]
_Completions = Annotated[list[Generation], PlainValidator(read_completions, json_schema_input_type=_Replies)]
# A null is a blank answer, as a refusal's `content` is. Were it read as absent, a sample would be judged.
_Served = Annotated[
    Generation | None,
    PlainValidator(read_answer, json_schema_input_type=str | dict[str, Any] | list[dict[str, Any]] | None),
]


class Prompt(Schema):
    answer: _Served = Field(
        default=None,
        description="What will be served: a sample, or a reply or stream with one choice. Null is blank.",
    )
    samples: Samples | None = Field(
        default=None, description="Text, null, or `{text, logprob or token_logprobs}`."
    )
    completions: _Completions | None = Field(
        default=None, description="A server's reply, a stream's chunks, or a list of replies and streams."
    )
    question: str | None = Field(
        default=None, max_length=100_000, description="`nli` reads each answer after it."
    )
    groups: Identifiers | None = Field(
        default=None, description="Which paraphrase or model gave each sample."
    )
    clusters: Identifiers | None = Field(
        default=None,
        description="Your own id for each sample's meaning; with an `answer`, its id comes first.",
    )

    @property
    def sampled(self) -> list[Generation]:
        """The samples, whether they were sent as `samples` or as `completions`."""
        return self.samples or self.completions or []

    @property
    def generations(self) -> list[Generation]:
        """The served answer, if there is one, and then the samples."""
        return self.sampled if self.answer is None else [self.answer, *self.sampled]

    @property
    def candidates(self) -> list[Generation]:
        """The generations that may become the prediction."""
        return self.sampled if self.answer is None else [self.answer]

    @model_validator(mode="before")
    @classmethod
    def _an_answer_needs_no_samples(cls, document: Any) -> Any:
        """Take an empty list of samples beside an answer for none."""
        if type(document) is dict and "answer" in document and document.get("samples") == []:
            return document | {"samples": None}
        return document

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        """Refuse a prompt with no generation or too many, or with ids that do not match its samples."""
        count = len(self.sampled)
        if self.samples is not None or self.completions is not None:
            field = one_of(self, "samples", "completions")
            if not self.generations:
                raise InputError((field,), "must hold a reply")
            if count > MAX_SAMPLES:
                raise TooLargeError((field,), f"has {count} samples; the limit is {MAX_SAMPLES}")
        elif self.answer is None:
            raise InputError(("samples",), "is required, or else completions or an answer")
        if self.groups is not None and len(self.groups) != count:
            raise InputError(("groups",), _needs_one_each(self.groups, count))
        if self.clusters is not None and len(self.clusters) != len(self.generations):
            first = "" if self.answer is None else ", after one for the answer"
            raise InputError(("clusters",), _needs_one_each(self.clusters, count) + first)
        return self


def _needs_one_each(ids: Sequence[object], count: int) -> str:
    return f"has {len(ids)} entries for {count} samples; give one per sample"

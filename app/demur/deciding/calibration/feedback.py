"""Feedback: later outcomes, which bet against a calibration's promise.

A batch takes three steps. It is judged, by `judge_inputs` here or from its decisions in `returned.py`. `vet`
refuses it if it cannot be a fair sample. `batch_of` turns its losses into bets, which the store adds to the
version's `Watch`. The bets gain only by luck while the promise holds, so a large gain refutes it.
"""

import json
from collections.abc import Set
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from demur.deciding.calibration import digests, vetting
from demur.deciding.calibration.definition import Definition
from demur.deciding.calibration.pipeline import read_truth, rescore_for_gate
from demur.deciding.calibration.request import LabelledInputs
from demur.deciding.calibration.status import FeedbackSoFar
from demur.deciding.calibration.version import State, Version, now
from demur.deciding.calibration.watch import Batch, Bets, Round
from demur.deciding.gates.base import Gate
from demur.deciding.guarantees.base import TruthNeeded
from demur.errors import InvalidRequestError
from demur.reading.wire.fields import AlsoAsLongTensor, Identifier, one_of
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.items.episodes import Episodes
from demur.scoring.items.views import Groups
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.memberships import SegmentsField, SubjectsField
from demur.scoring.kinds.rollouts.outcomes import require_none_ends_at_its_alarm
from demur.scoring.runtime import Runtime
from demur_core.arrays import rows_by_value
from demur_core.calibration.monitoring import BatchGains
from demur_core.errors import InputError


class FeedbackRequest(LabelledInputs):
    """A random sample of later items with their outcomes. Failures alone would refute any promise."""

    example: ClassVar = {"id": "batch-1", "inputs": {"probs": [[0.97, 0.03], [0.05, 0.95]]}, "labels": [0, 1]}

    id: Identifier = Field(description="The same batch under it counts once, so a call may be sent again.")
    inputs: dict[str, Any] | None = Field(  # type: ignore[assignment]
        default=None, fail_fast=True, description="The body that `/score/<kind>` takes."
    )
    decisions: list[Any] | None = Field(
        default=None, description="Or the decisions as they were returned; a list per image or response."
    )
    predictions: Annotated[list[Any], AlsoAsLongTensor] | None = Field(
        default=None, description="With `decisions`, laid out alike: for `labels` to judge, or `per_class`."
    )
    segments: SegmentsField | None = Field(default=None, description="With `decisions`.")
    subjects: SubjectsField | None = Field(default=None, description="With `decisions`.")
    random: bool = Field(
        default=False, description="Vouches that a batch of nothing but abstentions was drawn at random."
    )

    @model_validator(mode="after")
    def _is_of_one_form(self) -> Self:
        """Require an id, and either inputs or decisions with the fields that go with those."""
        if self.id == "":
            raise InputError(("id",), "must not be empty; give each batch its own")
        if one_of(self, "inputs", "decisions") == "inputs":
            for name in ("predictions", "segments", "subjects"):
                if getattr(self, name) is not None:
                    raise InputError((name,), "belongs inside inputs")
        return self


class FeedbackReply(FeedbackSoFar):
    state: State
    counted: bool = Field(description="False if it changed nothing: it was seen before, or lacks outcomes.")
    version: int
    warnings: list[str]


def promised_by(version: Version) -> Definition:
    """Return a version's definition. Refuse a version that promises nothing."""
    definition = version.usable_definition()
    if not definition.guarantee.promises:
        raise InvalidRequestError(
            f"An {definition.guarantee.name} calibration promises nothing, so it takes no feedback."
        )
    return definition


class Feedback(NamedTuple):
    """A batch that has been read and vetted, and has yet to be counted."""

    id: str  # a digest, as the content is
    content: str
    served: DecisionsWithTruth | None  # the part that a gate decided, if any
    subjects: Groups | None  # of that part's bundles, by their digests
    warnings: list[str]


def judge_inputs(
    body: LabelledInputs, request: ScoreRequest, version: Version, runtime: Runtime
) -> tuple[DecisionsWithTruth, str]:
    """Decide the inputs again, and read their labels. Also return the digest of their content."""
    definition = version.usable_definition()
    gate_input = rescore_for_gate(request, runtime, version)
    # Later items, unlike those of a calibration, cannot be taken to be all good.
    needs: TruthNeeded = "values" if definition.guarantee.needs == "values" else "verdicts"
    items = gate_input.measured.items
    truth = read_truth(body, gate_input, needs, definition.tolerance, runtime, version)
    decided = DecisionsWithTruth(items, version.decide_by_gate(items), truth)
    # A promise about the episodes that went on does not depend on how the stopped ones would have ended.
    if isinstance(items, Episodes) and definition.guarantee.ranks_good_items:
        require_none_ends_at_its_alarm(items.end_at_alarm(decided.decisions), truth.correct)
    measured = gate_input.measured
    predictions = None if measured.pixels else measured.prediction  # the truth has the pixels' counts
    return decided, digests.of_content(decided, predictions)


def vet(body: FeedbackRequest, decided: DecisionsWithTruth, content: str, version: Version) -> Feedback:
    """Refuse a batch that must not count, and leave out the part of which nothing was promised."""
    definition = promised_by(version)
    if definition.by_subject and decided.items.subjects is None:
        path = ("subjects",) if body.inputs is None else ("inputs", "subjects")
        raise InputError(path, f"is required: the promise of {version.reference} is for the average subject")
    # A suspended segment is left out, as it would be if the batch had come as decisions.
    version.close_suspended(decided.items, decided.decisions)
    served = decided.in_service()
    n_served = 0 if served is None else served.items.n_bundles
    n_left_out = decided.items.n_bundles - n_served
    warnings = []
    if n_left_out:
        warnings.append(
            f"{n_left_out} of these are in segments that are uncalibrated or suspended, and do not count."
        )
    subjects = None
    if served is not None:
        vetting.refuse_another_naming(served, version)
        if not body.random:
            vetting.refuse_a_review_queue(served, definition)
        warnings += vetting.doubts_on_sampling(served, definition)
        warnings += vetting.doubts_on_outcomes(served, version)
        subjects = digests.of_subjects(served.items, version)
    return Feedback(digests.of_id(body.id), content, served, subjects, warnings)


def batch_of(feedback: Feedback, counted_subjects: Set[str], definition: Definition) -> Batch:
    """Place the bets, on all but the subjects that earlier batches have counted.

    More rows of such a subject would be no independent evidence.
    """
    served = feedback.served
    subjects = feedback.subjects
    new_subjects = []
    if served is not None and subjects is not None:
        new_subjects = [name for name in subjects.names if name not in counted_subjects]
        is_new = np.array([name not in counted_subjects for name in subjects.names])
        served = served.take(np.flatnonzero(is_new[subjects.of])) if new_subjects else None
    return Batch(feedback.id, feedback.content, new_subjects, _round(served, definition))


def _round(served: DecisionsWithTruth | None, definition: Definition) -> Round:
    """Place a batch's bets on the whole gate or, where each segment has a promise, on each of those."""
    gates = definition.gate.description.segments
    if served is None:
        return Round(now(), None, {}, len(gates))
    if not gates:
        return Round(now(), _bets(definition, definition.gate, served), {}, 0)
    by_segment = {
        name: _bets(definition, gates[name], part) for name, part in served.by_segment() if name in gates
    }
    return Round(now(), None, by_segment, len(gates))


def _bets(definition: Definition, gate: Gate, decided: DecisionsWithTruth) -> Bets:
    """Bet that a gate's losses exceed their bounds: all together, and in each class with a promise."""
    guarantee = definition.guarantee
    losses = guarantee.losses(*decided)
    all_bounds = guarantee.loss_bounds(gate, losses, definition.unlucky, definition.loses_shares)
    has_promise = ~np.isnan(all_bounds)
    values = losses.values[has_promise]
    bounds = all_bounds[has_promise]

    by_class = {}
    if losses.classes is not None:
        for number, rows in rows_by_value(losses.classes[has_promise]).items():
            name = number if losses.names is None else losses.names[number]
            by_class[json.dumps(name)] = BatchGains.of(values[rows], bounds[rows])
    overall = BatchGains.of(values, bounds)
    if not losses.are_independent:  # so nothing may be staked on them together
        overall = overall._replace(log_gains=(0.0,) * len(overall.log_gains))
    return Bets(overall, by_class, guarantee.n_promises(gate))

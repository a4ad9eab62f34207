"""Feedback: later outcomes, which bet against a calibration's promise."""

import json
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import special

from demur.calibration.clock import now
from demur.calibration.definition import Definition
from demur.calibration.pipeline import assess_again, judge
from demur.calibration.request import LabelledInputs
from demur.calibration.status import FeedbackSoFar
from demur.calibration.version import State, Version
from demur.calibration.watch import Bets, Round
from demur.errors import InvalidRequestError
from demur.gates.base import Gate
from demur.guarantees.base import Guarantee, Needs
from demur.items.judged import Judged
from demur.kinds.base import ScoreRequest
from demur.kinds.segments import SegmentsField
from demur.runtime import Runtime
from demur.wire.fields import AlsoAsLongTensor, Identifier, one_of
from demur_core.arrays import rows_by_value
from demur_core.calibration.monitoring import Outcome
from demur_core.errors import InputError

_FAR, _BY_CHANCE, _TELLING = 0.2, 0.005, 30


class FeedbackRequest(LabelledInputs):
    """A random sample of later items with their outcomes. Failures alone would refute any promise."""

    example: ClassVar = {"id": "batch-1", "inputs": {"probs": [[0.97, 0.03], [0.05, 0.95]]}, "labels": [0, 1]}

    id: Identifier = Field(description="A repeated one counts once, so a call may be sent again.")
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

    @model_validator(mode="after")
    def _is_of_one_form(self) -> Self:
        if self.id == "":
            raise InputError(("id",), "must not be empty; give each batch its own")
        if one_of(self, "inputs", "decisions") == "inputs":
            for name in ("predictions", "segments"):
                if getattr(self, name) is not None:
                    raise InputError((name,), "belongs inside inputs")
        return self


class FeedbackReply(FeedbackSoFar):
    state: State
    counted: bool = Field(description="False if the id was seen before, and this call changed nothing.")
    version: int
    warnings: list[str]


def promised_by(version: Version) -> Definition:
    definition = version.usable_definition()
    if not definition.guarantee.promises:
        raise InvalidRequestError(
            f"An {definition.guarantee.name} calibration promises nothing, so it takes no feedback."
        )
    return definition


def judge_inputs(asked: LabelledInputs, request: ScoreRequest, version: Version, runtime: Runtime) -> Judged:
    definition, assessed = version.usable_definition(), assess_again(request, runtime, version)
    # Later items, unlike those of a calibration, cannot be taken to be all good.
    needs: Needs = "values" if definition.guarantee.needs == "values" else "verdicts"
    items, truth = assessed.measured.items, judge(asked, assessed, needs, definition.tolerance, runtime)
    return Judged(items, version.decide_by_gate(items), truth)


def round_of(judged: Judged, version: Version) -> tuple[Round, list[str]]:
    """Also gives warnings."""
    definition = promised_by(version)
    guarantee, gate = definition.guarantee, definition.gate
    version.close_suspended(judged.items, judged.decisions)  # so that their decisions would count the same
    served, n_segments, warnings = judged.in_service(), gate.n_segments(), []
    if left_out := judged.items.n_bundles - (served.items.n_bundles if served else 0):
        warnings.append(
            f"{left_out} of these are in segments that are uncalibrated or suspended, and do not count."
        )
    if served is None:
        return Round(now(), None, {}, n_segments), warnings
    warnings += _doubts_on_sampling(served, definition) + _doubts_on_outcomes(served, version)
    if not n_segments:
        return Round(now(), _bets(guarantee, gate, served, 1), {}, 0), warnings
    by_segment = {
        name: _bets(guarantee, own, part, n_segments)
        for name, part in served.by_segment()
        if (own := gate.for_segment(name)) is not None
    }
    return Round(now(), None, by_segment, n_segments), warnings


def _bets(guarantee: Guarantee, gate: Gate, judged: Judged, n_segments: int) -> Bets:
    losses = guarantee.losses(*judged)
    bounds = guarantee.loss_bounds(gate, losses, n_segments)
    bearing = np.flatnonzero(~np.isnan(bounds))
    by_class = {} if losses.classes is None else rows_by_value(losses.classes[bearing])
    values, bounds = losses.values[bearing], bounds[bearing]
    outcomes = {
        json.dumps(number if losses.names is None else losses.names[number]): Outcome.of(
            values[rows], bounds[rows]
        )
        for number, rows in by_class.items()
    }
    overall = Outcome.of(values, bounds)
    if not losses.are_independent:  # so nothing may be staked on them together
        overall = overall._replace(log_gains=(0.0,) * len(overall.log_gains))
    return Bets(overall, outcomes, guarantee.n_promises(gate))


def _doubts_on_outcomes(served: Judged, version: Version) -> list[str]:
    guarantee = version.usable_definition().guarantee
    losses = guarantee.losses(*served).values
    if len(losses) < _TELLING or losses.mean() < min(3 * guarantee.alpha + 0.1, (1 + guarantee.alpha) / 2):
        return []
    return [
        f"This batch shows {losses.mean():.0%} where {guarantee.alpha:g} was promised. Check that it is of "
        f"{version.reference}, that it is in order, and that correct holds verdicts and not labels."
    ]


def _doubts_on_sampling(served: Judged, definition: Definition) -> list[str]:
    items, decisions, truth = served
    by_segment, rates = definition.segments or {}, np.full(len(items), definition.figures.answer_rate)
    if items.segments and by_segment:
        own = [
            by_segment[name].answer_rate or 0 if name in by_segment else 0 for name in items.segments.names
        ]
        rates = np.array(own)[
            items.segments.of[items.bundles.of_item] if items.bundles else items.segments.of
        ]
    answered = decisions.answered
    if definition.guarantee.needs == "nothing":  # its calibration may have had no failures
        answered, rates = (
            answered[truth.correct],
            np.full(truth.correct.sum(), 1 - definition.guarantee.alpha),
        )
    if (n := min(len(answered), items.n_bundles)) == 0:
        return []
    share, usual = float(answered.mean()), float(rates.mean())
    count = round(share * n)
    chance = special.bdtr(count, n, usual) if share < usual else special.bdtrc(count - 1, n, usual)
    if abs(share - usual) < _FAR or chance > _BY_CHANCE:
        return []
    return [
        f"This batch has {share:.0%} answers, where the gate gives about {usual:.0%}. Either the inputs have "
        "shifted, or it is no random sample: one from a review queue can refute a promise that holds."
    ]

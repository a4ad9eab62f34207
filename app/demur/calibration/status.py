"""How a version stands: whether it serves, and how far anyone has checked its promise."""

from typing import ClassVar, NamedTuple

from pydantic import BaseModel, Field

from demur.calibration.shift import LastCheck
from demur.calibration.version import State, Version
from demur.calibration.watch import Watch, refutes_at
from demur.wire.fields import Schema


class ActivateRequest(Schema):
    """The version that the bare name is to mean."""

    example: ClassVar = {"version": 1}

    version: int = Field(ge=1, lt=10**9)


class Standing(NamedTuple):
    version: Version
    active: int | None
    watch: Watch | None  # None if this release cannot read it
    last_check: LastCheck | None


class SegmentFeedback(BaseModel):
    state: State
    n: int
    observed_error: float | None
    tested_rate: float | None
    evidence: float


class FeedbackSoFar(BaseModel):
    n: int = Field(description="The draws that bear on the promise.")
    observed_error: float | None = Field(description="Their rate of what alpha bounds.")
    tested_rate: float | None = Field(
        description="The rate that feedback bets against. Of several segments or classes, the highest."
    )
    evidence: float = Field(description="Against the promise, from 1. With segments, the most against any.")
    refutes_at: float = Field(description="The evidence that refutes: 1000, times the number of segments.")
    last_at: str | None
    segments: dict[str, SegmentFeedback] | None = Field(description="Those that have had feedback.")


class Status(BaseModel):
    name: str
    version: int = Field(description="The one that this is about.")
    state: State
    active: int | None = Field(description="The version that the bare name means.")
    watched: bool = Field(description="Whether any feedback has counted. If not, `holding` says little.")
    violated_segments: list[str]
    feedback: FeedbackSoFar | None = Field(description="Null if this release cannot read it.")
    last_check: LastCheck | None = Field(description="The last check for a shift.")


def status_of(standing: Standing) -> Status:
    version, active, watch, last_check = standing
    return Status(
        name=version.name,
        version=version.number,
        state=version.state,
        active=active,
        watched=watch is not None and watch.n > 0,
        violated_segments=sorted(version.refuted.segments),
        feedback=None if watch is None else feedback_so_far(version, watch),
        last_check=last_check,
    )


def feedback_so_far(version: Version, watch: Watch) -> FeedbackSoFar:
    definition = version.definition
    n_segments = definition.gate.n_segments() if definition else 0

    def tested_rate(segment: str | None = None) -> float | None:
        if definition is None or not definition.guarantee.promises:
            return None
        gate = definition.gate if segment is None else definition.gate.for_segment(segment)
        return None if gate is None else max(map(definition.tested_rate, gate.own_gates()))

    segments = {
        name: SegmentFeedback(
            state="violated" if account.violated or name in version.refuted.segments else "holding",
            n=account.n_bet_on,
            observed_error=account.total_loss / account.n_bet_on if account.n_bet_on else None,
            tested_rate=tested_rate(name),
            evidence=account.evidence,
        )
        for name, account in sorted(watch.segments.items())
    }
    return FeedbackSoFar(
        n=watch.n,
        observed_error=watch.observed_error,
        tested_rate=tested_rate(),
        evidence=watch.strongest_evidence,
        refutes_at=refutes_at(n_segments),
        last_at=watch.history[-1].until if watch.history else None,
        segments=segments if n_segments else None,
    )

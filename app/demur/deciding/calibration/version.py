"""One version of a calibration, as it stands in the store."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import pydantic_core
from pydantic import ValidationError

from demur.deciding.calibration.adaptive import WHOLE, gate_at
from demur.deciding.calibration.chances import FittedOnce
from demur.deciding.calibration.definition import Definition, unpack
from demur.deciding.gates.base import Gate
from demur.deciding.guarantees.base import Guarantee
from demur.deciding.guarantees.table import GUARANTEES
from demur.deciding.learned.fitted import Learned
from demur.errors import FAULTS, MisfitError, UnavailableError, excerpt
from demur.scoring.items.decisions import Decisions, Reason
from demur.scoring.items.scored import LEARNED, Items
from demur.scoring.items.traits import Kept, Reads, names_to_report
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.measurement import GateNeeds
from demur.scoring.kinds.table import KINDS
from demur_core.caching import computed_once
from demur_core.calibration.adaptive import Position

State = Literal["holding", "violated", "outdated", "unreadable"]
Request = TypeVar("Request", bound=ScoreRequest)

# What a version takes in memory, measured and rounded up: once, and for each character of its definition.
_LEAST_BYTES, _BYTES_PER_CHARACTER = 20_000, 14

_OUTDATED = "This calibration's score is computed differently now, so its promise is void. Calibrate again."
_UNSEGMENTED = "This calibration was made without segments, so its promise is not for each of these."


class Refuted(NamedTuple):
    """The promises that feedback has refuted."""

    whole: bool = False
    segments: frozenset[str] = frozenset()

    def joined(self, other: "Refuted") -> "Refuted":
        return Refuted(self.whole or other.whole, self.segments | other.segments)

    def beyond(self, known: "Refuted") -> "Refuted":
        """Give those that were not known."""
        return Refuted(self.whole and not known.whole, self.segments - known.segments)


class GateRates:
    """The rates of each segment's gate or, under None, of the one gate. They take long, so they are kept."""

    def __init__(self, definition: Definition | None) -> None:
        # An adaptive gate's promise is no rate that feedback could bet against.
        self._definition = None if definition is None or definition.is_adaptive else definition

    @computed_once
    def tested(self) -> dict[str | None, float]:
        """Give the rates that feedback bets against, if the guarantee promises anything."""
        if self._definition is None or not self._definition.guarantee.promises:
            return {}
        return self._of_each_gate(self._definition, self._definition.tested_rate)

    @computed_once
    def at_most(self) -> dict[str | None, float]:
        """Give the gates' own rates, if alpha is just an average."""
        if self._definition is None:
            return {}
        return self._of_each_gate(self._definition, self._definition.at_most)

    @staticmethod
    def _of_each_gate(
        definition: Definition, rate_of: Callable[[Gate], float | None]
    ) -> dict[str | None, float]:
        whole = definition.gate
        gates: dict[str | None, Gate | None] = {None: whole}
        if whole.description.segments:
            gates = {name: whole.for_segment(name) for name in definition.segments or ()}
        rates: dict[str | None, float] = {}
        by_footing: dict[object, float | None] = {}
        for name, gate in gates.items():
            if gate is None:
                continue
            # A rate depends on the draws and on how alpha is shared out, and never on the thresholds.
            footing = (
                gate.n,
                tuple(gate.description.class_sizes or ()),
                tuple(gate.description.scores),
                gate.description.novelty,
            )
            if footing not in by_footing:
                by_footing[footing] = rate_of(gate)
            if (rate := by_footing[footing]) is not None:
                rates[name] = rate
        return rates


@dataclass(frozen=True)
class Version:
    name: str
    number: int  # 0 for a dry run
    created_at: str
    refuted: Refuted
    kind: str | None
    guarantee: str | None
    options: dict[str, Any]  # those that differ from the kind's defaults
    definition: Definition | None  # None if this release cannot read all of it
    problem: str | None = None  # and then why not
    is_active: bool = False  # when it was read
    learned: Learned | None = field(default=None, compare=False)
    rates: GateRates = field(default=GateRates(None), compare=False)
    # Of an adaptive gate, or of each of its segments, when it was read.
    positions: Mapping[str, Position] = field(default_factory=dict, compare=False)
    digest: str = ""  # of the definition's text
    n_bytes: int = _LEAST_BYTES  # about what it takes in memory
    fitted_once: FittedOnce = field(default_factory=FittedOnce, compare=False)

    @classmethod
    def new(cls, name: str, text: str, arrays: bytes, fitted: bytes | None) -> "Version":
        """Read back what calibrating has made, and refuse it if that fails. It has no number yet."""
        version = cls.read(name, 0, now(), Refuted(), text, fitted)
        problem = version.problem
        try:
            unpack(arrays)
        except ValueError as error:
            problem = str(error)
        if problem is not None:
            raise UnavailableError(
                f"Demur cannot read back the calibration that it made ({problem}), so it stored nothing and "
                f"{name} is as it was. Upgrade Demur and the libraries that it requires."
            )
        return version

    @classmethod
    def read(
        cls, name: str, number: int, created_at: str, refuted: Refuted, text: str, fitted: bytes | None
    ) -> "Version":
        version = cls.outline(name, number, created_at, refuted, text)
        if (definition := version.definition) is None:
            return version
        try:
            learned = _read_learned(definition, fitted)
        except ValueError as error:
            return replace(version, definition=None, problem=excerpt(error, 200), rates=GateRates(None))
        KINDS[definition.kind].load_loops()
        n_bytes = _LEAST_BYTES + _BYTES_PER_CHARACTER * len(text) + len(fitted or b"")
        return replace(version, learned=learned, digest=digest_of(text), n_bytes=n_bytes)

    @classmethod
    def outline(cls, name: str, number: int, created_at: str, refuted: Refuted, text: str) -> "Version":
        """Read a version without its fitted arrays. That is enough to describe it, but not to decide."""
        try:
            definition = Definition.model_validate_json(text)
            options = KINDS[definition.kind].read_options(definition.options)
        except ValidationError as error:
            fault = error.errors(include_input=False)[0]
            problem = f"{'/'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")
        except FAULTS:
            problem = "it has an option that is not known"
        except ValueError as error:
            problem = str(error)
        else:
            known = definition.kind, definition.guarantee.name, options, definition
            return cls(name, number, created_at, refuted, *known, rates=GateRates(definition))
        return cls(name, number, created_at, refuted, *_legible_parts(text), None, excerpt(problem, 200))

    @computed_once
    def reference(self) -> str:
        return f"{self.name}@{self.number}"

    @computed_once
    def is_outdated(self) -> bool:
        if (definition := self.definition) is None:
            return False
        kind, revision = KINDS[definition.kind], definition.scoring_revision
        return revision < kind.scoring_revision and kind.is_outdated(
            revision, definition.options, definition.scores
        )

    @property
    def violated(self) -> bool:
        return any(self.refuted)

    @property
    def state(self) -> State:
        if self.definition is None:
            return "unreadable"
        return "violated" if self.violated else "outdated" if self.is_outdated else "holding"

    @computed_once
    def out_of_service(self) -> Reason | None:
        """The reason for which it abstains on everything, if it does."""
        if self.definition is None:
            return "unreadable"
        if self.is_outdated:
            return "outdated"
        return "suspended" if self.refuted.whole and self.definition.on_violation == "suspend" else None

    @computed_once
    def suspended_segments(self) -> frozenset[str]:
        suspends = self.definition is not None and self.definition.on_violation == "suspend"
        return self.refuted.segments if suspends else frozenset()

    @property
    def fault(self) -> str | None:
        """Why no score of today's can be compared with it, if that is so."""
        if self.definition is None:
            return (
                f"This release cannot read all of {self.reference} ({self.problem}). "
                "Upgrade Demur, or calibrate again."
            )
        return _OUTDATED if self.is_outdated else None

    @computed_once
    def warnings(self) -> list[str]:
        """For each reply that it decides."""
        made = [f"When calibrated: {each}" for each in self.definition.warnings] if self.definition else []
        if self.refuted.whole:
            made.append(f"{self._violation}. Calibrate again on fresh data.")
        return made + ([self.fault] if self.fault else [])

    @property
    def _violation(self) -> str:
        return (
            "Its errors have taken it to the floor"
            if self.is_adaptive
            else "Feedback has refuted the promise"
        )

    def refutation(self) -> list[str]:
        """What to say of it where feedback has refuted it."""
        if not self.violated:
            return []
        part = "" if self.refuted.whole else f" for {_listed(self.refuted.segments)}"
        effect = (
            "so it abstains" if self.out_of_service or self.suspended_segments else "but it still answers"
        )
        return [f"{self._violation}{part}, {effect}. Calibrate again."]

    def warnings_on(self, items: Items) -> list[str]:
        longest = self.definition and self.definition.longest
        return self._warnings_on_segments(items) + (items.warnings_on_length(longest) if longest else [])

    def _warnings_on_segments(self, items: Items) -> list[str]:
        if items.segments is None or self.definition is None:
            return self.warnings
        if self.definition.segments is None:
            return [*self.warnings, _UNSEGMENTED]
        warnings, names = list(self.warnings), items.segments.names
        if refuted := self.refuted.segments.intersection(names):
            warnings.append(f"{self._violation} for {_listed(refuted)}. Calibrate again.")
        if unknown := [name for name in names if name not in self.definition.segments]:
            served = "" if self.definition.gate.description.segments else " Its promise is for the whole mix."
            warnings.append(f"This calibration has no segment {_listed(unknown)}.{served}")
        return warnings

    @computed_once
    def as_used(self) -> dict[str, Any]:
        statement = self.definition.statement if self.definition else "No promise."
        return {"name": self.name, "version": self.number, "statement": statement}

    @computed_once
    def reads(self) -> Reads:
        definition = self.usable_definition()
        return reads_of(definition.gate.description.scores, definition.guarantee, self.learned)

    @computed_once
    def is_adaptive(self) -> bool:
        return self.definition is not None and self.definition.is_adaptive

    @computed_once
    def gate(self) -> Gate:
        """Give the gate that decides: the definition's, with an adaptive one's thresholds as they are now."""
        first = self.usable_definition().gate
        return gate_at(first, self.positions) if self.is_adaptive else first

    def n_seen(self, segment: str | None) -> int:
        """Count the labels that an adaptive gate's threshold for a segment has taken in."""
        position = self.positions.get(WHOLE) or self.positions.get(segment or WHOLE)
        return 0 if position is None else position.n_labelled

    @computed_once
    def traits(self) -> Kept:
        return self.usable_definition().traits

    @computed_once
    def traits_to_report(self) -> list[str]:
        return names_to_report(self.traits)

    @computed_once
    def needs(self) -> GateNeeds:
        gate = self.gate.description
        thresholds = {score: np.unique(values) for score, values in gate.thresholds.items()}
        return GateNeeds(thresholds, gate.reads_probs, exact_scores=LEARNED in thresholds)

    def usable_definition(self) -> Definition:
        if self.definition is None or self.is_outdated:
            raise MisfitError(str(self.fault))
        return self.definition

    def with_options(self, request: Request) -> Request:
        """Fill in the calibration's options. `model_fields_set` still tells those that the caller sent."""
        if not self.options or request.kind_name != self.kind:
            return request
        filled = request.model_copy()
        filled.__dict__.update(self.options)
        return filled

    def decide(self, items: Items) -> Decisions:
        if (reason := self.out_of_service) is None:
            decisions = self.decide_by_gate(items)
            self.close_suspended(items, decisions)
        else:
            decisions = items.all_closed(reason)
        if decisions.closed is not None and items.object_classes is not None and self._keeps_objects:
            decisions.codes[items.rows_of(decisions.closed.nonzero()[0])] = 0
        return decisions

    @property
    def _keeps_objects(self) -> bool:
        return self.guarantee in GUARANTEES and GUARANTEES[self.guarantee].answer_keeps_the_object

    @property
    def gives_masks(self) -> bool:
        """Say whether it decides on pixels. One that cannot be read is taken to, which is the safe side."""
        if self.definition is None:
            return self.guarantee in ("error", "recall")
        return self.definition.guarantee.is_per_pixel

    def close_suspended(self, items: Items, decisions: Decisions) -> None:
        if self.suspended_segments:
            _close_segments(items, decisions, self.suspended_segments.__contains__, "suspended")

    def decide_by_gate(self, items: Items) -> Decisions:
        """As it did before any suspension."""
        decisions = self.gate.decide(items)
        if items.unlike is not None:
            decisions.withhold(items.unlike)
        return decisions


class NoVersion(Version):
    """Stands for a name that has an audit and no active version. It abstains on everything."""

    @classmethod
    def under(cls, name: str) -> "NoVersion":
        return cls(name, 0, "", Refuted(), None, None, {}, None)

    @computed_once
    def out_of_service(self) -> Reason | None:
        return "uncalibrated"

    @property
    def fault(self) -> str:
        return f"{self.name} has no active version yet. Label its audit's items, and calibrate on them."

    @computed_once
    def as_used(self) -> dict[str, Any]:
        return {"name": self.name, "version": None, "statement": "No promise."}


def digest_of(text: object) -> str:
    """Digest a stored definition, which in a damaged row may be no text."""
    return hashlib.sha256(str(text).encode()).hexdigest()


def reads_of(scores: Sequence[str], guarantee: Guarantee, learned: Learned | None) -> Reads:
    """Say what a gate on those scores depends on."""
    return Reads(
        scores=[score for score in scores if score != LEARNED],
        learned_from=learned.inputs if learned else (),
        has_learned_score=bool(learned and learned.score),
        features=bool(learned and learned.n_features),
        names_classes=getattr(guarantee, "per_class", False)
        or getattr(guarantee, "positive", None) is not None,
        may_abstain_freely=guarantee.may_abstain_freely,
    )


def _listed(segments: Iterable[str]) -> str:
    return excerpt(", ".join(map(repr, sorted(segments))), 200)


def _read_learned(definition: Definition, fitted: bytes | None) -> Learned | None:
    parts, gate = definition.learned, definition.gate
    wanted = LEARNED in gate.description.scores, any(each.description.novelty for each in gate.own_gates())
    if wanted != (bool(parts and (parts.items or parts.episodes)), bool(parts and parts.novelty)):
        raise ValueError("its gate and what it has learned do not fit")
    if parts is None and fitted is not None:
        raise ValueError("it has fitted arrays that nothing reads")
    return Learned.read(parts, {} if fitted is None else unpack(fitted)) if parts else None


def _close_segments(
    items: Items, decisions: Decisions, is_out: Callable[[str], bool], reason: Reason
) -> None:
    if items.segments is not None and any(out := list(map(is_out, items.segments.names))):
        items.close(decisions, np.flatnonzero(np.array(out)[items.segments.of]), reason)


def _legible_parts(text: str) -> tuple[str | None, str | None, dict[str, Any]]:
    """An unreadable version's kind, guarantee and options, so that a request still gets its abstention."""
    kind_name, guarantee, options = None, None, {}
    with suppress(ValueError, TypeError, LookupError):
        guarantee = str(pydantic_core.from_json(text)["guarantee"]["name"])
    with suppress(ValueError, TypeError, LookupError, *FAULTS):
        stored = pydantic_core.from_json(text)
        kind = KINDS[stored["kind"]]
        known = {name: stored["options"][name] for name in kind.kept_options if name in stored["options"]}
        kind_name, options = kind.kind_name, kind.read_options(known)
    return kind_name, guarantee, options


def now() -> str:
    """As replies show a time."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

"""One version of a calibration, read from the store and ready to decide.

A calibration is a name with numbered versions. A version joins its fixed `Definition` with what has happened
since: the promises that feedback has refuted, and where an adaptive gate's thresholds now stand. It abstains
whenever its promise cannot be vouched for, which is when it is *unreadable* by this release, *outdated* by a
change in its score, or *suspended* by feedback.
"""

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
from demur.deciding.calibration.chances import ChancesCache
from demur.deciding.calibration.definition import Definition, unpack
from demur.deciding.gates.base import Gate
from demur.deciding.guarantees.base import Guarantee
from demur.deciding.guarantees.table import GUARANTEES
from demur.deciding.learned.fitted import LearnedModels
from demur.errors import FAULTS, MisfitError, UnavailableError, excerpt
from demur.scoring.items.decisions import Decisions, Reason
from demur.scoring.items.scored import LEARNED, Items
from demur.scoring.items.traits import GateDependencies, KeptTraits, names_to_report
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.measurement import GateNeeds
from demur.scoring.kinds.table import KINDS
from demur_core.caching import computed_once
from demur_core.calibration.adaptive import Position

State = Literal["holding", "violated", "outdated", "unreadable"]
Request = TypeVar("Request", bound=ScoreRequest)

# What a version takes in memory, measured and rounded up.
_LEAST_BYTES = 20_000
_BYTES_PER_CHARACTER = 14  # of its definition

_OUTDATED = "This calibration's score is computed differently now, so its promise is void. Calibrate again."
_UNSEGMENTED = "This calibration was made without segments, so its promise is not for each of these."


class Refuted(NamedTuple):
    """The promises that feedback has refuted."""

    whole: bool = False
    segments: frozenset[str] = frozenset()

    def joined(self, other: "Refuted") -> "Refuted":
        """Return those that either has refuted."""
        return Refuted(self.whole or other.whole, self.segments | other.segments)

    def beyond(self, known: "Refuted") -> "Refuted":
        """Return those that `known` lacks."""
        return Refuted(self.whole and not known.whole, self.segments - known.segments)


class GateRates:
    """Keeps bounds on the loss rate of each segment's gate or, under None, of the one gate.

    They take long to find.
    """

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
        """Bound each gate's true rate at 90% confidence, if alpha is only an average over calibrations."""
        if self._definition is None:
            return {}
        return self._of_each_gate(self._definition, self._definition.at_most)

    @staticmethod
    def _of_each_gate(
        definition: Definition, rate_of: Callable[[Gate], float | None]
    ) -> dict[str | None, float]:
        """Work out a rate for each gate, and only once for gates that are bound to have the same."""
        whole = definition.gate
        gates: dict[str | None, Gate | None] = {None: whole}
        if whole.description.segments:
            gates = {name: whole.for_segment(name) for name in definition.segments or ()}
        rates: dict[str | None, float] = {}
        known_rates: dict[object, float | None] = {}
        for name, gate in gates.items():
            if gate is None:
                continue
            # A rate depends on the draws and on how alpha is shared out, and never on the thresholds.
            key = (
                gate.n,
                tuple(gate.description.class_sizes or ()),
                tuple(gate.description.scores),
                gate.description.novelty,
            )
            if key not in known_rates:
                known_rates[key] = rate_of(gate)
            rate = known_rates[key]
            if rate is not None:
                rates[name] = rate
        return rates


@dataclass(frozen=True)
class Version:
    """A version as it stood when it was read. It never changes, so threads share it freely."""

    name: str
    number: int  # 0 for a dry run
    created_at: str
    refuted: Refuted
    # These three are read even from a definition that is unreadable as a whole, as far as they can be.
    kind: str | None
    guarantee: str | None
    options: dict[str, Any]  # those that differ from the kind's defaults
    definition: Definition | None  # None if this release cannot read all of it
    problem: str | None = None  # and then why not
    is_active: bool = False  # when it was read
    learned: LearnedModels | None = field(default=None, compare=False)
    rates: GateRates = field(default=GateRates(None), compare=False)
    # Of an adaptive gate, or of each of its segments, when it was read.
    positions: Mapping[str, Position] = field(default_factory=dict, compare=False)
    digest: str = ""  # of the definition's text
    n_bytes: int = _LEAST_BYTES  # about what it takes in memory
    fitted_once: ChancesCache = field(default_factory=ChancesCache, compare=False)  # for `chance_wrong`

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
        """Read a version from its definition's JSON and its learned arrays, or as unreadable."""
        version = cls.outline(name, number, created_at, refuted, text)
        definition = version.definition
        if definition is None:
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
            kind = definition.kind
            guarantee = definition.guarantee.name
            rates = GateRates(definition)
            return cls(name, number, created_at, refuted, kind, guarantee, options, definition, rates=rates)
        legible = _legible_parts(text)
        return cls(
            name, number, created_at, refuted, *legible, definition=None, problem=excerpt(problem, 200)
        )

    @computed_once
    def reference(self) -> str:
        return f"{self.name}@{self.number}"

    @computed_once
    def is_outdated(self) -> bool:
        """Whether this release computes its score in another way, which voids its promise."""
        definition = self.definition
        if definition is None:
            return False
        kind = KINDS[definition.kind]
        if definition.scoring_revision >= kind.scoring_revision:
            return False
        return kind.is_outdated(definition.scoring_revision, definition.options, definition.scores)

    @property
    def violated(self) -> bool:
        """Whether its promise is refuted, as a whole or for any segment."""
        return self.refuted.whole or len(self.refuted.segments) > 0

    @property
    def state(self) -> State:
        """The one word for how it stands, as replies give it."""
        if self.definition is None:
            return "unreadable"
        if self.violated:
            return "violated"
        if self.is_outdated:
            return "outdated"
        return "holding"

    @computed_once
    def out_of_service(self) -> Reason | None:
        """The reason for which it abstains on everything, if it does."""
        if self.definition is None:
            return "unreadable"
        if self.is_outdated:
            return "outdated"
        if self.refuted.whole and self.definition.on_violation == "suspend":
            return "suspended"
        return None

    @computed_once
    def suspended_segments(self) -> frozenset[str]:
        """The segments on which it abstains because their promise is refuted."""
        suspends = self.definition is not None and self.definition.on_violation == "suspend"
        return self.refuted.segments if suspends else frozenset()

    @property
    def fault(self) -> str | None:
        """The sentence that says why it is unreadable or outdated, if it is."""
        if self.definition is None:
            return (
                f"This release cannot read all of {self.reference} ({self.problem}). "
                "Upgrade Demur, or calibrate again."
            )
        return _OUTDATED if self.is_outdated else None

    @computed_once
    def warnings(self) -> list[str]:
        """The warnings that go in every reply that it decides."""
        warnings = []
        if self.definition is not None:
            warnings = [f"When calibrated: {warning}" for warning in self.definition.warnings]
        if self.refuted.whole:
            warnings.append(f"{self._violation}. Calibrate again on fresh data.")
        if self.fault:
            warnings.append(self.fault)
        return warnings

    @property
    def _violation(self) -> str:
        if self.is_adaptive:
            return "Its errors have taken it to the floor"
        return "Feedback has refuted the promise"

    def refutation(self) -> list[str]:
        """Return a warning that says what is refuted and whether it still answers, if anything is refuted."""
        if not self.violated:
            return []
        part = "" if self.refuted.whole else f" for {_listed(self.refuted.segments)}"
        abstains = self.out_of_service or self.suspended_segments
        effect = "so it abstains" if abstains else "but it still answers"
        return [f"{self._violation}{part}, {effect}. Calibrate again."]

    def warnings_on(self, items: Items) -> list[str]:
        """Return a new list of the warnings for a reply on these items."""
        warnings = self._warnings_on_segments(items)
        if self.definition is not None and self.definition.longest:
            return warnings + items.warnings_on_length(self.definition.longest)
        return [*warnings]

    def _warnings_on_segments(self, items: Items) -> list[str]:
        """Return its usual warnings, and any on the segments that these items are in."""
        if items.segments is None or self.definition is None:
            return self.warnings
        if self.definition.segments is None:
            return [*self.warnings, _UNSEGMENTED]
        warnings = list(self.warnings)
        names = items.segments.names
        if refuted := self.refuted.segments.intersection(names):
            warnings.append(f"{self._violation} for {_listed(refuted)}. Calibrate again.")
        if unknown := [name for name in names if name not in self.definition.segments]:
            served = "" if self.definition.gate.description.segments else " Its promise is for the whole mix."
            warnings.append(f"This calibration has no segment {_listed(unknown)}.{served}")
        return warnings

    @computed_once
    def as_used(self) -> dict[str, Any]:
        """The `calibration` field of a reply that it decides."""
        statement = self.definition.statement if self.definition else "No promise."
        return {"name": self.name, "version": self.number, "statement": statement}

    @computed_once
    def reads(self) -> GateDependencies:
        """What its gate depends on, and so which traits of a request matter."""
        definition = self.usable_definition()
        return dependencies_of(definition.gate.description.scores, definition.guarantee, self.learned)

    @computed_once
    def is_adaptive(self) -> bool:
        return self.definition is not None and self.definition.is_adaptive

    @computed_once
    def gate(self) -> Gate:
        """The gate that decides: the definition's, with an adaptive one's thresholds as they are now."""
        first = self.usable_definition().gate
        return gate_at(first, self.positions) if self.is_adaptive else first

    def n_seen(self, segment: str | None) -> int:
        """Count the labels that an adaptive gate's threshold for a segment has taken in."""
        position = self.positions.get(WHOLE) or self.positions.get(segment or WHOLE)
        return 0 if position is None else position.n_labelled

    @computed_once
    def traits(self) -> KeptTraits:
        """What it has kept of its calibration inputs' traits."""
        return self.usable_definition().traits

    @computed_once
    def traits_to_report(self) -> list[str]:
        return names_to_report(self.traits)

    @computed_once
    def needs(self) -> GateNeeds:
        """What its gate needs of scoring, so that a kind may leave out the rest."""
        gate = self.gate.description
        thresholds = {score: np.unique(values) for score, values in gate.thresholds.items()}
        return GateNeeds(thresholds, gate.reads_probs, exact_scores=LEARNED in thresholds)

    def usable_definition(self) -> Definition:
        """Return the definition. Refuse the request if the version is unreadable or outdated."""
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
        """Decide on items that `score_for_gate` has scored for this version."""
        reason = self.out_of_service
        if reason is None:
            decisions = self.decide_by_gate(items)
            self.close_suspended(items, decisions)
        else:
            decisions = items.all_closed(reason)
        if decisions.closed is not None and items.object_classes is not None and self._keeps_objects:
            # Under recall, to abstain on an object is to drop it. With no gate in service, all are kept.
            decisions.codes[items.rows_of(decisions.closed.nonzero()[0])] = 0
        return decisions

    @property
    def _keeps_objects(self) -> bool:
        return self.guarantee in GUARANTEES and GUARANTEES[self.guarantee].answer_keeps_the_object

    @property
    def gives_masks(self) -> bool:
        """Whether it decides on pixels. One that cannot be read is taken to, which is the safe side."""
        if self.definition is None:
            return self.guarantee in ("error", "recall")
        return self.definition.guarantee.is_per_pixel

    def close_suspended(self, items: Items, decisions: Decisions) -> None:
        """Abstain on the bundles of any suspended segment."""
        if not self.suspended_segments or items.segments is None:
            return
        is_suspended = [name in self.suspended_segments for name in items.segments.names]
        if any(is_suspended):
            bundles = np.flatnonzero(np.array(is_suspended)[items.segments.of])
            items.close(decisions, bundles, "suspended")

    def decide_by_gate(self, items: Items) -> Decisions:
        """Decide as the version did before any suspension, which is what feedback is about."""
        decisions = self.gate.decide(items)
        if items.unlike is not None:
            decisions.withhold(items.unlike)
        return decisions


class NoVersion(Version):
    """Stands for a name that has an audit and no active version. It abstains on everything."""

    @classmethod
    def under(cls, name: str) -> "NoVersion":
        """Make the stand-in for a name."""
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


def dependencies_of(
    scores: Sequence[str], guarantee: Guarantee, learned: LearnedModels | None
) -> GateDependencies:
    """Say what a gate on those scores depends on."""
    has_positive_classes = getattr(guarantee, "positive", None) is not None
    return GateDependencies(
        scores=[score for score in scores if score != LEARNED],
        learned_from=learned.inputs if learned else (),
        has_learned_score=bool(learned and learned.score),
        features=bool(learned and learned.n_features),
        names_classes=guarantee.is_per_class or has_positive_classes,
        may_abstain_freely=guarantee.may_abstain_freely,
    )


def _listed(segments: Iterable[str]) -> str:
    return excerpt(", ".join(map(repr, sorted(segments))), 200)


def _read_learned(definition: Definition, fitted: bytes | None) -> LearnedModels | None:
    """Rebuild what a version has learned. Raise ValueError unless that is just what its gate reads."""
    parts = definition.learned
    reads_a_score = LEARNED in definition.gate.description.scores
    reads_novelty = any(gate.description.novelty for gate in definition.gate.own_gates())
    has_a_score = bool(parts and (parts.items or parts.episodes))
    has_novelty = bool(parts and parts.novelty)
    if reads_a_score != has_a_score or reads_novelty != has_novelty:
        raise ValueError("its gate and what it has learned do not fit")
    if parts is None:
        if fitted is not None:
            raise ValueError("it has fitted arrays that nothing reads")
        return None
    return LearnedModels.read(parts, {} if fitted is None else unpack(fitted))


def _legible_parts(text: str) -> tuple[str | None, str | None, dict[str, Any]]:
    """Read what can be read of an unreadable version's kind, guarantee and options.

    With those, a request still gets its abstention, and not a refusal.
    """
    kind_name = None
    guarantee = None
    options: dict[str, Any] = {}
    with suppress(ValueError, TypeError, LookupError):
        guarantee = str(pydantic_core.from_json(text)["guarantee"]["name"])
    with suppress(ValueError, TypeError, LookupError, *FAULTS):
        stored = pydantic_core.from_json(text)
        kind = KINDS[stored["kind"]]
        known = {name: stored["options"][name] for name in kind.kept_options if name in stored["options"]}
        options = kind.read_options(known)
        kind_name = kind.kind_name
    return kind_name, guarantee, options


def now() -> str:
    """Write the present time as replies and the store have it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

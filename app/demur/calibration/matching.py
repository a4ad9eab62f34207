"""Holding a request to what its calibration was made on."""

import json
from itertools import takewhile
from typing import Any, TypeVar

from demur.calibration.version import Version
from demur.errors import MisfitError, excerpt
from demur.gates.base import Gate
from demur.items.scored import LEARNED
from demur.kinds.base import Facts, ScoreRequest
from demur.learned.fitted import Learned
from demur.runtime import Runtime

Request = TypeVar("Request", bound=ScoreRequest)


def match(request: Request, version: Version, runtime: Runtime) -> Request:
    """`request` with the calibration's options, refused if it differs in anything that feeds the gate."""
    definition = version.definition
    if definition is None:
        return version.with_options(request)

    def require(what: str, given: object, kept: object) -> None:
        if given != kept:
            was, now = _where_they_differ(kept, given)
            raise MisfitError(
                f"Calibration {version.reference} was made with {excerpt(what)} {was}, and this "
                f"request has {now}. Send the same, or calibrate again for such requests."
            )

    require("kind", request.kind_name, definition.kind)
    require("context", request.context, definition.context)
    if request.score is not None and request.score not in definition.scores:
        require("score", request.score, definition.shown_score)

    request = request.adapted_to(version.options, definition.conventions)
    matched = version.with_options(request)
    if version.is_outdated:  # it abstains on anything, and says why
        return matched

    if request.segments is None and definition.gate.n_segments():
        raise MisfitError(
            f"Calibration {version.reference} has a threshold for each segment. Send segments too."
        )
    if request.segments is None and version.learned is not None and version.learned.reads_segments:
        raise MisfitError(f"The score of {version.reference} was learned with segments. Send segments too.")
    for topic, way in definition.conventions.items():
        if (other := request.convention(topic)) not in (None, way):
            raise MisfitError(
                f"Calibration {version.reference} was made on {way}, and this request has {other}. "
                f"Send the same, or {request.remedies[topic]}."
            )
    for option in request.model_fields_set.intersection(request.kept_options):
        if (given := getattr(request, option)) is not None:
            require(option, given, version.options.get(option, type(request).model_fields[option].default))
    facts = facts_of(matched, definition.gate, version.learned, runtime) | matched.prediction_facts()
    for fact, kept in definition.facts.items():
        given = facts.get(fact)
        if given != kept and not all(value in _choices(kept) for value in _choices(given)):
            require(fact, given, kept)
    return matched


def facts_of(request: ScoreRequest, gate: Gate, learned: Learned | None, runtime: Runtime) -> Facts:
    """The shapes and inputs that feed a gate."""
    if learned is None:
        return request.facts(gate.reads(), runtime)
    own = request.facts([score for score in gate.reads() if score != LEARNED], runtime)
    return request.learned_facts(learned.inputs, learned.n_features > 0, runtime) | own


def conventions_of(
    request: ScoreRequest, gate: Gate, learned: Learned | None, per_class: bool
) -> dict[str, str]:
    """Those that a gate depends on, and that `match` then holds requests to."""
    topics = request.binding_topics([*gate.reads(), *(learned.inputs if learned else ())], per_class)
    return {topic: way for topic in topics if (way := request.convention(topic))}


def _choices(fact: Any) -> list[Any]:
    return list(fact["any of"]) if isinstance(fact, dict) else [fact]


def _where_they_differ(*values: object) -> list[str]:
    texts = [
        "none" if each is None else json.dumps(each, ensure_ascii=False, default=dict) for each in values
    ]
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(*texts, strict=False)))
    return [excerpt(text if same < 70 else f"...{text[same - 40 :]}", 100) for text in texts]

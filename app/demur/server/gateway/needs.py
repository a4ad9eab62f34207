"""What to ask a model for, so that a calibration can score its reply."""

import re
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from demur.deciding.calibration.matching import refuse_if_unlike, with_calibrations_options
from demur.deciding.calibration.version import Version
from demur.errors import MisfitError
from demur.reading.wire.fields import Record, at_path
from demur.scoring.items.traits import first_seen
from demur.scoring.kinds.language.samples import SamplesRequest
from demur.scoring.kinds.language.traits import setting_traits
from demur.server.gateway.chat import Chat, Json
from demur.server.gateway.limits import MAX_FURTHER_SAMPLES
from demur_core.errors import InputError
from demur_core.language import samples

_MOST_TOPS = 20  # that OpenAI gives
_WITHOUT_LOGPROBS = frozenset({*samples.AGREEMENT_SCORES, *samples.GROUP_SCORES})
_THE_GATEWAYS_OWN = ("prompts", "calibration", "kind", "fields", "temperature", "top_p")


class _Count(Record):
    samples: Annotated[int, Field(ge=0, le=MAX_FURTHER_SAMPLES)] | None = None


class Needs(NamedTuple):
    """With the defaults it asks for nothing."""

    options: Json  # of the scoring body, but for its prompts
    logprobs: bool = False
    n_tops: int | None = None
    n_samples: int = 0  # beside the first reply
    serves_the_commonest: bool = False  # of them all, as a gate that was made with no `answer` does
    question: bool = False


def needs_of(chat: Chat, version: Version) -> Needs:
    """Work out what the version needs. Refuse at once what it would refuse once the model had been paid."""
    with at_path("demur"):
        n_samples = _Count.parse(chat.options).samples
        options = {name: value for name, value in chat.options.items() if name != "samples"}
        for name in sorted(options.keys() & _THE_GATEWAYS_OWN):
            raise InputError((name,), "is set by the gateway; leave it out")
        SamplesRequest.parse(options | {"prompts": [{"answer": ""}]})
    options |= chat.sampling | {"calibration": version.reference if version.number else version.name}
    request = SamplesRequest.parse(options | {"prompts": [{"answer": ""}]})
    if version.number:
        request = with_calibrations_options(request, version)
    if version.fault:
        n_tops = None if request.choices is None else _MOST_TOPS
        return Needs(options, True, n_tops, n_samples or 0, question=request.equivalence == "nli")

    refuse_if_unlike(setting_traits([request]), version)
    n_calibrated, serves_the_commonest = _samples_in(first_seen(version.traits, "n_samples"))
    if request.choices is not None and serves_the_commonest:
        raise MisfitError(
            f"{version.reference} is for the likeliest of its choices, which a reply's text need not be. "
            "Calibrate it on replies as answer, or from the audit."
        )
    if n_calibrated is None:  # its gate reads none, but a learned score may
        n_calibrated = first_seen(version.traits, "a number of samples to learn from") or 0
    if n_samples is None and n_calibrated > MAX_FURTHER_SAMPLES:
        raise MisfitError(f"{version.reference} needs more samples than the gateway's {MAX_FURTHER_SAMPLES}.")
    n_tops = first_seen(version.traits, "top_logprobs")
    return Needs(
        options,
        logprobs=request.choices is not None or not _WITHOUT_LOGPROBS.issuperset(version.reads.all_scores),
        n_tops=_MOST_TOPS if n_tops is None and request.choices is not None else n_tops,
        n_samples=n_calibrated if n_samples is None else n_samples,
        serves_the_commonest=serves_the_commonest,
        question=first_seen(version.traits, "question") is True,
    )


def _samples_in(trait: Any) -> tuple[int | None, bool]:
    """Read the trait `n_samples`: the samples beside a first reply, and whether that is just one of them."""
    if isinstance(trait, int):
        return trait - 1, True
    count = re.match(r"\d+", str(trait))
    return None if count is None else int(count[0]), False


def body_for(chat: Chat, needs: Needs, is_streamed: bool) -> Json:
    """Give the caller's request for one reply, with the log-probs that are needed."""
    body = dict(chat.body)
    if needs.logprobs:
        body["logprobs"] = True
    if needs.n_tops is not None:
        body["top_logprobs"] = max(needs.n_tops, chat.n_tops or 0)
    if not is_streamed:
        body.pop("stream", None)
        body.pop("stream_options", None)
    return body

"""Works out what to ask a model for, so that a calibration can score its reply.

A calibration's score may need log-probs or further samples that the caller did not ask for. They are told
from the version's *traits*: what it keeps of the inputs that it was made from.
"""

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
from demur.server.gateway.chat import ChatRequest, Json
from demur.server.gateway.limits import MAX_FURTHER_SAMPLES
from demur_core.errors import InputError
from demur_core.language import samples

_MOST_TOPS = 20  # that OpenAI gives
_SCORES_WITHOUT_LOGPROBS = frozenset({*samples.AGREEMENT_SCORES, *samples.GROUP_SCORES})
_SET_BY_THE_GATEWAY = ("prompts", "calibration", "kind", "fields", "temperature", "top_p")


class _SampleCount(Record):
    samples: Annotated[int, Field(ge=0, le=MAX_FURTHER_SAMPLES)] | None = None


class ScoringNeeds(NamedTuple):
    """Holds what scoring needs beyond the caller's own request. The defaults ask for nothing."""

    options: Json  # of the scoring body, but for its prompts
    logprobs: bool = False
    n_tops: int | None = None  # the `top_logprobs` to ask for
    n_samples: int = 0  # beside the first reply
    serves_the_commonest: bool = False  # and not the first reply; so it is if calibrated on samples alone
    question: bool = False  # whether scoring reads the user's last message


def needs_of(chat: ChatRequest, version: Version) -> ScoringNeeds:
    """Work out what the version needs. Refuse at once what it would refuse once the model had been paid."""
    options, n_samples_asked = _callers_options(chat)
    # A name that has only an audit so far has the version 0.
    reference = version.reference if version.number else version.name
    options |= chat.sampling | {"calibration": reference}
    request = _blank_request(options)
    if version.number:
        request = with_calibrations_options(request, version)
    has_choices = request.choices is not None
    tops_for_choices = _MOST_TOPS if has_choices else None
    if version.fault:  # it has no usable gate, so ask for what a later calibration may use
        return ScoringNeeds(
            options,
            logprobs=True,
            n_tops=tops_for_choices,
            n_samples=n_samples_asked or 0,
            question=request.equivalence == "nli",
        )

    refuse_if_unlike(setting_traits([request]), version)
    n_samples, serves_the_commonest = _samples_in(first_seen(version.traits, "n_samples"))
    if has_choices and serves_the_commonest:
        raise MisfitError(
            f"{version.reference} is for the likeliest of its choices, which a reply's text need not be. "
            "Calibrate it on replies as answer, or from the audit."
        )
    if n_samples is None:  # its gate reads none, but a learned score may
        n_samples = first_seen(version.traits, "a number of samples to learn from") or 0
    if n_samples_asked is not None:
        n_samples = n_samples_asked
    elif n_samples > MAX_FURTHER_SAMPLES:
        raise MisfitError(f"{version.reference} needs more samples than the gateway's {MAX_FURTHER_SAMPLES}.")
    n_tops = first_seen(version.traits, "top_logprobs")
    if n_tops is None:
        n_tops = tops_for_choices
    return ScoringNeeds(
        options,
        logprobs=has_choices or not _SCORES_WITHOUT_LOGPROBS.issuperset(version.reads.all_scores),
        n_tops=n_tops,
        n_samples=n_samples,
        serves_the_commonest=serves_the_commonest,
        question=first_seen(version.traits, "question") is True,
    )


def _callers_options(chat: ChatRequest) -> tuple[Json, int | None]:
    """Check the request's `demur` key. Return its options for scoring, and its `samples` if it has that."""
    with at_path("demur"):
        n_samples = _SampleCount.parse(chat.options).samples
        options = {name: value for name, value in chat.options.items() if name != "samples"}
        reserved = options.keys() & _SET_BY_THE_GATEWAY
        if reserved:
            raise InputError((min(reserved),), "is set by the gateway; leave it out")
        _blank_request(options)
    return options, n_samples


def _blank_request(options: Json) -> SamplesRequest:
    """Parse the options as a scoring request of one blank prompt, which refuses any that are wrong."""
    return SamplesRequest.parse(options | {"prompts": [{"answer": ""}]})


def _samples_in(trait: Any) -> tuple[int | None, bool]:
    """Read the trait `n_samples`: the samples beside a first reply, and whether the commonest is served.

    The count is None if the gate takes any.

    >>> _samples_in(5), _samples_in("4, beside a served answer"), _samples_in("any, beside a served answer")
    ((4, True), (4, False), (None, False))
    """
    if isinstance(trait, int):
        return trait - 1, True
    count = re.match(r"\d+", str(trait))
    if count is None:
        return None, False
    return int(count[0]), False


def body_for(chat: ChatRequest, needs: ScoringNeeds, is_streamed: bool) -> Json:
    """Return the body to send upstream for one reply: the caller's, with the log-probs that are needed."""
    body = dict(chat.body)
    if needs.logprobs:
        body["logprobs"] = True
    if needs.n_tops is not None:
        body["top_logprobs"] = max(needs.n_tops, chat.n_tops or 0)
    if not is_streamed:
        body.pop("stream", None)
        body.pop("stream_options", None)
    return body

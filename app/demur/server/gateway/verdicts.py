"""Has the engine decide whether to answer with a model's reply.

`decide` writes the replies as a request to `/score/samples`, runs that as one of the server's own jobs, and
reads the decision out of the result.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import orjson

from demur.engine.replies.encoding import JSON
from demur.engine.replies.result import Tally
from demur.errors import InvalidRequestError
from demur.server.gateway import completions
from demur.server.gateway.chat import ChatRequest, Json, note_of
from demur.server.gateway.needs import ScoringNeeds
from demur.server.gateway.upstream import UpstreamError
from demur.server.jobs.dispatch import Dispatcher
from demur.server.jobs.job import Job, Reply

_SCORING = Job("score", "samples", JSON)
_LONGEST_QUESTION = 100_000
_UNREADABLE = (
    "The upstream's reply cannot be read as a chat completion. Send it to /score/samples for the cause."
)

ServedBy = Literal["upstream", "fallback"] | None


class ReplyVerdict(NamedTuple):
    """Holds the decision on one call. The defaults abstain on a reply that could not be scored."""

    action: str = "abstain"
    reason: str | None = "unscorable"
    audit_id: str | None = None
    chosen: int = 0  # the index of the reply that was decided on
    tally: Tally | None = None  # what the metrics count
    error: str | None = None  # why nothing could be decided, under /observe

    def as_json(self, served_by: ServedBy) -> Json:
        """Return the value of a reply's `demur` key."""
        fields = {
            "action": self.action,
            "reason": self.reason,
            "audit_id": self.audit_id,
            "served_by": served_by,
        }
        if self.error is not None:
            fields["error"] = self.error
        return fields

    def headers(self) -> list[tuple[bytes, bytes]]:
        """Return the HTTP headers that repeat the verdict."""
        named = (
            (b"x-demur-action", self.action),
            (b"x-demur-reason", self.reason),
            (b"x-demur-audit-id", self.audit_id),
        )
        return [(name, value.encode()) for name, value in named if value is not None]


async def decide(
    dispatcher: Dispatcher, chat: ChatRequest, needs: ScoringNeeds, replies: Sequence[Sequence[Json]]
) -> ReplyVerdict:
    """Score the replies, and return the verdict on the first or, if the gate serves that, the commonest.

    Each reply is a list: a completion alone, or a stream's chunks.
    """
    reply = await _run_scoring_job(dispatcher, _scoring_body(chat, needs, replies))
    result = orjson.loads(b"".join(block[:] for block in reply.blocks))
    (decision,) = result["decisions"]
    verdict = ReplyVerdict(decision["action"], decision["reason"], decision["audit_id"], tally=reply.tally)
    if not needs.serves_the_commonest or verdict.action != "answer":
        return verdict
    chosen = _predicted_sample(result)
    if chosen is None:
        return verdict._replace(action="abstain", reason="unscorable")
    return verdict._replace(chosen=chosen)


def _scoring_body(chat: ChatRequest, needs: ScoringNeeds, replies: Sequence[Sequence[Json]]) -> Json:
    """Write the replies as a request to `/score/samples`, of one prompt."""
    if needs.n_tops is not None and (chat.n_tops or 0) > needs.n_tops:
        # The caller asked for more `top_logprobs` than the calibration had.
        replies = [[completions.with_tops(part, needs.n_tops) for part in parts] for parts in replies]
    first, *others = replies
    prompt: Json
    if needs.serves_the_commonest:
        prompt = {"completions": replies}
        fields = ["decisions", "prediction", "details"]
    else:
        prompt = {"answer": first, "completions": others or None}
        fields = ["decisions"]
    if needs.question:
        prompt["question"] = chat.question[-_LONGEST_QUESTION:]
    if needs.serves_the_commonest and others:
        # Which is the commonest is not known yet. Whoever labels sees it as the prediction.
        note = note_of(chat.question, "(see the prediction)")
    else:
        note = note_of(chat.question, completions.written_text(first))
    return {"notes": note} | needs.options | {"prompts": [prompt], "fields": fields}


async def _run_scoring_job(dispatcher: Dispatcher, body: Json) -> Reply:
    """Run a scoring request. If the model's reply is what it refuses, raise UpstreamError instead."""
    try:
        reply = dispatcher.start(_SCORING, orjson.dumps(body))
        if isinstance(reply, Reply):  # a small job is done on the spot
            return reply
        return await reply
    except orjson.JSONEncodeError:
        raise UpstreamError(_UNREADABLE) from None
    except InvalidRequestError as error:
        if error.path[:1] != ("prompts",):
            raise
        raise UpstreamError(_UNREADABLE) from None  # it is no fault of the caller's, and may quote the reply


def _predicted_sample(result: Any) -> int | None:
    """Find the sample that was decided on, or give None if two meanings are written alike."""
    (prediction,) = result["prediction"]
    (prompt,) = result["details"]["prompts"]
    firsts = [cluster["members"][0] for cluster in prompt["clusters"] if cluster["text"] == prediction]
    return firsts[0] if len(firsts) == 1 else None

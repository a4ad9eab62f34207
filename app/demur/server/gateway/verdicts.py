"""Having the engine decide on a model's replies."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import orjson

from demur.engine.replies.encoding import JSON
from demur.engine.replies.result import Tally
from demur.errors import InvalidRequestError
from demur.server.gateway import completions
from demur.server.gateway.chat import Chat, Json, note_of
from demur.server.gateway.needs import Needs
from demur.server.gateway.upstream import UpstreamError
from demur.server.jobs.dispatch import Dispatcher
from demur.server.jobs.job import Job, Reply

_SCORING = Job("score", "samples", JSON)
_LONGEST_QUESTION = 100_000
_UNREADABLE = (
    "The upstream's reply cannot be read as a chat completion. Send it to /score/samples for the cause."
)

ServedBy = Literal["upstream", "fallback"] | None


class Verdict(NamedTuple):
    action: str = "abstain"
    reason: str | None = "unscorable"
    audit_id: str | None = None
    chosen: int = 0  # the reply that it is on
    tally: Tally | None = None
    error: str | None = None  # why nothing could be decided, under /observe

    def shown(self, served_by: ServedBy) -> Json:
        """Give a reply's `demur` key."""
        shown = {
            "action": self.action,
            "reason": self.reason,
            "audit_id": self.audit_id,
            "served_by": served_by,
        }
        return shown if self.error is None else shown | {"error": self.error}

    def headers(self) -> list[tuple[bytes, bytes]]:
        named = (
            (b"x-demur-action", self.action),
            (b"x-demur-reason", self.reason),
            (b"x-demur-audit-id", self.audit_id),
        )
        return [(name, value.encode()) for name, value in named if value is not None]


async def decide(
    dispatcher: Dispatcher, chat: Chat, needs: Needs, replies: Sequence[Sequence[Json]]
) -> Verdict:
    """Score the replies, each a completion alone or a stream's chunks. The first is the one to be served."""
    has_more_tops = needs.n_tops is not None and (chat.n_tops or 0) > needs.n_tops
    n_tops = needs.n_tops if has_more_tops else None
    first, *others = scored = [[completions.with_tops(part, n_tops) for part in parts] for parts in replies]
    prompt: Json = (
        {"completions": scored}
        if needs.serves_the_commonest
        else {"answer": first, "completions": others or None}
    )
    if needs.question:
        prompt["question"] = chat.question[-_LONGEST_QUESTION:]
    # Which is the commonest is not known yet. Whoever labels sees it as the prediction.
    said = "(see the prediction)" if needs.serves_the_commonest and others else completions.said_in(first)
    fields = ["decisions", "prediction", "details"] if needs.serves_the_commonest else ["decisions"]
    body = {"notes": note_of(chat.question, said)} | needs.options | {"prompts": [prompt], "fields": fields}

    reply = await _scored(dispatcher, body)
    result = orjson.loads(b"".join(block[:] for block in reply.blocks))
    (decision,) = result["decisions"]
    verdict = Verdict(decision["action"], decision["reason"], decision["audit_id"], tally=reply.tally)
    if not needs.serves_the_commonest or verdict.action != "answer":
        return verdict
    if (chosen := _predicted_sample(result)) is None:
        return verdict._replace(action="abstain", reason="unscorable")
    return verdict._replace(chosen=chosen)


async def _scored(dispatcher: Dispatcher, body: Json) -> Reply:
    try:
        reply = dispatcher.start(_SCORING, orjson.dumps(body))
        return reply if isinstance(reply, Reply) else await reply
    except orjson.JSONEncodeError:
        raise UpstreamError(_UNREADABLE) from None
    except InvalidRequestError as error:
        if error.path[:1] != ("prompts",):
            raise
        raise UpstreamError(_UNREADABLE) from None  # it is no fault of the caller's, and may quote the reply


def _predicted_sample(result: Any) -> int | None:
    """Find the sample that was decided on, or give None if two meanings are written alike."""
    (prediction,), (prompt,) = result["prediction"], result["details"]["prompts"]
    firsts = [cluster["members"][0] for cluster in prompt["clusters"] if cluster["text"] == prediction]
    return firsts[0] if len(firsts) == 1 else None

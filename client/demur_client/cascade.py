"""A cascade, which uses a cheap model's answer where Demur trusts it, and a fallback everywhere else."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from demur_client.calls import Call
from demur_client.clients import Client
from demur_client.results import Decision, UQResult

Query = TypeVar("Query")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Outcome(Generic[Answer]):
    """Holds what a `Cascade` gave for one query."""

    answer: Answer
    """The local model's answer or, where Demur abstained, the fallback's."""
    decision: Decision
    """Demur's decision, which is true where `answer` is the local model's."""


class Cascade(Generic[Query, Answer]):
    """Answers a query with a local model where Demur trusts it, and otherwise with a fallback.

    The fallback is called unless Demur answers for every item, so also when Demur is down or slow.

    Args:
        client: The client through which to ask Demur.
        calibration: The gate on the local model, as `name` or `name@3`.
        local: Takes a query, and returns its answer and the fields that `Client.score` needs to judge it.
        fallback: Takes a query, and returns the answer to use in place of the local one.
        timeout: The seconds to wait for a server's decision.

    Attributes:
        n_local: How many queries got the local answer.
        fallback_reasons: How many went to the fallback, for each `Decision.reason`.

    Example:
        def local(image):
            logits = small_model(image)
            return int(logits.argmax()), {"logits": logits}

        classify = Cascade(demur, "pets", local, fallback=large_model)
        print(classify(image).answer)
    """

    def __init__(
        self,
        client: Client,
        calibration: str,
        local: Callable[[Query], tuple[Answer, Mapping[str, Any]]],
        fallback: Callable[[Query], Answer],
        *,
        timeout: float = 5.0,
    ) -> None:
        self._client = client
        self._calibration = calibration
        self._local = local
        self._fallback = fallback
        self._timeout = timeout
        self._counts_lock = threading.Lock()
        self.n_local = 0
        self.fallback_reasons: Counter[str | None] = Counter()

    @property
    def n_fallback(self) -> int:
        """The number of queries that went to the fallback."""
        with self._counts_lock:
            return self.fallback_reasons.total()

    def __call__(self, query: Query) -> Outcome[Answer]:
        """Answer a query. An error of `local` or `fallback` is raised, and one of Demur's never is."""
        answer, outputs = self._local(query)
        decision = self._decide(outputs)
        with self._counts_lock:
            if decision:
                self.n_local += 1
            else:
                self.fallback_reasons[decision.reason] += 1
        if not decision:
            answer = self._fallback(query)
        return Outcome(answer, decision)

    def _decide(self, outputs: Mapping[str, Any]) -> Decision:
        """Return the first abstention on the outputs' items or, if there is none, an answer."""
        try:
            body = {**outputs, "calibration": self._calibration}
            call = Call("score", UQResult.parse, body, timeout=self._timeout)
            decisions = self._client.send(call).decisions
        except Exception as error:
            return Decision.after(error)
        if not decisions:
            return Decision("abstain", "unscorable", detail="There was no item to decide on.")
        return next((decision for decision in decisions if not decision), decisions[0])

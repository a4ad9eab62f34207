"""What the feedback on one version adds up to: bets against its promise, and the rate that was seen.

A *wager* begins with a capital of 1 and bets, batch by batch, that the losses exceed the promise. Its capital
is the *evidence*. While the promise holds the bets are at best fair, so the evidence ever reaches 1,000 with
a chance of 1 in 1,000 at most, however often it is read. Reaching that refutes the promise. `feedback.py`
makes each `Round`, and the store adds it to the version's `Watch`.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from demur.deciding.calibration.version import Refuted
from demur_core.calibration.monitoring import REFUTES, BatchGains, Wager

_OVERALL = "all"  # names the wager on all the classes together
_MOST_PERIODS = 120  # in a history


class Bets(NamedTuple):
    """What one batch did to the bets on one promise."""

    overall: BatchGains
    # Where the promise is per class: that of each class in the batch, and how many classes have a promise.
    by_class: dict[str, BatchGains]
    n_classes: int


class Round(NamedTuple):
    """One batch. It bears either on the whole gate or, where each has a promise, on its segments."""

    at: str
    whole: Bets | None
    by_segment: Mapping[str, Bets]
    n_segments: int

    @property
    def outcomes(self) -> list[BatchGains]:
        """The outcome of the whole gate, or else of each segment."""
        if self.whole is not None:
            return [self.whole.overall]
        return [bets.overall for bets in self.by_segment.values()]


class Batch(NamedTuple):
    """A round, with the digests by which the store keeps it from counting twice."""

    id: str
    content: str
    subjects: list[str]  # those that it counts
    round: Round


class Period(NamedTuple):
    """One batch, or several in a row."""

    until: str
    n: int
    total_loss: float


class Account(BaseModel):
    """The wagers against one promise. Its JSON is part of the store's format."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    violated: bool = False
    evidence: float = 1.0
    wagers: dict[str, Wager] = {}
    total_loss: float = 0.0

    @property
    def n_bet_on(self) -> int:
        return self.wagers.get(_OVERALL, Wager()).n

    def settled(self, bets: Bets, refutes: float) -> "Account":
        """Return the account after a batch's bets. Evidence of `refutes` violates it, for good."""
        wagers = dict(self.wagers)
        for name, outcome in {_OVERALL: bets.overall, **bets.by_class}.items():
            wagers[name] = wagers.get(name, Wager()).after(outcome)
        evidence = wagers[_OVERALL].evidence
        if bets.n_classes:
            # Half the capital is shared among single classes, whose failure the rest would hide.
            gains = sum(wager.evidence - 1 for name, wager in wagers.items() if name != _OVERALL)
            evidence = (evidence + 1 + gains / bets.n_classes) / 2
        if self.violated:
            evidence = max(evidence, self.evidence)
        return Account(
            violated=self.violated or evidence >= refutes,
            evidence=evidence,
            wagers=wagers,
            total_loss=self.total_loss + bets.overall.total_loss,
        )


class Watch(Account):
    """The account of a version as a whole, with those of some or all of its segments."""

    segments: dict[str, Account] = {}
    history: list[Period] = []  # release 0.1.0 kept none, so its batches count only in n and the evidence

    @property
    def observed_error(self) -> float | None:
        """The mean loss over the history, or None if that is empty."""
        n = sum(period.n for period in self.history)
        return sum(period.total_loss for period in self.history) / n if n else None

    @property
    def refuted(self) -> Refuted:
        segments = frozenset(name for name, account in self.segments.items() if account.violated)
        return Refuted(self.violated, segments)

    def after(self, batch: Round) -> "Watch":
        """Return the watch with one more batch counted."""
        whole = self if batch.whole is None else self.settled(batch.whole, REFUTES)
        segments = dict(self.segments)
        for name, bets in batch.by_segment.items():
            segments[name] = self.segments.get(name, Account()).settled(bets, refutes_at(batch.n_segments))
        n = sum(outcome.n for outcome in batch.outcomes)
        total_loss = sum(outcome.total_loss for outcome in batch.outcomes)
        history = self.history
        if n:
            history = _thinned([*history, Period(batch.at, n, total_loss)])
        return Watch(**dict(whole) | {"segments": segments, "history": history})


class Totals(NamedTuple):
    """What replies show of a watch."""

    whole: Watch  # without its segments
    segments: dict[str, tuple[int, float, float, bool]]  # each one's n, total loss, evidence and `violated`

    @property
    def history(self) -> list[Period]:
        return self.whole.history

    @property
    def n(self) -> int:
        """The draws that have counted, in all the segments."""
        return self.whole.n_bet_on + sum(n for n, _, _, _ in self.segments.values())

    @property
    def strongest_evidence(self) -> float:
        """The most evidence against any segment or, with none, against the whole gate."""
        return max((evidence for _, _, evidence, _ in self.segments.values()), default=self.whole.evidence)

    @property
    def violated(self) -> bool:
        return self.whole.violated or any(violated for _, _, _, violated in self.segments.values())


def refutes_at(n_segments: int) -> float:
    """Return the evidence that refutes one promise. Segments share the risk of refuting one that holds."""
    return REFUTES * max(n_segments, 1)


def _thinned(history: list[Period]) -> list[Period]:
    """Keep a history within its length, by joining the two neighbours that are smallest together.

    The latest period is never joined, so the record stays both even and fresh.
    """
    if len(history) <= _MOST_PERIODS:
        return history
    place = min(range(len(history) - 2), key=lambda first: history[first].n + history[first + 1].n)
    first, second = history[place : place + 2]
    joined = Period(second.until, first.n + second.n, first.total_loss + second.total_loss)
    return [*history[:place], joined, *history[place + 2 :]]

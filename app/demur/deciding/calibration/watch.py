"""What the feedback on one version adds up to: bets against its promise, and the rate that was seen."""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from demur.deciding.calibration.version import Refuted
from demur_core.calibration.monitoring import REFUTES, Outcome, Wager

_OVERALL = "all"
_MOST_PERIODS = 120


class Bets(NamedTuple):
    """What one batch did to the bets on one promise."""

    overall: Outcome
    # Where the promise is per class: that of each class in the batch, and how many classes have a promise.
    by_class: dict[str, Outcome]
    n_classes: int


class Round(NamedTuple):
    """One batch. It bears either on the whole gate or, where each has a promise, on its segments."""

    at: str
    whole: Bets | None
    by_segment: Mapping[str, Bets]
    n_segments: int

    @property
    def outcomes(self) -> list[Outcome]:
        return [bets.overall for bets in ([self.whole] if self.whole else self.by_segment.values())]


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
    """Of one promise. Its JSON is part of the store's format."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    violated: bool = False
    evidence: float = 1.0
    wagers: dict[str, Wager] = {}
    total_loss: float = 0.0

    @property
    def n_bet_on(self) -> int:
        return self.wagers.get(_OVERALL, Wager()).n

    def settled(self, bets: Bets, refutes: float) -> "Account":
        wagers = dict(self.wagers)
        for name, outcome in {_OVERALL: bets.overall, **bets.by_class}.items():
            wagers[name] = wagers.get(name, Wager()).after(outcome)
        evidence = wagers[_OVERALL].evidence
        if bets.n_classes:  # half the capital is on single classes, which the rest would hide
            gains = sum(wager.evidence - 1 for name, wager in wagers.items() if name != _OVERALL)
            evidence = (evidence + 1 + gains / bets.n_classes) / 2
        evidence = max(evidence, self.evidence) if self.violated else evidence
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
        n = sum(period.n for period in self.history)
        return sum(period.total_loss for period in self.history) / n if n else None

    @property
    def refuted(self) -> Refuted:
        return Refuted(
            self.violated, frozenset(name for name, each in self.segments.items() if each.violated)
        )

    def after(self, batch: Round) -> "Watch":
        whole = self if batch.whole is None else self.settled(batch.whole, REFUTES)
        segments = self.segments | {
            name: self.segments.get(name, Account()).settled(bets, refutes_at(batch.n_segments))
            for name, bets in batch.by_segment.items()
        }
        n, loss = (sum(each.n for each in batch.outcomes), sum(each.total_loss for each in batch.outcomes))
        history = _thinned([*self.history, Period(batch.at, n, loss)]) if n else self.history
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
        return self.whole.n_bet_on + sum(n for n, _, _, _ in self.segments.values())

    @property
    def strongest_evidence(self) -> float:
        return max((evidence for _, _, evidence, _ in self.segments.values()), default=self.whole.evidence)

    @property
    def violated(self) -> bool:
        return self.whole.violated or any(violated for _, _, _, violated in self.segments.values())


def refutes_at(n_segments: int) -> float:
    """Segments share the risk of refuting a promise that holds."""
    return REFUTES * max(n_segments, 1)


def _thinned(history: list[Period]) -> list[Period]:
    """The two smallest neighbours become one, but never the latest, so the record stays even and fresh."""
    if len(history) <= _MOST_PERIODS:
        return history
    place = min(range(len(history) - 2), key=lambda first: history[first].n + history[first + 1].n)
    first, second = history[place : place + 2]
    joined = Period(second.until, first.n + second.n, first.total_loss + second.total_loss)
    return [*history[:place], joined, *history[place + 2 :]]

"""Episodes under a threshold: a warm-up may go on, a dead signal may not, and an alarm names its step."""

import bisect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from demur.errors import excerpt
from demur.scoring.items.decisions import Decisions, Reason
from demur.scoring.items.scored import LEARNED, NOVELTY, Items, Ranking
from demur.scoring.items.traits import Difference
from demur.scoring.items.truth import Truth
from demur_core.arrays import Flags, Floats, Integers
from demur_core.calibration.conformal import conformal_threshold, items_needed
from demur_core.errors import InputError
from demur_core.rollouts.episode import FEATURES, Options, Update, signal_of
from demur_core.rollouts.signals import allowed_warm_up

_NEVER, _AFTER_ALL_STEPS = math.inf, 1e300
_WELL_PAST, _WELL_BEHIND, _SLACK_STEPS = 1.25, 1.5, 2


class Alarm(NamedTuple):
    step: int
    by: str | None


class Memory(NamedTuple):
    """What a learned score, or novelty, needs of an episode's earlier calls. It does not grow."""

    ticks: int = 0
    peak: float = -math.inf
    values: Floats = np.empty(0)
    waiting: Sequence[Floats] | None = ()  # each input's rows that are ahead; None once one has died


class Track(NamedTuple):
    """A learned score, or novelty, over one episode's new steps."""

    memory: Memory
    peaks: Floats  # what it stood at after each new tick
    silent_from: float  # the first tick that should have come and did not
    control_steps: float  # to a tick


@dataclass(slots=True, kw_only=True)
class Episodes(Items):
    updates: list[Update]
    features: list[NDArray[Any] | None]  # the new rows
    alarms: list[Alarm | None]  # that earlier calls raised
    memories: list[Mapping[str, Memory] | None]  # None for an episode that begins with this call
    were_stopped: list[bool]  # by an earlier call, for any reason
    are_free_runs: list[bool]  # chosen beforehand to go on past any alarm
    options: Options
    tracks: dict[str, list[Track]] = field(default_factory=dict)
    # For each reason: the control step from which each episode is unlike its calibration's.
    unlike_from: dict[Reason, Floats] = field(default_factory=dict)

    good_item = "successful episode"

    def take(self, bundles: Integers) -> Self:
        taken, numbers = Items.take(self, bundles), bundles.tolist()
        for name in ("updates", "features", "alarms", "memories", "were_stopped", "are_free_runs"):
            values = getattr(self, name)
            setattr(taken, name, [values[n] for n in numbers])
        taken.tracks = {name: [tracks[n] for n in numbers] for name, tracks in self.tracks.items()}
        taken.unlike_from = {reason: steps[bundles] for reason, steps in self.unlike_from.items()}
        return taken

    def mark_unlike(self, difference: Difference) -> None:
        """An episode is stopped from the step at which it differs, so an earlier alarm stands."""
        assert difference.items is not None
        steps = np.where(difference.items, difference.steps or _AFTER_ALL_STEPS, _NEVER)
        earlier = self.unlike_from.get(difference.reason, _NEVER)
        self.unlike_from[difference.reason] = np.minimum(steps, earlier)

    def memory(self, number: int, score: str, start: Memory) -> Memory:
        if (memories := self.memories[number]) is None:
            return start
        if score not in memories or memories[score].values.shape != start.values.shape:
            raise InputError(("episodes", number, "state"), f"holds no {score} score of this calibration")
        return memories[score]

    def track(self, score: str, tracks: list[Track]) -> None:
        peaks = [each.memory.peak if each.memory.peak > -_NEVER else math.nan for each in tracks]
        self.tracks[score], self.scores = tracks, {**self.scores, score: np.array(peaks)}

    def sample_features(self, chosen: Integers, most: int) -> NDArray[Any]:
        """At most that many rows, drawn evenly from all those of the chosen episodes."""
        given = [rows for number in chosen if (rows := self.features[number]) is not None]
        ends = np.cumsum(list(map(len, given)))
        drawn = np.sort(np.random.default_rng(0).choice(ends[-1], min(most, ends[-1]), replace=False))
        parts = zip(given, ends, np.split(drawn, drawn.searchsorted(ends[:-1])), strict=True)
        return np.concatenate([rows[own - end] for rows, end, own in parts], dtype=np.float64)

    def final_scores(self, score: str, warm_up: int | None) -> Floats:
        """NaN for an episode that is unscorable; minus infinity for one that ends within its warm-up."""
        alive = [self._silent_step(number, score, warm_up or 0) == _NEVER for number in range(len(self))]
        scores = self.scores[score]
        return np.where(alive, np.where(np.isnan(scores), -np.inf, scores), np.nan)

    def rank(self, score: str, truth: Truth, alpha: Fraction) -> Ranking:
        name, late = signal_of(score) or "", np.zeros_like(truth.correct)
        signals = [update.progress.signals.get(name) for update in self.updates]
        good_signals = list(compress(signals, truth.correct))
        warm_up, late[truth.correct] = allowed_warm_up(good_signals, alpha / 2)
        scores = self.final_scores(score, warm_up)
        came_to_life = np.array([bool(each and each.is_alive) for each in signals], np.bool_)
        return Ranking(scores, warm_up, late & (came_to_life | ~np.isnan(scores)))

    def compare(
        self, thresholds: Mapping[str, float], warm_ups: Mapping[str, int], over: Reason
    ) -> Decisions:
        """The reason is whichever came first: a score passing its threshold, or its signal falling silent."""
        decisions = Decisions.answering(len(self.updates))
        decisions.steps, decisions.warming_up = [], np.zeros(len(self.updates), np.bool_)
        for number, alarm in enumerate(self.alarms):
            step, by = self._first_crossing(number, thresholds)
            silence, silent = self._first_silence(number, thresholds, warm_ups)
            if alarm is None and step != _NEVER and step <= silence:
                alarm = Alarm(int(step), by)
            decisions.steps.append(alarm and alarm.step)
            if alarm is not None:
                decisions.abstain(number, "novel" if alarm.by == NOVELTY else over, alarm.by)
            elif silence != _NEVER:
                decisions.abstain(number, "unscorable", silent or None)
            elif not self._has_any_score(number, thresholds):
                decisions.warming_up[number] = True
        return decisions

    def _first_crossing(self, number: int, thresholds: Mapping[str, float]) -> tuple[float, str]:
        """Give the first step at which a score is over its threshold, or a trait is novel, and the score."""
        first = _NEVER, ""
        for score, threshold in thresholds.items():
            if (crossing := (self._crossing_step(number, score, threshold), score)) < first:
                first = crossing
        if "novel" in self.unlike_from and self.unlike_from["novel"][number] <= first[0]:
            return self.unlike_from["novel"][number], NOVELTY
        return first

    def _first_silence(
        self, number: int, scores: Iterable[str], warm_ups: Mapping[str, int]
    ) -> tuple[float, str]:
        """Give the first step that cannot be scored, and the score that fell silent, if one did."""
        first = _NEVER, ""
        for score in scores:
            if (silence := (self._silent_step(number, score, warm_ups.get(score, 0)), score)) < first:
                first = silence
        if "unscorable" in self.unlike_from and self.unlike_from["unscorable"][number] < first[0]:
            return self.unlike_from["unscorable"][number], ""
        return first

    def begun_and_stopped(self, decisions: Decisions) -> tuple[int, int]:
        """Count the episodes that begin with this call, and those that it is the first to stop."""
        n_stopped = 0
        for code, was_stopped in zip(decisions.codes.tolist(), self.were_stopped, strict=True):
            if code and not was_stopped:
                n_stopped += 1
        return self.memories.count(None), n_stopped

    def end_at_alarm(self, decisions: Decisions) -> Flags:
        """Flag the episodes that their alarm may have ended, since it came in their last tick."""
        flags = np.zeros(len(self), np.bool_)
        for number, step in enumerate(decisions.steps or ()):
            if step is None or self.are_free_runs[number]:
                continue
            length = self._length_for(number, decisions.stopper_of(number) or "clock")
            ticks = min(filter(None, self.updates[number].progress.lengths().values()))
            flags[number] = length - step <= math.ceil(length / ticks)
        return flags

    def alarm_figures(self, decisions: Decisions, truth: Truth, alpha: float) -> dict[str, float]:
        figures = {"steps_spared": self.steps_spared(decisions, truth)}
        if truth.correct.sum() < items_needed(alpha):
            return figures
        time_limit = conformal_threshold(self.scores["clock"][truth.correct], alpha)
        return figures | self.clock_figures(self.compare({"clock": time_limit}, {}, "alarm"), truth)

    def clock_figures(self, by_clock: Decisions, truth: Truth) -> dict[str, float]:
        steps = by_clock.steps or [None] * len(self)
        return {
            "caught_by_clock": float(np.mean([steps[n] is not None for n in np.flatnonzero(truth.wrong)])),
            "steps_spared_by_clock": self.steps_spared(by_clock, truth),
        }

    def steps_spared(self, decisions: Decisions, truth: Truth) -> float:
        """The mean share of a failure's control steps that come after its alarm."""
        steps, shares = decisions.steps or [None] * len(self), []
        for number in np.flatnonzero(truth.wrong).tolist():
            if (step := steps[number]) is None:
                shares.append(0.0)
            else:
                length = self._length_for(number, decisions.stopper_of(number) or "clock")
                shares.append(max(length - step - 1, 0) / length)
        return float(np.mean(shares))

    def _length_for(self, number: int, score: str) -> float:
        """As that score counts steps: a signal of the caller's own may come just once a query."""
        lengths = self.updates[number].progress.lengths()
        if score == "clock":
            names = self._longer_than(number, max(lengths.values()) - 1)
            return min(self.control_step(lengths[name], name) for name in names)
        if (name := signal_of(score)) is not None:
            return self.control_step(lengths[name], name)
        return max(map(self.control_step, lengths.values(), lengths))

    def _longer_than(self, number: int, steps: float) -> list[str]:
        """Features have no pace of their own, so they count only where nothing else does."""
        names = [name for name, own in self.updates[number].progress.lengths().items() if own > steps]
        return [name for name in names if name != FEATURES] or names

    def longest(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for update in self.updates:
            found |= {name: max(n, found.get(name, 0)) for name, n in update.progress.lengths().items()}
        return found

    def warnings_on_length(self, longest: Mapping[str, int]) -> list[str]:
        for update in self.updates:
            lengths = update.progress.lengths()
            for name, steps in lengths.items():
                if steps > _WELL_PAST * longest.get(name, steps):
                    most = int(max(map(self.control_step, longest.values(), longest)))
                    return [
                        f"An episode has run well past the calibration's longest, of {most} steps, "
                        "so the promise does not cover it. For work with no end, calibrate on stretches of "
                        "it, and begin a new episode after each."
                    ]
            if lagging := _out_of_step(lengths, longest):
                behind, ahead = (excerpt(name or "features") for name in lagging)
                return [
                    f"There are far fewer steps of {behind} for each of {ahead} than in the calibration. "
                    "Send each stream at the rate at which it was calibrated."
                ]
        return []

    def control_step(self, index: float, signal: str) -> float:
        return index * self.options.stride if self.options.stream_of(signal) == "chunks" else index

    def _has_any_score(self, number: int, scores: Iterable[str]) -> bool:
        return any(score in self.scores and not math.isnan(self.scores[score][number]) for score in scores)

    def _silent_step(self, number: int, score: str, warm_up: int) -> float:
        if score in (LEARNED, NOVELTY):
            track = self.tracks[score][number]
            return (
                _NEVER if track.silent_from == _NEVER else math.floor(track.silent_from * track.control_steps)
            )
        if (name := signal_of(score)) is None:
            return _NEVER
        signal = self.updates[number].progress.signals.get(name)
        index = 0 if signal is None else signal.silent_from(warm_up)
        return _NEVER if index is None else self.control_step(index, name)

    def _crossing_step(self, number: int, score: str, threshold: float) -> float:
        """The first of the new steps at which the score is over the threshold."""
        if score in (LEARNED, NOVELTY):
            memory, peaks, _, rate = self.tracks[score][number]
            over = len(peaks) - bisect.bisect_right(peaks, threshold) if memory.peak > threshold else 0
            return math.floor((memory.ticks - over) * rate) if over else _NEVER
        if (name := signal_of(score)) is None:
            overdue = self._longer_than(number, threshold)
            return min((self.control_step(math.floor(threshold), name) for name in overdue), default=_NEVER)
        step = self.updates[number].first_step_over(score, name, threshold)
        return _NEVER if step is None else self.control_step(step, name)


def _out_of_step(lengths: Mapping[str, int], longest: Mapping[str, int]) -> tuple[str, str] | None:
    """An input that has fallen behind, and one ahead, by their shares of the calibration's lengths."""
    least, most, behind, ahead = math.inf, 0.0, "", ""
    for name, steps in lengths.items():
        if whole := longest.get(name):
            if (share := (steps + _SLACK_STEPS) / whole) < least:
                least, behind = share, name
            if (share := (steps - 1) / whole) > most:
                most, ahead = share, name
    return (behind, ahead) if most > _WELL_BEHIND * least else None

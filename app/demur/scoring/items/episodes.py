"""A robot's episodes as scored items, and how they are held to a threshold.

An episode may come a few steps at a time, and its score is the highest value so far. It is stopped at the
first step at which that passes the threshold (an alarm), or at which a signal that the score needs falls
silent. A signal may take some steps to start, its *warm-up*, and the episode goes on meanwhile. Streams come
at different rates, so steps are reported as *control steps*, the robot's own. A *tick* is a step of the
slowest stream.

A *signal* is a number for each step. The scores are each signal's peak and sum; `clock`, which is the
episode's length; and the two that a calibration may add, a learned score and novelty.
"""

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
from demur_core.rollouts.episode import FEATURES, EpisodeUpdate, StreamOptions, signal_of
from demur_core.rollouts.signals import allowed_warm_up

_NEVER = math.inf  # the step of something that has not happened
_AFTER_ALL_STEPS = 1e300  # the step of something that has happened, at no known step

_WELL_PAST = 1.25  # times the length of the calibration's longest episode
_WELL_BEHIND = 1.5  # the ratio between two streams' progress at which they are out of step
_SLACK_STEPS = 2  # by which a stream may be behind without that counting


class Alarm(NamedTuple):
    """The control step at which an episode was stopped, and the score that stopped it."""

    step: int
    by: str | None


class EpisodeMemory(NamedTuple):
    """What a learned score, or novelty, needs of an episode's earlier calls. It does not grow."""

    ticks: int = 0
    peak: float = -math.inf  # the highest score so far
    values: Floats = np.empty(0)  # the learned score's running values
    waiting: Sequence[Floats] | None = ()  # each input's rows that are ahead; None once one has died


class Track(NamedTuple):
    """A learned score, or novelty, over one episode's new steps."""

    memory: EpisodeMemory
    peaks: Floats  # what it stood at after each new tick
    silent_from: float  # the first tick that should have come and did not
    control_steps: float  # in one tick


@dataclass(slots=True, kw_only=True)
class Episodes(Items):
    """Items that are episodes. Each list has an entry for each episode, and `number` is a place in those."""

    updates: list[EpisodeUpdate]  # the new steps, and the progress that they bring each episode to
    features: list[NDArray[Any] | None]  # the new rows
    alarms: list[Alarm | None]  # that earlier calls raised
    memories: list[Mapping[str, EpisodeMemory] | None]  # None for an episode that begins with this call
    were_stopped: list[bool]  # by an earlier call, for any reason
    are_free_runs: list[bool]  # chosen beforehand to go on past any alarm
    options: StreamOptions
    tracks: dict[str, list[Track]] = field(default_factory=dict)  # by score
    # For each reason: the control step from which each episode is unlike its calibration's.
    unlike_from: dict[Reason, Floats] = field(default_factory=dict)

    good_item = "successful episode"

    def take(self, bundles: Integers) -> Self:
        """Return some of the episodes, by their numbers."""
        taken = Items.take(self, bundles)
        numbers = bundles.tolist()
        for name in ("updates", "features", "alarms", "memories", "were_stopped", "are_free_runs"):
            values = getattr(self, name)
            setattr(taken, name, [values[n] for n in numbers])
        taken.tracks = {name: [tracks[n] for n in numbers] for name, tracks in self.tracks.items()}
        taken.unlike_from = {reason: steps[bundles] for reason, steps in self.unlike_from.items()}
        return taken

    def mark_unlike(self, difference: Difference) -> None:
        """Stop each episode from the step at which it is unlike its calibration. An earlier alarm stands."""
        assert difference.items is not None
        steps = np.where(difference.items, difference.steps or _AFTER_ALL_STEPS, _NEVER)
        earlier = self.unlike_from.get(difference.reason, _NEVER)
        self.unlike_from[difference.reason] = np.minimum(steps, earlier)

    def memory(self, number: int, score: str, start: EpisodeMemory) -> EpisodeMemory:
        """Return what a score remembers of an episode's earlier calls, or `start` if there were none."""
        memories = self.memories[number]
        if memories is None:
            return start
        if score not in memories or memories[score].values.shape != start.values.shape:
            raise InputError(("episodes", number, "state"), f"holds no {score} score of this calibration")
        return memories[score]

    def track(self, score: str, tracks: list[Track]) -> None:
        """Add a learned score, or novelty, from each episode's track. It is null until the first tick."""
        peaks = [track.memory.peak if track.memory.peak > -math.inf else math.nan for track in tracks]
        self.tracks[score] = tracks
        self.scores = {**self.scores, score: np.array(peaks)}

    def sample_features(self, chosen: Integers, most: int) -> NDArray[Any]:
        """Draw at most `most` rows of features, evenly from all the rows of the chosen episodes."""
        tables = [rows for number in chosen if (rows := self.features[number]) is not None]
        # The rows are numbered as if the tables were joined, which could take too much memory.
        sizes = list(map(len, tables))
        ends = np.cumsum(sizes)
        n_rows = ends[-1]
        drawn = np.sort(np.random.default_rng(0).choice(n_rows, min(most, n_rows), replace=False))
        drawn_by_table = np.split(drawn, drawn.searchsorted(ends[:-1]))
        parts = zip(tables, ends - sizes, drawn_by_table, strict=True)
        return np.concatenate([table[rows - start] for table, start, rows in parts], dtype=np.float64)

    def final_scores(self, score: str, warm_up: int | None) -> Floats:
        """Return each episode's score: NaN if it is unscorable, or minus infinity if it ends warming up."""
        is_alive = [self._silent_step(number, score, warm_up or 0) == _NEVER for number in range(len(self))]
        scores = self.scores[score]
        scores_if_alive = np.where(np.isnan(scores), -np.inf, scores)
        return np.where(is_alive, scores_if_alive, np.nan)

    def rank(self, score: str, truth: Truth, alpha: Fraction) -> Ranking:
        """Choose the longest warm-up to allow the score's signal, and give the episodes' scores under it.

        That limit may itself stop successful episodes, up to a share of `alpha / 2`.
        """
        name = signal_of(score) or ""
        signals = [update.progress.signals.get(name) for update in self.updates]
        warm_up, late_successes = allowed_warm_up(list(compress(signals, truth.correct)), alpha / 2)
        is_late = np.zeros_like(truth.correct)
        is_late[truth.correct] = late_successes
        scores = self.final_scores(score, warm_up)
        came_to_life = np.array([bool(signal and signal.is_alive) for signal in signals], np.bool_)
        return Ranking(scores, warm_up, is_late & (came_to_life | ~np.isnan(scores)))

    def compare(
        self, thresholds: Mapping[str, float], warm_ups: Mapping[str, int], over: Reason
    ) -> Decisions:
        """Stop each episode in which a score has passed its threshold, or a signal has fallen silent.

        Whichever came first gives the reason. An alarm from an earlier call stands.
        """
        decisions = Decisions.answering(len(self.updates))
        decisions.steps = []
        decisions.warming_up = np.zeros(len(self.updates), np.bool_)
        for number, alarm in enumerate(self.alarms):
            crossing_step, crossing_score = self._first_crossing(number, thresholds)
            silent_step, silent_score = self._first_silence(number, thresholds, warm_ups)
            if alarm is None and crossing_step != _NEVER and crossing_step <= silent_step:
                alarm = Alarm(int(crossing_step), crossing_score)
            decisions.steps.append(alarm and alarm.step)
            if alarm is not None:
                decisions.abstain(number, "novel" if alarm.by == NOVELTY else over, alarm.by)
            elif silent_step != _NEVER:
                decisions.abstain(number, "unscorable", silent_score or None)
            elif not self._has_any_score(number, thresholds):
                decisions.warming_up[number] = True
        return decisions

    def _first_crossing(self, number: int, thresholds: Mapping[str, float]) -> tuple[float, str]:
        """Give the first step at which a score is over its threshold, or a trait is novel, and the score."""
        first = _NEVER, ""
        for score, threshold in thresholds.items():
            crossing = self._crossing_step(number, score, threshold), score
            if crossing < first:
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
            silence = self._silent_step(number, score, warm_ups.get(score, 0)), score
            if silence < first:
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
            n_ticks = min(filter(None, self.updates[number].progress.lengths().values()))
            steps_to_a_tick = math.ceil(length / n_ticks)
            flags[number] = length - step <= steps_to_a_tick
        return flags

    def alarm_figures(self, decisions: Decisions, truth: Truth, alpha: float) -> dict[str, float]:
        """Return the share of steps that the alarms spare, and how a bare time limit at `alpha` would do."""
        figures = {"steps_spared": self.steps_spared(decisions, truth)}
        if truth.correct.sum() < items_needed(alpha):
            return figures
        time_limit = conformal_threshold(self.scores["clock"][truth.correct], alpha)
        return figures | self.clock_figures(self.compare({"clock": time_limit}, {}, "alarm"), truth)

    def clock_figures(self, by_clock: Decisions, truth: Truth) -> dict[str, float]:
        """Return the shares of failures, and of their steps, that the decisions of a bare time limit stop."""
        steps = by_clock.steps or [None] * len(self)
        is_caught = [steps[number] is not None for number in np.flatnonzero(truth.wrong)]
        return {
            "caught_by_clock": float(np.mean(is_caught)),
            "steps_spared_by_clock": self.steps_spared(by_clock, truth),
        }

    def steps_spared(self, decisions: Decisions, truth: Truth) -> float:
        """Return the mean share of a failure's control steps that come after its alarm."""
        steps = decisions.steps or [None] * len(self)
        shares = []
        for number in np.flatnonzero(truth.wrong).tolist():
            if (step := steps[number]) is None:
                shares.append(0.0)
            else:
                length = self._length_for(number, decisions.stopper_of(number) or "clock")
                shares.append(max(length - step - 1, 0) / length)
        return float(np.mean(shares))

    def _length_for(self, number: int, score: str) -> float:
        """Return an episode's length in control steps, as a score counts them.

        Scores can differ in that, since a signal of the caller's own may come just once for each query of the
        policy.
        """
        lengths = self.updates[number].progress.lengths()
        if score == "clock":
            names = self._longer_than(number, max(lengths.values()) - 1)
            return min(self.control_step(lengths[name], name) for name in names)
        if (name := signal_of(score)) is not None:
            return self.control_step(lengths[name], name)
        return max(map(self.control_step, lengths.values(), lengths))

    def _longer_than(self, number: int, steps: float) -> list[str]:
        """Name an episode's inputs that have more than so many steps.

        Features have no pace of their own, so they count only where nothing else does.
        """
        names = [name for name, length in self.updates[number].progress.lengths().items() if length > steps]
        return [name for name in names if name != FEATURES] or names

    def longest(self) -> dict[str, int]:
        """Return the most steps that each input has in any episode."""
        longest: dict[str, int] = {}
        for update in self.updates:
            for name, length in update.progress.lengths().items():
                longest[name] = max(length, longest.get(name, 0))
        return longest

    def warnings_on_length(self, longest: Mapping[str, int]) -> list[str]:
        """Warn if an episode is far longer than its calibration's longest, or its streams are out of step."""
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
        """Turn a signal's own step into a control step. A chunk of actions lasts `stride` of those."""
        if self.options.stream_of(signal) == "chunks":
            return index * self.options.stride
        return index

    def _has_any_score(self, number: int, scores: Iterable[str]) -> bool:
        return any(score in self.scores and not math.isnan(self.scores[score][number]) for score in scores)

    def _silent_step(self, number: int, score: str, warm_up: int) -> float:
        """Return the control step from which a score of an episode lacks its signal, or `_NEVER`."""
        if score in (LEARNED, NOVELTY):
            track = self.tracks[score][number]
            if track.silent_from == _NEVER:
                return _NEVER
            return math.floor(track.silent_from * track.control_steps)
        name = signal_of(score)
        if name is None:  # the clock reads no signal
            return _NEVER
        signal = self.updates[number].progress.signals.get(name)
        index = 0 if signal is None else signal.silent_from(warm_up)
        if index is None:
            return _NEVER
        return self.control_step(index, name)

    def _crossing_step(self, number: int, score: str, threshold: float) -> float:
        """Return the first of the new control steps at which a score is over the threshold, or `_NEVER`."""
        if score in (LEARNED, NOVELTY):
            memory, peaks, _, control_steps = self.tracks[score][number]
            n_ticks_over = 0
            if memory.peak > threshold:
                n_ticks_over = len(peaks) - bisect.bisect_right(peaks, threshold)  # peaks never fall
            if n_ticks_over == 0:
                return _NEVER
            return math.floor((memory.ticks - n_ticks_over) * control_steps)
        name = signal_of(score)
        if name is None:  # the clock, whose threshold is a number of steps
            overdue = self._longer_than(number, threshold)
            return min((self.control_step(math.floor(threshold), name) for name in overdue), default=_NEVER)
        step = self.updates[number].first_step_over(score, name, threshold)
        if step is None:
            return _NEVER
        return self.control_step(step, name)


def _out_of_step(lengths: Mapping[str, int], longest: Mapping[str, int]) -> tuple[str, str] | None:
    """Name an input that has fallen far behind another, and that other. Return None if none has.

    An input's progress is its length as a share of its longest in the calibration.
    """
    behind, least_progress = "", math.inf
    ahead, most_progress = "", 0.0
    for name, steps in lengths.items():
        full_length = longest.get(name)
        if not full_length:
            continue
        # Both bounds leave some slack, since a call may end between two streams' steps.
        at_most = (steps + _SLACK_STEPS) / full_length
        at_least = (steps - 1) / full_length
        if at_most < least_progress:
            behind, least_progress = name, at_most
        if at_least > most_progress:
            ahead, most_progress = name, at_least
    if most_progress > _WELL_BEHIND * least_progress:
        return behind, ahead
    return None

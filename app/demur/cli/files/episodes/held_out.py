"""Tries each score's alarm on episodes that its calibration has not seen, for the episodes report.

For each score and each fold, it calibrates on the other folds in an engine of its own, and notes where the
alarm would have stopped each held-out episode. The score `clock`, a bare time limit, is the baseline.

A *stream* is one thing that is recorded, such as the actions. A *control step* is one executed action, a
*tick* is a step of the slowest stream, and the *stride* is the control steps between two calls to the policy.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from demur.cli.files.calibrating import calibrate
from demur.cli.files.episodes.draws import AUTO, AlarmSettings, best_plain_score, source_for
from demur.cli.files.episodes.folds import Folds, in_folds
from demur.cli.files.episodes.recordings import SIGNAL, Recording, Recordings
from demur.engine.in_process import Engine
from demur.errors import FileError, InvalidRequestError, excerpt
from demur.scoring.items.scored import LEARNED
from demur_core.arrays import Floats
from demur_core.rollouts.episode import STREAM_OF, signal_of

CLOCK = "clock"
_BATCH = 100  # episodes scored at once
_MOST_POINTS = 300  # of a curve that is drawn


class HeldOutResult(NamedTuple):
    """Holds what one score's alarm did to one held-out episode or stretch."""

    recording: Recording
    fold: int
    reason: str | None  # why it was stopped
    step: int | None  # the control step of its alarm
    threshold: float
    steps: Floats  # control steps, thinned for drawing
    curve: Floats  # the score after each of them


@dataclass(frozen=True)
class Trial:
    """Holds what every score's alarm did to every held-out episode."""

    runs: dict[str, list[HeldOutResult]]  # by score
    chosen: str  # what a calibration with the same options would watch
    notes: list[str]


def try_scores(
    recordings: Recordings,
    requested: Sequence[str],
    alpha: float,
    per_task: bool,
    show: Callable[[int, int], None],
) -> Trial:
    """Try the `requested` scores or, if there are none, all that the recordings allow.

    A score that cannot be calibrated is left out with a note, unless it was requested. `show` is told how
    many of how many calibrations are done.
    """
    folds = in_folds(recordings, alpha, per_task)
    notes = list(folds.notes)
    fold_numbers = sorted(set(folds.of_episodes))
    with Engine() as engine:
        validator = _CrossValidator(engine, folds, alpha, per_task)
        lets_auto_choose = AUTO in requested or not requested
        chosen = validator.auto_score() if lets_auto_choose else requested[0]
        named = [chosen if score == AUTO else score for score in requested]
        scores = list(dict.fromkeys([chosen, *(named or validator.every_score()), CLOCK]))
        required = {*named, CLOCK}
        if LEARNED not in requested:
            # Four fifths of the runs may be too few for the learned score that auto chose on them all.
            required.discard(LEARNED)
        runs = {}
        for number, score in enumerate(scores):
            of_score: list[HeldOutResult] = []
            try:
                for done, fold in enumerate(fold_numbers, 1):
                    of_score += validator.runs(score, fold)
                    show(number * len(fold_numbers) + done, len(scores) * len(fold_numbers))
                runs[score] = of_score
            except (InvalidRequestError, FileError) as error:
                if score in required:
                    raise
                show((number + 1) * len(fold_numbers), len(scores) * len(fold_numbers))
                notes.append(f"{score} is left out, since it could not be calibrated on every part. {error}")
        if chosen == LEARNED and LEARNED not in runs:
            chosen = validator.plain_score()
            if chosen not in scores:
                runs[chosen] = [run for fold in fold_numbers for run in validator.runs(chosen, fold)]
    if chosen not in runs:
        chosen = next(iter(runs))
    return Trial(runs, chosen, notes)


@dataclass(frozen=True)
class _CrossValidator:
    """Calibrates alarms on some folds, and scores the others with them."""

    engine: Engine
    folds: Folds
    alpha: float
    per_task: bool

    @property
    def recordings(self) -> Recordings:
        return self.folds.recordings

    def _calibrate(
        self, chosen: Sequence[Recording], score: str, only_stream: str | None = None
    ) -> dict[str, Any]:
        alarm = AlarmSettings([score], self.alpha, self.per_task)
        source = source_for(alarm, self.engine, self.recordings, chosen, only_stream)
        return calibrate(self.engine, source, {"name": "trial"})

    def _score(self, chosen: Sequence[Recording], only_stream: str | None, **options: str) -> dict[str, Any]:
        source = self.recordings.source(chosen, only_stream)
        with source.places.in_errors():
            return self.engine.score(source.inputs | options)

    def auto_score(self) -> str:
        """Name the score that auto chooses. If it can choose none, others may yet be calibrated."""
        try:
            return str(self._calibrate(self.recordings.episodes, AUTO)["score"])
        except InvalidRequestError:
            return self.every_score()[0]
        except FileError as error:
            if error.path[:1] != ("score",):
                raise
            return self.every_score()[0]

    def plain_score(self) -> str:
        """Name the score that auto chooses if it may not learn one."""
        alarm = AlarmSettings([AUTO], self.alpha, self.per_task)
        return best_plain_score(self.engine, self.recordings, self.recordings.episodes, alarm)

    def every_score(self) -> list[str]:
        """List the streams' scores, and the learned one if there are failures to learn from."""
        scores = list(self._score(self.recordings.episodes[:1], None, score=CLOCK)["scores"])
        if not all(episode.succeeded for episode in self.recordings.episodes):
            scores.append(LEARNED)
        return scores

    def _stream_of(self, score: str) -> str | None:
        """Name the one stream that a score reads, which alone need be sent, or return None to send all."""
        if score == LEARNED:
            return None
        streams = self.recordings.episodes[0].streams
        signal = signal_of(score) or ""
        for stream in (SIGNAL + signal, STREAM_OF.get(signal)):
            if stream in streams:
                return stream
        return None

    def runs(self, score: str, fold: int) -> Iterator[HeldOutResult]:
        """Calibrate a score without one fold, and yield what its alarm does to that fold."""
        if score == LEARNED and self.folds.parts_runs:
            raise InvalidRequestError("A learned score must be tried on other runs than it learned from.")
        recordings = self.recordings
        only_stream = self._stream_of(score)
        pairs = list(zip(recordings.episodes, self.folds.of_episodes, strict=True))
        held_out = [episode for episode, its_fold in pairs if its_fold == fold]
        made = self._calibrate(
            [episode for episode, its_fold in pairs if its_fold != fold], score, only_stream
        )
        for start in range(0, len(held_out), _BATCH):
            batch = held_out[start : start + _BATCH]
            reply = self._score(batch, only_stream, calibration="trial")
            for episode, decision, details, final in zip(
                batch, reply["decisions"], reply["details"]["episodes"], reply["scores"][score], strict=True
            ):
                if decision["reason"] == "uncalibrated":
                    raise InvalidRequestError(f"The task {excerpt(repr(episode.task))} got no threshold.")
                threshold = made["threshold"]
                if made["per_segment"]:
                    threshold = made["segments"][episode.task]["threshold"]
                curve = _curve(score, details["steps"], final)
                yield _stopping_point(episode, fold, decision["reason"], threshold, curve, recordings.stride)


def _curve(score: str, steps: dict[str, list[float | None]], final: float | None) -> Floats:
    """Return a score after each tick, from the signal's values in `steps`. `final` is its last value."""
    if score == CLOCK:
        return np.arange(1.0, (final or 0) + 1)
    signal = LEARNED if score == LEARNED else signal_of(score)
    values = np.array(steps[signal or ""], np.float64)
    if score.startswith("sum_"):
        values = np.where(np.isnan(values), np.nan, np.nancumsum(values))
    return np.asarray(np.fmax.accumulate(values))


def _stopping_point(
    recording: Recording, fold: int, reason: str | None, threshold: float, curve: Floats, stride: int | None
) -> HeldOutResult:
    """Find the control step at which a curve passes the threshold, and thin the curve for drawing."""
    n_steps = recording.steps(stride)
    ticks = np.arange(len(curve))
    steps = ticks * n_steps // len(curve)
    if stride is not None and math.ceil(n_steps / stride) == len(curve):  # a tick for each query
        steps = ticks * stride

    drawn = np.unique(np.linspace(0, len(curve) - 1, min(len(curve), _MOST_POINTS)).astype(int))
    alarm_step = None
    ticks_over = np.flatnonzero(curve > threshold)
    if reason == "alarm" and len(ticks_over):
        alarm_step = int(steps[ticks_over[0]])
        drawn = np.union1d(drawn, ticks_over[:1])
    return HeldOutResult(
        recording, fold, reason, alarm_step, threshold, steps[drawn].astype(np.float64), curve[drawn]
    )

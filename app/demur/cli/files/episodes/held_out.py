"""What each score's alarm does to episodes that its calibration has not seen."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from demur.cli.files.calibrating import calibrate
from demur.cli.files.episodes.draws import AUTO, Alarm, best_plain_score, source_for
from demur.cli.files.episodes.folds import Folds, in_folds
from demur.cli.files.episodes.recordings import SIGNAL, Recording, Recordings
from demur.engine.in_process import Engine
from demur.errors import FileError, InvalidRequestError, excerpt
from demur.scoring.items.scored import LEARNED
from demur_core.arrays import Floats
from demur_core.rollouts.episode import STREAM_OF, signal_of

CLOCK = "clock"
_BATCH, _MOST_POINTS = 100, 300


class Run(NamedTuple):
    """One held-out episode or stretch, under one score."""

    recording: Recording
    fold: int
    reason: str | None  # why it was stopped
    step: int | None  # the control step of its alarm
    threshold: float
    steps: Floats  # control steps, thinned for drawing
    curve: Floats  # the score after each of them


@dataclass(frozen=True)
class Trial:
    runs: dict[str, list[Run]]  # by score
    chosen: str  # what a calibration with the same options would watch
    notes: list[str]


def try_scores(
    recordings: Recordings,
    asked: Sequence[str],
    alpha: float,
    per_task: bool,
    show: Callable[[int, int], None],
) -> Trial:
    """`show` is told how many of how many calibrations are done."""
    folds = in_folds(recordings, alpha, per_task)
    notes, used = list(folds.notes), sorted(set(folds.of_episodes))
    with Engine() as engine:
        tester = _Tester(engine, folds, alpha, per_task)
        chosen = tester.auto_score() if AUTO in asked or not asked else asked[0]
        named = [chosen if score == AUTO else score for score in asked]
        scores = list(dict.fromkeys([chosen, *(named or tester.every_score()), CLOCK]))
        # Four fifths of the runs may be too few for the learned score that auto chose on them all.
        required = {*named, CLOCK} - ({LEARNED} - set(asked))
        runs = {}
        for number, score in enumerate(scores):
            found: list[Run] = []
            try:
                for done, fold in enumerate(used, 1):
                    found += tester.runs(score, fold)
                    show(number * len(used) + done, len(scores) * len(used))
                runs[score] = found
            except (InvalidRequestError, FileError) as error:
                if score in required:
                    raise
                show((number + 1) * len(used), len(scores) * len(used))
                notes.append(f"{score} is left out, since it could not be calibrated on every part. {error}")
        if chosen == LEARNED and LEARNED not in runs:
            chosen = tester.plain_score()
            if chosen not in scores:
                runs[chosen] = [run for fold in used for run in tester.runs(chosen, fold)]
    return Trial(runs, chosen if chosen in runs else next(iter(runs)), notes)


@dataclass(frozen=True)
class _Tester:
    engine: Engine
    folds: Folds
    alpha: float
    per_task: bool

    @property
    def recordings(self) -> Recordings:
        return self.folds.recordings

    def _calibrate(self, chosen: Sequence[Recording], score: str, only: str | None = None) -> dict[str, Any]:
        alarm = Alarm([score], self.alpha, self.per_task)
        source = source_for(alarm, self.engine, self.recordings, chosen, only)
        return calibrate(self.engine, source, {"name": "trial"})

    def _score(self, chosen: Sequence[Recording], only: str | None, **options: str) -> dict[str, Any]:
        source = self.recordings.source(chosen, only)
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
        alarm = Alarm([AUTO], self.alpha, self.per_task)
        return best_plain_score(self.engine, self.recordings, self.recordings.episodes, alarm)

    def every_score(self) -> list[str]:
        scores = self._score(self.recordings.episodes[:1], None, score=CLOCK)["scores"]
        has_failures = not all(each.succeeded for each in self.recordings.episodes)
        return [*scores, *[LEARNED] * has_failures]

    def _stream_of(self, score: str) -> str | None:
        """None where it reads them all."""
        streams, signal = self.recordings.episodes[0].streams, signal_of(score) or ""
        stream = SIGNAL + signal if SIGNAL + signal in streams else STREAM_OF.get(signal)
        return stream if score != LEARNED and stream in streams else None

    def runs(self, score: str, fold: int) -> Iterator[Run]:
        if score == LEARNED and self.folds.parts_runs:
            raise InvalidRequestError("A learned score must be tried on other runs than it learned from.")
        recordings, only = self.recordings, self._stream_of(score)
        pairs = list(zip(recordings.episodes, self.folds.of_episodes, strict=True))
        held_out = [each for each, its in pairs if its == fold]
        made = self._calibrate([each for each, its in pairs if its != fold], score, only)
        for start in range(0, len(held_out), _BATCH):
            batch = held_out[start : start + _BATCH]
            reply = self._score(batch, only, calibration="trial")
            for each, decision, details, final in zip(
                batch, reply["decisions"], reply["details"]["episodes"], reply["scores"][score], strict=True
            ):
                if decision["reason"] == "uncalibrated":
                    raise InvalidRequestError(f"The task {excerpt(repr(each.task))} got no threshold.")
                threshold = (made["segments"][each.task] if made["per_segment"] else made)["threshold"]
                curve = _curve(score, details["steps"], final)
                yield _run(each, fold, decision["reason"], threshold, curve, recordings.stride)


def _curve(score: str, steps: dict[str, list[float | None]], final: float | None) -> Floats:
    if score == CLOCK:
        return np.arange(1.0, (final or 0) + 1)
    values = np.array(steps[score if score == LEARNED else signal_of(score) or ""], np.float64)
    if score.startswith("sum_"):
        values = np.where(np.isnan(values), np.nan, np.nancumsum(values))
    return np.asarray(np.fmax.accumulate(values))


def _run(
    recording: Recording, fold: int, reason: str | None, threshold: float, curve: Floats, stride: int | None
) -> Run:
    length, ticks = recording.steps(stride), np.arange(len(curve))
    is_per_query = stride is not None and -(-length // stride) == len(curve)
    steps = ticks * (stride or 1) if is_per_query else ticks * length // len(curve)
    alarm = np.flatnonzero(curve > threshold)[:1] if reason == "alarm" else ticks[:0]
    drawn = np.union1d(np.linspace(0, len(curve) - 1, min(len(curve), _MOST_POINTS)).astype(int), alarm)
    step = int(steps[alarm[0]]) if len(alarm) else None
    return Run(recording, fold, reason, step, threshold, steps[drawn].astype(np.float64), curve[drawn])

"""Tries gates on a report's rows, by the very code that `demur calibrate` fits them with.

Every figure of what a gate would do comes from here, so a report's advice, its tables and the command that it
prints agree. A *candidate* is a score that a gate could read, and a *trial* is one gate with its decisions.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.deciding.calibration import performance
from demur.deciding.calibration.fitting import fit_gate
from demur.deciding.calibration.pipeline import InputsWithTruth
from demur.deciding.guarantees.base import CalibrationSet, Guarantee
from demur.deciding.guarantees.error import Error
from demur.engine.analysis.evaluation.outcomes import Table
from demur.engine.analysis.evaluation.performance import ALPHAS, DELTA
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur_core import evaluation
from demur_core.errors import NotEnoughEvidenceError

_LAST_RESORTS = (0.2, 0.3, 0.4, 0.5)  # a gate that may err more than half the time is not worth advising


class Trial(NamedTuple):
    """A gate that was calibrated on some rows, and what it makes of them."""

    alpha: float
    threshold: float | None  # None where each segment has its own
    share: float  # of the rows that it answers or, for a gate on pixels, of the pixels in its masks
    observed_error: float  # the rate that alpha bounds
    pooled_error: float | None  # that rate over all items, where alpha is for the mean image or subject
    decisions: Decisions
    closed_segments: list[str]  # they certify no threshold, and abstain


def rows_to_calibrate(labelled: InputsWithTruth, score: str | None = None) -> CalibrationSet:
    """Return scored and judged inputs as a gate is fitted on them, for that score or for their default."""
    scores = labelled.scores if score is None else [score]
    return CalibrationSet(labelled.measured.items, labelled.truth, scores)


def try_gate(guarantee: Guarantee, rows: CalibrationSet, per_segment: bool = True) -> Trial | None:
    """Calibrate a gate on the rows, and let it decide them. Return None if they certify none."""
    try:
        gate = fit_gate(guarantee, rows, per_segment).gate
    except NotEnoughEvidenceError:
        return None
    decisions = gate.decide(rows.items)
    figures = performance.figures(guarantee, DecisionsWithTruth(rows.items, decisions, rows.truth))
    threshold = gate.description.shown_threshold
    segments = rows.items.segments.names if rows.items.segments else ()
    return Trial(
        alpha=guarantee.alpha,
        threshold=threshold if isinstance(threshold, float) else None,
        share=figures.answer_rate if figures.pixel_share is None else figures.pixel_share,
        observed_error=figures.observed_error,
        pooled_error=figures.pooled_error,
        decisions=decisions,
        closed_segments=[name for name in segments if gate.for_segment(name) is None],
    )


Trials = dict[float, Trial | None]  # by alpha, from the strictest


def try_alphas(
    guarantee: Callable[..., Guarantee], rows: CalibrationSet, wanted: float, others: Iterable[float] = ()
) -> Trials:
    """Try a guarantee at the wanted alpha and the others, and at looser ones if none of those will do."""
    trials = {alpha: try_gate(guarantee(alpha=alpha), rows) for alpha in {wanted, *others}}
    for alpha in _LAST_RESORTS:
        if alpha > wanted and alpha not in trials and nearest_trial(trials, wanted) is None:
            trials[alpha] = try_gate(guarantee(alpha=alpha), rows)
    return {alpha: trials[alpha] for alpha in sorted(trials)}


def nearest_trial(trials: Trials, wanted: float) -> Trial | None:
    """Return the gate at the wanted alpha or else at the strictest looser one, if any lets something by."""
    for alpha in sorted(trials):
        trial = trials[alpha]
        if alpha >= wanted and trial is not None and trial.share > 0:
            return trial
    return None


class Candidate(NamedTuple):
    """A score that a gate on error could read, with the gates that it gives."""

    name: str  # as the tables' source column has it
    title: str  # as a sentence calls it
    flags: Mapping[str, Any]  # the options of `demur calibrate` that choose it
    rows: CalibrationSet
    trials: Trials

    @classmethod
    def tried(cls, name: str, title: str, rows: CalibrationSet, alpha: float, **flags: Any) -> "Candidate":
        """Make a candidate by trying the error guarantee at that alpha, and at the usual ones."""
        return cls(name, title, flags, rows, try_alphas(Error, rows, alpha, ALPHAS))

    def share_at(self, alpha: float) -> float:
        trial = self.trials.get(alpha)
        return 0.0 if trial is None else trial.share


def best_candidate(candidates: Sequence[Candidate], wanted: float) -> Candidate:
    """Return the one that answers most at the wanted alpha or, if none can, at the strictest looser one.

    Ties, as where all answer everything, go to the one that answers most over all alphas, and then by AUROC.
    """

    def merit(candidate: Candidate) -> tuple[float, ...]:
        trial = nearest_trial(candidate.trials, wanted)
        reached = (-1.0, 0.0) if trial is None else (-trial.alpha, trial.share)
        items, truth, scores, *_ = candidate.rows
        auroc = evaluation.auroc(items.scores[scores[0]], truth.correct)
        return (*reached, sum(map(candidate.share_at, ALPHAS)), float(np.nan_to_num(auroc)))

    return max(candidates, key=merit)


def answer_rates(candidates: Iterable[Candidate]) -> Table:
    """Tabulate the share that each candidate's gate answers at each alpha, as /evaluate does."""
    table = []
    for candidate in candidates:
        for alpha, trial in candidate.trials.items():
            table.append(
                {
                    "source": candidate.name,
                    "alpha": alpha,
                    "delta": DELTA,
                    "answer_rate": candidate.share_at(alpha),
                    "threshold": trial and trial.threshold,
                    "observed_error": trial and trial.observed_error,
                }
            )
    return table

"""How a stored calibration would have done on other labelled items. It counts as no feedback."""

from typing import Any

import numpy as np

from demur.deciding.calibration import performance
from demur.deciding.calibration.pipeline import GateInput, InputsWithTruth, judge
from demur.deciding.calibration.version import Version
from demur.deciding.guarantees.base import Guarantee, Needs
from demur.deciding.guarantees.pixels import PerPixel
from demur.engine.analysis.evaluation.request import EvaluateRequest
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.items.episodes import Episodes
from demur.scoring.items.pixel_maps import served_thresholds
from demur.scoring.kinds.rollouts.outcomes import require_none_ends_at_its_alarm
from demur.scoring.runtime import Runtime
from demur_core.errors import InputError


def as_calibrated(asked: EvaluateRequest, version: Version) -> EvaluateRequest:
    """With the calibration's tolerance, by which its promise counts errors."""
    kept = version.usable_definition().tolerance
    if kept is None:
        return asked
    if asked.tolerance not in (None, kept):
        raise InputError(("tolerance",), f"is {kept} in {version.reference}; leave it out")
    return asked.model_copy(update={"tolerance": kept})


def back_test(
    asked: EvaluateRequest, gate_input: GateInput, version: Version, runtime: Runtime
) -> tuple[InputsWithTruth, dict[str, Any]]:
    """The gate decides as it did before any suspension."""
    guarantee, items = version.usable_definition().guarantee, gate_input.measured.items
    needs: Needs = "values" if guarantee.needs == "values" else "verdicts"
    truth = judge(asked, gate_input, needs, asked.tolerance, runtime, version)
    if version.usable_definition().by_subject and items.subjects is None:
        gate_input.measured.warnings.append(
            f"The promise of {version.reference} is for the average subject, and with no subjects given, the "
            "gate's figures here are over rows."
        )
    judged = DecisionsWithTruth(items, version.decide_by_gate(items), truth)
    if isinstance(items, Episodes):
        gate_input.measured.warnings += _check_outcomes(items, judged)
    gate = {"name": version.name, "version": version.number, "alpha": guarantee.alpha}
    gate |= _rates(guarantee, judged) | performance.further_figures(guarantee, judged)
    gate["segments"] = {name: _rates(guarantee, part) for name, part in judged.by_segment()} or None
    if asked.tolerance is None and isinstance(guarantee, PerPixel) and truth.pixels is not None:
        lost, at_stake, _ = guarantee.tally(truth.pixels, served_thresholds(judged.decisions))
        truth.correct = lost <= guarantee.alpha * at_stake
        gate_input.measured.warnings.append(
            "With no tolerance, an image counts as right if its own rate is within alpha."
        )
    elif asked.tolerance is None and gate_input.request.takes_tolerance and needs == "values":
        truth.correct = _inside_their_intervals(guarantee, judged)
        gate_input.measured.warnings.append(
            "With no tolerance, an item counts as right if its interval holds it."
        )
    return InputsWithTruth(*gate_input, truth, np.zeros_like(truth.correct)), gate


def _check_outcomes(episodes: Episodes, judged: DecisionsWithTruth) -> list[str]:
    """Refuse episodes that this gate has stopped, and warn of the few that may end at an alarm by chance."""
    _, decisions, truth = judged
    ends_at_alarm = episodes.end_at_alarm(decisions)
    n_doubtful = np.count_nonzero(ends_at_alarm & truth.wrong)
    n_caught = np.count_nonzero(~decisions.answered & truth.wrong)
    if 2 * n_doubtful > n_caught:
        require_none_ends_at_its_alarm(ends_at_alarm, truth.correct)
    if not n_doubtful:
        return []
    return [
        f"{n_doubtful} of the failed episodes end at their alarm. If it stopped them, their outcome is "
        "unknown, and each may be a false alarm that these figures lack."
    ]


def _inside_their_intervals(guarantee: Guarantee, judged: DecisionsWithTruth) -> Any:
    closed, inside = judged.decisions.closed, np.zeros(len(judged.items), np.bool_)
    promised = ~judged.decisions.novel & (True if closed is None else closed == 0)
    inside[promised] = performance.losses_of(guarantee, judged.without_subjects()) == 0
    return inside


def _rates(guarantee: Guarantee, judged: DecisionsWithTruth) -> dict[str, Any]:
    losses = performance.losses_of(guarantee, judged)
    return {
        "n": len(judged.items),
        "n_counted": len(losses),  # the answers, positives, good items or images that the error is of
        "answer_rate": performance.mean_of(judged.decisions.answered.astype(np.float64)),
        "observed_error": performance.mean_of(losses),
    }

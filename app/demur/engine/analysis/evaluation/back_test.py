"""Works out how a stored calibration would have done on other labelled items. It counts as no feedback.

/evaluate comes here when its inputs name a calibration, and so does `demur calibrations back-test`. A
*version* is one stored calibration, and a *loss* is a draw's part in the rate that its alpha bounds.
"""

from typing import Any

import numpy as np

from demur.deciding.calibration import performance
from demur.deciding.calibration.pipeline import GateInput, InputsWithTruth, read_truth
from demur.deciding.calibration.version import Version
from demur.deciding.guarantees.base import Guarantee, TruthNeeded
from demur.deciding.guarantees.pixels import PerPixel
from demur.engine.analysis.evaluation.request import EvaluateRequest
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.items.episodes import Episodes
from demur.scoring.items.pixel_maps import served_thresholds
from demur.scoring.kinds.rollouts.outcomes import require_none_ends_at_its_alarm
from demur.scoring.runtime import Runtime
from demur_core.errors import InputError


def as_calibrated(body: EvaluateRequest, version: Version) -> EvaluateRequest:
    """Return the body with the version's tolerance, by which its promise counts errors."""
    tolerance = version.usable_definition().tolerance
    if tolerance is None:
        return body
    if body.tolerance not in (None, tolerance):
        raise InputError(("tolerance",), f"is {tolerance} in {version.reference}; leave it out")
    return body.model_copy(update={"tolerance": tolerance})


def back_test(
    body: EvaluateRequest, gate_input: GateInput, version: Version, runtime: Runtime
) -> tuple[InputsWithTruth, dict[str, Any]]:
    """Let the version's gate decide the items, as it did before any suspension.

    Return the judged inputs, and the gate's figures on them as the reply's `gate` has them.
    """
    definition = version.usable_definition()
    guarantee = definition.guarantee
    items = gate_input.measured.items
    needs: TruthNeeded = "values" if guarantee.needs == "values" else "verdicts"
    truth = read_truth(body, gate_input, needs, body.tolerance, runtime, version)
    if definition.by_subject and items.subjects is None:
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

    # The other tables need each item to be right or wrong, which these guarantees do not say.
    if body.tolerance is None and isinstance(guarantee, PerPixel) and truth.pixels is not None:
        lost, at_stake, _ = guarantee.count_losses(truth.pixels, served_thresholds(judged.decisions))
        truth.correct = lost <= guarantee.alpha * at_stake
        gate_input.measured.warnings.append(
            "With no tolerance, an image counts as right if its own rate is within alpha."
        )
    elif body.tolerance is None and gate_input.request.takes_tolerance and needs == "values":
        truth.correct = _inside_their_intervals(guarantee, judged)
        gate_input.measured.warnings.append(
            "With no tolerance, an item counts as right if its interval holds it."
        )
    return InputsWithTruth(*gate_input, truth, decisive=np.zeros_like(truth.correct)), gate


def _check_outcomes(episodes: Episodes, judged: DecisionsWithTruth) -> list[str]:
    """Warn of failed episodes that end at their alarm, since the gate may have cut them short.

    If they are over half of the failures that it caught, that is no chance, and the episodes are refused.
    """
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
    """Flag the items whose interval holds their label. One that is novel, or has no gate, has none."""
    has_interval = ~judged.decisions.novel
    if judged.decisions.closed is not None:
        has_interval &= judged.decisions.closed == 0
    is_inside = np.zeros(len(judged.items), np.bool_)
    is_inside[has_interval] = performance.losses_of(guarantee, judged.without_subjects()) == 0
    return is_inside


def _rates(guarantee: Guarantee, judged: DecisionsWithTruth) -> dict[str, Any]:
    """Return the share of the items that were answered, and the rate that the guarantee bounds."""
    losses = performance.losses_of(guarantee, judged)
    return {
        "n": len(judged.items),
        "n_counted": len(losses),  # the answers, positives, good items or images that the error is of
        "answer_rate": performance.mean_of(judged.decisions.answered.astype(np.float64)),
        "observed_error": performance.mean_of(losses),
    }

"""Choosing the guarantee that a /calibrate body asks for."""

from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.guarantees.base import Guarantee
from demur.deciding.guarantees.pixels import PixelError, PixelRecall
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.pixels import PixelsRequest
from demur_core.errors import InputError


def choose_guarantee(asked: CalibrateRequest, request: ScoreRequest) -> tuple[Guarantee, ScoreRequest]:
    """Give the guarantee, and the request with any option that it takes from it."""
    name = asked.guarantee or request.default_guarantee
    if not isinstance(request, PixelsRequest):
        return asked.for_guarantee(name, asked.alpha), request

    if asked.from_audit:  # its items may have been scored for a recall gate, whose option no score reads
        request = request.model_copy(update={"positive": None})
    if asked.positive is None:
        asked = asked.model_copy(update={"positive": request.positive})
    elif request.positive not in (None, asked.positive):
        raise InputError(("inputs", "positive"), "differs from positive; give only that one")
    guarantee = asked.for_guarantee(name, asked.alpha)
    if name == "recall":
        _check_a_gate_on_pixels(asked)
        if asked.positive is None:
            raise InputError(("positive",), "is required: the class that must not be missed")
        return PixelRecall(**dict(guarantee)), request.model_copy(update={"positive": asked.positive})
    if name == "error" and asked.labels is not None and asked.tolerance is None:
        _check_a_gate_on_pixels(asked)
        return PixelError(**dict(guarantee)), request
    return guarantee, request


def _check_a_gate_on_pixels(asked: CalibrateRequest) -> None:
    for option in ("tolerance", "novelty", "adaptive", "from_audit"):
        if getattr(asked, option) is not CalibrateRequest.model_fields[option].default:
            raise InputError((option,), "goes only with a gate on whole images, and this one is on pixels")

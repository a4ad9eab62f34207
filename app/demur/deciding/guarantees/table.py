"""The table of guarantees. `/calibrate`, the stored format and the shared checks are all drawn from it."""

from typing import Annotated, Literal, get_args

from pydantic import Discriminator, Field, Tag

from demur.deciding.guarantees.base import Guarantee
from demur.deciding.guarantees.coverage import Coverage, CoverageOptions
from demur.deciding.guarantees.empirical import Empirical
from demur.deciding.guarantees.error import Error, ErrorOptions
from demur.deciding.guarantees.false_alarm import FalseAlarm
from demur.deciding.guarantees.pixels import PerPixel, PixelError, PixelRecall
from demur.deciding.guarantees.recall import Recall, RecallOptions
from demur_core.errors import InputError

_Listed = Error | Coverage | FalseAlarm | Recall | Empirical
GuaranteeName = Literal["error", "coverage", "false_alarm", "recall", "empirical"]

_Whole = Annotated[_Listed, Field(discriminator="name"), Tag("items")]
_PerPixel = Annotated[PixelError | PixelRecall, Field(discriminator="name"), Tag("pixels")]


def _what_it_is_about(guarantee: object) -> str:
    is_per_pixel = (
        "per_pixel" in guarantee if isinstance(guarantee, dict) else isinstance(guarantee, PerPixel)
    )
    return "pixels" if is_per_pixel else "items"


AnyGuarantee = Annotated[_Whole | _PerPixel, Discriminator(_what_it_is_about)]
GUARANTEES: dict[str, type[Guarantee]] = {
    each.model_fields["name"].default: each for each in get_args(_Listed)
}


class GuaranteeOptions(ErrorOptions, CoverageOptions, RecallOptions):
    """Every guarantee's, as `/calibrate` takes them."""

    def for_guarantee(self, name: str, alpha: float) -> Guarantee:
        """An option that would be ignored lets the caller believe in a promise that was not made."""
        kind, given = GUARANTEES[name], {}
        for option, field in GuaranteeOptions.model_fields.items():
            if option in kind.model_fields:
                given[option] = getattr(self, option)
            elif getattr(self, option) != field.default:
                takers = " or ".join(
                    other for other, each in GUARANTEES.items() if option in each.model_fields
                )
                raise InputError(
                    (option,), f"applies only to guarantee {takers}; leave it out, or change guarantee"
                )
        return kind(name=name, alpha=alpha, **given)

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

_OnItems = Error | Coverage | FalseAlarm | Recall | Empirical
GuaranteeName = Literal["error", "coverage", "false_alarm", "recall", "empirical"]

_TaggedOnItems = Annotated[_OnItems, Field(discriminator="name"), Tag("items")]
_TaggedOnPixels = Annotated[PixelError | PixelRecall, Field(discriminator="name"), Tag("pixels")]


def _what_it_is_about(guarantee: object) -> str:
    """Tell a guarantee on pixels from the one of the same name on items, whether it is stored or made."""
    if isinstance(guarantee, dict) and "per_pixel" in guarantee:
        return "pixels"
    return "pixels" if isinstance(guarantee, PerPixel) else "items"


AnyGuarantee = Annotated[_TaggedOnItems | _TaggedOnPixels, Discriminator(_what_it_is_about)]
GUARANTEES: dict[str, type[Guarantee]] = {
    guarantee.model_fields["name"].default: guarantee for guarantee in get_args(_OnItems)
}


class GuaranteeOptions(ErrorOptions, CoverageOptions, RecallOptions):
    """The options of all the guarantees together, as `/calibrate` takes them."""

    def for_guarantee(self, name: str, alpha: float) -> Guarantee:
        """Make the named guarantee with its options, and refuse any other option that is given.

        To ignore an option would let the caller believe in a promise that was not made.
        """
        guarantee_type = GUARANTEES[name]
        options = {}
        for option, field in GuaranteeOptions.model_fields.items():
            if option in guarantee_type.model_fields:
                options[option] = getattr(self, option)
            elif getattr(self, option) != field.default:
                takers = " or ".join(
                    other for other in GUARANTEES if option in GUARANTEES[other].model_fields
                )
                raise InputError(
                    (option,), f"applies only to guarantee {takers}; leave it out, or change guarantee"
                )
        return guarantee_type(name=name, alpha=alpha, **options)

"""Reads a request's `features`: an embedding, hidden states, or several signals of the caller's own.

A *learned score*, which a calibration fits to predict errors, reads them. So does *novelty*, the distance
from the calibration's own features. A row is for one item or for one *bundle*: an image with its objects, or
a response with its claims. The features' shape is checked as the request is parsed, and their number of rows
once its items are known.
"""

from typing import Annotated, Any

from numpy.typing import NDArray
from pydantic import AfterValidator

from demur.reading.wire.fields import Tensor
from demur.scoring.items.scored import Items
from demur_core import checks
from demur_core.errors import InputError, TooLargeError

MAX_FEATURES = 16_384


def _as_rows(tensor: NDArray[Any]) -> NDArray[Any]:
    """Shape features as `[N,F]`. They stay in their own type, since float64 may take four times the room."""
    rows = tensor[:, None] if tensor.ndim == 1 else tensor
    if rows.ndim != 2 or (len(rows) and rows.shape[1] == 0):
        raise InputError((), f"must be rows of numbers, [N,F], not shape {list(tensor.shape)}")
    if rows.shape[1] > MAX_FEATURES:
        raise TooLargeError((), f"has {rows.shape[1]} columns; the limit is {MAX_FEATURES}")
    return rows


Features = Annotated[Tensor, AfterValidator(_as_rows)]


def check_features(features: NDArray[Any], items: Items) -> None:
    """Refuse features unless they are finite, and have a row for each item or for each bundle."""
    check_rows(features, items, per_bundle=len(features) == items.n_bundles)
    checks.require_finite(features, "features")


def check_rows(features: NDArray[Any], items: Items, per_bundle: bool) -> None:
    """Refuse features unless they have a row for each item or, with `per_bundle`, for each bundle."""
    count = items.n_bundles if per_bundle else len(items)
    if len(features) == count:
        return
    if items.bundles is None:
        noun = "items"
    elif per_bundle:
        noun = f"{items.bundles.name}s"
    else:
        noun = items.bundles.items
    raise InputError(("features",), f"has {len(features)} rows for {count} {noun}; give one for each")

"""Reading `features`: an embedding, hidden states, or several signals of the caller's own."""

from typing import Annotated, Any

from numpy.typing import NDArray
from pydantic import AfterValidator

from demur.reading.wire.fields import Tensor
from demur.scoring.items.scored import Items
from demur_core import checks
from demur_core.errors import InputError, TooLargeError

MAX_FEATURES = 16_384


def _as_rows(tensor: NDArray[Any]) -> NDArray[Any]:
    """They stay in their own type, since float64 may take four times the room."""
    rows = tensor[:, None] if tensor.ndim == 1 else tensor
    if rows.ndim != 2 or (len(rows) and rows.shape[1] == 0):
        raise InputError((), f"must be rows of numbers, [N,F], not shape {list(tensor.shape)}")
    if rows.shape[1] > MAX_FEATURES:
        raise TooLargeError((), f"has {rows.shape[1]} columns; the limit is {MAX_FEATURES}")
    return rows


Features = Annotated[Tensor, AfterValidator(_as_rows)]


def check_features(features: NDArray[Any], items: Items) -> None:
    check_rows(features, items, per_bundle=len(features) == items.n_bundles)
    checks.require_finite(features, "features")


def check_rows(features: NDArray[Any], items: Items, per_bundle: bool) -> None:
    count, bundles = items.n_bundles if per_bundle else len(items), items.bundles
    if len(features) != count:
        what = "items" if bundles is None else f"{bundles.name}s" if per_bundle else bundles.items
        raise InputError(("features",), f"has {len(features)} rows for {count} {what}; give one for each")

"""Notices MC passes or ensemble members that do not differ, as when dropout was left off.

Such items look very sure. A kind flags them here, and turns the flags into a warning and a trait. The flags
are None where there is only one pass.
"""

from collections.abc import Mapping

import numpy as np

from demur.scoring.items.traits import Choice, Reads, Traits
from demur_core.arrays import Array, Flags, Floats, host, in_blocks

_DIFFER, _IDENTICAL = "passes that differ", "identical passes"


def identical_passes(outputs: Array) -> Flags:
    """Flag each item of `[S, B, ...]` whose S passes are all the same."""
    if not isinstance(outputs, np.ndarray):
        return _are_identical(outputs)
    # Passes mostly differ in their first number already.
    firsts = outputs if outputs.ndim == 2 else outputs[:, :, 0]
    identical: Flags = (firsts[1:] == firsts[0]).all(0)
    if not identical.any():
        return identical
    suspects = outputs if identical.all() else outputs[:, identical]
    identical[identical] = _are_identical(suspects)
    return identical


def identical_distributions(outputs: Array, scores: Mapping[str, Floats]) -> Flags:
    """Give `identical_passes` for a classifier. The outputs are read only where scores leave doubt."""
    may_be: Flags = scores["mutual_information"] <= 1e-9 * scores["entropy"] + 1e-280
    return identical_passes(outputs) if may_be.any() else may_be


def _are_identical(outputs: Array) -> Flags:
    """Compare every number of each item's passes, a block of items at a time."""

    def same(block: Array) -> list[Array]:
        return [(block[1:] == block[0]).all(0).reshape(block.shape[1], -1).all(1)]

    return host(in_blocks(same, outputs, axis=1)[0])


def passes_traits(identical: Flags | None, reads: Reads) -> Traits:
    """Make the trait by which a calibration that had no identical passes does not answer them."""
    if identical is None:
        return {}
    trait = Choice([_DIFFER], "turn dropout on", binds=not identical.any(), are_phrases=True)
    if identical.any() and reads.may_abstain_freely:
        trait.values = [_DIFFER, _IDENTICAL]
        trait.of_item = identical.astype(np.int64)
    elif identical.any() and identical.all():  # a few may be chance, and stopping those would add losses
        trait.values = [_IDENTICAL]
    return {"passes": trait}


def identical_passes_warnings(identical: Flags | None) -> list[str]:
    """Return one warning if any item's passes are identical, and else none."""
    if identical is None or not identical.any():
        return []
    which = ""
    if not identical.all():
        which = f" in {identical.sum()} of the items, the first being {identical.argmax()}"
    return [f"All passes are identical{which}: dropout was probably off."]

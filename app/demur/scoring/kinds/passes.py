"""Noticing MC passes or ensemble members that do not differ, as when dropout was left off."""

from collections.abc import Mapping

import numpy as np

from demur.scoring.items.traits import Choice, Reads, Traits
from demur_core.arrays import Array, Flags, Floats, host, in_blocks

_DIFFER, _IDENTICAL = "passes that differ", "identical passes"


def identical_passes(outputs: Array) -> Flags:
    """For each item of `[S, B, ...]`."""
    if isinstance(outputs, np.ndarray):  # passes mostly differ in their first number already
        firsts = outputs if outputs.ndim == 2 else outputs[:, :, 0]
        identical: Flags = (firsts[1:] == firsts[0]).all(0)
        if identical.any():
            identical[identical] = _are_identical(outputs if identical.all() else outputs[:, identical])
        return identical
    return _are_identical(outputs)


def identical_distributions(outputs: Array, scores: Mapping[str, Floats]) -> Flags:
    """Give `identical_passes` for a classifier. The outputs are read only where scores leave doubt."""
    may_be: Flags = scores["mutual_information"] <= 1e-9 * scores["entropy"] + 1e-280
    return identical_passes(outputs) if may_be.any() else may_be


def _are_identical(outputs: Array) -> Flags:
    def same(block: Array) -> list[Array]:
        return [(block[1:] == block[0]).all(0).reshape(block.shape[1], -1).all(1)]

    return host(in_blocks(same, outputs, axis=1)[0])


def passes_traits(identical: Flags | None, reads: Reads) -> Traits:
    """Identical passes look very sure. A calibration that had none does not answer them."""
    if identical is None:
        return {}
    trait = Choice([_DIFFER], "turn dropout on", binds=not identical.any(), are_phrases=True)
    if identical.any() and reads.may_abstain_freely:
        trait.values, trait.of_item = [_DIFFER, _IDENTICAL], identical.astype(np.int64)
    elif identical.any() and identical.all():  # a few may be chance, and stopping those would add losses
        trait.values = [_IDENTICAL]
    return {"passes": trait}


def identical_passes_warnings(identical: Flags | None) -> list[str]:
    if identical is None or not identical.any():
        return []
    which = (
        "" if identical.all() else f" in {identical.sum()} of the items, the first being {identical.argmax()}"
    )
    return [f"All passes are identical{which}: dropout was probably off."]

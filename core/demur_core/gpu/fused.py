"""Runs the Triton kernels for distributions, on each device and float type where they prove right.

Before its first use, each variant of a kernel gets a *trial*: it scores a few awkward rows, and must match
`reference`. A function here returns None where no kernel may be used, and plain torch must then do the work.

There are two sorts: one for *wide* rows of logits, such as a vocabulary's, and one for a classifier's outputs
of any width, which reads them a *block* of columns at a time.
"""

import logging
import math
import threading
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from demur_core.gpu.reference import reference_rows
from demur_core.row_scores import ENERGY, ENTROPY, PEAK, SCORES, RowScores, Unit

FLOAT_TYPES = (torch.float16, torch.bfloat16, torch.float32)  # of the kernel for wide rows
ALL_FLOAT_TYPES = (*FLOAT_TYPES, torch.float64)
BLOCK_WIDTHS = (4, 16, 64, 256, 1024)  # each is compiled apart, so they are few

_N_VALID = 5  # of the trial's rows
_log = logging.getLogger(__name__)
_trusted: dict[Hashable, bool] = {}
_checking = threading.Lock()


def wide_rows(logits: Tensor, unit: Unit, rounds: bool = False) -> Tensor | None:
    """Score `[V]`, `[N, V]` or `[B, T, V]` logits in float32. `RowScores.unpacked` reads the result.

    With `rounds`, the scores are rounded to 12 significant digits.
    """
    if not is_trusted(logits.device, logits.dtype, is_spaced=logits.stride(-1) != 1):
        return None
    return _launch_wide(logits, unit, rounds)


def classifier_rows(outputs: Tensor, are_probs: bool, unit: Unit) -> Tensor | None:
    """Score a classifier's outputs in float64: a row for each score, rounded, and last the top class."""
    has_passes = outputs.ndim == 3 and len(outputs) > 1
    columns = block_width(outputs.shape[-1])
    if outputs.dtype not in ALL_FLOAT_TYPES:
        return None
    if not passes_trial(_try_classifier, outputs.device, outputs.dtype, has_passes, columns):
        return None
    return _launch_classifier(outputs, are_probs, unit, columns)


def block_width(width: int) -> int:
    """Choose the widest block of which a row fills at least half."""
    return max(columns for columns in BLOCK_WIDTHS if columns <= 2 * max(width, 2))


def is_trusted(device: torch.device, dtype: torch.dtype, is_spaced: bool = False) -> bool:
    """Say whether the kernel for wide rows may be used. A row is spaced where its logits do not adjoin."""
    return dtype in FLOAT_TYPES and passes_trial(_try_wide, device, dtype, is_spaced)


def passes_trial(
    trial: Callable[..., bool], device: torch.device, dtype: torch.dtype, *variant: Hashable
) -> bool:
    """Say whether `trial(device, dtype, *variant)` passes, running it only the first time.

    That compiles its kernel, which takes seconds unless Triton has it cached.
    """
    key = (trial, device, dtype, *variant)
    if key not in _trusted:
        with _checking:
            if key not in _trusted:
                _trusted[key] = _run_trial(trial, device, dtype, *variant)
    return _trusted[key]


def _run_trial(
    trial: Callable[..., bool], device: torch.device, dtype: torch.dtype, *variant: Hashable
) -> bool:
    """Run a trial, and log why it failed if it did."""
    try:
        if trial(device, dtype, *variant):
            return True
        cause = "its results differ"
    except torch.OutOfMemoryError:
        raise  # it says nothing of the kernel
    except Exception as error:  # Triton is missing, or cannot compile for this GPU
        cause = f"{type(error).__name__}: {error!s:.200}"
    _log.warning("A Triton kernel is not used for %s on %s (%s). The reference is.", dtype, device, cause)
    return False


def _launch_wide(logits: Tensor, unit: Unit, rounds: bool) -> Tensor:
    from demur_core.gpu import triton_kernels

    with torch.cuda.device(logits.get_device()):
        return triton_kernels.wide_rows(logits, unit == "bits", rounds)


def _launch_classifier(outputs: Tensor, are_probs: bool, unit: Unit, columns: int) -> Tensor:
    from demur_core.gpu import triton_classifiers

    with torch.cuda.device(outputs.get_device()):
        return triton_classifiers.classifier_rows(outputs, are_probs, unit == "bits", columns)


def _try_wide(device: torch.device, dtype: torch.dtype, is_spaced: bool) -> bool:
    """Say whether the kernel for wide rows agrees with the reference, with and without rounding."""
    # Rows that start on a boundary and rows that do not are compiled apart.
    aligned = trial_rows(4096).to(device, dtype)
    unaligned = trial_rows(4099).to(device, dtype)
    trials = [unaligned.T.contiguous().T] if is_spaced else [aligned, unaligned]
    for logits in trials:
        expected, _ = reference_rows(logits, False)
        for rounds in (False, True):
            if not agree(RowScores.unpacked(_launch_wide(logits, "bits", rounds)), expected):
                return False
    return True


def _try_classifier(device: torch.device, dtype: torch.dtype, has_passes: bool, columns: int) -> bool:
    """Say whether the classifier's kernels agree with the reference, and mark the faulty rows."""
    rows = trial_rows(2 * columns + 3)
    logits = torch.stack([rows, rows.flip(-1) / 2, rows / 3]) if has_passes else rows[None]
    for are_probs in (False, True):
        outputs = (logits.softmax(-1) if are_probs else logits).to(dtype)
        got = RowScores.unpacked(_launch_classifier(outputs.to(device), are_probs, "bits", columns).cpu())
        want = _expected_of(outputs[:, :_N_VALID], are_probs)
        is_clear = want.table[SCORES.index("margin")] > 1e-9
        marks_faults = got.table[ENTROPY, _N_VALID:].isnan().all()
        tops_agree = torch.equal(got.top[:_N_VALID][is_clear], want.top[is_clear])
        valid_scores = got.table[: len(want.table), :_N_VALID]
        scores_agree = torch.allclose(valid_scores, want.table, rtol=1e-10, atol=1e-13)
        if not (marks_faults and tops_agree and scores_agree):
            return False
    return True


def _expected_of(passes: Tensor, are_probs: bool) -> RowScores:
    """Work out a trial's scores from the reference's of each pass."""
    of_passes, probs = zip(*(reference_rows(outputs, are_probs) for outputs in passes), strict=True)
    of_mean, _ = reference_rows(torch.stack(probs).mean(0), True)
    mean_scores = torch.stack([scored.table for scored in of_passes]).mean(0)
    scores = list(of_mean.table[: len(SCORES)])
    if len(passes) > 1:
        tops = torch.stack([scored.top for scored in of_passes])
        variation_ratio = (tops != tops.mode(0).values).double().mean(0)
        expected_entropy = mean_scores[ENTROPY]
        scores += [expected_entropy, of_mean.table[ENTROPY] - expected_entropy, variation_ratio]
    if not are_probs:
        scores.append(mean_scores[ENERGY])
    return RowScores(torch.stack(scores), of_mean.top)


def trial_rows(width: int) -> Tensor:
    """Make five valid rows (ordinary, tied, very sure and masked), then three faulty ones."""
    rows = 4 * torch.randn(8, width, generator=torch.Generator().manual_seed(0), device="cpu")
    rows[1] = 0  # all tied
    rows[2, [7, width - 1]] = 30  # two tied at the top
    rows[3, width // 2] = 300  # very sure
    rows[4, : width - 9] = -math.inf  # mostly masked
    rows[5] = -math.inf
    rows[6, width - 2] = math.nan
    rows[7, 3] = math.inf
    return rows


def agree(got: RowScores, want: RowScores) -> bool:
    """Say whether two sets of scores agree to 1e-5 on every usable row, and on which rows those are."""
    usable = want.table[PEAK].isfinite()
    return (
        torch.equal(got.table[PEAK].isfinite(), usable)
        and torch.equal(got.table[ENTROPY].isfinite(), usable)
        and torch.equal(got.top[usable], want.top[usable])
        and torch.allclose(got.table[:, usable], want.table[:, usable], rtol=1e-5, atol=1e-290)
    )

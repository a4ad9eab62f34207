"""Compiles and loads what no request should have to wait for, by scoring tiny bodies.

numba compiles a loop when it is first called with arguments of some type. So a new loop must be reached from
here, with each type that requests can bring to it.
"""

from typing import Any

import numpy as np

from demur.engine.operations import scoring
from demur.engine.operations.base import Resources
from demur.engine.replies.encoding import as_plain
from demur.reading.wire import json_tensors
from demur.reading.wire.objects import as_document
from demur.scoring.items.decisions import Decisions
from demur.scoring.kinds.copies import row_fingerprints
from demur.scoring.kinds.table import KINDS
from demur_core.arrays import Array
from demur_core.calibration import intervals, sets
from demur_core.calibration.quick_sets import EstimatedProbs
from demur_core.pixels.counts import compare
from demur_core.pixels.outputs import PixelOutputs
from demur_core.pixels.scores import score_pixels
from demur_core.quick_kernels import NARROW
from demur_core.quick_scores import score_quickly
from demur_core.quick_sigmoids import score_sigmoids_quickly
from demur_core.row_scores import WIDE

_CAT = {"box": [0, 0, 9, 9], "label": 0, "score": 1}
# These bodies reach the compiled loops and libraries that the kinds' own examples do not.
_BODIES = (
    {"token_logits": np.zeros((1, WIDE))},
    *(
        {"logits": np.zeros(shape, float_type), "fields": []}
        for float_type in (np.float16, np.float32, np.float64)
        for shape in ((1, NARROW), (1, NARROW + 1), (2, 1, NARROW + 1))
    ),
    {"embeddings": [[0]], "centroids": [[1]]},
    {"images": [{"passes": [[_CAT, _CAT]] * 2}]},
)


def warm_up(resources: Resources) -> None:
    """Load the text models, and every loop that scoring and deciding use."""
    runtime = resources.runtime
    bodies = [*_BODIES, *(kind.example for kind in KINDS.values())]
    bodies += [*_batches(np.float32), *_batches(np.float64)]
    runtime.load_models()
    json_tensors.load()
    row_fingerprints(np.zeros((1, 1)))
    _load_the_gates_loops()
    _load_the_pixel_loops()
    for kind in KINDS.values():
        kind.load_loops()
    if runtime.device != "cpu" and runtime.kernel:  # the first use of each CUDA operation loads its code
        wide = np.zeros((2, 1, WIDE), np.float32)
        bodies += [
            {"token_logits": wide, "token_ids": [0]},
            {"token_logits": wide.astype(float)},
            {"logits": wide},
        ]
    for body in bodies:
        as_plain(scoring.score.read(resources, as_document(body), None).run())


def _batches(float_type: type) -> list[dict[str, Any]]:
    """List bodies that reach the loops for sigmoid outputs, DUQ and regression."""
    passes: Array = np.array([[[0.25]], [[0.5]]], float_type)
    return [
        {"logits": passes[0], "activation": "sigmoid"},
        {"logits": passes, "activation": "sigmoid"},
        {"probs": passes, "activation": "sigmoid"},
        {"kernels": passes[0]},
        {"members": passes, "variances": passes},
        {"lower": passes[0], "upper": passes[1]},
    ]


def _load_the_gates_loops() -> None:
    """Call the loops that only a gate reaches, since the bodies above name no calibration."""
    zero = np.zeros(1)
    score_quickly(np.zeros((1, 2))).settle_near("entropy", zero)
    intervals.paired_ends(zero, np.ones(1), 1.0)
    intervals.moved_out(np.zeros(2), 1.0)
    for float_type in (np.float32, np.float64):
        estimate = EstimatedProbs.of(score_quickly(np.zeros((1, 2), float_type)), copy=False)
        for method in ("lac", "aps"):
            sets.sizes_of(estimate.members(method, np.full(2, 0.5)))
            sets.members(estimate.exact(np.arange(1)), method, zero)
        labels = score_sigmoids_quickly(np.zeros((1, 2), float_type))
        EstimatedProbs.of(labels, copy=False).members("lac", zero)
    decisions = Decisions.answering(1)
    decisions.abstain(zero > 0, "novel")
    for is_writable in (True, False):  # scores that came as a request's bytes are not
        zero.flags.writeable = is_writable
        decisions.abstain_over(zero, 0.0, "novel", "")


def _load_the_pixel_loops() -> None:
    """Call the loops for pixels with each type of output, and each type of mask."""
    for float_type in (np.float16, np.float32, np.float64):
        scored = score_pixels(PixelOutputs.of(np.zeros((1, 2, 1, 1), float_type), False, False), [], "bits")
    for label_type in (np.uint8, np.int64):
        compare(scored, np.zeros((1, 1, 1), label_type), 2, 255, [])

"""Describes a segmentation network's outputs, and what `pixels.scores` makes of them.

Outputs are `[S,B,C,H,W]`: S *passes*, or runs of the model, over B images with C classes. A pixel's *doubt*
is 1 less its top probability. An image's `dice_doubt` is 1 less the soft Dice between its prediction and its
probabilities. The *positive* classes are those that a caller wants found, such as a tumour's.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from demur_core.arrays import Array, Floats
from demur_core.checks import describe_shape
from demur_core.errors import InputError


class PixelOutputs(NamedTuple):
    """Holds logits or probabilities of any number type, in any layout, on the host or on a GPU."""

    values: Array  # [S, B, C, H, W]
    are_probs: bool
    is_sigmoid: bool  # C is then 1: the second of two classes

    @classmethod
    def of(cls, values: Array, are_probs: bool, is_sigmoid: bool) -> "PixelOutputs":
        """Check the shape, and give a lone pass an axis of its own."""
        outputs = cls(values[None] if values.ndim == 4 else values, are_probs, is_sigmoid)
        if outputs.values.ndim != 5 or 0 in values.shape:
            raise InputError(
                (outputs.field,),
                f"must be [B,C,H,W], or [S,B,C,H,W] with passes, not {describe_shape(values.shape)}. "
                "One image is [1,C,H,W]",
            )
        n_channels = outputs.values.shape[2]
        if is_sigmoid and n_channels != 1:
            raise InputError(
                (outputs.field,), f"has {n_channels} sigmoid channels; send each by itself, as [B,1,H,W]"
            )
        if not is_sigmoid and n_channels == 1:
            raise InputError((outputs.field,), 'has one channel; add activation: "sigmoid"')
        return outputs

    @property
    def field(self) -> str:
        """The name by which a refusal calls the outputs."""
        return "pixel_probs" if self.are_probs else "pixel_logits"

    @property
    def n_classes(self) -> int:
        """The number of classes, which is 2 for a sigmoid's one channel."""
        return max(int(self.values.shape[2]), 2)


class PixelScores(NamedTuple):
    """Holds each image's scores, and `[B,H,W]` maps of the passes' mean, on the outputs' device."""

    prediction: Array  # int64: the first of the most probable classes
    doubt: Array  # float32: 1 less the top probability
    positive_prob: Array | None  # float32: that of the positive classes together, if any were named
    scores: Mapping[str, Floats]  # of each image, on the host


def score_names(n_passes: int) -> Sequence[str]:
    """List an image's scores. One pass has no mutual information."""
    names = ["dice_doubt", "mean_entropy", "mean_max_prob_inv"]
    if n_passes > 1:
        names.append("mean_mutual_information")
    return names

"""Each object's fused box, label and scores. Entropies are in nats; NaN is undefined."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise, starmap
from typing import NamedTuple

import numpy as np
from scipy import special

from demur_core.arrays import Floats, Integers
from demur_core.detections.hulls import corner_hulls
from demur_core.detections.image import Detections
from demur_core.rounding import rounded

SCORES = (
    "doubt",
    "detection_rate",
    "mean_score",
    "variation_ratio",
    "entropy",
    "mutual_information",
    "box_variance",
    "center_variance",
    "relative_variance",
    "surface",
    "surface_perimeter",
)
ENTROPIES = ("entropy", "mutual_information")
# Images are summarized together up to about this many numbers, which bounds the temporary arrays.
_BATCH_NUMBERS = 2**16


class Objects(NamedTuple):
    boxes: Floats  # the score-weighted mean of the members'
    labels: Integers  # the one with the highest summed score
    probs: Floats | None  # the members' mean vector; NaN unless all have one
    scores: dict[str, Floats]

    def take(self, rows: slice) -> "Objects":
        probs = None if self.probs is None else self.probs[rows]
        scores = {name: values[rows] for name, values in self.scores.items()}
        return Objects(self.boxes[rows], self.labels[rows], probs, scores)


def summarize_each(images: Sequence[Detections], objects_of: Sequence[Integers]) -> list[Objects]:
    """Give what `summarize` gives for each image. One call for many small images is far quicker."""
    summaries = []
    for batch in _batches(images):
        counts = [int(object_of.max(initial=-1)) + 1 for object_of in objects_of[batch]]
        spans = list(pairwise([0, *accumulate(counts)]))
        renumbered = [
            object_of + start for object_of, (start, _) in zip(objects_of[batch], spans, strict=True)
        ]
        together = summarize(Detections.joined(images[batch]), np.concatenate(renumbered))
        summaries += [together.take(slice(*span)) for span in spans]
    return summaries


def _batches(images: Sequence[Detections]) -> Iterator[slice]:
    """Split the images into runs that can be joined, and are not too large."""
    widths = [0 if image.probs is None else image.probs.shape[1] for image in images]
    ends = accumulate(len(image.boxes) * (4 + width) for image, width in zip(images, widths, strict=True))
    keys = [
        (image.n_passes, width, end // _BATCH_NUMBERS)
        for image, width, end in zip(images, widths, ends, strict=True)
    ]
    sizes = [len(list(run)) for _, run in groupby(keys)]
    return starmap(slice, pairwise([0, *accumulate(sizes)]))


def summarize(found: Detections, object_of: Integers) -> Objects:
    """Objects come in the order of their numbers, which run from 0 with no gaps."""
    if len(object_of) == 0:
        return Objects(found.boxes, found.labels, found.probs, {name: np.empty(0) for name in SCORES})
    order = np.argsort(object_of, kind="stable")
    found, object_of = found.take(order), object_of[order]
    sizes = np.bincount(object_of)
    starts = sizes.cumsum() - sizes

    def mean(values: Floats) -> Floats:
        means: Floats = (np.add.reduceat(values, starts).T / sizes).T
        return means

    # From the first member, so that boxes that agree give exactly that box and no spread.
    offsets, weights = found.boxes - found.boxes[starts][object_of], found.weights[:, None]
    boxes = found.boxes[starts] + mean(offsets * weights) / mean(weights)
    labels, commonest = _vote(found, object_of)
    scores = {
        **_presence(found, object_of, labels),
        "mean_score": mean(found.scores),
        "variation_ratio": (sizes - commonest) / sizes,
    }

    probs, entropy, gap = None, *np.full((2, len(sizes)), np.nan)
    if found.probs is not None:
        probs = mean(found.probs)
        entropy = special.entr(probs).sum(1)
        gap = entropy - mean(special.entr(found.probs).sum(1))
        gap[gap <= 1e-12 * entropy] = 0
    scores |= {"entropy": entropy, "mutual_information": np.where(sizes > 1, gap, np.nan)}

    centred = offsets - mean(offsets)[object_of]
    correction = sizes / np.where(sizes > 1, sizes - 1, np.nan)
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    scores["box_variance"] = mean(np.square(centred).sum(1)) * correction
    scores["center_variance"] = mean(np.square((centred[:, :2] + centred[:, 2:]) / 2).sum(1)) * correction
    with np.errstate(over="ignore"):
        scores["relative_variance"] = scores["box_variance"] / np.where(areas > 0, areas, np.nan)
    scores["surface"], scores["surface_perimeter"] = corner_hulls(found.boxes, starts + sizes)
    table = np.array([scores[name] for name in SCORES])
    return Objects(boxes, labels, probs, dict(zip(SCORES, rounded(table), strict=True)))


def _vote(found: Detections, object_of: Integers) -> tuple[Integers, Integers]:
    """Each object's label, and how many members have its commonest one."""
    n_labels = int(found.labels.max()) + 1
    cells, cell_of, counts = np.unique(
        object_of * n_labels + found.labels, return_inverse=True, return_counts=True
    )
    owners, labels = np.divmod(cells, n_labels)
    firsts = np.searchsorted(owners, np.arange(owners[-1] + 1))
    best_first = np.lexsort((-np.bincount(cell_of, found.scores).round(12), owners))
    return labels[best_first[firsts]], np.maximum.reduceat(counts, firsts)


def _presence(found: Detections, object_of: Integers, labels: Integers) -> dict[str, Floats]:
    """Members come by object and then by pass, so each run of one pass within an object is a sighting."""
    sightings = np.flatnonzero(np.diff(object_of * found.n_passes + found.passes, prepend=-1))
    best = np.maximum.reduceat(np.where(found.labels == labels[object_of], found.scores, 0), sightings)
    seen = np.bincount(object_of[sightings])
    shortfall = found.n_passes - seen + np.bincount(object_of[sightings], 1 - best)
    return {"doubt": shortfall / found.n_passes, "detection_rate": seen / found.n_passes}

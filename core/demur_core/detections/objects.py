"""Gives each object its fused box, its label and its scores, once `grouping` has found its members.

An object's *members* are its detections over the passes, and `object_of` numbers each detection's object. The
scores say how far the members agree on the object's presence, class and box. Entropies are in nats, and NaN
is undefined.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy import special

from demur_core.arrays import Floats, Integers
from demur_core.detections.hulls import corner_hulls
from demur_core.detections.image import Detections
from demur_core.rounding import rounded
from demur_core.row_scores import LEAST_INFORMATION_SHARE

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
    """Holds a row for each object of an image."""

    boxes: Floats  # the score-weighted mean of the members'
    labels: Integers  # the one with the highest summed score
    probs: Floats | None  # the members' mean vector; NaN unless all have one
    scores: dict[str, Floats]

    def take(self, rows: slice) -> "Objects":
        """Return the objects in those rows."""
        probs = None if self.probs is None else self.probs[rows]
        scores = {name: values[rows] for name, values in self.scores.items()}
        return Objects(self.boxes[rows], self.labels[rows], probs, scores)


def summarize_each(images: Sequence[Detections], objects_of: Sequence[Integers]) -> list[Objects]:
    """Return what `summarize` does for each image. One call for many small images is far quicker."""
    summaries = []
    for batch in _batches(images):
        renumbered = []  # so that each image's objects follow those of the one before
        spans = []
        start = 0
        for object_of in objects_of[batch]:
            end = start + int(object_of.max(initial=-1)) + 1
            renumbered.append(object_of + start)
            spans.append(slice(start, end))
            start = end
        together = summarize(Detections.joined(images[batch]), np.concatenate(renumbered))
        summaries += [together.take(span) for span in spans]
    return summaries


def _batches(images: Sequence[Detections]) -> Iterator[slice]:
    """Split the images into runs that can be joined, and are not too large."""
    keys = []  # neighbours with the same key share a run
    n_numbers = 0
    for image in images:
        n_classes = 0 if image.probs is None else image.probs.shape[1]
        n_numbers += len(image.boxes) * (4 + n_classes)
        keys.append((image.n_passes, n_classes, n_numbers // _BATCH_NUMBERS))
    start = 0
    for _, run in groupby(keys):
        end = start + len(list(run))
        yield slice(start, end)
        start = end


def summarize(detections: Detections, object_of: Integers) -> Objects:
    """Fuse and score one image's objects. They come in the order of their numbers, which have no gaps."""
    if len(object_of) == 0:
        return Objects(
            detections.boxes, detections.labels, detections.probs, {name: np.empty(0) for name in SCORES}
        )
    order = np.argsort(object_of, kind="stable")
    detections = detections.take(order)
    object_of = object_of[order]
    sizes = np.bincount(object_of)
    starts = sizes.cumsum() - sizes

    def mean(values: Floats) -> Floats:
        """Average the members' rows over each object."""
        means: Floats = (np.add.reduceat(values, starts).T / sizes).T
        return means

    # From the first member, so that boxes that agree give exactly that box and no spread.
    offsets = detections.boxes - detections.boxes[starts][object_of]
    weights = detections.weights[:, None]
    boxes = detections.boxes[starts] + mean(offsets * weights) / mean(weights)
    labels, n_commonest = _vote(detections, object_of)
    scores = {
        **_presence(detections, object_of, labels),
        "mean_score": mean(detections.scores),
        "variation_ratio": (sizes - n_commonest) / sizes,
    }

    probs = None
    entropy = information = np.full(len(sizes), np.nan)
    if detections.probs is not None:
        probs = mean(detections.probs)
        entropy = special.entr(probs).sum(1)
        information = entropy - mean(special.entr(detections.probs).sum(1))
        information[information <= LEAST_INFORMATION_SHARE * entropy] = 0
    scores["entropy"] = entropy
    scores["mutual_information"] = np.where(sizes > 1, information, np.nan)

    centred = offsets - mean(offsets)[object_of]
    centre_offsets = (centred[:, :2] + centred[:, 2:]) / 2
    correction = sizes / np.where(sizes > 1, sizes - 1, np.nan)  # Bessel's
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    scores["box_variance"] = mean(np.square(centred).sum(1)) * correction
    scores["center_variance"] = mean(np.square(centre_offsets).sum(1)) * correction
    with np.errstate(over="ignore"):
        scores["relative_variance"] = scores["box_variance"] / np.where(areas > 0, areas, np.nan)
    scores["surface"], scores["surface_perimeter"] = corner_hulls(detections.boxes, starts + sizes)
    table = np.array([scores[name] for name in SCORES])
    return Objects(boxes, labels, probs, dict(zip(SCORES, rounded(table), strict=True)))


def _vote(detections: Detections, object_of: Integers) -> tuple[Integers, Integers]:
    """Return each object's label of the highest summed score, and how many members have its commonest one."""
    # A cell is one label of one object. They come sorted by object.
    n_labels = int(detections.labels.max()) + 1
    cells, cell_of, counts = np.unique(
        object_of * n_labels + detections.labels, return_inverse=True, return_counts=True
    )
    objects, labels = np.divmod(cells, n_labels)
    first_cells = np.searchsorted(objects, np.arange(objects[-1] + 1))
    summed_scores = np.bincount(cell_of, detections.scores).round(12)
    best_first = np.lexsort((-summed_scores, objects))
    return labels[best_first[first_cells]], np.maximum.reduceat(counts, first_cells)


def _presence(detections: Detections, object_of: Integers, labels: Integers) -> dict[str, Floats]:
    """Return each object's `detection_rate`, the share of passes that found it, and its `doubt`.

    The doubt is 1 less the mean, over all passes, of each one's best score for the object's label.
    """
    n_passes = detections.n_passes
    # Members come by object and then by pass, so each run of one pass within an object is a sighting.
    sightings = np.flatnonzero(np.diff(object_of * n_passes + detections.passes, prepend=-1))
    agreeing_scores = np.where(detections.labels == labels[object_of], detections.scores, 0)
    best_scores = np.maximum.reduceat(agreeing_scores, sightings)
    n_sightings = np.bincount(object_of[sightings])
    shortfall = n_passes - n_sightings + np.bincount(object_of[sightings], 1 - best_scores)
    return {"doubt": shortfall / n_passes, "detection_rate": n_sightings / n_passes}

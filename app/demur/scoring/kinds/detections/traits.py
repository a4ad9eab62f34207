"""The traits of a request of images: what it must share with its calibration, given what the gate reads.

They are made from each image's `ImageForm` alone, since that is all that an audit keeps of the input. A trait
that is a `Choice`, or comes from `any_of`, lets a request have any value that the calibration saw.
"""

from collections.abc import Sequence

import numpy as np

from demur.scoring.items.traits import Choice, GateDependencies, Traits, any_of
from demur.scoring.kinds.detections.images import Image
from demur.scoring.kinds.forms import LazyForm
from demur_core.detections import objects

_IN_BOX_UNITS = frozenset({"box_variance", "center_variance", "surface", "surface_perimeter"})
_MOST_NORMALISED = 2  # the largest coordinate taken as a share of the image; a box may reach past the edge


class ImageForm(LazyForm):
    """What an image's passes were like, without their boxes."""

    def __init__(self, image: Image) -> None:
        self._image = image

    @property
    def n_passes(self) -> int:
        return len(self._image.passes)

    @property
    def vector_widths(self) -> list[int]:
        """The lengths of the class vectors, with 0 if some detection has none."""
        return sorted(self._image.vector_widths)

    @property
    def namings(self) -> list[str]:
        """The ways in which the labels go: by name, by number, or both."""
        labels = self._image.labels
        return sorted({"class names" if isinstance(label, str) else "class numbers" for label in labels})

    @property
    def lowest_classes(self) -> list[int]:
        """The class numbers up to 1 that were detected, with -1 for any below 0."""
        numbers = [label for label in self._image.labels if not isinstance(label, str)]
        return sorted({max(number, -1) for number in numbers if number <= 1})

    @property
    def is_normalised(self) -> bool | None:
        """Whether the boxes are in shares of the image. It is None if there are no boxes."""
        sizes = [np.abs(one_pass.boxes).max() for one_pass in self._image.passes if one_pass.labels]
        if not sizes:
            return None
        return bool(max(sizes) <= _MOST_NORMALISED)


def image_traits(forms: Sequence[ImageForm], reads: GateDependencies, groups_by_distance: bool) -> Traits:
    """Report the passes and, where the gate depends on them, the vectors, the classes and the scale."""
    scores = set(reads.all_scores)
    traits: Traits = {"n_passes": any_of(form.n_passes for form in forms)}
    if scores.intersection(objects.ENTROPIES):
        traits["n_classes"] = any_of(width for form in forms for width in form.vector_widths)
    if reads.names_classes:
        traits |= _class_traits(forms, reads)
    if groups_by_distance or scores & _IN_BOX_UNITS:
        traits["boxes"] = _scale(forms)
    return traits


def _class_traits(forms: Sequence[ImageForm], reads: GateDependencies) -> Traits:
    """Report whether classes are named or numbered, and whether they are counted from 0 or from 1.

    A promise for some class goes by its label, so classes must be named and numbered as they were.
    """
    remedy = "calibrate again with the classes as this detector gives them"
    namings = {naming for form in forms for naming in form.namings}
    if len(namings) > 1:  # a mix of names and numbers tells nothing
        namings.clear()
    numbers = {number for form in forms for number in form.lowest_classes}
    true_numbers = [label for label in reads.true_classes if isinstance(label, int)]
    lowest_seen = min([*numbers, *true_numbers], default=0)
    numbering = "from 0" if 0 in numbers else "from 1"
    return {
        "labels": Choice([*namings], remedy, are_phrases=True),
        "classes counted": Choice([numbering], remedy, binds=lowest_seen == 1),
    }


def _scale(forms: Sequence[ImageForm]) -> Choice:
    """Report whether the boxes are in pixels or in shares of the image, if there are any."""
    remedy = "calibrate again on boxes in this scale"
    are_normalised = {form.is_normalised for form in forms} - {None}
    if not are_normalised:
        return Choice([], remedy)
    scale = "normalised boxes" if all(are_normalised) else "boxes in pixels"
    return Choice([scale], remedy, are_phrases=True)

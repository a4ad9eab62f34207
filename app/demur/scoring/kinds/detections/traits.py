"""What a request of images must share with its calibration, given what the gate reads."""

from collections.abc import Sequence

import numpy as np

from demur.scoring.items.traits import Choice, Reads, Traits, any_of
from demur.scoring.kinds.detections.images import Image
from demur.scoring.kinds.forms import LazyForm
from demur_core.detections import objects

_IN_BOX_UNITS = frozenset({"box_variance", "center_variance", "surface", "surface_perimeter"})
_MOST_NORMALISED = 2  # a box may reach past the image's edge


class ImageForm(LazyForm):
    """What an image's passes were like, without their boxes."""

    def __init__(self, image: Image) -> None:
        self._image = image

    @property
    def n_passes(self) -> int:
        return len(self._image.passes)

    @property
    def vector_widths(self) -> list[int]:
        return sorted(self._image.vector_widths)

    @property
    def namings(self) -> list[str]:
        labels = self._image.labels
        return sorted({"class names" if isinstance(label, str) else "class numbers" for label in labels})

    @property
    def lowest_classes(self) -> list[int]:
        """List which of 0 and 1 are among the class numbers, with -1 for any below them."""
        numbers = [label for label in self._image.labels if not isinstance(label, str)]
        return sorted({max(number, -1) for number in numbers if number <= 1})

    @property
    def is_normalised(self) -> bool | None:
        """Say whether the boxes are in shares of the image, or give None if there are none."""
        sizes = [np.abs(each.boxes).max() for each in self._image.passes if each.labels]
        return bool(max(sizes) <= _MOST_NORMALISED) if sizes else None


def image_traits(forms: Sequence[ImageForm], reads: Reads, groups_by_distance: bool) -> Traits:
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


def _class_traits(forms: Sequence[ImageForm], reads: Reads) -> Traits:
    """A promise for some class goes by its label, so classes must be named and numbered as they were."""
    remedy = "calibrate again with the classes as this detector gives them"
    namings = {naming for form in forms for naming in form.namings}
    numbers = {number for form in forms for number in form.lowest_classes}
    lowest_seen = min((each for each in (*numbers, *reads.true_classes) if isinstance(each, int)), default=0)
    numbering = "from 0" if 0 in numbers else "from 1"
    return {
        "labels": Choice([*namings] if len(namings) == 1 else [], remedy, are_phrases=True),
        "classes counted": Choice([numbering], remedy, binds=lowest_seen == 1),
    }


def _scale(forms: Sequence[ImageForm]) -> Choice:
    remedy = "calibrate again on boxes in this scale"
    told = {form.is_normalised for form in forms} - {None}
    if not told:
        return Choice([], remedy)
    return Choice(["normalised boxes" if all(told) else "boxes in pixels"], remedy, are_phrases=True)

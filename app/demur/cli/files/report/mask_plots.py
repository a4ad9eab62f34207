"""Draws one segmented image: its label, its prediction, where that errs and where it doubts.

The segmentation report shows its worst images so. A pixel's *doubt* is 1 less its top probability.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from demur.cli.files.images.image_file import without_leading_ones
from demur.cli.files.report.figures import LINE_HEIGHT, WIDTH, legend_below, set_height
from demur.cli.files.report.wording import plot_label
from demur_core.arrays import Flags, Integers

_TWENTY = colormaps["tab20"](np.arange(20))[:, :3]
_PALETTE = np.concatenate([_TWENTY[::2], _TWENTY[1::2]])  # the strong colours come first
_UNLABELLED, _RIGHT, _WRONG = map(to_rgb, ("#1f2933", "#eef0f2", "#c0392b"))
_PANEL_WIDTH = 0.45 * WIDTH
_MOST_PIXELS = 600  # along a side; a panel shows no more


class Maps(NamedTuple):
    """What is known of each pixel of one image, as `[H,W]` arrays."""

    label: Integers
    is_labelled: Flags
    prediction: Integers
    doubt: NDArray[Any]


def draw_maps(figure: Figure, maps: Maps, picture: NDArray[Any] | None, names: list[str]) -> None:
    """Draw the panels in two columns, which a phone can show, with a legend under them."""
    label, is_labelled, prediction, doubt = map(_thinned, maps)
    sizes = np.bincount(np.append(label[is_labelled], prediction), minlength=len(names))
    n_coloured = min(np.count_nonzero(sizes), len(_PALETTE))
    largest_classes = np.argsort(-sizes, kind="stable")[:n_coloured]
    colours = np.ones((len(names), 3))
    if len(names) <= len(_PALETTE):  # a class then has the same colour in every image
        colours[largest_classes] = _PALETTE[largest_classes]
    else:
        colours[largest_classes] = _PALETTE[:n_coloured]

    def where_labelled(shades: NDArray[Any]) -> NDArray[Any]:
        return np.where(is_labelled[..., None], shades, _UNLABELLED)

    is_wrong = prediction != label
    panels = {
        "Label": where_labelled(colours[np.where(is_labelled, label, 0)]),
        "Prediction": colours[prediction],
        "Wrong pixels": where_labelled(np.where(is_wrong[..., None], _WRONG, _RIGHT)),
        "Doubt": doubt,
    }
    rows = [["Label", "Prediction"], ["Wrong pixels", "Doubt"]]
    if picture is not None and (shades := _viewable(picture)) is not None:
        panels["Picture"] = shades
        rows.insert(0, ["Picture", "Picture"])
    height, width = label.shape
    image_height = np.clip(height / width, 0.25, 1) * _PANEL_WIDTH
    set_height(figure, len(rows) * (image_height + 1.5 * LINE_HEIGHT))
    for title, axes in figure.subplot_mosaic(rows).items():  # type: ignore[arg-type]
        colour_map = "magma" if title == "Doubt" else "gray"
        image = axes.imshow(panels[title], colour_map, vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(title)
        axes.set_axis_off()
        if title == "Doubt":
            figure.colorbar(image, cax=axes.inset_axes((1.02, 0, 0.04, 1)), ticks=[0, 1])

    keys = [Patch(facecolor=colour) for colour in (*colours[largest_classes], _UNLABELLED)]
    labels = [plot_label(names[column], widest=16) for column in largest_classes]
    legend_below(figure, keys, [*labels, "unlabelled"], columns=2)


def _thinned(plane: NDArray[Any]) -> NDArray[Any]:
    """Skip rows and columns of an image that has more than a panel can show."""
    step = math.ceil(max(plane.shape[:2]) / _MOST_PIXELS)
    return plane[::step, ::step]


def _viewable(picture: NDArray[Any]) -> NDArray[Any] | None:
    """Return colours or greys from 0 to 1, however the picture was laid out, or None if it is no image."""
    picture = without_leading_ones(picture, 2)
    if picture.ndim > 3 or picture.size == 0:
        return None
    if picture.ndim == 3 and picture.shape[0] < picture.shape[2]:  # its channels come first
        picture = np.moveaxis(picture, 0, -1)
    if picture.ndim == 3:
        picture = picture[..., :3] if picture.shape[2] >= 3 else picture[..., 0]
    shades = np.nan_to_num(_thinned(picture).astype(np.float64), posinf=0, neginf=0)
    return np.asarray((shades - shades.min()) / (np.ptp(shades) or 1))

"""Drawing a segmented image: its label, its prediction, where that errs and where it doubts."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from demur.cli.files.images.image_file import without_leading_ones
from demur.errors import excerpt
from demur_core.arrays import Flags, Integers

_TWENTY = colormaps["tab20"](np.arange(20))[:, :3]
_PALETTE = np.concatenate([_TWENTY[::2], _TWENTY[1::2]])  # the strong colours come first
_UNLABELLED, _RIGHT, _WRONG = map(to_rgb, ("#1f2933", "#eef0f2", "#c0392b"))
_MOST_PIXELS = 600  # along a side; a panel shows no more


class Maps(NamedTuple):
    """Each is `[H,W]`."""

    label: Integers
    is_labelled: Flags
    prediction: Integers
    doubt: NDArray[Any]


def draw_maps(figure: Figure, maps: Maps, picture: NDArray[Any] | None, names: list[str]) -> None:
    """Draw the panels in two columns, which a phone can show, with a legend under them."""
    label, is_labelled, prediction, doubt = map(_thinned, maps)
    # Colours go by size, so that the twenty largest classes of this image all differ.
    sizes = np.bincount(np.append(label[is_labelled], prediction), minlength=len(names))
    present = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), len(_PALETTE))]
    colours = np.ones((len(names), 3))
    colours[present] = _PALETTE[present] if len(names) <= len(_PALETTE) else _PALETTE[: len(present)]

    def where_labelled(shades: NDArray[Any]) -> NDArray[Any]:
        return np.where(is_labelled[..., None], shades, _UNLABELLED)

    panels = {
        "Label": where_labelled(colours[np.where(is_labelled, label, 0)]),
        "Prediction": colours[prediction],
        "Wrong pixels": where_labelled(np.where((prediction != label)[..., None], _WRONG, _RIGHT)),
        "Doubt": doubt,
    }
    shown = None if picture is None else _viewable(picture)
    rows = [["Label", "Prediction"], ["Wrong pixels", "Doubt"]]
    if shown is not None:
        panels["Picture"] = shown
        rows.insert(0, ["Picture", "Picture"])
    panel_height = np.clip(3.8 * label.shape[0] / label.shape[1], 1, 3.4) + 0.4
    figure.set_size_inches(8.4, len(rows) * panel_height + 0.3 * math.ceil((len(present) + 1) / 5))
    for title, axes in figure.subplot_mosaic(rows).items():  # type: ignore[arg-type]
        shades = "magma" if title == "Doubt" else "gray"
        drawn = axes.imshow(panels[title], shades, vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(title, fontsize=14)
        axes.set_axis_off()
        if title == "Doubt":
            figure.colorbar(drawn, cax=axes.inset_axes((1.02, 0, 0.03, 1)))
    keys = [Patch(facecolor=colours[each]) for each in present] + [Patch(facecolor=_UNLABELLED)]
    words = [excerpt(names[each], 14) for each in present] + ["unlabelled"]
    figure.legend(keys, words, loc="outside lower center", ncols=5, fontsize=12, columnspacing=1)


def _thinned(plane: NDArray[Any]) -> NDArray[Any]:
    step = math.ceil(max(plane.shape[:2]) / _MOST_PIXELS)
    return plane[::step, ::step]


def _viewable(picture: NDArray[Any]) -> NDArray[Any] | None:
    """Give colours or greys from 0 to 1, however the network's input was laid out and normalised."""
    picture = without_leading_ones(picture, 2)
    if picture.ndim > 3 or picture.size == 0:
        return None
    if picture.ndim == 3 and picture.shape[0] < picture.shape[2]:
        picture = np.moveaxis(picture, 0, -1)
    if picture.ndim == 3:
        picture = picture[..., :3] if picture.shape[2] >= 3 else picture[..., 0]
    shades = np.nan_to_num(_thinned(picture).astype(np.float64), posinf=0, neginf=0)
    return np.asarray((shades - shades.min()) / (np.ptp(shades) or 1))

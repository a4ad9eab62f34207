"""Refusing a detector's outputs whose passes and images are mixed up, for `detection_images`.

Bare lists do not say which of the two they hold, but the boxes do: passes over one image find the same boxes
again, and different images do not. A *frame* is what one pass found in one image.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_client.encoding import as_floats
from demur_client.errors import EncodingError
from demur_client.results import Json

Frame = Json | list[Json]  # columns, or detections
Boxes = NDArray[np.float64]

NAME_THE_PASSES = 'Give outputs[pass][image], or name each image\'s passes: [{"passes": [...]}, ...].'

_NEAR = 0.1  # of a box's largest coordinate, which serves in every box format and scale
_REPEATING = 0.5  # frames repeat each other if they share this much of their boxes
_CLEAR_LEAD = 0.5  # by how much more they must share along the wrong axis than along the right one
_MOST_FRAMES = 5  # that are looked at, along each axis
_MOST_BOXES = 100  # of a frame, that are looked for in the next


def refuse_images_as_passes(frames: Sequence[Frame]) -> None:
    """Refuse frames that are taken as passes over one image, unless their boxes repeat.

    A detector's output for a batch of images has this very shape.
    """
    not_empty = [frame for frame in frames if frame]
    boxes = [_boxes(frame) for frame in not_empty[:_MOST_FRAMES]]
    if len(frames) < 2 or not boxes:
        return
    are_repeating = _repeated_share([boxes]) >= _REPEATING  # false for NaN too
    if not are_repeating:
        raise EncodingError(
            f"These {len(frames)} lists do not repeat each other's boxes, so they may be images and not "
            f"passes. {NAME_THE_PASSES}"
        )


def refuse_passes_as_images(frames: Sequence[Frame]) -> None:
    """Refuse frames that are taken as a batch of images, if their boxes repeat.

    They may be the first image of each of several calls.
    """
    if len(frames) < 2:
        return
    boxes = [_boxes(frame) for frame in frames[:_MOST_FRAMES]]
    if _repeated_share([boxes]) >= _REPEATING:
        raise EncodingError(
            f"These {len(frames)} outputs repeat each other's boxes, so they may be passes and not images. "
            f"{NAME_THE_PASSES}"
        )


def refuse_repeated_picture(pictures: Sequence[Any]) -> None:
    """Refuse outputs that are taken as a batch of images, if the pictures that came with them are equal."""
    first, *others = pictures[:_MOST_FRAMES]
    if others and first is not None and all(np.array_equal(first, other) for other in others):
        raise EncodingError(
            f"These {len(pictures)} outputs are of one picture, so they may be passes and not images. "
            f"{NAME_THE_PASSES}"
        )


def refuse_transposed(frames: Sequence[Sequence[Frame]]) -> None:
    """Refuse frames that are taken as `frames[pass][image]`, if their boxes say `frames[image][pass]`."""
    if len(frames) < 2 or len(frames[0]) < 2:
        return
    by_pass = [list(map(_boxes, call[:_MOST_FRAMES])) for call in frames[:_MOST_FRAMES]]
    by_image = list(zip(*by_pass, strict=True))
    across_passes = _repeated_share(by_image)
    if across_passes < _REPEATING and _repeated_share(by_pass) - across_passes > _CLEAR_LEAD:
        raise EncodingError(
            f"The boxes repeat within each of these {len(frames)} lists and not between them, so they seem "
            f"to be images and not passes. {NAME_THE_PASSES}"
        )


def _boxes(frame: Frame) -> Boxes:
    """Return a frame's boxes as `[n, 4]`, or no boxes if they cannot be read."""
    try:
        given: Any = frame["boxes"] if isinstance(frame, dict) else list(map(_box, frame))
        return as_floats(given).reshape(-1, 4)
    except (KeyError, TypeError, ValueError):
        return np.empty((0, 4))  # the server names the fault


def _box(record: Json) -> Any:
    """Return the four numbers of a detection's box. Named ones come in the order of their names."""
    box = record["box"] if "box" in record else record["bbox"]
    return [box[name] for name in sorted(box)] if isinstance(box, dict) else box


def _repeated_share(sequences: Sequence[Sequence[Boxes]]) -> float:
    """Return the mean share of boxes that neighbouring frames of a sequence have in common.

    Empty frames are passed over. The share is NaN if no sequence has two frames with boxes.
    """
    shares = []
    for sequence in sequences:
        not_empty = [boxes for boxes in sequence if len(boxes)]
        shares += [_share_in_common(first, second) for first, second in pairwise(not_empty)]
    return float(np.mean(shares)) if shares else np.nan


def _share_in_common(first: Boxes, second: Boxes) -> float:
    """Return the share of the smaller frame's boxes that lie near a box of the other."""
    fewer, more = sorted((first, second), key=len)
    fewer = fewer[:_MOST_BOXES]
    distances = np.abs(fewer[:, None] - more).max(axis=2)  # for each pair, by its worst coordinate
    to_nearest = distances.min(axis=1)
    tolerances = _NEAR * np.abs(fewer).max(axis=1)
    return float(np.mean(to_nearest <= tolerances))

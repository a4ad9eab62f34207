"""Reads one image's npz file for `folder.py`: its outputs, its mask, and values such as its clip's name.

The outputs are logits or probabilities. In shapes, S is the passes, C the channels, and H and W the image's
height and width. No file is ever unpickled.
"""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.cli.files.independence import is_telling
from demur.cli.files.layout import ImageLayout
from demur.cli.files.records import listing_of
from demur.cli.files.results.cells import canonical
from demur.cli.files.results.sheets import npy_header, unreadable_as
from demur.errors import FileError, excerpt

_LOGIT_KEYS = ("logits", "pixel_logits", "logit")
_PROB_KEYS = ("probs", "pixel_probs", "prob", "probabilities")
_MASK_KEYS = ("labels", "label", "mask", "masks", "target", "targets")
_CLASS_KEYS = ("classes", "class_names")


class ImageFile(NamedTuple):
    """Holds what a file has, as far as can be told without loading its large arrays."""

    path: Path
    field: str  # of a request: pixel_logits or pixel_probs
    outputs_key: str
    mask_key: str
    checksum: int  # of its outputs, as the archive has it
    classes: list[str] | None
    values: dict[str, str]  # its keys that hold one value, such as a clip's name

    @classmethod
    def at(cls, path: Path, layout: ImageLayout) -> "ImageFile":
        """Look into a file, and find its keys as `layout` names them or by their usual names."""
        with _opened(path) as archive:
            keys = archive.files
            if layout.outputs_key is None:
                outputs_key = _only_key(path, keys, _LOGIT_KEYS + _PROB_KEYS, "outputs", "--logit or --prob")
                are_probs = outputs_key.casefold() in _PROB_KEYS
            else:
                outputs_key = layout.outputs_key
                are_probs = layout.are_probs
            mask_key = layout.mask_key or _only_key(path, keys, _MASK_KEYS, "mask", "--label")
            for key in (outputs_key, mask_key, *layout.columns.values()):
                if key not in keys:
                    raise FileError(f"{path.name} has no key {excerpt(key)!r}. {listing_of(keys)}")
            checksum = archive.zip.infolist()[keys.index(outputs_key)].CRC
            classes = list(layout.classes) or _classes_in(path, archive)
            values = _single_values(path, archive, layout)
        field = "pixel_probs" if are_probs else "pixel_logits"
        return cls(path, field, outputs_key, mask_key, checksum, classes, values)

    def arrays(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Load the outputs as `[S,C,H,W]`, and the mask as `[H,W]`."""
        with _opened(self.path) as archive:
            outputs = _array_of_numbers(self.path, archive, self.outputs_key)
            mask = _array_of_numbers(self.path, archive, self.mask_key)
        mask = self._as_plane(mask)
        return self._channels_first(outputs, mask.shape), mask

    def picture(self) -> NDArray[Any] | None:
        """Load what the key `image` holds, if that is an array of numbers."""
        with _opened(self.path) as archive:
            if "image" not in archive.files:
                return None
            shape, dtype = _header(archive, "image")
            return archive["image"] if len(shape) >= 2 and dtype.kind in "biuf" else None

    def _as_plane(self, given: NDArray[Any]) -> NDArray[Any]:
        """Return a mask as `[H,W]`, without any axis for a batch of one or for one channel."""
        mask = without_leading_ones(given, 2)
        if mask.shape[2:] == (1,):
            mask = mask[..., 0]
        if mask.ndim != 2:
            raise FileError(
                f"{self.path.name}: {self.mask_key!r} has the shape {list(given.shape)}. It must be one "
                "image's mask, [H,W], with a class number for each pixel."
            )
        return mask

    def _channels_first(self, given: NDArray[Any], size: tuple[int, ...]) -> NDArray[Any]:
        """Return the outputs as `[S,C,H,W]`. The mask's `size` shows where their channels are."""
        outputs = without_leading_ones(given, 3)
        if outputs.ndim == 5 and outputs.shape[1] == 1:  # each pass was a batch of one
            outputs = outputs[:, 0]
        are_first = outputs.shape[-2:] == size
        are_last = outputs.shape[-3:-1] == size
        shapes = f"{self.path.name}: {self.outputs_key!r} has the shape {list(given.shape)}"
        if outputs.ndim > 4 or not (are_first or are_last):
            raise FileError(
                f"{shapes}, and its mask {list(size)}. It must be [C,H,W], or [S,C,H,W] with passes. "
                "Resize the outputs to their mask."
            )
        if are_first and are_last and size != (1, 1):
            raise FileError(
                f"{shapes}, so its classes could be first or last. Crop a row off it and its mask."
            )
        if are_last:
            outputs = np.moveaxis(outputs, -1, -3)
        while outputs.ndim < 4:
            outputs = outputs[None]
        return outputs


def without_leading_ones(array: NDArray[Any], least_axes: int) -> NDArray[Any]:
    """Take off the axes of a batch of one."""
    while array.ndim > least_axes and len(array) == 1:
        array = array[0]
    return array


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Open an npz file, and refuse it in plain words if it is damaged."""
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise FileError(f"{path.name} is not a whole npz archive.")
        file.seek(0)
        with unreadable_as(path, "npz"), np.load(file, allow_pickle=False) as archive:
            yield archive


def _header(archive: Any, key: str) -> tuple[tuple[int, ...], "np.dtype[Any]"]:
    """Return an array's shape and type without loading it."""
    return npy_header(archive.zip, archive.zip.namelist()[archive.files.index(key)])


def _only_key(path: Path, keys: Sequence[str], usual: Sequence[str], role: str, flag: str) -> str:
    """Return the one key that has a usual name for this role. Else refuse, and point to `flag`."""
    matches = [key for key in keys if key.casefold() in usual]
    if not matches:
        raise FileError(
            f"{path.name} has no {role} under a key such as {usual[0]!r}. Name the key with {flag}. "
            f"{listing_of(keys)}"
        )
    if len(matches) > 1:
        raise FileError(
            f"{path.name} has both {matches[0]!r} and {matches[1]!r}. Name its {role} with {flag}."
        )
    return matches[0]


def _array_of_numbers(path: Path, archive: Any, key: str) -> NDArray[Any]:
    """Load an array of numbers, in this machine's byte order."""
    dtype = _header(archive, key)[1]
    if dtype.hasobject:
        raise _holds_objects(path, key, "an array of numbers")
    array = np.asarray(archive[key])
    if array.dtype.kind not in "biuf":
        raise FileError(f"{path.name}: {key!r} must hold numbers. Save it with .astype('float32').")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _classes_in(path: Path, archive: Any) -> list[str] | None:
    """Give the channels' names. Numbers under such a key are more likely the classes that the image holds."""
    for key in archive.files:
        if key.casefold() in _CLASS_KEYS and _header(archive, key)[1].kind in "USO":
            return _texts(path, archive, key)
    return None


def _single_values(path: Path, archive: Any, layout: ImageLayout) -> dict[str, str]:
    """Return as text the keys that hold one value, since they may name a subject or a split."""
    values = {}
    for key in archive.files:
        shape, dtype = _header(archive, key)
        is_named = key in layout.columns.values()
        is_single = math.prod(shape) == 1 and dtype.kind != "V"
        if is_named and not is_single:
            raise FileError(f"{path.name}: {key!r} must hold one value, and has the shape {list(shape)}.")
        if is_single and (is_named or is_telling(key) or not dtype.hasobject):
            (values[key],) = _texts(path, archive, key)
    return values


def _texts(path: Path, archive: Any, key: str) -> list[str]:
    """Load an array's entries as names."""
    if _header(archive, key)[1].hasobject:
        raise _holds_objects(path, key, "text, with .astype(str)")
    array = archive[key].ravel()
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8")
    return [canonical(each) for each in array.tolist()]


def _holds_objects(path: Path, key: str, form: str) -> FileError:
    return FileError(f"{path.name}: {key!r} holds Python objects, which are not read. Save it as {form}.")

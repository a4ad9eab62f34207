"""Named arrays as the bytes of an npz file, which hold numbers and never a pickle."""

import io
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]

_MOST_TRIES = 20


def pack(arrays: Arrays) -> bytes:
    packed = io.BytesIO()
    # np.savez takes allow_pickle only from NumPy 2.2 on. Before that, it stores it as one more array.
    with zipfile.ZipFile(packed, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)
    return packed.getvalue()


def unpack(packed: bytes) -> Arrays:
    try:
        for _ in range(_MOST_TRIES - 1):
            # NumPy reads headers with `ast`, which in Python 3.11 can fail when two threads use it at once.
            with suppress(SystemError):
                return _load(packed)
        return _load(packed)
    except Exception as error:  # zipfile and NumPy each have several of their own
        raise ValueError("its arrays are damaged") from error


def _load(packed: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(packed), allow_pickle=False))

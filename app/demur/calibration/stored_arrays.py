"""Named arrays as the bytes of an npz file, which hold numbers and never a pickle."""

import io
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]

_MOST_TRIES = 20


def pack(arrays: Arrays) -> bytes:
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, **arrays)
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

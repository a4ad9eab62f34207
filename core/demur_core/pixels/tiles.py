"""Reads a segmentation's outputs for `pixels.kernels`, in place, a tile of pixels at a time.

A tile is `[C, T]`: a row for each class, and a column for each pixel, in reading order. It stays in the
cache, and is the same whatever the outputs' layout, so the loops that score it know nothing of strides.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur_core.arrays import BFLOAT16
from demur_core.compiled import called, inlined
from demur_core.loop_inputs import Reals
from demur_core.simd.vectors import BYTES, lanes_of, prefetch

_HALF_TYPES = (np.dtype(np.float16), BFLOAT16)
_READABLE_TYPES = (*_HALF_TYPES, np.dtype(np.float32), np.dtype(np.float64))
_TILE_NUMBERS = 16384
_FEWEST_PIXELS = 128
_MOST_PIXELS = 1024
_MOST_LANES = BYTES // 4
_SPACED_RUN = 64  # so many pixels of every class stay in the first cache, while each class is picked out


class StridedOutputs(NamedTuple):
    """Describes `[S,B,C,H,W]` outputs of any layout, in a form for which a loop is compiled only once."""

    memory: NDArray[Any]  # flat, from the lowest address to the highest; a 16-bit float is its bits
    half_values: Reals  # the float32 value of each such pattern of 16 bits
    origin: int  # the place of the first number
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in numbers

    @classmethod
    def of(cls, values: NDArray[Any]) -> "StridedOutputs":
        """Describe an array that `is_readable`, without copying it."""
        *outer, height, width = values.shape
        *outer_strides, row_stride, column_stride = (stride // values.itemsize for stride in values.strides)
        if row_stride == width * column_stride:  # the rows follow on, so they are read as one
            width *= height
            height = 1
        shape = (*outer, height, width)
        strides = (*outer_strides, row_stride, column_stride)
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        # An axis with a negative stride runs backward in memory, so the lowest address is at its far end.
        origin = -sum(reach for reach in reaches if reach < 0)
        directions = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in strides)
        rising = values[directions]
        if values.dtype in _HALF_TYPES:
            rising = rising.view(np.uint16)
        extent = 1 + sum(map(abs, reaches))
        memory = np.lib.stride_tricks.as_strided(rising, (extent,), (values.itemsize,), writeable=False)
        return cls(memory, _half_values_of(values.dtype), origin, shape, strides)

    def make_tiles(self, count: int, n_rows: int) -> Reals:
        """Make `[count, n_rows, T]` zeros, aligned, in the narrowest type that holds these numbers.

        T depends on neither the batch nor the layout, so those cannot change the order of a sum.
        """
        _, _, n_channels, height, width = self.shape
        n_pixels = min(max(_TILE_NUMBERS // n_channels, _FEWEST_PIXELS), _MOST_PIXELS, height * width)
        n_vectors = (
            math.ceil(n_pixels / _MOST_LANES) | 1
        )  # an odd count keeps the rows in different cache sets
        lane_type = np.dtype(np.float64 if self.memory.itemsize == 8 else np.float32)
        n_bytes = count * n_rows * n_vectors * _MOST_LANES * lane_type.itemsize
        room = np.zeros(n_bytes + BYTES, np.uint8)
        start = -room.ctypes.data % BYTES  # else each vector would straddle two cache lines
        return room[start : start + n_bytes].view(lane_type).reshape(count, n_rows, -1)


def is_readable(values: NDArray[Any]) -> bool:
    """Say whether an array can be read in place."""
    return values.dtype in _READABLE_TYPES and not any(stride % values.itemsize for stride in values.strides)


@cache
def _half_values_of(dtype: np.dtype[Any]) -> Reals:
    """List every value of a 16-bit float type, which numba lacks, in the order of its bits."""
    if dtype not in _HALF_TYPES:
        return np.empty(0, np.float32)
    with np.errstate(invalid="ignore"):
        return np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)


@inlined
def _copy_run(source: StridedOutputs, start: int, step: int, run: Reals) -> None:
    """Fill `run` with the numbers that lie `step` apart in memory, from `start` on."""
    memory = source.memory
    for pixel in range(len(run)):
        number = memory[np.uintp(start + pixel * step)]  # an unsigned index needs no check of its sign
        if lanes_of(memory) > _MOST_LANES:  # only 16-bit numbers have so many lanes
            run[pixel] = source.half_values[np.uintp(number)]
        else:
            run[pixel] = number


@called
def read_tile(source: StridedOutputs, number: int, image: int, first: int, count: int, tile: Reals) -> None:
    """Copy `count` pixels of one pass over an image, from `first` on. Ones fill up the last vector."""
    _, _, n_channels, _, width = source.shape
    pass_stride, image_stride, channel_stride, row_stride, step = source.strides
    corner = source.origin + number * pass_stride + image * image_stride
    done = 0
    while done < count:
        row, column = divmod(first + done, width)
        length = min(count - done, width - column, count if step == 1 else _SPACED_RUN)
        first_start = corner + row * row_stride + column * step
        for channel in range(n_channels):
            start = first_start + channel * channel_stride
            run = tile[channel, done : done + length]
            if step == 1:
                _copy_run(source, start, 1, run)  # the constant lets it be vectorised
                upcoming = start + length
            else:
                _copy_run(source, start, step, run)
                upcoming = first_start + length * (step + channel)  # a share of the next pixels' channels
            # The CPU foresees neither so many streams, nor such long steps.
            for place in range(upcoming, upcoming + length, lanes_of(source.memory)):
                prefetch(source.memory, place)
        done += length
    for channel in range(n_channels):
        for pixel in range(count, count + -count % lanes_of(tile)):
            tile[channel, pixel] = 1

"""Lets the same code run on NumPy arrays on the CPU, which is called the *host*, and on tensors on a GPU.

It names the array types, moves arrays between the two, and has sums whose order does not depend on the batch.
Importing it does not import torch: whoever holds a tensor has done so already.
"""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from demur_core.collector import without_collections

Array: TypeAlias = Any  # a NumPy array or a torch tensor
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]

BFLOAT16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)

_BLOCK_ELEMENTS = 1 << 20
_LONG_TERM = 256  # from this many numbers in each term, a loop is quicker than NumPy's cumsum


def is_tensor(value: object) -> bool:
    """Say whether a value is a torch tensor, without importing torch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def namespace(array: Array) -> Any:
    """Return the array's library, numpy or torch, for the functions that the two spell alike."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def host(array: Array) -> NDArray[Any]:
    """Return the array as a NumPy array of the same type. That is a view, if it is on the CPU already."""
    if not is_tensor(array):
        return np.asarray(array)
    torch = sys.modules["torch"]
    tensor = array.detach()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy(force=True).view(BFLOAT16))
    if tensor.is_floating_point() and tensor.itemsize == 1:  # NumPy has no float8
        tensor = tensor.float()
    return np.asarray(tensor.numpy(force=True))


def for_computing(array: Array) -> Array:
    """Return the array to compute on: a CUDA tensor stays one, and anything else becomes a NumPy array."""
    if isinstance(array, np.ndarray):
        return array
    if is_tensor(array) and array.is_cuda:
        return array.detach()
    return host(array)


def to_device(array: Array, device: object) -> Array:
    """Return the array as a tensor of the same type, on that torch device."""
    if isinstance(array, np.ndarray):
        array = host_tensor(array)
    return array.to(device)


def host_tensor(array: NDArray[Any]) -> Array:
    """Return a CPU tensor of the same type, which shares the array's memory if that is contiguous."""
    import torch

    if array.dtype == BFLOAT16:
        return host_tensor(array.view(np.int16)).view(torch.bfloat16)
    contiguous = np.ascontiguousarray(array)
    if not contiguous.flags.writeable:
        # from_numpy would warn of a request's bytes, which cannot be written. Nothing here writes to them.
        contiguous = _writable_view(contiguous)
    return torch.from_numpy(contiguous)


def _writable_view(array: NDArray[Any]) -> NDArray[Any]:
    """Return a view of read-only memory that claims to be writable, and keeps that memory alive."""
    described = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=described, owner=array))


def to_device_of(array: Array, other: Array) -> Array:
    """Move `array` to where `other` is: the host, or its GPU."""
    if isinstance(other, np.ndarray):
        return host(array)
    return to_device(array, other.device)


def doubles(array: Array) -> Array:
    """Convert an array or a tensor to float64, where it is."""
    if isinstance(array, np.ndarray):
        return np.asarray(array, np.float64)
    return array.double()


def copy_back(*arrays: Array | None) -> list[Any]:
    """Return the arrays as NumPy arrays, with None staying None.

    Those on a GPU come in one copy, since each copy waits for the GPU. They arrive as float64 or int64.
    """
    copies = list(arrays)
    tensors = [array for array in arrays if array is not None and not isinstance(array, np.ndarray)]
    if not tensors:
        return copies
    torch = sys.modules["torch"]
    if len(tensors) == 1 and tensors[0].dtype == torch.float64:
        return [host(array) if array is tensors[0] else array for array in arrays]

    flat = [tensor.to(tensors[0].device, torch.float64).flatten() for tensor in tensors]
    joined = host(torch.cat(flat) if len(flat) > 1 else flat[0])
    start = 0
    for place, tensor in enumerate(copies):
        if tensor is not None and is_tensor(tensor):
            end = start + tensor.numel()
            part = joined[start:end].reshape(tensor.shape)
            copies[place] = part if tensor.is_floating_point() else part.astype(np.int64)
            start = end
    return copies


@without_collections
def as_lists(array: NDArray[Any]) -> Any:
    """Return nested lists, with None for NaN and infinity, as JSON has them.

    >>> as_lists(np.array([[1.0, np.nan]]))
    [[1.0, None]]
    """
    if array.dtype.kind != "f":
        return array.tolist()
    are_finite = np.isfinite(array)
    if are_finite.all():
        return array.tolist()
    entries = array.astype(object)
    entries[~are_finite] = None
    return entries.tolist()


def rows_by_value(values: Integers) -> dict[int, Integers]:
    """Map each distinct value of `[N]`, in rising order, to the rows that hold it.

    >>> rows_by_value(np.array([7, 2, 7]))
    {2: array([1]), 7: array([0, 2])}
    """
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))


def sum_in_order(values: Array) -> Array:
    """Add floats up over the first axis. Unlike `sum`, it does not regroup its terms to suit the batch."""
    if not isinstance(values, np.ndarray) or values.size < _LONG_TERM * len(values):
        return values.cumsum(0)[-1]
    total = values[0].copy()
    for term in values[1:]:
        total += term
    return total


def mean_in_order(values: Array) -> Array:
    """Average over the first axis, with the same result in any batch."""
    return sum_in_order(values) / len(values)


def variance_in_order(values: Array) -> Array:
    """Return the variance over the first axis, dividing by its length, with the same result in any batch.

    Values are measured from the first, so the variance is exactly 0 where they agree.
    """
    offsets = values - values[0]
    offsets -= mean_in_order(offsets)
    offsets *= offsets
    return mean_in_order(offsets)


def in_blocks(function: Callable[[Array], Sequence[Array]], batch: Array, axis: int = 0) -> Sequence[Array]:
    """Apply `function` to slices along `axis`, so that its float64 temporaries do not grow with the batch.

    Its results are joined along their first axis.
    """
    size = math.prod(batch.shape)
    count = batch.shape[axis]
    if size <= _BLOCK_ELEMENTS:
        return function(batch)
    rows = max(1, _BLOCK_ELEMENTS * count // size)
    earlier_axes = (slice(None),) * axis
    joined: list[Array] = []
    for start in range(0, count, rows):
        parts = function(batch[*earlier_axes, start : start + rows])
        if not joined:
            # Filled in place: small results kept between large temporaries would fragment the heap.
            joined = [_empty_like(part, (count, *part.shape[1:])) for part in parts]
        for whole, part in zip(joined, parts, strict=True):
            whole[start : start + rows] = part
    return joined


def _empty_like(array: Array, shape: tuple[int, ...]) -> Array:
    if isinstance(array, np.ndarray):
        return np.empty(shape, array.dtype)
    return array.new_empty(shape)


class ScoreTable(Mapping[str, Array]):
    """Holds named scores as the rows of one array, so that they are rounded, and leave a GPU, in one step."""

    def __init__(self, names: Sequence[str], table: Array) -> None:
        self.names = names
        self.table = table

    @classmethod
    def of(cls, scores: Mapping[str, Floats]) -> "ScoreTable":
        """Stack scores of one shape into a table."""
        return cls(list(scores), np.stack(list(scores.values())))

    def __getitem__(self, name: str) -> Array:
        try:
            return self.table[self.names.index(name)]
        except ValueError:
            raise KeyError(name) from None

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

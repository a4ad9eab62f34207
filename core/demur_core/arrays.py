"""NumPy arrays on the CPU, torch tensors on a GPU, and the few things that differ between them.

Nothing here imports torch: whoever holds a tensor has done so already.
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
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def namespace(array: Array) -> Any:
    """numpy or torch, for the functions that they spell alike."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def host(array: Array) -> NDArray[Any]:
    """As a NumPy array of the same type; a view, if it is on the CPU."""
    if not is_tensor(array):
        return np.asarray(array)
    torch, tensor = sys.modules["torch"], array.detach()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy(force=True).view(BFLOAT16))
    if tensor.is_floating_point() and tensor.itemsize == 1:  # NumPy has no float8
        tensor = tensor.float()
    return np.asarray(tensor.numpy(force=True))


def where_it_lies(array: Array) -> Array:
    """What to compute on: a CUDA tensor as it is, and anything else as a NumPy array."""
    if isinstance(array, np.ndarray):
        return array
    return array.detach() if is_tensor(array) and array.is_cuda else host(array)


def to_device(array: Array, device: object) -> Array:
    """As a tensor on that torch device, in the same type."""
    return (host_tensor(array) if isinstance(array, np.ndarray) else array).to(device)


def host_tensor(array: NDArray[Any]) -> Array:
    """Give a CPU tensor of the same type, which shares the array's memory if that is contiguous."""
    import torch

    if array.dtype == BFLOAT16:
        return host_tensor(array.view(np.int16)).view(torch.bfloat16)
    given = np.ascontiguousarray(array)
    # from_numpy would warn of a request's bytes, which cannot be written. Nothing here writes to them.
    return torch.from_numpy(given if given.flags.writeable else _writable_view(given))


def _writable_view(array: NDArray[Any]) -> NDArray[Any]:
    described = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=described, owner=array))


def beside(array: Array, other: Array) -> Array:
    """`array`, moved to where `other` is."""
    return host(array) if isinstance(other, np.ndarray) else to_device(array, other.device)


def doubles(array: Array) -> Array:
    return np.asarray(array, np.float64) if isinstance(array, np.ndarray) else array.double()


def copy_back(*arrays: Array | None) -> list[Any]:
    """As NumPy arrays, None staying None. Those on a GPU come in one copy, by way of float64."""
    away = [array for array in arrays if array is not None and not isinstance(array, np.ndarray)]
    if not away:
        return list(arrays)
    torch = sys.modules["torch"]
    if len(away) == 1 and away[0].dtype == torch.float64:
        return [host(array) if array is away[0] else array for array in arrays]
    flat = [tensor.to(away[0].device, torch.float64).flatten() for tensor in away]
    joined = host(torch.cat(flat) if len(flat) > 1 else flat[0])
    parts = iter(np.split(joined, np.cumsum([len(each) for each in flat])[:-1]))

    def restored(tensor: Array) -> NDArray[Any]:
        part = next(parts).reshape(tensor.shape)
        return part if tensor.is_floating_point() else part.astype(np.int64)

    return [restored(array) if is_tensor(array) else array for array in arrays]


@without_collections
def as_lists(array: NDArray[Any]) -> Any:
    """Give nested lists, with None for NaN and infinity, as JSON has them.

    >>> as_lists(np.array([[1.0, np.nan]]))
    [[1.0, None]]
    """
    if array.dtype.kind != "f" or (are_finite := np.isfinite(array)).all():
        return array.tolist()
    entries = array.astype(object)
    entries[~are_finite] = None
    return entries.tolist()


def rows_by_value(values: Integers) -> dict[int, Integers]:
    """For each distinct value of `[N]`, in rising order, the rows that hold it.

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
    """Over the first axis, dividing by its length; exactly 0 where the values agree."""
    offsets = values - values[0]
    offsets -= mean_in_order(offsets)
    offsets *= offsets
    return mean_in_order(offsets)


def in_blocks(function: Callable[[Array], Sequence[Array]], batch: Array, axis: int = 0) -> Sequence[Array]:
    """Apply `function` to slices along `axis`, so that its float64 temporaries do not grow with the batch.

    Its results are joined along their first axis.
    """
    size, count = math.prod(batch.shape), batch.shape[axis]
    if size <= _BLOCK_ELEMENTS:
        return function(batch)
    rows = max(1, _BLOCK_ELEMENTS * count // size)
    joined: list[Array] = []
    for start in range(0, count, rows):
        parts = function(batch[(slice(None),) * axis + (slice(start, start + rows),)])
        # Filled in place: small results kept between large temporaries would fragment the heap.
        joined = joined or [_empty_like(part, (count, *part.shape[1:])) for part in parts]
        for whole, part in zip(joined, parts, strict=True):
            whole[start : start + rows] = part
    return joined


def _empty_like(array: Array, shape: tuple[int, ...]) -> Array:
    return np.empty(shape, array.dtype) if isinstance(array, np.ndarray) else array.new_empty(shape)


class ScoreTable(Mapping[str, Array]):
    """Named scores as the rows of one array, so that they are rounded, and leave a GPU, in one step."""

    def __init__(self, names: Sequence[str], table: Array) -> None:
        self.names, self.table = names, table

    @classmethod
    def of(cls, scores: Mapping[str, Floats]) -> "ScoreTable":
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

"""Reads chosen columns of a Parquet file, as arrays or as rows, for the LeRobot reader."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from demur.errors import FileError, excerpt


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Open a Parquet file, and refuse it in plain words if it is damaged."""
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except pa.ArrowException:
        raise FileError(
            f"{path} is not a whole Parquet file. Was its download, or its recording, cut short?"
        ) from None


def column_names(path: Path) -> list[str]:
    """List a file's columns without reading them."""
    with _opened(path) as file:
        return list(file.schema_arrow.names)


def plain_columns(path: Path) -> set[str]:
    """Name the columns that hold one number, flag or text in each row."""
    with _opened(path) as file:
        return {
            field.name
            for field in file.schema_arrow
            if not (pa.types.is_nested(field.type) or isinstance(field.type, pa.BaseExtensionType))
            and field.type not in (pa.binary(), pa.large_binary())
        }


def read_rows(path: Path, names: Sequence[str]) -> list[dict[str, Any]]:
    """Read these columns as a dict for each row."""
    with _opened(path) as file:
        return list(file.read(list(names)).to_pylist())


def read_arrays(path: Path, names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Read these columns as arrays. Other columns, such as images, are never loaded."""
    with _opened(path) as file:
        missing = [name for name in names if name not in file.schema_arrow.names]
        if missing:
            raise FileError(f"{path} has no column {excerpt(missing[0])!r}.")
        table = file.read(list(names))
        return {name: _array(table[name].combine_chunks(), f"{path}, column {name!r}") for name in names}


def _array(values: Any, where: str) -> NDArray[Any]:
    """Turn an Arrow column into an array, with an axis for each level of its lists."""
    shape = [len(values)]
    while True:
        values = getattr(values, "storage", values)  # an extension type wraps plain lists
        is_list = hasattr(values.type, "value_field")
        if not is_list:
            break
        lengths = values.value_lengths().unique().to_pylist()
        if len(lengths) > 1 or None in lengths:
            raise FileError(f"{where}: must have the same shape in every frame.")
        shape.append(lengths[0] if lengths else 0)
        values = values.flatten()
    if pa.types.is_nested(values.type):
        raise FileError(f"{where}: must hold numbers.")
    return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(shape)

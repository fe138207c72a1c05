"""A table's columns: what each holds, and Arrow's values as NumPy's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.extras import require
from daskcluster.kernels.values import working_type

OBJECTS = np.dtype(object)


def arrow(module: str = "") -> Any:
    return require(f"pyarrow.{module}".rstrip("."), "reading and writing tables")


@dataclass(frozen=True)
class Column:
    """Known before any row is read."""

    name: str
    dtype: np.dtype
    length: int | None = None
    """Of each row's list, in a column of embeddings."""

    @property
    def width(self) -> int:
        return self.length or 1

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}[{i}]" for i in range(self.length)] if self.length else [self.name]


def common_type(columns: Sequence[Column]) -> np.dtype:
    return np.result_type(*{column.dtype for column in columns})


def check_distinct(names: Sequence[str], label: str) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{label} has two columns named {twice!r}: rename one")


def number_type(kind: Any, has_nulls: bool) -> np.dtype:
    """The NumPy type for an Arrow type. A null becomes NaN, and anything but a number an object."""
    types = arrow().types
    if types.is_dictionary(kind):
        return number_type(kind.value_type, has_nulls)
    if types.is_decimal(kind):
        return np.dtype(np.float64)
    if not (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)):
        return OBJECTS
    dtype = arrow().array([], kind).to_numpy(zero_copy_only=False).dtype
    return working_type(dtype) if has_nulls and dtype.kind != "f" else dtype


def holds_embeddings(kind: Any) -> bool:
    types = arrow().types
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return is_list and number_type(kind.value_type, False) != OBJECTS


def fill(target: np.ndarray, values: Any, column: Column, first_row: int) -> None:
    """Put an Arrow array in `target`, of shape `(rows, column.width)`. An absent or empty list is missing."""
    if column.length is None:
        target[:, 0] = _as_numpy(values)
        return
    lengths = values.value_lengths().fill_null(0).to_numpy()
    present = lengths == column.length
    if present.all():
        target[:] = _as_numpy(values.flatten()).reshape(target.shape)
        return
    if len(wrong := np.flatnonzero(~present & (lengths > 0))):
        raise ValueError(
            f"column {column.name!r} has lists of {column.length} values, but row {first_row + wrong[0]} has "
            f"{lengths[wrong[0]]}: every embedding must have the same length"
        )
    target[~present] = np.nan
    target[present] = _as_numpy(values.flatten()).reshape(-1, column.length)


def _as_numpy(values: Any) -> np.ndarray:
    pa = arrow()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_decimal(values.type) or (pa.types.is_boolean(values.type) and values.null_count):
        values = values.cast(pa.float64())
    return values.to_numpy(zero_copy_only=False)


class Cursor:
    """Record batches of any sizes, handed out a chosen number of rows at a time."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self._batches, self._rest = iter(batches), None

    def take(self, count: int) -> Iterator[Any]:
        """Batches that add up to `count` rows, or to fewer at the end."""
        while count:
            batch = next(self._batches, None) if self._rest is None else self._rest
            if batch is None:
                return
            head, self._rest = batch[:count], batch[count:] if len(batch) > count else None
            count -= len(head)
            yield head


def as_matrix(batches: Iterable[Any], columns: Sequence[Column], count: int, first_row: int) -> np.ndarray:
    """The columns side by side, from batches of at most `count` rows in all."""
    matrix, row = np.empty((count, sum(column.width for column in columns)), common_type(columns)), 0
    for batch in batches:
        start = 0
        for column in columns:
            target = matrix[row : row + len(batch), start : start + column.width]
            fill(target, batch.column(column.name), column, first_row + row)
            start += column.width
        row += len(batch)
    return matrix[:row]

"""pandas and Dask DataFrames as sources. The index is never a feature."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from daskcluster.engine.dataframes import aligned, partition_lengths, stacked
from daskcluster.extras import require
from daskcluster.kernels.values import working_type
from daskcluster.storage.columns import OBJECTS, Column, arrow, check_distinct, common_type, fill
from daskcluster.storage.sources import Source, Variable, from_array

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def is_frame(source: Any) -> bool:
    """Whether it is a DataFrame or a Series, of either library."""
    return hasattr(type(source), "iloc") or hasattr(type(source), "to_dask_array")


def from_frame(frame: Any) -> Source:
    is_lazy = hasattr(frame, "npartitions")
    if frame.ndim == 1:
        if not is_lazy and not (column := _described("values", frame)).length:
            return from_array(_values(frame, column, 0)[:, 0])
        frame = frame.to_frame("values" if frame.name is None else frame.name)
    names = [str(key) for key in frame.columns]
    check_distinct(names, "the DataFrame")
    keys = dict(zip(names, frame.columns, strict=True))
    if not is_lazy:
        columns = {name: _described(name, frame[key]) for name, key in keys.items()}
        return Source.of_table("the DataFrame", columns, partial(_views, frame, keys))
    empty, dtypes = frame._meta, frame.dtypes
    columns = {
        name: _described(name, _first_values(frame[key]) if _may_hold_lists(dtypes[key]) else empty[key], True)
        for name, key in keys.items()
    }
    lengths = cache(partial(partition_lengths, frame))

    def gather(chosen: Sequence[Column]) -> list[Variable]:
        picked = {column.name: keys[column.name] for column in chosen}
        read = partial(_matrix, picked, tuple(chosen))
        width = sum(column.width for column in chosen)
        return [Variable(stacked(frame[list(picked.values())], read, width, common_type(chosen)), feature_axes=(1,))]

    return Source.of_table(
        "the DataFrame", columns, gather, wrap=lambda result, name: aligned(result, frame, lengths(), name)
    )


def _may_hold_lists(dtype: Any) -> bool:
    return dtype == OBJECTS or getattr(dtype, "type", None) is list


def _first_values(series: Any) -> Any:
    """The start of the first partition that has any: a Dask column's type does not say what its objects are."""
    for number in range(series.npartitions):
        if len(head := series.partitions[number].compute().dropna().head(100)):
            return head
    return series._meta


def _described(name: str, series: Any, partial_view: bool = False) -> Column:
    """With `partial_view`, the rows that `series` lacks may have nulls."""
    pd, dtype = require("pandas", "a DataFrame"), series.dtype
    if isinstance(dtype, pd.SparseDtype):
        raise TypeError(f"sparse input is not supported, and column {name!r} is sparse: give dense columns")
    if _may_hold_lists(dtype):
        first = next((item for item in series if isinstance(item, list | tuple | np.ndarray) and len(item)), None)
        if first is not None and (values := np.asarray(first)).ndim == 1 and values.dtype.kind in "biuf":
            return Column(name, values.dtype if values.dtype.kind == "f" else working_type(values.dtype), len(values))
        return Column(name, np.dtype(np.float64) if pd.api.types.infer_dtype(series) in _NUMBERS else OBJECTS)
    if isinstance(dtype, np.dtype):
        return Column(name, dtype)
    # A category's code is no measurement, so it stays an object.
    plain = getattr(dtype, "numpy_dtype", OBJECTS)
    if plain.kind not in "biuf":
        return Column(name, OBJECTS)
    return Column(name, working_type(plain) if partial_view or series.hasnans else plain)


def _values(series: Any, column: Column, first_row: int) -> np.ndarray:
    """As `(rows, column.width)`, sharing the frame's memory where it can."""
    if column.length:
        pa, values = arrow(), np.empty((len(series), column.length), column.dtype)
        for start in range(0, len(series), step := max(2**18 // column.length, 1)):
            lists = pa.chunked_array(_arrow_chunks(series.iloc[start : start + step], column)).combine_chunks()
            fill(values[start : start + step], lists, column, first_row + start)
        return values
    if series.dtype == column.dtype:
        return series.to_numpy()[:, None]
    missing: Any = {"f": {"na_value": np.nan}, "O": {"na_value": None}}.get(column.dtype.kind, {})
    return series.to_numpy(column.dtype, **missing)[:, None]


def _arrow_chunks(series: Any, column: Column) -> list:
    pa = arrow()
    lists = pa.array(series, from_pandas=True)
    if pa.types.is_null(lists.type):
        lists = lists.cast(pa.list_(pa.from_numpy_dtype(column.dtype)))
    return getattr(lists, "chunks", [lists])


def _views(frame: Any, keys: dict[str, Any], chosen: Sequence[Column]) -> list[Variable]:
    return [Variable(_values(frame[keys[column.name]], column, 0), feature_axes=(1,)) for column in chosen]


def _matrix(keys: dict[str, Any], chosen: Sequence[Column], partition: Any) -> np.ndarray:
    parts = [_values(partition[keys[column.name]], column, 0).T for column in chosen]
    return np.concatenate(parts, dtype=common_type(chosen)).T

"""Between a Dask DataFrame's partitions and a Dask array's chunks."""

from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np

from daskcluster.extras import require


def stacked(frame: Any, read: Callable[[Any], np.ndarray], width: int, dtype: np.dtype) -> da.Array:
    """`read(partition)` for every partition, as an array whose number of rows is unknown."""
    parts = [dask.delayed(read)(part) for part in frame.to_delayed()]
    return da.concatenate(
        [da.from_delayed(part, (np.nan, width), dtype) for part in parts], allow_unknown_chunksizes=True
    )


def _indexes(frame: Any) -> list:
    # The optimiser may join partitions, and the result would then not line up with the caller's frame.
    return frame.index.to_delayed(optimize_graph=False)


def partition_lengths(frame: Any) -> tuple[int, ...]:
    return dask.compute(*map(dask.delayed(len), _indexes(frame)))


def aligned(result: da.Array, frame: Any, lengths: tuple[int, ...], name: str) -> Any:
    """A per-row result with the frame's partitions and index: a Series, or a DataFrame if it has columns."""
    dd = require("dask.dataframe", "a Dask DataFrame")
    chunks = result.rechunk((tuple(filter(None, lengths)), *result.shape[1:])).to_delayed().ravel()
    empty, filled = np.empty((0, *result.shape[1:]), result.dtype), iter(chunks)
    parts = [
        dask.delayed(_indexed)(next(filled) if length else empty, index, name)
        for length, index in zip(lengths, _indexes(frame), strict=True)
    ]
    meta = _indexed(empty, frame._meta.index, name)
    return dd.from_delayed(parts, meta=meta, divisions=frame.divisions if frame.known_divisions else None)


def _indexed(values: np.ndarray, index: Any, name: str) -> Any:
    pd = require("pandas", "a Dask DataFrame")
    return pd.Series(values, index, name=name) if values.ndim == 1 else pd.DataFrame(values, index)

"""Matrices over two sets of rows, blocked both ways."""

import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from daskcluster.engine.grid import chunks_of, edges_of, largest_piece, split_pieces
from daskcluster.engine.lazy import write_arrays
from daskcluster.engine.memory import Budget
from daskcluster.engine.scheduler import Job, unique

_TILE_CELLS = 2**22


def matrix_of(name: str, function: Callable[..., np.ndarray], a: Any, b: Any, *args: Any, budget: Budget) -> Any:
    """The float64 array over the samples of `a` and then of `b`, whose last axes are their features.

    Each block is `function(rows of a, rows of b, *args)`. It is lazy unless both arrays are in memory.
    """
    shape = a.shape[:-1] + b.shape[:-1]
    in_memory = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
    if in_memory:
        what = f"a matrix of {' x '.join(f'{length:,}' for length in shape)}"
        budget.require(8 * math.prod(shape), what, "give a Dask array or a zarr path, for a lazy result")
    cells = max(min(_TILE_CELLS, budget.per_task // 32), 1)
    most = max(cells // a.shape[-1], 1)
    b = _in_pieces(b, min(max(math.isqrt(cells), cells // math.prod(a.shape[:-1])), most))
    a = _in_pieces(a, min(max(cells // math.prod(largest_piece(edges_of(b.chunks[:-1]))), 1), most))
    down, across = tuple(range(a.ndim - 1)), tuple(range(a.ndim - 1, len(shape)))
    job = Job(_block, (function, args), 32 * cells, budget.limit)
    operands = (a, (*down, -1), b, (*across, -1))
    meta = np.empty((0,) * len(shape))
    lazy = da.blockwise(
        job, down + across, *operands, name=unique(name), concatenate=True, align_arrays=False, meta=meta
    )
    if not in_memory:
        return lazy
    result = np.empty(shape)
    write_arrays(name, [(lazy, result.__setitem__)], local=True)
    return result


def _in_pieces(array: Any, rows: int) -> da.Array:
    if isinstance(array, np.ndarray):
        array = da.from_array(array, chunks=-1, name=False)
    return array.rechunk((*chunks_of(split_pieces(edges_of(array.chunks[:-1]), rows)), -1))


def _block(a: np.ndarray, b: np.ndarray, function: Callable[..., np.ndarray], args: tuple) -> np.ndarray:
    tile = function(a.reshape(-1, a.shape[-1]), b.reshape(-1, b.shape[-1]), *args)
    return tile.reshape(a.shape[:-1] + b.shape[:-1])

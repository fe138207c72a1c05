"""Distances and similarities between two sets of rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from daskcluster.base import NONE, check, either, one_of, real, scaled, scaling_of
from daskcluster.engine.blocks import MISSING, Block
from daskcluster.engine.matrices import matrix_of
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import all_rows
from daskcluster.kernels.distances import DISTANCES, SYMMETRIC, Distance, distance_named
from daskcluster.kernels.nearest import tile_bytes
from daskcluster.metrics.clusters import look_up
from daskcluster.storage.data import Data, open_data

_SHARED_BYTES = 2**24
"""Past this size, the smaller set of rows is the one that every task gets."""
_SEARCHED = 4096
"""Rows searched at a time, which bounds a task's work space."""
_PIECE_VALUES = 2**19


def _open_both(X: Any, Y: Any, distance: Distance) -> tuple[Data, Rows, Rows]:
    """`Y` is read as a model reads new rows: with the features of `X`, in their order, under their scaling."""
    data = open_data(X)
    other = data if Y is None else open_data(Y)
    if Y is not None and data.feature_names is not None:
        other = other.matching(data.feature_names)
    if data.n_features != other.n_features:
        raise ValueError(f"X has {data.n_features} features, but Y has {other.n_features}")
    if other.standardize and not data.standardize:
        raise ValueError("give standardize=True for X, whose scaling then applies to Y too")
    distance.check_input(data.standardize, data.feature_names or other.feature_names)
    rows = data.rows()
    others = rows if Y is None else other.rows()
    if data.standardize:
        step = partial(scaled, *scaling_of(rows))
        return data, rows.transformed(step), others.transformed(step)
    return data, rows, others


def _matrix(X: Any, Y: Any, distance: Distance, finish: Callable[[np.ndarray], np.ndarray] | None = None) -> Any:
    _, rows, others = _open_both(X, Y, distance)
    width = distance.embed(np.ones((1, rows.n_features))).shape[1] + 1
    options: dict[str, Any] = {"dtype": np.float64, "width": width, "fill": np.nan}
    a = rows.map("embed", _embedded, distance, **options)
    b = a if Y is None else others.map("embed", _embedded, distance, **options)
    to_itself = finish is None and (Y is None or Y is X)
    budget = others.budget if rows.in_memory else rows.budget
    return matrix_of("distances", _tile, a, b, distance, finish, to_itself, budget=budget)


def _embedded(block: Block, distance: Distance) -> np.ndarray:
    """With each row's index as a last column, which is NaN once a row is skipped."""
    return np.column_stack([distance.embed(block.values), block.indices])


def _tile(a: np.ndarray, b: np.ndarray, distance: Distance, finish: Callable | None, to_itself: bool) -> np.ndarray:
    tile = distance.between(a[:, :-1], b[:, :-1])
    if to_itself and distance.angular:  # a zero row is 1 from every other row, but not from itself
        tile[np.intersect1d(a[:, -1], b[:, -1], assume_unique=True, return_indices=True)[1:]] = 0
    tile[np.isnan(a[:, -1])] = tile[:, np.isnan(b[:, -1])] = np.nan
    return finish(tile) if finish else tile


def pairwise_distances(
    X: Any, Y: Any = None, metric: str = "euclidean", *, p: float | None = None, n_jobs: int | None = None
) -> Any:
    """The float64 distance from each row of `X` to each row of `Y`, from direct differences.

    It is a NumPy array if both are in memory, and otherwise a Dask array, blocked both ways. Its axes are the
    samples of `X` and then those of `Y`. Skipped rows give NaN.

    Parameters
    ----------
    X, Y : anything that `open_data` takes or returns
        `Y` is `X` by default.
    metric : str
        Any of the package's distances.
    p : float, optional
        For `"minkowski"`.
    n_jobs
        Accepted for scikit-learn's sake.

    Examples
    --------
    >>> pairwise_distances([[1e9, 0], [1e9 + 3, 4]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    return _matrix(X, Y, distance_named(metric, p))


def cosine_similarity(X: Any, Y: Any = None) -> Any:
    """The cosine of the angle between rows, and 0 for a zero row. See `pairwise_distances`."""
    return _matrix(X, Y, DISTANCES["cosine"], _complement)


def pearson_similarity(X: Any, Y: Any = None) -> Any:
    """Pearson's correlation between rows, and 0 for a constant row. See `pairwise_distances`."""
    return _matrix(X, Y, DISTANCES["correlation"], _complement)


def jaccard_similarity(X: Any, Y: Any = None) -> Any:
    """Of the features that are non-zero in either row, the share that are in both. See `pairwise_distances`."""
    return _matrix(X, Y, DISTANCES["jaccard"], _complement)


def gaussian_similarity(X: Any, Y: Any = None, gamma: float | None = None) -> Any:
    """`exp(-gamma * squared distance)`, with one over the features as the default. See `pairwise_distances`."""
    check("gamma", gamma, either(NONE, real(0)))
    gamma = 1 / open_data(X).n_features if gamma is None else gamma
    return _matrix(X, Y, DISTANCES["sqeuclidean"], partial(_gaussian, gamma))


rbf_kernel = gaussian_similarity


def _complement(tile: np.ndarray) -> np.ndarray:
    return np.subtract(1, tile, out=tile)


def _gaussian(gamma: float, tile: np.ndarray) -> np.ndarray:
    tile *= -gamma
    return np.exp(tile, out=tile)


def pairwise_distances_argmin_min(
    X: Any,
    Y: Any,
    *,
    axis: int = 1,
    metric: str = "euclidean",
    metric_kwargs: dict[str, Any] | None = None,
    p: float | None = None,
) -> tuple[Any, Any]:
    """For each row of `X`, the int64 index of the nearest row of `Y`, and the distance to it.

    It is exact, with ties going to the lower index, and never holds the matrix: one side must fit in memory, and the
    other is read once. The results are lazy unless `X` is in memory. Skipped rows of `X` get `MISSING` and NaN, and
    those of `Y` are never chosen. `axis=0` swaps `X` and `Y`. `p` may be given in `metric_kwargs` too.

    >>> [result.tolist() for result in pairwise_distances_argmin_min([[0], [7]], [[9], [1], [5]])]
    [[1, 0], [1.0, 2.0]]
    """
    check("axis", axis, one_of(0, 1))
    if unknown := set(metric_kwargs or ()) - {"p"}:
        raise ValueError(f"metric_kwargs may hold p only, not {', '.join(sorted(unknown))}")
    distance = distance_named(metric, (metric_kwargs or {}).get("p", p), DISTANCES if axis else SYMMETRIC)
    data, rows, others = _open_both(*((X, Y) if axis else (Y, X)), distance)  # type: ignore[call-arg]
    memory = tile_bytes(min(others.n_rows, _SEARCHED), rows.n_features)
    if others.n_rows > max(rows.n_rows, _SHARED_BYTES // others.row_bytes):
        queries = all_rows(rows)
        memory += 96 * len(queries)
        best = others.reduce("nearest", _search_block, _nearer, distance, queries.values, memory=memory)
        find = partial(look_up, indices=queries.indices, results=best)
    else:
        targets = all_rows(others)
        if not len(targets):
            raise ValueError("Y has no usable rows")
        find = partial(_place_block, distance, distance.embed(targets.values), targets.indices)
    both = rows.map("nearest", find, dtype=np.float64, width=2, fill=MISSING, memory=memory)
    indices, distances = both[..., 0].astype(np.int64), np.where(both[..., 0] < 0, np.nan, both[..., 1])
    return data.wrap(indices, "nearest"), data.wrap(distances, "distance")


def pairwise_distances_argmin(X: Any, Y: Any, **options: Any) -> Any:
    """The indices alone of `pairwise_distances_argmin_min`."""
    return pairwise_distances_argmin_min(X, Y, **options)[0]


def _place_block(distance: Distance, targets: np.ndarray, indices: np.ndarray, block: Block) -> np.ndarray:
    return _search(distance, block.values, targets, indices)


def _search_block(block: Block, distance: Distance, values: np.ndarray) -> np.ndarray:
    return _search(distance, values, distance.embed(block.values), block.indices)


def _search(distance: Distance, values: np.ndarray, targets: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """For each of `values`, the index of the nearest of the embedded `targets`, and the distance."""
    best = np.full((len(values), 2), np.inf)
    step = max(_PIECE_VALUES // values.shape[1], 1)  # so that embedded rows are still in the cache when searched
    for start in range(0, len(values), step):
        piece, kept = distance.embed(values[start : start + step]), best[start : start + step]
        for first in range(0, len(targets), _SEARCHED):
            places, distances = distance.nearest(piece, targets[first : first + _SEARCHED])
            found = np.column_stack([indices[first:].take(places), distances])
            kept[:] = _nearer(kept, found) if first else found
    return best


def _nearer(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(((b[:, 1] < a[:, 1]) | ((b[:, 1] == a[:, 1]) & (b[:, 0] < a[:, 0])))[:, None], b, a)

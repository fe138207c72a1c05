"""Choosing DBSCAN's `eps` from the distances to each row's k-th nearest row."""

from functools import partial
from typing import Any

import numpy as np

from daskcluster.base import check, draws_from, integer, require_rows, scaled, scaling_of
from daskcluster.engine.blocks import Block
from daskcluster.engine.samples import even_sample, require_room
from daskcluster.kernels.distances import SYMMETRIC, Distance, distance_named
from daskcluster.kernels.kdtree import build_tree
from daskcluster.kernels.search import k_nearest
from daskcluster.storage.data import open_data


def k_distances(
    X: Any,
    min_samples: int = 5,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    sample_size: int = 2000,
    random_state: Any = 0,
) -> np.ndarray:
    """For about `sample_size` rows, in rising order, the least `eps` at which `DBSCAN` would make each one core.

    That is the exact distance to its `min_samples`-th nearest among all the rows, counting itself. It takes two
    passes.

    >>> k_distances([[0], [1], [3], [7]], min_samples=2).tolist()
    [1.0, 1.0, 2.0, 4.0]
    """
    check("min_samples", min_samples, integer(1))
    check("sample_size", sample_size, integer(1))
    distance, data = distance_named(metric, p, SYMMETRIC), open_data(X)
    distance.check_input(data.standardize, data.feature_names)
    rows = data.rows()
    if data.standardize:
        rows = rows.transformed(partial(scaled, *scaling_of(rows)))
    require_room(rows, sample_size, "lower sample_size")
    # A few rows at the least, so that chance does not leave none.
    drawn = even_sample(rows, max(sample_size, 32), draws_from(random_state).step("k-distances"))
    require_rows(rows.tally.count, min_samples, "min_samples")
    queries = distance.embed(drawn.values)
    memory = 48 * len(queries) * min_samples + 24 * rows.block_rows * (rows.n_features + 1)
    least = rows.reduce("k-distances", _least_gaps, _merge_least, distance, queries, min_samples, memory=memory)
    found = distance.from_reduced(least.max(axis=1))
    if distance.angular:
        found[~queries.any(axis=1)] = min_samples > 1
    return np.sort(found)


def _least_gaps(block: Block, distance: Distance, queries: np.ndarray, k: int) -> np.ndarray:
    points, heaps = distance.embed(block.values), np.full((len(queries), k), np.inf)
    if distance.angular:  # a zero row is at distance 1 from every other
        zero = ~points.any(axis=1)
        heaps[:, k - min(zero.sum(), k) :], points = distance.to_reduced(1.0), points[~zero]
    if len(points):
        k_nearest(distance.norm, float(distance.p), queries, np.arange(len(queries)), build_tree(points), heaps)
    return heaps


def _merge_least(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sort(np.hstack([a, b]), axis=1)[:, : a.shape[1]]


def knee(distances: np.ndarray) -> float:
    """The point of a rising curve that lies farthest below the line between its ends, of those above zero."""
    # The last half percent is left out, or one remote row would put the knee just before itself.
    curve = distances[distances > 0]
    curve = curve[: len(curve) - len(curve) // 200]
    if not len(curve):
        raise ValueError("every sampled row has min_samples rows at distance 0, so any eps would do: raise min_samples")
    return float(curve[np.argmax(np.linspace(curve[0], curve[-1], len(curve)) - curve)])


def choose_eps(X: Any, min_samples: int = 5, **options: Any) -> float:
    """An `eps` for `DBSCAN`: the knee of `k_distances`, which takes the same arguments.

    It is a starting point. Where clusters differ much in density, look at `plot.k_distances`.

    >>> choose_eps([[0], [1], [2], [3], [4], [20], [50]], min_samples=2)
    1.0
    """
    return knee(k_distances(X, min_samples, **options))

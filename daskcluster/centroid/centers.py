"""What follows from having centres: labels, distances, a score, and each cluster's typical rows."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from daskcluster.base import Clusterer, Estimator, check, integer
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.kernels.distances import Distance
from daskcluster.kernels.labels import ranks_within
from daskcluster.kernels.nearest import tile_bytes
from daskcluster.kernels.values import as_rows
from daskcluster.storage.data import Data

Placer = Callable[[Block], tuple[np.ndarray, np.ndarray]]
"""Gives each row's cluster, and how far the row is from being typical of it."""


class _Ranked(NamedTuple):
    labels: np.ndarray
    distances: np.ndarray
    indices: np.ndarray


class TypicalRows(Estimator):
    """Gives `nearest_rows` to an estimator that defines `_placer`."""

    def _placer(self) -> tuple[Placer, int]:
        """A function that pickles without the estimator's per-row state, and the number of clusters."""
        raise NotImplementedError

    def nearest_rows(self, X: Any, n: int = 1, *, return_distance: bool = False) -> Any:
        """The indices of each cluster's `n` most typical rows in `X`, nearest to its centre first, in one pass.

        The result has shape `(n_clusters, n)`, with -1 where a cluster has too few rows. Ties go to the lower index.
        With `return_distance`, a second array has the distances, and NaN beside each -1.
        """
        check("n", n, integer(1))
        with self._reporting():
            _, rows = self._open(X)
            place, k = self._placer()
            rows.budget.require(16 * k * n, f"a table of {k:,} x {n:,} rows", "ask for fewer")
            memory = tile_bytes(k, rows.n_features) + 128 * min(k * n, rows.n_rows)
            best = rows.reduce("nearest-rows", _rank_block, partial(_merge_ranked, n), place, k, n, memory=memory)
        indices, distances = np.full((k, n), -1, np.int64), np.full((k, n), np.nan)
        places = best.labels, ranks_within(best.labels)
        indices[places], distances[places] = best.indices, best.distances
        return (indices, distances) if return_distance else indices


def _rank_block(block: Block, place: Placer, k: int, n: int) -> _Ranked:
    whole = _Ranked(*place(block), block.indices)
    # The n-th best of a few rows is a ceiling for its cluster, and spares sorting the rest.
    few = _keep_best(_Ranked(*(column[:: max(1, int((len(block) / (k * n)) ** 0.5))] for column in whole)), n)
    ceilings, last = np.full(k, np.inf), ranks_within(few.labels) == n - 1
    ceilings[few.labels[last]] = few.distances[last]
    contenders = whole.distances <= ceilings[whole.labels]
    return _keep_best(_Ranked(*(column[contenders] for column in whole)), n)


def _merge_ranked(n: int, a: _Ranked, b: _Ranked) -> _Ranked:
    return _keep_best(_Ranked(*map(np.concatenate, zip(a, b, strict=True))), n)


def _keep_best(rows: _Ranked, n: int) -> _Ranked:
    order = np.lexsort((rows.indices, rows.distances, rows.labels))
    order = order[ranks_within(rows.labels[order]) < n]
    return _Ranked(*(column[order] for column in rows))


class CenterModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer, TypicalRows):
    """Clusters that are the cells of their centres. A subclass sets `_centers` and defines `_distance`."""

    n_clusters: int
    _centers: np.ndarray
    """Float64, scaled as the rows are, and not embedded: the methods here embed both rows and centres."""

    @property
    def _distance(self) -> Distance:
        raise NotImplementedError

    @property
    def cluster_centers_(self) -> np.ndarray:
        return self._from_scaled(self._centers)

    @cluster_centers_.setter
    def cluster_centers_(self, centers: np.ndarray) -> None:
        self._centers = self._to_scaled(np.asarray(centers, np.float64))

    def predict(self, X: Any) -> Any:
        """Each row's cluster; lazy unless `X` is in memory."""
        with self._reporting():
            return self._labels(*self._open(X))

    def transform(self, X: Any) -> Any:
        """Each row's distance to every centre, and NaN for skipped rows; lazy unless `X` is in memory."""
        with self._reporting():
            data, rows = self._open(X)
            arguments = (self._distance, self._distance.embed(self._centers), rows.dtype)
            options: dict[str, Any] = {
                "dtype": rows.dtype,
                "width": len(self._centers),
                "fill": np.nan,
                "memory": self._tile_bytes,
            }
            return data.wrap(rows.map("transform", _distances, *arguments, **options), "distance")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The opposite of the inertia of `X`."""
        with self._reporting():
            return -self._inertia(self._open(X, sample_weight)[1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self._centers)

    @property
    def _tile_bytes(self) -> int:
        return tile_bytes(*self._centers.shape)

    def _check_data(self, data: Data) -> None:
        self._distance.check_input(data.standardize, data.feature_names)

    def _placer(self) -> tuple[Placer, int]:
        return partial(_nearest, self._distance, self._distance.embed(self._centers)), len(self._centers)

    def _labels(self, data: Data, rows: Rows) -> Any:
        return data.wrap(rows.map("predict", _label, self._placer()[0], memory=self._tile_bytes))

    def _inertia(self, rows: Rows) -> float:
        """The weighted sum of the rows' distances to their centres."""
        return rows.reduce("inertia", _cost, float.__add__, self._placer()[0], memory=self._tile_bytes)

    def _warn_if_empty(self, weights: np.ndarray) -> None:
        if (found := np.count_nonzero(weights)) < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({found}) found smaller than n_clusters ({self.n_clusters}): "
                "the data may have no more distinct rows than that",
                ConvergenceWarning,
                stacklevel=3,
            )


def checked_centers(centers: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if centers.shape != shape:
        raise ValueError(
            f"The shape of the initial centers {centers.shape} does not match (n_clusters, n_features) = {shape}"
        )
    if not np.isfinite(centers).all():
        raise ValueError("the initial centers contain NaN or infinity")
    return centers


def _nearest(distance: Distance, centers: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
    return distance.nearest(as_rows(distance.embed(block.values)), centers)


def _distances(block: Block, distance: Distance, centers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return distance.between(as_rows(distance.embed(block.values)), centers, dtype)


def _label(block: Block, place: Placer) -> np.ndarray:
    return place(block)[0]


def _cost(block: Block, place: Placer) -> float:
    return float(block.weights @ place(block)[1])

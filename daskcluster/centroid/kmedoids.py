"""K-medoids."""

import operator
import warnings
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if

from daskcluster.base import AN_ARRAY, NONE, Rule, draws_from, either, integer, one_of, real, require_rows
from daskcluster.centroid.centers import CenterModel, Placer
from daskcluster.centroid.pam import Measure, Swapper, by_lot, embedded, look_up, measure_by, plus_plus
from daskcluster.centroid.shortlists import final_round, improvers, survey
from daskcluster.engine import progress
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample, join, rows_at, sample
from daskcluster.kernels.distances import SYMMETRIC, Distance, distance_named
from daskcluster.kernels.draws import Draws
from daskcluster.storage.data import Data

_MOST_SURVEYS = 3
# Another survey is worth its pass when this share of the rows changed cluster after the last.
_UNSETTLED = 0.05
_CANDIDATES, _FINALISTS = 1000, 8
_MATRIX_VALUES = 2**22  # of a precomputed matrix, held at a time


class KMedoids(CenterModel):
    """K-medoids by FasterPAM (Schubert and Rousseeuw 2021): every centre is one of the rows.

    Up to `sample_size` rows it is exact: it ends when no swap of a medoid for any row lowers the inertia. Beyond
    that it is approximate. It swaps on a sample, then with the most central candidates that a pass finds among all
    the rows, and scores the finalists on all the rows: four to six passes. A precomputed matrix is exact at any
    size, at a pass for each round of swaps. Memory holds two samples, and never a matrix of distances.

    Parameters
    ----------
    n_clusters : int
    metric : str
        Any symmetric distance of the package, or `"precomputed"` for a symmetric matrix of shape (n, n).
    p : float, optional
        The power of `"minkowski"`.
    init : {"k-medoids++", "random"} or array of row indices
    max_iter : int
        The most sweeps through one set of candidates, or passes over a precomputed matrix.
    sample_size : int, optional
        By default 5,000, or 40 rows a medoid if that is more. The time for swaps grows with its square.
    random_state : int, NumPy generator or None
    verbose : bool
        Show progress on stderr.

    Attributes
    ----------
    medoid_indices_ : int64 array of shape (n_clusters,), ascending
        A row of zero weight is never chosen.
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
        Those rows.
    labels_ : int32 array in the samples' shape, lazy unless the input is in memory
    inertia_ : float
        The weighted sum of distances from all the rows to their medoids.
    exact_ : bool
        Whether every swap was tried on all the rows, and none helps.
    n_iter_ : int
        Sweeps through the first sample, or passes over a precomputed matrix.

    Examples
    --------
    >>> model = KMedoids(2, random_state=0).fit([[1], [2], [4], [50], [51], [59]])
    >>> model.medoid_indices_.tolist(), model.inertia_
    ([1, 4], 12.0)
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_clusters": integer(1),
        "p": either(NONE, real(1), one_of(np.inf)),
        "init": either(one_of("k-medoids++", "random"), AN_ARRAY),
        "max_iter": integer(1),
        "sample_size": either(NONE, integer(1)),
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        p: float | None = None,
        init: Any = "k-medoids++",
        max_iter: int = 100,
        sample_size: int | None = None,
        random_state: Any = None,
        verbose: int | bool = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.p = p
        self.init = init
        self.max_iter = max_iter
        self.sample_size = sample_size
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X`, which is anything that `open_data` takes or returns. `y` is unused."""
        with self._fitting(X, sample_weight) as (data, rows), rows.held():
            require_rows(rows.n_rows, self.n_clusters)
            search = self._search_matrix if self._is_precomputed() else self._search
            medoids, converged = search(rows, draws_from(self.random_state))
            medoids = join([medoids])
            self.medoid_indices_, self._centers = medoids.indices, medoids.values.astype(np.float64)
            stored = rows_at(data.rows(), medoids.indices) if data.standardize else medoids
            self._stored_centers = stored.values.astype(np.float64)  # scaling back would round them
            totals = rows.reduce("inertia", _tally, operator.add, *self._placer(), memory=self._tile_bytes)
            self.inertia_, weights = float(totals[0].sum()), totals[1]
            self.labels_ = self._labels(data, rows)
        if not converged:
            message = f"swaps were still helping after max_iter={self.max_iter} sweeps"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self._warn_if_empty(weights)
        return self

    @property  # type: ignore[misc]
    def cluster_centers_(self) -> np.ndarray:
        return self._stored_centers

    def _is_precomputed(self) -> bool:
        return self.metric == "precomputed"

    @available_if(lambda self: not self._is_precomputed())
    def predict(self, X: Any) -> Any:
        """Each row's nearest medoid; lazy unless `X` is in memory."""
        return super().predict(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._is_precomputed()
        return tags

    def _search(self, rows: Rows, draws: Draws) -> tuple[Sample, bool]:
        k, distance, size = self.n_clusters, self._distance, self._sample_size()
        measure, drawn = measure_by(distance), sample(rows, size, draws.step("sample"))
        served = embedded(distance, drawn)
        swapper = Swapper(measure, served, self._start(rows, measure, drawn, served, draws))
        self.n_iter_, converged = swapper.improve(drawn, self.max_iter)
        whole = rows.n_rows <= size or len(drawn) == rows.tally.count
        self.exact_ = whole and converged
        if whole:
            return swapper.medoids, converged
        size = max(min(50_000, 2**22 // rows.n_features), 2 * size)
        count = max(_CANDIDATES // k, 4)
        for number in range(_MOST_SURVEYS):
            before = distance.embed(swapper.medoids.values)
            step = draws.step("survey", number)
            _, swapper, candidates = survey(rows, distance, swapper, size, count, step, self.max_iter)
            progress.note(f"survey {number + 1}: inertia about {swapper.cost:.6g}")
            moved = distance.nearest(swapper.served.values, before)[0] != swapper.service.labels
            if np.average(moved, weights=swapper.served.weights) < _UNSETTLED:
                break
        if rows.n_rows <= size:  # that sample was all the rows
            return swapper.medoids, converged
        return final_round(rows, distance, swapper, candidates, _FINALISTS), converged

    def _search_matrix(self, rows: Rows, draws: Draws) -> tuple[Sample, bool]:
        """State for every row is no larger than one row of the matrix."""
        k, n = self.n_clusters, rows.n_features
        if rows.shape != (n,):
            raise ValueError(f"a precomputed matrix must be square, not of shape {(*rows.shape, n)}")
        served = join(rows.collect("check-matrix", _without_values))
        held = min(self._sample_size(), max(_MATRIX_VALUES // n, 4 * k, 64))
        drawn = sample(rows, held, draws.step("sample"))
        among = look_up(drawn.values, drawn)
        if not np.allclose(among, among.T, rtol=1e-4, atol=1e-6 * among.max()):
            raise ValueError("a precomputed matrix must be symmetric")
        swapper = Swapper(look_up, served, self._start(rows, look_up, drawn, drawn, draws))
        self.n_iter_, self.exact_ = 0, False
        swapper.improve(drawn, self.max_iter)
        while not self.exact_ and self.n_iter_ < self.max_iter:
            before = swapper.medoids
            swapper.improve(improvers(rows, swapper, max(held // k, 1)), self.max_iter)
            self.n_iter_, self.exact_ = self.n_iter_ + 1, swapper.medoids is before
        return swapper.medoids, self.exact_

    def _sample_size(self) -> int:
        return self.sample_size or max(5000, 40 * self.n_clusters)

    def _start(self, rows: Rows, measure: Measure, drawn: Sample, served: Sample, draws: Draws) -> Sample:
        k, rng = self.n_clusters, draws.step("start").generator()
        if self.sample_size is not None and len(drawn) < k <= rows.tally.count and rows.n_rows > self.sample_size:
            raise ValueError(f"sample_size={self.sample_size} drew {len(drawn)} rows, too few for n_clusters={k}")
        require_rows(len(drawn), k)
        if isinstance(self.init, str):
            if self.init == "random":
                return by_lot(drawn, drawn.weights, k, rng)
            return plus_plus(measure, drawn, served, k, rng)
        indices = np.asarray(self.init)
        if indices.shape != (k,) or indices.dtype.kind not in "iu":
            raise ValueError(f"init must hold {k} row indices, not {indices.dtype} of shape {indices.shape}")
        if np.count_nonzero((given := rows_at(rows, indices)).weights) < k:
            raise ValueError("init must name different rows, each in range, not skipped, and of positive weight")
        return given

    @property
    def _distance(self) -> Distance:
        if self._is_precomputed():
            raise ValueError('with metric="precomputed" the distances are the columns X[:, medoid_indices_]')
        return distance_named(self.metric, self.p, (*SYMMETRIC, "precomputed"))

    def _check_data(self, data: Data) -> None:
        if self.p is not None and self.metric != "minkowski":
            raise ValueError(f'p belongs to metric="minkowski", not {self.metric!r}')
        if not self._is_precomputed():
            super()._check_data(data)
        elif data.standardize:
            raise ValueError("standardize=True has no meaning with a precomputed matrix")

    def _placer(self) -> tuple[Placer, int]:
        if self._is_precomputed():
            return partial(_least_column, self.medoid_indices_), len(self.medoid_indices_)
        return super()._placer()


def _tally(block: Block, place: Placer, k: int) -> np.ndarray:
    """Each cluster's cost and weight."""
    labels, distances = place(block)
    return np.array([np.bincount(labels, block.weights * distances, k), np.bincount(labels, block.weights, k)])


def _without_values(block: Block) -> Sample:
    if (least := block.values.min(initial=0)) < 0:
        raise ValueError(f"Negative values in data: a precomputed matrix holds distances, but it has {least}")
    return Sample(np.empty((len(block), 0)), block.weights, block.indices, {})


def _least_column(columns: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
    distances = block.values[:, columns]
    return distances.argmin(axis=1).astype(np.int32), distances.min(axis=1).astype(np.float64)

"""Clustering by density peaks."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from daskcluster.base import NONE, Clusterer, Estimator, Rule, either, integer, one_of, real, require_rows
from daskcluster.density.cutoff import default_cutoff
from daskcluster.density.forest import Forest, Planted, nearest_of, plant
from daskcluster.density.landscape import Landscape, Thresholds, gamma
from daskcluster.density.space import Space, features_of, labelled_rows, require_fitted_rows, shared_scratch
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import rows_at
from daskcluster.engine.scratch import AnyScratch
from daskcluster.engine.shuffle import INDEX, POINT, Partitions
from daskcluster.kernels.distances import SYMMETRIC, Distance, distance_named
from daskcluster.storage.data import Data

METRICS = tuple(name for name in SYMMETRIC if name != "jaccard")
_MOST_GUESSED = 100


class DensityPeaks(Clusterer, Estimator):
    """Clusters around rows that are dense, and far from any denser row (Rodriguez and Laio 2014).

    A row's *delta* is its distance to the nearest denser row, however far. Of equal densities the lower row index is
    the denser, and the densest row's delta is its greatest distance. The centres are the rows with the highest
    density times delta. `plot.decision_graph` shows how well they stand out.

    It is exact. It reads the input up to five times, and shuffles the rows into spatial partitions, through scratch
    if they do not fit in memory. It holds two partitions a thread. The time is near linear in a few dimensions, and
    tends to quadratic in many. scikit-learn has no such method.

    Parameters
    ----------
    n_clusters : int, optional
        How many centres to take, among the rows past any thresholds. With thresholds alone, every row past them is
        a centre. With neither, the centres are those before the steepest fall in density times delta, up to 100.
    cutoff : float, optional
        By default, the distance that gives a row 2% of the others as neighbours on average, but at most 200. That is
        measured on a sample.
    density : {"cutoff", "gaussian", "knn"}
        The number of other rows closer than `cutoff`; the sum of `exp(-(d / cutoff)**2)` over the other rows closer
        than `truncate * cutoff`; or one over the mean distance to the `n_neighbors` nearest other rows.
    n_neighbors : int
    truncate : float
    min_density, min_delta : float, optional
        A centre has at least both. A row with `min_delta` but not `min_density` is an outlier, labelled `NOISE`.
    assign : {"denser", "center"}
        Every other row takes the label of its nearest denser row, even if that is `NOISE`; or of its nearest centre.
    metric : str
        Any of the package's distances but `kl` and `jaccard`.
    p : float, optional
        The power of the `minkowski` distance, 2 by default.
    verbose : bool
        Show progress.

    Attributes
    ----------
    labels_ : per-row int32
        Clusters are numbered by falling density times delta.
    density_, delta_ : per-row float64
    fitted_rows_ : per-row, with a last axis of features
        The rows as clustered, for `predict`. `save` keeps per-row attributes only with `per_row=True`.
    center_indices_ : (n_clusters_,) int64
    cluster_centers_ : (n_clusters_, n_features)
    n_clusters_ : int
    cutoff_ : float, or None with `density="knn"`
    decision_graph_ : (rows, 2)
        Density and delta of the centres, and then of the 1,000 rows of greatest delta and about 4,000 others.

    Examples
    --------
    >>> model = DensityPeaks(2, cutoff=1.5).fit([[0], [1], [2], [10], [11], [12], [13]])
    >>> model.labels_.tolist(), model.center_indices_.tolist()
    ([0, 0, 0, 1, 1, 1, 1], [1, 4])
    >>> model.delta_.tolist()
    [1.0, 12.0, 1.0, 1.0, 10.0, 1.0, 1.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_clusters": either(NONE, integer(1)),
        "cutoff": either(NONE, real(0, exclusive=True)),
        "density": one_of("cutoff", "gaussian", "knn"),
        "n_neighbors": integer(1),
        "truncate": real(0, exclusive=True),
        "min_density": either(NONE, real(0)),
        "min_delta": either(NONE, real(0)),
        "assign": one_of("denser", "center"),
        "p": either(NONE, real(1), one_of(np.inf)),
    }
    _per_row = ("labels_", "density_", "delta_", "fitted_rows_")

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        cutoff: float | None = None,
        density: str = "cutoff",
        n_neighbors: int = 30,
        truncate: float = 3.0,
        min_density: float | None = None,
        min_delta: float | None = None,
        assign: str = "denser",
        metric: str = "euclidean",
        p: float | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.cutoff = cutoff
        self.density = density
        self.n_neighbors = n_neighbors
        self.truncate = truncate
        self.min_density = min_density
        self.min_delta = min_delta
        self.assign = assign
        self.metric = metric
        self.p = p
        self.verbose = verbose

    @property
    def _distance(self) -> Distance:
        return distance_named(self.metric, self.p, METRICS)

    def _check_data(self, data: Data) -> None:
        self._distance.check_input(data.standardize, data.feature_names)
        if self.density == "knn" and self.cutoff is not None:
            raise ValueError('density="knn" takes n_neighbors, and no cutoff')
        if self.min_density is not None and self.min_delta is None:
            raise ValueError("min_density needs min_delta too: together they tell centres from outliers")

    def fit(self, X: Any, y: Any = None) -> "DensityPeaks":
        """Cluster `X`."""
        with self._fitting(X) as (data, rows):
            require_rows(rows.tally.count, self.n_clusters or 1)
            landscape = self._landscape(rows)
            least = Thresholds(self.min_density or 0.0, self.min_delta or 0.0)
            guessing = self.n_clusters is None and self.min_delta is None
            centers, others = landscape.peaks(_MOST_GUESSED + 1 if guessing else self.n_clusters, least)
            if len(centers) < (self.n_clusters or 1):
                raise ValueError(
                    f"{len(centers)} rows have a density of at least {least.density:g} and a delta of at least "
                    f"{least.delta:g}, too few for {self.n_clusters or 1} centres: lower min_density or min_delta"
                )
            self._keep(rows, centers := centers[: _count_standing_out(centers)] if guessing else centers, others)
            points = self._center_points() if self.assign == "center" else None
            self.labels_ = data.wrap(landscape.labels(centers, least, points))
            self.density_, self.delta_ = (data.wrap(landscape.per_row(name), name) for name in ("density", "delta"))
            self.fitted_rows_ = features_of(rows, data.standardize)
        return self

    def _landscape(self, rows: Rows) -> Landscape:
        space = partial(Space, self._distance, zero_rows=False)
        if self.density == "knn":
            require_rows(rows.tally.count, self.n_neighbors + 1, "n_neighbors + 1")
            self.cutoff_: float | None = None
            return Landscape(rows, space(np.inf), n_neighbors=self.n_neighbors)
        self.cutoff_ = cutoff = float(self.cutoff or default_cutoff(rows, space(np.inf)))
        if self.density == "gaussian":
            return Landscape(rows, space(self.truncate * cutoff), width=cutoff)
        return Landscape(rows, space(cutoff))

    def _keep(self, rows: Rows, centers: np.ndarray, others: np.ndarray) -> None:
        self.n_clusters_, self.center_indices_ = len(centers), centers["index"].copy()
        taken = rows_at(rows, self.center_indices_)
        self._centers = taken.values[np.searchsorted(taken.indices, self.center_indices_)]
        self.cluster_centers_ = self._from_scaled(self._centers)
        shown = np.concatenate([centers, others[~np.isin(others["index"], self.center_indices_)]])
        self.decision_graph_ = np.column_stack([shown["density"], shown["delta"]])

    def _center_points(self) -> np.ndarray:
        return self._distance.embed(self._centers)

    def predict(self, X: Any) -> Any:
        """The label of each row's nearest fitted row, or with `assign="center"` of its nearest centre.

        The first shuffles the fitted rows as well as `X` on each call, so give it many rows at once.
        """
        with self._reporting():
            data, rows = self._open(X)
            space = Space(self._distance, np.inf, zero_rows=False)
            if self.assign == "center":
                return data.wrap(rows.map("predict", _nearest_center, space, self._center_points()))
            require_fitted_rows(self)
            new, fitted = space.shuffle(rows), space.shuffle(labelled_rows(self.fitted_rows_, self.labels_))
            scratch = shared_scratch(fitted, new)
            forest = Forest(scratch, space.distance, fitted.each("build-trees", _plant, fitted.partitions, scratch))
            fitted.received()
            new.each("predict", _nearest_fitted, new.partitions, forest, memory=fitted.task_bytes // 2)
            new.received()
            return data.wrap(new.gather("labels", np.int32))


def _count_standing_out(peaks: np.ndarray) -> int:
    """How many come before the steepest fall. The first is left out of it: its delta is large by definition."""
    scores = gamma(peaks)[1:]
    scores = scores[scores > 0]
    if len(scores) < 2:
        return len(scores) + 1
    with np.errstate(invalid="ignore"):  # two infinite densities are no fall
        return int(np.argmax(np.nan_to_num(scores[:-1] / scores[1:], nan=1))) + 2


def _nearest_center(block: Block, space: Space, centers: np.ndarray) -> np.ndarray:
    return nearest_of(space.distance, space.place(block.values, block.indices), centers)


def _plant(partition: int, partitions: Partitions, scratch: AnyScratch) -> Planted | None:
    records = partitions.read(partition)
    return plant(scratch, partition, records[POINT], records[INDEX], records["label"]) if len(records) else None


def _nearest_fitted(partition: int, partitions: Partitions, forest: Forest) -> None:
    if len(points := partitions.read(partition)[POINT].astype(np.float64)):
        partitions.answer("labels", partition, forest.nearest_column(points).astype(np.int32))

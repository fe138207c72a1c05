"""DBSCAN."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from daskcluster.base import NONE, Clusterer, Estimator, Rule, either, integer, one_of, real
from daskcluster.density.merging import dbscan
from daskcluster.density.space import Space, features_of, labelled_rows, require_fitted_rows, shared_scratch
from daskcluster.engine.blocks import NOISE, Block
from daskcluster.engine.halos import Halos, Rim
from daskcluster.engine.memory import local_budget
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import all_rows
from daskcluster.engine.scratch import AnyScratch
from daskcluster.engine.shuffle import POINT, Partitions
from daskcluster.kernels.cells import Ball
from daskcluster.kernels.components import NO_LABEL, lowest_label
from daskcluster.kernels.distances import SYMMETRIC, Distance, distance_named
from daskcluster.storage.data import Data
from daskcluster.storage.writing import plain


class DBSCAN(Clusterer, Estimator):
    """Clusters of any shape that are dense regions, and noise between them.

    It is exact: the labels, their numbering and the core rows are scikit-learn's, at any size. A row is *core* if
    the rows within `eps` of it, itself included, weigh at least `min_samples`. Core rows within `eps` of each other
    are in one cluster. Any other row joins the lowest-numbered cluster with a core row within `eps`, or is `NOISE`.

    It reads the input twice and shuffles the rows into spatial partitions, through scratch if they do not fit in
    memory. It holds one partition a thread, and no neighbour lists. The time is near linear in a few dimensions,
    and in many if the clusters lie apart; otherwise it is quadratic.

    Unlike scikit-learn's, it has `predict`, and takes no precomputed, callable or sparse input and no negative
    weights. It follows Ester, Kriegel, Sander and Xu (1996), with the grid of Gunawan (2013).

    Parameters
    ----------
    eps : float
        The greatest distance between neighbours. See `choose_eps`.
    min_samples : int
    metric : str
        Any of the package's distances but `kl`. With `haversine_km`, rows are degrees and `eps` is kilometres.
    metric_params : dict, optional
        May give `p`.
    p : float, optional
        The power of the `minkowski` distance, 2 by default.
    algorithm, leaf_size, n_jobs
        scikit-learn's speed hints, which change nothing.
    verbose : bool
        Show progress.

    Attributes
    ----------
    labels_ : per-row int32
    core_mask_ : per-row bool
    fitted_rows_ : per-row, with a last axis of features
        The rows as clustered, for `predict`. `save` keeps per-row attributes only with `per_row=True`.
    n_clusters_, n_core_samples_ : int

    Examples
    --------
    >>> model = DBSCAN(eps=1.5, min_samples=2).fit([[0, 0], [0, 1], [5, 5], [6, 5], [20, 0]])
    >>> model.labels_.tolist()
    [0, 0, 1, 1, -1]
    >>> model.predict([[5, 6], [3, 3]]).tolist()
    [1, -1]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "eps": real(0, exclusive=True),
        "min_samples": integer(1),
        "metric_params": either(
            NONE, ("a dict with no key but 'p'", lambda v: isinstance(v, dict) and set(v) <= {"p"})
        ),
        "algorithm": one_of("auto", "ball_tree", "kd_tree", "brute"),
        "leaf_size": integer(1),
        "p": either(NONE, real(1), one_of(np.inf)),
    }
    _per_row = ("labels_", "core_mask_", "fitted_rows_")

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        metric_params: dict | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def _distance(self) -> Distance:
        return distance_named(self.metric, (self.metric_params or {}).get("p", self.p), SYMMETRIC)

    def _check_data(self, data: Data) -> None:
        self._distance.check_input(data.standardize, data.feature_names)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "DBSCAN":
        """Cluster `X`. A row of weight `w` counts as `w` rows."""
        with self._fitting(X, sample_weight) as (data, rows):
            found = dbscan(rows, self._distance, self.eps, self.min_samples)
            self.n_clusters_, self.n_core_samples_ = found.n_clusters, found.n_core
            self.labels_, self.core_mask_ = data.wrap(found.labels), data.wrap(found.core_mask, "core_mask")
            self.fitted_rows_ = features_of(rows, data.standardize)
        return self

    @property
    def core_sample_indices_(self) -> np.ndarray:
        """The core rows' indices, brought into memory from `core_mask_` on each use."""
        mask = plain(self.core_mask_)
        if isinstance(mask, np.ndarray):
            return np.flatnonzero(mask)
        local_budget().require(32 * self.n_core_samples_, "listing the core rows", "use core_mask_")
        if not self.n_core_samples_:
            return np.empty(0, np.int64)
        return np.sort(np.concatenate(self._core_rows().collect("list-cores", _indices)))

    @property
    def components_(self) -> np.ndarray:
        """The core rows, brought into memory on each use."""
        features = self.fitted_rows_
        if not self.n_core_samples_:
            return np.empty((0, self.n_features_in_), features.dtype)
        return np.array(self._from_scaled(all_rows(self._core_rows(), "use core_mask_").values))

    def _core_rows(self) -> Rows:
        return labelled_rows(self.fitted_rows_, self.labels_, self.core_mask_)

    def predict(self, X: Any) -> Any:
        """For each row, the lowest-numbered cluster with a core row within `eps`, or `NOISE`.

        Each call shuffles the core rows as well as `X`, so give it many rows at once.
        """
        with self._reporting():
            data, rows = self._open(X)
            require_fitted_rows(self)
            if not self.n_clusters_:
                return data.wrap(rows.map("predict", _all_noise))
            space = Space(self._distance, self.eps)
            new, cores = replace(space, new=True).shuffle(rows), space.shuffle(self._core_rows())
            scratch = shared_scratch(cores, new)
            rims = cores.each("save-cores", _save_cores, cores.partitions, scratch)
            cores.received()
            halos = Halos(scratch, rims, space.ball, int(cores.sizes.max()))
            new.each("predict", _predict, new.partitions, halos, space.ball, memory=cores.task_bytes // 2)
            new.received()
            return data.wrap(new.gather("labels", np.int32))


def _indices(block: Block) -> np.ndarray:
    return block.indices


def _all_noise(block: Block) -> np.ndarray:
    return np.full(len(block), NOISE)


def _save_cores(partition: int, partitions: Partitions, scratch: AnyScratch) -> Rim:
    records = partitions.read(partition)
    return Rim.of(scratch, f"cores.{partition}", records[POINT], records["label"].astype(np.int64))


def _predict(partition: int, partitions: Partitions, halos: Halos, ball: Ball) -> None:
    points = partitions.read(partition)[POINT]
    best = np.full(len(points), NO_LABEL)
    for cores, labels in halos.batches(points, halos.near(points)):
        best = np.minimum(best, lowest_label(points, cores, labels, ball))
    partitions.answer("labels", partition, np.where(best == NO_LABEL, NOISE, best).astype(np.int32))

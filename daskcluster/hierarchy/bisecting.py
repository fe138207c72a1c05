"""Bisecting k-means."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from daskcluster.base import Rule, draws_from, either, integer, one_of, real, require_rows
from daskcluster.centroid.centers import Placer
from daskcluster.centroid.model import MeansModel
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.hierarchy.splits import Bisector, Splits, leaf_block, sample_for
from daskcluster.hierarchy.tree import TreeModel
from daskcluster.kernels.descent import Planes
from daskcluster.kernels.merges import Merges, linkage_matrix
from daskcluster.storage.data import Data


class BisectingKMeans(MeansModel, TreeModel):
    """Split one cluster in two by k-means until there are `n_clusters` (Steinbach, Karypis and Kumar 2000).

    Two passes draw a sample of about 400 rows a cluster, half of it by distance so that small remote groups are in
    it. The tree is grown on that. Each further pass sends all the rows down the tree, and is a Lloyd step, with
    momentum, for every split on every level. So the sample chooses which clusters are split, where scikit-learn uses
    all the rows; `labels_`, `cluster_centers_` and `inertia_` are exact for the final tree. Memory holds the sample
    and the tree, and data within half the limit is read once.

    Parameters
    ----------
    n_clusters : int
    init : {"random", "k-means++"} or function
        How a split's two centres start. A function is called as in scikit-learn, with the cluster's sampled rows.
    n_init : int
        Tries at each split. The first tree takes the one of least inertia.
    random_state : int, NumPy generator or None
    max_iter : int
        The most iterations for a split, and the most passes over all the rows.
    verbose : bool
        Show progress on stderr.
    tol : float
        Stop once a pass takes less than this share off the inertia. Zero runs until no label changes.
    copy_x, algorithm
        Accepted for scikit-learn's sake.
    bisecting_strategy : {"biggest_inertia", "largest_cluster"}
        Which cluster is split next. The largest is the one of most weight.
    n_trees : int
        Trees grown on the sample, of which the one of least inertia is kept. Those after the first make at least four
        tries at a split, and take the one that cuts least through the first tree's clusters.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
        The mean of each cluster's rows.
    labels_ : int32 array in the samples' shape, lazy unless the input is in memory
        The clusters are the tree's leaves, from left to right. `predict` descends the tree too.
    inertia_ : float
    linkage_matrix_ : array of shape (n_clusters - 1, 4)
        For `scipy.cluster.hierarchy`. A height is the inertia, or the weight, of the cluster that was split.
    leaf_weights_ : array of shape (n_clusters,)
    n_iter_ : int
        The passes down the tree.

    Examples
    --------
    >>> model = BisectingKMeans(3, random_state=0).fit([[0], [2], [10], [12], [50], [52]])
    >>> sorted(model.cluster_centers_.ravel().tolist()), model.inertia_
    ([1.0, 11.0, 51.0], 6.0)
    >>> sorted(np.bincount(model.cut(2)).tolist())
    [2, 4]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_clusters": integer(1),
        "init": either(one_of("k-means++", "random"), ("a function", callable)),
        "n_init": integer(1),
        "n_trees": integer(1),
        "max_iter": integer(1),
        "tol": real(0),
        "algorithm": one_of("lloyd", "elkan"),
        "bisecting_strategy": one_of("biggest_inertia", "largest_cluster"),
    }

    metric = "euclidean"
    _splits: tuple
    """The arrays of `Splits`."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "random",
        n_init: int = 1,
        random_state: Any = None,
        max_iter: int = 300,
        verbose: int | bool = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        bisecting_strategy: str = "biggest_inertia",
        n_trees: int = 3,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.n_trees = n_trees

    @property
    def leaves_(self) -> Any:  # type: ignore[override]
        return self.labels_

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X`, which is anything that `open_data` takes or returns. `y` is unused."""
        with self._fitting(X, sample_weight) as (data, rows):
            k, draws = self.n_clusters, draws_from(self.random_state)
            require_rows(rows.n_rows, k)
            by_weight = self.bisecting_strategy == "largest_cluster"
            bisector = Bisector(self.init, int(self.n_init), self.max_iter, self.tol, by_weight)
            with rows.held(8, 32 * k * rows.n_features):
                drawn = sample_for(rows, k, draws)
                require_rows(rows.tally.count, k)
                grown = bisector.best_of(self.n_trees, drawn, k, draws.step("splits"))
                splits, nodes, self.n_iter_ = bisector.refine(rows, grown)
                leaves = nodes.at(~np.arange(k))
                self._splits, self._centers = tuple(splits), leaves.means
                self.inertia_, self.leaf_weights_ = float(leaves.inertias.sum()), leaves.weights
                for split, side in np.argwhere((splits.children < 0) & (nodes.weights[splits.children] == 0)):
                    self._centers[~splits.children[split, side]] = splits.pairs[split, side]
                self.linkage_matrix_ = _linkage(splits.children, bisector.rank(nodes))
                self.labels_ = self._labels(data, rows)
                self._remember_form(data, self.labels_)
        self._warn_if_empty(self.leaf_weights_)
        return self

    def _labels(self, data: Data, rows: Rows) -> Any:
        return data.wrap(rows.map("predict", leaf_block, Splits(*self._splits).planes))

    def _placer(self) -> tuple[Placer, int]:
        return partial(_place, Splits(*self._splits).planes, self._centers), len(self._centers)


def _place(planes: Planes, centers: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
    leaves = leaf_block(block, planes)
    offsets = centers[leaves]
    offsets -= block.values
    return leaves, np.sqrt(np.einsum("ij,ij->i", offsets, offsets))


def _linkage(children: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """No cluster outranks its parent, so sorting the splits from last to first keeps the tree."""
    sides = children.copy()
    for split in reversed(range(len(children))):
        sides[split] = [~child if child < 0 else sides[child, 0] for child in children[split]]
    merges = Merges(sides[::-1, 0], sides[::-1, 1], heights[: len(children)][::-1])
    return linkage_matrix(merges.by_height(), len(children) + 1)

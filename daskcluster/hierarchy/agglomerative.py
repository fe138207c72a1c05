"""Agglomerative clustering (AGNES)."""

from typing import Any, ClassVar

import numpy as np

from daskcluster.base import A_BOOLEAN, Rule, either, one_of
from daskcluster.engine.blocks import Block
from daskcluster.engine.memory import local_budget
from daskcluster.engine.rows import Rows
from daskcluster.hierarchy.connectivity import connected_linkage
from daskcluster.hierarchy.leaves import Leaves, row_leaves
from daskcluster.hierarchy.model import MAX_LEAVES, LinkageModel
from daskcluster.hierarchy.single import single_linkage, spanning_bytes
from daskcluster.kernels.center_linkage import CENTER_LINKAGES, center_linkage, center_linkage_bytes
from daskcluster.kernels.merges import Merges
from daskcluster.kernels.triangle import MATRIX_LINKAGES, matrix_linkage
from daskcluster.storage.data import Data


class AgglomerativeClustering(LinkageModel):
    """Merge the two closest clusters until one is left, and cut the tree.

    Up to `max_leaves` rows it is exact: the tree is SciPy's, from one pass. Beyond that, three passes reduce the rows
    to at most `max_leaves` weighted micro-clusters, the tree is built over those, and `exact_` is false. Complete,
    average and weighted linkage hold `4 * leaves**2` bytes of distances; the others hold only the leaves.

    Single linkage is never summarised. It is a minimum spanning tree of all the rows, held in memory. If they do not
    fit, `distance_threshold` gives the same labels at any size through `DBSCAN`, but no tree.

    Unlike scikit-learn's, it takes weights, has `predict` and `cut`, and numbers the clusters in the order of their
    first leaves. The algorithms follow Müllner (2011) and, for the spanning tree, March, Ram and Gray (2010).

    Parameters
    ----------
    n_clusters : int or None
        None if `distance_threshold` is given.
    metric : str
        A symmetric distance of the package, or `"precomputed"` if `X` is the square matrix of distances.
    memory, compute_full_tree, compute_distances
        Accepted for scikit-learn's sake. The whole tree is always built, with its heights, and `cut` reuses it.
    connectivity : sparse matrix, array of shape (n_rows, n_rows), or function of the rows, optional
        Only clusters that it connects may merge. The rows must be no more than `max_leaves`.
    linkage : {"ward", "complete", "average", "single", "weighted", "centroid", "median"}
        As in SciPy. Ward, centroid and median linkage are Euclidean.
    distance_threshold : float, optional
        Clusters this far apart, or farther, are not merged.
    p : float, optional
        The power of `metric="minkowski"`.
    max_leaves : int
    random_state : int, NumPy generator or None
        For the micro-clusters.
    verbose : bool
        Show progress on stderr.

    Attributes
    ----------
    labels_, leaves_ : int32 arrays in the samples' shape, lazy unless the input is in memory
        Each row's cluster, and its leaf of the tree.
    linkage_matrix_ : array of shape (n_leaves_ - 1, 4)
        For `scipy.cluster.hierarchy`. `children_` and `distances_` are its first three columns.
    leaf_weights_ : array of shape (n_leaves_,)
    exact_ : bool
    n_clusters_, n_leaves_, n_connected_components_ : int

    Examples
    --------
    >>> model = AgglomerativeClustering(2, linkage="average").fit([[0], [1], [5], [7], [20]])
    >>> model.labels_.tolist(), model.distances_.tolist()
    ([0, 0, 0, 0, 1], [1.0, 2.0, 5.5, 16.75])
    >>> model.cut(distance=3).tolist()
    [0, 0, 1, 1, 2]
    """

    _rules: ClassVar[dict[str, Rule]] = LinkageModel._rules | {
        "linkage": one_of(*CENTER_LINKAGES, *MATRIX_LINKAGES),
        "compute_full_tree": either(one_of("auto"), A_BOOLEAN),
        "compute_distances": A_BOOLEAN,
    }

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str = "euclidean",
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: str | bool = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        p: float | None = None,
        max_leaves: int = MAX_LEAVES,
        random_state: Any = 0,
        verbose: int | bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances
        self.p = p
        self.max_leaves = max_leaves
        self.random_state = random_state
        self.verbose = verbose

    @property
    def _needs_matrix(self) -> bool:
        return self.linkage not in CENTER_LINKAGES

    @property
    def _is_spanning(self) -> bool:
        return self.linkage == "single" and self.connectivity is None and not self._is_precomputed

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.linkage in CENTER_LINKAGES and (self._is_precomputed or self._distance.name != "euclidean"):
            raise ValueError(
                f"{self.linkage} linkage can only work with euclidean distances: with {self.metric}, "
                f"use {', '.join(MATRIX_LINKAGES)} linkage"
            )

    def _fit_rows(self, data: Data, rows: Rows) -> None:
        self.n_connected_components_ = 1
        budget, d = local_budget(), rows.n_features
        if self._is_spanning and spanning_bytes(rows.n_rows, d) > budget.limit:
            # Skipped rows take no room.
            count = rows.tally.count if data.skip_missing or data.mask is not None else rows.n_rows
            if spanning_bytes(count, d) > budget.limit and self.distance_threshold:
                return self._fit_components(data, rows)
            advice = "give distance_threshold (--distance-threshold), which is exact at any size"
            budget.require(spanning_bytes(count, d), f"the spanning tree of {count:,} rows", advice)
        return super()._fit_rows(data, rows)

    def _fit_components(self, data: Data, rows: Rows) -> None:
        """Single linkage below a threshold is DBSCAN in which every row is a core row."""
        from daskcluster.density.dbscan import DBSCAN

        if rows.weighted and rows.reduce("check-weights", _has_weightless, max):
            raise ValueError("single linkage of rows that do not fit in memory takes no zero weights: mask those rows")
        assert self.distance_threshold is not None
        eps = float(np.nextafter(self.distance_threshold, 0))
        found = DBSCAN(eps, min_samples=1, metric=self.metric, p=self.p).fit(data)
        self.labels_, self.n_clusters_, self.exact_ = found.labels_, found.n_clusters_, True

    def _leaves(self, rows: Rows) -> Leaves:
        if self._is_precomputed or not (self._is_spanning or self.connectivity is not None):
            return super()._leaves(rows)
        if self.connectivity is not None:
            self._require_exact(rows.n_rows if rows.n_rows <= self.max_leaves else rows.tally.count, "a connectivity")
        return row_leaves(rows, self._distance)

    def _merges(self, leaves: Leaves, rows: Rows) -> Merges:
        if self.connectivity is not None:
            return self._connected_merges(leaves, rows)
        if leaves.points is not None and self.linkage == "single":
            return single_linkage(leaves.points, self._distance)
        if leaves.points is not None and self.linkage in CENTER_LINKAGES:
            needed = center_linkage_bytes(*leaves.points.shape)
            local_budget().require(needed, f"the tree of {len(leaves):,} leaves", "lower max_leaves")
            return center_linkage(leaves.points, leaves.weights, self.linkage)
        order, arranged = leaves.by_place()
        merges = matrix_linkage(arranged.triangle(), arranged.weights, self.linkage)
        return Merges(order[merges.a], order[merges.b], merges.heights)

    def _connected_merges(self, leaves: Leaves, rows: Rows) -> Merges:
        graph = self.connectivity
        if callable(graph):
            if leaves.points is None or len(leaves) < rows.n_rows:
                raise ValueError("with skipped rows, zero weights or precomputed distances, connectivity is a matrix")
            graph = graph(leaves.points)
        merges, self.n_connected_components_ = connected_linkage(graph, leaves, rows.n_rows, self.linkage)
        return merges

    def _clusters_at(self, distance: float) -> int:
        if self.connectivity is None:
            return super()._clusters_at(distance)
        # Heights rise and fall along a graph, and scikit-learn undoes as many merges as reach the threshold.
        return 1 + int(np.count_nonzero(self.distances_ >= distance))


def _has_weightless(block: Block) -> bool:
    return not block.weights.all()

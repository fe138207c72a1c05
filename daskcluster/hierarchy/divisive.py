"""Divisive clustering (DIANA)."""

from typing import Any

from daskcluster.engine.rows import Rows
from daskcluster.hierarchy.leaves import Leaves
from daskcluster.hierarchy.model import MAX_LEAVES, LinkageModel
from daskcluster.kernels.merges import Merges
from daskcluster.kernels.splinter import divide


class DivisiveClustering(LinkageModel):
    """Split the widest cluster until every leaf is alone, and cut the tree (Kaufman and Rousseeuw 1990).

    The member that is farthest from the others on average starts a splinter group. Then the member that most
    prefers the group to the rest joins it, for as long as any does. A split's height is the cluster's diameter.

    Up to `max_leaves` rows it is exact, from one pass. Beyond that, three passes reduce the rows to at most
    `max_leaves` weighted micro-clusters, the tree is built over those, and `exact_` is false. It holds
    `4 * leaves**2` bytes of distances. A row of weight 3 counts as three rows that move together. scikit-learn has
    no such class; the names are those of `AgglomerativeClustering`.

    Parameters
    ----------
    n_clusters : int or None
        None if `distance_threshold` is given.
    metric : str
        A symmetric distance of the package, or `"precomputed"` if `X` is the square matrix of distances.
    distance_threshold : float, optional
        Clusters of this diameter or more are split.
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
        For `scipy.cluster.hierarchy`, so the first split is last. `children_` and `distances_` are its columns.
    leaf_weights_ : array of shape (n_leaves_,)
    exact_ : bool
    n_clusters_, n_leaves_ : int

    Examples
    --------
    >>> model = DivisiveClustering(3).fit([[0], [1], [5], [7], [20]])
    >>> model.labels_.tolist(), model.distances_.tolist()
    ([0, 0, 1, 1, 2], [1.0, 2.0, 7.0, 20.0])
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str = "euclidean",
        distance_threshold: float | None = None,
        p: float | None = None,
        max_leaves: int = MAX_LEAVES,
        random_state: Any = 0,
        verbose: int | bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.distance_threshold = distance_threshold
        self.p = p
        self.max_leaves = max_leaves
        self.random_state = random_state
        self.verbose = verbose

    def _merges(self, leaves: Leaves, rows: Rows) -> Merges:
        return divide(leaves.triangle(), leaves.weights)

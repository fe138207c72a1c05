"""K-means."""

from typing import Any, ClassVar, Self

from daskcluster.base import Rule, draws_from, one_of, require_rows
from daskcluster.centroid.lloyd import Fit, Lloyd, held_for
from daskcluster.centroid.model import MeansModel
from daskcluster.centroid.starts import cheapest, count_starts
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import moments
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.moments import moments_of

GAIN_PER_TOL = 5
"""Once a sample has converged, an iteration on all rows must take this many `tol` off the inertia to be made."""
# With fewer values than this a pass costs less, and so need gain less.
_LARGE = 2**28


class KMeans(MeansModel):
    """K-means by Lloyd's algorithm, on all the rows.

    Every iteration is exact, and is one pass. From given centres with `tol=0`, they are scikit-learn's iterations
    on the data as float64. The default start does most of its work on a sample of about 400 rows a centre, so a
    default fit of large data takes three to five passes. Data within half the memory limit is read once, and there
    bounds (Hamerly 2010) skip most rows in most iterations. Beyond that, memory holds the sample and the centres.

    Parameters
    ----------
    n_clusters : int
    init : {"k-means||", "k-means++", "random"}, array of shape (n_clusters, n_features), or function
        `"k-means||"` (Bahmani et al. 2012) is followed by swaps that move centres from where they are least useful
        to the worst clusters (Fritzke 2020). It and `"k-means++"` work on a sample, and then on a second one drawn
        from every row by distance, which finds small remote clusters. A function gets the first sample.
    n_init : "auto" or int
        Starts, of which the best is kept. `"auto"` is 10 for `"random"` or a function, and otherwise 1.
    max_iter : int
        The most iterations on all the rows.
    tol : float
        Stop when the centres' squared moves sum to `tol` times the mean variance of the features. After
        `"k-means||"` on more rows than its sample, also stop when a move would take less than `5 * tol` off the
        inertia, as a share of it; or less in proportion, below 2**28 values. Zero runs until no label changes.
    verbose : bool
        Show progress on stderr.
    random_state : int, NumPy generator or None
    copy_x, algorithm
        Accepted for scikit-learn's sake. The input is never changed, and every algorithm gives this answer.
    metric : {"euclidean", "cosine"}
        With `"cosine"`, centres have length one, and the inertia is the sum of cosine distances.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
    labels_ : int32 array in the samples' shape, lazy unless the input is in memory
    inertia_ : float
        The weighted sum of squared distances from all the rows to the final centres.
    n_iter_ : int

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 2], [9, 0], [9, 2]])
    >>> sorted(model.cluster_centers_.tolist()), model.inertia_
    ([[0.0, 1.0], [9.0, 1.0]], 4.0)
    """

    _rules: ClassVar[dict[str, Rule]] = MeansModel._rules | {"algorithm": one_of("lloyd", "elkan")}

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means||",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int | bool = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X`, which is anything that `open_data` takes or returns. `y` is unused."""
        with self._fitting(X, sample_weight) as (data, rows):
            require_rows(rows.n_rows, self.n_clusters)
            draws = draws_from(self.random_state)
            with held_for(rows, self.n_clusters):
                starts = range(count_starts(self.init, self.n_init, if_random=10))
                best = cheapest((self._run(rows, draws.step(start)) for start in starts), lambda fit: fit.inertia)
                require_rows(rows.tally.count, self.n_clusters)
                self._centers, self.inertia_, self.n_iter_ = best.centers, best.inertia, best.n_iter
                self.labels_ = self._labels(data, rows)
        self._warn_if_empty(best.weights)
        return self

    def _run(self, rows: Rows, draws: Draws) -> Fit:
        centers, sample = self._start(rows, draws)
        least_shift = least_gain = 0.0
        if self.tol:
            spread = moments(rows) if sample is None else moments_of(sample.values, sample.weights)
            least_shift = self.tol * spread.variance.mean()
            if sample is not None and self.init == "k-means||" and len(sample) < rows.tally.count:
                least_gain = GAIN_PER_TOL * self.tol * min(rows.n_rows * rows.n_features / _LARGE, 1)
        lloyd = Lloyd(self.max_iter, self._spherical, least_shift, least_gain, polishing=least_gain > 0, noisy=True)
        return lloyd.run(rows, centers)

"""Mini-batch k-means."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from daskcluster.base import A_BOOLEAN, NONE, Rule, draws_from, either, integer, real, require_rows
from daskcluster.centroid.lloyd import Step, as_centers, assign, assign_sample, held_for, move
from daskcluster.centroid.model import MeansModel
from daskcluster.centroid.seeding import large_sample_size, sample_size
from daskcluster.centroid.starts import count_starts
from daskcluster.engine import progress
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample, sample
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.means import Means, merge_means
from daskcluster.kernels.moments import moments_of
from daskcluster.storage.data import Data

_STEPS_A_READ = 256
_FRESH_READS = 4


class MiniBatchKMeans(MeansModel):
    """K-means from small random batches (Sculley 2010). The centres are approximate.

    In one pass the workers draw up to 256 steps' batches from all the rows, so the order of the stored rows does not
    matter. Steps depend on one another and take under a millisecond, so they run on the client's threads. A default
    fit takes four passes: two for the start, one for batches, and one for the exact inertia. Memory holds a sample.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, metric
        As for `KMeans`.
    max_iter : int
        Stop once the batches add up to this many times the rows.
    batch_size : int
    compute_labels : bool
        Without it there is no `labels_`, and `inertia_` is estimated from the batches.
    tol : float
        Stop when a step's squared moves sum to `tol` times the mean variance of the features. Zero never does.
    max_no_improvement : int or None
        Stop after this many steps that do not lower the smoothed inertia of the batches.
    init_size : int or None
        The size of the start's sample. The default is that of `KMeans`.
    n_init : "auto" or int
        Starts, of which only the best is run. `"auto"` is 3 for `"random"` or a function, and otherwise 1.
    reassignment_ratio : float
        A centre with less than this share of the largest centre's weight moves to a random row. One that
        `"k-means||"` gave to a small remote cluster stays.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_
        As for `KMeans`.
    n_steps_, n_iter_ : int
        Batches used, and how many times the rows they add up to, rounded up.

    Examples
    --------
    >>> model = MiniBatchKMeans(2, random_state=0).partial_fit([[0.0], [10.0]]).partial_fit([[2.0], [12.0]])
    >>> np.sort(model.cluster_centers_.ravel())
    array([ 1., 11.])
    """

    _rules: ClassVar[dict[str, Rule]] = MeansModel._rules | {
        "batch_size": integer(1),
        "compute_labels": A_BOOLEAN,
        "max_no_improvement": either(NONE, integer(0)),
        "init_size": either(NONE, integer(1)),
        "reassignment_ratio": real(0),
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means||",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int | bool = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X`, which is anything that `open_data` takes or returns. `y` is unused."""
        with self._fitting(X, sample_weight) as (data, rows), held_for(rows, self.n_clusters):
            draws = draws_from(self.random_state)
            self._begin(rows, draws, remember=True)
            self.inertia_ = self._descend(rows, draws) * rows.tally.weight
            self.n_iter_ = -(-self.n_steps_ * min(self.batch_size, rows.tally.count) // rows.tally.count)
            require_rows(rows.tally.count, self.n_clusters)
            progress.note(f"stopped after {self.n_steps_} batches")
            self._finish(data, rows)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One step, with all of `X` as its batch: the workers' partial sums are reduced into the centres."""
        if not hasattr(self, "_centers"):
            with self._fitting(X, sample_weight) as (data, rows), held_for(rows, self.n_clusters):
                self._begin(rows, draws_from(self.random_state), remember=False)
                return self._step_on(data, rows)
        self._check_parameters()
        with self._reporting():
            return self._step_on(*self._open(X, sample_weight))

    def _step_on(self, data: Data, rows: Rows) -> Self:
        with held_for(rows, self.n_clusters):
            step = assign(rows, self._centers, self._spherical)
            self._step(step, rows.tally.count, lambda: rows, draws_from(self.random_state))
            self._finish(data, rows)
        return self

    def _begin(self, rows: Rows, draws: Draws, remember: bool) -> None:
        """Choose the centres. With `remember`, they keep the weight of the sample that they converged on."""
        size = self.init_size and max(self.init_size, 3 * self.n_clusters)
        starts = [
            self._start(rows, draws.step(n), size) for n in range(count_starts(self.init, self.n_init, if_random=3))
        ]
        candidates = [start.centers for start in starts]
        self._centers, self._weights = candidates[0], np.zeros(self.n_clusters)
        self._settled = np.zeros(self.n_clusters, bool)
        self.n_steps_ = self._rows_since_review = 0
        if (judge := starts[0].sample) is None:
            return
        with progress.show_progress(False):
            steps = [assign_sample(judge, centers, self._spherical) for centers in candidates]
        best = int(np.argmin([step.inertia for step in steps]))
        self._centers = candidates[best]
        if self.init == "k-means||":
            weights = steps[best].clusters.weights
            self._settled = weights > 0
            self._weights = weights * (len(judge) / rows.tally.count if remember else 0)

    def _descend(self, rows: Rows, draws: Draws) -> float:
        """Step until a rule says stop, and return the smoothed inertia for each unit of weight."""
        smoothed, least, stale, least_shift = np.nan, np.inf, 0, None
        for batch in self._batches(rows, draws.step("batches")):
            if least_shift is None:
                least_shift = self.tol * moments_of(batch.values, batch.weights).variance.mean()
            before = self._centers
            with progress.show_progress(False):
                step = assign_sample(batch, before, self._spherical)
                self._step(step, len(batch), batch.rows, draws)
            inertia = step.inertia / batch.weights.sum()
            # The first step's inertia is that of the start, and no guide to what follows.
            share = min(2 * len(batch) / (rows.tally.count + 1), 1) if self.n_steps_ > 2 else 1
            if self._settled.any():  # only noise is left, and one unlucky batch must not pass for a long descent
                share = max(share, 1 / max(self.n_steps_ - 1, 1))
            smoothed = inertia if share == 1 else smoothed + share * (inertia - smoothed)
            least, stale = (smoothed, 0) if smoothed < least or self.n_steps_ == 2 else (least, stale + 1)
            if (
                self.n_steps_ * min(self.batch_size, rows.tally.count) >= self.max_iter * rows.tally.count
                or (self.tol and np.square(self._centers - before).sum() <= least_shift)
                or (self.max_no_improvement is not None and stale >= max(self.max_no_improvement, 1))
            ):
                break
        return smoothed

    def _batches(self, rows: Rows, draws: Draws) -> Iterator[Sample]:
        affordable = max(large_sample_size(rows), sample_size(self.n_clusters, rows.n_features))
        size = max(min(_STEPS_A_READ * self.batch_size, affordable), self.batch_size)
        rng = draws.step("order").generator()
        for read in itertools.count():
            drawn = sample(rows, size, draws.step(read))
            # Each row weighs what it would have as one of a batch, not as a stand-in for the rows not drawn.
            drawn = drawn.reweighted(drawn.weights * (len(drawn) / rows.tally.count))
            steps = max(round(len(drawn) / self.batch_size), 1)
            # Dealing a sample out again fits its noise, so only a long descent does, to spare its reads.
            again = read >= _FRESH_READS or len(drawn) == rows.tally.count
            for _ in range(max(_STEPS_A_READ // steps, 1) if again else 1):
                for batch in np.array_split(rng.permutation(len(drawn)), steps):
                    yield drawn[batch]

    def _step(self, step: Step, count: int, batch: Callable[[], Rows], draws: Draws) -> None:
        """Move each centre to the mean of all the rows that it has ever had."""
        merged = merge_means(Means(self._weights, self._centers), step.clusters)
        self._centers, self._weights = move(self._centers, merged, self._spherical), merged.weights
        self.n_steps_ += 1
        self._rows_since_review += count
        if not self._weights.all() or self._rows_since_review >= 10 * self.n_clusters:
            self._rows_since_review = 0
            self._reassign(batch, draws.step("reassign", self.n_steps_))

    def _reassign(self, batch: Callable[[], Rows], draws: Draws) -> None:
        starved = (self._weights < self.reassignment_ratio * self._weights.max()) & ~self._settled
        if not starved.any() or starved.all():
            return
        drawn = sample(batch(), max(4 * self.n_clusters, 64), draws)
        movers = np.flatnonzero(starved)
        movers = movers[np.argsort(self._weights[movers], kind="stable")][: len(drawn) // 2]
        targets = draws.generator().choice(len(drawn), len(movers), replace=False)
        self._centers[movers] = as_centers(drawn.values[targets], self._spherical)
        self._weights[movers] = self._weights[~starved].min()

    def _finish(self, data: Data, rows: Rows) -> None:
        if self.compute_labels:
            self.inertia_ = self._inertia(rows)
            self.labels_ = self._labels(data, rows)

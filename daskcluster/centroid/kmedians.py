"""K-medians."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from daskcluster.base import AN_ARRAY, Rule, draws_from, either, integer, one_of, real, require_rows
from daskcluster.centroid.centers import CenterModel, checked_centers
from daskcluster.centroid.pam import Swapper, by_lot, measure_by, plus_plus
from daskcluster.centroid.seeding import sample_size
from daskcluster.centroid.shortlists import survey
from daskcluster.centroid.starts import cheapest, count_starts
from daskcluster.engine import progress
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import sample, top_rows
from daskcluster.kernels.distances import DISTANCES, Distance
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.medians import Brackets, Reading, histograms, merge_histograms, read
from daskcluster.kernels.nearest import tile_bytes

_MANHATTAN = DISTANCES["manhattan"]
_CELLS = 2**18  # bins in all the histograms of a pass
_SWEEPS = 10


class KMedians(CenterModel):
    """K-medians (Bradley, Mangasarian and Street 1997): Manhattan distances, and each feature's median as the centre.

    Every iteration is exact: medians are those of all the rows, found by histograms that close in on them in one
    to about four passes. The default start converges on a sample, which usually leaves one such iteration to make.
    Data within half the memory limit is read once. Beyond that, memory holds the sample and the histograms.

    Parameters
    ----------
    n_clusters : int
    init : {"k-medoids", "random"} or array of shape (n_clusters, n_features)
        `"k-medoids"` runs FasterPAM on a small sample, and then swaps in the costliest rows of a second one drawn
        from every row by distance. Both named starts then iterate on a sample until no label changes.
    n_init : int
        Starts, of which the best is kept.
    max_iter : int
        The most iterations on all the rows, and on the sample.
    tol : float
        Stop after an iteration on all the rows that takes less than this share off the inertia. Zero runs until
        no centre moves.
    random_state : int, NumPy generator or None
    verbose : bool
        Show progress on stderr.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
        Weighted medians. Where the weight divides evenly between two values, the centre is midway.
    labels_ : int32 array in the samples' shape, lazy unless the input is in memory
    inertia_ : float
        The weighted sum of Manhattan distances from all the rows to the final centres.
    n_iter_ : int

    Examples
    --------
    >>> KMedians(1).fit([[1], [2], [3], [4], [100]]).cluster_centers_
    array([[3.]])
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_clusters": integer(1),
        "init": either(one_of("k-medoids", "random"), AN_ARRAY),
        "n_init": integer(1),
        "max_iter": integer(1),
        "tol": real(0),
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-medoids",
        n_init: int = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
        verbose: int | bool = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X`, which is anything that `open_data` takes or returns. `y` is unused."""
        with self._fitting(X, sample_weight) as (data, rows), rows.held(memo_row_bytes=4):
            require_rows(rows.n_rows, self.n_clusters)
            draws, descent = draws_from(self.random_state), _Descent(self.max_iter, self.tol, noisy=True)
            starts = (self._start(rows, draws.step(start)) for start in range(count_starts(self.init, self.n_init)))
            best = cheapest((descent.run(rows, *start) for start in starts), lambda fit: fit.last.inertia)
            require_rows(rows.tally.count, self.n_clusters)
            self._centers, self.inertia_, self.n_iter_ = best.centers, best.last.inertia, best.n_iter
            self.labels_ = self._labels(data, rows)
        self._warn_if_empty(best.last.occupied)
        return self

    @property
    def _distance(self) -> Distance:
        return _MANHATTAN

    def _start(self, rows: Rows, draws: Draws) -> tuple[np.ndarray, Any]:
        """Centres, and how far from them to look for the medians."""
        k, d = self.n_clusters, rows.n_features
        if not isinstance(self.init, str):
            return self._to_scaled(checked_centers(np.array(self.init, np.float64), (k, d))), 0.0
        size, rng = sample_size(k, d), draws.step("start").generator()
        few = size if self.init == "random" else max(1000, 10 * k)
        drawn = sample(rows, few, draws.step("sample"))
        require_rows(len(drawn), k)
        if self.init == "random":
            medoids = by_lot(drawn, drawn.weights, k, rng)
        else:
            measure = measure_by(_MANHATTAN)
            swapper = Swapper(measure, drawn, plus_plus(measure, drawn, drawn, k, rng))
            swapper.improve(drawn, _SWEEPS)
            if rows.n_rows > few:
                drawn, swapper, _ = survey(rows, _MANHATTAN, swapper, size, 0, draws.step("survey"), _SWEEPS)
            medoids = swapper.medoids
        with progress.show_progress(False), drawn.rows().held(memo_row_bytes=4) as sampled:
            fit = _Descent(self.max_iter, 0.0).run(sampled, medoids.values.astype(np.float64), 0.0)
        return fit.centers, fit.last.reach


class _Step(NamedTuple):
    """What one pass learns about some centres."""

    inertia: float
    reading: Reading

    @property
    def occupied(self) -> np.ndarray:
        return ~np.isnan(self.reading.spans[:, 0])

    @property
    def reach(self) -> np.ndarray:
        """A guess at how far the next medians can be: about a tenth of a Gaussian's rows lie so close."""
        return np.nan_to_num(self.reading.spans) / 64


class _Fit(NamedTuple):
    centers: np.ndarray
    last: _Step
    n_iter: int


@dataclass(frozen=True)
class _Descent:
    max_iter: int
    tol: float
    noisy: bool = False

    def run(self, rows: Rows, centers: np.ndarray, reach: Any) -> _Fit:
        step, n_iter = _assign(rows, centers, Brackets(centers - reach, centers + reach)), 0
        while n_iter < self.max_iter:
            medians, n_iter = _medians(rows, centers, step.reading.about), n_iter + 1
            if not (complete := step.occupied.all()):
                _relocate(rows, centers, medians, np.flatnonzero(~step.occupied))
            if np.array_equal(medians, centers):
                break
            earlier, centers = step, medians
            step = _assign(rows, centers, Brackets(centers - step.reach, centers + step.reach))
            if self.noisy:
                progress.note(f"iteration {n_iter}: inertia {step.inertia:.7g}")
            settled = self.tol and earlier.inertia - step.inertia <= self.tol * step.inertia
            if settled and complete and step.occupied.all():
                break
        return _Fit(centers, step, n_iter)


def _assign(rows: Rows, centers: np.ndarray, about: Brackets) -> _Step:
    """One pass. With an even number of bins, the middle of each bracket is an edge."""
    bins = 2 * int(np.clip(min(_CELLS // centers.size, rows.n_rows // (8 * len(centers))), 16, 2048) // 2)
    memory = tile_bytes(*centers.shape) + 5 * 24 * bins * centers.size
    inertia, counts = rows.reduce("medians", _assign_block, _merge, centers, about, bins, memory=memory)
    if not np.isfinite(inertia):
        raise ValueError("the distances between these values overflow float64: scale the data down")
    return _Step(inertia, read(counts))


def _assign_block(block: Block, centers: np.ndarray, about: Brackets, bins: int) -> tuple[float, np.ndarray]:
    known = (block.memo or {}).get("medians")
    if known is None or not np.array_equal(known[0], centers):
        labels, distances = _MANHATTAN.nearest(block.values, centers)
        known = centers, labels, float(block.weights @ distances)
        if block.memo is not None:
            block.memo["medians"] = known
    return known[2], histograms(block.values, block.weights, known[1], about, bins)


def _merge(a: tuple[float, np.ndarray], b: tuple[float, np.ndarray]) -> tuple[float, np.ndarray]:
    return a[0] + b[0], merge_histograms(a[1], b[1])


def _medians(rows: Rows, centers: np.ndarray, about: Brackets) -> np.ndarray:
    """Narrow the brackets until each is one value. An empty cluster keeps its centre."""
    while (about.low < about.high).any():
        about = Brackets(*np.clip(_assign(rows, centers, about).reading.about, *about))
    return np.where(np.isnan(about.low), centers, about.low)


def _relocate(rows: Rows, centers: np.ndarray, medians: np.ndarray, empty: np.ndarray) -> None:
    """Move empty clusters' medians to the rows that are farthest from their centres."""
    far, distances = top_rows(rows, "relocate", len(empty), _reach, centers, memory=tile_bytes(*centers.shape))
    far = far[distances > 0]
    medians[empty[: len(far)]] = far.values


def _reach(block: Block, centers: np.ndarray) -> np.ndarray:
    return _MANHATTAN.nearest(block.values, centers)[1] * (block.weights > 0)

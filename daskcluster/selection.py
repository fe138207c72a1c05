"""Choosing the number of clusters: every candidate is fitted on one sample, and judged in passes that all share."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from daskcluster.base import check, draws_from, integer, one_of, require_rows, scaled, scaling_of
from daskcluster.centroid import seeding
from daskcluster.centroid.em import EM, SAMPLE_TOL_SHARE, Mixture, expect_block, merge_expected
from daskcluster.centroid.kmeans import GAIN_PER_TOL, KMeans
from daskcluster.centroid.lloyd import Step, assign_block, gain_of, merge_steps, move, pass_bytes
from daskcluster.centroid.mixture import GaussianMixture
from daskcluster.engine import progress
from daskcluster.engine.blas import serial_blas
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample, sample
from daskcluster.kernels.distances import DISTANCES, Distance
from daskcluster.kernels.gaussians import work_bytes
from daskcluster.kernels.labels import encode
from daskcluster.kernels.nearest import nearest, pack, squared_distances
from daskcluster.kernels.values import unit_rows
from daskcluster.metrics.dispersion import mean_likeness, variance_ratio
from daskcluster.metrics.silhouette import silhouettes_among
from daskcluster.storage.data import open_data

CRITERIA = ("silhouette", "calinski_harabasz", "davies_bouldin", "inertia", "bic")


@dataclass(frozen=True, eq=False)
class Choice:
    """What `choose_k` found."""

    k: int
    """The recommendation, by `criterion`."""
    criterion: str
    scores: dict[str, np.ndarray]
    """Columns of a table: `k`, and a score for each `k`, or NaN where it is not defined."""
    best: dict[str, int]
    """The `k` that each score favours. The inertia's is its elbow."""
    centers: dict[int, np.ndarray]
    """The k-means centres for each `k`, in the input's units, as `KMeans(init=...)` takes them."""
    silhouette_rows: int
    """How many rows the silhouettes are from. They are exact if that is all of them."""
    n_samples: int

    def __repr__(self) -> str:
        lines = [f"k = {self.k}, by {self.criterion}", *self.lines()]
        return "\n".join(lines)

    def lines(self) -> list[str]:
        """The scores as a table of text, with a star on the best of each column."""
        columns = [["k", *map(str, self.scores["k"])]]
        for name in list(self.scores)[1:]:
            pairs = zip(self.scores["k"], self.scores[name], strict=True)
            columns.append(
                [f"{name} ", *(f"{value:.6g}{'*' if k == self.best.get(name) else ' '}" for k, value in pairs)]
            )
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
        return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]


def choose_k(
    X: Any,
    k: Iterable[int] = range(2, 21),
    *,
    criterion: str = "silhouette",
    metric: str = "euclidean",
    covariance_type: str = "full",
    sample_weight: Any = None,
    sample_size: int = 5000,
    max_iter: int = 20,
    random_state: Any = None,
    verbose: bool = False,
) -> Choice:
    """Run k-means for each number of clusters in `k`, score them, and recommend one.

    Two passes draw a sample that has rare, remote rows too, and every `k` is fitted on it. Then each pass is an exact
    iteration for every `k` that still gains from one, and a last pass scores them all: usually four to seven passes,
    however many `k` there are. The inertia, Calinski-Harabasz and Davies-Bouldin are exact for the centres found.
    The silhouette is an estimate. Memory holds the sample and all the centres.

    Parameters
    ----------
    X : anything that `open_data` takes or returns
    k : integers
        The candidates.
    criterion : {"silhouette", "calinski_harabasz", "davies_bouldin", "inertia", "bic"}
        What the recommendation goes by. `"inertia"` takes its elbow. `"bic"` also fits a `GaussianMixture` for each
        `k`, in a few more shared passes, and alone can recommend one cluster.
    metric : {"euclidean", "cosine"}
    covariance_type : {"full", "tied", "diag", "spherical"}
        Of the mixtures, for `criterion="bic"`.
    sample_weight : per-row array, path or column name, optional
    sample_size : int
        About how many rows the silhouettes are measured among.
    max_iter : int
        The most shared iterations on all the rows.
    random_state : int, NumPy generator or None
    verbose : bool
        Show progress on stderr.

    Examples
    --------
    >>> choose_k([[0], [1], [10], [11], [20], [21]], range(2, 6), random_state=0).k
    3
    """
    ks = _candidates(k, criterion)
    check("metric", metric, one_of("euclidean", "cosine"))
    check("covariance_type", covariance_type, one_of("full", "tied", "diag", "spherical"))
    check("sample_size", sample_size, integer(3))
    check("max_iter", max_iter, integer(0))
    if criterion == "bic" and metric == "cosine":
        raise ValueError('criterion="bic" fits Gaussian mixtures, which have no cosine metric')
    data = open_data(X).reserving(sample_weight)
    draws, spherical = draws_from(random_state), metric == "cosine"
    seed = draws.key[0]
    with progress.show_progress(verbose or progress.is_shown()), serial_blas():
        rows = data.rows(sample_weight)
        require_rows(rows.n_rows, ks[-1], "k")
        mean, scale = scaling_of(rows) if data.standardize else (np.zeros(1), np.ones(1))
        rows = rows.transformed(partial(scaled, mean, scale)) if data.standardize else rows
        with (rows.transformed(unit_rows) if spherical else rows).held(memo_row_bytes=4) as rows:
            size = max(seeding.sample_size(ks[-1], rows.n_features), sample_size)
            drawn = seeding.Seeder(ks[-1], spherical, size).start(rows, "k-means||", draws).sample
            assert drawn is not None
            require_rows(len(drawn), ks[-1], "k")
            starts = _fit_each(ks, drawn, lambda k: KMeans(k, metric=metric, random_state=seed))
            centers, steps = _iterate(rows, {k: starts[k].cluster_centers_ for k in ks}, spherical, max_iter)
            with progress.show_progress(False):
                few = sample(drawn.rows(), sample_size, draws.step("silhouette"))
                silhouettes = [_silhouette(few, centers[k], DISTANCES[metric]) for k in ks]
            scores = {
                "inertia": [steps[k].inertia for k in ks],
                "silhouette": silhouettes,
                **_dispersions(rows, centers, steps),
            }
            if criterion == "bic":
                scores["bic"] = _bics(rows, drawn, ks, covariance_type, seed, max_iter)
    table = {"k": np.array(ks)} | {name: np.array(column) for name, column in scores.items()}
    best = {name: ks[place] for name in scores if (place := _best(name, table["k"], table[name])) is not None}
    if criterion not in best:
        raise ValueError(f"the {criterion} score is not defined for any k: the data has too few distinct rows")
    unscaled = {k: centers[k] * scale + mean for k in ks}
    return Choice(best[criterion], criterion, table, best, unscaled, len(few), rows.tally.count)


def _candidates(k: Any, criterion: str) -> list[int]:
    check("criterion", criterion, one_of(*CRITERIA))
    given = list(k) if isinstance(k, Iterable) else []
    if not given or not all(integer(1)[1](one) for one in given):
        raise ValueError(f"k must list integers of at least 1, such as range(2, 21), not {k!r}")
    ks = sorted({int(one) for one in given})
    if criterion == "inertia" and len(ks) < 3:
        raise ValueError("an elbow needs at least three values of k")
    if ks == [1] and criterion != "bic":
        raise ValueError(f"the {criterion} score needs a k of at least 2")
    return ks


def _fit_each(ks: list[int], drawn: Sample, make: Callable[[int], Any]) -> dict[int, Any]:
    models = {}
    with progress.bar("fit-sample", len(ks), brief=True) as advance:
        for k in ks:
            with progress.show_progress(False):
                models[k] = make(k).fit(drawn.values, sample_weight=drawn.weights)
            del models[k].labels_
            advance(1)
    return models


def _share(rows: Rows, name: str, visit: Callable, merge: Callable, models: dict[int, Any], memory: int) -> dict:
    """One pass that gives `visit(block, model)`, merged over the blocks, for every model."""
    return rows.reduce(name, _visit_each, partial(_merge_each, merge), visit, models, memory=memory)


def _visit_each(block: Block, visit: Callable, models: dict[int, Any]) -> dict[int, Any]:
    return {k: visit(block, model) for k, model in models.items()}


def _merge_each(merge: Callable, a: dict[int, Any], b: dict[int, Any]) -> dict[int, Any]:
    return {k: merge(a[k], b[k]) for k in a}


def _iterate(
    rows: Rows, centers: dict[int, np.ndarray], spherical: bool, max_iter: int
) -> tuple[dict[int, np.ndarray], dict[int, Step]]:
    """Lloyd's iterations for every `k` at once: the last centres, and what a pass says of them."""
    steps: dict[int, Step] = {}
    moving, least_gain = centers, GAIN_PER_TOL * KMeans().tol
    for _ in range(max_iter + 1):
        centers, packed = centers | moving, {k: pack(points) for k, points in moving.items()}
        visit, memory = partial(assign_block, spherical=spherical), pass_bytes(sum(moving), rows.n_features)
        steps |= _share(rows, "assign", visit, merge_steps, packed, memory)
        moving = {
            k: move(centers[k], steps[k].clusters, spherical)
            for k in moving
            if gain_of(steps[k].clusters, centers[k], spherical) > least_gain * steps[k].inertia
        }
        if not moving:
            break
    return centers, steps


def _silhouette(few: Sample, centers: np.ndarray, distance: Distance) -> float:
    found, codes = encode(distance.nearest(few.values, centers)[0])
    if not 1 < len(found) < len(few):
        return math.nan
    scores = silhouettes_among(few.rows(), distance, few, codes, np.arange(len(few)))
    return float(np.average(scores, weights=few.weights))


def _dispersions(rows: Rows, centers: dict[int, np.ndarray], steps: dict[int, Step]) -> dict[str, list[float]]:
    cells = {k: (centers[k], steps[k].clusters.means) for k in centers}
    spreads = _share(rows, "cluster-radii", _spreads, np.add, cells, pass_bytes(sum(cells), rows.n_features))
    scores: dict[str, list[float]] = {"calinski_harabasz": [], "davies_bouldin": []}
    for k, (radii, squares) in spreads.items():
        filled = steps[k].clusters.weights > 0
        weights, means = (column[filled] for column in steps[k].clusters)
        defined = 1 < len(means) < rows.tally.count
        ratio = (
            variance_ratio(weights, means, squares.sum(), rows.tally.count) if defined and squares.any() else math.inf
        )
        scores["calinski_harabasz"].append(ratio if defined else math.nan)
        scores["davies_bouldin"].append(mean_likeness(means, radii[filled] / weights) if defined else math.nan)
    return scores


def _spreads(block: Block, cells: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Each cell's weighted sums of distances, and of squared distances, to its mean."""
    centers, means = cells
    labels = nearest(block.values, pack(centers))
    squared = squared_distances(block.values, pack(means), labels)
    return np.array([np.bincount(labels, block.weights * costs, len(means)) for costs in (np.sqrt(squared), squared)])


def _bics(rows: Rows, drawn: Sample, ks: list[int], kind: str, seed: int, max_iter: int) -> list[float]:
    """Expectation-maximisation for every `k` at once, stopping as a default `GaussianMixture` does."""
    default, whole = GaussianMixture(), len(drawn) == rows.tally.count
    tol = default.tol if whole else default.tol * SAMPLE_TOL_SHARE
    models = _fit_each(ks, drawn, partial(GaussianMixture, covariance_type=kind, tol=tol, random_state=seed))
    likelihoods = dict.fromkeys(ks, -math.inf)
    starts = {k: Mixture(kind, m.weights_, m.means_, m.covariances_, m.precisions_cholesky_) for k, m in models.items()}
    moving = dict(starts)
    for _ in range(1 if whole else max_iter + 1):
        laid_out = {k: mixture.gaussians() for k, mixture in moving.items()}
        seen = _share(rows, "expect", expect_block, merge_expected, laid_out, sum(map(work_bytes, laid_out.values())))
        for k, (likelihood, scatter) in seen.items():
            mixture = moving.pop(k)
            if abs(likelihood - likelihoods[k]) >= default.tol * rows.tally.weight:
                moving[k] = EM(kind, default.reg_covar, 1, default.tol).maximize(scatter, mixture.means)
            likelihoods[k] = likelihood
        if not moving:
            break
    return [starts[k].bic(likelihoods[k], rows.tally.weight) for k in ks]


def _best(name: str, ks: np.ndarray, values: np.ndarray) -> int | None:
    """The place of the best value; of equals, the first."""
    if np.isnan(values).all() or (name == "inertia" and (len(ks) < 3 or not values.any())):
        return None
    if name == "inertia":  # the elbow: farthest below the chord, on the scales where no structure is a straight line
        x, y = np.log(ks), np.log(np.maximum(values, 1e-12 * values.max()))
        return 1 + int(np.argmin((y - np.interp(x, x[[0, -1]], y[[0, -1]]))[1:-1]))
    return int(np.nanargmax(values) if name in ("silhouette", "calinski_harabasz") else np.nanargmin(values))

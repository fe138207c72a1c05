"""From an embedding to clusters. Every way ends in centres, and a row goes to the nearest."""

import warnings

import numpy as np
import scipy.linalg
from sklearn.exceptions import ConvergenceWarning

from daskcluster.centroid.kmeans import KMeans
from daskcluster.engine import progress
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.means import cluster_means
from daskcluster.kernels.nearest import nearest, pack
from daskcluster.kernels.values import as_rows, frozen, unit_rows

WAYS = ("cosine", "kmeans", "discretize", "cluster_qr")


def find_centers(embedded: np.ndarray, sizes: np.ndarray, k: int, way: str, n_init: int, draws: Draws) -> np.ndarray:
    """At most `k` centres, numbered by their first node, for nodes that stand for `sizes` rows each."""
    k = min(k, len(embedded))
    if way in ("cosine", "kmeans"):
        metric = "cosine" if way == "cosine" else "euclidean"
        model = KMeans(k, n_init=n_init, metric=metric, random_state=draws.generator())
        with progress.show_progress(False), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            centers = model.fit(embedded, sample_weight=sizes).cluster_centers_
        if way == "cosine":
            groups = cluster_means(_seen(embedded, way), frozen(sizes.astype(np.float64)), model.labels_, k)
            centers = groups.means[groups.weights > 0]
    else:
        centers = _by_pivots(embedded[:, :k])
        if way == "discretize":
            centers = _rotated(unit_rows(embedded[:, :k]), sizes, centers)
        centers = np.pad(centers, ((0, 0), (0, embedded.shape[1] - centers.shape[1])))
    used, firsts = np.unique(assign(embedded, centers, way), return_index=True)
    return centers[used[np.argsort(firsts)]]


def assign(embedded: np.ndarray, centers: np.ndarray, way: str) -> np.ndarray:
    """Each row's cluster."""
    return nearest(_seen(embedded, way), pack(centers))


def _seen(embedded: np.ndarray, way: str) -> np.ndarray:
    """Rows as the centres see them.

    By direction alone, a boundary cuts into the larger cluster, whose rows are shorter. At full length, a small
    cluster loses all but its core. So `"cosine"` takes the square root of each length.
    """
    if way == "cosine":
        return as_rows(embedded / np.maximum(np.einsum("ij,ij->i", embedded, embedded), 1e-300)[:, None] ** 0.25)
    return as_rows(embedded if way == "kmeans" else unit_rows(embedded))


def _by_pivots(embedded: np.ndarray) -> np.ndarray:
    """The orthogonal axes nearest to the rows that a pivoted QR picks (Damle, Minden and Ying 2019)."""
    pivots = scipy.linalg.qr(embedded.T, mode="r", pivoting=True)[1]
    return scipy.linalg.polar(embedded[pivots[: embedded.shape[1]]])[0]


def _rotated(directions: np.ndarray, sizes: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The axes, turned until the rows lie closest to them (Yu and Shi 2003)."""
    for _ in range(100):
        sums = np.zeros_like(axes)
        np.add.at(sums, (directions @ axes.T).argmax(axis=1), directions * sizes[:, None])
        axes, earlier = scipy.linalg.polar(sums)[0], axes
        if np.array_equal(axes, earlier):
            break
    return axes

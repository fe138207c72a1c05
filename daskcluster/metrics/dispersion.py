"""Scores that compare the spread within clusters with the gaps between their means."""

import operator
from typing import Any

import numpy as np

from daskcluster.engine.blocks import Block
from daskcluster.kernels.distances import DISTANCES
from daskcluster.kernels.nearest import pack, squared_distances
from daskcluster.metrics.clusters import (
    codes_of,
    labels_of,
    measure_groups,
    open_clustered,
    require_clusters,
    standardized,
)

_STRIP_CELLS = 2**19


def calinski_harabasz_score(X: Any, labels: Any) -> float:
    """The variance between clusters over that within them (Calinski and Harabasz 1974). Higher is better.

    It is exact, and takes one pass. Rows labelled `MISSING` are left out, and noise is one more cluster.

    >>> calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    groups = measure_groups(standardized(*open_clustered(X, labels)))
    require_clusters(groups.counts)
    return variance_ratio(groups.weights, groups.means, groups.scatter.sum(), int(groups.counts.sum()))


def variance_ratio(weights: np.ndarray, means: np.ndarray, within: float, count: int) -> float:
    offsets = means - means[0]
    between = weights @ np.square(offsets - weights @ offsets / weights.sum()).sum(axis=1)
    return float(between * (count - len(means)) / (within * (len(means) - 1))) if within else 1.0


def davies_bouldin_score(X: Any, labels: Any) -> float:
    """The mean likeness of each cluster to the one most like it (Davies and Bouldin 1979). Lower is better.

    It is exact, and takes two passes. Rows labelled `MISSING` are left out, and noise is one more cluster.

    >>> davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    with standardized(*open_clustered(X, labels)).held() as rows:
        groups = measure_groups(rows)
        require_clusters(groups.counts)
        memory = 3 * groups.means.nbytes + 32 * len(groups.means)
        sums = rows.reduce("cluster-radii", _radii, operator.add, groups.labels, groups.means, memory=memory)
    return mean_likeness(groups.means, sums / groups.counts)


def _radii(block: Block, distinct: np.ndarray, means: np.ndarray) -> np.ndarray:
    return summed_radii(block, codes_of(labels_of(block), distinct), means)


def summed_radii(block: Block, codes: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The weighted sum, for each cluster, of its rows' distances to its mean."""
    distances = np.sqrt(squared_distances(block.values, pack(means), codes))
    return np.bincount(codes, distances * block.weights, len(means))


def mean_likeness(means: np.ndarray, radii: np.ndarray) -> float:
    total, step = 0.0, max(_STRIP_CELLS // len(means), 8)
    for start in range(0, len(means), step):
        gaps = DISTANCES["euclidean"].between(means, means[start : start + step])
        gaps[gaps == 0] = np.inf
        total += ((radii[:, None] + radii[start : start + step]) / gaps).max(axis=0).sum()
    return float(total / len(means))

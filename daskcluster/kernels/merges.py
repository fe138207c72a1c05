"""From merges, however they were found, to SciPy's linkage matrix, and from that to flat clusters."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner
from daskcluster.kernels.union_find import find
from daskcluster.kernels.values import frozen


class Merges(NamedTuple):
    """Edges between leaves. Each merges the clusters that its ends are in by then."""

    a: np.ndarray
    b: np.ndarray
    heights: np.ndarray

    def by_height(self) -> "Merges":
        """Lowest first. Equal heights keep their order, so a cluster is still made before it is used."""
        order = np.argsort(self.heights, kind="stable")
        return Merges(self.a[order], self.b[order], self.heights[order])


def new_merges(n_leaves: int) -> Merges:
    return Merges(np.empty(n_leaves - 1, np.int64), np.empty(n_leaves - 1, np.int64), np.empty(n_leaves - 1))


def joined(*parts: Merges) -> Merges:
    return Merges(*map(np.concatenate, zip(*parts, strict=True)))


def linkage_matrix(merges: Merges, n_leaves: int) -> np.ndarray:
    """An edge within a cluster is passed over, so the sorted edges of a graph give its single linkage."""
    if not np.isfinite(merges.heights).all():
        raise ValueError("the distances between the rows are too large for float64: scale the data down")
    matrix = np.empty((n_leaves - 1, 4))
    _number(merges, np.arange(n_leaves), np.arange(n_leaves), np.ones(n_leaves, np.int64), matrix)
    return matrix


@inner
def _number(merges: Merges, parents: np.ndarray, nodes: np.ndarray, sizes: np.ndarray, matrix: np.ndarray) -> None:
    done = 0
    for edge in range(len(merges.a)):
        a, b = find(parents, merges.a[edge]), find(parents, merges.b[edge])
        if a != b:
            root, size = min(a, b), sizes[a] + sizes[b]
            matrix[done, 0], matrix[done, 1] = min(nodes[a], nodes[b]), max(nodes[a], nodes[b])
            matrix[done, 2], matrix[done, 3] = merges.heights[edge], size
            parents[max(a, b)], nodes[root], sizes[root] = root, len(parents) + done, size
            done += 1


def tops(matrix: np.ndarray, n_clusters: int) -> np.ndarray:
    """For each leaf, the highest node above it once the last `n_clusters - 1` merges are undone."""
    n_leaves = len(matrix) + 1
    result = np.arange(2 * n_leaves - n_clusters)
    _hand_down(frozen(matrix), result)
    return result[:n_leaves]


@inner
def _hand_down(matrix: np.ndarray, tops: np.ndarray) -> None:
    for node in range(len(tops) - 1, len(matrix), -1):
        for side in range(2):
            tops[np.int64(matrix[node - len(matrix) - 1, side])] = tops[node]


def flat_labels(matrix: np.ndarray, n_clusters: int) -> np.ndarray:
    """Each leaf's int32 cluster. Clusters are numbered in the order of their first leaves."""
    nodes, leaves = tops(matrix, n_clusters), np.arange(len(matrix) + 1)
    firsts = np.full(2 * len(leaves), len(leaves))
    np.minimum.at(firsts, nodes, leaves)
    firsts = firsts[nodes]
    return (np.cumsum(firsts == leaves, dtype=np.int32) - 1)[firsts]

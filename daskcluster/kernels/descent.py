"""Sending rows down a binary tree of centres, to the nearer child at each split, and finding one such split."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner, summing_inner
from daskcluster.kernels.means import Sums, add_rows, new_sums
from daskcluster.kernels.nearest import squared_distance


class Planes(NamedTuple):
    """Split 0 is the root. The nearer of two centres is told by the plane halfway between them."""

    children: np.ndarray  # (splits, 2): a later split, or `~leaf`
    middles: np.ndarray  # (splits, d)
    normals: np.ndarray  # (splits, d)


def planes_of(children: np.ndarray, pairs: np.ndarray) -> Planes:
    """From each split's two centres, `(splits, 2, d)`."""
    normals = pairs[:, 1] - pairs[:, 0]
    return Planes(children, pairs[:, 0] + normals / 2, normals)


def descend(values: np.ndarray, planes: Planes) -> np.ndarray:
    """Each row's int32 leaf, worked in float64. A tie goes to the first child."""
    leaves = np.zeros(len(values), np.int32)
    if len(planes.children):
        _descend(values, planes, leaves)
    return leaves


@summing_inner
def _descend(values: np.ndarray, planes: Planes, leaves: np.ndarray) -> None:
    """Four rows go down together, so that none waits for its own last step."""
    children, middles, normals = planes
    last = len(values) - 1
    for start in range(0, len(values), 4):
        row0, row1 = np.uint64(start), np.uint64(min(start + 1, last))
        row2, row3 = np.uint64(min(start + 2, last)), np.uint64(min(start + 3, last))
        node0 = node1 = node2 = node3 = 0
        while (node0 & node1 & node2 & node3) >= 0:
            at0, at1 = np.uint64(max(node0, 0)), np.uint64(max(node1, 0))
            at2, at3 = np.uint64(max(node2, 0)), np.uint64(max(node3, 0))
            side0 = side1 = side2 = side3 = 0.0
            for feature in range(values.shape[1]):
                side0 += (values[row0, feature] - middles[at0, feature]) * normals[at0, feature]
                side1 += (values[row1, feature] - middles[at1, feature]) * normals[at1, feature]
                side2 += (values[row2, feature] - middles[at2, feature]) * normals[at2, feature]
                side3 += (values[row3, feature] - middles[at3, feature]) * normals[at3, feature]
            node0 = children[at0, np.uint64(side0 > 0)] if node0 >= 0 else node0
            node1 = children[at1, np.uint64(side1 > 0)] if node1 >= 0 else node1
            node2 = children[at2, np.uint64(side2 > 0)] if node2 >= 0 else node2
            node3 = children[at3, np.uint64(side3 > 0)] if node3 >= 0 else node3
        leaves[row0], leaves[row1], leaves[row2], leaves[row3] = ~node0, ~node1, ~node2, ~node3


def spread_about(values: np.ndarray, weights: np.ndarray, labels: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Each cluster's weighted sum of squared distances to its centre."""
    inertias = np.zeros(len(centers))
    _spread(values, weights, labels, centers, inertias)
    return inertias


@inner
def _spread(
    values: np.ndarray, weights: np.ndarray, labels: np.ndarray, centers: np.ndarray, inertias: np.ndarray
) -> None:
    for row in range(len(values)):
        label = np.int64(labels[row])
        inertias[label] += weights[row] * squared_distance(values, row, centers, label)


def two_means(values: np.ndarray, weights: np.ndarray, pair: np.ndarray, max_iter: int) -> np.ndarray:
    """Lloyd's algorithm, until no row changes sides. It moves the two centres in `pair`, and returns the sides."""
    (n, d), fork = values.shape, np.array([[~0, ~1]])
    work = np.empty((3, n), np.int32), np.arange(n), new_sums(2, d)
    _iterate(values, weights, pair, max_iter, Planes(fork, np.empty((1, d)), np.empty((1, d))), *work)
    return work[0][0]


@inner
def _iterate(
    values: np.ndarray,
    weights: np.ndarray,
    pair: np.ndarray,
    max_iter: int,
    planes: Planes,
    labels: np.ndarray,
    movers: np.ndarray,
    sums: Sums,
) -> None:
    """The sums follow only the rows that move."""
    sides, sources, targets = labels[0], labels[1], labels[2]
    for iteration in range(max_iter + 1):
        for feature in range(values.shape[1]):
            for side in range(2):
                if sums.counts[side]:
                    pair[side, feature] = sums.anchors[side, feature] + sums.offsets[side, feature] / sums.weights[side]
            planes.normals[0, feature] = pair[1, feature] - pair[0, feature]
            planes.middles[0, feature] = pair[0, feature] + planes.normals[0, feature] / 2
        _descend(values, planes, targets)
        moved = 0
        for row in range(len(values)):
            if not iteration or targets[row] != sides[row]:
                movers[moved], sources[moved], sides[row] = row, sides[row], targets[row]
                targets[moved], moved = targets[row], moved + 1
        if not moved:
            return
        if iteration:
            add_rows(sums, values, weights, sources, movers[:moved], np.int64(-1))
        add_rows(sums, values, weights, targets, movers[:moved], np.int64(1))

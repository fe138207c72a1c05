"""Sending rows down a binary tree of centres, to the nearer child at each split, and finding one such split."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner, summing_inner
from daskcluster.kernels.means import add_rows, means_of, sums_of
from daskcluster.kernels.nearest import squared_distance

_TILE = 64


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
        _descend(values, planes, np.empty((2, _TILE), np.uint64), leaves)
    return leaves


@summing_inner
def _descend(values: np.ndarray, planes: Planes, work: np.ndarray, leaves: np.ndarray) -> None:
    """A tile goes down a level at a time, so that no row waits for its own last step."""
    children, middles, normals = planes
    rows, splits = work[0], work[1]
    for start in range(0, len(values), _TILE):
        count = min(_TILE, len(values) - start)
        for slot in range(count):
            rows[slot], splits[slot] = start + slot, 0
        while count:
            going = np.uint64(0)
            for slot in range(count):
                row, split, side = rows[slot], splits[slot], 0.0
                for feature in range(values.shape[1]):
                    side += (values[row, feature] - middles[split, feature]) * normals[split, feature]
                child = children[split, np.uint64(side > 0)]
                leaves[row], rows[going], splits[going] = ~child, row, child
                going += np.uint64(child >= 0)
            count = np.int64(going)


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


def two_means(
    values: np.ndarray, weights: np.ndarray, pair: np.ndarray, max_iter: int, tol: float
) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd's algorithm from two centres, until a move takes less than `tol` of the first inertia off.

    Returns the centres and each row's side. The sums follow only the rows that change sides.
    """
    fork = np.array([[~0, ~1]])
    sides = descend(values, planes_of(fork, pair[None]))
    sums = sums_of(values, weights, sides, 2)
    found = means_of(sums)
    worthwhile = tol * spread_about(values, weights, sides, found.means).sum()
    for _ in range(max_iter):
        moved = np.where(found.weights[:, None] > 0, found.means, pair)
        gain, pair = found.weights @ np.square(moved - pair).sum(axis=1), moved
        before, sides = sides, descend(values, planes_of(fork, pair[None]))
        movers = np.flatnonzero(before != sides)
        if gain <= worthwhile or not len(movers):
            break
        add_rows(sums, values, weights, before[movers], movers, -1)
        add_rows(sums, values, weights, sides[movers], movers, 1)
        found = means_of(sums)
    return pair, sides

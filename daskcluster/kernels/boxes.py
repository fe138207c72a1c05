"""Reduced distances between rows and axis-aligned boxes, all float64.

Terms are added in feature order with no fused operations. That is how scikit-learn's trees round, and it makes a
box's bounds hold for the rounded distances of the rows inside it, and not only for the true ones.
"""

import numpy as np

from daskcluster.kernels.distances import CHEBYSHEV, EUCLIDEAN, JACCARD, MANHATTAN
from daskcluster.kernels.jit import inlined, inner


@inlined
def _add(norm: int, p: float, total: float, difference: float) -> float:
    if norm == EUCLIDEAN:
        return total + difference * difference
    if norm == MANHATTAN:
        return total + abs(difference)
    if norm == CHEBYSHEV:
        return max(total, abs(difference))
    return total + abs(difference) ** p


@inlined
def row_gap(norm: int, p: float, a: np.ndarray, row: int, b: np.ndarray, other: int) -> float:
    """Between two rows, for any norm but JACCARD and KL."""
    total = 0.0
    for feature in range(a.shape[1]):
        total = _add(norm, p, total, a[row, feature] - b[other, feature])
    return total


@inlined
def box_gap(
    norm: int, p: float, low: np.ndarray, high: np.ndarray, box: int, lows: np.ndarray, highs: np.ndarray, other: int
) -> float:
    """The least between two boxes. A row is the box `(points, points, row)`."""
    total = 0.0
    if norm != JACCARD:  # which no box bounds
        for feature in range(low.shape[1]):
            apart = max(lows[other, feature] - high[box, feature], low[box, feature] - highs[other, feature])
            total = _add(norm, p, total, max(apart, 0.0))
    return total


@inlined
def box_span(
    norm: int, p: float, low: np.ndarray, high: np.ndarray, box: int, lows: np.ndarray, highs: np.ndarray, other: int
) -> float:
    """The most between two boxes."""
    if norm == JACCARD:
        return 1.0
    total = 0.0
    for feature in range(low.shape[1]):
        apart = max(highs[other, feature] - low[box, feature], high[box, feature] - lows[other, feature])
        total = _add(norm, p, total, apart)
    return total


@inner
def fit_boxes(points: np.ndarray, starts: np.ndarray, least: int, low: np.ndarray, high: np.ndarray) -> None:
    """Bound each run of rows that has at least `least` of them, which must be one or more."""
    for box in range(len(starts) - 1):
        if starts[box + 1] - starts[box] >= least:
            for feature in range(points.shape[1]):
                low[box, feature] = high[box, feature] = points[starts[box], feature]
            for row in range(starts[box] + 1, starts[box + 1]):
                for feature in range(points.shape[1]):
                    low[box, feature] = min(low[box, feature], points[row, feature])
                    high[box, feature] = max(high[box, feature], points[row, feature])


def bounds(points: np.ndarray) -> np.ndarray:
    """The `(2, d)` box of some rows. That of none is inside out, and infinitely far from everything."""
    box = np.repeat([[np.inf], [-np.inf]], points.shape[1], axis=1)
    fit_boxes(writable(points), np.array([0, len(points)]), 1, box[:1], box[1:])
    return box


def gaps(norm: int, p: float, low: np.ndarray, high: np.ndarray, box: np.ndarray) -> np.ndarray:
    """From each of some boxes, or rows given twice, to one `(2, d)` box."""
    result, box = np.empty(len(low)), writable(box)
    _gaps(norm, p, writable(low), writable(high), box[:1], box[1:], result)
    return result


@inner
def _gaps(
    norm: int, p: float, low: np.ndarray, high: np.ndarray, lows: np.ndarray, highs: np.ndarray, result: np.ndarray
) -> None:
    for box in range(len(low)):
        result[box] = box_gap(norm, p, low, high, box, lows, highs, 0)


def writable(array: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """In the one form for which the spatial kernels are compiled, copied only if it must be."""
    return np.require(array, dtype, ["C", "A", "W"])

"""Space cut into boxes that hold equal shares of a sample.

A cut compares one feature and then the row's index, so that even identical rows are shared out.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner
from daskcluster.kernels.values import frozen


class Splits(NamedTuple):
    """A binary tree of cuts. Nearby boxes have nearby numbers."""

    features: np.ndarray
    values: np.ndarray
    indices: np.ndarray
    children: np.ndarray  # (cuts, 2): the next cut, or `~box`


def choose_splits(points: np.ndarray, indices: np.ndarray, count: int) -> tuple[Splits, np.ndarray]:
    """Cuts for `count` boxes, from a sample of at least that many rows, and the `(count, 2, d)` closed boxes."""
    cuts = count - 1
    splits = Splits(np.empty(cuts, np.int64), np.empty(cuts), np.empty(cuts, np.int64), np.empty((cuts, 2), np.int64))
    boxes = np.empty((count, 2, points.shape[1]))
    boxes[:, 0], boxes[:, 1] = -np.inf, np.inf

    def divide(rows: np.ndarray, cut: int, first: int, last: int) -> int:
        if last - first == 1:
            return ~first
        # The bulk of the rows chooses the feature: cutting across a few outliers would leave thin slices.
        least, low, high, most = np.quantile(points[rows[:: len(rows) // 256 + 1]] / 4, [0, 0.1, 0.9, 1], axis=0)
        feature = np.argmax(high - low if (high > low).any() else most - least)
        rows, middle = rows[np.lexsort((indices[rows], points[rows, feature]))], (first + last) // 2
        share = len(rows) * (middle - first) // (last - first)
        value = points[rows[share], feature]
        splits.features[cut], splits.values[cut], splits.indices[cut] = feature, value, indices[rows[share]]
        boxes[first:middle, 1, feature] = boxes[middle:last, 0, feature] = value
        below, above = (
            divide(rows[:share], cut + 1, first, middle),
            divide(rows[share:], cut + middle - first, middle, last),
        )
        splits.children[cut] = below, above
        return cut

    divide(np.arange(len(points)), 0, 0, count)
    return splits, boxes


def locate(splits: Splits, points: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Each row's box."""
    boxes = np.zeros(len(points), np.int32)
    if len(splits.values):
        _locate(Splits(*map(frozen, splits)), frozen(points), frozen(indices), boxes)
    return boxes


@inner
def _locate(splits: Splits, points: np.ndarray, indices: np.ndarray, boxes: np.ndarray) -> None:
    """A run of rows goes down a level together, so that their loads overlap."""
    for start in range(0, len(points), 256):
        moving = True
        while moving:
            moving = False
            for row in range(np.uint64(start), np.uint64(min(start + 256, len(points)))):
                if boxes[row] >= 0:
                    cut = np.uint64(boxes[row])
                    value, limit = points[row, np.uint64(splits.features[cut])], splits.values[cut]
                    above = (value > limit) | ((value == limit) & (indices[row] >= splits.indices[cut]))
                    boxes[row] = splits.children[cut, np.uint64(above)]
                    moving |= boxes[row] >= 0
    for row in range(len(boxes)):
        boxes[row] = ~boxes[row]

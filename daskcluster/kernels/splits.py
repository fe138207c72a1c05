"""Space cut into boxes that hold equal shares of a sample.

A cut compares one feature and then the row's index, so that even identical rows are shared out.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner
from daskcluster.kernels.quickselect import key_at, move_below
from daskcluster.kernels.values import frozen

_LOOKED_AT = 256  # rows that choose a cut's feature


class Splits(NamedTuple):
    """A binary tree of cuts. Nearby boxes have nearby numbers."""

    features: np.ndarray
    values: np.ndarray
    indices: np.ndarray
    children: np.ndarray  # (cuts, 2): the next cut, or `~box`


class _Work(NamedTuple):
    order: np.ndarray  # of the sample, so that each cut's rows are a run
    keys: np.ndarray
    spare: np.ndarray  # for moving alongside keys whose order is of no use
    spans: np.ndarray  # (cuts, 4): where each cut's rows start and stop, and its boxes


def choose_splits(points: np.ndarray, indices: np.ndarray, count: int) -> tuple[Splits, np.ndarray]:
    """Cuts for `count` boxes, from a sample of at least that many rows, and the `(count, 2, d)` closed boxes."""
    cuts = count - 1
    splits = Splits(np.empty(cuts, np.int64), np.empty(cuts), np.empty(cuts, np.int64), np.empty((cuts, 2), np.int64))
    boxes = np.empty((count, 2, points.shape[1]))
    boxes[:, 0], boxes[:, 1] = -np.inf, np.inf
    if cuts:
        work = _Work(
            np.arange(len(points)), np.empty(len(points)), np.arange(_LOOKED_AT), np.empty((cuts, 4), np.int64)
        )
        work.spans[0] = 0, len(points), 0, count
        _divide(frozen(points), frozen(indices), work, splits, boxes)
    return splits, boxes


@inner
def _divide(points: np.ndarray, indices: np.ndarray, work: _Work, splits: Splits, boxes: np.ndarray) -> None:
    order, keys, spans = work.order, work.keys, work.spans
    for cut in range(len(spans)):
        start, stop, first, last = spans[cut, 0], spans[cut, 1], spans[cut, 2], spans[cut, 3]
        feature, middle = _widest(points, start, stop, work), (first + last) // 2
        share = start + (stop - start) * (middle - first) // (last - first)
        for place in range(start, stop):
            keys[place] = points[order[place], feature]
        value = key_at(keys, order, start, stop, share)
        low = move_below(keys, order, start, share, value)
        high = move_below(keys, order, share, stop, np.nextafter(value, np.inf))
        for place in range(low, high):
            keys[place] = indices[order[place]]
        splits.features[cut], splits.values[cut] = feature, value
        splits.indices[cut] = key_at(keys, order, low, high, share)
        for box in range(first, last):
            boxes[box, np.int64(box < middle), feature] = value
        splits.children[cut, 0] = _child(spans, cut + 1, start, share, first, middle)
        splits.children[cut, 1] = _child(spans, cut + middle - first, share, stop, middle, last)


@inner
def _child(spans: np.ndarray, cut: int, start: int, stop: int, first: int, last: int) -> int:
    """One side's entry in `Splits.children`. A side of several boxes is left in `spans`, to be cut in its turn."""
    if last - first == 1:
        return ~first
    spans[cut, 0], spans[cut, 1], spans[cut, 2], spans[cut, 3] = start, stop, first, last
    return cut


@inner
def _widest(points: np.ndarray, start: int, stop: int, work: _Work) -> int:
    """The bulk of the rows chooses the feature: cutting across a few outliers would leave thin slices."""
    count, widest, most = min(stop - start, _LOOKED_AT), 0, (0.0, 0.0)
    for feature in range(points.shape[1]):
        low, high = np.inf, -np.inf
        for place in range(count):  # keys are scaled down, so that no difference overflows
            key = work.keys[place] = points[work.order[start + place * (stop - start) // count], feature] / 4
            low, high = min(low, key), max(high, key)
        bulk = key_at(work.keys, work.spare, np.int64(0), count, count - 1 - count // 10)
        bulk -= key_at(work.keys, work.spare, np.int64(0), count, count // 10)
        if (bulk, high - low) > most:
            widest, most = feature, (bulk, high - low)
    return widest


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

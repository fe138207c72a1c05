"""A symmetric matrix of distances as its lower triangle, row after row, and linkage on it."""

from typing import Any

import numpy as np

from daskcluster.kernels.jit import inner
from daskcluster.kernels.merges import Merges, new_merges

MATRIX_LINKAGES = ("single", "complete", "average", "weighted")
_SINGLE, _COMPLETE, _AVERAGE = range(3)
_CACHED = 16  # rows kept whole, for the end of the chain


def row_start(row: Any) -> Any:
    """Where a row starts; and so the length of the triangle of that many points."""
    return row * (row - 1) // 2


def put_rows(triangle: np.ndarray, first: int, distances: np.ndarray) -> None:
    """Store the rows from `first` on, each of which reaches at least to the diagonal."""
    for row, values in enumerate(distances, first):
        triangle[row_start(row) : row_start(row + 1)] = values[:row]


@inner
def gather(triangle: np.ndarray, point: int, others: np.ndarray, result: np.ndarray) -> None:
    """The distances from `point` to `others`, which ascend, and zero to itself.

    Those to later points are a cache miss each. Their loop is as short as can be, so that many misses overlap.
    """
    middle = _place(others, point)
    row = triangle[point * (point - 1) // 2 :]
    for place in range(middle):
        result[place] = row[np.uint64(others[place])]
    if middle < len(others) and others[middle] == point:
        result[middle], middle = 0.0, middle + 1
    column = triangle[point:]
    for place in range(np.uint64(middle), np.uint64(len(others))):
        result[place] = column[np.uint64(others[place] * (others[place] - 1) >> 1)]


@inner
def _place(ascending: np.ndarray, point: int) -> int:
    """How many are below `point`."""
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < point else (low, middle)
    return low


@inner
def combined(method: int, a: float, b: float, share: float) -> float:
    """The distance to a union from those to its parts, of which the second has `share` of the weight."""
    if method == _SINGLE:
        return min(a, b)
    if method == _COMPLETE:
        return max(a, b)
    return a + (share if method == _AVERAGE else 0.5) * (b - a)


def matrix_linkage(triangle: np.ndarray, weights: np.ndarray, method: str) -> Merges:
    """The merges, lowest first, by the nearest-neighbour chain (Murtagh 1983). It overwrites `triangle`."""
    n = len(weights)
    merges = new_merges(n)
    work = (np.arange(n), np.empty(n, np.int64), np.empty((_CACHED, n)), np.full(_CACHED, -1))
    _follow_chain(triangle, weights.copy(), MATRIX_LINKAGES.index(method), *work, merges)
    return merges.by_height()


@inner
def _nearest(row: np.ndarray, preferred: int) -> int:
    """Where the least is. Counting vectorises, where a running minimum would not, and most runs improve nothing."""
    nearest, least = preferred, row[preferred]
    for first in range(0, len(row), 128):
        run, below = row[first : first + 128], 0
        for place in range(len(run)):
            below += run[place] < least
        for place in range(len(run) if below else 0):
            if run[place] < least:
                nearest, least = first + place, run[place]
    return nearest


@inner
def _follow_chain(
    triangle: np.ndarray,
    weights: np.ndarray,
    method: int,
    everyone: np.ndarray,
    chain: np.ndarray,
    cache: np.ndarray,
    owners: np.ndarray,
    merges: Merges,
) -> None:
    """Each link of the chain has its row in `cache`, in the order of `live`, so most rows are gathered once."""
    n, length, start = len(weights), 0, 0
    for done in range(n - 1):
        live = everyone[: n - done]
        if not length:
            # Sweeping down from the last row leaves few live rows after the chain's, if neighbours are close in order.
            start = live[_place(live, start) - 1]
            chain[0], length = start, 1
        while True:
            for link in range(max(length - 2, 0), length):
                if owners[link % _CACHED] != chain[link]:
                    owners[link % _CACHED] = chain[link]
                    gather(triangle, chain[link], live, cache[link % _CACHED])
            row = cache[(length - 1) % _CACHED]
            row[_place(live, chain[length - 1])] = np.inf
            # A tie goes to the link before, or the chain could go round in a circle.
            nearest = _nearest(row[: len(live)], _place(live, chain[length - 2]) if length > 1 else 0)
            if length > 1 and live[nearest] == chain[length - 2]:
                break
            chain[length] = live[nearest]
            length += 1
        length -= 2
        a, b = chain[length], chain[length + 1]
        merges.a[done], merges.b[done], merges.heights[done] = a, b, row[nearest]
        union, share = cache[length % _CACHED], weights[b] / (weights[a] + weights[b])
        for place in range(len(live)):
            union[place] = combined(method, union[place], row[place], share)
        # The union takes the later row, more of which is contiguous.
        kept, gone = max(a, b), min(a, b)
        weights[kept] = weights[a] + weights[b]
        kept_at, gone_at = _place(live, kept), _place(live, gone)
        for place in range(kept_at):
            triangle[np.uint64(kept * (kept - 1) // 2 + live[place])] = union[place]
        for place in range(np.uint64(kept_at + 1), np.uint64(len(live))):
            triangle[np.uint64((live[place] * (live[place] - 1) >> 1) + kept)] = union[place]
        owners[length % _CACHED], owners[(length + 1) % _CACHED] = kept, -1
        for line in range(_CACHED):
            if owners[line] >= 0 and owners[line] != kept:
                # A row that is no longer near the chain's end costs more to keep than it is likely to save.
                link = length - 1 - (length - 1 - line) % _CACHED
                if link < max(length - 6, 0) or chain[link] != owners[line]:
                    owners[line] = -1
                else:
                    cache[line, kept_at] = union[_place(live, owners[line])]
        for line in range(_CACHED):
            if owners[line] >= 0:
                _close_gap(cache[line, gone_at : len(live)])
        _close_gap(live[gone_at:])


@inner
def _close_gap(values: np.ndarray) -> None:
    for place in range(len(values) - 1):
        values[place] = values[place + 1]

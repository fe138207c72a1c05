"""The assignment step of Lloyd's algorithm on one block, skipping the rows that provably stay put.

Two rules save work, and neither changes a label:

- Hamerly's. A row's margin, between its nearest centre and the next, shrinks by no more than its own centre's
  move plus the largest move of another. While some margin is left, the row is not even read.
- A row at distance `u` from a centre is nearer to it than to any centre more than `2u` from that one. Where few
  centres are that close, they alone are measured.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.few_nearest import nearest_others
from daskcluster.kernels.jit import inner
from daskcluster.kernels.means import Means, Sums, add_rows, means_of, new_sums, sums_of
from daskcluster.kernels.nearest import TILE, Centers, Tile, fit_frame, new_tile, scan, scan_from, squared_distance

STATE_BYTES = 16
"""What `Assignment` holds for each row."""
# Bounds give way by this share, which is far more than float64 can lose.
_CAUTION = 1e-9
_STRETCH = 2048  # rows sifted at a time


class Neighbors(NamedTuple):
    """Each centre's `m` nearest centres, in order, and lower bounds on the distances to its `m + 1` nearest."""

    indices: np.ndarray
    distances: np.ndarray


def neighbors_of(centers: Centers, n_rows: int) -> Neighbors:
    """List as many neighbours as are cheaper to measure than a scan; none where the list would not pay."""
    k, d = centers.exact.shape
    m = min(k * (d + 5) // (8 * (d + 16)), 32, k - 2)
    if m < 4 or n_rows < 32 * k:
        return Neighbors(np.empty((k, 0), np.int64), np.zeros((k, 1)))
    indices, squared = nearest_others(centers, m + 1)
    return Neighbors(indices[:, :m].astype(np.int64), np.sqrt(squared) * (1 - _CAUTION))


def sweep(values: np.ndarray, weights: np.ndarray, centers: Centers) -> tuple[np.ndarray, np.ndarray, Means]:
    """Each row's nearest centre and squared distance, and the clusters' means, while the rows are in the cache."""
    labels, squared, sums = np.empty(len(values), np.int32), np.empty(len(values)), new_sums(*centers.exact.shape)
    _sweep(values, weights, centers, new_tile(values, centers), labels, squared, sums)
    return labels, squared, means_of(sums)


@inner
def _sweep(
    values: np.ndarray,
    weights: np.ndarray,
    centers: Centers,
    tile: Tile,
    labels: np.ndarray,
    squared: np.ndarray,
    sums: Sums,
) -> None:
    for start in range(0, len(values), TILE):
        count = scan_from(values, start, centers, tile)
        for slot in range(count):
            row = np.uint64(start + slot)
            labels[row] = tile.labels[slot]
            squared[row] = squared_distance(values, start + slot, centers.exact, np.int64(tile.labels[slot]))
        add_rows(sums, values, weights, tile.labels, tile.rows[:count], np.int64(1))


class _Bounds(NamedTuple):
    labels: np.ndarray
    margins: np.ndarray  # the margin when last measured, plus what the row's centre had then spent
    radii: np.ndarray  # the distance when last measured: a hint for choosing the rule, and no bound
    spent: np.ndarray  # (k,): how much the margins of each centre's rows may have shrunk, over all steps


class _Moves(NamedTuple):
    rows: np.ndarray
    sources: np.ndarray
    targets: np.ndarray


class Assignment:
    """A block's labels and sums. Whatever centres it saw before, `update` gives the labels of the new ones."""

    def __init__(self, values: np.ndarray, weights: np.ndarray, centers: Centers) -> None:
        (n, d), k = values.shape, len(centers.exact)
        self.sums = new_sums(k, d)
        self.labels = np.empty(n, np.int32)
        self._centers = centers.exact
        self._bounds = _Bounds(self.labels, np.empty(n), np.empty(n, np.float32), np.zeros(k))
        self._tile = new_tile(values, centers)
        self._moves = _Moves(np.empty(_STRETCH, np.int64), *np.empty((2, _STRETCH), np.int32))
        self._due = np.empty(_STRETCH + 1, np.int64)
        _assign_all(values, weights, centers, self._tile, self._bounds, self.sums)

    def update(self, values: np.ndarray, weights: np.ndarray, centers: Centers, neighbors: Neighbors) -> None:
        _spend(self._centers, centers.exact, self._bounds.spent)
        fit_frame(centers, self._tile.frame)
        _reassign(values, weights, centers, neighbors, self._tile, self._bounds, self.sums, self._moves, self._due)
        self._centers = centers.exact

    def recount(self, values: np.ndarray, weights: np.ndarray) -> None:
        """Sum afresh. A remote row that has left a cluster leaves its rounding error behind."""
        self.sums = sums_of(values, weights, self.labels, len(self.sums.counts))


@inner
def _spend(old: np.ndarray, new: np.ndarray, spent: np.ndarray) -> None:
    largest, second, fastest = 0.0, 0.0, 0
    for center in range(len(spent)):
        move = np.sqrt(squared_distance(old, center, new, center))
        spent[center] += move
        if move > largest:
            largest, second, fastest = move, largest, center
        elif move > second:
            second = move
    for center in range(len(spent)):
        spent[center] += second if center == fastest else largest


@inner
def _assign_all(
    values: np.ndarray, weights: np.ndarray, centers: Centers, tile: Tile, bounds: _Bounds, sums: Sums
) -> None:
    unit = 1 / centers.scale
    for start in range(0, len(values), TILE):
        count = scan_from(values, start, centers, tile)
        for slot in range(count):
            row = np.uint64(start + slot)
            bounds.labels[row] = tile.labels[slot]
            bounds.margins[row] = (tile.lower[slot] - tile.upper[slot]) * unit
            bounds.radii[row] = tile.upper[slot] * unit
        add_rows(sums, values, weights, tile.labels, tile.rows[:count], np.int64(1))


@inner
def _walk(
    values: np.ndarray, due: np.ndarray, centers: Centers, neighbors: Neighbors, bounds: _Bounds, moves: _Moves
) -> tuple[int, int]:
    """Settle the rows that only a few centres can claim. The others are left at the front of `due`."""
    left = moved = 0
    listed = neighbors.indices.shape[1]
    for slot in range(len(due)):
        row = due[slot]
        own = np.int64(bounds.labels[row])
        reach = neighbors.distances[own, listed] / (2 + _CAUTION)
        best = squared_distance(values, row, centers.exact, own) if bounds.radii[row] < reach else np.inf
        radius = np.sqrt(best)
        if not radius < reach:
            due[left] = row
            left += 1
            continue
        label, second, place = own, np.inf, 0
        while neighbors.distances[own, place] <= radius * (2 + _CAUTION) and place < listed:
            other = neighbors.indices[own, place]
            squared = squared_distance(values, row, centers.exact, other)
            label = other if squared < best or (squared == best and other < label) else label
            best, second = min(best, squared), min(second, max(best, squared))
            place += 1
        lower = min(np.sqrt(second), neighbors.distances[own, place] - radius)
        bounds.margins[row] = lower * (1 - _CAUTION) - np.sqrt(best) + bounds.spent[label]
        bounds.radii[row] = radius
        bounds.labels[row] = label
        moves.rows[moved], moves.sources[moved], moves.targets[moved] = row, own, label
        moved += label != own
    return left, moved


@inner
def _reassign(
    values: np.ndarray,
    weights: np.ndarray,
    centers: Centers,
    neighbors: Neighbors,
    tile: Tile,
    bounds: _Bounds,
    sums: Sums,
    moves: _Moves,
    due: np.ndarray,
) -> None:
    unit = 1 / centers.scale
    labels, margins, spent = bounds.labels, bounds.margins, bounds.spent
    start = 0
    while start < len(values):
        # Sift until the list is full, so that tiles are full however few rows are due.
        left = moved = 0
        while start < len(values) and left < _STRETCH - TILE:
            stop = min(start + _STRETCH - left, len(values))
            for row in range(np.uint64(start), np.uint64(stop)):
                due[np.uint64(left)] = row
                left += not margins[row] > spent[np.uint32(labels[row])] * (1 + _CAUTION)
            start = stop
        if neighbors.indices.shape[1]:
            left, moved = _walk(values, due[:left], centers, neighbors, bounds, moves)
        for first in range(0, left, TILE):
            count = min(TILE, left - first)
            for slot in range(count):
                tile.rows[slot] = due[np.uint64(first + slot)]
            scan(values, count, centers, tile)
            for slot in range(count):
                at, label, end = np.uint64(tile.rows[slot]), tile.labels[slot], np.uint64(moved)
                margins[at] = (tile.lower[slot] - tile.upper[slot]) * unit + spent[np.uint32(label)]
                bounds.radii[at] = tile.upper[slot] * unit
                moves.rows[end], moves.sources[end], moves.targets[end] = at, labels[at], label
                moved += label != labels[at]
                labels[at] = label
        add_rows(sums, values, weights, moves.sources, moves.rows[:moved], np.int64(-1))
        add_rows(sums, values, weights, moves.targets, moves.rows[:moved], np.int64(1))

"""Rows sorted into cells, and the pairs of cells that may hold neighbours: by a grid, or by a k-d tree.

An index only proposes. Its users measure, and tell it between batches what is still worth proposing.
"""

import itertools
import math
import operator
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from daskcluster.kernels.boxes import bounds, box_gap, fit_boxes, gaps
from daskcluster.kernels.distances import CHEBYSHEV, JACCARD
from daskcluster.kernels.jit import inner
from daskcluster.kernels.kdtree import STACK, Tree, build_tree, fold_up
from daskcluster.kernels.masks import columns_of
from daskcluster.kernels.radix import sorted_by_bits

BOXED = 8
"""Cells of fewer rows may have no box."""
MIXED = -1
"""The tag of a cell whose rows are not known to be in one set."""
# Cells are this much smaller than they could be, which covers the rounding of up to 2**31 of them on an axis.
_SLACK = 1e-5
_BATCH = 2**15


class Ball(NamedTuple):
    """Rows are neighbours if their reduced distance is at most `radius`."""

    norm: int
    p: float
    radius: float

    @property
    def reach(self) -> float:
        """No less than neighbours can differ in one feature."""
        if self.norm == JACCARD:
            return math.inf
        return (self.radius if self.norm == CHEBYSHEV else self.radius ** (1 / self.p)) * (1 + 1e-9)

    def touches(self, low: np.ndarray, high: np.ndarray, box: np.ndarray) -> np.ndarray:
        """Which of some boxes, or rows given twice, may have a neighbour in `box`."""
        return gaps(self.norm, self.p, low, high, box) <= self.radius * (1 + 1e-9)


class Cells(NamedTuple):
    points: np.ndarray  # (n, d) float64: `values[order]`
    order: np.ndarray
    starts: np.ndarray  # (cells + 1,)
    low: np.ndarray  # (cells, d)
    high: np.ndarray
    columns: np.ndarray  # `columns_of(points)`, or empty


class Tags(Protocol):
    """Which set each cell is in by now, or `MIXED`. Cells of one set need not be paired."""

    def of_queries(self, cells: np.ndarray) -> np.ndarray: ...

    def of_targets(self, cells: np.ndarray) -> np.ndarray: ...


class Index(Protocol):
    queries: Cells
    targets: Cells
    """The same object as `queries`, if the rows are. Otherwise it may lack rows that no query can reach."""
    cliques: bool
    """Whether the rows of any cell are all neighbours."""

    def pairs(self, wanted: np.ndarray, tags: Tags | None = None) -> Iterator[np.ndarray]:
        """Batches of `(query cell, first target cell, one past the last)`, the likeliest neighbours first.

        A query cell is left out once it is no longer `wanted`. Without `tags`, each pair comes once. With them a
        pair may repeat, and among one set of rows it may come one way round only.
        """


class Grid:
    """Cells whose diagonal is the radius."""

    cliques = True

    def __init__(
        self, queries: np.ndarray, targets: np.ndarray, ball: Ball, origin: np.ndarray, shape: list[int]
    ) -> None:
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self._lines = [(sum(map(operator.mul, steps, strides)), width) for steps, width in _stencil(len(shape), ball.p)]
        self._frame = origin, 1 / (ball.reach * _side(len(shape), ball.p)), np.array(strides)
        self._size = math.prod(shape)
        self.queries, self._query_keys = self._sort(queries, np.arange(len(queries)), self._keys(queries))
        self.targets, self._target_keys = (
            (self.queries, self._query_keys) if queries is targets else self._sort(targets, *self._in_reach(targets))
        )

    @classmethod
    def over(cls, queries: np.ndarray, targets: np.ndarray, ball: Ball) -> "Grid | None":
        """None where the cells are too many to number."""
        d, box = targets.shape[1], bounds(targets)
        if queries is not targets:
            box = bounds(np.concatenate([box, bounds(queries)]))
        with np.errstate(all="ignore"):
            extents = (box[1] - box[0]) / (ball.reach * _side(d, ball.p))
        if not (ball.radius > 1e-290 and (extents < 2**31).all()):
            return None
        # Empty cells end each axis, so that a step past its edge meets no row.
        shape = [int(extent) + d + 3 for extent in extents]
        return cls(queries, targets, ball, box[0], shape) if math.prod(shape) < 2**62 else None

    def _keys(self, values: np.ndarray) -> np.ndarray:
        _number_cells(values, *self._frame, keys := np.empty(len(values), np.int64))
        return keys

    def _in_reach(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows worth sorting, at least one, and their keys. Few queries mark the cells around them in a hash."""
        keys, cells = self._keys(targets), self._query_keys[:-2, None]
        if len(cells) * sum(2 * width + 1 for _, width in self._lines) > 4 * len(keys):
            return np.arange(len(keys)), keys
        last = 2 ** (4 * len(keys)).bit_length() - 1
        marked = np.zeros(last + 1, bool)
        marked[keys[0] & last] = True
        for shift, width in self._lines:
            marked[(cells + np.arange(shift - width, shift + width + 1)) & last] = True
        rows = np.flatnonzero(marked.take(keys & last))
        return rows, keys.take(rows)

    def _sort(self, values: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> tuple[Cells, np.ndarray]:
        bits = len(values).bit_length()
        if (all_bits := self._size.bit_length() + bits) < 63:  # then a key can carry its row
            keys <<= bits
            keys |= rows
            keys = sorted_by_bits(keys, bits, all_bits)
            order = keys & (2**bits - 1)
            keys >>= bits
        else:
            places = np.argsort(keys)
            order, keys = rows[places], keys[places]
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
        points, (low, high) = values.take(order, axis=0), np.empty((2, len(starts) - 1, values.shape[1]))
        fit_boxes(points, starts, BOXED, low, high)
        cells = Cells(points, order, starts, low, high, columns_of(points))
        return cells, np.append(keys[starts[:-1]], [np.iinfo(np.int64).max] * 2)

    def pairs(self, wanted: np.ndarray, tags: Tags | None = None) -> Iterator[np.ndarray]:
        found, cells = np.empty((len(wanted), 3), np.int64), np.flatnonzero(wanted)
        one_way = tags is not None and self.queries is self.targets
        for shift, width in self._lines:
            if not (one_way and shift < 0):
                cells = cells if tags else cells.compress(wanted.take(cells))
                least = 1 if one_way and not shift else shift - width
                yield found[: _sweep(cells, self._query_keys, self._target_keys, least, shift + width, found)]


def _side(d: int, p: float) -> float:
    """Of a cell, in radii."""
    return (1 - _SLACK) / d ** (1 / p)


@cache
def _stencil(d: int, p: float) -> list[tuple[tuple[int, ...], int]]:
    """Lines of cells that a cell's neighbours can be in, nearest first: steps on the leading axes, and a half width."""
    widths: dict[tuple[int, ...], int] = {}
    for *steps, last in itertools.product(*[range(-d - 1, d + 2)] * (d - 1), range(d + 2)):
        between = np.maximum(np.abs([*steps, last]) - 1, 0) * _side(d, p)
        if np.linalg.norm(between, p) <= 1 + _SLACK:
            widths[tuple(steps)] = last
    return sorted(widths.items(), key=lambda line: sum(step * step for step in line[0]))


@inner
def _number_cells(values: np.ndarray, origin: np.ndarray, scale: float, strides: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(values)):
        key = 0
        for axis in range(values.shape[1]):
            key += np.int64((values[row, axis] - origin[axis]) * scale) * strides[axis]
        keys[row] = key


@inner
def _sweep(cells: np.ndarray, keys: np.ndarray, others: np.ndarray, least: int, most: int, found: np.ndarray) -> int:
    """For each cell, the run of `others` from `least` to `most` above its key. Two sentinels end `others`."""
    count = first = last = np.uint64(0)
    one = np.uint64(1)
    for cell in cells:
        low, high = keys[np.uint64(cell)] + least, keys[np.uint64(cell)] + most
        # Most moves are of up to two cells, which need no branch.
        first += np.uint64(others[first] < low) + np.uint64(others[first + one] < low)
        while others[first] < low:
            first += one
        last += np.uint64(others[last] <= high) + np.uint64(others[last + one] <= high)
        while others[last] <= high:
            last += one
        found[count, 0], found[count, 1], found[count, 2] = cell, first, last
        count += np.uint64(last > first)
    return int(np.int64(count))


class Leaves:
    """The leaves of k-d trees as cells."""

    cliques = False

    def __init__(self, queries: np.ndarray, targets: np.ndarray, ball: Ball) -> None:
        self._ball, self._tree = ball, build_tree(targets)
        self.targets = _leaves(self._tree)
        # Queries apart from the targets are often scattered, and a wide box would touch every leaf.
        self.queries = self.targets if queries is targets else _leaves(build_tree(queries, 8))

    def pairs(self, wanted: np.ndarray, tags: Tags | None = None) -> Iterator[np.ndarray]:
        leaves = len(self.targets.low)
        found, stack = np.empty((_BATCH + leaves, 3), np.int64), np.empty(STACK, np.int64)
        node_tags, one_way = np.full(2 * leaves - 1, MIXED), tags is not None and self.queries is self.targets
        # A few near leaves settle most cells of a dense region, and spare them the walk to all the others.
        for skipped, most in (0, 3), (3, 24), (24, leaves):
            cells = np.flatnonzero(wanted)
            own_tags = tags.of_queries(cells) if tags else np.full(len(cells), MIXED)
            if tags:
                node_tags[leaves - 1 :] = tags.of_targets(np.arange(leaves))
                fold_up(_common, node_tags)
            limits, done = (0 if tags else skipped, most, int(one_way and skipped > 0)), 0
            while done < len(cells) and skipped < leaves:
                walked, count = _walk(
                    self._ball, self.queries, cells[done:], own_tags[done:], self._tree, node_tags, limits, stack, found
                )
                done += walked
                yield found[:count]


def _leaves(tree: Tree) -> Cells:
    first = len(tree.start) // 2
    starts = np.append(tree.start[first:], len(tree.points))
    return Cells(tree.points, tree.order, starts, tree.low[first:], tree.high[first:], columns_of(tree.points))


def _common(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(a == b, a, MIXED)


@inner
def _walk(
    ball: Ball,
    queries: Cells,
    cells: np.ndarray,
    tags: np.ndarray,
    tree: Tree,
    node_tags: np.ndarray,
    limits: tuple[int, int, int],
    stack: np.ndarray,
    found: np.ndarray,
) -> tuple[int, int]:
    """Each cell's leaves from the `skipped`-th to the `most`-th, nearer child first, until a batch is full."""
    (skipped, most, one_way), (norm, p, radius) = limits, ball
    first_leaf, count, radius = len(tree.start) // 2, 0, radius * (1 + 1e-9)
    for place in range(len(cells)):
        if count > _BATCH:
            return place, count
        cell, depth, met = cells[place], 1, 0
        stack[0] = 0
        while depth and met < most:
            depth -= 1
            node = stack[depth]
            if (tags[place] != MIXED and tags[place] == node_tags[node]) or (
                one_way and tree.stop[node] <= queries.starts[cell]
            ):
                continue
            if node >= first_leaf:
                found[count, 0], found[count, 1], found[count, 2] = cell, node - first_leaf, node - first_leaf + 1
                count += met >= skipped
                met += 1
                continue
            near, far = 2 * node + 1, 2 * node + 2
            near_gap = box_gap(norm, p, queries.low, queries.high, cell, tree.low, tree.high, near)
            far_gap = box_gap(norm, p, queries.low, queries.high, cell, tree.low, tree.high, far)
            if far_gap < near_gap:
                near, far, near_gap, far_gap = far, near, far_gap, near_gap
            stack[depth] = far
            depth += far_gap <= radius
            stack[depth] = near
            depth += near_gap <= radius
    return len(cells), count

"""Rows joined through their neighbours within a radius, and the lowest label that reaches each other row."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.cells import MIXED, Ball, Cells, Index
from daskcluster.kernels.jit import inlined, inner
from daskcluster.kernels.masks import WIDTH, lowest_bit
from daskcluster.kernels.neighbors import index_of, neighbors_in, reaching, unsorted
from daskcluster.kernels.union_find import find, flatten, union

NO_LABEL = np.iinfo(np.int64).max
_CROWD = 4 * WIDTH


class _Side(NamedTuple):
    cells: Cells
    members: np.ndarray  # each row's member of the union-find
    heads: np.ndarray  # for each cell, a member of the set that has all its rows, or MIXED


class _Sets:
    """Cells' `Tags`, from a union-find."""

    def __init__(self, parents: np.ndarray, queries: _Side, targets: _Side) -> None:
        self.parents, self.queries, self.targets = parents, queries, targets

    def of_queries(self, cells: np.ndarray) -> np.ndarray:
        return self._tags(self.queries, cells)

    def of_targets(self, cells: np.ndarray) -> np.ndarray:
        return self._tags(self.targets, cells)

    def _tags(self, side: _Side, cells: np.ndarray) -> np.ndarray:
        tags = np.empty(len(cells), np.int64)
        _tag(self.parents, side, cells, tags)
        return tags


def components(points: np.ndarray, ball: Ball) -> tuple[np.ndarray, int]:
    """Each row's connected component, numbered from zero in no promised order, and how many there are."""
    if not len(points):
        return np.empty(0, np.int64), 0
    index = index_of(points, points, ball)
    cells = index.targets
    if index.cliques:
        heads = np.arange(len(cells.low))
        side = _Side(cells, heads.repeat(np.diff(cells.starts)), heads)
    else:
        side = _Side(cells, np.arange(len(points)), np.full(len(cells.low), MIXED))
    parents = np.arange(side.members[-1] + 1)
    _join_all(index, _Sets(parents, side, side), ball)
    flatten(parents)
    numbers = np.cumsum(parents == np.arange(len(parents))) - 1
    return unsorted(cells, numbers[parents][side.members]), int(numbers[-1]) + 1


def connect(
    queries: np.ndarray, members: np.ndarray, targets: np.ndarray, others: np.ndarray, ball: Ball, parents: np.ndarray
) -> None:
    """Join the sets of each query and target that are neighbours. `members` and `others` index `parents`."""
    if len(queries) and len(targets):
        index = index_of(queries, targets, ball)
        sides = (
            _Side(cells, places[cells.order], np.full(len(cells.low), MIXED))
            for cells, places in ((index.queries, members), (index.targets, others))
        )
        _join_all(index, _Sets(parents, *sides), ball)


def _join_all(index: Index, sets: _Sets, ball: Ball) -> None:
    for pairs in index.pairs(np.ones(len(index.queries.low), bool), sets):
        _join(ball, pairs, sets.queries, sets.targets, sets.parents)


@inlined
def _root(parents: np.ndarray, side: _Side, cell: int) -> int:
    """Of the set that has all of a cell's rows, or MIXED."""
    if side.heads[cell] == MIXED:
        root = find(parents, side.members[side.cells.starts[cell]])
        for row in range(side.cells.starts[cell] + 1, side.cells.starts[cell + 1]):
            if find(parents, side.members[row]) != root:
                return MIXED
        side.heads[cell] = root
    return find(parents, side.heads[cell])


@inner
def _tag(parents: np.ndarray, side: _Side, cells: np.ndarray, tags: np.ndarray) -> None:
    for place in range(len(cells)):
        tags[place] = _root(parents, side, cells[place])


@inner
def _join(ball: Ball, pairs: np.ndarray, queries: _Side, targets: _Side, parents: np.ndarray) -> None:
    for pair in range(len(pairs)):
        cell = pairs[pair, 0]
        own = _root(parents, queries, cell)
        for other in range(pairs[pair, 1], pairs[pair, 2]):
            theirs = _root(parents, targets, other)
            if own == MIXED or own != theirs:
                _join_cells(ball, queries, cell, own != MIXED, targets, other, theirs != MIXED, parents)
                own = _root(parents, queries, cell)


@inlined
def _join_cells(
    ball: Ball,
    queries: _Side,
    cell: int,
    whole: bool,
    targets: _Side,
    other: int,
    other_whole: bool,
    parents: np.ndarray,
) -> None:
    """One edge is enough to join a cell that is `whole`: all in one set."""
    points, starts, end = queries.cells.points, targets.cells.starts, queries.cells.starts[cell + 1]
    for base in range(queries.cells.starts[cell], end, WIDTH):
        rows = reaching(ball, queries.cells, base, end, targets.cells, other)
        while rows:
            row, rows = base + lowest_bit(rows), rows & (rows - 1)
            member, start, stop = queries.members[row], starts[other], starts[other + 1]
            if other_whole and not whole and find(parents, member) == find(parents, targets.heads[other]):
                continue
            while start < stop:
                mask = neighbors_in(ball, points, row, targets.cells, start, stop)
                while mask:
                    union(parents, member, targets.members[start + lowest_bit(mask)])
                    if whole and other_whole:
                        return
                    mask, stop = (0, start) if other_whole else (mask & (mask - 1), stop)
                start += WIDTH
            # One row may have joined them all, and among many duplicates that is all that keeps this linear.
            other_whole = other_whole or (stop - starts[other] > _CROWD and _root(parents, targets, other) != MIXED)


def lowest_label(queries: np.ndarray, targets: np.ndarray, labels: np.ndarray, ball: Ball) -> np.ndarray:
    """The lowest of the int64 `labels` among each query's neighbours, or `NO_LABEL`."""
    best = np.full(len(queries), NO_LABEL)
    if not (len(queries) and len(targets)):
        return best
    index = index_of(queries, targets, ball)
    labels = labels[index.targets.order]
    floors, wanted = np.minimum.reduceat(labels, index.targets.starts[:-1]), np.ones(len(index.queries.low), bool)
    for pairs in index.pairs(wanted):
        _lower(ball, pairs, index.queries, index.targets, labels, floors, best)
    return unsorted(index.queries, best)


@inner
def _lower(
    ball: Ball,
    pairs: np.ndarray,
    queries: Cells,
    targets: Cells,
    labels: np.ndarray,
    floors: np.ndarray,
    best: np.ndarray,
) -> None:
    for pair in range(len(pairs)):
        end = queries.starts[pairs[pair, 0] + 1]
        for cell in range(pairs[pair, 1], pairs[pair, 2]):
            for base in range(queries.starts[pairs[pair, 0]], end, WIDTH):
                rows = reaching(ball, queries, base, end, targets, cell)
                while rows:
                    row, rows = base + lowest_bit(rows), rows & (rows - 1)
                    start, stop = targets.starts[cell], targets.starts[cell + 1]
                    while start < stop and floors[cell] < best[row]:
                        mask = neighbors_in(ball, queries.points, row, targets, start, stop)
                        while mask:
                            best[row], mask = min(best[row], labels[start + lowest_bit(mask)]), mask & (mask - 1)
                        start += WIDTH
